"""Memory budgets in bytes: the driver's, the workers', and the shares of them for working sets and samples."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import psutil

from rpdask.errors import InputError
from rpdask.runtime.graph import active_client, n_threads, on_threads
from rpdask.runtime.resources import LIBRARY_BYTES, TASK_BYTES, enclosing_worker, memory_limit
from rpdask.runtime.workers import ask, ready_workers

MAX_WORKING_SET = 256 * 2**20  # with the copies that a solver makes, it takes about 1 GB
_SOLVING_FACTOR = 4  # the memory that solving a working set takes, over its size
_SHARE_FOR_SOLVING = 1 / 2  # of a small driver's memory; the rest is for the libraries and the passes
_WORDS_FACTOR = 16  # the memory that reading a text and counting its words takes, over its size
_USUAL_CELL = 8 * 2**20  # so much text is read at a time anyway
_NEGLIGIBLE = 20 * 10**6  # beside what a task takes anyway
_SPILLING_SHARE = 0.7  # of a worker's limit: Dask's default
_BYTES_OF_A_PASS = 90 * 10**6  # on each thread: its blocks, and the code that it is yet to load
_SHARE_FOR_WEIGHTS = 1 / 4  # as much as for rows
_SHARE_FOR_A_SAMPLE = 1 / 12  # it is held about three times while it travels


def driver_memory() -> int:
    """Return what this process may use: Dask's setting ``rpdask.memory-limit``, or what the machine allows.

    A fit inside a task has its share of the worker's.
    """
    if limit := memory_limit():
        return limit
    worker = enclosing_worker()
    if worker and worker.memory_manager.memory_limit:
        return worker.memory_manager.memory_limit // worker.state.nthreads
    from distributed.system import MEMORY_LIMIT  # which knows containers

    return MEMORY_LIMIT


def _worker_limits() -> list[int]:
    """Return the limit of each process that runs tasks."""
    client = active_client()
    if not client:
        return [driver_memory()]
    ready_workers(client)
    workers = ask(client, "identity", n_workers=-1)["workers"].values()
    return [worker["memory_limit"] or driver_memory() for worker in workers] or [driver_memory()]


def task_memory() -> int:
    """Return the total limit of the processes that run tasks."""
    return sum(_worker_limits())


def spare_memory() -> int:
    """Return what they can hold from one pass to the next, beside the libraries and other programs."""
    spare = sum(max(0, limit - LIBRARY_BYTES) for limit in _worker_limits())
    if on_threads():
        return min(spare, psutil.virtual_memory().available)
    return spare if active_client() else 0  # other schedulers start new processes for each pass


def memory_before_spilling() -> float:
    """Return what the workers can hold through a pass before Dask spills, beside all that they have loaded."""
    client = active_client()
    if not client:
        return math.inf
    total = 0.0
    for worker in ask(client, "identity", n_workers=-1)["workers"].values():
        unmanaged = worker["metrics"]["memory"] - worker["metrics"]["managed_bytes"]
        limit = _SPILLING_SHARE * (worker["memory_limit"] or math.inf)
        total += max(0.0, limit - unmanaged - worker["nthreads"] * _BYTES_OF_A_PASS)
    return total


def bytes_in_all(n_bytes: int, bytes_per_thread: int) -> int:
    """Return what a weight takes in all processes that run tasks."""
    return n_bytes + bytes_per_thread * n_threads()


def weights_that_fit(n_bytes: int, bytes_per_thread: int) -> int:
    """Return how many weights a solver may take on at once by choice, from what each costs in a process."""
    limits = _worker_limits()
    room = _SHARE_FOR_WEIGHTS * (min(driver_memory(), *limits) - LIBRARY_BYTES)
    return int(room / (n_bytes + bytes_per_thread * n_threads() / len(limits)))


def working_set_memory() -> int:
    """Return the bytes of rows that a solver on the driver may fetch."""
    return min(MAX_WORKING_SET, int(_SHARE_FOR_SOLVING * driver_memory() / _SOLVING_FACTOR))


def sample_memory() -> int:
    """Return the bytes of rows that the driver may sample. Tasks may get them, so they must fit there too."""
    return min(working_set_memory(), int(_SHARE_FOR_A_SAMPLE * min(_worker_limits())))


def task_working_set_memory() -> int:
    """Return the bytes of rows that a solver in a task may hold, with one on every thread."""
    spare = (task_memory() - len(_worker_limits()) * LIBRARY_BYTES) / n_threads()
    return max(0, int(_SHARE_FOR_SOLVING * spare / _SOLVING_FACTOR))


def longest_cell(most: int) -> int:
    """Return the bytes of the longest text that a task can split into words, within any limit that the user gave."""
    if not (memory_limit() or active_client()):
        return most
    spare = (task_memory() - len(_worker_limits()) * LIBRARY_BYTES) // n_threads()
    return min(most, max(spare // _WORDS_FACTOR, _USUAL_CELL))


@contextmanager
def larger_tasks(n_bytes: int, what: str) -> Iterator[None]:
    """Use as few threads as it takes for each task to have ``n_bytes`` more than usual, within the user's limit."""
    import dask

    if n_bytes < _NEGLIGIBLE or not (memory_limit() or active_client()):
        yield
        return
    limits = _worker_limits()
    needed = TASK_BYTES + n_bytes
    n_fitting = (min(limits) - LIBRARY_BYTES) // needed
    n_sharing = 1 if on_threads() else n_threads() // len(limits)
    if n_fitting < n_sharing:
        size = LIBRARY_BYTES + n_sharing * needed
        raise InputError(f"{what} takes about {size // 10**6:,}MB in each process. Raise `memory_limit`.")
    with dask.config.set(num_workers=min(n_fitting, n_threads())) if on_threads() else nullcontext():
        yield


def working_sets_at_once(size: int) -> int:
    """Return how many problems may be solved side by side, on rows of ``size`` bytes that they share."""
    return max(1, (driver_memory() - LIBRARY_BYTES) // (_SOLVING_FACTOR * max(size, working_set_memory())))


def check_memory(what: str, remedy: str, on_driver: float, shared: float = 0, on_each_thread: float = 0) -> None:
    """Refuse a job that needs more than a limit allows. The processes that run tasks split what is ``shared``."""
    limits = _worker_limits()
    of_a_worker = (shared + on_each_thread * n_threads()) / len(limits)
    needs = [(on_driver, driver_memory()), (of_a_worker, min(limits))]
    for n_bytes, limit in needs if active_client() else [(on_driver + of_a_worker, driver_memory())]:
        if n_bytes > max(limit - LIBRARY_BYTES, _NEGLIGIBLE):
            raise InputError(
                f"{what} would need about {(LIBRARY_BYTES + n_bytes) / 10**6:,.0f}MB in one process, which has "
                f"{limit / 10**6:,.0f}MB. Raise `memory_limit`, or {remedy}."
            )
