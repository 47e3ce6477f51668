import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

from rpdask import InputError, KernelFLD
from tests.samples import blobs, every_form


@pytest.mark.parametrize(
    "settings", [{"n_components": None}, {"n_components": 30}, {"n_components": 30, "compression": "gram"}]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_quadratic_kernel_gives_lda_on_the_monomials(settings, n_classes, small_partitions):
    X, y = blobs(200, 3, n_classes)
    monomials = PolynomialFeatures(2, include_bias=False).fit_transform(X)
    model = KernelFLD(kernel="poly", degree=2, coef0=1, shrinkage=0, random_state=0, **settings).fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(X),
        LinearDiscriminantAnalysis(solver="lsqr").fit(monomials, y).predict_proba(monomials),
        atol=1e-6,
    )


def test_the_full_form_is_mikas():
    X, y = blobs(80, 10)
    model = KernelFLD(None, gamma=0.1, shrinkage=0.3).fit(X, y)
    K = rbf_kernel(X, gamma=0.1)
    centring = np.eye(80) - (y[:, None] == y) / np.bincount(y)[y]
    covariance = 0.7 * K @ centring @ K / 80 + 0.3 * np.trace(centring @ K) / 80**2 * K
    scores = K @ np.linalg.solve(covariance, K[y == 1].mean(axis=0) - K[y == 0].mean(axis=0))
    np.testing.assert_allclose(np.diff(model.decision_function(X)), np.diff(scores), atol=1e-6)


@every_form
@pytest.mark.parametrize("compression", ["nystrom", "gram"])
def test_precomputed_and_callable_kernels_give_the_named_ones_model(form, compression):
    X, y = blobs(50, 3, 3)
    settings = {"n_components": 10, "gamma": "auto", "compression": compression, "random_state": 0}
    expected = KernelFLD(**settings).fit(X, y).transform(X)
    for kernel, rows in ("rbf", X), (rbf_kernel, X), ("precomputed", rbf_kernel(X)):
        np.testing.assert_allclose(
            KernelFLD(kernel=kernel, **settings).fit(form(rows), y).transform(form(rows)), expected, atol=1e-7
        )


def test_the_full_form_states_its_limit():
    with pytest.raises(InputError, match="10,000"):
        KernelFLD(None).fit(*blobs(10_001, 2))
