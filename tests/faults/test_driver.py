"""Commands that are killed or stopped, that race, or whose disk or S3 server fails."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from rpdask import CompressiveFLD, ingest, load, open_dataset, save
from rpdask.ingestion.sources import stamp
from tests.processes import command, finish, point_s3_at, read_until, started, wait_until
from tests.samples import blobs

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = blobs(20_000, 500)
    np.savez("new.npz", X=X, y=y)
    np.savez("old.npz", X=-X[:100], y=y[:100])  # not rows of the new file, which could not be appended then
    ingest(blobs(20_000, 10), "narrow")


def leftovers():
    return [*Path().glob(".*"), *Path().glob("scratch/*")]


@pytest.mark.parametrize(
    "line",
    [
        "ingest {}.npz out --overwrite",
        "ingest {}.npz out --append",
        "project {}.npz out --k 400 --overwrite",
        "fit {}.npz out --method fld --k 2000 --overwrite",
    ],
    ids=["ingest", "append", "project", "save"],
)
@pytest.mark.parametrize("moment", ["new", "new/*/c.*", "new/zarr.json"])
def test_a_killed_command_leaves_the_old_output_or_the_new(line, moment):
    line += " --scratch scratch"
    command(line.format("old"))
    old = stamp("out")
    with started(line.format("new")) as process:
        wait_until(lambda: list(Path().glob(f".out.partial-*/{moment}")) or process.poll() is not None)
        with suppress(psutil.NoSuchProcess):  # the last moment is short, and may have passed unseen
            process.kill()
    left = stamp("out")
    command("info out" if line.startswith("fit") else "fit out check --method fld --k 2")
    command(line.format("new"))
    assert left in (old, stamp("out"))
    assert stamp("out") != old
    assert (left == old or moment == "new/zarr.json") and (left != old or not leftovers())  # noqa: PT018


@pytest.mark.parametrize(
    ("out", "moment"), [("out.npy", "new.npy"), ("out.parquet", "new.parquet"), ("out.parquet/", "new.parquet/part-*")]
)
def test_a_command_killed_while_it_writes_for_others_leaves_the_old_output(out, moment):
    line, name = f"project {{}}.npz {out} --k 2000 --overwrite --scratch scratch", out.rstrip("/")
    command(line.format("old"))
    old = stamp(name)
    with started(line.format("new")) as process:
        wait_until(lambda: list(Path().glob(f".{name}.partial-*/{moment}")))
        process.kill()
    assert stamp(name) == old
    command(line.format("new"))
    assert len(np.load(name) if name == "out.npy" else pd.read_parquet(name)) == 20_000
    assert not leftovers()


@pytest.mark.parametrize(
    ("out", "moment", "cluster"),
    [("out.csv", "new.csv", ""), ("out.parquet", "new.parquet", ""), ("out", "new/part-*", "--workers 2")],
)
def test_a_killed_predict_leaves_the_old_predictions(out, moment, cluster):
    X, _ = blobs(50_000, 500)
    ingest(X, "many")
    save(model := CompressiveFLD(None).fit(X, np.arange(len(X)) % 30), "model")
    line = f"predict model {{}} {out} --scores --overwrite --scratch scratch {cluster}"
    command(line.format("old.npz"))
    old = stamp(out)
    with started(line.format("many")) as process:
        wait_until(lambda: list(Path().glob(f".{out}.partial-*/{moment}")))
        process.kill()
    assert stamp(out) == old
    command(line.format("many"))
    written = pd.read_csv(out) if out == "out.csv" else pd.read_parquet(out)
    np.testing.assert_array_equal(written["prediction"], model.predict(X))
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("root", ["folder", "s3"], indirect=True)
def test_racing_appends_are_each_wholly_there_or_refused(root):
    command(f"ingest old.npz {root}/out")
    for sign in 1, 2:
        np.savez(f"{sign}.npz", X=sign * blobs(5000, 500, seed=sign)[0], y=np.full(5000, 4 + sign))
    with started(f"ingest 1.npz {root}/out --append") as first, started(f"ingest 2.npz {root}/out --append") as second:
        statuses = [own.communicate() and own.returncode for own in (first, second)]
    store = open_dataset(f"{root}/out")
    assert 0 in statuses
    assert [store.classes.get(label, 0) for label in (5, 6)] == [{0: 5000, 2: 0}[status] for status in statuses]
    for sign in (sign for sign, status in enumerate(statuses, 1) if not status):
        np.testing.assert_array_equal(store[store.y.compute() == 4 + sign].X, np.load(f"{sign}.npz")["X"])


def test_racing_commands_leave_the_parts_of_one():
    lines = [f"project new.npz out.parquet/ --k {k} --overwrite" for k in (300, 400)]
    with started(lines[0]) as first, started(lines[1]) as second:
        finish(first), finish(second)
    assert np.stack(pd.read_parquet("out.parquet")["features"]).shape in [(20_000, 300), (20_000, 400)]


@pytest.mark.parametrize("cluster", ["", "--workers 2"])
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stopped_fit_leaves_no_process_and_resumes(stop, cluster):
    line = f"fit narrow model --kernel rbf --C 10 --scratch scratch {cluster}"
    with started(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        read_until(process, "round 2")
        children = process.children(recursive=True)
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)  # Ctrl-C reaches the whole group
        finish(process, -stop if stop == signal.SIGKILL else 128 + stop)
        alive = psutil.wait_procs(children, timeout=20)[1]
        assert not [own for own in alive if own.status() != psutil.STATUS_ZOMBIE]
    assert not Path("model").exists()
    assert stop == signal.SIGKILL or not list(Path().glob("scratch/*"))
    assert "resuming" in command(line)
    assert load("model").converged_
    assert not leftovers()


def test_a_killed_job_is_finished_by_its_second_run():
    steps = (
        '{command="project", data="narrow", store="small", k=8}, {command="fit", data="small", model="m", kernel="rbf"}'
    )
    Path("job.toml").write_text(f"step = [{steps}]")
    with started("run job.toml") as process:
        read_until(process, "round 2")
    messages = command("run job.toml")
    assert ("(project): skipped" in messages, "resuming" in messages, load("m").converged_) == (True,) * 3


@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_racing_commands_leave_one_whole_output(flag):
    lines = [f"project new.npz {{}} --k 400 --seed {seed} {flag}" for seed in (1, 2)]
    with started(lines[0].format("out")) as first, started(lines[1].format("out")) as second:
        statuses = [own.communicate() and own.returncode for own in (first, second)]
    for number, line in enumerate(lines):
        command(line.format(number))
    assert sorted(statuses) == [0, 0 if flag else 2]
    assert stamp("out") in [stamp(str(number)) for number, status in enumerate(statuses) if not status]
    command("fit out check --method fld --k 2")


@pytest.fixture
def small_disk():
    Path("disk").mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", "disk"]).returncode
    ):
        pytest.skip("a small file system can only be mounted by root")
    yield Path("disk")
    subprocess.run(["umount", "disk"], check=True)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("ingest new.npz disk/out --overwrite", "disk/out"),
        ("fit new.npz disk/out --method fld --k 1000 --overwrite", "disk/out"),
        ("ingest new.npz disk/out --append", "disk/out"),
        ("ingest new.npz disk/out --append --workers 2", "disk/out"),
        ("project new.npz disk/out.npy --k 400 --workers 2", "disk/out.npy"),
        ("project new.npz disk/out.parquet/ --k 400", "disk/out.parquet"),
        ("fit new.npz model --scratch disk", "--scratch"),
        ("fit rows.csv model --label 0 --scratch disk --workers 2", "--scratch"),
    ],
)
def test_a_full_disk_gives_a_message_and_loses_nothing(small_disk, line, named):
    np.savetxt("rows.csv", np.ones((50_000, 20)), "%d", ",")
    command("ingest old.npz disk/out")
    before, message = stamp("disk/out"), command(line, status=2)
    assert named in message
    assert "space" in message
    assert (stamp("disk/out"), os.listdir("disk")) == (before, ["out"])


def test_an_s3_server_that_stops_in_mid_fit_gives_a_message(s3):
    command("ingest narrow s3://bucket/store")
    with started("fit s3://bucket/store model --kernel rbf --C 10 --workers 2") as process:
        read_until(process, "round 1")
        s3.stop()
        assert "s3://bucket/store" in finish(process, status=2)


def test_a_command_killed_while_it_overwrites_on_s3_leaves_the_old_store(s3):
    import fsspec

    command("ingest old.npz s3://bucket/store")
    old, bucket = stamp("s3://bucket/store"), fsspec.filesystem("s3", use_listings_cache=False)
    with started("ingest new.npz s3://bucket/store --overwrite"):
        wait_until(lambda: len(bucket.ls("bucket/store")) == 3)
    assert stamp("s3://bucket/store") == old
    command("fit s3://bucket/store check --method fld")
    command("ingest new.npz s3://bucket/store --overwrite")
    assert stamp("s3://bucket/store") != old


def test_an_s3_server_that_never_answers_gives_a_message(monkeypatch):
    with socket.create_server(("127.0.0.1", 0), backlog=100) as silent:
        point_s3_at(monkeypatch, silent.getsockname()[1])
        assert "s3://bucket/store" in command("info s3://bucket/store", status=2)
