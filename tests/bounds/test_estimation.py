import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from rpdask import RandomFeatures, RandomProjection, bounds

RNG = np.random.default_rng(0)
ROOT = RNG.normal(size=(12, 12))
MEANS, COVARIANCE, R = 3 * RNG.normal(size=(2, 12)), ROOT.T @ ROOT, RNG.normal(size=(4, 12))


def estimates(counts, rng):
    rows = [mean + rng.normal(size=(count, 12)) @ ROOT for mean, count in zip(MEANS, counts, strict=True)]
    centred = np.vstack([X - X.mean(axis=0) for X in rows])
    return np.array([X.mean(axis=0) for X in rows]), centred.T @ centred / len(centred)


@pytest.mark.parametrize("counts", [(8, 5), (60, 200), (3000, 3000)])
def test_equation_1s_bound_lies_above_the_error_and_nears_it(counts):
    for seed in range(20):
        given = MEANS, COVARIANCE, *estimates(counts, np.random.default_rng(seed)), R, (0.3, 0.7)
        assert 0 <= bounds.fld_error_upper_bound(*given) - bounds.fld_error(*given) <= 2.5 / min(counts) ** 0.5
    exact = MEANS, COVARIANCE, MEANS, 7 * COVARIANCE, R
    assert bounds.fld_error_upper_bound(*exact) == pytest.approx(bounds.fld_error(*exact))


def test_the_terms_have_their_closed_forms():
    apart, factor, misses = bounds.fld_error_terms([[0, 0], [4, 0]], np.diag([4, 1]), [[0, 1], [6, 1]], np.eye(2))
    assert (apart, factor, *misses) == pytest.approx((3, 2 / 5, 1, 2**0.5))


def test_the_estimation_terms_stay_within_their_bounds_and_not_far():
    least, largest = bounds.fld_estimation_bounds(4, (100, 400), 0.05)
    terms = [bounds.fld_error_terms(MEANS, COVARIANCE, *estimates((100, 400), RNG), R) for _ in range(200)]
    factors = np.array([e2 for _, e2, _ in terms])
    misses = np.array([e3 for _, _, e3 in terms])
    assert np.mean((factors >= least) & (misses <= largest).all(axis=1)) >= 0.95
    assert (misses.max(axis=0) > 0.6 * np.array(largest)).all()
    assert 0.5 - factors.min() > 0.2 * (0.5 - least)
    assert bounds.fld_estimation_bounds(50, (10, 10))[0] == 0


def test_the_uniform_dimension_keeps_the_kernel_all_over_a_set():
    grid = np.linspace(0, 3, 300)[:, None]
    width = bounds.uniform_features_dimension(1, 3, gamma=2, error=0.3)
    assert width == 2 * np.ceil(12 / 0.09 * np.log(256 * 4 * 9 / 0.09 / 0.05))
    for seed in range(5):
        Z = RandomFeatures(width, gamma=2, kind="fourier", random_state=seed).fit_transform(grid)
        assert np.abs(Z @ Z.T - rbf_kernel(grid, gamma=2)).max() < 0.3


@pytest.mark.parametrize("kind", ["srht", "fjlt"])
def test_the_hadamard_dimension_keeps_the_hardest_rows(kind):
    d = 2**13
    X = np.vstack([np.eye(2, d), np.tile(hadamard(2), d // 2) / d**0.5, np.zeros(d)])
    k = bounds.hadamard_dimension(len(X), d, 0.7, kind=kind)
    assert bounds.jl_dimension(len(X), 0.7, 0.05) < k < d
    for seed in range(5):
        Z = RandomProjection(k, kind=kind, random_state=seed).fit_transform(X)
        assert np.abs((pdist(Z) / pdist(X)) ** 2 - 1).max() < 0.7


def test_srht_is_exact_at_the_padded_width():
    X = RNG.normal(size=(10, 100))
    assert bounds.hadamard_dimension(10, 100, 0.01) == 128
    np.testing.assert_allclose(pdist(RandomProjection(128, kind="srht").fit_transform(X)), pdist(X))
