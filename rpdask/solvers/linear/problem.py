"""What the linear solver minimises, and what it keeps beside each row.

    primal:  P(W, b) = penalty(W) + sum_i cost_i * loss(y_i, x_i' W + b)
    dual:    D(beta) = sum_i dual_term_i(beta_i) - penalty*(X' beta),   subject to  sum_i beta_i = 0

There is one multiplier ``beta`` for each row and column of W, and ``penalty*`` is the convex conjugate. The constraint
comes from the free intercept. For the ridge penalty, ``W = X' beta`` at the optimum.

Several independent problems share each pass: one for each class against the rest, tag, value of C or fold. Each
owns one column of W, or for a softmax one for each class.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.engine.buffers import RowState
from rpdask.engine.partitions import Block
from rpdask.native.jit import Array, Matrix, inlined, row_by_row
from rpdask.native.matrices import csr
from rpdask.solvers.linear.losses import Hinge, Loss, SmoothLoss, objective_terms, signs_of
from rpdask.solvers.linear.penalties import Penalty

LEFT_OUT = -1
"""The class of a row that a fold holds out. It costs nothing and is never active, so its multipliers stay zero."""


@dataclass(frozen=True)
class Problem:
    """A batch of problems with the same loss and penalty, on the same rows."""

    loss: Loss
    penalty: Penalty
    class_costs: Array
    """A line for each class, and a column for each problem. A row's cost is this times its weight."""
    class_masses: Array
    """The total weight of each class's rows, in a form that broadcasts with ``class_costs``."""
    tags: Array
    """Empty, or each problem's tag. Its class 1 is then the rows with that tag, and 0 the others."""
    label_columns: Array
    """Empty, or each problem's column of y. It leaves out the rows whose class is `LEFT_OUT` there."""
    n_rows: int

    @property
    def count(self) -> int:
        """Of the problems in the batch."""
        return self.class_costs.shape[1]

    @property
    def n_columns(self) -> int:
        return len(self.loss.positives)

    @property
    def is_hinge_svm(self) -> bool:
        """Whether it is the hinge with a ridge, which has its own working-set solvers and tighter bounds."""
        return type(self.loss) is Hinge and self.penalty.is_quadratic

    @property
    def is_smooth(self) -> bool:
        """Whether Newton's method applies as it is."""
        return isinstance(self.loss, SmoothLoss) and self.penalty.is_quadratic

    @property
    def has_hard_margin(self) -> Array:
        return np.asarray(np.isinf(self.class_costs).any(axis=0))

    @property
    def typical_costs(self) -> Array:
        """Each problem's cost of an average row."""
        return (self.class_masses * self.class_costs).sum(axis=0) / self.n_rows

    @property
    def side_costs(self) -> Array:
        """For problems of one class against the rest: the total cost of the rest's rows, and that of the class's."""
        is_positive = signs_of(np.arange(len(self.class_costs)), self.loss.positives) > 0
        costs = self.class_masses * self.class_costs
        return np.array([costs.sum(axis=0, where=~is_positive), costs.sum(axis=0, where=is_positive)])

    @property
    def constant_objectives(self) -> Array:
        """An SVM's objective if it puts all rows on the costlier side's margin. Other problems get infinity."""
        if not self.is_hinge_svm or self.has_hard_margin.any():
            return np.full(self.count, np.inf)
        return 2 * self.side_costs.min(axis=0)

    def columns_of(self, index: int) -> slice:
        size = self.loss.columns_per_problem
        return slice(index * size, (index + 1) * size)

    def only(self, index: int) -> "Problem":
        """Return a batch of this problem alone."""
        return replace(
            self,
            loss=self.loss._replace(positives=self.loss.positives[self.columns_of(index)]),
            class_costs=self.class_costs[:, [index]],
            class_masses=np.broadcast_to(self.class_masses, self.class_costs.shape)[:, [index]],
            tags=self.tags[index : index + 1],
            label_columns=self.label_columns[index : index + 1],
        )

    def sum_columns(self, values: Array) -> Array:
        """Sum a value of each column over each problem's columns."""
        return values.reshape(self.count, -1).sum(axis=1)

    def for_columns(self, values: Array) -> Array:
        """Repeat a value of each problem for each of its columns."""
        return np.repeat(values, self.loss.columns_per_problem, axis=-1)

    def classes_of(self, y: Array) -> Array:
        """Return each row's class in each problem. One column serves all, unless they are for tags or folds."""
        if len(self.label_columns):
            return np.ascontiguousarray(y[:, self.label_columns], np.int32)
        if not len(self.tags):
            return np.ascontiguousarray(y[:, None], np.int32)
        shifts = (7 - self.tags % 8).astype(np.uint8)
        return np.ascontiguousarray(y[:, self.tags // 8] >> shifts & 1, np.int32)

    def row_costs(self, block: Block) -> Array:
        """Return the cost of each row in each problem, for a block whose y is from `classes_of`."""
        class_costs = np.pad(self.class_costs, [(0, 1), (0, 0)])  # the last line is that of `LEFT_OUT`
        costs = class_costs[block.y[:, 0]] if block.y.shape[1] == 1 else np.take_along_axis(class_costs, block.y, 0)
        return costs * block.weights[:, None] if len(block.weights) else costs


@inlined
def class_of(classes: Array, row: int, problem: int) -> int:
    """Index the result of `Problem.classes_of`."""
    return classes[row, problem * (classes.shape[1] > 1)]


def objective_sums(problem: Problem, scores: Array, y: Array, costs: Array, beta: Array) -> Array:
    """Return a line of each problem's loss, and one of its dual terms. ``y`` is from `Problem.classes_of`."""
    sums = np.zeros((2, problem.count))
    _add_terms(problem.loss, scores, np.array(y), costs, beta, sums)
    return sums


@row_by_row
def _add_terms(loss: Any, scores: Array, y: Array, costs: Array, beta: Array, sums: Array) -> None:
    for row in range(len(y)):
        for problem in range(sums.shape[1]):
            label = class_of(y, row, problem)
            if label != LEFT_OUT:
                value, dual, _ = objective_terms(loss, problem, label, costs[row, problem], scores[row], beta[row], 1.0)
                sums[0, problem] += value
                sums[1, problem] += dual


# A block's state has its rows' multipliers "beta", whether each row is "active" in each problem, and the
# preconditioner's "norms". Shrinking makes a row inactive while its multiplier is at a bound and far from leaving it.
EXCHANGED = "beta", "active"


def state_bytes(n_columns: int, n_problems: int, n_norms: int) -> int:
    """Return the size of a row's state."""
    return 8 * n_columns + n_problems + 4 * n_norms


def prepare_state(state: RowState, n_rows: int, problem: Problem) -> bool:
    """Fill a blank state, and return whether it was one."""
    is_blank = "beta" not in state
    if is_blank:
        state["beta"] = np.zeros((n_rows, problem.n_columns))
        state["active"] = np.ones((n_rows, problem.count), bool)
    for name in "beta", "active":  # what came from another worker may be read-only
        state[name] = np.require(state[name], requirements="W")
    return is_blank


def active_rows(state: RowState, problems: Array | slice = slice(None)) -> Array:
    """Return a mask of the rows that are active in any of these problems, or an empty one for a blank state."""
    if "active" not in state:
        return np.ones(0, bool)
    active = state["active"][:, problems]
    return reduce(or_, active.T)  # `any` is slow along short rows


def rows_as(X: Matrix, sparse: bool) -> Matrix:
    """Return X in the form of the whole data set. The blocks of a Dask array need not be alike."""
    if not sparse:
        return X.toarray() if sp.issparse(X) else X
    if not sp.issparse(X):
        X = sp.csr_array(X)
    return X if X.indices.dtype == np.int32 else csr(X.data, X.indices.astype(np.int32), X.indptr, X.shape[1])
