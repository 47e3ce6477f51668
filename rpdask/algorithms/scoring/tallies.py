"""The evaluation's pass: for each of several models, all that its metrics need."""

from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.maps.step import Step, applied
from rpdask.models.heads import Head, class_scores
from rpdask.models.model import Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream
from rpdask.summaries.lottery import Lottery, enter, merge_lotteries
from rpdask.summaries.ranking import Rankings, merge_rankings, rankings_of

_SCATTERED_ROWS, _SCATTERED_SCORES = 2000, 2**20  # for the report's scatter plot, which more would only blacken
# The share of rows in one bin of a ranking. The finest keeps a curve's area within 0.001.
_FINEST, _COARSEST, _COARSER_A_CLASS = 0.002, 0.02, 1 / 50_000
_BYTES_A_SCORE = 32  # it is ranked, turned into a probability and sampled
_RANKING_BYTES = 50_000  # of one class, at the finest


class Judged(NamedTuple):
    """A model without its schema, and for each of the data's classes its place among the model's, or -1."""

    steps: list[Step]
    head: Head
    places: Array

    @classmethod
    def on(cls, data: Rows, model: Model) -> "Judged":
        return cls(model.scoring, model.required_head, model.required_head.places_of(data.labelled.classes))

    @property
    def n_classes(self) -> int:
        return len(self.head.classes)


class Tally(NamedTuple):
    confusions: Matrix
    """By the data's class and the model's."""
    log_loss: float
    rankings: Rankings
    sample: Lottery


def _coarseness(n_classes: int) -> float:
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


def _tally(block: Block, masses: Array, light_row: float, model: Judged) -> Tally:
    scores, true, weighted = applied(model.steps, block.X), model.places[block.y], bool(len(block.weights))
    cells = block.y.astype(np.intp), model.head.decide(scores)
    weights = block.weights if weighted else np.ones(len(true), np.int64)
    confusions = sp.csr_array((weights, cells), (len(masses), model.n_classes))
    ranked, log_loss = class_scores(scores), 0.0
    if model.head.probabilities:
        probabilities, eps = model.head.probabilities(scores), np.finfo(float).eps
        of_truth = (true >= 0) * probabilities[np.arange(len(true)), true]
        log_loss = -float(weights @ np.log(np.clip(of_truth, eps, 1 - eps)))
        ranked = probabilities if model.n_classes > 2 else ranked
    rankings = rankings_of(ranked, true, _coarseness(model.n_classes), weights / light_row if weighted else None)
    n_sampled = min(_SCATTERED_ROWS, _SCATTERED_SCORES // model.n_classes)
    return Tally(confusions, log_loss, rankings, sample_scores(block._replace(X=scores), masses, n_sampled))


def _merge(a: Tally, b: Tally) -> Tally:
    rankings = merge_rankings(a.rankings, b.rankings, _coarseness(a.confusions.shape[1]))
    return Tally(a.confusions + b.confusions, a.log_loss + b.log_loss, rankings, merge_lotteries(a.sample, b.sample))


def _tally_each(block: Block, masses: Array, light_row: float, models: list[Judged]) -> list[Tally]:
    return [_tally(block, masses, light_row, model) for model in models]


def _merge_each(a: list[Tally], b: list[Tally]) -> list[Tally]:
    return list(map(_merge, a, b))


def tally(data: Rows, models: list[Judged]) -> list[Tally]:
    made = max(max(data.map(*model.steps).made_bytes, _BYTES_A_SCORE * model.n_classes) for model in models)
    size = _RANKING_BYTES * sum(model.n_classes for model in models)
    masses = data.labelled.masses
    light_row = (masses / data.labelled.counts).min()  # a typical one of the class whose rows weigh least
    return Reduction("evaluate", _tally_each, _merge_each, made, size).over(data, masses, light_row, models)


def _weigh_answers(block: Block, head: Head, places: Array) -> Array:
    """The wrong ones, and the right ones."""
    return np.bincount(head.decide(block.X) == places[block.y], block.row_weights, 2)


def accuracy(data: Rows, model: Model) -> float:
    steps, head, places = Judged.on(data, model)
    wrong, right = Reduction("evaluate", _weigh_answers, add).over(data.map(*steps), head, places)
    return float(right / (wrong + right))
