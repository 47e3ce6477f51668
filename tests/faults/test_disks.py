"""Power cuts, mount points and container images, on real file systems. Only root can mount those."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from rpdask import CompressiveFLD, InputError, ingest, load, save
from tests.store.test_commit import COMMITS, NEW, NEWER, OLD, X, rows_for_other_programs, y

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Transforming to str index")]


@pytest.fixture
def mount(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as mounted:

        def mount(place, *arguments):
            if not Path(place).exists():
                Path(place).mkdir()
            if os.geteuid() or subprocess.run(["mount", *arguments, place]).returncode:
                pytest.skip("it needs root, and a kernel that has this file system")
            mounted.callback(subprocess.run, ["umount", tmp_path / place], check=True)
            return tmp_path / place

        yield mount


@pytest.fixture(params=["ext4", "xfs"])
def cut_power(request, mount):
    """Mounts ``disk``. A copy of its image holds only what the kernel has sent there, as after a power cut."""
    if not shutil.which(f"mkfs.{request.param}"):
        pytest.skip(f"it needs mkfs.{request.param}")
    subprocess.run(["truncate", "--size", "320M", "disk.img"], check=True)
    subprocess.run([f"mkfs.{request.param}", "-q", "disk.img"], check=True)
    mount("disk", "-o", "loop", "disk.img")

    def cut_power(name):
        subprocess.run(["cp", "--sparse=always", "disk.img", f"{name}.img"], check=True)
        return mount(name, "-o", "loop,nouuid" if request.param == "xfs" else "loop", f"{name}.img")

    return cut_power


@pytest.mark.parametrize("kind", COMMITS)
def test_an_output_survives_a_power_cut_the_moment_its_call_has_returned(kind, cut_power, small_chunks):
    write, holds = COMMITS[kind]
    writes, name = [OLD, NEW, NEWER], "new/folders/out.parquet"
    for number, rows in enumerate(writes):
        has_notes = number == 2 and kind in ("store", "append")
        if has_notes:
            Path("disk", name, "notes.txt").write_text("the only copy")
        write(rows, f"disk/{name}")
        after = cut_power(f"after-{number}") / name
        np.testing.assert_array_equal(rows_for_other_programs(after, kind), holds(*writes[: number + 1]))
        assert not has_notes or (after / "notes.txt").read_text() == "the only copy"


def test_a_model_survives_a_power_cut_that_a_plain_write_does_not(cut_power):
    save(model := CompressiveFLD().fit(X, y), "disk/model")
    Path("disk/plain").write_text("not flushed")
    after = cut_power("after")
    np.testing.assert_array_equal(load(after / "model").coef_, model.coef_)
    assert not (after / "plain").exists() or not (after / "plain").read_text().strip("\0")


@pytest.mark.parametrize("kind", ["store", "append", "parts"])
@pytest.mark.parametrize("place", ["volume", "small volume", "image"])
def test_an_output_may_be_a_mount_point_or_lie_in_a_containers_image(kind, place, mount):
    write, holds = COMMITS[kind]
    write(OLD, "image/out.parquet")
    if place == "image":
        os.mkdir("upper"), os.mkdir("work")
        options = "lowerdir=image,upperdir=upper,workdir=work,redirect_dir=off"
        path = mount("container", "-t", "overlay", "-o", options, "overlay") / "out.parquet"
    elif place == "volume":
        path = mount("out.parquet", "--bind", "image/out.parquet")
    else:
        path = mount("out.parquet", "-t", "tmpfs", "none")
        shutil.copytree("image/out.parquet", path, dirs_exist_ok=True)
    write(NEW, path)
    np.testing.assert_array_equal(rows_for_other_programs(path, kind), holds(OLD, NEW))
    assert not [*path.glob(".*"), *path.glob("_[cd]*")]


def test_a_mounted_file_is_refused_before_any_work_and_a_bind_mount_hides_no_overlap(mount):
    Path("host.parquet").touch(), Path("out.parquet").touch()
    with pytest.raises(InputError, match="Mount its folder"):
        COMMITS["file"][0](OLD, mount("out.parquet", "--bind", "host.parquet"))
    ingest(X, "store")
    with pytest.raises(InputError, match="lies inside the input"):
        ingest("store", mount("again", "--bind", "store"), overwrite=True)
