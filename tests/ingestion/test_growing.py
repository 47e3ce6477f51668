"""An append costs what it adds, and disturbs no reader."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from rpdask import InputError, ingest, open_dataset
from rpdask.store import provenance, reader, writer
from rpdask.store.manifest import open_archive, with_inserted
from tests.samples import DAMAGE, blobs, dense
from tests.servers import interfere

pytestmark = pytest.mark.filterwarnings("ignore:Transforming to str index")
X, y = blobs(333, 5, 3)
X[np.abs(X) < 0.5] = 0
FORMS = {"dense": np.asarray, "csr": sp.csr_array}


def contents(store):
    return dense(store.X).tolist(), store.y.compute().tolist(), {k: v.compute().tolist() for k, v in store.obs.items()}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_full_chunks_are_neither_read_nor_written(form, tmp_path, small_chunks):
    ingest(form(X), store := tmp_path / "store", y=y)
    arrays = {file.parent for file in store.rglob("c.*") if "var" not in file.parts}
    full = [file for own in arrays for file in sorted(own.glob("c.*"), key=lambda f: int(f.name.split(".")[1]))[:-1]]
    hidden = {file: file.read_bytes() for file in full}
    for file in full:
        file.write_bytes(b"")
    for stop in 1, 2, 100:
        ingest(form(X[:stop]), store, y=y[:stop] + stop, append=True)
    for file, content in hidden.items():
        assert not file.read_bytes()
        file.write_bytes(content)
    table = anndata.read_zarr(store)
    np.testing.assert_array_equal(dense(table.X), np.vstack([X, X[:1], X[:2], X[:100]]))
    assert table.obs["label"].tolist() == [*y, *y[:1] + 1, *y[:2] + 2, *y[:100] + 100]
    assert contents(open_dataset(store))[:2] == (dense(table.X).tolist(), table.obs["label"].tolist())


@pytest.mark.slow
def test_an_append_on_s3_makes_as_many_requests_whatever_the_store_holds(s3, small_chunks):
    requests, counts = [], []
    interfere(s3, lambda *request: requests.append(request))
    for n_rows in 64, 320:
        ingest(X[:n_rows], f"s3://bucket/{n_rows}", y=y[:n_rows])
        requests.clear()
        ingest(X[:20], f"s3://bucket/{n_rows}", y=y[:20], append=True)
        counts.append(len(requests))
    assert counts[0] == counts[1]


def test_files_that_the_store_holds_are_not_read_again(tmp_path, monkeypatch):
    (raw := tmp_path / "raw").mkdir()
    read, sums_of = [], provenance._sums_of
    monkeypatch.setattr(provenance, "_sums_of", lambda own: read.append(own.file.name) or sums_of(own))
    for day in range(3):
        np.savez(raw / f"{day}.npz", X=X[100 * day :][:100], y=y[:100])
        store = ingest(raw, tmp_path / "store", append=True)
    assert (len(store), read) == (300, ["0.npz", "1.npz", "2.npz"])
    np.savez(raw / "1.npz", X=X[100:200], y=y[1:101])
    with pytest.raises(InputError, match=r"1\.npz has changed"):
        ingest(raw, tmp_path / "store", append=True)


def frame(levels, n_columns=1, day=1):
    words = {f"w{j}": np.resize(levels, 90) for j in range(n_columns)}
    return {"source": pd.DataFrame({"a": X[:90, 0], **words, "day": day, "y": y[:90]}), "label": "y", "keep": "day"}


def rows(values, labels=y):
    return {"source": values, "y": labels}


GROWTH = {
    "dense": [rows(X), rows(X + 1), rows(X[:1], [7])],
    "sparse": [rows(sp.csr_array(X)), rows(X)],
    "wider type": [rows(X.astype(np.int8)), rows(X.astype(np.float16)), rows(X)],
    "named classes": [rows(X), rows(X[:1], ["other"])],
    "new levels": [frame(list("bd")), frame(list("ac")), frame(list("b"), day=1.5), frame(list("ez"))],
    "sparse levels": [frame(list("bdfhjl"), 90), frame(list("abcm"), 90)],
}


@pytest.mark.parametrize(
    ("root", "growth"),
    [
        *(("folder", name) for name in GROWTH),
        *((root, "new levels") for root in ("memory", "ftp")),
        ("s3", "wider type"),
    ],
    indirect=["root"],
)
@pytest.mark.every(4)
def test_a_reader_goes_on_reading_its_version(root, growth):
    versions = []
    for addition in GROWTH[growth]:
        store = ingest(store=f"{root}/store", append=True, **addition)
        versions.append((store, contents(store), store.X.dtype))
    for cached in True, False:  # as on the driver, and on a new worker
        cached or reader._reopen.cache_clear()
        for store, expected, dtype in versions:
            assert (contents(store), store.X.compute().dtype) == (expected, dtype)


def test_entries_that_were_read_ahead_outlive_an_append_that_inserts_columns(tmp_path, small_chunks):
    before, after = GROWTH["sparse levels"]
    expected = dense(ingest(store=tmp_path / "store", **before).X)
    blocks = reader.Store.of(open_archive(tmp_path / "store", "store")).blocks(0, 90, small=True)
    first = next(blocks)
    ingest(store=tmp_path / "store", append=True, **after)
    np.testing.assert_array_equal(sp.vstack([first, *blocks]).toarray(), expected)


def test_a_reader_that_could_not_tell_its_rows_any_more_is_told_so(tmp_path):
    old = ingest(store=tmp_path / "store", **frame(list("ab")))
    many = pd.DataFrame({"a": 1.0, "w0": [f"v{n}" for n in range(300)] * 2, "day": 2, "y": 0})
    ingest(many, tmp_path / "store", append=True)
    with pytest.raises(InputError, match="Open it again"):
        old.X.compute()


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("compression", ["auto", "none"])
def test_a_damaged_last_chunk_is_not_taken_for_one_that_was_filled_up(tmp_path, small_chunks, damage, compression):
    store = ingest(X[:20], tmp_path / "store", compression=compression)
    damage(last := tmp_path / "store/X/c.1.0", Path(last.parent, "c.0.0"))
    with pytest.raises(InputError, match=str(last)):
        store[np.array([19])].X.compute()
    with pytest.raises(InputError, match=str(last)):
        ingest(X, tmp_path / "store", append=True)


@pytest.mark.parametrize(("cell", "expected"), [("2", [1, 2]), ("2.5", [1, 2.5]), ("", [1, np.nan]), ("x", ["1", "x"])])
def test_kept_numbers_stay_numbers_when_a_csv_file_is_appended(tmp_path, cell, expected):
    ingest(pd.DataFrame({"a": [0.5], "day": [1]}), tmp_path / "store", keep="day")
    (tmp_path / "more.csv").write_text(f"a,day\n1.5,{cell}\n")
    found = ingest(tmp_path / "more.csv", tmp_path / "store", append=True).obs["day"].compute()
    np.testing.assert_array_equal(found, np.array(expected, object if cell == "x" else None), strict=True)


@pytest.mark.parametrize("n_columns", [2, 200], ids=["dense", "sparse"])
@pytest.mark.parametrize("compression", ["auto", "none"])
@pytest.mark.every(4)
def test_a_new_category_rewrites_no_old_row(tmp_path, monkeypatch, n_columns, compression):
    monkeypatch.setattr(writer, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(writer, "_PER_ENTRY_CHUNK", 4096)
    rng, store, tables = np.random.default_rng(0), tmp_path / "store", []
    for n_rows, levels in (70, "bdf"), (41, "ab"), (3, "c"), (50, "dz"), (64, "eghijklmnopq"), (9, "b"):
        words = {f"w{j}": np.resize(list(levels), n_rows)[rng.permutation(n_rows)] for j in range(n_columns)}
        tables.append(pd.DataFrame({**words, "a": np.where(rng.random(n_rows) < 0.2, np.nan, rng.random(n_rows))}))
        chunks = [(file, int(file.name.split(".")[1])) for file in (*store.glob("X/c.*"), *store.glob("X/indices/c.*"))]
        last = max((index for _, index in chunks), default=0)
        full = {file: file.stat().st_ino for file, index in chunks if index < last}
        grown = ingest(tables[-1], store, append=True, compression=compression)
        assert {file: file.stat().st_ino for file in full} == full
        expected = pd.get_dummies(pd.concat(tables), prefix_sep="=").astype(float)
        rows = dense(grown.X)
        np.testing.assert_allclose(rows, expected.fillna(tables[0]["a"].mean())[grown.feature_names])
        table = anndata.read_zarr(store)
        np.testing.assert_array_equal(dense(table.X), expected[table.var_names])
    assert len(full) > 10
    assert list(grown.feature_names) == list(ingest(pd.concat(tables, ignore_index=True)).feature_names)
    if n_columns == 200:
        assert all(block.has_canonical_format for block in reader.Store.of(open_archive(store)).blocks(0, len(grown)))


@given(st.integers(0, 2**32), st.integers(1, 5000), st.lists(st.integers(0, 30), max_size=4))
def test_features_find_their_places_after_any_insertions(seed, width, counts):
    rng, order = np.random.default_rng(seed), None
    features = stored = list(range(width))  # names, in the order of the features and in that of the store
    for count in counts:
        inserted = np.sort(rng.choice(len(features) + count, count, replace=False)).tolist()
        order, features = with_inserted(order, len(features), inserted), list(features)
        for place in inserted:
            features.insert(place, len(features))
        stored = list(range(len(features)))
    numbers = np.array(stored, np.int32)
    if order:
        order.move(numbers)
    assert [features[number] for number in numbers] == stored
