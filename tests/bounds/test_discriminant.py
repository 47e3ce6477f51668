"""Each bound against a simulation: it fails no more often than it allows, and is not far too careful."""

import numpy as np
import pytest
from scipy.special import ndtri

from rpdask import bounds

K = 40


def matrices(d, k=K, count=150):
    return (np.random.default_rng(seed).normal(size=(k, d)) for seed in range(count))


def estimated_errors(difference, spectrum, k=K):
    return np.array([bounds.fld_estimated_error(difference, np.diag(spectrum), R) for R in matrices(len(spectrum), k)])


def assert_holds(bound, errors, slack, lower=False):
    """``slack`` limits the ratio between the typical Mahalanobis distance and the bound's."""
    assert not bound.vacuous
    assert np.mean(errors < bound.value if lower else errors > bound.value) <= 1 - bound.confidence
    assert 1 / slack < ndtri(np.median(errors)) / ndtri(bound.value) < slack


@pytest.mark.parametrize("projected", [False, True])
def test_the_exact_error_is_the_share_of_new_points_misclassified(projected):
    rng = np.random.default_rng(0)
    root, means = rng.normal(size=(6, 6)), rng.normal(size=(2, 6))
    train = means[:, None] + rng.normal(size=(2, 15, 6)) @ root
    estimated, pooled = train.mean(axis=1), (np.cov(train[0].T) + np.cov(train[1].T)) / 2
    R = rng.normal(size=(3, 6)) if projected else np.eye(6)
    y = (rng.random(300_000) < 0.3).astype(int)
    Z = (means[y] + rng.normal(size=(len(y), 6)) @ root - estimated.mean(axis=0)) @ R.T
    observed = np.mean((Z @ np.linalg.solve(R @ pooled @ R.T, R @ (estimated[1] - estimated[0])) > 0) != y)
    R, covariance = R if projected else None, root.T @ root
    assert bounds.fld_error(means, covariance, estimated, pooled, R, (0.7, 0.3)) == pytest.approx(observed, abs=0.003)
    assert bounds.fld_error(means, covariance, means, covariance, R) == pytest.approx(
        bounds.fld_estimated_error(means[1] - means[0], covariance, R)
    )


def test_theorem_1():
    errors = estimated_errors(5 * np.eye(150)[0], 1.0 * (np.arange(150) < 80))
    assert_holds(bounds.subspace_error_bound(K, 80, 5, 1), errors, slack=1.5)


def test_data_that_fills_its_space():
    errors, (lower, upper) = (
        estimated_errors(5 * np.eye(150)[0], np.linspace(1, 1.2, 150)),
        bounds.full_rank_error_bounds(K, 150, 5, 1, 1.2),
    )
    assert_holds(lower, errors, slack=1.6, lower=True)
    assert_holds(upper, errors, slack=1.6)


def test_a_noisy_subspace():
    errors = estimated_errors(5 * np.eye(400)[0], 0.5 + (np.arange(400) < 150))
    lower, upper = bounds.noisy_subspace_error_bounds(K, 400, np.ones(150), 0.5, 5)
    assert_holds(lower, errors, slack=3.5, lower=True)
    assert_holds(upper, errors, slack=3.5)
    assert bounds.noisy_subspace_error_bounds(K, 50, np.ones(5), 0.5, 5)[0].vacuous


@pytest.mark.parametrize("decay", [1.0, 0.98, 0.5])
def test_the_largest_projected_eigenvalue(decay):
    spectrum = decay ** np.arange(200)
    observed = np.array([np.linalg.eigvalsh(R * spectrum @ R.T)[-1] for R in matrices(200)])
    for function, slack in (
        (bounds.covering_eigenvalue_bound, 20),
        (bounds.effective_rank_eigenvalue_bound, 40),
        (bounds.gordon_eigenvalue_bound, 3),
    ):
        bound = function(K, spectrum.sum(), 1)
        assert np.mean(observed > bound.value) <= 1 - bound.confidence
        assert bound.value < slack * np.median(observed)


def test_theorem_2_and_gordons_version():
    spectrum = 0.995 ** np.arange(300)
    errors = estimated_errors(12 * np.eye(300)[0], spectrum)
    assert_holds(bounds.fld_error_bound(K, 12, spectrum.sum(), 1), errors, slack=8)
    assert_holds(bounds.gordon_error_bound(K, 12, spectrum.sum(), 1), errors, slack=3)
    assert bounds.fld_error_bound(K, 0.5, spectrum.sum(), 1).vacuous


def test_many_classes_and_corollary_1():
    d, rng, separation = 2000, np.random.default_rng(999), 80
    k, means = bounds.fld_dimension(4, separation, d, 1, error=0.1), separation / 2**0.5 * np.eye(4, d)
    bound, y = bounds.fld_error_bound(k, separation * (1 - np.eye(4)), d, 1, eps=0.5), np.arange(400) % 4
    assert bound.value <= 0.1
    assert bounds.fld_error_bound(k // 4, separation * (1 - np.eye(4)), d, 1).value > 0.1
    for R in matrices(d, k, count=10):
        whiten = np.linalg.qr(R.T)[0]
        distances = np.linalg.norm(((means[y] + rng.normal(size=(400, d))) @ whiten)[:, None] - means @ whiten, axis=2)
        assert np.mean(distances.argmin(axis=1) != y) <= bound.value
    assert bounds.fld_dimension(4, 5, d, 1, error=0.1) is None


@pytest.mark.parametrize("delta", [0.05, 1e-6])
def test_corollary_1_meets_the_theorems_confidence_too(delta):
    k, separations = bounds.fld_dimension(10, 100, 100, 1, 0.05, delta=delta), 100 * (1 - np.eye(10))
    fewer, enough = (bounds.fld_error_bound(width, separations, 100, 1) for width in (k - 1, k))
    assert k == np.ceil(16 * np.log(45 / delta))  # 45 pairs, each failing with exp(-k eps^2 / 4)
    assert (enough.value <= 0.05, fewer.confidence < 1 - delta <= enough.confidence) == (True, True)
