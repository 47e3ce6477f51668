import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_circles
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels

from rpdask import CompressiveFLD, InputError, RandomFeatures, SamplingSVC, load, save
from rpdask.transforms.features import FEATURES
from tests.samples import every_form, texts

PAIRS = [(kind, kernel) for kind, (_, kernels) in FEATURES.items() for kernel in kernels]
X = np.random.default_rng(0).normal(size=(40, 37))


def exact_kernel(rows, features):
    if features.kernel == "matern":
        return Matern((2 * features.gamma_) ** -0.5, nu=features.nu)(rows)
    return pairwise_kernels(
        rows,
        metric=features.kernel,
        filter_params=True,
        gamma=features.gamma_,
        degree=features.degree,
        coef0=features.coef0,
    )


def error(rows, width, **settings):
    """The root mean square error, relative to the kernel's diagonal."""
    squares = []
    for seed in range(6):
        features = RandomFeatures(width, random_state=seed, **settings)
        Z, K = features.fit_transform(rows), exact_kernel(rows, features)
        squares.append(np.mean(np.square(Z @ Z.T - K)) / np.mean(K.diagonal()) ** 2)
    return np.mean(squares) ** 0.5


@pytest.mark.parametrize(("kind", "kernel"), [pair for pair in PAIRS if pair[0] not in ("exact", "nystrom")])
def test_the_error_falls_as_one_over_root_d(kind, kernel):
    scaled = [
        error(X, width, kind=kind, kernel=kernel, degree=2, coef0=0.5) * width**0.5 for width in (255, 2048, 16384)
    ]
    assert max(scaled) < 2
    assert max(scaled) < 1.6 * min(scaled)


def test_the_sparse_kind_is_as_dense_as_sparse_rows_need():
    rows = texts(40)[0]
    assert max(error(rows, width, kind="sparse") * width**0.5 for width in (512, 8192)) < 1.5
    spiky, flat = (RandomFeatures(8192, kind="sparse").fit(data).nonzeros_ for data in (rows, np.tile(X, 50)))
    assert spiky >= 8 * flat


@pytest.mark.parametrize("coef0", [0, 2])
def test_a_small_polynomial_map_is_exact(coef0):
    assert error(X[:, :5], 1024, kernel="poly", coef0=coef0) < 1e-12


@pytest.mark.parametrize(("kind", "kernel"), PAIRS)
def test_features_do_not_depend_on_the_form_of_the_rows(kind, kernel, tmp_path):
    features = RandomFeatures(801, kind=kind, kernel=kernel, degree=2, coef0=1, random_state=0)
    expected = features.fit_transform(X)
    save(features, tmp_path / "map")
    for rows in sp.csr_array(X), da.from_array(X, chunks=(7, 20)):
        np.testing.assert_allclose(features.fit_transform(rows), expected, atol=1e-8)
    single = load(tmp_path / "map").transform(X.astype(np.float32))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, expected, atol=1e-3)


@every_form
def test_gamma_scale_counts_every_entry(form):
    assert RandomFeatures().fit(form([[0, 10], [2, 10], [0, 12], [2, 12]])).gamma_ == pytest.approx(1 / 52)


def test_auto_goes_by_width_and_sparsity():
    flat_text = sp.random_array((50, 10**6), density=1e-3, rng=0)
    assert [RandomFeatures().fit(rows).kind_ for rows in (X[:, :5], np.tile(X, 9), flat_text)] == [
        "fourier",
        "fastfood",
        "sparse",
    ]
    assert RandomFeatures(kernel="poly").fit(X).kind_ == "tensorsketch"
    with pytest.raises(InputError, match="auto, fourier, nystrom;"):
        RandomFeatures(kernel="laplacian", kind="fastfood").fit(X)


@pytest.mark.parametrize("classifier", [CompressiveFLD, SamplingSVC])
def test_as_a_classifiers_projection_they_separate_circles(classifier, tmp_path):
    rows, y = make_circles(200, factor=0.4, noise=0.05, random_state=0)
    save(classifier(projection=RandomFeatures(100), random_state=0).fit(rows, y), tmp_path / "model")
    assert load(tmp_path / "model").score(rows, y) == 1
    assert not hasattr(load(tmp_path / "model"), "coef_")
