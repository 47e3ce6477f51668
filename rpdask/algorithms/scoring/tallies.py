"""The evaluation's pass: for each of several models, all that its metrics need."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.blocks import Block
from rpdask.engine.passes import run_pass
from rpdask.engine.rows import Rows
from rpdask.maps.step import Step
from rpdask.models.heads import Rule, class_scores
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream
from rpdask.summaries.lottery import Lottery, enter, merge_lotteries
from rpdask.summaries.ranking import Rankings, merge_rankings, rankings_of

_SCATTERED_ROWS, _SCATTERED_SCORES = 2000, 2**20


class Judged(NamedTuple):
    """A model, and for each of the data's classes its place among the model's, or -1."""

    steps: list[Step]
    decide: Rule
    probabilities: Callable[[Array], Array] | None
    n_classes: int
    places: Array


class Tally(NamedTuple):
    confusions: Matrix
    """By the data's class and the model's."""
    log_loss: float
    rankings: Rankings
    sample: Lottery


def _coarseness(n_classes: int) -> float:
    """Errors average out over many classes, so those get smaller summaries."""
    return float(np.clip(n_classes / 50_000, 0.002, 0.02))


def sample_scores(block: Block, counts: Array, size: int) -> Lottery:
    """Rows with their class and scores; rare classes get as many places as common ones."""
    values = np.vstack([block.y, block.X.T])
    return enter(1 / counts[block.y][None], values, block.start, size, stream(0, "scores"))


def sampled(lottery: Lottery) -> tuple[Array, Array, Array]:
    """The scores, the classes, and for how many rows each stands."""
    _, values, copies = lottery.winners(slice(None))
    return np.ascontiguousarray(values[1:].T), values[0].astype(np.intp), copies


def _tally(block: Block, counts: Array, model: Judged) -> Tally:
    scores, true = reduce(lambda X, step: step(X), model.steps, block.X), model.places[block.y]
    cells = block.y.astype(np.intp), model.decide(scores)
    confusions = sp.csr_array((np.ones(len(true), np.int64), cells), (len(counts), model.n_classes))
    ranked, log_loss = class_scores(scores), 0.0
    if model.probabilities:
        probabilities, eps = model.probabilities(scores), np.finfo(float).eps
        log_loss = -np.log(np.clip((true >= 0) * probabilities[np.arange(len(true)), true], eps, 1 - eps)).sum()
        ranked = probabilities if model.n_classes > 2 else ranked
    rankings = rankings_of(ranked, true, _coarseness(model.n_classes))
    n_sampled = min(_SCATTERED_ROWS, _SCATTERED_SCORES // model.n_classes)
    return Tally(confusions, log_loss, rankings, sample_scores(block._replace(X=scores), counts, n_sampled))


def _merge(a: Tally, b: Tally) -> Tally:
    rankings = merge_rankings(a.rankings, b.rankings, _coarseness(a.confusions.shape[1]))
    return Tally(a.confusions + b.confusions, a.log_loss + b.log_loss, rankings, merge_lotteries(a.sample, b.sample))


def _tally_each(block: Block, counts: Array, models: list[Judged]) -> list[Tally]:
    return [_tally(block, counts, model) for model in models]


def _merge_each(a: list[Tally], b: list[Tally]) -> list[Tally]:
    return list(map(_merge, a, b))


def tally(data: Rows, models: list[Judged]) -> list[Tally]:
    made = max(max(data.map(*model.steps).made_bytes, 32 * model.n_classes) for model in models)
    data = replace(data, working_bytes=made, summary_bytes=50_000 * sum(model.n_classes for model in models))
    return run_pass(data, _tally_each, _merge_each, data.labelled.counts, models, name="evaluate")


def count_correct(block: Block, decide: Rule, places: Array) -> int:
    return int(np.count_nonzero(decide(block.X) == places[block.y]))
