"""Building a task graph, and running it: on the active Client if there is one, else on threads.

Dask is imported on first use, since predicting rows in memory does without it.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from itertools import islice, repeat
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

from rpdask.errors import InputError
from rpdask.runtime import progress
from rpdask.runtime.resources import (
    enclosing_worker,
    expect_large_blocks,
    local_threads,
    memory_limit,
    one_blas_thread,
    setting,
)
from rpdask.runtime.workers import ON_DISK, Lost, all_can_write, ask, ready_workers, run_graph, scatter
from rpdask.store.paths import Location

Graph: TypeAlias = dict[Any, Any]
Node: TypeAlias = Any
"""What a task takes as an argument: a `call`, a `literal`, the `result_of` a task, or a future."""
Worker: TypeAlias = str | None
"""Its address, or None for this process."""
Item = TypeVar("Item")

NEVER_STOLEN = "split-stage"  # Dask lets no other worker steal a task of this name
FAN_IN = 4  # of a tree: fewer merging tasks, against the results that wait for one
_JOBS_PER_THREAD = 2  # so that a thread that ends early finds more, while few results are in memory
_SUBTREES_OF_A_RUN = 8  # at least, so that runs differ by no more than an eighth
_only_here = ContextVar("only_here", default=False)


def new_name(word: str) -> str:
    """Return a task name. The dashboard shows ``word``; the rest keeps any two computations apart."""
    return f"{word}-{uuid4().hex}"


def call(function: Callable[..., Any], *arguments: Any, key: Hashable = None) -> Node:
    """Return a call. Without a key, it runs inside the task that takes it as an argument."""
    from dask.task_spec import Task

    return Task(key, function, *arguments)


def result_of(key: Any) -> Node:
    from dask.task_spec import TaskRef

    return TaskRef(key)


def literal(value: Any, key: Any = None) -> Node:
    """Return a value that Dask does not look into. With a key, it is sent once to each worker."""
    from dask.task_spec import DataNode

    return DataNode(key, value)


@dataclass
class Held:
    """A result that stays on its worker. Once its graph has run, later ones can use the node."""

    node: Node = None


class TaskGraph:
    """The one way to make tasks and run them.

    An `InputError` in a task becomes its result, and that of every task that needs it. So the first fault in row order
    is the one that is raised, and no worker logs a crash.
    """

    def __init__(self, name: str, graph: Graph | None = None) -> None:
        """``name`` is shown as progress. ``graph`` has the tasks that arguments may refer to."""
        self.name = name
        self.graph = dict(graph or {})
        self._suffix = new_name("")
        self._counts = Counter[str]()
        self._workers: dict[Hashable, Worker] = {}
        self._progress_keys: list[Hashable] = []
        self._held: dict[Hashable, Held] = {}

    def share(self, value: Any) -> Node:
        """Return a node for a value that goes once to each worker."""
        key = new_name("shared")
        self.graph[key] = literal(value, key)
        return result_of(key)

    def add(
        self, word: str, function: Callable[..., Any], *arguments: Any, worker: Worker = None, on_disk: bool = False
    ) -> Node:
        """Add a task, which runs on ``worker`` if that is still there. Those named as the graph count as progress."""
        key: tuple[Any, ...] = (word + self._suffix, self._counts[word])
        if on_disk:
            key += (ON_DISK,)
        self._counts[word] += 1
        self.graph[key] = call(_guarded, function, *arguments, key=key)
        if worker:
            self._workers[key] = worker
        if word == self.name:
            self._progress_keys.append(key)
        return result_of(key)

    def map(
        self, function: Callable[..., Any], jobs: Iterable[Sequence[Any]], workers: Iterable[Worker] | None = None
    ) -> list[Node]:
        """Add the task ``function(*job)`` for each job."""
        placed = zip(jobs, workers or repeat(None), strict=False)
        return [self.add(self.name, function, *job, worker=worker) for job, worker in placed]

    def hold(self, node: Node) -> Held:
        """Persist this result too, when the graph runs."""
        return self._held.setdefault(node.key, Held())

    def tree(
        self, merge: Callable[[Any, Any], Any], nodes: Sequence[Node], fan_in: int = FAN_IN, worker: Worker = None
    ) -> Node:
        """Add a tree that merges these results in order, and return its root."""
        word = f"merge-{self.name}"
        return fold_in_a_tree(lambda group: self.add(word, _merge_all, merge, *group, worker=worker), nodes, fan_in)

    def compute(self, nodes: Sequence[Node]) -> list[Any]:
        return self.run(nodes, persist=())[0]

    def run(self, fetch: Sequence[Node], persist: Sequence[Node]) -> tuple[list[Any], list[Node]]:
        """Return the values of ``fetch``, and for each of ``persist`` a node that later graphs can use.

        Persisted results stay on the workers, which compute them again if one dies.
        """
        from dask.optimization import cull

        keys = [node.key for node in fetch]
        held_keys = [node.key for node in persist] + list(self._held)
        graph = cull(self.graph, keys + held_keys)[0]
        parts = self._progress_keys
        progress.update(self.name, 0, len(parts))
        try:
            if client := active_client():
                values, held = run_graph(client, graph, keys, held_keys, parts, self.name, self._workers, on_one_host())
            else:
                found = _run_here(graph, keys + held_keys, parts, self.name)
                values = found[: len(keys)]
                held = list(map(literal, found[len(keys) :]))
        finally:
            progress.update(self.name, len(parts), len(parts))
        for value in values:
            if isinstance(value, InputError):
                raise value
        for holder, node in zip(self._held.values(), held[len(persist) :], strict=True):
            holder.node = node
        return values, held[: len(persist)]


def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    for argument in arguments:
        if isinstance(argument, InputError):
            return argument
    try:
        return function(*arguments)
    except InputError as error:
        return InputError(str(error))  # without the traceback, which holds the block


def _merge_all(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    return reduce(merge, results)


def fold_in_a_tree(
    combine: Callable[[Sequence[Item]], Item], items: Sequence[Item], fan_in: int, subtree: int = 0, n_subtrees: int = 1
) -> Item:
    """Combine neighbours, up to ``fan_in`` at a time. Subtrees are equal shares of the items, as workers' runs are."""
    start, stop = (math.ceil(edge * len(items) / n_subtrees) for edge in (subtree, subtree + 1))
    group = items[start:stop]
    if len(group) > fan_in:
        branches = range(subtree * fan_in, (subtree + 1) * fan_in)
        group = [fold_in_a_tree(combine, items, fan_in, branch, n_subtrees * fan_in) for branch in branches]
    return combine(group) if len(group) > 1 else group[0]


def discard(*_: Any) -> None:
    """A task that only waits for its arguments."""


def map_tasks(
    function: Callable[..., Any], jobs: Iterable[Sequence[Any]], name: str, graph: Graph | None = None
) -> list[Any]:
    """Return ``function(*job)`` for each job, computed as tasks. Jobs may refer to ``graph``."""
    tasks = TaskGraph(name, graph)
    return tasks.compute(tasks.map(function, jobs))


def map_in_order(
    function: Callable[..., Any], jobs: Iterable[Sequence[Any]], name: str = "read", graph: Graph | None = None
) -> Iterator[Any]:
    """Yield the same, with only a few results in memory at a time."""
    jobs = iter(jobs)
    while window := list(islice(jobs, _JOBS_PER_THREAD * n_threads())):
        yield from map_tasks(function, window, name, graph)


def send(value: Any, worker: Worker = None) -> Node:
    """Return a node for a value that many tasks need. No scheduler keeps it, so what is made from it can be `Lost`."""
    client = active_client()
    return scatter(client, value, on_one_host(), worker) if client else literal(value)


def without_history(nodes: Sequence[Node]) -> list[Node]:
    """Return new nodes for persisted results, which stay where they are and can be `Lost`.

    The scheduler and the workers keep a record of every task that led to a result. These have none before them.
    """
    client = active_client()
    if not (client and nodes):
        return list(nodes)
    keys = [node.key for node in nodes]
    holders = ask(client, "who_has", keys=keys)
    if not all(holders.values()):
        raise Lost
    sent_keys = send(keys)
    tasks = TaskGraph("state")
    held = [
        tasks.add(NEVER_STOLEN, _held_here, sent_keys, index, worker=holders[key][0]) for index, key in enumerate(keys)
    ]
    return tasks.run([], persist=held)[1]


def _held_here(keys: Sequence[Hashable], index: int) -> Any:
    try:
        return enclosing_worker().data[keys[index]]
    except KeyError:
        raise Lost from None


def holders_of(nodes: Sequence[Node]) -> list[Worker] | None:
    """Return for each node a worker that holds what it is made from, if all are made from results that workers hold."""
    client = active_client()
    keys = [min(getattr(node, "dependencies", ()), key=str, default=None) for node in nodes]
    if not client or None in keys:
        return None
    holders = ask(client, "who_has", keys=keys)
    return [min(holders[key]) for key in keys] if all(holders.values()) else None


def run_numbers(count: int, n_runs: int) -> list[int]:
    """Cut so many items into nearly equal runs, each of a few whole subtrees of `fold_in_a_tree`."""
    n_subtrees = 2 ** math.ceil(math.log2(_SUBTREES_OF_A_RUN * n_runs))
    return [number * n_subtrees // count * n_runs // n_subtrees for number in range(count)]


def in_equal_runs(count: int) -> list[Worker]:
    """Return a worker for each of so many tasks. Neighbours are on the same one, so that few merges join two."""
    threads = sorted(thread_workers(), key=str)
    return [threads[run] for run in run_numbers(count, len(threads))]


def is_held(node: Node) -> bool:
    return getattr(node, "status", "finished") == "finished"


@contextmanager
def only_here(wanted: bool = True) -> Iterator[None]:
    """If ``wanted``, run graphs on this process's threads, whatever Client is active."""
    token = _only_here.set(wanted or _only_here.get())
    try:
        yield
    finally:
        _only_here.reset(token)


def _scheduler() -> Any:
    """Return the user's choice, or None."""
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
    client = active_client()
    return not client or type(client.cluster).__name__ == "LocalCluster"


def workers_can_write(folder: Location) -> bool:
    """Return whether tasks find this folder, and may write in it."""
    client = active_client()
    return not client or all_can_write(client, folder)


def n_threads() -> int:
    if client := active_client():
        return sum(ready_workers(client).values())
    return local_threads()


def thread_workers() -> list[Worker]:
    """Return each thread's worker. Workers take turns."""
    client = active_client()
    if not client:
        return [None] * local_threads()
    sizes = ready_workers(client)
    return [worker for turn in range(max(sizes.values())) for worker in sorted(sizes) if turn < sizes[worker]]


def _run_here(graph: Graph, keys: list[Hashable], parts: Sequence[Hashable], name: str) -> list[Any]:
    import dask.threaded

    expect_large_blocks((memory_limit() or math.inf) / n_threads())
    unfinished = set(parts)

    def report(key: Hashable, *_: Any) -> None:
        unfinished.discard(key)
        progress.update(name, len(parts) - len(unfinished), len(parts))

    side_by_side = len(parts) > 1 and not enclosing_worker()
    with one_blas_thread() if side_by_side else nullcontext(), _fetching_futures(graph) as graph:
        if get := _scheduler():
            return list(get(graph, keys))
        get = dask.threaded.get if side_by_side else dask.get
        return list(get(graph, keys, callbacks=[(None, None, None, report, None)], num_workers=n_threads()))


@contextmanager
def _fetching_futures(graph: Graph) -> Iterator[Graph]:
    """Let a task that was given a persisted array fetch its chunks. It leaves its slot in case they are to come."""
    from dask.task_spec import TaskRef

    from_cluster = enclosing_worker() and [key for key, node in graph.items() if isinstance(node, TaskRef)]
    if not from_cluster:
        yield graph
        return
    from distributed import Future, worker_client

    with worker_client() as client:
        yield graph | {key: call(Future(graph[key].key, client).result, key=key) for key in from_cluster}
