"""Solving a working set.

A working set of sparse rows in fewer columns, so that its weights stay in the cache.

Columns that no row has are left out. Those that only one row has become one column of that row, with their length.
That is an orthonormal change of basis, so the solution is the same.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import issparse

from rpdask.engine.buffers import Chunk, State
from rpdask.engine.partitions import Block
from rpdask.native.jit import Array, Matrix, compiled, row_by_row
from rpdask.native.matrices import csr, stack_rows
from rpdask.native.products import operand, times
from rpdask.native.random import bits, uniforms
from rpdask.native.vectors import prefetch
from rpdask.solvers.linear.admm import Descent, start_consensus
from rpdask.solvers.linear.losses import Hinge, Loss, SmoothLoss
from rpdask.solvers.linear.passes import Solved
from rpdask.solvers.linear.problem import awake_rows, classes_in, fill_blank, rows_as
from rpdask.solvers.linear.profile import Surveying
from rpdask.solvers.linear.sweep import LENGTH
from rpdask.solvers.linear.working_set.dual_descent import descend_plainly, descend_together, is_gentle
from rpdask.solvers.linear.working_set.newton import MAX_FACTORED, Newton, solve_smooth, typical_size
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem

CACHED_WIDTH = 2**16  # weights of half a MB stay in the second-level cache as they are
_MOST_COUNTED = 255  # one byte a column
_AHEAD = 32  # entries, whose loads from memory overlap


class Basis(NamedTuple):
    width: int
    matrix: Matrix | None = None
    """For each old column, its share in its new one. None if nothing changed."""

    def into(self, W: Array) -> Array:
        if self.matrix is None:
            return W
        if not W.any():
            return np.zeros((self.width, W.shape[1]))
        return self.matrix.T @ W

    def out_of(self, new: Array) -> Array:
        return new if self.matrix is None else self.matrix @ new

    def replacing(self, W: Array, new: Array) -> Array:
        """W, with the part that lies in this basis replaced."""
        return new if self.matrix is None else W + self.out_of(new - self.into(W))


@row_by_row
def _count(columns: Array, counts: Array) -> None:
    for column in columns:
        counts[column] += counts[column] < _MOST_COUNTED


@compiled
def _number_shared(counts: Array) -> tuple[Array, int]:
    """The commonest columns come first, so that they share cache lines. Those of one row or none get -1."""
    firsts, targets = np.zeros(_MOST_COUNTED + 2, np.int32), np.full(len(counts), -1, np.int32)
    for count in counts:
        firsts[count - 1] += count > 1
    for count in range(_MOST_COUNTED - 1, 0, -1):
        firsts[count] += firsts[count + 1]
    for j, count in enumerate(counts):
        if count > 1:
            targets[j] = firsts[count]
            firsts[count] += 1
    return targets, firsts[1]


@row_by_row
def _append(X: Any, targets: Array, shares: Array, out: Any, row: int, width: int, singles: Array) -> int:
    """Write the rows to ``out``, from ``row`` on. Returns the width, which grows by each row's own column."""
    values, columns, starts = X
    new_values, new_columns, new_starts = out
    filled = np.uint64(new_starts[row])
    for i in range(len(starts) - 1):
        n_singles = np.uint64(0)
        for entry in range(starts[i], starts[i + 1]):  # with no branch, since none could be predicted
            prefetch(targets, columns[min(np.int64(entry) + _AHEAD, len(columns) - 1)])
            target = targets[columns[entry]]
            new_values[filled], new_columns[filled], singles[n_singles] = values[entry], target, entry
            filled, n_singles = filled + np.uint64(target >= 0), n_singles + np.uint64(target < 0)
        squares = 0.0
        for entry in singles[:n_singles]:
            squares += np.float64(values[entry]) ** 2
        if squares > 0:
            new_values[filled], new_columns[filled] = np.sqrt(squares), width
            for entry in singles[:n_singles]:
                targets[columns[entry]], shares[columns[entry]] = width, values[entry] / np.sqrt(squares)
            filled, width = filled + np.uint64(1), width + 1
        new_starts[row + i + 1] = filled
    return width


def compacted(parts: Sequence[Matrix]) -> tuple[Matrix, Basis]:
    """The parts as one matrix."""
    old_width, n_entries = parts[0].shape[1], sum(part.size for part in parts)
    if not issparse(parts[0]) or old_width <= min(CACHED_WIDTH, n_entries):
        return stack_rows(parts), Basis(old_width)
    counts = np.zeros(old_width, np.uint8)
    for part in parts:
        _count(operand(part)[1], counts)
    if counts[-1] and (counts[:-1] >= counts[1:]).all():  # as rows are that have been compacted before
        return stack_rows(parts), Basis(old_width)
    (targets, width), shares, row = _number_shared(counts), (counts > 1).astype(float), 0
    starts = np.zeros(1 + sum(part.shape[0] for part in parts), np.int32)
    values, columns = np.empty(n_entries), np.empty(n_entries, np.int32)
    singles = np.empty(max(part.nnz for part in parts), np.uint32)
    for part in parts:
        width = _append(operand(part), targets, shares, (values, columns, starts), row, width, singles)
        row += part.shape[0]
    used, width = targets >= 0, max(width, 1)
    basis = Basis(width, csr(shares[used], targets[used], np.append(0, np.cumsum(used)).astype(np.int32), width))
    return csr(values[: starts[-1]], columns[: starts[-1]], starts, basis.width), basis


ALWAYS_NEWTON = 256  # up to this rank, a Newton step costs less than the sweeps that it saves
_HARSH = 300  # a cost times squared length, beyond which descent on dense rows rarely ends in its time
_FINE_SHARE, _ROUGH_SHARE = 1e-4, 0.1  # of the tolerance, for Newton's method where it is cheap, and where it is not
# Of the tolerance. The rest is for any rows that are held fixed, and for balancing.
_DESCENT_SHARE, _DESCENT_SHARE_OF_ALL = 0.4, 0.9
_LEAST_EPOCHS, _RANK_AN_EPOCH = 20, 8  # descent gets about the time that Newton's method would take
_SWEEP_OVERHEAD = 300  # in rows, which take as long as the rest of a sweep
_SWEEPS_BETWEEN_LOOKS = 10  # at all rows, which wakes those that rest wrongly


def solve_margin(
    problem: Subproblem, start: Solution, tol: float, complete: bool, key: np.uint64
) -> tuple[Solution, bool]:
    """A ``complete`` working set has all rows. Also tells whether it has proven that there is no hard margin."""
    solution, rank, solved = problem.centred(start), min(problem.shape), False
    cost = problem.costs.mean()
    hopeless = cost * problem.typical_length > _HARSH and rank <= MAX_FACTORED and not problem.very_sparse
    descends = rank > ALWAYS_NEWTON and not len(problem.large) and not hopeless
    if descends:
        epochs = _LEAST_EPOCHS + min(rank, MAX_FACTORED) / _RANK_AN_EPOCH
        method = descend_plainly if is_gentle(cost, problem.typical_length) else descend
        share = _DESCENT_SHARE_OF_ALL if complete else _DESCENT_SHARE
        solution, solved = method(problem, solution, share * tol, epochs, key)
        if solved and np.isfinite(problem.costs).all():
            return problem.uncentred(solution), False
    if not solved and not (descends and problem.time_left < 0):
        solution = Newton(problem).exact(solution, tol * (_FINE_SHARE if rank <= ALWAYS_NEWTON else _ROUGH_SHARE))
    held_balance = problem.total_balance - problem.signs @ problem.alpha
    solution = solution._replace(b=problem.best_intercept(solution.w, solution.b, held_balance))
    hard = bool(np.isinf(problem.costs).any())
    return problem.uncentred(solution), hard and problem.hulls_touch(solution.alpha, *problem.pull(solution.alpha))


def descend(problem: Subproblem, start: Solution, tol: float, epochs: float, key: np.uint64) -> tuple[Solution, bool]:
    """Improve ``start`` with at most ``epochs`` visits a row on average. Also tells whether ``tol`` was reached."""
    X, signs, (n_rows, _) = problem.X, problem.signs, problem.shape
    loss, class_costs, is_open = Hinge(np.array([1])), np.ones((2, 1)), np.ones(1, bool)
    survey = Surveying(problem.shape, issparse(X), key).of(X)
    consensus = start_consensus(survey, n_rows, loss, problem.costs.mean(keepdims=True), 1, tol)
    shift = consensus.metric.centre - problem.centre  # from the problem's centre to the metric's
    consensus.place(start.w[:, None].copy(), np.array([start.b + shift @ start.w]))
    notes = consensus.metric.notes(X, consensus.dtype)
    state = {"beta": (signs * start.alpha)[:, None], "awake": np.ones((n_rows, 1), bool), "notes": notes}
    chunk = Chunk(Block(X, (signs[:, None] > 0).astype(np.int32), 0, np.empty(0), problem.costs), None, state)
    budget, goal, (pulled, balance) = epochs * n_rows, 0.0, problem.pull(start.alpha)
    while True:
        consensus.U, consensus.balances = (pulled - balance * shift)[:, None], np.array([balance])
        for _ in range(_SWEEPS_BETWEEN_LOOKS):
            key = np.uint64(bits(key, 0))
            shard = Descent(consensus.orders(is_open, key), 0, loss, class_costs, consensus.metric, issparse(X))
            shard.visit([chunk])
            progress = shard.end()
            budget -= progress.n_visits + _SWEEP_OVERHEAD
            # It gets no goal to calm down for: the rows that are held fixed feel even a small lag.
            if consensus.combine(progress, is_open, 0.0).item() < goal:
                break
        alpha, w = signs * state["beta"][:, 0], consensus.W[:, 0].copy()
        b, (pulled, balance) = float(consensus.b[0] - shift @ w), problem.pull(alpha)
        residuals, budget = problem.residuals(w, b), budget - n_rows
        gap = problem.gap(alpha, w, residuals, pulled, balance)
        if gap <= tol or budget <= 0 or problem.time_left < 0:
            return Solution(alpha, w, b), gap <= tol
        goal = tol / 2 * max(problem.mass(alpha) - w @ w / 2, problem.mass(alpha) / 2)
        leeway = np.where(alpha <= 0, -residuals, np.where(alpha >= problem.costs, residuals, 0))
        state["awake"][:, 0] = (leeway <= 0) | (leeway**2 < consensus.reaches * notes[:, LENGTH])


_MEASURED_ROWS = 256  # enough for a median


class Piece(NamedTuple):
    rows: Array
    X: Matrix
    y: Array
    weights: Array
    beta: Array


@dataclass(frozen=True)
class Picking:
    groups: list[range]
    """The problems of each working set. Several share one only if it has all rows."""
    shares: Array
    """For each problem, the share of its awake rows to take, beside all support vectors."""
    all_rows: bool
    n_columns: int
    tags: Array
    sparse: bool
    key: np.uint64
    name = "working-set"

    def matters(self, state: State) -> Array:
        return awake_rows(state)

    def pieces(self, chunk: Chunk) -> Iterator[tuple[Hashable, Piece]]:
        (block, held, state), size = chunk, self.n_columns // len(self.shares)
        fill_blank(state, len(block.y), self.n_columns, len(self.shares))
        X, weights = rows_as(block.X, self.sparse), block.row_weights
        for group in self.groups:
            p, beta = group.start, state["beta"][:, group.start * size : group.stop * size]
            rows = np.flatnonzero(state["awake"][:, p] | self.all_rows)
            if self.shares[p] < 1:
                rows = rows[(uniforms(self.key, block.start + rows) < self.shares[p]) | beta[rows].any(axis=1)]
            if len(rows):
                own = X if len(rows) == X.shape[0] else X[rows if held is None else np.searchsorted(held, rows)]
                y = classes_in(block.y[rows], self.tags[p : group.stop])
                yield group, Piece(block.start + rows, own, y, weights[rows], beta[rows])


class Answer(NamedTuple):
    W: Array
    b: Array
    flows: Array
    """The change in the sums of the multipliers, for each class and column."""
    movement: float
    """How far a typical row's score moved."""
    inseparable: bool = False


@dataclass(frozen=True)
class Solver:
    """For a problem or a bundle. ``pull``, which is about ``centre``, and ``flows`` are sums over all rows."""

    first_column: int
    loss: Loss
    class_costs: Array
    W: Array
    b: Array
    pull: Array
    centre: Array
    flows: Array
    n_rows: int
    tol: float
    seconds: float
    key: np.uint64

    def __call__(self, pieces: list[Piece]) -> tuple[Answer, Solved]:
        if not pieces:
            return Answer(self.W, self.b, 0 * self.flows, 0.0), Solved(self.first_column, np.empty(0, int), self.W[:0])
        pieces.sort(key=lambda piece: piece.rows[0])
        X, basis = compacted([piece.X for piece in pieces])
        rows, y, weights, old = map(
            np.concatenate, zip(*((p.rows, p.y, p.weights, p.beta) for p in pieces), strict=True)
        )
        pieces.clear()
        costs = np.take_along_axis(self.class_costs, y, 0) * weights[:, None]
        start, deadline, inseparable = basis.into(self.W), monotonic() + self.seconds, False
        if costs.shape[1] > 1:
            signed_costs = np.where(y == self.loss.positives, costs, -costs)
            beta, W, b = descend_together(X, signed_costs, self.tol, deadline, self.key)
        elif self.loss.has_margin:
            pull = basis.into(self.pull)
            beta, W, b, inseparable = self._margin(X, y[:, 0], costs[:, 0], old, start, pull, deadline)
        else:
            smooth = cast(SmoothLoss, self.loss)
            beta, W, b = solve_smooth(smooth, X, y[:, 0], costs[:, 0], start, self.b, self.tol, deadline)
        changes = zip(np.broadcast_to(y, beta.shape).T, (beta - old).T, strict=True)
        flows = np.column_stack([np.bincount(own, change, len(self.flows)) for own, change in changes])
        some = X[:: 1 + len(y) // _MEASURED_ROWS]
        movement = typical_size((times(some, W - start) + (b - self.b)).ravel())
        changed = (beta != old).any(axis=1)
        answer = Answer(basis.replacing(self.pull, W), b, flows, movement, inseparable)
        return answer, Solved(self.first_column, rows[changed], beta[changed])

    def _margin(
        self, X: Matrix, y: Array, costs: Array, beta: Array, W: Array, pull: Array, deadline: float
    ) -> tuple[Array, Array, Array, bool]:
        signs, balance = np.where(y == self.loss.positives[0], 1.0, -1.0), self.flows.sum()
        pull = pull[:, 0] + (balance * self.centre if len(self.centre) else 0)
        alpha = signs * beta[:, 0]
        problem = Subproblem(X, signs, costs, alpha, pull, balance, np.abs(self.flows).sum(), deadline)
        start = Solution(alpha, W[:, 0], self.b[0])
        (alpha, w, b), inseparable = solve_margin(problem, start, self.tol, len(y) == self.n_rows, self.key)
        return (signs * alpha)[:, None], w[:, None], np.array([b]), inseparable
