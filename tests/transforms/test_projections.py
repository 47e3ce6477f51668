import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from rpdask import RandomProjection
from rpdask.transforms.projections import PROJECTIONS

every_kind = pytest.mark.parametrize("kind", PROJECTIONS)


def matrix(kind, k, d, seed=0):
    return PROJECTIONS[kind](seed, k, d).lift(np.eye(k)).T


@every_kind
@given(n=st.integers(1, 40), d=st.integers(1, 2300), share=st.floats(0, 1), dtype=st.sampled_from(["f4", "f8"]))
def test_dense_and_sparse_rows_get_the_same_matrix(kind, n, d, share, dtype):
    k = 1 + int(share * min(d - 1, 70))
    X = sp.random_array((n, d), density=0.3, rng=n, dtype=dtype, format="csr")
    expected = X @ matrix(kind, k, d).T
    for rows in X, X.toarray():
        projected = RandomProjection(k, kind=kind, random_state=0).fit_transform(rows)
        assert projected.dtype == dtype
        np.testing.assert_allclose(projected, expected, atol=2e-4 if dtype == "f4" else 1e-11)


@pytest.mark.parametrize("k", [6, 7, 256, 500, 1024, 3000])
def test_the_sparse_kind_is_its_matrix_however_many_groups_are_added_together(k):
    X, projection = np.random.default_rng(k).normal(size=(19, 4203)), PROJECTIONS["sparse"](1, k, 4203)
    np.testing.assert_allclose(projection(X), X @ projection.matrix().T, atol=1e-11)


@every_kind
def test_squared_lengths_are_unbiased(kind):
    X = np.array([np.ones(50), np.eye(50)[7], np.arange(50.0)])
    ratios = np.array([np.square(PROJECTIONS[kind](seed, 20, 50)(X)).sum(axis=1) for seed in range(600)])
    np.testing.assert_allclose(ratios.mean(axis=0) / np.square(X).sum(axis=1), 1, atol=4 * (2.5 / 20 / 600) ** 0.5)


@pytest.mark.parametrize("k", [3, 8, 100])
def test_sparse_kind_has_one_entry_in_each_group_of_rows(k):
    R, n_groups = matrix("sparse", k, 4000), min(8, k)
    groups = np.split(R, np.arange(1, n_groups) * k // n_groups)
    assert all((np.count_nonzero(group, axis=0) == 1).all() for group in groups)
    np.testing.assert_allclose(np.abs(R[R != 0]), n_groups**-0.5)
    assert np.count_nonzero(R, axis=1).min() > 0.7 * 4000 * n_groups / k


@pytest.mark.parametrize("kind", ["sparse", "gaussian"])
def test_columns_do_not_depend_on_the_width(kind):
    np.testing.assert_array_equal(matrix(kind, 16, 30), matrix(kind, 16, 500)[:, :30])


def test_auto_is_the_johnson_lindenstrauss_dimension():
    from sklearn.random_projection import johnson_lindenstrauss_min_dim

    k = RandomProjection(eps=0.3).fit(sp.eye_array(100, 10**6)).n_components_
    assert abs(k - johnson_lindenstrauss_min_dim(100, eps=0.3)) <= 1
    assert RandomProjection().fit(np.eye(20)).n_components_ == 20


def test_the_bits_do_not_depend_on_whose_matrix_is_remembered():
    X = np.random.default_rng(0).standard_normal((20, 5000), np.float32)
    first, second = (PROJECTIONS["gaussian"](0, 512, 5000) for _ in range(2))
    expected = first(X)
    del first
    (other := PROJECTIONS["gaussian"](1, 512, 5000))(X)
    np.testing.assert_array_equal(second(X), expected)
    assert not np.allclose(other(X), expected)
