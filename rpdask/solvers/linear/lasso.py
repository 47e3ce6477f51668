"""A smooth loss under a penalty that is nearly all L1, on a working set of features.

    until the duality gap is below tol:
        find ``X' beta`` of all features in one pass: the gap, and the features that would gain most from a weight
        fetch those columns and the ones in use, and solve for them by proximal Newton steps

ADMM nears the optimum as soon, but its gap closes slowly, since each feature's constraint must hold to the tolerance.
Each Newton step is found by coordinate descent, with the intercept kept optimal, as if the columns were centred.

Yuan, Ho and Lin (2012), "An improved GLMNET for L1-regularized logistic regression".
"""

from functools import partial
from operator import add
from time import monotonic
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.engine.outputs import in_memory, take
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.native.jit import TINY, Array, Matrix, compiled_sums
from rpdask.native.products import operand, transposed_times
from rpdask.native.random import shuffle
from rpdask.runtime.memory import working_set_memory
from rpdask.solvers.linear.losses import SmoothLoss
from rpdask.solvers.linear.problem import LEFT_OUT, Problem, objective_sums
from rpdask.solvers.linear.state import Certificate, Start
from rpdask.solvers.rounds import Rounds
from rpdask.transforms.step import NoColumns

NEARLY_L1 = 0.9  # With more ridge, ADMM is far quicker.
_FIRST_FEATURES = 1000
_PATIENCE = 10  # rounds
_BYTES_OF_AN_ENTRY = 12
_BYTES_OF_A_SCORE = 64  # with its multiplier, curvature, change and the like
_MOST_NEWTON_STEPS = 20  # on one working set
_MOST_EPOCHS = 50  # for one step
_SETTLED = 0.1  # of a step's aim. Such features rest, while a few that are nearly equal take many epochs.
_FALL_IN_A_ROUND = 0.1  # of the largest violation, on the working set
_FALL_IN_A_STEP = 0.1
_FINEST = 0.3  # of the tolerance: the violation that proves it
_HALVINGS = 30
_LEAST_CURVATURE = 1e-10  # of a row, over its cost


def solve_lasso(
    data: Rows, problem: Problem, start: Start, rounds: Rounds, share_of_time: float
) -> tuple[Array, Certificate, bool]:
    """Return the weights of one problem and their bounds, and whether its working sets fitted in memory."""
    saved = rounds.begin(share_of_time)
    weights, intercepts = (np.array(values, float) for values in saved or start)
    certificate = Certificate(intercepts, np.full(1, np.inf), np.zeros(1), np.zeros(1, bool))
    room = working_set_memory() - _BYTES_OF_A_SCORE * data.n_rows * problem.n_columns
    if room < 0:
        return weights, certificate, False
    _, codes, row_weights = take(data.map(NoColumns()), np.arange(data.n_rows), "labels")
    y = problem.classes_of(codes)
    rows = _TrainingRows(problem, y, problem.row_costs(Block(None, y, 0, row_weights)))
    counts = Reduction("count", _count_entries, add, summary_bytes=8 * data.n_features).over(data)
    features = np.flatnonzero(weights.any(axis=1))
    violation = 1.0
    while counts[features].sum() * _BYTES_OF_AN_ENTRY <= room:
        X = _columns(data, features)[rows.numbers].tocsc()
        goal = max(_FALL_IN_A_ROUND * violation, _FINEST * rounds.tol)
        weights[features], scores = rows.minimise(X, weights[features], intercepts, goal, rounds.deadline)
        rounds.start_clock()
        excesses = rows.certify(data, weights[features], scores, certificate)
        rounds.record("proximal_newton", [certificate.lower, certificate.upper], certificate.gaps[0], 0, len(features))
        rounds.save(lambda: [weights, intercepts])
        if rounds.number > 1 and (certificate.gaps[0] <= rounds.tol or rounds.should_stop(_PATIENCE)):
            return weights, certificate, True
        in_use = features[weights[features].any(axis=1)]
        excesses[in_use] = 0
        violators = np.flatnonzero(excesses > 0)
        violation = excesses.max()
        count = min(len(violators), max(_FIRST_FEATURES, len(in_use)))
        features = np.union1d(
            in_use, violators[np.argpartition(-excesses[violators], count - 1)[:count]] if count else in_use
        )
    return weights, certificate, False


def _count_entries(block: Block) -> Array:
    X = block.X
    return np.bincount(X.indices, minlength=X.shape[1]) if sp.issparse(X) else np.count_nonzero(X, axis=0)


def _columns(data: Rows, features: Array) -> Matrix:
    if not len(features):
        return sp.csr_array((data.n_rows, 0))
    return in_memory(data.features_only(), partial(_only, features))


def _only(features: Array, X: Matrix) -> Matrix:
    return sp.csr_array(X[:, features])


def _sum_products(block: Block, beta: Array) -> Array:
    return transposed_times(block.X, beta[block.start : block.start + block.X.shape[0]])


class _TrainingRows:
    """The labels and costs of the rows that the problem does not leave out."""

    def __init__(self, problem: Problem, y: Array, costs: Array) -> None:
        assert isinstance(problem.loss, SmoothLoss)
        self.problem = problem
        self.loss = problem.loss
        self.numbers = np.flatnonzero(y[:, 0] != LEFT_OUT)
        self.y = y[self.numbers]
        self.costs = costs[self.numbers]

    def objective(self, weights: Array, scores: Array) -> float:
        return (
            self.problem.penalty.values(weights).sum()
            + (self.costs[:, 0] * self.loss.values(scores, self.y[:, 0])).sum()
        )

    def minimise(
        self, X: Matrix, weights: Array, intercepts: Array, goal: float, deadline: float
    ) -> tuple[Array, Array]:
        """Return the weights and scores, once no violation exceeds the ``goal``. The intercepts change in place."""
        l1_ratio = self.problem.penalty.free_dual_weight
        scores = X @ weights + intercepts
        objective = self.objective(weights, scores)
        for _ in range(_MOST_NEWTON_STEPS):
            beta = self.loss.multipliers(scores, self.y, self.costs)
            curvatures = self.loss.second_derivatives(scores, self.y[:, 0], self.costs[:, 0])[0]
            curvatures = np.maximum(curvatures, _LEAST_CURVATURE * self.costs)
            steps = [
                _newton_step(operand(X), np.array(w), np.array(of_rows), np.array(bends), l1_ratio, goal)
                for w, of_rows, bends in zip(weights.T, beta.T, curvatures.T, strict=True)
            ]
            new_weights, shifts, changes, violations = (np.array(values).T for values in zip(*steps, strict=True))
            for share in 0.5 ** np.arange(_HALVINGS):
                moved = new_weights if share == 1 else weights + share * (new_weights - weights)
                if (new_objective := self.objective(moved, scores + share * changes)) <= objective * (1 + 1e-15):
                    break
            else:
                break
            weights = moved
            scores += share * changes
            intercepts += share * shifts
            objective = new_objective
            is_balanced = np.abs(beta.sum(axis=0)).max() <= _FINEST * goal * np.abs(beta).sum(axis=0).min()
            if (violations.max() <= goal and is_balanced) or monotonic() > deadline:
                break
        return weights, scores

    def certify(self, data: Rows, weights: Array, scores: Array, certificate: Certificate) -> Array:
        """Tighten the bounds. Return by what share each feature passes the size that the L1 penalty allows it."""
        problem = self.problem
        penalty = problem.penalty
        beta = self.loss.multipliers(scores, self.y, self.costs)
        n_classes = len(problem.class_costs)
        class_sums = np.column_stack([np.bincount(self.y[:, 0], column, n_classes) for column in beta.T])
        beta *= self.loss.balancing_factors(class_sums)[self.y[:, 0]]
        of_all_rows = np.zeros((data.n_rows, beta.shape[1]))
        of_all_rows[self.numbers] = beta
        size = 8 * data.n_features * beta.shape[1]
        U = Reduction("violators", _sum_products, add, summary_bytes=size).over(data, of_all_rows)
        sizes = np.abs(U).max(axis=1) / penalty.free_dual_weight
        multiple = 1 / max(sizes.max(), 1)
        whole, scaled = (
            objective_sums(problem, scores, self.y, self.costs, beta * factor)[1] for factor in (1, multiple)
        )
        certificate.upper[0] = self.objective(weights, scores)
        certificate.lower[0] = max(certificate.lower[0], whole[0] - penalty.conjugates(U).sum(), scaled[0])
        return sizes - 1


@compiled_sums
def _newton_step(
    columns: Any, w: Array, beta: Array, curvatures: Array, l1_ratio: float, goal: float
) -> tuple[Array, float, Array, float]:
    """Return the new weights, the changes in the intercept and the scores, and the largest violation before it."""
    values, rows, starts = columns
    total_curvature = curvatures.sum()
    masses = np.zeros(len(w))
    bends = np.zeros(len(w))
    for j in range(len(w)):
        present = 0.0
        for entry in range(starts[j], starts[j + 1]):
            masses[j] += curvatures[rows[entry]] * values[entry]
            present += curvatures[rows[entry]]
        mean = masses[j] / total_curvature
        if starts[j + 1] - starts[j] < len(beta):
            bends[j] = max(total_curvature - present, 0.0) * mean * mean
        for entry in range(starts[j], starts[j + 1]):
            bends[j] += curvatures[rows[entry]] * (values[entry] - mean) ** 2
    residuals = beta.copy()  # the multipliers after the weights' changes so far
    shift = beta.sum() / total_curvature
    active = np.arange(len(w))
    n_active = len(w)
    first_violation = aim = 0.0
    n_visits = np.int64(0)
    while n_visits <= _MOST_EPOCHS * (len(values) + len(w)):
        is_full = n_active == len(w)
        shuffle(active[:n_active], np.uint64(n_visits))
        violation = 0.0
        n_kept = 0
        for turn in range(n_active):
            j = active[turn]
            u = -shift * masses[j]
            for entry in range(starts[j], starts[j + 1]):
                u += residuals[rows[entry]] * values[entry]
            n_visits += np.int64(starts[j + 1] - starts[j]) + 1
            pull = u + bends[j] * w[j]
            bend = bends[j] + (1 - l1_ratio) + TINY
            change = (pull - min(max(pull, -l1_ratio), l1_ratio)) / bend - w[j]
            violation = max(violation, abs(change) * bend)
            if abs(change) * bend > _SETTLED * aim:
                active[turn] = active[n_kept]
                active[n_kept] = j
                n_kept += 1
            if change:
                w[j] += change
                shift -= change * masses[j] / total_curvature
                for entry in range(starts[j], starts[j + 1]):
                    residuals[rows[entry]] -= change * values[entry] * curvatures[rows[entry]]
        if not aim:
            first_violation = violation
            aim = max(_FALL_IN_A_STEP * violation, goal / 2)
        if is_full and violation <= aim:
            break
        n_active = n_kept if violation > aim else len(w)
    return w, shift, (beta - residuals) / curvatures + shift, first_violation
