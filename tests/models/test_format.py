"""The model format is what its page says."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from rpdask import (
    CompressiveFLD,
    InputError,
    LogisticRegression,
    RandomBins,
    RandomProjection,
    SamplingSVC,
    Scaler,
    fit_and_validate,
    ingest,
    load,
    open_dataset,
    save,
)
from rpdask.models import model as linear
from rpdask.models.io import PARTS, STEPS, field_names, read_model, write_model
from rpdask.native.random import normals, stream, words
from rpdask.store.manifest import FORMAT_VERSIONS
from tests.formats.write_samples import MODELS
from tests.models import reader
from tests.samples import blobs
from tests.tables import orders

PAGE = (Path(__file__).parents[2] / "docs" / "model-format.md").read_text()
X, codes = blobs(60, 6, 3, separation=3)
y = np.array(["x", "ü", "z"])[codes]
COUNTS = np.rint(np.abs(X)) * (np.arange(60) > 0)[:, None]
ROWS = {"dense": (X, y), "float32": (X, codes > 1), "gram": (X @ X.T, codes), "sparse": (COUNTS, codes)}
CASES = {name: (model, *ROWS[store]) for store in ROWS for name, model in MODELS[store].items()}
CASES["logs"] = make_pipeline(Scaler("log"), SamplingSVC()), np.column_stack([X, X[:, 0] > 0]), y
CASES["wide srht"] = RandomProjection(2, kind="srht", random_state=5), X @ X.T, y
CASES["discriminant first"] = make_pipeline(CompressiveFLD(4, random_state=5), Scaler(), SamplingSVC()), X, y


@pytest.mark.parametrize("name", CASES)
def test_a_reader_written_from_the_page_gives_what_the_model_gives(name, tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_STORED_WEIGHTS", 0)  # as for wide rows, whose projections stay steps
    model, rows, labels = CASES[name]
    save(model := clone(model).fit(sp.csr_array(rows) if rows is COUNTS else rows, labels), tmp_path / "model")
    found = reader.read(tmp_path / "model")
    if not found["head"]:
        np.testing.assert_allclose(reader.mapped(found["steps"], rows), model.transform(rows), atol=1e-4)
        return
    scores, predictions, probabilities = reader.classify(found, rows)
    np.testing.assert_allclose(np.squeeze(scores), model.decision_function(rows), rtol=1e-4, atol=1e-3)
    assert predictions.tolist() == model.predict(rows).tolist()
    assert (probabilities is not None) == hasattr(model, "predict_proba")
    if probabilities is not None:
        np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("labels", "settings"),
    [(codes > 1, {"threshold": 0.01}), (y, {"reject": 0.3}), (codes[:, None] > [0, 1], {"threshold": 0.9})],
)
def test_the_reader_decides_as_the_model_does(labels, settings, tmp_path):
    fit_and_validate(model := SamplingSVC(probability=True), X, labels, folds=3, **settings)
    save(model, tmp_path / "model")
    _, predictions, probabilities = reader.classify(reader.read(tmp_path / "model"), X)
    assert predictions.tolist() == model.predict(X).tolist() != clone(model).fit(X, labels).predict(X).tolist()
    np.testing.assert_allclose(probabilities, model.predict_proba(X))


@pytest.mark.parametrize("step", [Scaler("auto"), RandomBins(5, random_state=0)], ids=["scaled", "binned"])
def test_the_reader_scores_a_tables_features(step, tmp_path):
    table, labels, _ = orders(600)
    table = table.assign(y=labels, note=table.colour + " " + table.user, noise=table.noise**5)
    data = ingest(table, label="y", text="note", hash_bits=8)
    save(model := make_pipeline(step, LogisticRegression(random_state=0)).fit(data), tmp_path / "model")
    scores, _, _ = reader.classify(reader.read(tmp_path / "model"), data.X.compute().todense())
    np.testing.assert_allclose(scores[:, 0], model.decision_function(data), atol=1e-4)


def in_a_new_process(code, *arguments):
    return json.loads(subprocess.check_output([sys.executable, "-c", code, *arguments], cwd=Path(__file__).parents[2]))


def test_zarr_and_numpy_are_enough_to_score_a_linear_model(tmp_path):
    model = make_pipeline(Scaler(), SamplingSVC(n_components=4)).fit(X, y)
    save(model, tmp_path / "model")
    code = """
import json, sys
sys.modules.update(dict.fromkeys(["rpdask", "scipy", "sklearn", "dask", "numba"]))  # importing one now fails
import numpy as np
from tests.models import reader
print(json.dumps(reader.classify(reader.read(sys.argv[1]), np.array(json.loads(sys.argv[2])))[0].tolist()))
"""
    scores = in_a_new_process(code, tmp_path / "model", json.dumps(X.tolist()))
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-12)


def test_predicting_rows_in_memory_does_not_import_dask(tmp_path):
    frame = pd.DataFrame(X).add_prefix("x")
    frame.assign(y=y).to_parquet(tmp_path / "file")
    store, names = ingest(tmp_path / "file", tmp_path / "store", label="y"), ["pipeline", "svm-rbf", "kfld-gram", "fld"]
    for name in names:
        save(clone(MODELS["dense"][name]).fit(store), tmp_path / name)
    code = """
import json, sys
import numpy as np, pandas as pd, rpdask, scipy.sparse as sp
X = np.random.default_rng(0).normal(size=(200_000, 6))  # more than one span, so that threads are used
for path in sys.argv[1:]:
    model = rpdask.load(path)
    for rows in X, X[:1].tolist(), sp.csr_array(X[:9]), pd.DataFrame(X[:9]).add_prefix("x").iloc[:, ::-1]:
        assert len(model.predict(rows)) == len(model.decision_function(rows)) == np.shape(rows)[0]
print(json.dumps([name for name in sys.modules if name.split(".")[0] in ("dask", "distributed")]))
"""
    assert in_a_new_process(code, *(tmp_path / name for name in names)) == []


def test_the_page_names_every_kind_with_its_fields():
    described = {}
    for kinds, fields in re.findall(r"(?m)^\| (`[\w`, ]+`) \| (`[\w`, ]+`) \| .* \|$", PAGE):
        described |= dict.fromkeys(re.findall(r"\w+", kinds), re.findall(r"\w+", fields))
    assert described == {name: field_names(kind) for name, kind in STEPS.items()}
    assert [name for kind in PARTS.values() for name in field_names(kind) if f"`{name}`" not in PAGE] == []


def test_what_only_updating_needs_may_be_left_out(tmp_path):
    save(model := CompressiveFLD(4, n_projections=2).fit(X, y), tmp_path / "whole")
    saved = read_model(tmp_path / "whole")
    bare = [replace(record, fitted=replace(record.fitted, updating=None)) for record in saved.records]
    write_model(saved._replace(records=bare), tmp_path / "bare", overwrite=False)
    left_out = {own.name for own in (tmp_path / "whole").iterdir()} - {
        own.name for own in (tmp_path / "bare").iterdir()
    }
    assert {name.partition(".")[0] for name in left_out} == {"updating"}
    np.testing.assert_array_equal(load(tmp_path / "bare").predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match="cannot be updated"):
        load(tmp_path / "bare").partial_fit(X, y)


@pytest.mark.parametrize(("newer", "other"), [("model", "store"), ("store", "model")])
def test_a_newer_version_of_one_kind_is_refused_and_leaves_the_other_alone(newer, other, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setitem(FORMAT_VERSIONS, newer, version := FORMAT_VERSIONS[newer] + 1)
        save(CompressiveFLD().fit(ingest(X, tmp_path / "store", y=y)), tmp_path / "model")
    openers = {"model": load, "store": open_dataset}
    with pytest.raises(InputError, match=f"format version {version}, from a newer rpdask. Upgrade"):
        openers[newer](tmp_path / newer)
    assert openers[other](tmp_path / other) is not None


def test_an_unknown_kind_of_step_is_refused(tmp_path, monkeypatch):
    save(Scaler().fit(X), tmp_path / "model")
    monkeypatch.delitem(STEPS, "scale_columns")
    with pytest.raises(InputError, match=r"does not know.*scale_columns.*Upgrade"):
        load(tmp_path / "model")


def test_the_pages_examples_are_true(tmp_path):
    own = stream(5, "gaussian")
    for value in own, words(own, 4)[3], f"{normals(own, np.arange(4), 4)[3, 1]:.5f}":
        assert re.search(rf"\sis\s{value}\b", PAGE)
    save(SamplingSVC().fit(X[:, :5], y), tmp_path / "model")
    shown = json.loads(re.search(r"(?s)```json(.*?)```", PAGE)[1])
    assert shown.items() <= json.loads((tmp_path / "model" / "zarr.json").read_text())["attributes"]["rpdask"].items()
