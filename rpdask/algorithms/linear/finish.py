"""Solving a working set: once a problem's awake rows are few, they go to one task, and the others are held fixed."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple, cast

import numpy as np

from rpdask.algorithms.linear.bundles import descend_together
from rpdask.algorithms.linear.compaction import compacted
from rpdask.algorithms.linear.losses import Loss, SmoothLoss
from rpdask.algorithms.linear.margin import solve_margin
from rpdask.algorithms.linear.newton import typical_size
from rpdask.algorithms.linear.passes import Solved
from rpdask.algorithms.linear.smooth import solve_smooth
from rpdask.algorithms.linear.state import awake_rows, fill_blank, rows_as
from rpdask.algorithms.linear.subproblem import Solution, Subproblem
from rpdask.algorithms.linear.targets import classes_in
from rpdask.engine.sittings import Chunk, State
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import uniforms
from rpdask.native.rows import times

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
