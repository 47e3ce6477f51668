"""From rows to a linear model: on projected rows if there are maps, and then perhaps on the rows themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rpdask.datasets.folds import rows_of_each_model
from rpdask.engine.checkpoint import remembered
from rpdask.engine.persist import Storage, on_driver, storage_for, with_matrix
from rpdask.engine.ranges import Ranges
from rpdask.engine.rows import Rows
from rpdask.engine.stateful import Shards
from rpdask.models.head import Head
from rpdask.models.model import Fitted, linear_model
from rpdask.native.jit import Array
from rpdask.runtime.memory import bytes_in_all, weights_that_fit
from rpdask.solvers.linear.driver import LinearDriver
from rpdask.solvers.linear.losses import Loss
from rpdask.solvers.linear.penalties import Penalty, Ridge
from rpdask.solvers.linear.preconditioner import MOST_DIRECTIONS
from rpdask.solvers.linear.problem import EXCHANGED, Problem, state_bytes
from rpdask.solvers.linear.profile import Profiler
from rpdask.solvers.linear.state import Start
from rpdask.solvers.linear.sweep import COORDINATES
from rpdask.solvers.linear.weights import Weights
from rpdask.solvers.linear.working_set.compaction import CACHED_WIDTH, compacted
from rpdask.solvers.rounds import Rounds
from rpdask.transforms.projections.base import lift, precise
from rpdask.transforms.step import LinearScores, Step

COLUMNS_AT_ONCE = 64  # of W in one pass. Each is a column of row state.
_WEIGHTS_AT_ONCE = 2**22  # which are sent in each round
_WIDE_COLUMNS_AT_ONCE = 7  # if memory allows. With their step size they fill a vector, and cost little more than one.
_LIKE_COSTS = 0.3  # the share by which balanced folds may differ
_BYTES_PER_WEIGHT = 60  # all that its range keeps, and the result
_BYTES_IN_A_SHARD = 28  # for each weight: its copy with its step size, and the two sums of a gap pass


class Hyperplanes(NamedTuple):
    weights: Array
    intercepts: Array
    gap: float
    tied: Array
    """For each score, whether it gives many rows of both sides the same value."""


@dataclass(frozen=True)
class LinearModel:
    loss: Callable[[Array], Loss]
    """A class in `losses`."""
    maps: Sequence[Step] = ()
    refining_rounds: int = 0
    working_set_size: int | None = None
    seed: int = 0
    penalty: Penalty = field(default_factory=Ridge)
    wanted: Array | bool = True
    """Which scores to learn. The others stay at their start, and have no part in the gap."""

    def for_scores(self, wanted: Array) -> "LinearModel":
        return replace(self, wanted=wanted)

    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """Return a model for each line of ``costs``. All share the same passes."""
        start = _projected_start(last) if self.maps else _plain_start(last, data.n_features)
        compressed = self._solve(data.map(*map(precise, self.maps)), costs, rounds, [start] * len(costs))
        solutions = compressed
        if self.refining_rounds:
            rounds.max_rounds = self.refining_rounds
            start = _plain_start(last, data.n_features)
            starts = [start or Start(lift(self.maps, found.weights), found.intercepts) for found in compressed]
            solutions = self._solve(data, costs, rounds, starts)
        results = []
        for first, solution, rows in zip(compressed, solutions, rows_of_each_model(data, len(costs)), strict=True):
            scores = LinearScores(solution.weights, solution.intercepts)
            head = Head(data.labelled.classes, scores, tagged=data.labelled.is_multilabel)
            model = linear_model(data.n_features, rows.schema, () if self.refining_rounds else self.maps, head)
            facts = {"duality_gap": float(solution.gap), "history": rounds.history}
            updating = {"weights": first.weights, "intercepts": first.intercepts} if self.maps else None
            results.append(Fitted(model, facts, self.maps, updating, solution.tied))
        return results

    def _solve(self, data: Rows, costs: Array, rounds: Rounds, starts: Sequence[Start | None]) -> list[Hyperplanes]:
        """Sparse rows that are smaller than their weights, as hashed text is, are compacted on the driver first."""
        data.check_width("A linear model on the rows themselves")
        weight_bytes = 8 * data.n_features * len(data.labelled.scored) * len(costs)
        is_wide = data.sparse and data.n_features > CACHED_WIDTH
        X = on_driver(data, weight_bytes) if is_wide and self.penalty.is_quadratic else None
        if X is None:
            return self._solve_in_batches(data, costs, rounds, starts)
        X, basis = compacted([X])
        starts = [start and Start(basis.into(start.weights), start.intercepts) for start in starts]
        solutions = self._solve_in_batches(with_matrix(data, X), costs, rounds, starts)
        return [solution._replace(weights=basis.out_of(solution.weights)) for solution in solutions]

    def _solve_in_batches(
        self, data: Rows, costs: Array, rounds: Rounds, starts: Sequence[Start | None]
    ) -> list[Hyperplanes]:
        """Solve the columns of all models, some at a time."""
        target = data.labelled
        scored = np.tile(target.scored, len(costs))
        model_of = np.arange(len(costs)).repeat(len(target.scored))
        weights = np.zeros((data.n_features, len(scored)))
        intercepts = np.tile(target.fixed_intercepts, len(costs))
        gaps = np.zeros(len(scored))
        tied = np.zeros(len(scored), bool)
        is_learnt = target.fixed_intercepts == 0
        learnt = np.flatnonzero(np.tile(is_learnt & self.wanted, len(costs)))
        for model, start in enumerate(starts):
            if start:
                columns = np.flatnonzero(model_of == model)[is_learnt]
                weights[:, columns] = start.weights[:, is_learnt]
                intercepts[columns] = start.intercepts[is_learnt]

        size = self.loss(target.scored).columns_per_problem
        batch_size = size * max(1, min(self._columns_at_once(data, costs), len(learnt)) // size)
        n_norms = COORDINATES if data.sparse else COORDINATES + MOST_DIRECTIONS
        row_state_bytes = state_bytes(batch_size, batch_size // size, n_norms)
        model_bytes = bytes_in_all(_BYTES_PER_WEIGHT, _BYTES_IN_A_SHARD) * data.n_features * batch_size
        ranges = Ranges(Weights, data.n_features, batch_size, may_split=data.sparse)
        shards = Shards(data, row_state_bytes, self.seed, exchanged=EXCHANGED, model_bytes=model_bytes, ranges=ranges)
        profiler = Profiler(shards, ranges)
        for first in range(0, len(learnt), batch_size):
            columns = learnt[first : first + batch_size]
            models = model_of[columns][::size]
            sides = target.sides(scored[columns], costs[models], models)
            problem = Problem(
                loss=self.loss(sides.positives),
                penalty=self.penalty,
                class_costs=sides.costs,
                class_masses=sides.masses,
                tags=sides.tags,
                label_columns=sides.label_columns,
                n_rows=data.n_rows,
            )
            start_weights = weights.take(columns, axis=1) if any(starts) else np.zeros((len(weights), len(columns)))
            driver = LinearDriver(
                profiler, problem, Start(start_weights, intercepts[columns]), rounds, self.working_set_size
            )
            weights[:, columns], certificate = driver.run(share_of_time=min(1, batch_size / (len(learnt) - first)))
            intercepts[columns] = certificate.intercepts
            gaps[columns] = problem.for_columns(certificate.gaps)
            tied[columns] = problem.for_columns(certificate.tied)
            del driver, start_weights  # before the next batch makes its own

        if size > 1:  # a constant changes no probability, so as in scikit-learn the intercepts sum to zero
            intercepts -= intercepts.reshape(-1, size).mean(axis=1).repeat(size)
        by_model = zip(*(np.hsplit(values, len(costs)) for values in (weights, intercepts, gaps, tied)), strict=True)
        return [Hyperplanes(np.ascontiguousarray(W), b, gaps.max(), tied) for W, b, gaps, tied in by_model]

    def _columns_at_once(self, data: Rows, costs: Array) -> int:
        """Wide SVMs of unlike costs end after unlike numbers of rounds, so they share passes only to spare readings."""
        n_cheap = _WEIGHTS_AT_ONCE // data.n_features
        scored = data.labelled.scored
        if n_cheap >= min(_WIDE_COLUMNS_AT_ONCE, len(costs) * len(scored)):
            return min(n_cheap, COLUMNS_AT_ONCE)
        n_models = len(costs)
        if self.loss(scored).shrinks and storage_for(data) in (Storage.HERE, Storage.MEMORY):
            n_models = sum(np.allclose(line, costs[0], rtol=_LIKE_COSTS, atol=0) for line in costs)
        n_fitting = weights_that_fit(_BYTES_PER_WEIGHT, _BYTES_IN_A_SHARD) // data.n_features
        n_columns = max(n_cheap, min(_WIDE_COLUMNS_AT_ONCE, n_models * len(scored), n_fitting))
        return remembered(lambda: int(n_columns))  # a fit may resume in other memory, but with the same batches


def _projected_start(last: Fitted | None) -> Start | None:
    return Start(last.updating["weights"], last.updating["intercepts"]) if last and last.updating else None


def _plain_start(last: Fitted | None, width: int) -> Start | None:
    """Return the last model's weights on the input, if it has any, cut or padded to this width."""
    if not last or last.model.steps:
        return None
    scores = last.model.required_head.scores
    if not isinstance(scores, LinearScores):
        return None
    weights = scores.weights[:width]
    return Start(np.pad(weights, ((0, width - len(weights)), (0, 0))), scores.intercepts)
