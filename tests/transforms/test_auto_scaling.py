"""``Scaler("auto")`` gives each kind of features the scaling that its users would choose."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_digits, load_wine
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize

from rpdask import InputError, Scaler, encode, ingest

RNG = np.random.default_rng(0)


def dense(X):
    return X.toarray() if sp.issparse(X) else X


def scaled(X):
    return dense(Scaler("auto").fit_transform(X))


def word_counts(n_rows=400, width=3000):
    rng = np.random.default_rng(1)
    return sp.csr_array(rng.poisson(3 / (1 + np.arange(width)) ** 0.8, (n_rows, width)).astype(float))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
def test_columns_in_their_own_units_are_standardised(form):
    X = RNG.normal([0, 1e6, -3], [1e-3, 50, 1], (500, 3))
    X = np.column_stack([X, RNG.random(500) < 0.1])
    expected = np.column_stack([StandardScaler().fit_transform(X[:, :3]), X[:, 3]])
    assert np.allclose(scaled(form(X)), expected, atol=0.02)


def test_outliers_neither_squash_the_other_values_nor_outweigh_a_row():
    X = RNG.normal(50, 5, (1000, 2))
    X[:30, 0] = -999_999
    X[30, 0] = 1e12
    found = scaled(X)[:, 0]
    assert 0.6 < found[31:].std() < 1
    assert 4 < found[30] < 40
    assert np.array_equal(np.argsort(found, kind="stable"), np.argsort(X[:, 0], kind="stable"))


@pytest.mark.parametrize("form", [dense, sp.csr_array])
def test_counts_of_words_get_tf_idf(form):
    X = word_counts()
    assert np.allclose(scaled(form(X)), TfidfTransformer(sublinear_tf=True).fit_transform(X).toarray())


def test_a_tables_words_get_tf_idf_beside_its_numbers():
    words = [" ".join(RNG.choice(["red", "green", "blue", "tall", "short", "wide"], 5)) for _ in range(60)]
    table = pd.DataFrame({"price": RNG.normal(900, 40, 60), "body": words})
    data = ingest(table, text="body", hash_bits=10)
    scaler = Scaler("auto").fit(data)
    features = encode(scaler, table)
    found = scaler.transform(table).toarray()
    assert np.allclose(found[:, :1], StandardScaler().fit_transform(table[["price"]]), atol=1e-3)
    assert np.allclose(found[:, 1:], TfidfTransformer(sublinear_tf=True).fit_transform(features[:, 1:]).toarray())


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: pd.DataFrame(X).add_prefix("pixel")])
def test_pixels_share_one_factor(form):
    X = load_digits().data
    assert np.allclose(scaled(form(X)), X / 16)


def test_single_cell_counts_are_normalised_and_logged_ones_are_left():
    X = word_counts(100, 300)
    expected = np.log1p(normalize(X, "l1").toarray() * 10_000)
    assert np.allclose(scaled(anndata.AnnData(sp.csr_matrix(X))), expected)
    assert np.allclose(scaled(anndata.AnnData(expected)), expected)
    per_million = normalize(X, "l1") * 1e6
    assert np.allclose(scaled(anndata.AnnData(sp.csr_matrix(per_million))), expected)


SCALED = {
    "standardised": StandardScaler().fit_transform(load_wine().data),
    "from 0 to 1": MinMaxScaler().fit_transform(load_wine().data),
    "embeddings": RNG.normal(0.1, RNG.uniform(0.2, 0.6, 256), (300, 256)),
    "unit length": normalize(RNG.normal(size=(300, 8)) * np.logspace(0, -3, 8)),
    "tf-idf": TfidfTransformer().fit_transform(word_counts()),
    "indicators": word_counts().sign(),
}


@pytest.mark.parametrize("name", SCALED)
def test_rows_that_are_scaled_stay_as_they_are(name):
    assert np.array_equal(scaled(SCALED[name]), dense(SCALED[name]))


def test_many_columns_in_mixed_units_are_standardised():
    X = RNG.normal(size=(300, 200)) * np.logspace(-3, 4, 200)
    assert np.allclose(scaled(X).std(axis=0), 1, atol=0.02)


def test_a_weight_counts_as_so_many_rows():
    X = RNG.lognormal(3, 2, (80, 3))
    weights = RNG.integers(0, 4, 80)
    weighted = Scaler("auto").fit(X, sample_weight=weights)
    assert np.allclose(weighted.transform(X), Scaler("auto").fit(X.repeat(weights, axis=0)).transform(X))


def test_center_is_refused():
    with pytest.raises(InputError, match="center=False has no effect"):
        Scaler("auto", center=False).fit([[1], [2]])
