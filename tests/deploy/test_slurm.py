"""Both SLURM recipes, on a real SLURM of one node."""

import json
import shutil
import sys

import pytest

from tests.deploy.sandbox import DEPLOY, HOST, assert_same_model, require, wait_until, write_rows

pytestmark = pytest.mark.slow

SCRIPT = DEPLOY / "slurm" / "rpdask.sbatch"
# The node claims more than it has, so that the recipes run with the sizes that they ask for.
CONFIGURATION = f"""
ClusterName=test
SlurmctldHost={HOST}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=/run/munge.socket
SlurmUser=root
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir={{folder}}/spool
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
NodeName={HOST} NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=compute Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def slurm(sandbox):
    require("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "sinfo", "scancel")
    (configuration := sandbox.folder / "slurm.conf").write_text(CONFIGURATION.format(folder=sandbox.folder))
    sandbox.environment |= {
        "SLURM_CONF": str(configuration),
        "RPDASK_INTERFACE": "lo",
        "DASK_JOBQUEUE__SLURM__INTERFACE": "lo",
    }
    sandbox.run("chmod 755 /run; umask 077; openssl rand 128 > /run/munge.key; mkdir spool /run/slurm-state")
    files = " ".join(f"--{kind}-file /run/munge.{kind}" for kind in ("key", "pid", "seed", "log"))
    sandbox.start(f"munged -F --socket /run/munge.socket {files}", "munged.log")
    wait_until(lambda: "munge.socket" in sandbox.run("ls /run"), lambda: sandbox.read("munged.log"))
    for daemon in "slurmctld", "slurmd":
        sandbox.start(f"{daemon} -D", f"{daemon}.log")
    wait_until(
        lambda: sandbox.run("sinfo -h -o %T || true").strip() == "idle",
        lambda: sandbox.read("slurmctld.log") + sandbox.read("slurmd.log"),
    )
    return sandbox


@pytest.fixture(autouse=True)
def nothing_is_left(slurm, tmp_path):
    before = slurm.processes()

    def left():
        processes = [line for pid, line in slurm.processes().items() if pid not in before]
        return [*slurm.run("squeue -h").splitlines(), *processes]

    yield
    try:
        wait_until(lambda: not left(), left, seconds=20)
        assert not [*tmp_path.rglob("*.pem"), *tmp_path.rglob(".dask-jobqueue*")]
    finally:
        slurm.run("scancel --user root")


def copy_job(folder, old="", new=""):
    write_rows(folder)
    text = (DEPLOY / "slurm" / "job.toml").read_text()
    assert old in text
    (folder / "job.toml").write_text(text.replace(old, new))


def log_of(folder):
    return "".join(path.read_text() for path in sorted([*folder.glob("rpdask-*.log"), *folder.glob("slurm-*.out")]))


def test_the_job_file_fits_the_model_that_threads_do(slurm, data, tmp_path):
    copy_job(tmp_path)
    slurm.run("rpdask run job.toml", tmp_path)
    assert_same_model(tmp_path / "model", data / "on-threads")
    assert len(list(tmp_path.glob("slurm-*.out"))) == 2
    assert "Registered to" in log_of(tmp_path)
    assert "tls://" in log_of(tmp_path)
    assert "tcp://" not in log_of(tmp_path)


def test_the_job_file_can_do_without_tls(slurm, data, tmp_path):
    copy_job(tmp_path, "[cluster.slurm]", "[cluster.slurm]\nsecurity = false")
    slurm.run("rpdask run job.toml", tmp_path)
    assert_same_model(tmp_path / "model", data / "on-threads")
    assert "tcp://" in log_of(tmp_path)


def test_paths_with_spaces_stay_whole(slurm, data, tmp_path):
    paths = 'log_directory = "my logs"\nlocal_directory = "$PWD/my spill"\njob_name = "my fit"'
    copy_job(tmp_path, "[cluster.slurm]", f"[cluster.slurm]\n{paths}")
    (job := tmp_path / "job.toml").write_text(job.read_text().replace('"scratch"', '"my scratch; it\'s $HOME"'))
    slurm.run("rpdask run job.toml", tmp_path)
    assert_same_model(tmp_path / "model", data / "on-threads")
    assert f"{tmp_path}/my spill" in "".join(log.read_text() for log in tmp_path.glob("my logs/my fit-*.err"))


WAITS_FOR_THE_WALLTIME = """
import time
from distributed import get_client
from rpdask import CompressiveFLD, open_dataset
from rpdask.runtime.cluster import Cluster

slurm = dict(cores={processes}, processes={processes}, memory="2GB", walltime="00:01:00")
with Cluster(workers=1, slurm=slurm, scratch="scratch", worker_timeout="90s").running():
    while get_client().nthreads():
        time.sleep(0.5)
    print(CompressiveFLD().fit(open_dataset("{data}/train.zarr")).n_features_in_, get_client().scheduler.address)
"""


@pytest.mark.parametrize("processes", [1, 2])
def test_a_job_that_reaches_its_walltime_is_replaced_and_the_sites_options_hold(slurm, data, tmp_path, processes):
    (tmp_path / "wait.py").write_text(WAITS_FOR_THE_WALLTIME.format(processes=processes, data=data))
    site = """DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS="{'port': 18786}" """
    assert slurm.run(f"{site} {sys.executable} wait.py", tmp_path, seconds=300).strip().endswith(":18786")
    assert len(list(tmp_path.glob("slurm-*.out"))) == 2
    assert "DUE TO TIME LIMIT" in log_of(tmp_path)


def test_a_refused_submission_is_an_error(slurm, tmp_path):
    copy_job(tmp_path, '# queue = "compute"', 'queue = "nowhere"')
    message = slurm.run("rpdask run job.toml", tmp_path, status=2, seconds=60)
    assert "could not be submitted" in message
    assert "invalid partition" in message
    assert "Traceback" not in message


def test_stopping_a_run_cancels_its_queued_jobs(slurm, tmp_path):
    copy_job(tmp_path, "[cluster.slurm]", '[cluster.slurm]\njob_extra_directives = ["--hold"]')
    run = slurm.start("echo $$ > pid; exec rpdask run job.toml", "queued.log", tmp_path)
    wait_until(lambda: "Waiting for a worker" in slurm.read("queued.log"), lambda: slurm.read("queued.log"))
    assert slurm.run("squeue -h -o %T").split() == ["PENDING"] * 2
    slurm.run("kill $(cat pid)", tmp_path)
    assert run.wait(timeout=60) == 143


def test_the_script_fits_the_model_that_threads_do(slurm, data, tmp_path):
    shutil.copytree(data / "train.zarr", tmp_path / "my rows.zarr")
    job = slurm.run(f"sbatch --parsable '{SCRIPT}' fit 'my rows.zarr' model --seed 0", tmp_path).strip()
    wait_until(lambda: not slurm.run("squeue -h"), lambda: log_of(tmp_path), seconds=180)
    assert "ExitCode=0:0" in slurm.run(f"scontrol show job {job}"), log_of(tmp_path)
    assert_same_model(tmp_path / "model", data / "on-threads")
    assert {path.name for path in tmp_path.iterdir()} == {"my rows.zarr", "model", f"rpdask-{job}.log"}


def test_the_script_returns_the_commands_status(slurm, tmp_path):
    slurm.run(f"sbatch --wait '{SCRIPT}' fit absent.zarr model", tmp_path, status=2)
    assert "absent.zarr" in log_of(tmp_path)


def test_the_script_admits_no_stranger_and_cleans_up_when_cancelled(slurm, data, tmp_path):
    (waits := tmp_path / "rpdask").write_text("#!/bin/sh\nexec sleep 600\n")  # keeps the cluster up
    waits.chmod(0o755)
    job = slurm.run(f"PATH=$PWD:$PATH sbatch --parsable '{SCRIPT}' fit", tmp_path).strip()
    wait_until(lambda: "sleep 600" in slurm.processes().values(), lambda: log_of(tmp_path))
    (file,) = tmp_path.glob("*/scheduler.json")
    address = json.loads(file.read_text())["address"]
    assert address.startswith("tls://")
    assert file.parent.stat().st_mode & 0o077 == 0
    for own in address, address.replace("tls:", "tcp:"):
        message = slurm.run(f"rpdask fit '{data}/train.zarr' model --scheduler {own}", tmp_path, status=2)
        assert "TLS" in message
    slurm.run(f"scancel {job}")
