"""The Johnson-Lindenstrauss property of every kind."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import hadamard
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import euclidean_distances

from rpdask import InputError, RandomProjection
from rpdask.transforms.projections import PROJECTIONS
from tests.samples import shared

every_kind = pytest.mark.parametrize("kind", PROJECTIONS)
HARD_INPUTS = {
    "spikes": lambda: sp.eye_array(300, 4096, format="csr"),
    "Hadamard rows": lambda: hadamard(4096, np.float32)[:300],
    "real text": lambda: load_svmlight_file(shared("sparse/reuters_r8.test.svm.gz"))[0][:300],
}


@every_kind
@pytest.mark.parametrize("make", HARD_INPUTS.values(), ids=HARD_INPUTS)
def test_99_percent_of_squared_distances_stay_within_16_percent(kind, make):
    X = make()
    before, after = (
        euclidean_distances(rows, squared=True)
        for rows in (X, RandomProjection(1024, kind=kind, random_state=0).fit_transform(X))
    )
    assert np.quantile(np.abs(after[before > 0] / before[before > 0] - 1), 0.99) < 0.16


@every_kind
def test_failures_are_no_more_frequent_than_the_distributional_lemma_allows(kind):
    k, eps, X = 64, 0.6, np.array([np.ones(256), np.arange(256) < 2, np.arange(256) < 16, 0.9 ** np.arange(256)])
    ratios = np.array([np.square(PROJECTIONS[kind](seed, k, 256)(X)).sum(axis=1) for seed in range(400)]) / np.square(
        X
    ).sum(axis=1)
    assert (np.abs(ratios - 1) > eps).mean(axis=0).max() <= 2 * np.exp(-k * (eps**2 / 4 - eps**3 / 6))
    assert ratios.var(axis=0).max() < 1.5 * 2 / k


@pytest.mark.parametrize(("kind", "k", "d"), [("orthogonal", 20, 50), ("orthogonal", 50, 50), ("srht", 20, 64)])
def test_rows_are_orthogonal(kind, k, d):
    R = RandomProjection(k, kind=kind).fit_transform(np.eye(d)).T
    np.testing.assert_allclose(R @ R.T, d / k * np.eye(k), atol=1e-7)


@pytest.mark.parametrize(
    ("kind", "values", "shares"),
    [("achlioptas", [-(3**0.5), 0, 3**0.5], [1 / 6, 2 / 3, 1 / 6]), ("rademacher", [-1, 1], [0.5, 0.5])],
)
def test_the_sign_matrices_have_achlioptas_entries(kind, values, shares):
    found, counts = np.unique(
        10 * RandomProjection(100, kind=kind, random_state=0).fit_transform(np.eye(999)), return_counts=True
    )
    np.testing.assert_allclose(found, values, rtol=1e-6)
    np.testing.assert_allclose(counts / counts.sum(), shares, atol=0.005)


@pytest.mark.parametrize("kind", [kind for kind in PROJECTIONS if kind != "orthogonal"])
def test_sparse_rows_of_any_width_are_never_expanded(kind):
    X = sp.csr_array(([3.0, 4.0], [5, 2**61], [0, 2]), shape=(1, 2**62))
    assert np.linalg.norm(RandomProjection(1024, kind=kind, random_state=0).fit_transform(X)) == pytest.approx(
        5, rel=0.1
    )


@pytest.mark.parametrize(("k", "d"), [(9, 8), (8, 2**18 + 1)])
def test_the_orthogonal_kind_states_its_limits(k, d):
    with pytest.raises(InputError, match="262,144"):
        RandomProjection(k, kind="orthogonal").fit(sp.eye_array(2, d))
