"""Running a task graph: on the active Client if there is one, else on threads."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from itertools import islice
from threading import Lock
from typing import Any, TypeAlias
from uuid import uuid4

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.optimization import cull
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import parse_bytes
from threadpoolctl import ThreadpoolController

from rpdask.runtime import progress
from rpdask.runtime.workers import ready_workers, run_graph

Graph: TypeAlias = dict[Any, Any]
LIBRARY_BYTES, _TASK_BYTES = 300 * 10**6, 150 * 10**6
_only_here = ContextVar("only_here", default=False)


@contextmanager
def only_here() -> Iterator[None]:
    """Run graphs on this process's threads, whatever Client is active."""
    token = _only_here.set(True)
    try:
        yield
    finally:
        _only_here.reset(token)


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


def _scheduler() -> Any:
    """The user's choice, or None."""
    return None if _only_here.get() or enclosing_worker() else get_scheduler()


def active_client() -> Any:
    owner = getattr(_scheduler(), "__self__", None)
    return owner if "distributed" in sys.modules and isinstance(owner, sys.modules["distributed"].Client) else None


def on_threads() -> bool:
    return _scheduler() in (None, dask.threaded.get, dask.get)


def n_threads() -> int:
    if client := active_client():
        return sum(ready_workers(client).values())
    return local_threads()


def local_threads() -> int:
    """As many as there are cores, or as Dask's setting ``rpdask.memory-limit`` has room for. A task has one."""
    if enclosing_worker():
        return 1
    threads = dask.config.get("num_workers", None) or CPU_COUNT
    if limit := dask.config.get("rpdask.memory-limit", None):
        return max(1, min(threads, (parse_bytes(limit) - LIBRARY_BYTES) // _TASK_BYTES))
    return threads


def new_name(word: str) -> str:
    """A task name. The dashboard shows ``word``; the rest keeps any two computations apart."""
    return f"{word}-{uuid4().hex}"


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


_one_blas_thread = _OneBlasThread()


def compute(
    graph: Graph, keys: Sequence[Hashable], *, name: str, parts: Sequence[Hashable], hold: Sequence[Hashable] = ()
) -> tuple[list[Any], list[Any]]:
    """The values of ``keys``, and for each of ``hold`` a node that later graphs can use.

    Held results stay on the workers, which can compute them again if one dies. Progress counts ``parts``.
    """
    graph = cull(graph, [*keys, *hold])[0]
    progress.update(name, 0, len(parts))
    try:
        if client := active_client():
            return run_graph(client, graph, keys, hold, parts, name)
        return _run_here(graph, keys, hold, parts, name)
    finally:
        progress.update(name, len(parts), len(parts))


@contextmanager
def _fetching_futures(graph: Graph) -> Iterator[Graph]:
    """A task that was given a persisted array fetches its chunks, and leaves its slot in case they are to come."""
    from_cluster = enclosing_worker() and [key for key, node in graph.items() if isinstance(node, TaskRef)]
    if not from_cluster:
        yield graph
        return
    from distributed import Future, worker_client

    with worker_client() as client:
        yield graph | {key: Task(key, Future(graph[key].key, client).result) for key in from_cluster}


def _run_here(
    graph: Graph, keys: Sequence[Hashable], hold: Sequence[Hashable], parts: Sequence[Hashable], name: str
) -> tuple[list[Any], list[Any]]:
    unfinished = set(parts)

    def report(key: Hashable, *_: Any) -> None:
        unfinished.discard(key)
        progress.update(name, len(parts) - len(unfinished), len(parts))

    settings: dict[str, Any] = {"callbacks": [(None, None, None, report, None)], "num_workers": n_threads()}
    side_by_side = len(parts) > 1 and not enclosing_worker()
    with _one_blas_thread() if side_by_side else nullcontext(), _fetching_futures(graph) as graph:
        if get := _scheduler():
            values = get(graph, [*keys, *hold])
        else:
            values = (dask.threaded.get if side_by_side else dask.get)(graph, [*keys, *hold], **settings)
    return list(values[: len(keys)]), [DataNode(None, value) for value in values[len(keys) :]]


def map_in_order(function: Callable[..., Any], jobs: Iterable[Sequence[Any]], name: str = "read") -> Iterator[Any]:
    """``function(*job)`` for each job, as tasks, with only a few jobs in memory at a time."""
    jobs = iter(jobs)
    while window := list(islice(jobs, 2 * n_threads())):
        prefix = new_name(name)
        graph: Graph = {(prefix, i): Task((prefix, i), function, *job) for i, job in enumerate(window)}
        yield from compute(graph, list(graph), name=name, parts=list(graph))[0]


def map_here(function: Callable[[Any], Any], items: Sequence[Any], most_at_once: int = CPU_COUNT) -> list[Any]:
    """Work on what the driver holds: one item gets all the cores, and several get one each."""
    if len(items) <= 1 or enclosing_worker():
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(min(most_at_once, local_threads()))
    try:
        with _one_blas_thread():
            return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
