import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

from rpdask import CompressiveFLD, InputError, RandomProjection
from rpdask.transforms.projections import PROJECTIONS
from tests.samples import blobs, chunkings, every_form


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("kind", PROJECTIONS)
@pytest.mark.parametrize("shrinkage", [0, 0.3])
def test_it_is_lda_on_the_projected_rows(n_classes, kind, shrinkage):
    X, y = blobs(400, 40, n_classes, separation=2)
    Z = RandomProjection(12, kind=kind, random_state=3).fit_transform(X)
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(Z, y)
    model = CompressiveFLD(12, projection=kind, shrinkage=shrinkage, random_state=3).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(Z), atol=1e-9)
    np.testing.assert_array_equal(model.predict(X), peer.predict(Z))
    np.testing.assert_allclose((X @ model.coef_.T + model.intercept_).squeeze(), model.decision_function(X))


@given(rows=chunkings(120), columns=chunkings(10))
def test_chunking_does_not_change_the_model(rows, columns):
    X, y = blobs(120, 10, 3)
    model = CompressiveFLD(6, random_state=0)
    expected = model.fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.fit(da.from_array(X, chunks=(rows, columns)), y).decision_function(X), expected)


@every_form
def test_probabilities_are_a_softmax(form):
    model = CompressiveFLD(shrinkage=0).fit(form([[-1], [1], [1], [3], [3], [5]]), [0, 0, 1, 1, 2, 2])
    np.testing.assert_allclose(model.predict_proba(form([[2]])), [[0.1065, 0.7870, 0.1065]], atol=1e-4)


@every_form
@pytest.mark.parametrize("shrinkage", [0, "auto"])
def test_classes_without_variance(form, shrinkage):
    X = form([[0], [1], [1]])
    np.testing.assert_array_equal(CompressiveFLD(shrinkage=shrinkage).fit(X, [0, 1, 1]).predict(X), [0, 1, 1])


@every_form
def test_rows_sorted_by_class_give_the_same_model(form, small_partitions):
    X, y = blobs(90, 4, 3)
    y[-1] = 3
    order = np.argsort(y, kind="stable")
    np.testing.assert_allclose(CompressiveFLD().fit(form(X[order]), y[order]).coef_, CompressiveFLD().fit(X, y).coef_)


def test_priors_shift_the_odds():
    X, y = blobs()
    even, skewed = (CompressiveFLD(priors=p).fit(X, y).decision_function(X) for p in ("balanced", [0.2, 0.8]))
    np.testing.assert_allclose(skewed - even, np.log(4))
    with pytest.raises(InputError, match="one a class"):
        CompressiveFLD(priors=[1, 2, 3]).fit(X, y)


@pytest.mark.parametrize("kind", PROJECTIONS)
@pytest.mark.every(2)
def test_float32_rows_far_from_zero_lose_nothing(kind, small_partitions):
    X, y = blobs(500, 300, separation=4)
    far = (X + 1e6).astype(np.float32)
    near = far.astype(float) - 1e6
    model = CompressiveFLD(20, projection=kind, random_state=0)
    np.testing.assert_allclose(model.fit(far, y).predict_proba(far), model.fit(near, y).predict_proba(near), atol=1e-3)


def test_unscaled_wine_scores_as_with_lda():
    X, y = load_wine(return_X_y=True)
    peer = cross_val_score(LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"), X, y).mean()
    assert cross_val_score(CompressiveFLD(), X, y).mean() >= peer - 1e-9 > 0.96


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [1e-28, 30_000, 1e25])
def test_a_columns_unit_does_not_change_the_default_model(unit, dtype, small_partitions):
    X = np.random.default_rng(0).normal(size=(20_000, 5)).astype(dtype)
    y = X[:, 1] > 0
    scaled = X * np.array([unit, 1, 1, 1, 1], dtype)
    model = CompressiveFLD().fit(scaled[:9000], y[:9000]).partial_fit(scaled[9000:], y[9000:])
    np.testing.assert_allclose(model.predict_proba(scaled), CompressiveFLD().fit(X, y).predict_proba(X), atol=1e-4)
    assert model.score(scaled, y) > 0.99


@pytest.mark.parametrize("shrinkage", [0, "auto"])
def test_constant_columns_change_nothing(shrinkage):
    X, y = blobs(200_000, 2)
    wider = np.column_stack([X, np.full((len(X), 3), [0, 0.1, 1e9 / 3])])
    model = CompressiveFLD(shrinkage=shrinkage)
    np.testing.assert_allclose(model.fit(wider, y).coef_, np.pad(model.fit(X, y).coef_, ((0, 0), (0, 3))))


def test_a_column_that_parts_one_class_by_far_still_tells_the_others_apart():
    y = np.arange(900) % 3
    X = np.random.default_rng(0).normal(size=(900, 4)) + np.outer(np.array([0, 6, 1e6])[y], [1, 0, 0, 0])
    assert CompressiveFLD().fit(X, y).score(X, y) > 0.99
