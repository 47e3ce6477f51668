"""The evaluation's pass: for each of several models, all that its metrics need."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from operator import add
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.splits import N_PARTS, Parts, with_parts
from rpdask.encoding.targets import indices_among
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Tags, Target
from rpdask.models.head import Head, class_scores
from rpdask.models.model import Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_columns
from rpdask.native.random import stream
from rpdask.stats.priority_sampling import PrioritySample, merge_priority_samples, priority_sample_of
from rpdask.stats.ranking import Rankings, merge_rankings, rankings_of, sampled_rankings
from rpdask.transforms.step import Step, applied

_SCATTERED_ROWS = 2000  # for the report's scatter plot, which more would only blacken
_SCATTERED_SCORES = 2**20
_FINEST = 0.002  # the share of rows in one bin of a ranking. It keeps a curve's area within 0.001.
_COARSEST = 0.02
_COARSER_PER_CLASS = 1 / 50_000
_BYTES_PER_SCORE = 32  # it is ranked, turned into a probability and sampled
_RANKING_BYTES = 50_000  # of one class, at the finest
_MANY_CLASSES = 1000  # whose low scores are sampled for their rankings,
_SAMPLED_OF_A_CLASS = 128  # about so many times
_LONGEST_STRIDE = 1000
_EPS = np.finfo(float).eps


class ClassList(NamedTuple):
    """The classes of an evaluation: those that its models know, and then those that only its rows have."""

    known: Array
    unseen: list[Any]
    positive: int | None = None
    """Of two classes, the index of the one that metrics and thresholds are about."""

    @classmethod
    def of(cls, heads: Sequence[Head], labels: Sequence[Target]) -> "ClassList":
        """Folds may have different classes, but all have the same tags."""
        known = heads[0].classes
        if heads[0].tagged:
            return cls(known, labels[0].classes[len(known) :].tolist())
        if any(not np.array_equal(head.classes, known) for head in heads):
            known = np.unique(np.concatenate([head.classes for head in heads]))
        unseen = (
            name for target in labels for name in target.classes[indices_among(target.classes, known) < 0].tolist()
        )
        return cls(known, list(dict.fromkeys(unseen)))

    @property
    def names(self) -> list[Any]:
        return [*self.known.tolist(), *self.unseen]


@dataclass(frozen=True)
class ScoredModel(ABC):
    """A model without its schema, and where its classes and those of the rows stand in a class list."""

    steps: list[Step]
    head: Head
    columns: Array
    """For each of the model's classes, its index in the class list."""
    indices: Array
    """The same for the rows' classes."""
    n_known: int
    n_classes: int

    @staticmethod
    def on(target: Target, model: Model, class_list: ClassList | None = None) -> "ScoredModel":
        head = model.required_head
        known, unseen, _ = class_list or ClassList.of([head], [target])
        sizes = len(known), len(known) + len(unseen)
        if head.tagged:
            return _ScoredTags(model.scoring, head, np.arange(len(known)), np.arange(len(target.classes)), *sizes)
        indices = indices_among(target.classes, known)
        later = {name: index for index, name in enumerate(unseen, len(known))}
        indices[indices < 0] = [later[name] for name in target.classes[indices < 0].tolist()]
        return _ScoredClasses(model.scoring, head, indices_among(head.classes, known), indices, *sizes)

    def widened(self, values: Array, filling: float) -> Array:
        """Return them with a column for each known class."""
        if len(self.columns) == self.n_known:
            return values
        wide = np.full((len(values), self.n_known), filling)
        wide[:, self.columns] = values
        return wide

    @abstractmethod
    def truth(self, y: Array) -> Array:
        """Return a block's labels, in the form of `decided`."""

    @abstractmethod
    def decided(self, scores: Array) -> Array: ...

    @abstractmethod
    def confusions(self, truth: Array, decided: Array, weights: Array) -> Matrix: ...

    @abstractmethod
    def measure_labels(self, truth: Array, decided: Array, measures: Array) -> None:
        """Write those lines of `Measure` that count a row's labels."""

    @abstractmethod
    def hits(self, truth: Array, guesses: Array) -> Array:
        """Return for each of a row's guesses, which are indices in the class list, whether it is right."""

    @abstractmethod
    def likelihoods(self, probabilities: Array, truth: Array) -> Array:
        """Return the probabilities of each row's true answers."""


class _ScoredClasses(ScoredModel):
    """A row's label is its index in the class list, after whose end the unassigned rows come."""

    def truth(self, y: Array) -> Array:
        return self.indices[y]

    def decided(self, scores: Array) -> Array:
        return np.append(self.columns, self.n_classes)[self.head.decide(scores)]

    def confusions(self, truth: Array, decided: Array, weights: Array) -> Matrix:
        return sp.csr_array((weights, (truth, decided)), (self.n_classes, self.n_classes + 1))

    def measure_labels(self, truth: Array, decided: Array, measures: Array) -> None:
        measures[Measure.UNASSIGNED] = decided == self.n_classes
        measures[Measure.AGREEING_LABELS] = 2 * (decided == truth)
        measures[Measure.LABELS] = 2 - measures[Measure.UNASSIGNED]

    def hits(self, truth: Array, guesses: Array) -> Array:
        return guesses == truth[:, None]

    def likelihoods(self, probabilities: Array, truth: Array) -> Array:
        is_known = truth < self.n_known
        return (probabilities[np.arange(len(truth)), truth * is_known] * is_known)[:, None]


class _ScoredTags(ScoredModel):
    """A row's label tells whether it has each tag."""

    def truth(self, y: Array) -> Array:
        return Tags.indicators(y, np.arange(self.n_classes))

    def decided(self, scores: Array) -> Array:
        return np.pad(self.head.decide(scores), ((0, 0), (0, self.n_classes - self.n_known)))

    def confusions(self, truth: Array, decided: Array, weights: Array) -> Matrix:
        return np.array([weights @ marked for marked in (decided & truth, truth, decided)])

    def measure_labels(self, truth: Array, decided: Array, measures: Array) -> None:
        measures[Measure.AGREEING_LABELS] = 2 * np.count_nonzero(decided & truth, axis=1)
        measures[Measure.LABELS] = np.count_nonzero(decided, axis=1) + np.count_nonzero(truth, axis=1)

    def hits(self, truth: Array, guesses: Array) -> Array:
        return np.take_along_axis(truth, guesses, 1)

    def likelihoods(self, probabilities: Array, truth: Array) -> Array:
        return np.where(truth[:, : self.n_known], probabilities, 1 - probabilities)


@dataclass
class _ScoresOfEach(Step):
    models: list[ScoredModel]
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
    return float(np.clip(n_classes * _COARSER_PER_CLASS, _FINEST, _COARSEST))


def sample_scores(block: Block, masses: Array, size: int) -> PrioritySample:
    """Sample rows with their class, weight and scores. Rare classes get as many rows as common ones."""
    weights = block.row_weights
    values = np.vstack([block.y, weights, block.X.T])
    return priority_sample_of((weights / masses[block.y])[None], values, block.start, size, stream(0, "scores"))


def sampled(sample: PrioritySample) -> tuple[Array, Array, Array]:
    """Return the scores, the classes, and for how much weight each stands."""
    _, values, copies = sample.drawn(slice(None))
    return np.ascontiguousarray(values[2:].T), values[0].astype(np.intp), copies * values[1]


def _are_right(decided: Array, truth: Array) -> Array:
    return (decided == truth).reshape(len(truth), -1).all(axis=1)


def _measures(model: ScoredModel, scores: Array, truth: Array, decided: Array, top: int | None) -> Array:
    """Return a line for each `Measure`. That of the log loss is left at zero."""
    measures = np.zeros((len(Measure), len(truth)))
    measures[Measure.ONE] = 1
    measures[Measure.RIGHT] = _are_right(decided, truth)
    model.measure_labels(truth, decided, measures)
    if top:
        hits = model.hits(truth, model.columns[model.head.best(scores, top)])
        measures[Measure.HITS_IN_TOP] = hits.sum(axis=1)
        measures[Measure.FOUND_IN_TOP] = hits.any(axis=1)
    return measures


class _TallyRequest(NamedTuple):
    """What a pass needs besides the rows."""

    models: list[list[ScoredModel]]
    """Each model, as it decides in each part of the rows."""
    masses: Array
    light_row: float
    top: int | None
    stride: int
    """Of `sampled_rankings`, or else at most 1."""


def _tally(block: Block, model: ScoredModel, request: _TallyRequest) -> Tally:
    head = model.head
    truth = model.truth(block.y)
    decided = model.decided(block.X)
    weighted = bool(len(block.weights))
    weights = block.weights if weighted else np.ones(len(truth), np.int64)
    # NumPy is slow along short rows, and each column is ranked by itself.
    scores = block.X if request.stride > 1 else np.asfortranarray(block.X)
    measures = _measures(model, scores, truth, decided, request.top)
    ranked = model.widened(class_scores(scores), -np.inf)
    if head.probabilities:
        chances = model.widened(head.chances(scores), 0)
        measures[Measure.LOG_LOSS] = -np.log(np.clip(model.likelihoods(chances, truth), _EPS, 1 - _EPS)).mean(axis=1)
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
    confusions = model.confusions(truth, decided, weights)
    ranking = ranked, known, coarseness_for(model.n_known), weights / request.light_row if weighted else None
    return Tally(
        n_rows=len(truth),
        counts=counts,
        confusions=confusions,
        squared_confusions=model.confusions(truth, decided, weights**2) if weighted else confusions,
        sums=measures.sum(axis=1),
        products=measures @ measures.T,
        rankings=sampled_rankings(*ranking, block.start, request.stride)
        if request.stride > 1
        else rankings_of(*ranking),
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


def tally(
    data: Rows, parts: Parts | None, models: list[list[ScoredModel]], light_row: float, top: int | None
) -> Tallies:
    """Tally each model on each part of the rows, in one pass. A model has the same scores in all parts."""
    scorers = [by_part[0] for by_part in models]
    made = max(max(data.map(*model.steps).made_bytes, _BYTES_PER_SCORE * model.n_classes) for model in scorers)
    size = _RANKING_BYTES * sum(model.n_known for by_part in models for model in by_part)
    labels = data.labelled
    data = with_parts(data, parts) if parts else data
    scores = data.map(_ScoresOfEach(scorers))  # as a step, so that the engine joins their narrow blocks
    stride = min(data.n_rows // _SAMPLED_OF_A_CLASS, _LONGEST_STRIDE) * (scorers[0].n_known >= _MANY_CLASSES)
    request = _TallyRequest(models, labels.masses, light_row, top, stride if not parts else stride // N_PARTS)
    return Reduction("evaluate", _tally_each, _merge_each, made, size).over(scores, request)


def _weigh_answers(block: Block, model: ScoredModel) -> Array:
    """Return the weight of the wrong ones, and of the right ones."""
    return np.bincount(_are_right(model.decided(block.X), model.truth(block.y)), block.row_weights, 2)


def accuracy(data: Rows, model: Model) -> float:
    judged = ScoredModel.on(data.labelled, model)
    wrong, right = Reduction("evaluate", _weigh_answers, add).over(data.map(*judged.steps), judged)
    return float(right / (wrong + right))
