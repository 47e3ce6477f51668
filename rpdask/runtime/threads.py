"""The threads of this process."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from rpdask.runtime.settings import memory_limit, setting

LIBRARY_BYTES = 300 * 10**6  # measured: Python with NumPy, SciPy, numba and Dask, and compiled code
_TASK_BYTES = 150 * 10**6  # a block, what is made of it, and what the allocator has yet to return
_WORTH_THREADS = 2e9  # operations: 50 ms on one thread, about as long as an idle BLAS's threads spin


def enclosing_worker() -> Any:
    """The worker whose task this thread runs, unless the task has left its slot, as ``worker_client()`` does.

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
        self.lock, self.users = Lock(), 0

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
    """As many as there are cores, or as Dask's setting ``rpdask.memory-limit`` has room for. A task has one."""
    if "dask" not in sys.modules:  # as when rows in memory are predicted
        return n_cores()
    if enclosing_worker():
        return 1
    from dask.system import CPU_COUNT

    threads = setting("num_workers") or CPU_COUNT
    if limit := memory_limit():
        return max(1, min(threads, (limit - LIBRARY_BYTES) // _TASK_BYTES))
    return threads


def map_here(function: Callable[[Any], Any], items: Sequence[Any], most_at_once: int = sys.maxsize) -> list[Any]:
    """Work on what the driver holds: one item gets all the cores, and several get one each."""
    if len(items) <= 1 or enclosing_worker():
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(min(most_at_once, local_threads()))
    try:
        with one_blas_thread():
            return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
