"""Starting or joining a cluster for the length of a job."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from rpdask.errors import InputError, check_count, check_seconds
from rpdask.runtime import progress
from rpdask.runtime.scratch import scratch_folder
from rpdask.runtime.slurm import check_slurm, submit_jobs
from rpdask.runtime.workers import ANY_PORT, CONNECT_SECONDS, close, ready_workers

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
            raise InputError("Give only one of --workers, --scheduler and --scheduler-file.")
        if self.workers is not None:
            check_count("--workers", self.workers, most=MAX_LOCAL_WORKERS if self.slurm is None else MAX_JOBS)
        try:
            self.limit = parse_bytes(self.memory_limit) if self.memory_limit else None
        except ValueError:
            raise InputError(f"--memory-limit takes a size such as 600MB or 4GB; got {self.memory_limit!r}.") from None
        if self.limit is not None and self.limit < _LEAST_MEMORY:
            raise InputError(f"--memory-limit {self.memory_limit} is too little: the libraries alone take over 200MB.")
        if self.scratch and "://" in self.scratch:
            raise InputError(f"--scratch must be a folder, not a URL; got {self.scratch}.")
        self.patience = self.worker_timeout and check_seconds("--worker-timeout", self.worker_timeout)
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
