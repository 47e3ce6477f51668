"""Starting or joining a cluster for the length of a job."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from rpdask.engine import progress
from rpdask.errors import InputError, check_count

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS, _WORKER_SECONDS = 10, 600


@contextmanager
def cluster(
    workers: int | None = None,
    scheduler: str | None = None,
    scheduler_file: Path | None = None,
    memory_limit: str | None = None,
    scratch: Path | None = None,
) -> Iterator[None]:
    """Run passes on local ``workers``, on a running scheduler, or with neither on threads."""
    if sum(choice is not None for choice in (workers, scheduler, scheduler_file)) > 1:
        raise InputError("Give only one of --workers, --scheduler and --scheduler-file.")
    try:
        limit = parse_bytes(memory_limit) if memory_limit else None
    except ValueError:
        raise InputError(f"--memory-limit takes a size such as 600MB or 4GB; got {memory_limit!r}.") from None
    if limit is not None and limit < 200e6:
        raise InputError(f"--memory-limit {memory_limit} is too little: the libraries alone take about 200MB.")
    settings = {"temporary-directory": scratch and str(scratch), "rpdask.memory-limit": None if workers else limit}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({key: value for key, value in settings.items() if value}))
        if workers is not None:
            _start(stack, check_count("--workers", workers), limit)
        elif scheduler or scheduler_file:
            _join(stack, scheduler, scheduler_file)
        yield


def _start(stack: ExitStack, workers: int, memory_limit: int | None) -> None:
    from distributed import Client, LocalCluster

    from rpdask.engine.resources import scratch_folder

    stack.enter_context(dask.config.set({"temporary-directory": str(stack.enter_context(scratch_folder()))}))
    logging.getLogger("distributed").setLevel(logging.ERROR)
    local = LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, CPU_COUNT // workers),
        memory_limit=memory_limit or "auto",
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        silence_logs=logging.CRITICAL,
    )
    client = stack.enter_context(Client(stack.enter_context(local)))
    if find_spec("bokeh"):
        progress.note(f"Dashboard: {client.dashboard_link}")


def _join(stack: ExitStack, address: str | None, file: Path | None) -> None:
    from distributed import Client

    if file and not file.is_file():
        raise FileNotFoundError(f"{file}: there is no such scheduler file. Is the scheduler running?")
    try:
        client = stack.enter_context(Client(address, scheduler_file=file and str(file), timeout=_CONNECT_SECONDS))
    except (OSError, ValueError) as error:
        raise InputError(f"No scheduler answers at {address or file} ({error}). Check that it is running.") from error
    if not client.nthreads():
        progress.note("Waiting for a worker to join.")
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
