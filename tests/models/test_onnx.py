"""Exported models predict in onnxruntime as they do here."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from rpdask import (
    PCA,
    CompressiveFLD,
    InputError,
    KernelFLD,
    LogisticRegression,
    RandomFeatures,
    RandomProjection,
    SamplingSVC,
    Scaler,
    encode,
    export,
    fit_and_validate,
    load,
)
from rpdask.models.onnx import graph
from rpdask.transforms.projections import PROJECTIONS
from tests.samples import blobs, dense, tagged, texts

X, Y = blobs(240, 12, 4, separation=3)
X = np.maximum(np.rint(3 * X), 0).astype(np.float32).astype(float)  # counts, of which half are zero
X[7] = 0
MAPS = [
    *(Scaler(kind) for kind in ("standard", "maxabs", "l2", "tfidf", "lognorm", "log")),
    Scaler(center=False),
    *(RandomProjection(5, kind=kind) for kind in PROJECTIONS),
    PCA(5),
    *(RandomFeatures(width, kind=kind) for kind in ("fourier", "fastfood", "sparse") for width in (40, 41)),
    *(RandomFeatures(40, kernel=kernel) for kernel in ("laplacian", "matern")),
    *(RandomFeatures(width, kernel="poly", kind="tensorsketch", coef0=1) for width in (64, 50)),
    *(RandomFeatures(100, kernel="poly", kind="exact", degree=2, coef0=own) for own in (0, 2)),
    make_pipeline(Scaler("lognorm"), Scaler(), RandomProjection(6), RandomFeatures(20)),
]
CLASSIFIERS = [
    SamplingSVC(0.1),
    SamplingSVC(0.1, probability=True),
    LogisticRegression(0.1, projection=RandomFeatures(30)),
    CompressiveFLD(4, n_projections=3),
    make_pipeline(Scaler("tfidf"), RandomProjection(6), RandomProjection(4), LogisticRegression()),
    make_pipeline(CompressiveFLD(), SamplingSVC()),
    make_pipeline(PCA(6), LogisticRegression(n_components=4, projection="pca")),
    *(SamplingSVC(kernel=kernel, coef0=1) for kernel in ("rbf", "laplacian", "poly")),
    SamplingSVC(kernel="rbf", n_components=5, probability=True),
    KernelFLD(20),
    KernelFLD(20, kernel="linear"),
]


def padded(matrix):
    entries = sp.csr_array(matrix)
    filled = np.arange(np.diff(entries.indptr).max()) < np.diff(entries.indptr)[:, None]
    indices, values = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, np.float32)
    indices[filled], values[filled] = entries.indices, entries.data
    return {"indices": indices, "values": values}


def session(path):
    onnx.checker.check_model(path, full_check=True)
    names = [node.name for node in onnx.load(path).graph.node]
    assert len(set(names) - {""}) == len(names)
    opened = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert {len(output) for output in opened.run(None, empty_batch(opened))} == {0}
    return opened


def empty_batch(opened):
    types = {"tensor(float)": np.float32, "tensor(double)": float, "tensor(int64)": np.int64, "tensor(string)": object}
    return {
        given.name: np.empty([0, *(3 if size == "entries" else size for size in given.shape[1:])], types[given.type])
        for given in opened.get_inputs()
    }


@pytest.fixture
def run(tmp_path):
    def outputs(model, X, inputs="dense"):
        export(model, tmp_path / "model.onnx", inputs=inputs, overwrite=True)
        return session(tmp_path / "model.onnx").run(
            None, padded(X) if inputs == "sparse" else {"X": dense(X).astype("f4")}
        )

    return outputs


def check(model, X, label, matrix):
    np.testing.assert_array_equal(label.astype(str), model.predict(X).astype(str))
    expected = model.predict_proba(X) if hasattr(model, "predict_proba") else model.decision_function(X)
    np.testing.assert_allclose(matrix, np.outer(expected, [-1, 1]) if expected.ndim == 1 else expected, 1e-4, 1e-4)


@pytest.mark.parametrize("model", MAPS, ids=repr)
def test_maps(model, run, monkeypatch):
    monkeypatch.setattr(graph, "_ALWAYS_DENSE", 0)
    expected = (model := clone(model)).fit_transform(X)
    for inputs in "dense", "sparse":
        np.testing.assert_allclose(run(model, X, inputs)[0], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
@pytest.mark.parametrize(
    ("form", "y"), [(np.asarray, np.array(list("aébc"))[Y]), (sp.csr_array, Y < 3)], ids=["four", "two"]
)
def test_classifiers(model, form, y, run):
    model = clone(model).fit(form(X), y)
    for inputs in "dense", "sparse":
        check(model, X, *run(model, X, inputs))


def test_a_precomputed_kernel_and_rows_far_from_zero(run):
    check(model := SamplingSVC(kernel="precomputed").fit(K := X @ X.T, Y), K, *run(model, K))
    for model in SamplingSVC(kernel="rbf"), LogisticRegression():
        check(model.fit(far := X + 2**23, Y), far, *run(model, far))


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (Y // 3, {"threshold": 0.001}),
        (Y, {"reject": 0.2}),
        (Y // 3, {"reject": 0.2, "threshold": "f1"}),
        (tagged(240)[1], {"threshold": "f1"}),
    ],
)
def test_decisions(y, settings, run):
    plain = (model := SamplingSVC(0.1, probability=True)).fit(X, y).predict(X)
    fit_and_validate(model, X, y, **settings)
    assert (model.predict(X) != plain).any()
    check(model, X, *run(model, X))


@pytest.mark.slow
def test_a_wide_model_takes_indices_and_values_and_stays_small(tmp_path):
    (X, y), path = texts(200, 2**16, 3), tmp_path / "model.onnx"
    for model in LogisticRegression(), SamplingSVC(kernel="rbf"), SamplingSVC(kernel="rbf", n_components=512):
        assert list(export(model.fit(X, y), path, overwrite=True)["inputs"]) == ["indices", "values"]
        assert path.stat().st_size < 100 * X.shape[1]
        check(model, X, *session(path).run(None, padded(X)))


@pytest.mark.parametrize("n_towns", [5, 250])
def test_a_table_by_its_columns(n_towns, rpdask):
    rng, n = np.random.default_rng(0), 2400
    frame = pd.DataFrame({"label": rng.normal(size=n), "town": [f"Zürich {own % n_towns}" for own in range(n)]})
    frame = frame.assign(
        day=pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(90, size=n), "D"),
        vector=list(rng.normal(size=(n, 3))),
    )
    frame.assign(y=np.where(frame["label"] + rng.normal(size=n) > 0, "up", "down")).to_parquet("rows.parquet")
    rpdask("fit rows.parquet model --label y --scale standard --method logistic --threshold 0.4")
    assert "string[rows]" in rpdask("export model model.onnx")
    frame.loc[:9, "label"], frame.loc[5:14, "town"], frame.loc[20:29, "town"] = np.nan, "", "Oslo"
    feed = {
        "label": frame["label"].to_numpy(),
        "town": frame["town"].to_numpy(object),
        "vector": np.stack(frame["vector"]),
    }
    feed["day"] = ((frame["day"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    check(load("model"), frame, *(served := session("model.onnx")).run(None, feed))
    assert json.loads(served.get_modelmeta().custom_metadata_map["classes"]) == ["down", "up"]


@pytest.mark.slow
def test_a_column_of_words_is_named_and_the_advice_works(rpdask):
    frame = pd.DataFrame({"y": Y, "x": X[:, 0], "note": [f"It is number {own} again" for own in Y]})
    frame.to_csv("rows.csv", index=False)
    rpdask("fit rows.csv model --label y --text note --scale maxabs")
    assert "'note' holds words, hashed" in rpdask("export model model.onnx", status=2)
    rpdask("export model model.onnx --inputs features")
    features = encode(model := load("model"), frame)
    check(model, frame, *session("model.onnx").run(None, padded(features)))


def test_what_cannot_be_written_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="Python function"):
        export(SamplingSVC(kernel=lambda a, b: a @ b.T).fit(X, Y), tmp_path / "model.onnx")
    with pytest.raises(InputError, match="2 GB"):
        export(
            RandomProjection(4096, kind="gaussian").fit(sp.eye_array(2, 2**20, format="csr")), tmp_path / "model.onnx"
        )
    assert not list(tmp_path.iterdir())
