"""Sequential minimal optimisation on one kernel matrix, against LIBSVM."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from rpdask.solvers.kernel_svm import smo
from rpdask.solvers.kernel_svm.smo import KernelProblem, KernelSolution, solve_kernel_svm
from tests.samples import blobs

X, y = blobs(200, 4)
K = rbf_kernel(X, gamma=0.5)
SIGNS = 2.0 * y - 1
COSTS = np.where(y, 1.0, 5.0)
PEER = SVC(kernel="precomputed", tol=1e-10).fit(K, y, sample_weight=COSTS)
BEST = np.zeros(len(y))
BEST[PEER.support_] = PEER.dual_coef_[0]


def dual(beta):
    return SIGNS @ beta - beta @ K @ beta / 2


def solved(start, rows, tol, dtype=float):
    """Return all multipliers, of which those of ``rows`` may move, and the intercept."""
    gram = K[rows, rows].astype(dtype)
    problem = KernelProblem(SIGNS[rows], COSTS[rows], (K @ start)[rows], dual(start), rows == slice(None))
    found = solve_kernel_svm(gram, problem, KernelSolution(start[rows], 0.0), tol, np.inf)
    beta = start.copy()
    beta[rows] = found.beta
    assert (SIGNS * beta >= 0).all()
    assert (SIGNS * beta <= COSTS * (1 + 1e-12)).all()
    assert beta.sum() == pytest.approx(0, abs=1e-9)
    return beta, found.b


@pytest.mark.parametrize(("tol", "dtype"), [(1e-2, float), (1e-4, np.float32), (1e-9, float)])
def test_the_dual_objective_comes_within_the_tolerance_of_libsvms(tol, dtype):
    assert dual(solved(0 * BEST, slice(None), tol, dtype)[0]) >= (1 - tol) * dual(BEST)


@pytest.mark.parametrize("steps", ["enough", "too few"])
def test_smo_and_newtons_method_give_libsvms_scores(steps, monkeypatch):
    if steps == "too few":
        monkeypatch.setattr(smo, "_BASE_STEPS", 1)
        monkeypatch.setattr(smo, "_STEPS_PER_ROW", 0)
    beta, b = solved(0 * BEST, slice(None), 1e-10)
    np.testing.assert_allclose(K @ beta + b, PEER.decision_function(K), atol=1e-4)


def test_a_working_set_returns_to_the_optimum_while_the_other_rows_stay():
    start, rows = BEST.copy(), slice(100, None)
    heavier = rows.start + np.flatnonzero(SIGNS[rows] * BEST[rows].sum() > 0)
    start[rows] = 0
    start[heavier] = BEST[rows].sum() / len(heavier)
    np.testing.assert_allclose(K @ solved(start, rows, 1e-10)[0], K @ BEST, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_the_kernels_unit_does_not_matter(scale, monkeypatch):
    monkeypatch.setattr(smo, "MAX_FACTORED", 0)
    problem = KernelProblem(SIGNS, COSTS / scale, 0 * BEST, 0.0, True)
    beta, _ = solve_kernel_svm(scale * K, problem, KernelSolution(0 * BEST, 0.0), 1e-6, np.inf)
    assert dual(scale * beta) >= (1 - 1e-6) * dual(BEST)
