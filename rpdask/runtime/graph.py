"""Running a task graph: on the active Client if there is one, else on threads."""

import math
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from itertools import islice
from typing import Any

from rpdask.runtime import progress
from rpdask.runtime.resources import (
    enclosing_worker,
    expect_large_blocks,
    local_threads,
    memory_limit,
    one_blas_thread,
    setting,
)
from rpdask.runtime.workers import Graph, all_can_write, call, literal, new_name, ready_workers, run_graph, scatter
from rpdask.store.paths import Location

_JOBS_A_THREAD = 2  # so that a thread that ends early finds more, while few results are in memory
_only_here = ContextVar("only_here", default=False)


@contextmanager
def only_here(wanted: bool = True) -> Iterator[None]:
    """If ``wanted``, run graphs on this process's threads, whatever Client is active."""
    token = _only_here.set(wanted or _only_here.get())
    try:
        yield
    finally:
        _only_here.reset(token)


def _scheduler() -> Any:
    """The user's choice, or None."""
    from dask.base import get_scheduler

    chosen = "distributed" in sys.modules or setting("scheduler")  # Dask would import it only to find no Client
    return get_scheduler() if chosen and not (_only_here.get() or enclosing_worker()) else None


def active_client() -> Any:
    owner = getattr(_scheduler(), "__self__", None)
    return owner if "distributed" in sys.modules and isinstance(owner, sys.modules["distributed"].Client) else None


def on_threads() -> bool:
    import dask.threaded

    return _scheduler() in (None, dask.threaded.get, dask.get)


def on_one_host() -> bool:
    return not (client := active_client()) or type(client.cluster).__name__ == "LocalCluster"


def workers_can_write(folder: Location) -> bool:
    """Return whether tasks find this folder, and may write in it."""
    client = active_client()
    return not client or all_can_write(client, folder)


def n_threads() -> int:
    if client := active_client():
        return sum(ready_workers(client).values())
    return local_threads()


def thread_places() -> list[str | None]:
    """For each thread its worker, or None for this process. Workers take turns."""
    if not (client := active_client()):
        return [None] * local_threads()
    workers = sorted(ready_workers(client).items())
    return [own for turn in range(max(n for _, n in workers)) for own, n_threads in workers if turn < n_threads]


def in_equal_runs(threads: Sequence[str | None], count: int) -> list[str | None]:
    """A place for each of so many tasks, so that neighbours share a worker."""
    ordered = sorted(threads, key=str)
    return [ordered[number * len(ordered) // count] for number in range(count)]


def send(value: Any) -> Any:
    """A node for a value that many tasks need. No scheduler keeps it, so what is made from it can be `Lost`."""
    client = active_client()
    return scatter(client, value, direct=on_one_host()) if client else literal(value)


def is_held(node: Any) -> bool:
    return getattr(node, "status", "finished") == "finished"


def compute(
    graph: Graph,
    keys: Sequence[Hashable],
    *,
    name: str,
    parts: Sequence[Hashable],
    hold: Sequence[Hashable] = (),
    places: Mapping[Hashable, str | None] | None = None,
) -> tuple[list[Any], list[Any]]:
    """The values of ``keys``, and for each of ``hold`` a node that later graphs can use.

    Held results stay on the workers, which can compute them again if one dies. Progress counts ``parts``. Tasks
    run at their ``places`` if those are still there.
    """
    from dask.optimization import cull

    graph = cull(graph, [*keys, *hold])[0]
    progress.update(name, 0, len(parts))
    try:
        if client := active_client():
            return run_graph(client, graph, keys, hold, parts, name, places or {}, on_one_host())
        return _run_here(graph, keys, hold, parts, name)
    finally:
        progress.update(name, len(parts), len(parts))


@contextmanager
def _fetching_futures(graph: Graph) -> Iterator[Graph]:
    """A task that was given a persisted array fetches its chunks, and leaves its slot in case they are to come."""
    from dask.task_spec import TaskRef

    from_cluster = enclosing_worker() and [key for key, node in graph.items() if isinstance(node, TaskRef)]
    if not from_cluster:
        yield graph
        return
    from distributed import Future, worker_client

    with worker_client() as client:
        yield graph | {key: call(Future(graph[key].key, client).result, key=key) for key in from_cluster}


def _run_here(
    graph: Graph, keys: Sequence[Hashable], hold: Sequence[Hashable], parts: Sequence[Hashable], name: str
) -> tuple[list[Any], list[Any]]:
    import dask.threaded

    expect_large_blocks((memory_limit() or math.inf) / n_threads())
    unfinished = set(parts)

    def report(key: Hashable, *_: Any) -> None:
        unfinished.discard(key)
        progress.update(name, len(parts) - len(unfinished), len(parts))

    settings: dict[str, Any] = {"callbacks": [(None, None, None, report, None)], "num_workers": n_threads()}
    side_by_side = len(parts) > 1 and not enclosing_worker()
    with one_blas_thread() if side_by_side else nullcontext(), _fetching_futures(graph) as graph:
        if get := _scheduler():
            values = get(graph, [*keys, *hold])
        else:
            values = (dask.threaded.get if side_by_side else dask.get)(graph, [*keys, *hold], **settings)
    return list(values[: len(keys)]), [literal(value) for value in values[len(keys) :]]


def map_in_order(
    function: Callable[..., Any], jobs: Iterable[Sequence[Any]], name: str = "read", graph: Graph | None = None
) -> Iterator[Any]:
    """``function(*job)`` for each job, as tasks, with only a few in memory at a time. Jobs may refer to ``graph``."""
    jobs = iter(jobs)
    while window := list(islice(jobs, _JOBS_A_THREAD * n_threads())):
        prefix = new_name(name)
        tasks = {(prefix, i): call(function, *job, key=(prefix, i)) for i, job in enumerate(window)}
        yield from compute((graph or {}) | tasks, list(tasks), name=name, parts=list(tasks))[0]
