"""Outputs on a file system and at URLs."""

import io
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Barrier

import anndata
import fsspec
import numpy as np
import pandas as pd
import pytest

from rpdask import CompressiveFLD, InputError, ingest, load, open_dataset, save
from rpdask.store import commit, reader
from tests.processes import point_s3_at
from tests.samples import blobs

pytestmark = pytest.mark.nothing_chosen

X, y = blobs(60, 4)


def names_in(folder):
    system, path = fsspec.url_to_fs(folder, skip_instance_cache=True)
    return sorted(Path(name).name.partition("-")[0] for name in system.ls(path, detail=False))


def meanwhile(job):
    """Run another job just after the next output has been staged."""
    jobs = [job]
    return commit.before_commit(lambda *_: jobs and jobs.pop()())


def test_of_two_jobs_that_create_a_store_the_slower_is_refused(root):
    with meanwhile(lambda: ingest(X + 1, f"{root}/store")), pytest.raises(FileExistsError):
        ingest(X, f"{root}/store")
    np.testing.assert_array_equal(open_dataset(f"{root}/store").X, X + 1)


def test_of_two_jobs_that_overwrite_the_slower_wins_and_nothing_is_left_over(root):
    ingest(X + 2, f"{root}/store")
    before = names_in(f"{root}/store")
    with meanwhile(lambda: ingest(X + 1, f"{root}/store", overwrite=True)):
        np.testing.assert_array_equal(ingest(X, f"{root}/store", overwrite=True).X, X)
    assert (names_in(root), names_in(f"{root}/store")) == (["store"], before)


def test_of_two_jobs_that_append_neither_loses_rows_silently(root):
    ingest(X, f"{root}/store", y=y)
    with meanwhile(lambda: ingest(X + 1, f"{root}/store", y=y, append=True)), pytest.raises(InputError, match="again"):
        ingest(X + 2, f"{root}/store", y=y, append=True)
    np.testing.assert_array_equal(ingest(X + 2, f"{root}/store", y=y, append=True).X, np.vstack([X, X + 1, X + 2]))


def test_many_jobs_that_append_at_once_are_each_refused_or_kept(root, monkeypatch):
    """Each dawdles between its last check and its commit, where another could slip in."""
    check = commit.check_current
    monkeypatch.setattr(commit, "check_current", lambda *args, **kwargs: (check(*args, **kwargs), time.sleep(0.05)))
    ingest(X[:1], path := f"{root}/store")
    staged = Barrier(3)

    def append(number):
        with commit.before_commit(lambda *_: staged.wait(60)), suppress(InputError):
            ingest(X[number : number + 1], path, append=True)
            return number

    with ThreadPoolExecutor(3) as pool:
        (kept,) = filter(None, pool.map(append, [1, 2, 3]))
    np.testing.assert_array_equal(open_dataset(path).X, X[[0, kept]])


def test_a_store_that_was_replaced_is_not_called_damaged(root):
    opened, model = ingest(X, f"{root}/store", y=y), CompressiveFLD()
    model.fit(opened)
    ingest(X + 1, f"{root}/store", y=y, overwrite=True)
    for cached in True, False:  # as on the driver, and on a new worker
        cached or reader._reopen.cache_clear()
        with pytest.raises(InputError, match="store has changed since it was opened"):
            model.fit(opened)


@pytest.mark.parametrize("content", [None, b"", b'{"zarr_format": 3, "attributes": {"rpdask": {', b"{}", b"3"])
@pytest.mark.parametrize("root", ["folder", "memory"], indirect=True)
def test_a_lost_marker_gives_one_message_and_loses_nothing(rpdask, root, content):
    rpdask(f"ingest rows.npz {root}/store"), rpdask(f"fit rows.npz {root}/model --method fld")
    system, path = fsspec.url_to_fs(root)
    for marker in f"{path}/store/zarr.json", f"{path}/model/zarr.json":
        system.rm(marker) if content is None else system.pipe(marker, content)
    before = system.find(path)
    for line in (
        "info {}/store",
        "fit {}/store new",
        "ingest {}/store new",
        "ingest rows.npz {}/store --append",
        "predict {}/model rows.npz out.csv",
    ):
        message = rpdask(line.format(root), status=2)
        assert f"/zarr.json is {'missing' if content is None else 'empty or damaged'}" in message
    assert system.find(path) == before


@pytest.mark.parametrize("output", ["work/store", "work/store/inner", "work"])
@pytest.mark.parametrize("root", ["folder", "s3"], indirect=True)
@pytest.mark.every(3)
def test_an_output_that_overlaps_its_input_is_refused(rpdask, root, output):
    rpdask(f"ingest rows.npz {root}/work/store")
    assert "is, holds or lies inside" in rpdask(
        f"project {root}/work/store {root}/{output} --k 2 --overwrite", status=2
    )


def test_a_model_that_was_moved_aside_by_a_killed_job_comes_back(tmp_path):
    """Release 0.2 did that where folders cannot be exchanged in one step, as on NFS."""
    (abandoned := tmp_path / ".model.partial-x").mkdir()
    (abandoned / ".lock").write_text(f"rpdask on {socket.gethostname()}\n")
    save(CompressiveFLD().fit(X, y), abandoned / "old")
    with pytest.raises(ZeroDivisionError), commit.new_archive(tmp_path / "model", True):
        _ = 1 / 0
    assert (load(tmp_path / "model").n_features_in_, names_in(str(tmp_path))) == (4, ["model"])


@pytest.mark.slow
def test_every_path_of_a_job_may_be_a_url(rpdask, s3):
    (X, y), bucket = np.load("rows.npz").values(), fsspec.filesystem("s3", skip_instance_cache=True)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    bucket.pipe({f"bucket/raw/{i}.csv": frame[100 * i : 100 * i + 100].to_csv(index=False).encode() for i in (0, 1)})
    rpdask("ingest s3://bucket/raw/*.csv s3://bucket/store --label y")
    rpdask("fit s3://bucket/store s3://bucket/model")
    rpdask("predict s3://bucket/model s3://bucket/raw s3://bucket/out.parquet --scores")
    rpdask("fit rows.npz model")
    scores = pd.read_parquet(io.BytesIO(bucket.cat("bucket/out.parquet"))).filter(like="score_")
    np.testing.assert_allclose(scores, load("model").decision_function(X), atol=1e-6)
    assert names_in("s3://bucket") == ["model", "out.parquet", "raw", "store"]
    assert "already exists" in rpdask("predict model rows.npz s3://bucket/out.parquet", status=2)
    assert "did not write" in rpdask("fit rows.npz s3://bucket/raw --overwrite", status=2)
    bucket.pipe("bucket/raw/1.csv", b"x0,y\n1,2\n")
    assert "s3://bucket/raw/1.csv lacks the column 'x1'" in rpdask("fit s3://bucket/raw new --label y", status=2)


@pytest.mark.filterwarnings("ignore:Transforming to str index")
@pytest.mark.slow
def test_stores_can_be_copied_to_and_from_s3(s3, tmp_path):
    bucket = fsspec.filesystem("s3", skip_instance_cache=True)
    ingest(X, "s3://bucket/down", y=y), ingest(X, tmp_path / "up", y=y)
    bucket.get("bucket/down", str(tmp_path / "down"), recursive=True)
    bucket.put(str(tmp_path / "up"), "bucket/up", recursive=True)
    np.testing.assert_array_equal(open_dataset(tmp_path / "down").X, open_dataset("s3://bucket/up").X)
    np.testing.assert_array_equal(anndata.read_zarr(next(tmp_path.glob("down/version-*"))).X, X)
    assert len(ingest(X, "s3://bucket/up", y=y, append=True)) == 120
    assert len(ingest(X, "s3://bucket/up", y=y, overwrite=True)) == 60
    assert names_in("s3://bucket/up") == ["version", "zarr.json"]


def test_faults_of_s3_name_the_url(rpdask, s3, monkeypatch):
    rpdask("ingest rows.npz s3://bucket/store")
    bucket = fsspec.filesystem("s3", skip_instance_cache=True)
    bucket.rm(chunk := bucket.glob("bucket/store/*/X/c.*")[0])
    assert f"s3://{chunk}: this chunk is missing" in rpdask("fit s3://bucket/store model", status=2)
    assert "s3://nowhere/model" in rpdask("fit rows.npz s3://nowhere/model --method fld", status=2)
    s3.stop()
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    point_s3_at(monkeypatch, s3.get_host_and_port()[1])
    assert "Check the server" in rpdask("info s3://bucket/store", status=2)
