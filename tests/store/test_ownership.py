"""Only what rpdask wrote, and no longer needs, is ever removed or replaced."""

import errno
import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import boto3
import fsspec
import numpy as np
import pytest
import zarr

from rpdask import CompressiveFLD, InputError, ingest, load, open_dataset, save
from rpdask.engine.checkpoint import Checkpoint, checkpointing
from rpdask.store import commit, staging
from rpdask.store.disk import locked_folder
from tests.samples import blobs

pytestmark = pytest.mark.nothing_chosen

X, y = blobs(60, 4)


def files_in(url):
    system, path = fsspec.url_to_fs(url, skip_instance_cache=True)
    return sorted(name.partition(path.strip("/"))[2].lstrip("/") for name in system.find(path))


def put(url, content=b"years of work"):
    system, path = fsspec.url_to_fs(url, skip_instance_cache=True)
    system.makedirs(path.rpartition("/")[0], exist_ok=True)
    system.pipe_file(path, content)


def get(url):
    system, path = fsspec.url_to_fs(url, skip_instance_cache=True)
    return system.cat_file(path)


def mark_folders(*keys):
    """As the S3 console does."""
    client = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    for key in keys:
        client.put_object(Bucket="bucket", Key=key, Body=b"")


@pytest.mark.slow
def test_the_markers_of_folders_on_s3_change_nothing(s3, rpdask):
    mark_folders("store/", "model/", "raw/", "raw/empty/")
    ingest(X, "s3://bucket/store", y=y)
    version = files_in("s3://bucket/store")[1].partition("/")[0]
    mark_folders(f"store/{version}/", f"store/{version}/X/")
    both = ingest(X + 1, "s3://bucket/store", y=y, append=True)
    np.testing.assert_array_equal(both.X, np.vstack([X, X + 1]))
    for model in CompressiveFLD(), CompressiveFLD(2):
        save(model.fit(both), "s3://bucket/model", overwrite=True)
        np.testing.assert_array_equal(load("s3://bucket/model").coef_, model.coef_)
    put("s3://bucket/raw/rows.npz", Path("rows.npz").read_bytes())
    assert len(ingest("s3://bucket/raw", "copy")) == 200


@pytest.mark.parametrize("change", [{"append": True}, {"overwrite": True}], ids=["append", "overwrite"])
def test_users_files_in_a_store_and_beside_it_stay(root, change):
    ingest(X, f"{root}/store", y=y)
    n_files, inner = len(files_in(root)), files_in(f"{root}/store")[0].partition("X/")[0]
    theirs = ["store/notes.txt", "store/version-notes/a", f"store/{inner}obsm/umap/c.0.0", "store-2/zarr.json"]
    for name in theirs:
        put(f"{root}/{name}")
    for _ in range(2):
        store = ingest(X + 1, f"{root}/store", y=y, **change)
    np.testing.assert_array_equal(store.X[-60:], X + 1)
    assert [get(f"{root}/{name}") for name in theirs] == [b"years of work"] * 4
    old_marker = bool(inner) and "overwrite" in change  # it stays with their file
    assert len(files_in(root)) == n_files + len(theirs) + old_marker


def test_a_users_file_that_the_new_store_would_bury_is_a_refusal(tmp_path):
    ingest(X, tmp_path / "store")
    put(f"{tmp_path}/store/obs/label/zarr.json")
    with pytest.raises(InputError, match=r"obs/label/zarr.json would be lost"):
        ingest(X, tmp_path / "store", y=y, overwrite=True)
    assert get(f"{tmp_path}/store/obs/label/zarr.json") == b"years of work"


@pytest.mark.parametrize("root", ["s3", "memory"], indirect=True)
@pytest.mark.slow
def test_a_name_that_reads_as_a_pattern_removes_nothing_else(root, tmp_path):
    ingest(X, tmp_path / "store")
    for name in "store1", "store[1]":
        for file in files_in(str(tmp_path / "store")):
            put(f"{root}/{name}/{file}", (tmp_path / "store" / file).read_bytes())
    assert len(ingest(X, f"{root}/store[1]", append=True)) == 120
    assert len(ingest(X, f"{root}/store[1]", overwrite=True)) == 60
    np.testing.assert_array_equal(open_dataset(f"{root}/store1").X, X)
    assert {name.partition("-")[0] for name in files_in(f"{root}/store[1]")} == {"version", "zarr.json"}


@pytest.mark.parametrize("attributes", [{"made by": "rpdask"}, {"rpdask": {"seed": 3}}, {"rpdask": "0.1"}])
def test_a_zarr_group_that_only_mentions_rpdask_is_not_replaced(tmp_path, attributes):
    zarr.create_group(tmp_path / "theirs", attributes=attributes).create_array("a", data=X)
    with pytest.raises(InputError, match="did not write"):
        ingest(X, tmp_path / "theirs", overwrite=True)
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "theirs", mode="r")["a"], X)


@pytest.mark.parametrize("root", ["folder", "s3"], indirect=True)
def test_a_file_and_a_folder_do_not_replace_each_other(rpdask, root):
    put(f"{root}/test.svm")
    assert "is a file" in rpdask(f"fit rows.npz {root}/test.svm --overwrite", status=2)
    rpdask(f"ingest rows.npz {root}/store.csv"), rpdask("fit rows.npz model --method fld")
    assert "is a store or a model" in rpdask(f"predict model rows.npz {root}/store.csv --overwrite", status=2)
    assert (get(f"{root}/test.svm"), len(open_dataset(f"{root}/store.csv"))) == (b"years of work", 200)


@pytest.mark.parametrize("root", ["s3", "memory"], indirect=True)
@pytest.mark.slow
def test_a_staging_folder_goes_only_when_nothing_was_written_to_it_for_long(root, monkeypatch):
    ingest(X, store := f"{root}/store")
    files = files_in(store)
    version = files[0].partition("/")[0]
    left = {"version-1000-0123456789ab/X/c.0.0", f"{version}/_draft-1000-0123456789ab/X/c.0.0"}
    for name in left:
        put(f"{store}/{name}")
    for name in files[:-1]:  # a whole version, whose pointer was never written
        copy = name.replace(version, "version-1000-ba9876543210")
        left.add(copy)
        put(f"{store}/{copy}", get(f"{store}/{name}"))
    ingest(X, store, append=True)
    assert set(files_in(store)) == {*files, *left}
    monkeypatch.setattr(staging, "ABANDONED_SECONDS", -5)
    assert len(ingest(X, store, append=True).X.compute()) == 180
    assert files_in(store) == files


@pytest.mark.parametrize("root", ["memory"], indirect=True)
def test_the_next_job_removes_the_version_that_a_killed_one_replaced(root, monkeypatch):
    ingest(X, store := f"{root}/store")
    n_files = len(files_in(store))
    with monkeypatch.context() as killed:
        killed.setattr(commit, "remove_archive", lambda *_: None)
        ingest(X, store, overwrite=True)
    assert len(files_in(store)) > n_files
    ingest(X, store, overwrite=True)
    assert len(files_in(store)) == n_files


def test_only_this_hosts_leftovers_in_scratch_space_are_removed(tmp_path, monkeypatch):
    """A process that has died holds no lock, just as one on a host whose locks do not reach here."""
    leave = "import os, pathlib, sys; from rpdask.store.disk import locked_folder as w"
    leave += "; held = w(pathlib.Path(sys.argv[1]), 'rpdask-'); held.__enter__(); os._exit(0)"
    subprocess.run([sys.executable, "-c", leave, tmp_path], check=True)
    (left,) = tmp_path.iterdir()
    put(f"{tmp_path}/rpdask-notes/.lock", b"")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(socket, "gethostname", lambda: "another")
        with locked_folder(tmp_path, "rpdask-"):
            assert left.exists()
    with locked_folder(tmp_path, "rpdask-") as live, locked_folder(tmp_path, "rpdask-"):
        assert live.exists()
    assert os.listdir(tmp_path) == ["rpdask-notes"]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EACCES])
def test_a_folder_that_could_not_be_locked_is_not_taken_for_a_leftover(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with locked_folder(tmp_path, "rpdask-") as live:
        with locked_folder(tmp_path, "rpdask-"):
            assert live.exists()
        monkeypatch.undo()
        with locked_folder(tmp_path, "rpdask-"):
            assert live.exists()
    assert not os.listdir(tmp_path)


def test_another_hosts_leftovers_go_once_nothing_was_written_to_them_for_a_week(tmp_path):
    """Each pod of a Kubernetes job has a name of its own."""
    for name in "idle", "busy":
        put(f"{tmp_path}/.store.partial-{name}/.lock", b"rpdask on a-pod-with-a-long-name-that-is-gone\n")
        put(f"{tmp_path}/.store.partial-{name}/new/X/c.0.0")
    for path in tmp_path.rglob("*"):
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    put(f"{tmp_path}/.store.partial-busy/new/X/c.1.0")
    ingest(X, tmp_path / "store")
    assert sorted(os.listdir(tmp_path)) == [".store.partial-busy", "store"]


@pytest.mark.parametrize("root", ["folder", "memory"], indirect=True)
def test_a_finished_fit_removes_checkpoints_but_no_running_fits_and_no_other_file(root):
    def begin(identity):
        (running := checkpointing(f"{root}/model", identity)).__enter__()
        return running, Checkpoint.claim()

    with pytest.raises(ZeroDivisionError), checkpointing(f"{root}/model", "killed"):
        Checkpoint.claim().save([1].copy), 1 / 0
    put(f"{root}/.model.checkpoint/notes/0")
    (slow, slows), (quick, quicks) = begin("slow"), begin("quick")
    slows.save([2].copy), quicks.save([3].copy)
    quick.__exit__(None, None, None)
    assert (slows.load(), quicks.load()) == ([2], None)
    slow.__exit__(None, None, None)
    assert files_in(root) == [".model.checkpoint/notes/0"]


@pytest.mark.parametrize("target", ["..", "/", "notes"])
def test_a_pointer_to_anything_but_a_version_removes_nothing(target):
    pointer = {"node_type": "group", "attributes": {"rpdask": {"current": target}}}
    put("memory://pointers/store/zarr.json", json.dumps(pointer).encode()), put("memory://pointers/store/notes/a")
    with pytest.raises(InputError, match="did not write"):
        ingest(X, "memory://pointers/store", overwrite=True)
    assert len(files_in("memory://pointers")) == 2
