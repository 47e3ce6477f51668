"""A table's model in onnxruntime, from its raw columns: hashed text, bins and crosses."""

import zlib

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline

from rpdask import LogisticRegression, RandomBins, SamplingSVC, Scaler, encode, export, ingest
from rpdask.encoding.values import canonical
from rpdask.models.onnx.graph import Graph
from rpdask.models.onnx.hashing import hashes_of
from rpdask.models.onnx.tensors import Tensor
from tests.tables import orders


def session_of(model, folder, inputs="auto"):
    export(model, folder / f"{inputs}.onnx", inputs=inputs)
    onnx.checker.check_model(folder / f"{inputs}.onnx")
    return onnxruntime.InferenceSession(folder / f"{inputs}.onnx")


def as_columns(table):
    days = (table.when - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return {
        name: cells.to_numpy(float if cells.dtype.kind in "if" else object)
        for name, cells in table.assign(when=days).items()
    }


def as_entries(X):
    is_stored = np.arange(np.diff(X.indptr).max() + 2) < np.diff(X.indptr)[:, None]
    entries = {"indices": np.zeros(is_stored.shape, np.int64), "values": np.zeros(is_stored.shape, np.float32)}
    entries["indices"][is_stored] = X.indices
    entries["values"][is_stored] = X.data
    return entries


@pytest.mark.parametrize("first", [Scaler("auto"), RandomBins(20, random_state=0)], ids=["scaled", "binned"])
def test_a_table_is_scored_from_its_columns(first, tmp_path):
    table, y, _ = orders(4000)
    model = make_pipeline(first, LogisticRegression(tol=0.01)).fit(table, y + (table["first"] > 1))
    new = orders(500, seed=1)[0]
    new.loc[:4, ["user", "colour"]] = [
        ["", ""],
        ["ünknown 😀", "pink"],
        ["007", "red"],
        ["1e5", "blue"],
        ["x" * 90, ""],
    ]
    new["shop"] = new["shop"].astype(float)
    new.loc[5:9, "shop"] = [-5, 0, 2**40, np.nan, 7001]
    new.loc[10, "when"] = pd.NaT
    new.loc[11:12, "when"] = pd.to_datetime(["1950-06-01", "2100-01-01"])
    new.loc[13, "size"] = 1e9
    session = session_of(model, tmp_path)
    assert [given.name for given in session.get_inputs()] == list(table)
    for rows in new, new[:1]:
        labels, chances = session.run(None, as_columns(rows))
        assert np.allclose(chances, model.predict_proba(rows), atol=1e-5)
        assert np.array_equal(labels, model.predict(rows))
    assert session.run(None, as_columns(new[:0]))[1].shape == (0, 3)


def test_a_binned_matrix_is_scored_from_dense_and_sparse_rows(tmp_path):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.poisson(0.8, (2000, 3)) * 7, np.eye(4)[rng.integers(4, size=2000)]]).astype(np.float32)
    model = make_pipeline(RandomBins(8, random_state=0), LogisticRegression()).fit(X, X[:, 0] > X[:, 1] * X[:, 4])
    for inputs, given_rows in ("dense", {"X": X}), ("sparse", as_entries(sp.csr_array(X))):
        chances = session_of(model, tmp_path, inputs).run(None, given_rows)[1]
        assert np.allclose(chances, model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("last", [LogisticRegression(), SamplingSVC(kernel="rbf")], ids=["linear", "kernel"])
@pytest.mark.slow
def test_words_beside_numbers_are_scaled_alike(last, tmp_path):
    rows = [{"body": f"{word} parcel {word}", "kg": n % 7, "y": word} for n in range(20) for word in ("late", "lost")]
    model = make_pipeline(Scaler("auto"), last).fit(ingest(rows, label="y", text="body", hash_bits=8))
    found = session_of(model, tmp_path, "sparse").run(None, as_entries(encode(model, rows)))[1]
    expected = model.predict_proba(rows)[:, 1] if hasattr(model, "predict_proba") else model.decision_function(rows)
    assert np.allclose(found[:, 1], expected, atol=1e-5)


@pytest.fixture(scope="module")
def hashing():
    graph = Graph()
    hashes = hashes_of(Tensor(graph, graph.column_input("cells", str, "")), are_canonical=True)
    graph.output(hashes.name, "hashes", np.int64, ["rows", 1])
    return onnxruntime.InferenceSession(graph.as_model({}).SerializeToString())


@given(
    st.lists(st.text("0001239+-..eEa", max_size=8) | st.text("aZ é中😀\n\t1", max_size=6).map(str.strip), max_size=30)
)
@example(
    ["-0", "-0.50", ".5", "5.", "1e-3", "12345e12", "1e999", "1e1000", "0e5", "TrUe", "false", "9" * 40, "é", "-.0e0"]
)
def test_the_graphs_hashes_are_those_of_the_canonical_text(hashing, cells):
    (found,) = hashing.run(None, {"cells": np.array(cells, object)})
    assert found[:, 0].tolist() == [zlib.crc32(canonical(cell).encode()) for cell in cells]
