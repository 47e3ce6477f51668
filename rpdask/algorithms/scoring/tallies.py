"""The evaluation's pass: for each of several models, all that its metrics need."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Labels, Rows, Tags
from rpdask.maps.step import Step, applied
from rpdask.models.heads import Head, class_scores
from rpdask.models.model import Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_columns
from rpdask.native.random import stream
from rpdask.summaries.lottery import Lottery, enter, merge_lotteries
from rpdask.summaries.ranking import Rankings, merge_rankings, rankings_of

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
        known, unseen = roster or Roster.of([head], [labels])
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


class Sums(NamedTuple):
    """Over the rows, by weight."""

    mass: float
    right: float
    log_loss: float
    found_in_top: float
    """The rows of which a class or tag is among the likeliest."""
    hits_in_top: float


class Tally(NamedTuple):
    confusions: Matrix
    """By the true and the predicted class. For tags: the rows that rightly get each, that have it, and that get it."""
    sums: Sums
    rankings: Rankings
    sample: Lottery | None


def coarseness_for(n_classes: int) -> float:
    """Errors average out over many classes, so those get smaller summaries."""
    return float(np.clip(n_classes * _COARSER_A_CLASS, _FINEST, _COARSEST))


def sample_scores(block: Block, masses: Array, size: int) -> Lottery:
    """Rows with their class, weight and scores; rare classes get as many places as common ones."""
    values = np.vstack([block.y, weights := block.row_weights, block.X.T])
    return enter((weights / masses[block.y])[None], values, block.start, size, stream(0, "scores"))


def sampled(lottery: Lottery) -> tuple[Array, Array, Array]:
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


def _tally(block: Block, masses: Array, light_row: float, top: int | None, model: Judged) -> Tally:
    head, truth = model.head, model.truth(block.y)
    decided, weighted = model.decided(block.X), bool(len(block.weights))
    scores = np.asfortranarray(block.X)  # NumPy is slow along short rows, and each column is ranked by itself
    weights = block.weights if weighted else np.ones(len(truth), np.int64)
    ranked, (losses, hits) = model.widened(class_scores(scores), -np.inf), np.zeros((2, len(truth)))
    if head.probabilities:
        losses = _losses(chances := model.widened(head.chances(scores), 0), truth)
        ranked = ranked if head.tagged or model.n_known == 2 else chances
    if top:
        best = model.columns[head.best(scores, top)]
        hits = (np.take_along_axis(truth, best, 1) if head.tagged else best == truth[:, None]).sum(axis=1)
    if head.tagged:
        confusions, sample = np.array([weights @ own for own in (decided & truth, truth, decided)]), None
        known = truth[:, : model.n_known]
    else:
        confusions = sp.csr_array((weights, (truth, decided)), (model.n_classes, model.n_classes + 1))
        n_sampled = min(_SCATTERED_ROWS, _SCATTERED_SCORES // model.n_known)
        sample = sample_scores(block._replace(X=scores), masses, n_sampled)
        known = np.where(truth < model.n_known, truth, -1)
    sums = Sums._make([weights.sum(), *(weights @ own for own in (_are_right(decided, truth), losses, hits > 0, hits))])
    rankings = rankings_of(ranked, known, coarseness_for(model.n_known), weights / light_row if weighted else None)
    return Tally(confusions, sums, rankings, sample)


def pooled(a: Tally, b: Tally) -> Tally:
    """The sample stays the first's, since that of another model may not have the same scores."""
    rankings = merge_rankings(a.rankings, b.rankings, coarseness_for(len(a.rankings.starts) // 2))
    return Tally(a.confusions + b.confusions, Sums._make(map(add, a.sums, b.sums)), rankings, a.sample)


def _merge(a: Tally, b: Tally) -> Tally:
    return pooled(a, b)._replace(sample=a.sample and b.sample and merge_lotteries(a.sample, b.sample))


def _tally_each(block: Block, masses: Array, light_row: float, top: int | None, models: list[Judged]) -> list[Tally]:
    each = zip(np.hsplit(block.X, len(models)), models, strict=True)
    return [_tally(block._replace(X=scores), masses, light_row, top, model) for scores, model in each]


def _merge_each(a: list[Tally], b: list[Tally]) -> list[Tally]:
    return list(map(_merge, a, b))


def light_row_of(labels: Labels) -> float:
    """The weight of a typical row of the class whose rows weigh least."""
    return labels.mass / labels.codes.n_rows if isinstance(labels, Tags) else (labels.masses / labels.counts).min()


def tally(data: Rows, models: list[Judged], light_row: float, top: int | None) -> list[Tally]:
    """The scores are a step of the rows, so that the engine joins their narrow blocks."""
    made = max(max(data.map(*model.steps).made_bytes, _BYTES_A_SCORE * model.n_classes) for model in models)
    size = _RANKING_BYTES * sum(model.n_known for model in models)
    reduction = Reduction("evaluate", _tally_each, _merge_each, made, size)
    return reduction.over(data.map(_ScoresOfEach(models)), data.labelled.masses, light_row, top, models)


def _weigh_answers(block: Block, model: Judged) -> Array:
    """The wrong ones, and the right ones."""
    return np.bincount(_are_right(model.decided(block.X), model.truth(block.y)), block.row_weights, 2)


def accuracy(data: Rows, model: Model) -> float:
    judged = Judged.on(data.labelled, model)
    wrong, right = Reduction("evaluate", _weigh_answers, add).over(data.map(*judged.steps), judged)
    return float(right / (wrong + right))
