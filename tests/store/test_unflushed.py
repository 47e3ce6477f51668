"""A power cut after an append costs at most the rows that had no time to reach the disk."""

import os
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

from rpdask import InputError, ingest, open_dataset
from rpdask.cli.jobs.runner import run_job
from rpdask.store import extending, unflushed
from tests.samples import blobs, dense

X, y = blobs(400, 5, 3)


class Machine:
    """A power cut keeps every file's name, but only the bytes of those that were flushed."""

    def __init__(self, store, monkeypatch):
        self.store, self.now, self.booted, self.on_disk = store, time.time(), 0, {}
        fsync = os.fsync
        monkeypatch.setattr(os, "fsync", lambda file: (self._note(os.fstat(file)), fsync(file)))
        monkeypatch.setattr(unflushed, "time", SimpleNamespace(time=lambda: self.now))
        monkeypatch.setattr(unflushed, "psutil", SimpleNamespace(boot_time=lambda: self.booted))

    def _note(self, status):
        self.on_disk[status.st_ino] = status.st_mtime_ns

    def write_out(self):
        for file in self.store.rglob("*"):
            self._note(file.stat())

    def cut_power(self):
        for file in filter(lambda file: file.is_file(), self.store.rglob("*")):
            if self.on_disk.get(file.stat().st_ino) != file.stat().st_mtime_ns:
                file.write_bytes(b"")
        self.booted, self.now = self.now + 1, self.now + 2


@pytest.fixture
def machine(tmp_path, small_chunks, monkeypatch):
    return Machine(tmp_path / "store", monkeypatch)


def append(machine, start, stop, form=np.asarray):
    ingest(form(X[start:stop]), machine.store, y=y[start:stop], append=True)
    start or machine.write_out()


def check_holds(store, n_rows):
    np.testing.assert_array_equal(dense(store.X), X[:n_rows])
    np.testing.assert_array_equal(store.y, y[:n_rows])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("pause", "n_left"), [(1, 100), (3600, 200)])
def test_the_store_is_an_earlier_version_and_takes_the_rows_again(machine, form, pause, n_left):
    for start in 0, 100, 200:
        machine.now += pause
        append(machine, start, start + 100, form)
    machine.cut_power()
    with pytest.warns(UserWarning, match=f"first {n_left} rows only.*last {300 - n_left} "):
        check_holds(open_dataset(machine.store), n_left)
    with pytest.warns(UserWarning, match="Append them again"):
        append(machine, n_left, 400, form)
    check_holds(open_dataset(machine.store), 400)
    np.testing.assert_array_equal(zarr.open(machine.store, mode="r")["obs/_index"][:], np.arange(400))
    machine.cut_power()
    with pytest.warns(UserWarning, match=f"first {n_left} rows only"):
        check_holds(open_dataset(machine.store), n_left)


def test_a_nightly_job_appends_the_lost_file_again(machine, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    for day in 0, 1:
        rows = slice(200 * day, 200 * day + 200)
        pd.DataFrame(X[rows], columns=list("abcde")).assign(y=y[rows]).to_parquet(raw / f"{day}.parquet")
        ingest(raw, machine.store, label="y", append=True)
        day or machine.write_out()
    machine.cut_power()
    with pytest.warns(UserWarning, match="Append them again"):
        check_holds(ingest(raw, machine.store, label="y", append=True), 400)


def test_rows_that_reached_the_disk_stay(machine):
    append(machine, 0, 100), append(machine, 100, 200)
    machine.write_out(), machine.cut_power()
    check_holds(open_dataset(machine.store), 200)


@pytest.mark.filterwarnings("ignore:.*cut short")
@pytest.mark.parametrize("stops", [(200, 300), (101, 102), (126, 127)])
@pytest.mark.parametrize("n_moves", [0, 2])
def test_an_append_that_was_stopped_leaves_the_one_before_protected(machine, monkeypatch, stops, n_moves):
    append(machine, 0, 100), append(machine, 100, stops[0])
    moves = [extending.move] * n_moves
    with monkeypatch.context() as dying:
        dying.setattr(extending, "move", lambda *paths: moves.pop()(*paths))
        with pytest.raises(IndexError):
            append(machine, *stops)
    machine.cut_power()
    store = open_dataset(machine.store)
    assert len(store) in (100, stops[0])
    check_holds(store, len(store))


@pytest.mark.parametrize("left", [b"", b"abc", None], ids=["empty", "short", "zeros"])
def test_another_machine_falls_back_too_and_names_the_chunk(machine, left):
    append(machine, 0, 100), append(machine, 100, 200)
    chunk = sorted((machine.store / "X").glob("c.*"), key=lambda file: int(file.name.split(".")[1]))[-2]
    chunk.write_bytes(bytes(chunk.stat().st_size) if left is None else left)
    machine.booted -= 1000
    with pytest.warns(UserWarning, match=f"{chunk} is cut short"):
        check_holds(open_dataset(machine.store), 100)


def test_a_long_append_waits_for_the_disk(machine, monkeypatch):
    monkeypatch.setattr(unflushed, "_MOST_UNFLUSHED", 3)
    append(machine, 0, 100), append(machine, 100, 400)
    machine.cut_power()
    check_holds(open_dataset(machine.store), 400)


@pytest.mark.filterwarnings("ignore:.*cut short")
@pytest.mark.parametrize("days", [(1, 2), (2, 1)])
def test_a_job_does_not_skip_an_append_that_was_lost(machine, tmp_path, days):
    def run(day):
        run_job(str(tmp_path / "job.toml"), False, False, [f"day={day}"])

    (tmp_path / "job.toml").write_text(
        '[[step]]\ncommand = "ingest"\nsources = ["${day}.zarr"]\nstore = "store"\nappend = true'
    )
    for day in range(3):
        ingest(X[100 * day : 100 * day + 100], tmp_path / f"{day}.zarr")
    run(0), machine.write_out(), run(1), run(2), machine.cut_power()
    for day in *days, 0, 1, 2:
        run(day)
    expected = np.vstack([X[100 * day : 100 * day + 100] for day in (0, *days)])
    np.testing.assert_array_equal(open_dataset(machine.store).X, expected)


@pytest.mark.parametrize("damage", ["short without a restart", "missing"])
def test_other_damage_is_an_error(machine, damage):
    append(machine, 0, 100), append(machine, 100, 200)
    chunk = max((machine.store / "X").glob("c.*"), key=lambda file: int(file.name.split(".")[1]))
    if damage == "missing":
        machine.write_out(), machine.cut_power(), chunk.unlink()
    else:
        chunk.write_bytes(b"")
    with pytest.raises(InputError, match=str(chunk)):
        open_dataset(machine.store).X.compute()


def test_what_an_append_keeps_does_not_pass_to_a_store_written_in_its_place(machine):
    append(machine, 0, 100), append(machine, 100, 200)
    assert list(machine.store.rglob("earlier.json"))
    ingest(X, machine.store, overwrite=True)
    assert not list(machine.store.rglob("earlier.json"))
