"""Each bound against a simulation: it fails no more often than it allows, and is not far too careful."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from rpdask import InputError, RandomFeatures, RandomProjection, bounds
from rpdask.transforms.projections import KaneNelson


def worst_distortion(X, k, seed):
    Z = RandomProjection(k, kind="gaussian", random_state=seed).fit_transform(X)
    return np.abs(pdist(Z, "sqeuclidean") / pdist(X, "sqeuclidean") - 1).max()


@pytest.mark.parametrize(("k", "eps"), [(50, 0.5), (400, 0.2), (3000, 0.1), (100, 0.9)])
def test_the_distributional_lemma_against_the_exact_tails(k, eps):
    exact = stats.chi2(k).cdf((1 - eps) * k) + stats.chi2(k).sf((1 + eps) * k)
    assert exact <= bounds.jl_failure_probability(k, eps) <= exact**0.35


def test_the_jl_dimension_and_its_inverse():
    k = bounds.jl_dimension(30, 0.3, delta=0.1)
    distortions = np.array([worst_distortion(np.eye(30), k, seed) for seed in range(100)])
    assert np.mean(distortions > 0.3) <= 0.1
    assert np.median(distortions) > 0.3 / 2
    assert bounds.jl_distortion(30, k, delta=0.1) == pytest.approx(0.3, rel=0.01)
    assert bounds.jl_distortion(10**6, 10) == np.inf


@pytest.mark.parametrize("k", [400, 3000])
def test_no_projection_beats_the_lower_bounds(k):
    eps = min(worst_distortion(np.eye(200, 199), k, seed) for seed in range(3))
    assert 1 <= bounds.jl_lower_bound(200, eps) <= k
    assert 1 <= bounds.distributional_lower_bound(eps, bounds.jl_failure_probability(k, eps)) <= k


def test_the_lower_bound_has_its_known_values_and_order():
    assert bounds.jl_lower_bound(50, 1e-9) == 49
    assert bounds.jl_lower_bound(10**15, 0.01) > 2 * bounds.jl_lower_bound(10**5, 0.01) > 0.1 / 0.01**2


def test_kane_and_nelsons_sparsity_on_their_hard_inputs():
    eps, delta = 0.25, 0.005
    k, X = bounds.jl_dimension(1, eps, delta), np.array([np.arange(8) < size for size in (2, 3, 4, 8)], float)

    def failures(nonzeros):
        ratios = np.array([np.square(KaneNelson(seed, k, 8, nonzeros)(X)).sum(axis=1) for seed in range(3000)]) / X.sum(
            axis=1
        )
        return (np.abs(ratios - 1) > eps).mean(axis=0).max()

    assert failures(bounds.kane_nelson_sparsity(eps, delta)) <= delta < failures(1)


def test_the_margin_is_kept():
    rng, signs = np.random.default_rng(0), np.tile([1, -1], 20)
    rest = rng.normal(size=(40, 60))
    X = np.column_stack([0.6 * signs, 0.8 * rest / np.linalg.norm(rest, axis=1, keepdims=True)])

    def kept(k, seed):
        R = RandomProjection(k, kind="gaussian", random_state=seed).fit_transform(np.eye(61))
        return (signs * (X @ R @ R[0])).min() / np.linalg.norm(R[0]) / 0.6

    k = bounds.margin_dimension(40, 0.6, 1, 0.5, delta=0.05)
    assert np.mean([kept(k, seed) < 0.5 for seed in range(60)]) <= 0.05
    assert np.mean([kept(k // 40, seed) < 0.5 for seed in range(60)]) > 0.05


def test_the_number_of_random_features():
    X, D = np.random.default_rng(0).normal(size=(20, 5)), bounds.random_features_dimension(20, 0.1, delta=0.1)
    features = (RandomFeatures(D, gamma=0.3, kind="fourier", random_state=seed).fit_transform(X) for seed in range(60))
    errors = np.array([np.abs(Z @ Z.T - rbf_kernel(X, gamma=0.3)).max() for Z in features])
    assert np.mean(errors > 0.1) <= 0.1
    assert np.median(errors) > 0.1 / 3


def test_arguments_outside_the_assumptions_are_refused():
    for call in (
        lambda: bounds.jl_dimension(9, 1.5),
        lambda: bounds.effective_rank(1, 2),
        lambda: bounds.subspace_error_bound(9, 3, 1, 1),
    ):
        with pytest.raises(InputError):
            call()
