"""Running a task graph: on the active Client if there is one, else on threads."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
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
from threadpoolctl import ThreadpoolController

from rpdask.engine import progress

Graph: TypeAlias = dict[Any, Any]
_PROGRESS_STEPS = 40


def active_client() -> Any:
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if "distributed" in sys.modules and isinstance(owner, sys.modules["distributed"].Client) else None


def n_threads() -> int:
    if client := active_client():
        return max(1, sum(client.nthreads().values()))
    return dask.config.get("num_workers", None) or CPU_COUNT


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
    listener = progress.listener.get()
    watched = list(parts[:: -(-len(parts) // _PROGRESS_STEPS)]) if listener and parts else []
    graph = cull(graph, [*keys, *hold])[0]
    finished = iter(range(len(watched) + 1))

    def report(*_: Any) -> None:
        if listener and watched:
            listener.update(name, next(finished), len(watched))

    report()
    if client := active_client():
        return _on_cluster(client, graph, keys, hold, watched, report, name)
    watching = set(watched)
    callbacks = [(None, None, None, lambda key, *_: report() if key in watching else None, None)]
    with _one_blas_thread() if len(parts) > 1 else nullcontext():
        get = get_scheduler() or (dask.threaded.get if len(parts) > 1 else dask.get)
        values = get(graph, [*keys, *hold], **({"callbacks": callbacks} if watched else {}))
    return list(values[: len(keys)]), [DataNode(None, value) for value in values[len(keys) :]]


def _nothing(_: Any) -> None:
    """A part's end, without its result: a future on the part itself would keep that in memory."""


def _on_cluster(
    client: Any,
    graph: Graph,
    keys: Sequence[Hashable],
    hold: Sequence[Hashable],
    watched: Sequence[Hashable],
    report: Callable[[], None],
    name: str,
) -> tuple[list[Any], list[Any]]:
    from distributed import KilledWorker, as_completed, span, wait

    tick = new_name("progress")
    ticks = {(tick, i): Task((tick, i), _nothing, TaskRef(key)) for i, key in enumerate(watched)}
    # Weights and working sets go in the graph on purpose: scattered data would be lost with its worker.
    with span(name), dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        wanted, held, ticked = client.get({**graph, **ticks}, [list(keys), list(hold), list(ticks)], sync=False)
    for _ in as_completed(ticked):
        report()
    try:
        if not keys:  # nothing else would report their errors
            client.gather([future for future in wait(held).done if future.status != "finished"])
        return client.gather(list(wanted)), list(held)
    except KilledWorker as error:
        raise MemoryError(
            f"Workers kept dying in the pass {name!r}, most likely out of memory. Give them more, or lower k."
        ) from error


def map_in_order(function: Callable[..., Any], jobs: Iterable[Sequence[Any]], name: str = "read") -> Iterator[Any]:
    """``function(*job)`` for each job, as tasks, with only a few jobs in memory at a time."""
    jobs = iter(jobs)
    while window := list(islice(jobs, 2 * n_threads())):
        prefix = new_name(name)
        graph: Graph = {(prefix, i): Task((prefix, i), function, *job) for i, job in enumerate(window)}
        yield from compute(graph, list(graph), name=name, parts=list(graph))[0]


def map_here(function: Callable[[Any], Any], items: Sequence[Any], most_at_once: int = CPU_COUNT) -> list[Any]:
    """Work on what the driver holds: one item gets all the cores, and several get one each."""
    if len(items) <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(min(most_at_once, dask.config.get("num_workers", None) or CPU_COUNT))
    try:
        with _one_blas_thread():
            return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
