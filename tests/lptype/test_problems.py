from itertools import combinations

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.stats import ortho_group

from rpdask import InputError, SamplingSVC, ingest, lptype


def sphere(n, d, seed=0):
    points = np.random.default_rng(seed).normal(size=(n, d))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def ball_with_poles(n, d):
    """Points inside the unit ball, and its 2d poles: the ball is their least ball and ellipsoid."""
    points = np.vstack([sphere(n, d) * np.random.default_rng(1).uniform(0.5, 0.999, (n, 1)), np.eye(d), -np.eye(d)])
    return np.random.default_rng(2).permutation(points)


grids = st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=1, max_size=9).map(
    lambda rows: np.array(rows, float)
)


@given(grids)
def test_the_ball_of_grid_points_is_the_best_circle_through_up_to_three(X):
    centers = [(a + b) / 2 for a in X for b in X]
    for a, b, c in combinations(X, 3):
        if abs(np.linalg.det([b - a, c - a])) > 0.5:
            centers.append(a + np.linalg.solve([b - a, c - a], [(b - a) @ (b - a) / 2, (c - a) @ (c - a) / 2]))
    assert lptype.enclosing_ball(X).radius == pytest.approx(min(np.linalg.norm(X - c, axis=1).max() for c in centers))


@pytest.mark.parametrize(("d", "offset"), [(2, 0), (10, 1e6), (60, 3)])
def test_a_planted_ball(d, offset, small_partitions):
    X = 7 * ball_with_poles(30_000, d) @ ortho_group.rvs(d, random_state=0) + offset
    ball = lptype.enclosing_ball(X)
    assert ball.radius == pytest.approx(7, rel=1e-8)
    np.testing.assert_allclose(ball.center, offset, atol=1e-4)
    assert lptype.enclosing_ball(X[ball.basis]).radius == pytest.approx(7, rel=1e-8)
    assert len(ball.basis) <= d + 1


@pytest.mark.parametrize("d", [1, 2, 6])
def test_a_planted_ellipsoid(d):
    stretch = np.random.default_rng(3).normal(size=(d, d)) * np.geomspace(1, 100, d)
    ellipsoid = lptype.enclosing_ellipsoid(ball_with_poles(30_000, d) @ stretch + 5)
    np.testing.assert_allclose(stretch @ ellipsoid.matrix @ stretch.T, np.eye(d), atol=1e-4)
    np.testing.assert_allclose((ellipsoid.center - 5) @ np.linalg.inv(stretch), 0, atol=1e-4)


def test_the_annulus_is_the_optimum_of_its_linear_program():
    X = sphere(20_000, 3) * np.random.default_rng(0).uniform(2, 3, (20_000, 1)) + [1, 2, 3]
    squares, ones = np.square(X).sum(axis=1), np.ones((len(X), 1))
    peer = linprog(
        [0, 0, 0, -1, 1],
        np.block([[2 * X, ones, 0 * ones], [-2 * X, 0 * ones, -ones]]),
        np.append(squares, -squares),
        bounds=(None, None),
    )
    annulus = lptype.enclosing_annulus(X)
    assert annulus.outer_radius**2 - annulus.inner_radius**2 == pytest.approx(peer.fun)
    np.testing.assert_allclose(annulus.center, peer.x[:3], atol=1e-6)


@pytest.mark.parametrize("d", [2, 5])
def test_cospherical_points(d):
    X = np.tile(2 * sphere(9000, d) + 1, (2, 1))
    annulus = lptype.enclosing_annulus(X)
    np.testing.assert_allclose([lptype.enclosing_ball(X).radius, annulus.inner_radius, annulus.outer_radius], 2)
    np.testing.assert_allclose(lptype.enclosing_ellipsoid(X).matrix, np.eye(d) / 4, atol=1e-5)


def test_collinear_and_equal_points():
    axis = np.array([1, 2, 2]) / 3
    X = np.linspace(-3, 5, 20_001)[:, None] * axis
    ellipsoid, annulus = lptype.enclosing_ellipsoid(X), lptype.enclosing_annulus(X)
    assert (lptype.enclosing_ball(X).radius, annulus.outer_radius, ellipsoid.rank) == pytest.approx((4, 4, 1))
    np.testing.assert_allclose(ellipsoid.matrix, np.outer(axis, axis) / 16, atol=1e-8)
    assert lptype.enclosing_ellipsoid(np.vstack([X, [0, 0, 1e-3]])).rank == 2
    same = np.full((9000, 3), 0.1)
    assert (
        lptype.enclosing_ball(same).radius
        == lptype.enclosing_annulus(same).outer_radius
        == lptype.enclosing_ellipsoid(same).rank
        == 0
    )


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda A: da.from_array(A, chunks=(7000, 4))])
def test_a_linear_program_matches_highs(form, scale):
    rng = np.random.default_rng(0)
    A, b, c = rng.normal(size=(20_000, 6)), rng.uniform(1, 2, 20_000), rng.normal(size=6)
    peer, optimum = linprog(c, A, b, bounds=(None, None)), lptype.linear_program(c, form(A), scale * b)
    np.testing.assert_allclose(optimum.x / scale, peer.x, rtol=1e-6)
    assert optimum.basis.tolist() == np.flatnonzero(peer.ineqlin.marginals).tolist()


def test_one_row_among_many_decides_whether_a_program_is_bounded_or_feasible():
    A, b = np.random.default_rng(0).normal(size=(50_000, 3)), np.ones(50_000)
    A[:, 0] = np.abs(A[:, 0])
    with pytest.raises(lptype.UnboundedError, match="unbounded"):
        lptype.linear_program([1, 0, 0], A, b)
    A[777], b[777] = [-1, 0, 0], 1e6
    assert lptype.linear_program([1, 0, 0], A, b).value == pytest.approx(-1e6)
    b[777] = -50
    with pytest.raises(lptype.InfeasibleError, match="infeasible"):
        lptype.linear_program([1, 0, 0], A, b)


def test_the_hard_margin_is_half_the_distance_between_the_hulls():
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(20_000, 8)), rng.normal(size=(9000, 8)) + 3.5
    hulls, svm = (
        lptype.polytope_distance(A, B),
        SamplingSVC(np.inf, tol=1e-7, random_state=0).fit(np.vstack([A, B]), np.arange(29_000) >= 20_000),
    )
    assert 1 / np.linalg.norm(svm.coef_) == pytest.approx(hulls.distance / 2, rel=1e-6)
    np.testing.assert_allclose(svm.decision_function([hulls.point_a, hulls.point_b]), [-1, 1], atol=1e-4)
    np.testing.assert_allclose(np.abs(svm.decision_function(np.vstack([A, B])[hulls.basis])), 1, atol=1e-4)


@given(grids, grids)
def test_the_distance_of_grid_polygons_is_zero_just_if_they_share_a_point(A, B):
    sums = np.block([[A.T, -B.T], [np.ones(len(A)), np.zeros(len(B))], [np.zeros(len(A)), np.ones(len(B))]])
    meet = linprog(np.zeros(len(A) + len(B)), A_eq=sums, b_eq=[0, 0, 1, 1]).success
    hulls = lptype.polytope_distance(A, B)
    assert (hulls.distance == 0) == meet
    across = hulls.point_b - hulls.point_a
    assert (B @ across).min() - (A @ across).max() == pytest.approx(hulls.distance**2)


class Extremes:
    """The largest value of each column."""

    def basis(self, X):
        return X.max(axis=0), X.argmax(axis=0)

    def violates(self, solution, X):
        return (solution < X).any(axis=1)


@pytest.mark.parametrize("sample_size", [None, 5])
def test_a_users_problem_with_a_growing_and_a_reweighted_sample(sample_size):
    X = np.random.default_rng(0).normal(size=(30_000, 12))
    result = lptype.solve(Extremes(), X, sample_size=sample_size)
    assert result.basis.tolist() == sorted(X.argmax(axis=0))
    assert result.n_rounds <= (5 if sample_size is None else 60)


def test_a_violation_test_that_rejects_its_own_basis_is_reported():
    problem = Extremes()
    problem.violates = lambda solution, X: (solution <= X).any(axis=1)
    with pytest.raises(InputError, match="rounding"):
        lptype.solve(problem, np.eye(3))


def test_a_store_on_workers(on_cluster, tmp_path):
    X = ball_with_poles(20_000, 3)
    store = ingest(X, tmp_path / "points")
    with on_cluster():
        assert lptype.enclosing_ball(store).radius == pytest.approx(1)
        assert lptype.polytope_distance(store, X + np.array([5, 0, 0])).distance == pytest.approx(3)


def test_a_bad_row_in_a_sample_is_named_by_its_own_number():
    X = sphere(9000, 2)
    X[5000:] = np.nan
    with pytest.raises(InputError, match="Row 5000 "):
        lptype.enclosing_ball(X)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_points", [60, 9000])
def test_float32_points_on_a_line_have_an_ellipsoid_of_rank_one(seed, n_points):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n_points, 1)) * rng.normal(size=5) + 10**seed / 10 * rng.normal(size=5)).astype(np.float32)
    ellipsoid = lptype.enclosing_ellipsoid(X)
    lengths = np.einsum("ij,jk,ik->i", X - ellipsoid.center, ellipsoid.matrix, X - ellipsoid.center)
    assert (ellipsoid.rank, np.linalg.eigvalsh(ellipsoid.matrix)[0] >= 0) == (1, True)
    assert 1 - 1e-6 < lengths.max() <= 1 + 1e-7


@pytest.mark.parametrize("thickness", [1e-3, 1e-6, 1e-8, 1e-11])
def test_a_thin_ellipsoid_at_an_angle_holds_its_rows(thickness):
    X = ball_with_poles(500, 3) * [1, 1, thickness] @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    ellipsoid = lptype.enclosing_ellipsoid(X)
    lengths = np.einsum("ij,jk,ik->i", X - ellipsoid.center, ellipsoid.matrix, X - ellipsoid.center)
    assert (ellipsoid.rank, 0.98 < lengths.max() <= 1 + 1e-7) == (2 + (thickness > 1e-7), True)


@pytest.mark.parametrize("seed", range(40))
def test_overlapping_hulls_far_from_zero_in_any_units_have_no_distance(seed):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(2, 30, 5))
    units = 10 ** rng.uniform(-4, 4, 5)
    assert lptype.polytope_distance(A * units + 2e4, (B - B.mean(axis=0) + A.mean(axis=0)) * units + 2e4).distance == 0
