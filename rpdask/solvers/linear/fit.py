"""From rows to a linear model: on projected rows if there are maps, and then perhaps on the rows themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.folds import rows_of_each_model
from rpdask.engine.checkpoint import remembered
from rpdask.engine.persist import Storage, on_driver, storage_for, with_matrix
from rpdask.engine.ranges import Ranges
from rpdask.engine.rows import Rows
from rpdask.engine.stateful import Shards
from rpdask.engine.targets import Target
from rpdask.models.head import Head
from rpdask.models.model import Fitted, linear_model
from rpdask.native.jit import Array, Matrix
from rpdask.runtime.memory import bytes_in_all, check_memory, weights_that_fit, working_set_memory
from rpdask.solvers.linear.by_class.batch import Progress
from rpdask.solvers.linear.by_class.driver import solve_by_class
from rpdask.solvers.linear.driver import LinearDriver
from rpdask.solvers.linear.lasso import NEARLY_L1, solve_lasso
from rpdask.solvers.linear.losses import Hinge, Loss
from rpdask.solvers.linear.penalties import Penalty, Ridge
from rpdask.solvers.linear.preconditioner import MOST_DIRECTIONS
from rpdask.solvers.linear.problem import EXCHANGED, Problem, state_bytes
from rpdask.solvers.linear.profile import Profiler
from rpdask.solvers.linear.pruning import pruned
from rpdask.solvers.linear.state import Certificate, Start
from rpdask.solvers.linear.sweep import COORDINATES
from rpdask.solvers.linear.weights import Weights
from rpdask.solvers.linear.working_set.compaction import CACHED_WIDTH, Basis, compacted
from rpdask.solvers.rounds import Rounds
from rpdask.transforms.projections.base import lift, precise
from rpdask.transforms.sparse_scores import FEW_WEIGHTS, Linear, dense, linear_scores
from rpdask.transforms.step import Step

COLUMNS_AT_ONCE = 64  # of W in one pass. Each is a column of row state.
_WEIGHTS_AT_ONCE = 2**22  # which are sent in each round
_SURELY_FITTING = 2**19  # weights, beside the libraries
_WIDE_COLUMNS_AT_ONCE = 7  # if memory allows. With their step size they fill a vector, and cost little more than one.
_LIKE_COSTS = 0.3  # the share by which balanced folds may differ
_BYTES_PER_WEIGHT = 60  # all that its range keeps, and the result
_BYTES_IN_A_SHARD = 28  # for each weight: its copy with its step size, and the two sums of a gap pass
_LEAST_BYTES_PER_WEIGHT = 15, 30, 16  # measured: on the driver, in the ranges, and on each thread
_COPIES_OF_STATE = 2  # that a pass makes of a block's, which for a large softmax outweighs its rows
_MANY_CLASSES = 16  # Fewer share their passes at little cost.


class Hyperplanes(NamedTuple):
    weights: Matrix
    """Those of many scores on sparse rows are a CSC array."""
    intercepts: Array
    gaps: Array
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
        compressed = self._solve(data, self.maps, costs, rounds, [start] * len(costs))
        solutions = compressed
        if self.refining_rounds:
            rounds.max_rounds = self.refining_rounds
            start = _plain_start(last, data.n_features)
            starts = [start or Start(lift(self.maps, dense(found.weights)), found.intercepts) for found in compressed]
            solutions = self._solve(data, (), costs, rounds, starts)
        results = []
        for first, solution, rows in zip(compressed, solutions, rows_of_each_model(data, len(costs)), strict=True):
            scores = linear_scores(solution.weights, solution.intercepts)
            head = Head(data.labelled.classes, scores, tagged=data.labelled.is_multilabel)
            model = linear_model(data.n_features, rows.schema, () if self.refining_rounds else self.maps, head)
            facts = {"duality_gap": float(solution.gaps.max()), "history": rounds.history}
            updating = {"weights": dense(first.weights), "intercepts": first.intercepts} if self.maps else None
            results.append(Fitted(model, facts, self.maps, updating, solution.tied))
        return results

    def _solve(
        self, data: Rows, maps: Sequence[Step], costs: Array, rounds: Rounds, starts: Sequence[Start | None]
    ) -> list[Hyperplanes]:
        of_models = rows_of_each_model(data, len(costs))
        data = data.map(*map(precise, maps))
        data.check_width("A linear model on the rows themselves")
        is_svm = self.loss is Hinge and np.isfinite(costs).all() and not self.working_set_size
        has_many = len(self._learnt(data.labelled)) >= _MANY_CLASSES
        if not (is_svm and has_many and data.sparse and not self.maps):
            return self._solve_together(data, costs, rounds, starts)
        return [
            self._solve_by_class(rows, line, rounds, start, 1 / (len(costs) - number))
            for number, (rows, line, start) in enumerate(zip(of_models, costs, starts, strict=True))
        ]

    def _learnt(self, target: Target) -> Array:
        return np.flatnonzero((target.fixed_intercepts == 0) & self.wanted)

    def _solve_by_class(
        self, data: Rows, costs: Array, rounds: Rounds, start: Start | None, share_of_time: float
    ) -> Hyperplanes:
        """Classes that prove too hard for that are then solved together."""
        target = data.labelled
        learnt = self._learnt(target)
        weights, intercepts = _completed(start, data)
        lines = sp.csr_array(weights.T)[learnt].astype(np.float32)
        first = Progress.at(lines, intercepts[learnt] if start else np.full(len(learnt), -1.0))
        found = solve_by_class(data, costs, target.scored[learnt], first, rounds, share_of_time, self.seed)
        gaps = np.zeros(len(intercepts))
        tied, is_hard = np.zeros((2, len(intercepts)), bool)
        intercepts[learnt] = found.intercepts
        gaps[learnt] = found.gaps
        tied[learnt] = found.tied
        is_hard[learnt] = found.is_too_hard
        weights = _with_columns(weights, [(learnt, found.weights.T)])
        if not is_hard.any():
            return Hyperplanes(weights, intercepts, gaps, tied)
        (rest,) = self.for_scores(is_hard)._solve_together(data, costs[None], rounds, [Start(weights, intercepts)])  # noqa: SLF001
        return rest._replace(gaps=np.where(is_hard, rest.gaps, gaps), tied=np.where(is_hard, rest.tied, tied))

    def _solve_together(
        self, data: Rows, costs: Array, rounds: Rounds, starts: Sequence[Start | None]
    ) -> list[Hyperplanes]:
        """Solve the columns of all models in shared passes, some at a time."""
        target = data.labelled
        n_scores = len(target.scored)
        rows, basis = self._compacted(data, n_scores * len(costs))
        prunes = data.sparse and n_scores > 2 and rows.n_features * n_scores > FEW_WEIGHTS
        keeps_sparse = prunes or basis.is_mostly_empty or any(start and sp.issparse(start.weights) for start in starts)
        first_weights, first_intercepts = zip(*(_completed(start, data) for start in starts), strict=True)
        intercepts = np.concatenate(first_intercepts)
        gaps = np.zeros(len(intercepts))
        tied = np.zeros(len(intercepts), bool)
        learnt = (self._learnt(target) + n_scores * np.arange(len(costs))[:, None]).ravel()
        parts: list[list[tuple[Array, Matrix]]] = [[] for _ in costs]

        size = self.loss(target.scored).columns_per_problem
        batch_size = size * max(1, min(self._columns_at_once(rows, costs), len(learnt)) // size)
        profiler = self._profiler(rows, batch_size, size)
        for first in range(0, len(learnt), batch_size):
            columns = learnt[first : first + batch_size]
            models, scores = np.divmod(columns, n_scores)
            problem = self._problem(data, target.scored[scores], costs, models[::size])
            of_models = [(model, scores[models == model]) for model in np.unique(models)]
            start_weights = np.zeros((rows.n_features, len(columns)))
            for model, of_model in of_models:
                if starts[model]:
                    start_weights[:, models == model] = dense(basis.into(first_weights[model][:, of_model]))
            share_of_time = min(1, batch_size / (len(learnt) - first))
            start = Start(start_weights, intercepts[columns])
            weights, certificate = self._solve_batch(rows, profiler, problem, start, rounds, share_of_time)
            del start, start_weights  # before the next batch makes its own
            of_problems = certificate.gaps
            weights = sp.csc_array(basis.out_of(sp.csr_array(weights))) if keeps_sparse else basis.out_of(weights)
            if prunes:
                weights, of_problems = pruned(data, problem, weights, certificate, rounds.tol)
            for model, of_model in of_models:
                parts[model].append((of_model, weights[:, models == model] if len(of_models) > 1 else weights))
            intercepts[columns] = certificate.intercepts
            gaps[columns] = problem.for_columns(of_problems)
            tied[columns] = problem.for_columns(certificate.tied)

        if size > 1:  # a constant changes no probability, so as in scikit-learn the intercepts sum to zero
            intercepts -= intercepts.reshape(-1, size).mean(axis=1).repeat(size)
        of_scores = (np.split(values, len(costs)) for values in (intercepts, gaps, tied))
        return list(map(Hyperplanes, map(_with_columns, first_weights, parts), *of_scores))

    def _solve_batch(
        self, data: Rows, profiler: Profiler, problem: Problem, start: Start, rounds: Rounds, share_of_time: float
    ) -> tuple[Array, Certificate]:
        if self._is_lasso:
            weights, certificate, has_fitted = solve_lasso(data, problem, start, rounds, share_of_time)
            if has_fitted:
                return weights, certificate
            start = Start(weights, certificate.intercepts)
        return LinearDriver(profiler, problem, start, rounds, self.working_set_size).run(share_of_time)

    @property
    def _is_lasso(self) -> bool:
        return self.penalty.free_dual_weight > NEARLY_L1

    def _compacted(self, data: Rows, n_columns: int) -> tuple[Rows, Basis]:
        """Sparse rows that are smaller than their weights, as hashed text is, are compacted on the driver."""
        is_wide = data.sparse and data.n_features > CACHED_WIDTH
        most_bytes = min(8 * data.n_features * n_columns, working_set_memory()) if is_wide else 0
        X = on_driver(data, most_bytes) if is_wide and self.penalty.is_quadratic else None
        if X is None:
            return data, Basis(data.n_features)
        X, basis = compacted([X])
        return with_matrix(data, X), basis

    def _profiler(self, data: Rows, n_columns: int, columns_per_problem: int) -> Profiler:
        n_weights = data.n_features * n_columns
        check_memory(
            f"Training {n_columns:,} by {data.n_features:,} weights together",
            "use fewer features" + ", or the SVM, which learns each class by itself" * (columns_per_problem > 1),
            *(n_bytes * n_weights for n_bytes in _LEAST_BYTES_PER_WEIGHT),
        )
        n_norms = COORDINATES if data.sparse else COORDINATES + MOST_DIRECTIONS
        row_state_bytes = state_bytes(n_columns, n_columns // columns_per_problem, n_norms)
        model_bytes = bytes_in_all(_BYTES_PER_WEIGHT, _BYTES_IN_A_SHARD) * n_weights
        ranges = Ranges(Weights, data.n_features, n_columns, may_split=data.sparse)
        working_bytes = _COPIES_OF_STATE * row_state_bytes if n_columns > COLUMNS_AT_ONCE else 0
        shards = Shards(
            data,
            row_state_bytes,
            self.seed,
            exchanged=EXCHANGED,
            working_bytes=working_bytes,
            model_bytes=model_bytes,
            ranges=ranges,
        )
        return Profiler(shards, ranges)

    def _problem(self, data: Rows, scored: Array, costs: Array, models: Array) -> Problem:
        sides = data.labelled.sides(scored, costs[models], models)
        return Problem(
            loss=self.loss(sides.positives),
            penalty=self.penalty,
            class_costs=sides.costs,
            class_masses=sides.masses,
            tags=sides.tags,
            label_columns=sides.label_columns,
            n_rows=data.n_rows,
        )

    def _columns_at_once(self, data: Rows, costs: Array) -> int:
        """Wide SVMs of unlike costs end after unlike numbers of rounds, so they share passes only to spare readings."""
        if self._is_lasso:
            return 1
        n_cheap = _WEIGHTS_AT_ONCE // data.n_features
        if n_cheap > 1 and data.n_features * min(len(costs) * len(data.labelled.scored), n_cheap) > _SURELY_FITTING:
            n_cheap = remembered(
                lambda: min(n_cheap, 2 * weights_that_fit(_BYTES_PER_WEIGHT, _BYTES_IN_A_SHARD) // data.n_features)
            )
        scored = data.labelled.scored
        if n_cheap >= min(_WIDE_COLUMNS_AT_ONCE, len(costs) * len(scored)):
            return min(n_cheap, COLUMNS_AT_ONCE)
        n_models = len(costs)
        if self.loss(scored).shrinks and storage_for(data) in (Storage.HERE, Storage.MEMORY):
            n_models = sum(np.allclose(line, costs[0], rtol=_LIKE_COSTS, atol=0) for line in costs)
        n_fitting = weights_that_fit(_BYTES_PER_WEIGHT, _BYTES_IN_A_SHARD) // data.n_features
        n_columns = max(n_cheap, min(_WIDE_COLUMNS_AT_ONCE, n_models * len(scored), n_fitting))
        return remembered(lambda: int(n_columns))  # a fit may resume in other memory, but with the same batches


def _completed(start: Start | None, data: Rows) -> Start:
    """Return it, or zeros. A score that need not be learnt gets its answer."""
    fixed = data.labelled.fixed_intercepts
    if not start:
        return Start(sp.csc_array((data.n_features, len(fixed))), fixed)
    weights = start.weights * (fixed == 0) if fixed.any() else start.weights
    return Start(sp.csc_array(weights) if sp.issparse(weights) else weights, np.where(fixed, fixed, start.intercepts))


def _with_columns(weights: Matrix, parts: Sequence[tuple[Array, Matrix]]) -> Matrix:
    """Return the weights with some columns replaced. They are sparse if the new ones are."""
    if not parts:
        return weights
    columns, new = zip(*parts, strict=True)
    if sp.issparse(new[0]):
        order = np.arange(weights.shape[1])
        order[np.concatenate(columns)] = len(order) + np.arange(sum(map(len, columns)))
        return sp.hstack(list(map(sp.csc_array, [weights, *new])), "csc")[:, order]
    if len(columns[0]) == weights.shape[1]:
        return new[0]
    weights = dense(weights).copy()
    for of_part, values in parts:
        weights[:, of_part] = values
    return weights


def _projected_start(last: Fitted | None) -> Start | None:
    return Start(last.updating["weights"], last.updating["intercepts"]) if last and last.updating else None


def _plain_start(last: Fitted | None, width: int) -> Start | None:
    """Return the last model's weights on the input, if it has any, cut or padded to this width."""
    if not last or last.model.steps:
        return None
    scores = last.model.required_head.scores
    if not isinstance(scores, Linear):
        return None
    weights = scores.weights
    if not sp.issparse(weights):
        return Start(np.pad(weights[:width], ((0, max(width - len(weights), 0)), (0, 0))), scores.intercepts)
    weights.resize(width, scores.width)
    return Start(weights if scores.width > 2 else dense(weights), scores.intercepts)
