"""An append costs what it adds, and disturbs no reader."""

import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from rpdask import InputError, ingest, open_dataset
from rpdask.store import claims, extending, fingerprints, reading
from rpdask.store.archive import open_archive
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
    arrays = {file.parent for file in store.rglob("c.*")}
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
    read, sums_of = [], fingerprints._sums_of
    monkeypatch.setattr(fingerprints, "_sums_of", lambda own: read.append(own.file.name) or sums_of(own))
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
def test_a_reader_goes_on_reading_its_version(root, growth):
    versions = []
    for addition in GROWTH[growth]:
        store = ingest(store=f"{root}/store", append=True, **addition)
        versions.append((store, contents(store), store.X.dtype))
    for cached in True, False:  # as on the driver, and on a new worker
        cached or reading._reopen.cache_clear()
        for store, expected, dtype in versions:
            assert (contents(store), store.X.compute().dtype) == (expected, dtype)


def test_entries_that_were_read_ahead_outlive_an_append_that_inserts_columns(tmp_path, small_chunks):
    before, after = GROWTH["sparse levels"]
    expected = dense(ingest(store=tmp_path / "store", **before).X)
    blocks = reading.Store.of(open_archive(tmp_path / "store", "store")).blocks(0, 90, small=True)
    first = next(blocks)
    ingest(store=tmp_path / "store", append=True, **after)
    np.testing.assert_array_equal(sp.vstack([first, *blocks]).toarray(), expected)


def test_a_reader_that_could_not_tell_its_rows_any_more_is_told_so(tmp_path):
    old = ingest(store=tmp_path / "store", **frame(list("ab")))
    many = pd.DataFrame({"a": 1.0, "w0": [f"v{n}" for n in range(300)] * 2, "day": 2, "y": 0})
    ingest(many, tmp_path / "store", append=True)
    with pytest.raises(InputError, match="Open it again"):
        old.X.compute()


@pytest.mark.parametrize("compression", ["auto", "none"])
def test_an_append_that_stops_at_any_step_leaves_the_old_store_or_the_new(
    tmp_path, small_chunks, monkeypatch, compression
):
    move, outcomes = extending.move, []
    for n_moves in count():
        ingest(X[:50], store := tmp_path / str(n_moves), y=y[:50], compression=compression)
        moves = count()
        with monkeypatch.context() as dying, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            dying.setattr(extending, "move", lambda *paths: move(*paths) if next(moves) < n_moves else _interrupt())  # noqa: B023
            ingest(X[50:99], store, y=y[50:99] + 1, append=True)
            outcomes.append("whole"), _interrupt()
        table, n_rows = anndata.read_zarr(store), len(open_dataset(store))
        np.testing.assert_array_equal(table.X, X[:n_rows])
        assert table.obs["label"].tolist() == open_dataset(store).y.compute().tolist() == [*y[:50], *y[50:n_rows] + 1]
        np.testing.assert_array_equal(ingest(-X[:3], store, y=y[:3], append=True).X, np.vstack([X[:n_rows], -X[:3]]))
        if "whole" in outcomes:
            break
        outcomes.append(n_rows)
    assert set(outcomes) == {50, 99, "whole"}


def _interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("compression", ["auto", "none"])
def test_a_damaged_last_chunk_is_not_taken_for_one_that_was_filled_up(tmp_path, small_chunks, damage, compression):
    store = ingest(X[:20], tmp_path / "store", compression=compression)
    damage(last := tmp_path / "store/X/c.1.0", Path(last.parent, "c.0.0"))
    with pytest.raises(InputError, match=str(last)):
        store[np.array([19])].X.compute()
    with pytest.raises(InputError, match=str(last)):
        ingest(X, tmp_path / "store", append=True)


def test_a_long_append_keeps_its_turn_and_one_that_stood_still_gives_up(tmp_path, small_chunks, monkeypatch):
    ingest(X[:50], store := tmp_path / "store")
    clock, move, held = [time.time()], extending.move, []

    def slowly(*paths):
        clock[0] += step
        held.append(len(claims._live_claims(store)))
        move(*paths)

    monkeypatch.setattr(claims, "time", SimpleNamespace(time=lambda: clock[0], monotonic=time.monotonic))
    monkeypatch.setattr(extending, "move", slowly)
    step = claims._EXPIRY_SECONDS / 5
    ingest(X, store, append=True)
    assert (len(held) > 10, set(held)) == (True, {1})
    step = 2 * claims._EXPIRY_SECONDS
    with pytest.raises(InputError, match="lost its turn"):
        ingest(X, store, append=True)
    np.testing.assert_array_equal(open_dataset(store).X, np.vstack([X[:50], X]))


@pytest.mark.parametrize(("cell", "expected"), [("2", [1, 2]), ("2.5", [1, 2.5]), ("", [1, np.nan]), ("x", ["1", "x"])])
def test_kept_numbers_stay_numbers_when_a_csv_file_is_appended(tmp_path, cell, expected):
    ingest(pd.DataFrame({"a": [0.5], "day": [1]}), tmp_path / "store", keep="day")
    (tmp_path / "more.csv").write_text(f"a,day\n1.5,{cell}\n")
    found = ingest(tmp_path / "more.csv", tmp_path / "store", append=True).obs["day"].compute()
    np.testing.assert_array_equal(found, np.array(expected, object if cell == "x" else None), strict=True)


@pytest.mark.parametrize("form", ["npy", "npz"])
def test_running_again_finishes_an_append_that_was_killed_after_its_commit(form, tmp_path):
    for name, rows in ("first", X[:50]), ("second", X[50:]):
        np.save(tmp_path / name, rows) if form == "npy" else sp.save_npz(tmp_path / name, sp.csr_array(rows))
    ingest(tmp_path / f"first.{form}", store := tmp_path / "store")
    before = {file: file.read_bytes() for file in store.glob("*/**/zarr.json")}
    ingest(tmp_path / f"second.{form}", store, append=True)
    after = {file: file.read_bytes() for file in filter(Path.is_file, store.rglob("*"))}
    for file, content in before.items():
        file.write_bytes(content)
    (store / f"_claim-{'0' * 24}-1-1-{'0' * 8}").touch()
    ingest(tmp_path / f"second.{form}", store, append=True)
    assert {file: file.read_bytes() for file in filter(Path.is_file, store.rglob("*"))} == after
