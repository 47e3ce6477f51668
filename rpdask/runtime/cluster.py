"""Starting or joining a cluster for the length of a job: local workers, SLURM jobs or a scheduler's address."""

import logging
import re
import shlex
import sys
from asyncio import run_coroutine_threadsafe, sleep
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from inspect import signature
from math import inf
from pathlib import Path
from time import monotonic
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes, parse_timedelta

from rpdask.errors import InputError, check_count, check_keys, check_seconds, extra
from rpdask.runtime import progress
from rpdask.runtime.graph import n_threads
from rpdask.runtime.resources import local_threads, reuse_freed_blocks
from rpdask.runtime.spill import scratch_folder
from rpdask.runtime.workers import ANY_PORT, CONNECT_SECONDS, close, ready_workers
from rpdask.store.disk import locked_folder

if TYPE_CHECKING:
    from dask_jobqueue import SLURMCluster
    from distributed import Client, Security

# Dask gives up for good on a worker that happens to be restarting 15 seconds after it was last lost.
ALWAYS_RESTART = {"distributed.deploy.lost-worker-timeout": "365 days"}
_MAX_LOCAL_WORKERS = 1024  # beyond any machine, so that a typing error is refused
_MAX_JOBS = 100_000  # and beyond any queue
_MIN_MEMORY = 200e6  # the libraries alone take more
_POLL_SECONDS = 1  # checking for ended jobs costs nothing beside the wait for a new one


@dataclass
class Cluster:
    """Local ``workers``, that many ``slurm`` jobs, a running scheduler, or with none of them threads."""

    workers: int | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    memory_limit: str | None = None
    scratch: str | None = None
    worker_timeout: str | None = None
    slurm: dict[str, Any] | None = None  # the arguments of dask-jobqueue's SLURMCluster
    folder: str = "."  # the job's, which every node must see

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.workers, self.scheduler, self.scheduler_file)) > 1:
            raise InputError("Give only one of `workers`, `scheduler` and `scheduler_file`.")
        if self.workers is not None:
            check_count("`workers`", self.workers, most=_MAX_LOCAL_WORKERS if self.slurm is None else _MAX_JOBS)
        try:
            self.memory_bytes = parse_bytes(self.memory_limit) if self.memory_limit else None
        except ValueError:
            raise InputError(f"`memory_limit` takes a size such as 600MB or 4GB; got {self.memory_limit!r}.") from None
        if self.memory_bytes is not None and self.memory_bytes < _MIN_MEMORY:
            raise InputError(f"`memory_limit` {self.memory_limit} is too little: the libraries alone take over 200MB.")
        if self.scratch and "://" in self.scratch:
            raise InputError(f"`scratch` must be a folder, not a URL; got {self.scratch}.")
        self.timeout_seconds = self.worker_timeout and check_seconds("`worker_timeout`", self.worker_timeout)
        if self.slurm is not None:
            _check_slurm(self.slurm, self.workers)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make this the cluster that computes, and close whatever was started on leaving."""
        local = self.workers and self.slurm is None
        settings = {
            "temporary-directory": self.scratch and str(Path(self.scratch).absolute()),
            "rpdask.memory-limit": None if local else self.memory_bytes,
            "rpdask.worker-timeout": self.timeout_seconds,
        }
        with ExitStack() as stack:
            stack.enter_context(dask.config.set({key: value for key, value in settings.items() if value}))
            if self.workers or self.scheduler or self.scheduler_file:
                client = self._start(stack) if self.workers else self._join()
                stack.callback(close, client)
                if not self.workers or find_spec("bokeh"):
                    progress.note(f"Dashboard: {client.dashboard_link}")
                ready_workers(client)
                if self.workers:
                    _tune_allocators(client)
            yield

    def _start(self, stack: ExitStack) -> "Client":
        from distributed import Client, LocalCluster

        from rpdask.runtime.keyed_tcp import PROTOCOL, SharedKey

        assert self.workers
        if self.slurm is not None:
            return Client(_submit_jobs(self.slurm, self.workers, self.scratch or self.folder, stack))
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(dask.config.set({"temporary-directory": str(scratch)} | ALWAYS_RESTART))
        cluster = LocalCluster(
            n_workers=self.workers,
            threads_per_worker=max(1, CPU_COUNT // self.workers),
            memory_limit=self.memory_bytes or "auto",
            host="127.0.0.1",
            protocol=PROTOCOL,
            security=SharedKey(),
            dashboard_address=ANY_PORT,
            worker_dashboard_address=ANY_PORT,
            silence_logs=logging.CRITICAL,
        )
        stack.callback(close, cluster)
        return Client(cluster)

    def _join(self) -> "Client":
        from distributed import Client

        if self.scheduler_file and not Path(self.scheduler_file).is_file():
            raise FileNotFoundError(
                f"{self.scheduler_file}: there is no such scheduler file. Is the scheduler running?"
            )
        try:
            return Client(self.scheduler, scheduler_file=self.scheduler_file, timeout=CONNECT_SECONDS)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"No scheduler answers at {self.scheduler or self.scheduler_file} ({error}). Check that it is "
                "running, and any TLS settings."
            ) from error


def _tune_allocators(client: "Client") -> None:
    """Do so also on workers that start later."""
    from distributed import WorkerPlugin

    class ReuseFreedBlocks(WorkerPlugin):
        setup = staticmethod(reuse_freed_blocks)

    client.register_plugin(ReuseFreedBlocks())


def _check_slurm(settings: dict[str, Any], n_jobs: int | None) -> None:
    core, slurm = (extra(f"dask_jobqueue.{module}", "slurm") for module in ("core", "slurm"))
    known = {name for kind in (core.Job, core.JobQueueCluster, slurm.SLURMJob) for name in signature(kind).parameters}
    check_keys("[cluster.slurm]", settings, known - {"n_workers", "job_cls", "loop", "asynchronous", "scheduler"})
    if not isinstance(settings.get("security", True), bool):
        raise InputError(f"security must be true or false; got {settings['security']!r}.")
    if not isinstance(settings.get("worker_extra_args", []), list):
        raise InputError(f"worker_extra_args must be a list; got {settings['worker_extra_args']!r}.")
    if n_jobs is None or not {"cores", "memory"} <= settings.keys():
        raise InputError("SLURM needs workers, the number of jobs, in [cluster]; and cores and memory for each.")


def _submit_jobs(given: dict[str, Any], n_jobs: int, shared_folder: str, stack: ExitStack) -> "SLURMCluster":
    """Return a cluster whose jobs are replaced as they end, and cancelled when ``stack`` closes."""
    slurm = extra("dask_jobqueue.slurm", "slurm")
    try:
        settings = _slurm_settings(given, shared_folder, stack)
        cluster = slurm.SLURMCluster(job_cls=_job_class(slurm.SLURMJob), **settings)
        stack.callback(close, cluster)
        cluster.scale(jobs=n_jobs)
        cluster.sync(_await_submission, cluster)
    except (RuntimeError, ValueError, FileNotFoundError) as error:
        reason = " ".join(str(error).rpartition("stderr:")[2].split()) or error
        raise InputError(f"The SLURM jobs could not be submitted: {reason}") from error
    watcher = run_coroutine_threadsafe(_replace_ended_jobs(cluster), cluster.loop.asyncio_loop)
    stack.callback(watcher.cancel)
    return cluster


def _slurm_settings(given: dict[str, Any], shared_folder: str, stack: ExitStack) -> dict[str, Any]:
    """Return the job file's settings, with defaults from the site's in Dask's configuration."""

    def site_setting(name: str) -> Any:
        return dask.config.get(f"jobqueue.slurm.{name}", None)

    key_folder = given.get("shared_temp_directory") or site_setting("shared-temp-directory") or shared_folder
    settings = given | {"security": _credentials(Path(key_folder), stack) if given.get("security", True) else None}
    options = {"dashboard_address": ANY_PORT}  # status pages are plain HTTP, and by default on every interface
    options |= (site_setting("scheduler-options") or {}) | given.get("scheduler_options", {})
    settings["scheduler_options"] = {name.replace("-", "_"): value for name, value in options.items()}
    flags = given.get("worker_extra_args", site_setting("worker-extra-args") or [])
    settings["worker_extra_args"] = ["--dashboard-address", ANY_PORT, *flags]
    settings["python"] = given.get("python") or site_setting("python") or shlex.quote(sys.executable)
    if folder := given.get("local_directory") or site_setting("local-directory"):
        settings["local_directory"] = _shell_quoted(folder)
    return settings


def _shell_quoted(text: str) -> str:
    """Quote text with spaces, unless the user has. Variables such as $TMPDIR stay for the node to expand."""
    return f'"{text}"' if " " in text and not re.search(r"""["'\\]""", text) else text


def _job_class(base: Any) -> type:
    """Return a subclass that quotes the paths in a job's script, which dask-jobqueue does not."""
    from distributed.core import Status

    class QuotingJob(base):
        def __init__(self, *arguments: Any, security: Any = None, **settings: Any) -> None:
            if security:
                files = security.get_tls_config_for_role("worker")
                quoted = {name: shlex.quote(str(file)) for name, file in files.items()}
                security = SimpleNamespace(get_tls_config_for_role=lambda _: quoted)
            super().__init__(*arguments, security=security, **settings)
            self.job_header: str = re.sub(
                r"(?m)^(#SBATCH -[eoJ] )(.*)$", lambda line: line[1] + _shell_quoted(line[2]), self.job_header
            )

        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # a closing cluster asserts this of each job that a traceback keeps alive

    return QuotingJob


async def _replace_ended_jobs(cluster: "SLURMCluster") -> None:
    """Submit a new job for each whose workers stay away for longer than a restart takes, as after its walltime."""
    timeout = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
    last_seen = {}
    while True:
        await sleep(_POLL_SECONDS)
        names = [str(worker.name) for worker in cluster.scheduler.workers.values()]
        for job in cluster.worker_spec.keys() & {*names, *(name.rpartition("-")[0] for name in names)}:
            last_seen[job] = monotonic()
        if ended := [job for job in cluster.worker_spec if last_seen.get(job, inf) < monotonic() - timeout]:
            cluster.scale(jobs=len(cluster.worker_spec) + len(ended))  # first, so that no name is used twice
            with suppress(RuntimeError):  # if sbatch refuses, the fit goes on with the workers that are left
                await cluster.scale_down(ended)


def _credentials(shared_folder: Path, stack: ExitStack) -> "Security":
    """Return a key for this run. It lies in a private folder within one that the nodes see, as they do not /tmp."""
    from distributed import Security

    extra("cryptography", "slurm")
    generated = Security.temporary()
    file = stack.enter_context(locked_folder(shared_folder, ".rpdask-key-")) / "credentials.pem"
    file.touch(0o600)
    file.write_text(generated.tls_worker_key + generated.tls_worker_cert)
    files = {f"tls_{role}_{part}": str(file) for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(file), **files)


async def _await_submission(cluster: "SLURMCluster") -> None:
    """Raise any refusal by sbatch. Scaling submits in the background, and would only log it."""
    await cluster
    for job in list(cluster.workers.values()):
        await job


def speedup_of_workers() -> float:
    """Return by how many times they outnumber this process's threads."""
    return n_threads() / local_threads()
