"""No file's rows get into a store twice."""

import os
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.datasets import dump_svmlight_file

from rpdask import InputError, ingest, open_dataset
from tests.samples import blobs

WRITERS = {
    "csv": lambda path, X, y: pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(path, index=False),
    "parquet": lambda path, X, y: pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(path),
    "npz": lambda path, X, y: np.savez(path, X=X, y=y),
    "svm": lambda path, X, y: dump_svmlight_file(X, y, path),
}
X, y = blobs(600, 5)
EDITS = {
    "labels": lambda X, y: (X, np.where(np.arange(len(y)) % 50, y, 1 - y)),
    "values": lambda X, y: (X + (np.arange(len(y)) % 50 == 0)[:, None], y),
    "fewer rows": lambda X, y: (X[3:], y[3:]),
    "more rows": lambda X, y: (np.vstack([X, X + 1]), np.tile(y, 2)),
    "sorted": lambda X, y: (X[np.argsort(y)], np.sort(y)),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("suffix", WRITERS)
def test_an_edited_file_is_refused_by_name(suffix, edit, small_spans):
    names, options = [f"{name}.{suffix}" for name in "abcd"], {"label": "y"} if suffix in ("csv", "parquet") else {}
    for number, name in enumerate(names):
        WRITERS[suffix](name, X[number::4], y[number::4])
    ingest(names[:2], "store", **options)
    assert len(ingest(names[:3], "store", append=True)) == 450
    for number in 1, 2:  # one that began the store, and one that was appended
        WRITERS[suffix](names[number], *edit(X[number::4], y[number::4]))
        with pytest.raises(InputError, match=rf"{names[number]} has changed.*--overwrite"):
            ingest([names[number], names[3]], "store", append=True)
    assert len(ingest(names[3], "store", append=True)) == 600


def test_an_edited_copy_is_refused_and_can_be_added_on_purpose():
    WRITERS["npz"]("a.npz", X, y), WRITERS["npz"]("copy.npz", X, 1 - y), ingest("a.npz", "store")
    with pytest.raises(InputError, match="a store of their own"):
        ingest("copy.npz", "store", append=True)
    assert len(ingest(ingest("copy.npz", "apart"), "store", append=True)) == 1200


@pytest.mark.parametrize("n_rows", [4, 300])
def test_an_edit_is_noticed_among_few_different_rows(n_rows):
    few = np.random.default_rng(0).integers(0, 2, (n_rows, 3))
    WRITERS["csv"]("a.csv", few, y[:n_rows]), ingest("a.csv", "store", label="y")
    WRITERS["csv"]("a.csv", few, 1 - y[:n_rows])
    with pytest.raises(InputError, match="has changed"):
        ingest("a.csv", "store", append=True)


@pytest.mark.parametrize("n_values", [2, 5, 8, 30])
def test_unrelated_files_are_appended_however_often_their_rows_coincide(n_values):
    rng = np.random.default_rng(n_values)
    for night in range(1, 9):
        WRITERS["npz"]("today.npz", rng.integers(0, n_values, (200, 3)), y[:200])
        assert len(ingest("today.npz", "store", append=True)) == 200 * night


def test_the_same_features_on_another_day_are_new_rows():
    for day in "Monday", "Tuesday":
        pd.DataFrame(X).add_prefix("x").assign(y=y, day=day).to_csv("a.csv", index=False)
        store = ingest("a.csv", "store", label="y", keep="day", append=True)
    assert len(store) == 1200


def test_the_same_file_with_other_labels_is_refused():
    np.save("X.npy", X), np.save("y.npy", y), np.save("other.npy", 1 - y), np.savetxt("same.txt", y, "%d")
    ingest("X.npy", "store", label_file="y.npy")
    for labels in "y.npy", "same.txt":
        assert len(ingest("X.npy", "store", label_file=labels, append=True)) == 600
    with pytest.raises(InputError, match=r"X.npy is in the store already, with other labels.*--overwrite"):
        ingest("X.npy", "store", label_file="other.npy", append=True)


def test_a_label_file_may_grow_with_the_folder():
    os.mkdir("parts")
    for stop in 200, 400, 600:
        np.save(f"parts/{stop}.npy", X[stop - 200 : stop]), np.save("y.npy", y[:stop])
        store = ingest("parts", "store", label_file="y.npy", append=True)
    np.testing.assert_array_equal(np.column_stack([store.X.compute(), store.y.compute()]), np.column_stack([X, y]))


def test_zarr_arrays_with_checksums_are_told_apart():
    for name, rows in ("a.zarr", X), ("b.zarr", X + 1):
        zarr.create_array(name, data=rows, compressors=[zarr.codecs.Crc32cCodec()])
        ingest(name, "store", append=True)
    assert len(ingest("a.zarr", "store", append=True)) == 1200


def test_a_store_of_the_first_release_knows_its_edited_file():
    with tarfile.open(Path(__file__).parents[1] / "formats" / "v1" / "samples.tar.xz") as samples:
        samples.extractall(members=[own for own in samples if own.name.startswith("./dense")], filter="data")
    ingest("dense-second.parquet", "dense.zarr", append=True)
    pd.read_parquet("dense-first.parquet").assign(kind="x").to_parquet("dense-first.parquet")
    with pytest.raises(InputError, match="has changed"):
        ingest("dense-first.parquet", "dense.zarr", append=True)
    assert len(open_dataset("dense.zarr")) == 72
