"""This process's resources: its settings, its threads and its memory allocator."""

import ctypes
import math
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from mmap import PAGESIZE
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from rpdask.errors import check_seconds


def setting(name: str, default: Any = None) -> Any:
    import dask

    return dask.config.get(name, default)


def memory_limit() -> int | None:
    from dask.utils import parse_bytes

    limit = setting("rpdask.memory-limit")
    return parse_bytes(limit) if limit else None


def worker_timeout() -> float:
    """Long enough for a batch queue or a cloud to start a node."""
    return check_seconds("rpdask.worker-timeout", str(setting("rpdask.worker-timeout", "10m")))


def scheduler_timeout() -> float:
    """Long enough for a scheduler to take in the largest graph."""
    return check_seconds("rpdask.scheduler-timeout", str(setting("rpdask.scheduler-timeout", "2m")))


LIBRARY_BYTES = 300 * 10**6  # measured: Python with NumPy, SciPy, numba and Dask, and compiled code
TASK_BYTES = 150 * 10**6  # a block, what is made of it, and what the allocator has yet to return
_WORTH_THREADS = 2e9  # operations: 50 ms on one thread, about as long as an idle BLAS's threads spin


def enclosing_worker() -> Any:
    """Return the worker whose task this thread runs, unless the task has left its slot, as ``worker_client()`` does.

    Such a task runs its graphs itself. Were it to wait for other tasks, those might find every slot taken.
    """
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker, threadpoolexecutor

    with suppress(ValueError):
        return get_worker() if getattr(threadpoolexecutor.thread_state, "proceed", True) else None
    return None


class _OneBlasThread:
    """Limits BLAS while tasks run side by side. The limit is the whole process's, so users are counted."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.users = 0

    @cache  # noqa: B019  # there is one instance
    def _controller(self) -> ThreadpoolController:
        import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, so that it is found

        return ThreadpoolController()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.limits = self._controller().limit(limits=1, user_api="blas")
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limits.restore_original_limits()


one_blas_thread = _OneBlasThread()


def blas_threads_for(operations: float) -> AbstractContextManager[None]:
    """NumPy and SciPy each have a BLAS, whose threads spin after a call. Small work that uses both waits for those."""
    return one_blas_thread() if operations < _WORTH_THREADS else nullcontext()


@cache
def n_cores() -> int:
    from joblib import cpu_count  # which knows containers

    return cpu_count()


def local_threads() -> int:
    """Return the cores, or as many threads as Dask's setting ``rpdask.memory-limit`` has room for. A task has one."""
    if "dask" not in sys.modules:  # as when rows in memory are predicted
        return n_cores()
    if enclosing_worker():
        return 1
    from dask.system import CPU_COUNT

    threads = setting("num_workers") or CPU_COUNT
    if limit := memory_limit():
        return max(1, min(threads, (limit - LIBRARY_BYTES) // TASK_BYTES))
    return threads


def map_here(function: Callable[[Any], Any], items: Sequence[Any], most_at_once: int = sys.maxsize) -> list[Any]:
    """Map over items that the driver holds. One item gets all the cores, and several get one each."""
    if len(items) <= 1 or enclosing_worker():
        return [function(item) for item in items]
    with threads_here(min(most_at_once, local_threads())) as mapping:
        return list(mapping(function, items))


@contextmanager
def threads_here(count: int) -> Iterator[Callable[..., Iterable[Any]]]:
    """Yield a ``map`` that runs on so many threads, each with one for BLAS."""
    pool = ThreadPoolExecutor(count)
    try:
        with one_blas_thread():
            yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


# Unless the C library reuses freed blocks of rows, each is mapped anew, page by page. That takes a sixth of a pass in a
# new process, and a third of an ingest on Dask's workers, which are started so that they hand all memory back at once.
_M_TRIM_THRESHOLD = -1  # with the next: glibc's options
_M_MMAP_THRESHOLD = -3
_LARGEST_REUSED = 32 * 2**20  # with the next: what glibc comes to by itself
_KEPT_FREE = 64 * 2**20
_LEAST_MEMORY = 10**9  # for each thread. With less, what is kept could make a worker pause.
_TIGHT_SHARE = 0.5  # of the limit. Dask spills from 0.6 on,
_MILLISECONDS_BETWEEN_CHECKS = 100  # and checks this often.


def reuse_freed_blocks(worker: Any) -> None:
    """Tune the allocator of a worker that we started. While memory is tight, all freed blocks are handed back."""
    from tornado.ioloop import PeriodicCallback

    limit = worker.memory_manager.memory_limit or math.inf
    is_roomy = limit / worker.state.nthreads >= _LEAST_MEMORY
    if platform.libc_ver()[0] != "glibc" or not is_roomy:
        return
    library = ctypes.CDLL(None)
    library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
    library.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)

    def trim() -> None:
        if worker.monitor.get_process_memory() > _TIGHT_SHARE * limit:
            return_freed_memory()

    worker.periodic_callbacks[__name__] = callback = PeriodicCallback(trim, _MILLISECONDS_BETWEEN_CHECKS)
    callback.start()


def return_freed_memory() -> None:
    """Hand it back to the system. glibc keeps it for the thread that took it, and another thread would add its own."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def expect_large_blocks(memory_of_a_thread: float) -> None:
    """Free one large block, since glibc reuses those up to the largest that it has seen. No setting changes."""
    if memory_of_a_thread >= _LEAST_MEMORY:
        bytes(_LARGEST_REUSED - 2 * PAGESIZE)  # mapped and freed, but never touched
