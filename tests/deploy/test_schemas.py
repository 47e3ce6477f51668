"""What can be checked without Docker, Kubernetes or SLURM."""

import shutil
import subprocess

import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker
from typer.main import get_command

from rpdask.cli.app import app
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
