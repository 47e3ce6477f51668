"""Whatever stops a commit, the output is the old one or the new one; and the new one is like the old to others."""

import errno
import gc
import io
import os
import stat
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from threading import Lock

import anndata
import dask
import fsspec
import numpy as np
import pandas as pd
import pytest
from werkzeug import Request

from rpdask import InputError, ingest, open_dataset
from rpdask.datasets.dataset import rows_of
from rpdask.datasets.export import write_features
from rpdask.store import commit, journal, leases, uploads
from tests.samples import blobs, dense

pytestmark = pytest.mark.filterwarnings("ignore:.*(Transforming to str index|use of fork|is written, but only)")
X, y = blobs(60, 4)
OLD, NEW, NEWER = X[:30], X[30:], -X[:7]


def write_store(rows, path, **how):
    ingest(rows, path, y=np.arange(len(rows)) % (len(rows) % 5 + 2), **how)


def write_parquet(rows, path, in_parts):
    write_features(rows_of(ingest(rows)), f"{path}", overwrite=True, in_parts=in_parts)


# Each kind of commit: how rows are written, and what the output holds after several such writes.
COMMITS = {
    "store": (lambda rows, path: write_store(rows, path, overwrite=True), lambda *writes: writes[-1]),
    "append": (lambda rows, path: write_store(rows, path, append=True), lambda *writes: np.vstack(writes)),
    "parts": (lambda rows, path: write_parquet(rows, path, True), lambda *writes: writes[-1]),
    "file": (lambda rows, path: write_parquet(rows, path, False), lambda *writes: writes[-1]),
}


def rows_in(path):
    return dense(ingest(str(path)).X)


def rows_for_other_programs(path, kind):
    if kind in ("store", "append"):
        return anndata.read_zarr(path).X
    return np.stack(pd.read_parquet(path)["features"])


@pytest.fixture
def own_scratch(tmp_path):
    """A job removes what dead ones left in the scratch space. Those of other tests would count as its changes."""
    with dask.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        yield


def killed_at(n_changes, function, *arguments):
    """Run it in a child that dies, with no clean-up, just before it renames or removes for the n-th time."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 9
    gc.freeze()  # the parent's garbage would remove its temporary files here, and that would count as changes
    changes = count()

    def die(event, details):
        is_change = event in ("os.rename", "os.link", "os.remove") and "rpdask-" not in str(details[0])
        if is_change and next(changes) == n_changes:
            os._exit(9)

    try:
        sys.addaudithook(die)
        with dask.config.set(scheduler="sync"):
            function(*arguments)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize(
    ("kind", "exchanges"),
    [
        *((kind, False) for kind in COMMITS if kind not in ("store", "parts")),
        *((kind, True) for kind in ("store", "parts")),
        *(pytest.param(kind, False, marks=pytest.mark.slow) for kind in ("store", "parts")),
    ],
)
@pytest.mark.every(4)
def test_a_kill_at_any_moment_leaves_the_old_output_or_the_new(kind, exchanges, tmp_path, monkeypatch, own_scratch):
    write, holds = COMMITS[kind]
    if not exchanges:  # as on NFS, on an overlay and on macOS
        monkeypatch.setattr(commit, "exchange", lambda *_: False)
    outcomes = []
    for n_changes in count():
        write(OLD, path := tmp_path / str(n_changes) / "out.parquet")
        was_killed = killed_at(n_changes, write, NEW, path)
        is_new = [np.array_equal(rows_in(path), rows) for rows in (OLD, holds(OLD, NEW))].index(True)
        if kind in ("append", "file") or exchanges:
            assert any(np.array_equal(rows_for_other_programs(path, kind), rows) for rows in (OLD, holds(OLD, NEW)))
        write(NEWER, path)
        np.testing.assert_array_equal(rows_for_other_programs(path, kind), holds(OLD, *[NEW] * is_new, NEWER))
        assert not [*path.parent.glob(".*"), *path.glob("_[cd]*")]
        outcomes.append(is_new)
        if not was_killed or outcomes[-3:] == [1] * 3 * exchanges:  # the rest only removes the old output
            break
    assert outcomes == sorted(outcomes)
    assert (outcomes[0], outcomes[-1]) == (exchanges, 1)  # an exchange is the first change, and no event tells of it


def test_a_forked_child_leaves_its_parents_temporary_store_alone():
    gc.freeze()  # the child must not collect other tests' objects, some of which wait for threads that it lacks
    stores = [ingest(X)]
    if child := os.fork():
        gc.unfreeze()
        os.waitpid(child, 0)
    else:
        stores.clear()
        gc.collect()
        os._exit(0)
    np.testing.assert_array_equal(stores[0].X, X)


def test_running_again_finishes_an_append_that_was_killed_after_its_commit(tmp_path, monkeypatch):
    np.save(tmp_path / "old.npy", OLD), np.save(tmp_path / "new.npy", NEW)
    ingest(tmp_path / "old.npy", store := tmp_path / "store")
    with monkeypatch.context() as killed:
        killed.setattr(journal.Journal, "apply", lambda *_: None)
        ingest(tmp_path / "new.npy", store, append=True)
    assert (len(open_dataset(store)), len(anndata.read_zarr(store))) == (30 + 30, 30)
    ingest(tmp_path / "new.npy", store, append=True)
    np.testing.assert_array_equal(anndata.read_zarr(store).X, X)


def test_a_record_that_names_a_file_elsewhere_removes_nothing(tmp_path):
    ingest(X, store := tmp_path / "store")
    (tmp_path / "thesis").write_text("years of work")
    (store / "_draft-1-0123456789ab").mkdir(), (store / "_draft-1-0123456789ab/a").touch()
    (store / "_commit-1-0123456789ab").write_text('{"files": ["a"], "obsolete": ["../thesis"]}')
    with pytest.raises(InputError, match="is damaged"):
        ingest(X, store, append=True)
    assert (tmp_path / "thesis").exists()


def test_a_failed_flush_is_an_error_and_keeps_the_old_output(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    ingest(OLD, tmp_path / "store")
    monkeypatch.setattr(os, "fsync", fail)
    assert len(ingest(NEW)) == 30  # a temporary store is not flushed
    with pytest.raises(OSError, match="Input/output"):
        ingest(NEW, tmp_path / "store", append=True)
    np.testing.assert_array_equal(open_dataset(tmp_path / "store").X, OLD)


@pytest.mark.parametrize("exchanges", [True, False])
@pytest.mark.parametrize("kind", COMMITS)
def test_what_replaces_an_output_keeps_its_mode_and_group(kind, exchanges, tmp_path, monkeypatch, small_chunks):
    if not exchanges:
        monkeypatch.setattr(commit, "exchange", lambda *_: False)
    COMMITS[kind][0](OLD, path := tmp_path / "out.parquet")
    group = max(os.getgroups()) if os.geteuid() else 4321
    for file in path, *path.rglob("*"):
        os.chown(file, -1, group), file.chmod(0o750 if file.is_dir() else 0o640)
    COMMITS[kind][0](X, path)
    for file in path, *path.rglob("*"):
        assert (stat.S_IMODE(file.stat().st_mode), file.stat().st_gid) == (0o750 if file.is_dir() else 0o640, group)


@pytest.mark.parametrize("kind", COMMITS)
def test_an_output_may_have_the_longest_name_and_lie_among_a_file_browsers_files(kind, tmp_path):
    write, holds = COMMITS[kind]
    write(OLD, path := tmp_path / f"{'語' * 82}x.parquet")
    if path.is_dir():
        (path / ".DS_Store").write_text("icons"), (path / "._zarr.json").write_text("colours")
    write(NEW, path)
    np.testing.assert_array_equal(rows_in(path), holds(OLD, NEW))
    with pytest.raises(InputError, match="at most 255 bytes"):
        write(OLD, tmp_path / f"{'語' * 83}.parquet")


def test_no_two_names_in_a_store_differ_only_in_case_or_are_too_long(tmp_path):
    kept = {name: list(f"{number}abc") for number, name in enumerate(["Label", "é", "e\u0301", "語" * 99, "Zarr.json"])}
    store = ingest(pd.DataFrame({"x": range(4), "kind": list("abab")} | kept), tmp_path / "s", label="kind", keep=kept)
    assert {name: values.compute().tolist() for name, values in store.obs.items()} == kept
    assert sorted(os.listdir(tmp_path / "s/obs")) == [
        *("_index", "_kept-0", "_kept-2", "_kept-3", "_kept-4"),
        *("label", "zarr.json", "é"),
    ]


class Network:
    """Stands between moto and its clients, and keeps each request that changes something."""

    def __init__(self, s3):
        self.moto, s3._server.app = s3._server.app, self
        self.changes, self.lock = [], Lock()
        self.fault = lambda environ: None

    def __call__(self, environ, start_response):
        body = Request(environ).get_data()
        request = {key: value for key, value in environ.items() if key != "werkzeug.request"}
        fault = None
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            with self.lock:
                self.changes.append((request, body))
                fault = self.fault(request)
        if not fault:
            return self.moto(request | {"wsgi.input": io.BytesIO(body)}, start_response)
        if fault.endswith("after"):
            self.deliver(request, body)
        start_response(f"{fault[:3]} Failed", [("Content-Type", "application/xml")])
        return [b"<Error><Code>Failed</Code></Error>"]

    def deliver(self, request, body):
        try:
            list(self.moto(request | {"wsgi.input": io.BytesIO(body)}, lambda *_: None))
        except KeyError:  # moto's way to say that there is no such upload
            return


@pytest.fixture
def network(s3, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    return Network(s3)


@pytest.mark.parametrize("kind", COMMITS)
@pytest.mark.slow
def test_requests_that_reach_s3_late_undo_nothing(kind, network):
    write, holds = COMMITS[kind]
    write(OLD, path := "s3://bucket/out.parquet"), write(NEW, path)
    earlier = list(network.changes)
    write(NEWER, path)
    for order in earlier, earlier[::-1]:
        for request in order:
            network.deliver(*request)
        np.testing.assert_array_equal(rows_in(path), holds(OLD, NEW, NEWER))
    write(OLD, path)
    np.testing.assert_array_equal(rows_in(path), holds(OLD, NEW, NEWER, OLD))


def failing_from(number, network, fault):
    failing = range(number, 999 if fault.endswith("then on") else number + 1)
    return lambda _: fault if len(network.changes) - 1 in failing else None


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["500", "500 after", "500 from then on"])
@pytest.mark.parametrize("kind", COMMITS)
def test_a_write_to_s3_tells_the_truth_whichever_request_fails(kind, fault, network):
    write, holds = COMMITS[kind]
    for number in count():
        write(OLD, path := f"s3://bucket/{number}/out.parquet")
        network.changes.clear()
        network.fault = failing_from(number, network, fault)
        try:
            write(NEW, path)
            written = [NEW]
        except OSError:
            written = []
        network.fault, requests = lambda _: None, list(network.changes)
        np.testing.assert_array_equal(rows_in(path), holds(OLD, *written))
        write(NEWER, path)
        for request in requests[number:]:
            network.deliver(*request)
        np.testing.assert_array_equal(rows_in(path), holds(OLD, *written, NEWER))
        if len(requests) <= number:
            break


def test_a_commit_whose_reply_is_lost_counts_once(network):
    ingest(OLD, "s3://bucket/store")
    network.fault = lambda request: "500 after" if "uploadId" in request["QUERY_STRING"] and is_post(request) else None
    np.testing.assert_array_equal(ingest(NEW, "s3://bucket/store", append=True).X, X)


def is_post(request):
    return request["REQUEST_METHOD"] == "POST"


def test_a_refused_commit_leaves_nothing_on_s3(network):
    network.fault = lambda request: "400" if request["PATH_INFO"] == "/bucket/store/zarr.json" else None
    with pytest.raises(OSError, match="s3://bucket/store"):
        ingest(X, "s3://bucket/store")
    assert not fsspec.filesystem("s3", skip_instance_cache=True).find("bucket")


@pytest.mark.parametrize("kind", COMMITS)
@pytest.mark.slow
def test_a_server_that_refuses_conditions_takes_every_output(kind, network):
    network.fault = lambda request: "501" if {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"} & request.keys() else None
    write, holds = COMMITS[kind]
    with warnings.catch_warnings(action="error", category=UserWarning):
        write(OLD, path := "s3://bucket/out.parquet"), write(NEW, path)
    np.testing.assert_array_equal(rows_in(path), holds(OLD, NEW))


def test_of_two_jobs_that_create_a_store_on_a_slow_server_one_is_refused(network):
    network.fault = lambda request: time.sleep(0.3 * (request["PATH_INFO"] == "/bucket/store/zarr.json"))
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(ingest, rows, "s3://bucket/store") for rows in (OLD, NEW)]
    winner = [job.exception() for job in jobs].index(None)
    assert isinstance(jobs[1 - winner].exception(), FileExistsError)
    np.testing.assert_array_equal(rows_in("s3://bucket/store"), (OLD, NEW)[winner])


def test_a_file_of_several_parts_arrives_whole(s3, monkeypatch):
    monkeypatch.setattr(uploads, "_PART_BYTES", 5 * 2**20)
    content = np.random.default_rng(0).bytes(11 * 2**20)
    with commit.new_file("s3://bucket/page.html", overwrite=False) as file:
        file.write_bytes(content)
    bucket = fsspec.filesystem("s3", skip_instance_cache=True)
    assert (bucket.find("bucket"), bucket.cat("bucket/page.html") == content) == (["bucket/page.html"], True)
    assert bucket.info("bucket/page.html")["ContentType"] == "text/html"


@pytest.fixture
def quick_leases(monkeypatch):
    for name, seconds in {"_HEARTBEAT": 0.02, "_GIVE_UP": 1.9, "_BREAK": 2.0, "_PATIENCE": 3.0}.items():
        monkeypatch.setattr(leases, f"{name}_SECONDS", seconds)


@pytest.mark.slow
def test_a_lease_holds_while_its_heart_beats_and_is_broken_once_that_stops(tmp_path, quick_leases):
    with leases.leased(tmp_path) as held:
        with pytest.raises(InputError, match="Another job is writing"), leases.leased(tmp_path):
            pass
        held.check()
    Path(tmp_path, f"_claim-{'0' * 24}-1-{int(time.time())}-01234567").write_text("of another host")
    with leases.leased(tmp_path) as lease:
        assert os.listdir(tmp_path) == [lease.file.name]


def test_a_job_that_stood_still_changes_nothing(tmp_path, quick_leases, monkeypatch):
    ingest(OLD, store := tmp_path / "store")
    monkeypatch.setattr(leases, "_HEARTBEAT_SECONDS", 60)
    monkeypatch.setattr(commit, "_flush_users_files", lambda *_: time.sleep(2))
    with pytest.raises(InputError, match="lost its turn"):
        ingest(NEW, store, append=True)
    np.testing.assert_array_equal(open_dataset(store).X, OLD)
