"""The evaluation's pass: for each of several models, all that its metrics need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from operator import add
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.splits import Parts, with_parts
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Labels, Tags
from rpdask.models.head import Head, class_scores
from rpdask.models.model import Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_columns
from rpdask.native.random import stream
from rpdask.stats.priority_sampling import PrioritySample, merge_priority_samples, priority_sample_of
from rpdask.stats.ranking import Rankings, merge_rankings, rankings_of
from rpdask.transforms.step import Step, applied

_SCATTERED_ROWS, _SCATTERED_SCORES = 2000, 2**20  # for the report's scatter plot, which more would only blacken
# The share of rows in one bin of a ranking. The finest keeps a curve's area within 0.001.
_FINEST, _COARSEST, _COARSER_A_CLASS = 0.002, 0.02, 1 / 50_000
_BYTES_A_SCORE = 32  # it is ranked, turned into a probability and sampled
_RANKING_BYTES = 50_000  # of one class, at the finest
_EPS = np.finfo(float).eps


class Roster(NamedTuple):
    """The classes of an evaluation: those that its models know, and then those that only its rows have."""

    known: Array
    unseen: list[Any]
    positive: int | None = None
    """Of two classes, the index of the one that metrics and thresholds are about."""

    @classmethod
    def of(cls, heads: Sequence[Head], labels: Sequence[Labels]) -> "Roster":
        """Folds may have different classes, but all have the same tags."""
        known = heads[0].classes
        if heads[0].tagged:
            return cls(known, labels[0].classes[len(known) :].tolist())
        if any(not np.array_equal(head.classes, known) for head in heads):
            known = np.unique(np.concatenate([head.classes for head in heads]))
        knowing = Head(known, heads[0].scores)
        unseen = (name for own in labels for name in own.classes[knowing.places_of(own.classes) < 0].tolist())
        return cls(known, list(dict.fromkeys(unseen)))

    @property
    def names(self) -> list[Any]:
        return [*self.known.tolist(), *self.unseen]


class Judged(NamedTuple):
    """A model without its schema, and where its classes and those of the rows stand in a roster."""

    steps: list[Step]
    head: Head
    columns: Array
    places: Array
    n_known: int
    n_classes: int

    @classmethod
    def on(cls, labels: Labels, model: Model, roster: Roster | None = None) -> "Judged":
        head = model.required_head
        known, unseen, _ = roster or Roster.of([head], [labels])
        if head.tagged:
            columns, places = np.arange(len(known)), np.arange(len(labels.classes))
        else:
            columns, places = map(Head(known, head.scores).places_of, (head.classes, labels.classes))
            later = {name: place for place, name in enumerate(unseen, len(known))}
            places[places < 0] = [later[name] for name in labels.classes[places < 0].tolist()]
        return cls(model.scoring, head, columns, places, len(known), len(known) + len(unseen))

    def widened(self, values: Array, filling: float) -> Array:
        """With a column for each known class."""
        if len(self.columns) == self.n_known:
            return values
        wide = np.full((len(values), self.n_known), filling)
        wide[:, self.columns] = values
        return wide

    def truth(self, y: Array) -> Array:
        """In the form of `decided`."""
        return np.unpackbits(y, axis=1, count=self.n_classes).view(bool) if self.head.tagged else self.places[y]

    def decided(self, scores: Array) -> Array:
        """Each row's place in the roster, after whose end the unassigned ones come; or whether it has each tag."""
        if self.head.tagged:
            return np.pad(self.head.decide(scores), ((0, 0), (0, self.n_classes - self.n_known)))
        return np.append(self.columns, self.n_classes)[self.head.decide(scores)]


@dataclass
class _ScoresOfEach(Step):
    models: list[Judged]
    """They have the same classes."""

    def __post_init__(self) -> None:
        self.width = sum(model.steps[-1].width for model in self.models)

    def __call__(self, X: Matrix) -> Array:
        return stack_columns([applied(model.steps, X) for model in self.models])


class Measure(IntEnum):
    """What is measured of each row. Each overall metric is the ratio of two weighted sums of these."""

    ONE = 0
    RIGHT = 1
    LOG_LOSS = 2
    FOUND_IN_TOP = 3
    HITS_IN_TOP = 4
    UNASSIGNED = 5
    AGREEING_LABELS = 6
    """Of the row's true and predicted classes or tags, those that are both. So each hit counts twice."""
    LABELS = 7
    """Its true ones plus its predicted ones."""


class Tally(NamedTuple):
    n_rows: int
    counts: Array
    """The rows of each class or tag."""
    confusions: Matrix
    """By the true and the predicted class. For tags: the rows that rightly get each, that have it, and that get it."""
    squared_confusions: Matrix
    """The same with the squares of the weights, for variances."""
    sums: Array
    """Of each `Measure`, times the weights."""
    products: Array
    """Of each pair of measures, times the squares of the weights."""
    rankings: Rankings
    sample: PrioritySample | None

    @property
    def mass(self) -> float:
        return float(self.sums[Measure.ONE])

    @property
    def varying(self) -> Array:
        """For each class or tag, whether some rows have it and some do not."""
        return (self.counts > 0) & (self.counts < self.n_rows)


def coarseness_for(n_classes: int) -> float:
    """Errors average out over many classes, so those get smaller summaries."""
    return float(np.clip(n_classes * _COARSER_A_CLASS, _FINEST, _COARSEST))


def sample_scores(block: Block, masses: Array, size: int) -> PrioritySample:
    """Sample rows with their class, weight and scores. Rare classes get as many places as common ones."""
    weights = block.row_weights
    values = np.vstack([block.y, weights, block.X.T])
    return priority_sample_of((weights / masses[block.y])[None], values, block.start, size, stream(0, "scores"))


def sampled(lottery: PrioritySample) -> tuple[Array, Array, Array]:
    """The scores, the classes, and for how much weight each stands."""
    _, values, copies = lottery.winners(slice(None))
    return np.ascontiguousarray(values[2:].T), values[0].astype(np.intp), copies * values[1]


def _are_right(decided: Array, truth: Array) -> Array:
    return (decided == truth).reshape(len(truth), -1).all(axis=1)


def _losses(chances: Array, truth: Array) -> Array:
    """Of each row. With tags it is the mean over those that the model knows."""
    if truth.ndim == 2:
        of_truth = np.where(truth[:, : chances.shape[1]], chances, 1 - chances)
    else:
        is_known = truth < chances.shape[1]
        of_truth = (chances[np.arange(len(truth)), truth * is_known] * is_known)[:, None]
    return -np.log(np.clip(of_truth, _EPS, 1 - _EPS)).mean(axis=1)


def _confusions(model: Judged, truth: Array, decided: Array, weights: Array) -> Matrix:
    if model.head.tagged:
        return np.array([weights @ marked for marked in (decided & truth, truth, decided)])
    return sp.csr_array((weights, (truth, decided)), (model.n_classes, model.n_classes + 1))


def _measures(model: Judged, scores: Array, truth: Array, decided: Array, top: int | None) -> Array:
    """Return a line for each `Measure`. That of the log loss is left at zero."""
    measures = np.zeros((len(Measure), len(truth)))
    measures[Measure.ONE] = 1
    measures[Measure.RIGHT] = _are_right(decided, truth)
    if model.head.tagged:
        measures[Measure.AGREEING_LABELS] = 2 * np.count_nonzero(decided & truth, axis=1)
        measures[Measure.LABELS] = np.count_nonzero(decided, axis=1) + np.count_nonzero(truth, axis=1)
    else:
        measures[Measure.UNASSIGNED] = decided == model.n_classes
        measures[Measure.AGREEING_LABELS] = 2 * measures[Measure.RIGHT]
        measures[Measure.LABELS] = 2 - measures[Measure.UNASSIGNED]
    if top:
        best = model.columns[model.head.best(scores, top)]
        hits = np.take_along_axis(truth, best, 1) if model.head.tagged else best == truth[:, None]
        measures[Measure.HITS_IN_TOP] = hits.sum(axis=1)
        measures[Measure.FOUND_IN_TOP] = hits.any(axis=1)
    return measures


class _TallyRequest(NamedTuple):
    """What a pass needs besides the rows."""

    models: list[list[Judged]]
    """Each model, as it decides in each part of the rows."""
    masses: Array
    light_row: float
    top: int | None


def _tally(block: Block, model: Judged, request: _TallyRequest) -> Tally:
    head = model.head
    truth = model.truth(block.y)
    decided = model.decided(block.X)
    weighted = bool(len(block.weights))
    weights = block.weights if weighted else np.ones(len(truth), np.int64)
    scores = np.asfortranarray(block.X)  # NumPy is slow along short rows, and each column is ranked by itself
    measures = _measures(model, scores, truth, decided, request.top)
    ranked = model.widened(class_scores(scores), -np.inf)
    if head.probabilities:
        chances = model.widened(head.chances(scores), 0)
        measures[Measure.LOG_LOSS] = _losses(chances, truth)
        ranked = ranked if head.tagged or model.n_known == 2 else chances
    if weighted:
        measures *= weights
    if head.tagged:
        counts = np.count_nonzero(truth, axis=0)
        known = truth[:, : model.n_known]
        sample = None
    else:
        counts = np.bincount(truth, minlength=model.n_classes)
        known = np.where(truth < model.n_known, truth, -1)
        n_sampled = min(_SCATTERED_ROWS, _SCATTERED_SCORES // model.n_known) // len(request.models[0])
        sample = sample_scores(block._replace(X=scores), request.masses, n_sampled)
    confusions = _confusions(model, truth, decided, weights)
    ranking_weights = weights / request.light_row if weighted else None
    return Tally(
        n_rows=len(truth),
        counts=counts,
        confusions=confusions,
        squared_confusions=_confusions(model, truth, decided, weights**2) if weighted else confusions,
        sums=measures.sum(axis=1),
        products=measures @ measures.T,
        rankings=rankings_of(ranked, known, coarseness_for(model.n_known), ranking_weights),
        sample=sample,
    )


def pooled(first: Tally, second: Tally) -> Tally:
    """Return the tally of both sets of rows. The sample stays the first's, whose scores may be of other classes."""
    coarseness = coarseness_for(len(first.rankings.starts) // 2)
    return Tally(
        n_rows=first.n_rows + second.n_rows,
        counts=first.counts + second.counts,
        confusions=first.confusions + second.confusions,
        squared_confusions=first.squared_confusions + second.squared_confusions,
        sums=first.sums + second.sums,
        products=first.products + second.products,
        rankings=merge_rankings(first.rankings, second.rankings, coarseness),
        sample=first.sample,
    )


def _merge(first: Tally, second: Tally) -> Tally:
    sample = first.sample and second.sample and merge_priority_samples(first.sample, second.sample)
    return pooled(first, second)._replace(sample=sample)


Tallies = dict[tuple[int, int], Tally]
"""By the number of the model, and that of the part."""


def _in_parts(block: Block, n_parts: int, tagged: bool) -> Iterator[tuple[int, Block]]:
    """Yield the number and the rows of each part that the block has rows of."""
    if n_parts == 1:
        yield 0, block
        return
    labels = block.y[:, :-1] if tagged else block.y[:, 0]
    start = block.start
    for part in range(n_parts):
        rows = np.flatnonzero(block.y[:, -1] == part)
        if len(rows):
            weights = block.weights[rows] if len(block.weights) else block.weights
            yield part, block._replace(X=block.X[rows], y=labels[rows], weights=weights, start=start)
        start += len(rows)


def _tally_each(block: Block, request: _TallyRequest) -> Tallies:
    models = request.models
    tallies = {}
    for part, rows in _in_parts(block, len(models[0]), models[0][0].head.tagged):
        for number, scores in enumerate(np.hsplit(rows.X, len(models))):
            tallies[number, part] = _tally(rows._replace(X=scores), models[number][part], request)
    return tallies


def _merge_each(first: Tallies, second: Tallies) -> Tallies:
    return first | second | {key: _merge(first[key], second[key]) for key in first.keys() & second.keys()}


def light_row_of(labels: Labels) -> float:
    """The weight of a typical row of the class whose rows weigh least."""
    return labels.mass / labels.codes.n_rows if isinstance(labels, Tags) else (labels.masses / labels.counts).min()


def tally(data: Rows, parts: Parts | None, models: list[list[Judged]], light_row: float, top: int | None) -> Tallies:
    """Tally each model on each part of the rows, in one pass. A model has the same scores in all parts."""
    scorers = [by_part[0] for by_part in models]
    made = max(max(data.map(*model.steps).made_bytes, _BYTES_A_SCORE * model.n_classes) for model in scorers)
    size = _RANKING_BYTES * sum(model.n_known for by_part in models for model in by_part)
    labels = data.labelled
    data = with_parts(data, parts) if parts else data
    scores = data.map(_ScoresOfEach(scorers))  # as a step, so that the engine joins their narrow blocks
    request = _TallyRequest(models, labels.masses, light_row, top)
    return Reduction("evaluate", _tally_each, _merge_each, made, size).over(scores, request)


def _weigh_answers(block: Block, model: Judged) -> Array:
    """The wrong ones, and the right ones."""
    return np.bincount(_are_right(model.decided(block.X), model.truth(block.y)), block.row_weights, 2)


def accuracy(data: Rows, model: Model) -> float:
    judged = Judged.on(data.labelled, model)
    wrong, right = Reduction("evaluate", _weigh_answers, add).over(data.map(*judged.steps), judged)
    return float(right / (wrong + right))
