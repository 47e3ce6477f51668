"""The memory and scratch space that a job may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

import dask
from dask.utils import parse_bytes

from rpdask.runtime.scheduling import active_client, enclosing_worker
from rpdask.runtime.workers import ask, ready_workers
from rpdask.store.temporary import locked_folder


def driver_memory() -> int:
    """The bytes that this process may use: Dask's setting ``rpdask.memory-limit``, or what the machine allows.

    A fit inside a task has its share of the worker's.
    """
    if limit := dask.config.get("rpdask.memory-limit", None):
        return parse_bytes(limit)
    if (worker := enclosing_worker()) and worker.memory_manager.memory_limit:
        return worker.memory_manager.memory_limit // worker.state.nthreads
    from distributed.system import MEMORY_LIMIT  # which knows containers

    return MEMORY_LIMIT


def task_memory() -> int:
    """The bytes of everything that runs tasks, together."""
    if client := active_client():
        ready_workers(client)
        workers = ask(client, "identity", n_workers=-1)["workers"].values()
        return sum(worker["memory_limit"] or driver_memory() for worker in workers) or driver_memory()
    return driver_memory()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder under Dask's ``temporary-directory``, removed afterwards."""
    with locked_folder(scratch_parent(), "rpdask-") as folder:
        yield folder


def scratch_parent() -> Path:
    (folder := Path(dask.config.get("temporary-directory", None) or gettempdir())).mkdir(parents=True, exist_ok=True)
    return folder


def working_set_memory() -> int:
    """The bytes of rows that a solver on the driver may hold."""
    return min(256 * 2**20, driver_memory() // 8)


def working_sets_at_once() -> int:
    return driver_memory() // (4 * working_set_memory())
