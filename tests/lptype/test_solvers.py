"""The solvers that find a basis, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy import optimize

from rpdask.lptype.enclosing import optimal_design
from rpdask.lptype.geometry import simplex_qp


def on_simplices(objective, groups):
    """SciPy's minimum over weights that add up to one in each group."""
    members = np.equal.outer(np.unique(groups), groups).astype(float)
    start, sums = members.T @ (1 / members.sum(axis=1)), optimize.LinearConstraint(members, 1, 1)
    settings = {"bounds": [(0, 1)] * len(groups), "constraints": sums, "options": {"ftol": 1e-14, "maxiter": 1000}}
    return optimize.minimize(objective, start, method="SLSQP", **settings).fun


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_groups", [1, 2])
def test_pivoting_finds_scipys_minimum_with_a_small_basis(seed, n_groups):
    rng = np.random.default_rng(seed)
    P, c, groups = rng.normal(size=(20, 3)), rng.normal(size=20), np.arange(20) % n_groups
    P[-2:], c[-2:] = P[:2], c[:2]  # dependent rows

    def objective(x):
        return np.square(x @ P).sum() / 2 - c @ x

    basis, weights = simplex_qp(P, c, groups)
    x = np.bincount(basis, weights, 20)
    np.testing.assert_allclose(np.bincount(groups, x), 1)
    assert (weights.min() > 0, len(basis) <= 3 + n_groups) == (True, True)
    assert objective(x) == pytest.approx(on_simplices(objective, groups), abs=1e-7)


def test_the_optimal_design_of_a_simplex_weighs_its_corners_alike():
    rng = np.random.default_rng(0)
    corners = rng.normal(size=(5, 4))
    weights = optimal_design(np.vstack([rng.dirichlet(np.ones(5), 50) @ corners, corners]), 1e-9)
    np.testing.assert_allclose(weights, [0] * 50 + [0.2] * 5, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_the_optimal_design_has_scipys_determinant(seed):
    points = np.random.default_rng(seed).normal(size=(15, 2))
    Q = np.column_stack([points, np.ones(15)])

    def objective(weights):
        return -np.linalg.slogdet(Q.T * weights @ Q)[1]

    assert objective(optimal_design(points, 1e-9)) == pytest.approx(on_simplices(objective, np.zeros(15)), abs=1e-6)
