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
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes, parse_timedelta

from rpdask.errors import InputError, check_count, check_keys, check_seconds, extra
from rpdask.runtime import progress
from rpdask.runtime.spill import scratch_folder
from rpdask.runtime.workers import ANY_PORT, CONNECT_SECONDS, close, ready_workers
from rpdask.store.disk import locked_folder

_WATCH_SECONDS = 1  # a look costs nothing beside the wait for a new job


def check_slurm(settings: dict[str, Any], n_jobs: int | None) -> None:
    core, slurm = (extra(f"dask_jobqueue.{module}", "slurm") for module in ("core", "slurm"))
    known = {name for kind in (core.Job, core.JobQueueCluster, slurm.SLURMJob) for name in signature(kind).parameters}
    check_keys("[cluster.slurm]", settings, known - {"n_workers", "job_cls", "loop", "asynchronous", "scheduler"})
    if not isinstance(settings.get("security", True), bool):
        raise InputError(f"security must be true or false; got {settings['security']!r}.")
    if not isinstance(flags := settings.get("worker_extra_args", []), list):
        raise InputError(f"worker_extra_args must be a list; got {flags!r}.")
    if n_jobs is None or not {"cores", "memory"} <= settings.keys():
        raise InputError("SLURM needs workers, the number of jobs, in [cluster]; and cores and memory for each.")


def submit_jobs(given: dict[str, Any], n_jobs: int, shared_folder: str, stack: ExitStack) -> Any:
    """Return a cluster whose jobs are replaced as they end, and cancelled when ``stack`` closes."""
    slurm = extra("dask_jobqueue.slurm", "slurm")
    try:
        cluster = slurm.SLURMCluster(job_cls=_job_class(slurm.SLURMJob), **_settings(given, shared_folder, stack))
        stack.callback(close, cluster)
        cluster.scale(jobs=n_jobs)
        cluster.sync(_submitted, cluster)
    except (RuntimeError, ValueError, FileNotFoundError) as error:
        reason = " ".join(str(error).rpartition("stderr:")[2].split()) or error
        raise InputError(f"The SLURM jobs could not be submitted: {reason}") from error
    stack.callback(run_coroutine_threadsafe(_replace_ended_jobs(cluster), cluster.loop.asyncio_loop).cancel)
    return cluster


def _settings(given: dict[str, Any], shared_folder: str, stack: ExitStack) -> dict[str, Any]:
    """The job file's, over the site's in Dask's configuration."""

    def of_site(name: str) -> Any:
        return dask.config.get(f"jobqueue.slurm.{name}", None)

    key_folder = given.get("shared_temp_directory") or of_site("shared-temp-directory") or shared_folder
    settings = given | {"security": _credentials(Path(key_folder), stack) if given.get("security", True) else None}
    # Status pages are plain HTTP, and by default on every interface.
    options = (
        {"dashboard_address": ANY_PORT} | (of_site("scheduler-options") or {}) | given.get("scheduler_options", {})
    )
    settings["scheduler_options"] = {name.replace("-", "_"): value for name, value in options.items()}
    flags = given.get("worker_extra_args", of_site("worker-extra-args") or [])
    settings["worker_extra_args"] = ["--dashboard-address", ANY_PORT, *flags]
    settings["python"] = given.get("python") or of_site("python") or shlex.quote(sys.executable)
    if folder := given.get("local_directory") or of_site("local-directory"):
        settings["local_directory"] = _one_word(folder)
    return settings


def _one_word(text: str) -> str:
    """Variables such as $TMPDIR stay for the node to expand, and text that the user has quoted stays as it is."""
    return f'"{text}"' if " " in text and not re.search(r"""["'\\]""", text) else text


def _job_class(base: Any) -> Any:
    """dask-jobqueue joins the words of a job's script without quoting any."""
    from distributed.core import Status

    class Job(base):
        def __init__(self, *arguments: Any, security: Any = None, **settings: Any) -> None:
            files = security and security.get_tls_config_for_role("worker")
            quoted = security and SimpleNamespace(
                get_tls_config_for_role=lambda _: {name: shlex.quote(str(file)) for name, file in files.items()}
            )
            super().__init__(*arguments, security=quoted, **settings)
            self.job_header: str = re.sub(
                r"(?m)^(#SBATCH -[eoJ] )(.*)$", lambda line: line[1] + _one_word(line[2]), self.job_header
            )

        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # a closing cluster asserts this of each job that a traceback keeps alive

    return Job


async def _replace_ended_jobs(cluster: Any) -> None:
    """A job has ended, as at its walltime, if it had workers and they stay away for longer than a restart takes."""
    patience, last_seen = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout")), {}
    while True:
        await sleep(_WATCH_SECONDS)
        names = [str(worker.name) for worker in cluster.scheduler.workers.values()]
        for job in cluster.worker_spec.keys() & {*names, *(name.rpartition("-")[0] for name in names)}:
            last_seen[job] = monotonic()
        if ended := [job for job in cluster.worker_spec if last_seen.get(job, inf) < monotonic() - patience]:
            cluster.scale(jobs=len(cluster.worker_spec) + len(ended))  # first, so that no name is used twice
            with suppress(RuntimeError):  # if sbatch refuses, the fit goes on with the workers that are left
                await cluster.scale_down(ended)


def _credentials(shared_folder: Path, stack: ExitStack) -> Any:
    """Return a key for this run. It lies in a private folder within one that the nodes see, as they do not /tmp."""
    from distributed import Security

    extra("cryptography", "slurm")
    made = Security.temporary()
    file = stack.enter_context(locked_folder(shared_folder, ".rpdask-key-")) / "credentials.pem"
    file.touch(0o600)
    file.write_text(made.tls_worker_key + made.tls_worker_cert)
    files = {f"tls_{role}_{part}": str(file) for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(file), **files)


async def _submitted(cluster: Any) -> None:
    """Scaling submits in the background, and only logs sbatch's refusal. Awaiting a refused job raises it."""
    await cluster
    for job in list(cluster.workers.values()):
        await job


MAX_LOCAL_WORKERS, MAX_JOBS = 1024, 100_000  # beyond any machine or queue, so that a typing error is refused
# Dask gives up for good on a worker that happens to be restarting 15 seconds after it was last lost.
ALWAYS_RESTART = {"distributed.deploy.lost-worker-timeout": "365 days"}
_LEAST_MEMORY = 200e6  # the libraries alone take more


@dataclass
class Cluster:
    """Local ``workers``, that many ``slurm`` jobs, a running scheduler, or with none of them threads."""

    workers: int | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    memory_limit: str | None = None
    scratch: str | None = None
    worker_timeout: str | None = None
    slurm: dict[str, Any] | None = None
    """The arguments of dask-jobqueue's ``SLURMCluster``."""
    folder: str = "."
    """That of the job, which every node must see."""

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.workers, self.scheduler, self.scheduler_file)) > 1:
            raise InputError("Give only one of `workers`, `scheduler` and `scheduler_file`.")
        if self.workers is not None:
            check_count("`workers`", self.workers, most=MAX_LOCAL_WORKERS if self.slurm is None else MAX_JOBS)
        try:
            self.limit = parse_bytes(self.memory_limit) if self.memory_limit else None
        except ValueError:
            raise InputError(f"`memory_limit` takes a size such as 600MB or 4GB; got {self.memory_limit!r}.") from None
        if self.limit is not None and self.limit < _LEAST_MEMORY:
            raise InputError(f"`memory_limit` {self.memory_limit} is too little: the libraries alone take over 200MB.")
        if self.scratch and "://" in self.scratch:
            raise InputError(f"`scratch` must be a folder, not a URL; got {self.scratch}.")
        self.patience = self.worker_timeout and check_seconds("`worker_timeout`", self.worker_timeout)
        if self.slurm is not None:
            check_slurm(self.slurm, self.workers)

    @contextmanager
    def running(self) -> Iterator[None]:
        local = self.workers and self.slurm is None
        settings = {
            "temporary-directory": self.scratch and str(Path(self.scratch).absolute()),
            "rpdask.memory-limit": None if local else self.limit,
            "rpdask.worker-timeout": self.patience,
        }
        with ExitStack() as stack:
            stack.enter_context(dask.config.set({key: value for key, value in settings.items() if value}))
            if self.workers or self.scheduler or self.scheduler_file:
                client = self._start(stack) if self.workers else self._join()
                stack.callback(close, client)
                if not self.workers or find_spec("bokeh"):
                    progress.note(f"Dashboard: {client.dashboard_link}")
                ready_workers(client)
            yield

    def _start(self, stack: ExitStack) -> Any:
        from distributed import Client, LocalCluster

        from rpdask.runtime.keyed_tcp import PROTOCOL, SharedKey

        assert self.workers
        if self.slurm is not None:
            return Client(submit_jobs(self.slurm, self.workers, self.scratch or self.folder, stack))
        scratch = {"temporary-directory": str(stack.enter_context(scratch_folder()))}
        stack.enter_context(dask.config.set(scratch | ALWAYS_RESTART))
        cluster = LocalCluster(
            n_workers=self.workers,
            threads_per_worker=max(1, CPU_COUNT // self.workers),
            memory_limit=self.limit or "auto",
            host="127.0.0.1",
            protocol=PROTOCOL,
            security=SharedKey(),
            dashboard_address=ANY_PORT,
            worker_dashboard_address=ANY_PORT,
            silence_logs=logging.CRITICAL,
        )
        stack.callback(close, cluster)
        return Client(cluster)

    def _join(self) -> Any:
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
