"""The solvers of one working set, against LIBSVM, SciPy and dense algebra."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC

from rpdask.native.random import stream
from rpdask.solvers.linear.working_set import hinge_newton
from rpdask.solvers.linear.working_set.dual_descent import descend
from rpdask.solvers.linear.working_set.hinge_newton import HingeHessian, HingeNewton
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem
from tests.samples import blobs, svm_objective, texts

ROWS = {"tall": lambda: blobs(200, 6), "wide": lambda: blobs(40, 90), "sparse": lambda: texts(150, 1000)}
SOLVERS = {
    "newton": lambda problem, start: HingeNewton(problem).solve(start, 1e-9),
    "descent": lambda problem, start: descend(problem, start, 1e-9, 10**5, stream(0))[0],
}


def posed(X, y, held=None):
    """Return a subproblem with uneven costs. ``held`` are the multipliers of the first rows, which are left out."""
    signs = 2.0 * y - 1
    costs = np.where(y, 0.5, 2.0)
    held = np.empty(0) if held is None else held
    beta = held * signs[: len(held)]
    rest = slice(len(held), None)
    zeros = np.zeros(len(y) - len(held))
    problem = Subproblem(X[rest], signs[rest], costs[rest], zeros, X[: len(held)].T @ beta, beta.sum(), held.sum())
    return problem, Solution(zeros, np.zeros(X.shape[1]), 0.0), signs, costs


def libsvm(X, y, costs):
    """Its multipliers, weights and intercept."""
    X = X.toarray() if sp.issparse(X) else X
    peer = SVC(kernel="linear", tol=1e-9).fit(X, y, sample_weight=costs)
    alpha = np.zeros(len(y))
    alpha[peer.support_] = np.abs(peer.dual_coef_[0])
    return alpha, peer.coef_[0], peer.intercept_[0]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("n_held", [0, 15])
def test_a_solver_finds_libsvms_optimum_also_beside_rows_that_are_held_fixed(solver, rows, n_held):
    X, y = ROWS[rows]()
    alpha, w, b = libsvm(X, y, np.where(y, 0.5, 2.0))
    problem, start, signs, costs = posed(X, y, held=alpha[:n_held])
    found = problem.uncentred(SOLVERS[solver](problem, start))
    np.testing.assert_allclose(found.w, w, atol=1e-4)
    np.testing.assert_allclose(found.alpha, alpha[n_held:], atol=1e-3)
    assert svm_objective(found.w, found.b, X, signs, costs) <= svm_objective(w, b, X, signs, costs) * (1 + 1e-5)


@pytest.mark.parametrize("way", ["by column", "by row", "sparse", "iterated"])
def test_newtons_system_is_solved_in_each_of_its_forms(way, monkeypatch):
    monkeypatch.setattr(hinge_newton, "MAX_FACTORED", 2 if way == "iterated" else 4096)
    X, y = ROWS[{"by row": "wide", "sparse": "sparse"}.get(way, "tall")]()
    rng = np.random.default_rng(0)
    problem = posed(X, y)[0]
    weights = 1 + rng.random(len(y))
    target = rng.normal(size=X.shape[1] + 1)
    system = HingeHessian(problem, weights)
    A = np.column_stack([sp.csr_array(X).toarray() - problem.centre, np.ones(len(y))])
    free = rng.random(len(y)) < 0.5
    for _ in range(3):  # later ones correct the products of the one before
        free = free ^ (rng.random(len(y)) < 0.1)
        matrix = np.diag([*np.ones(X.shape[1]), 0.01]) + 3 * A.T * (weights * free) @ A
        error = np.linalg.norm(matrix @ system.solve(free, 3, 0.01, target) - target) / np.linalg.norm(target)
        assert error < (1e-2 if way == "iterated" else 1e-9)


def test_the_best_intercept_beats_every_kink():
    X, y = blobs(80, 3)
    problem, start, signs, costs = posed(X, y)
    w = np.array([1.0, -0.5, 0.2])
    b = problem.uncentred(problem.with_best_intercept(start._replace(w=w))).b
    least = min(svm_objective(w, kink, X, signs, costs) for kink in signs - X @ w)
    assert svm_objective(w, b, X, signs, costs) == pytest.approx(least)
