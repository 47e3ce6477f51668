import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import MaxAbsScaler, Normalizer, StandardScaler, normalize

from rpdask import InputError, Scaler, ingest

COUNTS = np.random.default_rng(0).poisson(0.7, (50, 9)).astype(float)
COUNTS[3], COUNTS[:, 4] = 0, 0
PEERS = {
    "standard": StandardScaler(with_mean=False).fit_transform,
    "maxabs": MaxAbsScaler().fit_transform,
    "l2": Normalizer().fit_transform,
    "tfidf": lambda X: TfidfTransformer(sublinear_tf=True).fit_transform(X).toarray(),
    "lognorm": lambda X: np.log1p(1e4 * normalize(X, "l1")),
    "log": lambda X: StandardScaler(with_mean=False).fit_transform(np.log1p(X)),
}


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_kind_is_scikit_learns_and_keeps_the_form(kind, dtype, small_partitions):
    X = COUNTS.astype(dtype)
    with_zeros = sp.csr_array(X + 1)
    with_zeros.data -= 1
    for rows in X, sp.csr_array(X), with_zeros, da.from_array(X, chunks=(7, 4)):
        scaled = Scaler(kind, center=False).fit_transform(rows)
        assert (scaled.dtype, sp.issparse(scaled)) == (dtype, sp.issparse(rows))
        np.testing.assert_allclose(scaled.toarray() if sp.issparse(scaled) else scaled, PEERS[kind](COUNTS), rtol=1e-5)


@pytest.mark.parametrize("kind", ["standard", "maxabs", "tfidf"])
@pytest.mark.parametrize("odd_rows", [[], [0], [1700], range(0, 3000, 400), range(3000)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.every(3)
def test_indicators_with_other_values_in_some_blocks(kind, odd_rows, weighted, small_chunks):
    rng = np.random.default_rng(1)
    X = (rng.random((3000, 6)) < [0.01, 0.1, 0.5, 0.9, 1, 0]).astype(float)
    X[::97, 1], X[odd_rows, 2] = 2, 3.5
    weights = rng.integers(1, 3, len(X)) if weighted else None
    repeated = X.repeat(weights if weighted else 1, axis=0)
    for rows in sp.csr_array(X), ingest(sp.csr_array(X)):
        scaled = Scaler(kind, center=False).fit(rows, sample_weight=weights).transform(sp.csr_array(repeated))
        stays = np.isin(X, [0, 1]).all(axis=0) & (kind == "standard")
        np.testing.assert_allclose(scaled.toarray(), np.where(stays, repeated, PEERS[kind](repeated)), rtol=1e-10)


@pytest.mark.parametrize("kind", ["standard", "maxabs", "l2"])
@pytest.mark.parametrize("unit", [1e-42, 8e37])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_the_ends_of_float32s_range(kind, unit, form):
    X = (np.minimum(COUNTS, 4) * unit).astype(np.float32)
    scaled = sp.csr_array(Scaler(kind, center=False).fit_transform(form(X))).toarray()
    np.testing.assert_allclose(scaled, PEERS[kind](X.astype(float) / unit), rtol=1e-5)


def test_logs_keep_their_sign_and_spare_indicators_and_dates():
    days = pd.to_datetime([100, 200, 300, 400], unit="D")
    frame = pd.DataFrame({"n": [-9, 0, 9, 99], "t": list("abab"), "b": [True, None, False, False], "d": days})
    logs = np.log([0.1, 1, 10, 100])
    expected = [logs / logs.std(), [1, 0, 1, 0], [0, 1, 0, 1], [1, 1 / 3, 0, 0], np.arange(1, 5) / 1.25**0.5]
    np.testing.assert_allclose(Scaler("log").fit_transform(frame).T, expected)
    np.testing.assert_allclose(Scaler("log").fit_transform([[-9, 1], [0, 0], [9, 1], [99, 0]]).T, expected[:2])


def test_sparse_rows_are_centred_unless_that_fills_many_columns():
    expected = StandardScaler().fit_transform(COUNTS)
    scaler = Scaler().fit(da.from_array(COUNTS).map_blocks(sp.csr_array, meta=COUNTS[:0]))
    np.testing.assert_allclose(scaler.transform(sp.csr_array(COUNTS)).toarray(), expected)
    np.testing.assert_allclose(Scaler(center=True).fit_transform(sp.csr_array(COUNTS)), expected)
    wide = sp.hstack([sp.random_array((50, 2000), density=0.05, rng=0), COUNTS[:, :1] + 2016], format="csr")
    assert np.flatnonzero(Scaler().fit(wide).mean_).tolist() == [2000]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_word_counts_in_a_matrix_stay_as_they_are_and_numbers_beside_them_do_not(form):
    rng = np.random.default_rng(0)
    words = rng.poisson(5 / np.arange(1, 601), (3000, 600)) * rng.geometric(0.7, (3000, 600))
    numbers = np.column_stack([rng.integers(18, 90, 3000), rng.geometric(0.01, 3000), rng.random(3000) / 20])
    scaled = sp.csr_array(Scaler().fit_transform(form(np.hstack([words, numbers])))).toarray()
    np.testing.assert_array_equal(scaled[:, :600], words)
    np.testing.assert_allclose(scaled[:, 600:], StandardScaler().fit_transform(numbers), atol=1e-9)

    logged = np.log1p(words)
    scaled = sp.csr_array(Scaler().fit_transform(form(logged))).toarray()
    np.testing.assert_allclose(scaled.std(axis=0), 1)


def test_float32_far_from_zero_and_constant_columns(small_partitions):
    X = np.column_stack([COUNTS + 1e6, np.full(50, 0.1)]).astype(np.float32)
    np.testing.assert_allclose(
        Scaler().fit_transform(X), np.pad(StandardScaler().fit_transform(COUNTS), ((0, 0), (0, 1))), atol=1e-6
    )


@pytest.mark.parametrize("kind", ["tfidf", "lognorm"])
def test_negative_counts_are_refused(kind):
    with pytest.raises(InputError, match="for counts"):
        Scaler(kind).fit_transform(COUNTS - 1)
