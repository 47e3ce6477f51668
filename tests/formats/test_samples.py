"""What each release wrote, as ``write_samples.py`` made it then. It opens, predicts alike, updates and appends."""

import json
import lzma
import tarfile
from functools import cache
from io import BytesIO
from pathlib import Path

import anndata
import fsspec
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from rpdask import InputError, encode, ingest, load, open_dataset, save
from rpdask.estimators.pipelines import first_model
from tests.formats.write_samples import STORES, frame_and_labels, outputs_of, python_models
from tests.models.reader import term_buckets
from tests.samples import dense

ARCHIVES = sorted(Path(__file__).parent.glob("v*/samples.tar.xz"))
# These two give float32 rows. The last bit of NumPy's float32 logarithm differs between AVX2 and AVX-512.
TOLERANCES = {"float32": 1e-4, "halves": 1e-6}
pytestmark = pytest.mark.filterwarnings("ignore:.*(have no label|looks like an id|Transforming to str index)")


@cache
def decompressed(archive):
    return lzma.decompress(archive.read_bytes())


def expected_in(archive):
    with tarfile.open(fileobj=BytesIO(decompressed(archive))) as opened:
        return json.load(opened.extractfile("./expected.json"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.parent.name)
def archive(request):
    return request.param


@pytest.fixture
def unpack(archive, tmp_path, monkeypatch):
    """Puts the samples whose names begin so in the current folder."""
    monkeypatch.chdir(tmp_path)

    def unpack(*names):
        with tarfile.open(fileobj=BytesIO(decompressed(archive))) as opened:
            members = [own for own in opened if own.name.removeprefix("./").startswith(names)]
            opened.extractall(members=members, filter="data")

    return unpack


def rows_of(*files):
    frame = pd.concat(map(pd.read_parquet, files))
    return frame.drop(columns="kind"), frame["kind"]


@pytest.mark.parametrize(
    ("archive", "name", "expected"),
    [
        pytest.param(archive, name, expected, id=f"{archive.parent.name}-{name}")
        for archive in ARCHIVES
        for name, expected in expected_in(archive).items()
    ],
)
def test_a_model_gives_what_it_gave_also_when_saved_again(name, expected, unpack):
    unpack(f"{name}.model", store := f"{expected['store']}-second.zarr")
    save(load(f"{name}.model"), "again")
    tolerance = TOLERANCES.get(expected["store"], 1e-7)
    for path in f"{name}.model", "again":
        found = outputs_of(load(path), open_dataset(store))
        assert found.pop("predict", None) == expected["outputs"].get("predict")
        assert found.keys() == expected["outputs"].keys() - {"predict"}
        for method, values in found.items():
            np.testing.assert_allclose(values, expected["outputs"][method], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("pipeline", "dense-second.parquet"),
        ("sparse-pipeline", "sparse-second.svm"),
        ("table-pipeline", "table-second.csv"),
    ],
)
def test_a_model_reads_a_second_file_as_it_did(name, file, archive, unpack, rpdask):
    unpack(f"{name}.model", file)
    rpdask(f"predict {name}.model {file} out.csv --probability")
    expected, written = expected_in(archive)[name]["outputs"], pd.read_csv("out.csv")
    assert written["prediction"].tolist() == expected["predict"]
    np.testing.assert_allclose(written.filter(like="prob_"), expected["predict_proba"], atol=1e-7)


@pytest.mark.parametrize("name", ["fld", "fld-shrunk", "fld-projected", "fld-averaged", "fld-features"])
def test_an_updated_fld_is_that_of_all_the_rows(name, unpack, rpdask):
    unpack(f"{name}.model", "dense-")
    rpdask(f"fit dense-second.parquet new --update {name}.model")
    X, y = rows_of("dense-first.parquet", "dense-second.parquet")
    fresh = clone(old := load(f"{name}.model"))
    if name == "fld-features":
        fresh.set_params(projection__gamma=old.projection_.gamma_)
    np.testing.assert_allclose(load("new").predict_proba(X), fresh.fit(X, y).predict_proba(X), atol=1e-6)


def test_an_updated_fld_is_scikit_learns(unpack):
    unpack("fld-shrunk.model", "dense-")
    X, y = rows_of("dense-first.parquet", "dense-second.parquet")
    updated = load("fld-shrunk.model").partial_fit(X[48:], y[48:])
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(X, y)
    np.testing.assert_allclose(updated.predict_proba(X), peer.predict_proba(X), atol=1e-9)


@pytest.mark.slow
def test_an_fld_of_a_table_is_updated_from_a_second_table(unpack, rpdask):
    unpack("table")
    rpdask("fit table-second.csv new --update table-fld.model")
    both = ingest("table-second.csv", "table.zarr", append=True)
    old = load("table-fld.model")
    X = both.align(old).X.compute()  # with the first table's means in the gaps
    y = both.y.compute()
    fresh = clone(old).fit(X[~np.ma.getmaskarray(y)], np.ma.compressed(y))
    np.testing.assert_allclose(load("new").predict_proba(both), fresh.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("name", ["svm", "svm-projected", "svm-rbf"])
def test_an_svm_starts_from_the_old_one_and_ends_at_the_optimum(name, unpack, rpdask):
    unpack(f"{name}.model", "dense")
    ingest("dense-second.parquet", "dense.zarr", append=True)
    rpdask(f"fit dense.zarr new --update {name}.model --tol 1e-9")
    X, y = rows_of("dense-first.parquet", "dense-second.parquet")
    fresh = clone(load(f"{name}.model")).set_params(tol=1e-9).fit(X, y)
    np.testing.assert_allclose(load("new").decision_function(X), fresh.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("name", ["dense", "float32", "sparse", "table"])
def test_a_store_takes_new_rows_and_skips_its_own_file(name, unpack):
    unpack(name)
    suffix, options = STORES[name]
    old, second = (open_dataset(f"{name}{part}.zarr") for part in ("", "-second"))
    X, y = dense(old.X), np.ma.concatenate([old.y.compute(), second.y.compute()])
    both = ingest([f"{name}-first{suffix}", f"{name}-second{suffix}"], f"{name}.zarr", append=True, **options)
    assert both.y.compute().tolist() == y.tolist()
    np.testing.assert_array_equal(dense(both.X)[: len(X)], X)
    if name != "table":  # whose columns are laid out anew in each store
        np.testing.assert_array_equal(dense(both.X)[len(X) :], dense(second.X))
    assert anndata.read_zarr(f"{name}.zarr").shape == both.shape


def test_a_tables_columns_keep_their_meaning(unpack):
    unpack("table")
    store = ingest("table-second.csv", "table.zarr", append=True)
    first = pd.read_csv("table-first.csv")
    frame = pd.concat([first, pd.read_csv("table-second.csv")], ignore_index=True)
    features = pd.DataFrame(dense(store.X), columns=store.feature_names)
    np.testing.assert_allclose(features["size"], frame["size"].fillna(first["size"].mean()))
    np.testing.assert_array_equal(features["day"], frame["day"].to_numpy("datetime64[D]").astype(float))
    np.testing.assert_array_equal(features["member"], frame["member"])
    np.testing.assert_array_equal(features["colour=grün"], frame["colour"] == "grün")
    buckets = features.filter(like="device#").idxmax(axis=1)
    assert (buckets.groupby(frame["device"]).nunique() == 1).all()
    assert buckets.nunique() > 250
    np.testing.assert_array_equal(store.row_ids, frame["name"])
    np.testing.assert_array_equal(store.obs["site"], frame["site"])
    np.testing.assert_array_equal(np.asarray(store.obs["batch/no"], int), frame["batch/no"])


def test_projected_rows_take_more_of_the_same_projection(unpack, rpdask):
    unpack("projected", "dense-second.zarr")
    rpdask("project dense-second.zarr new --k 4")
    np.testing.assert_allclose(
        ingest("new", "projected.zarr", append=True).X[48:], open_dataset("projected-second.zarr").X
    )


@pytest.mark.parametrize("place", ["s3", "folder"])
@pytest.mark.slow
def test_the_layout_of_object_stores_opens_and_takes_new_rows(place, unpack, request):
    unpack("objects", "dense-")
    root = "."
    if place == "s3":
        request.getfixturevalue("s3")
        fsspec.filesystem("s3", skip_instance_cache=True).put("./", root := "s3://bucket", recursive=True)
    X, y = rows_of("dense-first.parquet", "dense-second.parquet")
    both = ingest("dense-second.parquet", f"{root}/objects.zarr", append=True)
    np.testing.assert_array_equal(both.X, X)
    assert load(f"{root}/objects.model").score(both) == np.mean(load(f"{root}/objects.model").predict(X) == y) > 0.8


@pytest.mark.parametrize("name", python_models())
def test_a_model_made_in_python_keeps_its_form_also_when_saved_again(name, archive, tmp_path):
    with tarfile.open(archive.with_name("python.tar.xz")) as opened:
        opened.extractall(tmp_path, filter="data")
    X, made = frame_and_labels()[0], python_models()[name]
    save(load(tmp_path / name), tmp_path / "again")
    for model in load(tmp_path / name), load(tmp_path / "again"):
        np.testing.assert_allclose(model.decision_function(X), np.load(tmp_path / f"{name}.npy"), atol=1e-9)
        with pytest.raises(ValueError, match="same order"):
            model.predict(X.iloc[:, ::-1])
        if name == "odd-settings":
            assert model.get_params() == made.get_params() | {"random_state": None}
        else:
            assert repr(model) == repr(made)
        if name == "frames":
            assert model.transform(X).columns.tolist() == ["kernelfld0", "kernelfld1"]
            assert model[-1].feature_names_in_.tolist() == list("abcdef")
    if name == "odd-settings":
        old = load(tmp_path / name)
        assert (old.threshold_, old._purpose) == (0.3, "nightly")
        np.testing.assert_allclose(old.scaler.transform(X), X / X.abs().max())


@pytest.mark.parametrize("archive", ARCHIVES[1:2], ids=["v2"])
def test_a_model_sees_the_words_that_it_was_trained_on(unpack):
    unpack("text-tags.model")
    model = load("text-tags.model")
    (column,) = first_model(model).schema.columns
    text = "Die Straße nach ΟΔΟΣ 🇸🇪 \u2764\ufe0f"
    expected = sorted(set(term_buckets(text, column.ngrams, column.width, canonical=False)))
    (frame := pd.DataFrame({column.name: [text]})).to_parquet("t")
    for rows in [text], frame, "t":
        assert encode(model, rows).indices.tolist() == expected
    with pytest.raises(InputError, match="Give the file itself"):
        model.predict(ingest(frame, text=column.name, ngrams=column.ngrams))
    plain = frame.assign(**{column.name: "Un café"})
    stored = ingest(plain, text=column.name, ngrams=column.ngrams)
    np.testing.assert_allclose(model.decision_function(stored), model.decision_function(plain), rtol=1e-6)
