"""Starting or joining a cluster for the length of a job."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from rpdask.engine import progress
from rpdask.engine.resources import scratch_folder
from rpdask.engine.workers import ready_workers
from rpdask.errors import InputError, check_count, check_keys, check_seconds, extra

_LOOPBACK, _ANY_PORT = "127.0.0.1", "127.0.0.1:0"
_CONNECT_SECONDS = 10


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

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.workers, self.scheduler, self.scheduler_file)) > 1:
            raise InputError("Give only one of --workers, --scheduler and --scheduler-file.")
        if self.workers is not None:
            check_count("--workers", self.workers)
        try:
            self.limit = parse_bytes(self.memory_limit) if self.memory_limit else None
        except ValueError:
            raise InputError(f"--memory-limit takes a size such as 600MB or 4GB; got {self.memory_limit!r}.") from None
        if self.limit is not None and self.limit < 200e6:
            raise InputError(f"--memory-limit {self.memory_limit} is too little: the libraries alone take 200MB.")
        if self.scratch and "://" in self.scratch:
            raise InputError(f"--scratch must be a folder, not a URL; got {self.scratch}.")
        self.patience = self.worker_timeout and check_seconds("--worker-timeout", self.worker_timeout)
        if self.slurm is not None:
            self._check_slurm(self.slurm)

    def _check_slurm(self, settings: dict[str, Any]) -> None:
        core, slurm = (extra(f"dask_jobqueue.{module}", "slurm") for module in ("core", "slurm"))
        known = {
            name for kind in (core.Job, core.JobQueueCluster, slurm.SLURMJob) for name in signature(kind).parameters
        }
        check_keys("[cluster.slurm]", settings, known - {"n_workers", "job_cls", "loop", "asynchronous", "scheduler"})
        if not isinstance(settings.get("security", True), bool):
            raise InputError(f"security must be true or false; got {settings['security']!r}.")
        if not isinstance(flags := settings.get("worker_extra_args", []), list):
            raise InputError(f"worker_extra_args must be a list; got {flags!r}.")
        if self.workers is None or not {"cores", "memory"} <= settings.keys():
            raise InputError("SLURM needs workers, the number of jobs, in [cluster]; and cores and memory for each.")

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
                import distributed  # noqa: F401  # it sets up its logging, which is then turned down

                for name in "distributed", "tornado", "asyncio":
                    logging.getLogger(name).setLevel(logging.CRITICAL + 1)
                client = self._start(stack) if self.workers else self._join()
                stack.callback(_close, client)
                if not self.workers or find_spec("bokeh"):
                    progress.note(f"Dashboard: {client.dashboard_link}")
                ready_workers(client)
            yield

    def _start(self, stack: ExitStack) -> Any:
        from distributed import Client, LocalCluster

        assert self.workers
        if self.slurm is not None:
            return Client(self._submit(stack, self.slurm))
        stack.enter_context(dask.config.set({"temporary-directory": str(stack.enter_context(scratch_folder()))}))
        cluster = LocalCluster(
            n_workers=self.workers,
            threads_per_worker=max(1, CPU_COUNT // self.workers),
            memory_limit=self.limit or "auto",
            host=_LOOPBACK,
            dashboard_address=_ANY_PORT,
            worker_dashboard_address=_ANY_PORT,
            silence_logs=logging.CRITICAL,
        )
        stack.callback(_close, cluster)
        return Client(cluster)

    def _submit(self, stack: ExitStack, given: dict[str, Any]) -> Any:
        from distributed.core import Status

        slurm = extra("dask_jobqueue.slurm", "slurm")

        class Job(slurm.SLURMJob):  # type: ignore[name-defined]
            async def close(self) -> None:
                await super().close()
                self.status = Status.closed  # a closing cluster asserts this of each job that a traceback keeps alive

        settings = {"security": True, "shared_temp_directory": str(stack.enter_context(scratch_folder()))} | given
        if settings["security"]:
            extra("cryptography", "slurm")
        else:
            del settings["security"]  # dask-jobqueue takes False for credentials
        # Status pages are plain HTTP, and by default on every interface.
        settings["scheduler_options"] = {"dashboard_address": _ANY_PORT} | given.get("scheduler_options", {})
        flags = given.get("worker_extra_args", dask.config.get("jobqueue.slurm.worker-extra-args", None) or [])
        settings["worker_extra_args"] = ["--dashboard-address", _ANY_PORT, *flags]
        try:
            cluster = slurm.SLURMCluster(job_cls=Job, **settings)
            stack.callback(_close, cluster)
            cluster.scale(jobs=self.workers)
            cluster.sync(_submitted, cluster)
        except (RuntimeError, ValueError, FileNotFoundError) as error:
            reason = " ".join(str(error).rpartition("stderr:")[2].split()) or error
            raise InputError(f"The SLURM jobs could not be submitted: {reason}") from error
        return cluster

    def _join(self) -> Any:
        from distributed import Client

        if self.scheduler_file and not Path(self.scheduler_file).is_file():
            raise FileNotFoundError(
                f"{self.scheduler_file}: there is no such scheduler file. Is the scheduler running?"
            )
        try:
            return Client(self.scheduler, scheduler_file=self.scheduler_file, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"No scheduler answers at {self.scheduler or self.scheduler_file} ({error}). Check that it is "
                "running, and any TLS settings."
            ) from error


async def _submitted(cluster: Any) -> None:
    """Scaling submits in the background, and only logs sbatch's refusal. Awaiting a refused job raises it."""
    await cluster
    for job in list(cluster.workers.values()):
        await job


def _close(closable: Any) -> None:
    """A cluster that is gone cannot answer, and that must not hide the first error."""
    with suppress(OSError, RuntimeError):
        closable.close(timeout=_CONNECT_SECONDS)
