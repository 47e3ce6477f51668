"""Values between workers: packed into few bytes, and merged or handed on in trees, so that no link carries many."""

import pickle
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, row_by_row
from rpdask.runtime.graph import (
    NEVER_STOLEN,
    Node,
    TaskGraph,
    Worker,
    active_client,
    call,
    literal,
    send,
    thread_workers,
)
from rpdask.store.chunks import codecs

_LEAST_PACKED_BYTES = 2**16  # a smaller array takes a slow link less time than a task takes the scheduler
_ITEMS_AT_ONCE = 2**19  # which stay in the cache between the steps of packing
_WORD_SIZES = 1, 2, 4, 8
_LEAST_HANDED_ON = 2**20  # bytes, which are worth a graph of their own
_BRANCHES = 2  # of the tree that hands a value on


class _PackedItems(NamedTuple):
    """Which of them are not zero, and those. Both are compressed, the values byte by byte."""

    bitmap: bytes
    values: bytes


class _PackedArray:
    def __init__(self, buffer: pickle.PickleBuffer) -> None:
        item_bytes = memoryview(buffer).itemsize
        self.dtype = np.dtype(f"u{item_bytes if item_bytes in _WORD_SIZES else 1}")
        items = np.frombuffer(buffer.raw(), self.dtype)
        self.size = len(items)
        self.runs = []
        room = np.empty(min(self.size, _ITEMS_AT_ONCE) + 1, self.dtype)
        for first in range(0, self.size, _ITEMS_AT_ONCE):
            run = items[first : first + _ITEMS_AT_ONCE].view()
            run.flags.writeable = False  # so that one compiled version serves all
            values = room[: _keep_nonzero(run, room)]
            self.runs.append(_PackedItems(_compress(np.packbits(run != 0)), _compress(values)))

    def unpacked(self) -> Array:
        items = np.empty(self.size, self.dtype)
        room = np.empty(min(self.size, _ITEMS_AT_ONCE) + 1, self.dtype)
        for number, (bitmap, values) in enumerate(self.runs):
            run = items[number * _ITEMS_AT_ONCE :][:_ITEMS_AT_ONCE]
            if values:
                codecs().blosc.decompress(values, room)
            _spread_nonzero(room, np.unpackbits(np.frombuffer(codecs().blosc.decompress(bitmap), np.uint8)), run)
        return items.view(np.uint8)


def _compress(values: Array) -> bytes:
    blosc = codecs().blosc
    return blosc.compress(values, b"zstd", 1, blosc.SHUFFLE) if len(values) else b""


@row_by_row
def _keep_nonzero(items: Array, out: Array) -> int:
    count = np.uint64(0)
    for item in items:  # with no branch, since none could be predicted
        out[count] = item
        count += np.uint64(item != 0)
    return int(count)


@row_by_row
def _spread_nonzero(values: Array, is_nonzero: Array, out: Array) -> None:
    count = np.uint64(0)
    for j in range(len(out)):
        out[j] = values[count] * is_nonzero[j]
        count += np.uint64(is_nonzero[j])


class Parcel:
    """A value on its way to another process. Nothing is lost; zeros and rounded numbers take little room."""

    def __init__(self, value: Any) -> None:
        import cloudpickle

        self._arrays: list[_PackedArray] = []
        self._rest = cloudpickle.dumps(value, protocol=5, buffer_callback=self._stays_unpacked)

    def _stays_unpacked(self, buffer: pickle.PickleBuffer) -> bool:
        is_small = memoryview(buffer).nbytes < _LEAST_PACKED_BYTES
        if not is_small:
            self._arrays.append(_PackedArray(buffer))
        return is_small

    def open(self) -> Any:
        return pickle.loads(self._rest, buffers=[array.unpacked() for array in self._arrays])

    def __sizeof__(self) -> int:
        return len(self._rest) + sum(len(part) for array in self._arrays for run in array.runs for part in run)


def opened(value: Any) -> Any:
    """A value that has stayed in its process is in no parcel."""
    return value.open() if isinstance(value, Parcel) else value


class _OpenedOnce:
    """It travels as a parcel, which each process opens for all its tasks."""

    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel

    @cached_property
    def value(self) -> Any:
        return self.parcel.open()

    def __reduce__(self) -> tuple[Any, ...]:
        return _OpenedOnce, (self.parcel,)

    def __sizeof__(self) -> int:
        return self.parcel.__sizeof__()


def shared(tasks: TaskGraph, value: Any, is_fleeting: bool = False) -> Node:
    """Return a node for a value that tasks on any worker may need. The workers hand a large one on to each other.

    No scheduler keeps one that ``is_fleeting``, so what is made from it can be `Lost`.
    """
    if not active_client():
        return literal(value) if is_fleeting else tasks.share(value)
    parcel = _OpenedOnce(Parcel(value))
    is_large = parcel.__sizeof__() > _LEAST_HANDED_ON
    spreading = TaskGraph("share") if is_large else tasks
    node = send(parcel) if is_fleeting else spreading.share(parcel)
    if is_large:
        arrivals: list[Node] = []
        for number, worker in enumerate(dict.fromkeys(thread_workers())):
            earlier = [arrivals[(number - 1) // _BRANCHES]] if number else []
            arrivals.append(spreading.add(NEVER_STOLEN, _nothing, node, *earlier, worker=worker))
        _, held = spreading.run(arrivals, persist=[] if is_fleeting else [node])
        node = node if is_fleeting else held[0]
    return call(getattr, node, "value")


def _nothing(*_: Any) -> None:
    return None


def merged_in_place(
    tasks: TaskGraph, merge: Callable[[Any, Any], Any], nodes: Sequence[Node], workers: Sequence[Worker], fan_in: int
) -> Node:
    """As `TaskGraph.tree`, for results on these workers. Each merge is where most of its terms are."""
    placed = list(zip(nodes, workers, strict=True))
    n_merges = Counter[Worker]()
    while len(placed) > 1:
        groups = [placed[first : first + fan_in] for first in range(0, len(placed), fan_in)]
        placed = []
        for group in groups:
            n_terms = Counter(worker for _, worker in group)
            host = max(n_terms, key=lambda worker: (n_terms[worker], -n_merges[worker]))
            n_merges[host] += len(n_terms) > 1
            terms = [
                node if worker == host else tasks.add(NEVER_STOLEN, Parcel, node, worker=worker)
                for node, worker in group
            ]
            placed.append((tasks.add(NEVER_STOLEN, _merge_parcels, merge, False, *terms, worker=host), host))
    ((root, host),) = placed
    return tasks.add(NEVER_STOLEN, Parcel, root, worker=host)


def merged_across(
    tasks: TaskGraph, merge: Callable[[Any, Any], Any], results: Mapping[Worker, Node], is_sent: bool = True
) -> tuple[Worker, Node]:
    """Merge the workers' results in order, and return where that ends. Each worker gets at most two, and sends one."""
    items = list(results.items())
    middle = len(items) // 2
    worker, own = items[middle]
    if len(items) == 1 and not is_sent:
        return worker, own
    is_sent = is_sent and worker is not None
    sides = items[:middle], items[middle + 1 :]
    before, after = ([merged_across(tasks, merge, dict(side))[1]] if side else [] for side in sides)
    return worker, tasks.add(NEVER_STOLEN, _merge_parcels, merge, is_sent, *before, own, *after, worker=worker)


def _merge_parcels(merge: Callable[[Any, Any], Any], is_sent: bool, *results: Any) -> Any:
    result = reduce(merge, map(opened, results))
    return Parcel(result) if is_sent else result


def handed_on(tasks: TaskGraph, parcels: Sequence[Node], workers: Sequence[Worker]) -> dict[Worker, Node]:
    """Return a list of the parcels on each worker. The first few fetch them, and pass them on to the rest."""
    n_first = max(len(parcels), _BRANCHES)
    copies: list[Node] = []
    for number, worker in enumerate(workers):
        if number < n_first:
            copies.append(tasks.add(NEVER_STOLEN, listed, *parcels, worker=worker))
        else:
            copies.append(tasks.add(NEVER_STOLEN, list, copies[(number - n_first) // _BRANCHES], worker=worker))
    return dict(zip(workers, copies, strict=True))


def listed(*parcels: Parcel) -> list[Parcel]:
    return list(parcels)
