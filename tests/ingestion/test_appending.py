"""No file's rows get into a store twice."""

import os
import shutil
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
def test_an_edited_file_is_refused_by_name(suffix, edit, small_partitions):
    names, options = [f"{name}.{suffix}" for name in "abcd"], {"label": "y"} if suffix in ("csv", "parquet") else {}
    for number, name in enumerate(names):
        WRITERS[suffix](name, X[number::4], y[number::4])
    ingest(names[:2], "store", **options)
    assert len(ingest(names[:3], "store", append=True)) == 450
    for number in 1, 2:  # one that began the store, and one that was appended
        WRITERS[suffix](names[number], *edit(X[number::4], y[number::4]))
        with pytest.raises(InputError, match=rf"{names[number]} has changed.*overwrite=True"):
            ingest([names[number], names[3]], "store", append=True)
    assert len(ingest(names[3], "store", append=True)) == 600


def test_a_file_can_be_added_again_on_purpose():
    WRITERS["npz"]("a.npz", X, y), ingest("a.npz", "store")
    assert len(ingest(ingest("a.npz", "apart"), "store", append=True)) == 1200


@pytest.mark.parametrize("name", ["log.csv", "export.csv"], ids=["in place", "renamed"])
@pytest.mark.parametrize("n_rows", [1, 12, 20_000])
def test_a_file_that_grew_is_refused_however_alike_its_rows_are(name, n_rows):
    few = np.random.default_rng(0).integers(0, 2, (n_rows + 500, 3))
    WRITERS["csv"]("log.csv", few[:n_rows], few[:n_rows, 0]), ingest("log.csv", "store", label="y")
    WRITERS["csv"](name, few, few[:, 0])
    with pytest.raises(InputError, match=f"{name} has changed: it has grown"):
        ingest(name, "store", append=True)


def test_a_file_that_had_only_its_header_may_be_filled():
    WRITERS["csv"]("a.csv", X[:50], y[:50]), WRITERS["csv"]("b.csv", X[:0], y[:0])
    ingest("*.csv", "store", label="y")
    WRITERS["csv"]("b.csv", X[50:], y[50:])
    np.testing.assert_allclose(ingest("*.csv", "store", append=True).X, X)


def test_an_edit_that_keeps_the_size_and_the_time_is_refused():
    Path("a.csv").write_text("x,y\n1,0\n2,1\n")
    ingest("a.csv", "store", label="y")
    written = os.stat("a.csv")
    Path("a.csv").write_text("x,y\n3,0\n2,1\n")
    os.utime("a.csv", ns=(written.st_atime_ns, written.st_mtime_ns))
    with pytest.raises(InputError, match="has changed"):
        ingest("a.csv", "store", append=True)


def test_a_project_that_has_moved_still_knows_its_files():
    os.mkdir("old")
    WRITERS["csv"]("old/a.csv", X, y), ingest("old/a.csv", "old/store", label="y")
    os.rename("old", "new")
    assert len(ingest("new/a.csv", "new/store", append=True)) == 600
    WRITERS["csv"]("new/a.csv", X, 1 - y)
    with pytest.raises(InputError, match="has changed"):
        ingest("new/a.csv", "new/store", append=True)


@pytest.mark.parametrize("first", [True, False], ids=["first append", "later append"])
def test_a_copy_among_the_sources_is_added_once(first):
    WRITERS["csv"]("a.csv", X[:100], y[:100])
    first or ingest("a.csv", "store", label="y")
    WRITERS["csv"]("b.csv", X[100:], y[100:]), shutil.copy("b.csv", "b (1).csv")
    np.testing.assert_allclose(ingest("*.csv", "store", label="y", append=True).X, X)
    with pytest.warns(UserWarning, match="same bytes"):
        assert len(ingest("*.csv", label="y")) == 1100


@pytest.mark.parametrize("place", [shutil.copy, os.symlink])
@pytest.mark.parametrize("given", ["events", "events/day={}"])
def test_equal_bytes_under_a_new_day_are_new_rows(place, given):
    WRITERS["csv"]("part.csv", X, y)
    for day in 1, 2, 2, 1, 3:
        if not os.path.exists(f"events/day={day}"):
            os.makedirs(f"events/day={day}"), place(Path("part.csv").absolute(), f"events/day={day}/part.csv")
        store = ingest(given.format(day), "store", label="y", keep="day", append=True)
    np.testing.assert_array_equal(np.asarray(store.obs["day"], int), np.repeat([1, 2, 3], 600))


def test_a_link_is_the_file_that_it_leads_to():
    for night in 0, 1:
        WRITERS["csv"](f"{night}.csv", X[night::2], y[night::2])
        Path("today.csv").unlink(missing_ok=True), os.symlink(f"{night}.csv", "today.csv")
        ingest("today.csv", "store", label="y", append=True)
    assert len(ingest("*.csv", "store", append=True)) == 600


def test_an_empty_part_is_damage():
    os.mkdir("parts")
    WRITERS["parquet"]("parts/0.parquet", X, y), Path("parts/1.parquet").touch(), Path("parts/_SUCCESS").touch()
    with pytest.raises(InputError, match=r"1\.parquet is empty"):
        ingest("parts", label="y")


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
        WRITERS["npz"](f"{night}.npz", rng.integers(0, n_values, (200, 3)), y[:200])
        assert len(ingest(f"{night}.npz", "store", append=True)) == 200 * night


def test_the_same_features_on_another_day_are_new_rows():
    for day in "Monday", "Tuesday":
        pd.DataFrame(X).add_prefix("x").assign(y=y, day=day).to_csv(f"{day}.csv", index=False)
        store = ingest(f"{day}.csv", "store", label="y", keep="day", append=True)
    assert len(store) == 1200


def test_the_same_file_with_other_labels_is_refused():
    np.save("X.npy", X), np.save("y.npy", y), np.save("other.npy", 1 - y), np.savetxt("same.txt", y, "%d")
    ingest("X.npy", "store", label_file="y.npy")
    for labels in "y.npy", "same.txt":
        assert len(ingest("X.npy", "store", label_file=labels, append=True)) == 600
    with pytest.raises(InputError, match=r"X.npy is in the store already, with other labels.*overwrite=True"):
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
