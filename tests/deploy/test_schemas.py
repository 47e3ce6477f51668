"""What can be checked without Docker, Kubernetes or SLURM."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker
from typer.main import get_command

from rpdask.cli.app import UNMET, USER_ERROR, app
from rpdask.runtime.cluster import Cluster
from tests.deploy.sandbox import DEPLOY, PATH, write_rows

COMPOSE = DEPLOY / "docker" / "compose.yaml"
MANIFESTS = sorted((DEPLOY / "kubernetes").rglob("*.yaml"))


def run(program, *arguments):
    if not (found := shutil.which(program, path=PATH)):
        pytest.skip(f"not installed: {program}")
    done = subprocess.run([found, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def services():
    return yaml.safe_load(COMPOSE.read_text())["services"].values()


def manifests(*kinds):
    return [own for path in MANIFESTS if (own := yaml.safe_load(path.read_text()))["kind"] in kinds]


def pods():
    return [own["spec"]["template"] for own in manifests("Deployment", "Job")]


def test_the_compose_file_fits_its_schema():
    run("check-jsonschema", "--builtin-schema", "vendor.compose-spec", COMPOSE)


def test_compose_publishes_on_loopback_only_and_never_the_scheduler():
    ports = {port for service in services() for port in service.get("ports", [])}
    assert ports == {"127.0.0.1:8787:8787", "127.0.0.1:8888:8888"}


def test_the_manifests_fit_their_schemas():
    report = run("kubernetes-validate", "--strict", *MANIFESTS)
    assert report.count(" passed for resource ") == len(MANIFESTS), report  # an unknown kind is only a warning


def test_the_network_policy_covers_and_admits_every_pod():
    (policy,) = manifests("NetworkPolicy")
    selector = policy["spec"]["podSelector"]
    assert policy["spec"]["ingress"] == [{"from": [{"podSelector": selector}]}]
    assert all(selector["matchLabels"].items() <= pod["metadata"]["labels"].items() for pod in pods())


def test_the_containers_commands_parse():
    commands = {("dask", "scheduler"): dask_scheduler.main, ("dask", "worker"): dask_worker.main}
    commands |= {("rpdask", name): command for name, command in get_command(app).commands.items()}
    containers = [*services(), *(container for pod in pods() for container in pod["spec"]["containers"])]
    lines = [own["command"] + own.get("args", []) for own in containers if "command" in own]
    assert lines
    for program, name, *arguments in lines:
        context = commands[program, name].make_context(name, arguments)
        assert not context.params.get("preload_argv")  # where Dask puts flags that it does not know


@pytest.mark.parametrize("script", ["slurm/rpdask.sbatch", "hosts/make-certificate.sh", "hosts/tls.env"])
def test_the_scripts_parse(script):
    run("bash", "-n", DEPLOY / script)


def test_the_job_file_passes_its_check(tmp_path):
    write_rows(tmp_path)
    assert "nothing amiss" in run("rpdask", "run", "--check", shutil.copy(DEPLOY / "slurm" / "job.toml", tmp_path))


def test_kubernetes_retries_neither_a_mistake_nor_an_unmet_requirement():
    (job,) = manifests("Job")
    (rule,) = job["spec"]["podFailurePolicy"]["rules"]
    (container,) = job["spec"]["template"]["spec"]["containers"]
    codes = {"containerName": container["name"], "operator": "In", "values": [USER_ERROR, UNMET]}
    assert rule == {"action": "FailJob", "onExitCodes": codes}


def test_the_image_installs_the_locked_versions():
    lines = (DEPLOY / "docker" / "Dockerfile").read_text().splitlines()
    assert all("requirements.lock" in line for line in lines if "pip install" in line)
    admitted = (DEPLOY / "docker" / "Dockerfile.dockerignore").read_text().split()
    assert all(f"!{name}" in admitted for line in lines if line.startswith("COPY") for name in line.split()[1:-1])


def test_slurms_key_lies_in_the_jobs_folder_for_its_owner_alone(tmp_path, monkeypatch):
    """The script of a stand-in for sbatch notes what a node would find."""
    note = f'key=$(grep -o "/[^ ]*pem" "$1" | head -1); stat -c "%a %n" $key $(dirname $key) > {tmp_path}/seen'
    for name, script in ("sbatch", f"{note}; echo Submitted batch job 1"), ("scancel", "true"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n"), (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{PATH}")
    slurm = {"cores": 1, "memory": "1GB", "scheduler_options": {"host": "127.0.0.1"}}
    cluster = Cluster(workers=1, worker_timeout="0.1s", slurm=slurm, folder=str(tmp_path))
    with pytest.raises(ConnectionError, match="No worker"), cluster.running():
        pass
    key_mode, key, folder_mode, folder = (tmp_path / "seen").read_text().split()
    assert (key_mode, folder_mode, Path(folder).parent, Path(key).exists()) == ("600", "700", tmp_path, False)
