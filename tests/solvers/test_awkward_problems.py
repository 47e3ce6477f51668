"""Small problems of the kinds that real tables are, against scikit-learn and SciPy. Each fit is right or warns."""

import warnings
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from rpdask import CompressiveFLD, KernelFLD, SamplingSVC, Scaler, lptype
from tests.samples import svm_objective

N_ROWS, N_TEST = 240, 1000


def in_any_units(rng, X, y):
    return X * 10.0 ** rng.uniform(-6, 9, X.shape[1]), y


def with_sentinels(rng, X, y):
    X[rng.random(len(X)) < rng.choice([0.02, 0.5]), 0] = rng.choice([-999, -9999])
    return X, y


def far_from_zero(rng, X, y):
    return X + 1e4 * np.abs(X).mean(axis=0), y


def with_duplicated_rows(rng, X, y):
    rows = np.append(rng.integers(0, N_ROWS // 3, N_ROWS), np.arange(N_ROWS, len(X)))
    return X[rows], y[rows]


def rank_deficient(rng, X, y):
    return np.column_stack([X, X[:, 1], 2 * X[:, 2], np.full(len(X), 0.1)]), y


def with_a_rare_class(rng, X, y):
    return X, np.where(np.isin(np.arange(len(y)), rng.choice(N_ROWS, rng.integers(1, 4))), 2, y)


def in_float32(rng, X, y):
    return X.astype(np.float32), y


TROUBLES = in_any_units, with_sentinels, far_from_zero, with_duplicated_rows, rank_deficient, with_a_rare_class
SEEDS = [*range(3 * len(TROUBLES)), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(100, 220))]
every_problem = pytest.mark.parametrize("seed", SEEDS)


def problem(seed):
    """Training and test rows. The seed chooses one trouble, and any others may join it."""
    rng = np.random.default_rng(seed)
    y, width = rng.integers(0, 2, N_ROWS + N_TEST), rng.integers(3, 9)
    X = rng.normal(size=(len(y), width)) @ (np.eye(width) + 0.2 * rng.normal(size=(width, width)))
    X[:, 1:] += 2.5 * y[:, None] / np.sqrt(width - 1)
    for place, trouble in enumerate([*TROUBLES, in_float32]):
        if place == seed % len(TROUBLES) or rng.random() < (0.5 if trouble is in_float32 else 0.2):
            X, y = trouble(rng, X, y)
    return X[:N_ROWS], y[:N_ROWS], X[N_ROWS:], y[N_ROWS:]


def standardised(X, X_test):
    scaler = StandardScaler().fit(X.astype(float))
    return scaler.transform(X.astype(float)), scaler.transform(X_test.astype(float))


def fit_and_listen(model, X, y):
    """Also gives its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return model.fit(X, y), " ".join(str(own.message) for own in caught)


@every_problem
def test_the_default_fld_is_as_good_as_lda_in_any_units(seed):
    X, y, X_test, y_test = problem(seed)
    Z, Z_test = standardised(X, X_test)
    model, said = fit_and_listen(CompressiveFLD(), X, y)
    peer, _ = fit_and_listen(LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"), Z, y)
    assert not said
    assert model.score(X_test, y_test) > peer.score(Z_test, y_test) - 0.02
    np.testing.assert_allclose(model.predict_proba(X_test), CompressiveFLD().fit(Z, y).predict_proba(Z_test), atol=1e-3)


@every_problem
def test_the_fld_without_shrinkage_is_lda(seed):
    X, y, X_test, _ = problem(seed)
    Z, Z_test = standardised(X, X_test)
    peer, _ = fit_and_listen(LinearDiscriminantAnalysis(solver="lsqr"), Z, y)
    found = CompressiveFLD(shrinkage=0).fit(X, y).predict_proba(X_test)
    np.testing.assert_allclose(found, peer.predict_proba(Z_test), atol=1e-5)


@every_problem
@pytest.mark.parametrize("make", [partial(CompressiveFLD, 64), partial(KernelFLD, 64)], ids=["projected", "kernel"])
def test_an_fld_that_mixes_columns_is_as_good_as_on_scaled_rows_or_says_to_scale(seed, make):
    X, y, X_test, y_test = problem(seed)
    Z, Z_test = standardised(X, X_test)
    (model, said), (scaled, said_of_scaled) = (fit_and_listen(make(random_state=0), own, y) for own in (X, Z))
    assert not said_of_scaled
    assert "Scaler" in said or model.score(X_test, y_test) > scaled.score(Z_test, y_test) - 0.05


def least_hinge(Z, signs):
    """By SciPy's simplex: weights, an intercept, and their hinge loss, which is the least."""
    n, d = Z.shape
    A = np.hstack([-signs[:, None] * np.column_stack([Z, np.ones(n)]), -np.eye(n)])
    found = linprog(
        np.append(np.zeros(d + 1), np.ones(n)), A, -np.ones(n), bounds=[(None, None)] * (d + 1) + [(0, None)] * n
    )
    return found.x[:d], found.x[d], found.fun


@every_problem
def test_the_linear_svm_converges_and_no_peer_finds_a_better_objective(seed):
    X, y, *_ = problem(seed)
    model, said = fit_and_listen(SamplingSVC(random_state=0), X, y)
    assert (model.converged_, said) == (True, "")
    X = X.astype(float) - (origin := X.mean(axis=0, dtype=float))
    units = np.maximum(X.std(axis=0), 1)  # the penalty hardly binds the larger columns, so the peers may shrink them
    for w, b, positive in zip(model.coef_, model.intercept_, model.classes_[-len(model.coef_) :], strict=True):
        signs = np.where(y == positive, 1.0, -1.0)
        ours, peer = svm_objective(w, b + origin @ w, X, signs, 1), SVC(kernel="linear", tol=1e-6).fit(X / units, signs)
        for weights, intercept in (peer.coef_[0], peer.intercept_[0]), least_hinge(X / units, signs)[:2]:
            assert ours <= svm_objective(weights / units, intercept, X, signs, 1) * (1 + 1e-4) + 1e-9


@every_problem
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_the_kernel_svm_is_libsvms_on_scipys_distances(seed, kernel):
    X, y, X_test, _ = problem(seed)
    form = sp.csr_array if seed % 4 == 0 else np.asarray
    model, _ = fit_and_listen(SamplingSVC(kernel=kernel, gamma=0.3, tol=1e-5, random_state=0), form(X), y)
    K, K_test = (np.exp(-0.3 * cdist(own, X, "sqeuclidean" if kernel == "rbf" else "cityblock")) for own in (X, X_test))
    peer = SVC(kernel="precomputed", tol=1e-8).fit(K, y)
    assert model.converged_
    close = np.isclose(model.decision_function(form(X_test)), peer.decision_function(K_test), atol=0.02)
    assert close.mean() >= (1 if len(model.classes_) == 2 else 0.98)  # a vote flips where a score is all but zero


@every_problem
def test_the_scaler_is_scikit_learns(seed):
    X, _, X_test, _ = problem(seed)
    np.testing.assert_allclose(Scaler().fit(X).transform(X_test), standardised(X, X_test)[1], rtol=1e-5, atol=1e-5)


@every_problem
def test_the_ellipsoid_holds_every_row_and_has_their_rank(seed):
    X, *_ = problem(seed)
    ellipsoid, offsets = (found := lptype.enclosing_ellipsoid(X)), X - found.center
    assert 0.999 < np.einsum("ij,jk,ik->i", offsets, ellipsoid.matrix, offsets).max() <= 1 + 1e-7
    assert ellipsoid.rank == np.linalg.matrix_rank(standardised(X, X)[0], tol=1e-8)


@every_problem
def test_hulls_have_no_distance_just_if_scipy_cannot_separate_them(seed):
    X, y, *_ = problem(seed)
    X, y = X[: 20 * (1 + seed % 3)], y[: 20 * (1 + seed % 3)] == 1
    separable = least_hinge(standardised(X, X)[0], np.where(y, 1.0, -1.0))[2] < 1e-6
    assert (lptype.polytope_distance(X[y], X[~y]).distance > 0) == separable
