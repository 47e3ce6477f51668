"""Values between workers: packed into few bytes, and merged or handed on in trees, so that no link carries many."""

import pickle
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from math import ceil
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
    discard,
    fold_in_a_tree,
    literal,
    send,
    thread_workers,
)
from rpdask.store.chunks import codecs

_LEAST_PACKED_BYTES = 2**16  # a smaller array takes a slow link less time than a task takes the scheduler
_ITEMS_AT_ONCE = 2**19  # which stay in the cache between the steps of packing
_COMPRESSED_AT_ONCE = 2**17  # bytes of a long array. The default takes a third longer, and more maps fresh memory.
_WORD_SIZES = 1, 2, 4, 8
_LEAST_HANDED_ON = 2**20  # bytes, which are worth a graph of their own
_BRANCHES = 2  # of the tree that hands a value on


class _PackedItems(NamedTuple):
    """Which of them are not zero, and those. Both are compressed, the values byte by byte."""

    bitmap: bytes
    values: bytes


class _Room(threading.local):
    """Dask's workers hand freed memory back at once, and mapping it anew would take as long as the packing."""

    def __init__(self) -> None:
        self.words = np.empty(_ITEMS_AT_ONCE + 1, np.uint64)


_room = _Room()


class PackedArray:
    """An array of numbers on its way to another process. Nothing is lost."""

    def __init__(self, array: Array) -> None:
        self.shape = array.shape
        self.dtype = array.dtype
        self.nbytes = array.nbytes
        self._runs = []
        for run in _runs_of_words(np.ascontiguousarray(array)):
            run.flags.writeable = False  # so that one compiled version serves all
            room = _room.words.view(run.dtype)
            bitmap = np.empty(ceil(len(run) / 8), np.uint8)
            values = room[: _keep_nonzero(run, bitmap, room)]
            self._runs.append(_PackedItems(_compress(bitmap), _compress(values)))

    def unpack(self, out: Array) -> None:
        for run, (bitmap, values) in zip(_runs_of_words(out), self._runs, strict=True):
            room = _room.words.view(run.dtype)
            if values:
                codecs().blosc.decompress(values, room)
            _spread_nonzero(room, np.frombuffer(codecs().blosc.decompress(bitmap), np.uint8), run)

    def __sizeof__(self) -> int:
        return sum(len(part) for run in self._runs for part in run)


def unpacked(parts: Sequence[PackedArray]) -> Array:
    """Return them as one array, one below the other."""
    heights = [part.shape[0] for part in parts]
    array = np.empty((sum(heights), *parts[0].shape[1:]), parts[0].dtype)
    for part, lines in zip(parts, np.split(array, np.cumsum(heights[:-1], dtype=int)), strict=True):
        part.unpack(lines)
    return array


def _runs_of_words(array: Array) -> list[Array]:
    words = array.reshape(-1).view(f"u{array.itemsize}")
    return [words[first : first + _ITEMS_AT_ONCE] for first in range(0, len(words), _ITEMS_AT_ONCE)]


def _compress(values: Array) -> bytes:
    blosc = codecs().blosc
    block_bytes = _COMPRESSED_AT_ONCE if values.nbytes > 2 * _COMPRESSED_AT_ONCE else 0
    return blosc.compress(values, b"zstd", 1, blosc.SHUFFLE, block_bytes) if len(values) else b""


@row_by_row
def _keep_nonzero(items: Array, bitmap: Array, out: Array) -> int:
    """Its loops have no branch on the items, since none could be predicted."""
    count = np.uint64(0)
    for byte in range(len(bitmap)):
        bits = np.uint64(0)
        for bit in range(8):
            item = items[np.uint64(8 * byte + bit)] if 8 * byte + bit < len(items) else items.dtype.type(0)
            out[count] = item
            count += np.uint64(item != 0)
            bits |= np.uint64(item != 0) << np.uint64(bit)
        bitmap[byte] = bits
    return int(count)


@row_by_row
def _spread_nonzero(values: Array, bitmap: Array, out: Array) -> None:
    count = np.uint64(0)
    for byte in range(len(bitmap)):
        bits = np.uint64(bitmap[byte])
        for bit in range(8):
            is_nonzero = bits >> np.uint64(bit) & np.uint64(1)
            if 8 * byte + bit < len(out):
                out[np.uint64(8 * byte + bit)] = values[count] * is_nonzero
            count += is_nonzero


class Parcel:
    """A value on its way to another process. Nothing is lost; zeros and rounded numbers take little room."""

    def __init__(self, value: Any) -> None:
        import cloudpickle

        self._arrays: list[PackedArray] = []
        self._rest = cloudpickle.dumps(value, protocol=5, buffer_callback=self._stays_unpacked)

    def _stays_unpacked(self, buffer: pickle.PickleBuffer) -> bool:
        is_small = memoryview(buffer).nbytes < _LEAST_PACKED_BYTES
        if not is_small:
            item_bytes = memoryview(buffer).itemsize
            words = np.frombuffer(buffer.raw(), f"u{item_bytes if item_bytes in _WORD_SIZES else 1}")
            self._arrays.append(PackedArray(words))
        return is_small

    def open(self) -> Any:
        return pickle.loads(self._rest, buffers=[unpacked([array]).view(np.uint8) for array in self._arrays])

    @property
    def unpacked_bytes(self) -> int:
        return len(self._rest) + sum(array.nbytes for array in self._arrays)

    def __sizeof__(self) -> int:
        return len(self._rest) + sum(array.__sizeof__() for array in self._arrays)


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
        """Dask asks before it is opened."""
        return self.parcel.__sizeof__() + self.parcel.unpacked_bytes


class PerWorker(ABC):
    """A value that a pass needs on each of its workers, and which knows how to get there."""

    @abstractmethod
    def on(self, tasks: TaskGraph, workers: Sequence[Worker]) -> dict[Worker, Node]: ...


def shared(tasks: TaskGraph, value: Any, may_be_lost: bool = False) -> Node:
    """Return a node for a value that tasks on any worker may need. The workers hand a large one on to each other.

    If it ``may_be_lost``, no scheduler keeps it, so what is made from it can be `Lost`.
    """
    if not active_client():
        return literal(value) if may_be_lost else tasks.share(value)
    parcel = _OpenedOnce(Parcel(value))
    is_large = parcel.parcel.__sizeof__() > _LEAST_HANDED_ON
    spreading = TaskGraph("share") if is_large else tasks
    node = send(parcel) if may_be_lost else spreading.share(parcel)
    if is_large:
        arrivals: list[Node] = []
        for worker in dict.fromkeys(thread_workers()):
            arrivals.append(spreading.add(NEVER_STOLEN, discard, node, *_next_sender(arrivals, 1), worker=worker))
        _, held = spreading.run(arrivals, persist=[] if may_be_lost else [node])
        node = node if may_be_lost else held[0]
    return call(getattr, node, "value")


def _next_sender(copies: list[Node], n_first: int) -> list[Node]:
    """Return the copy from which the next is made, or none for the first few."""
    return [copies[(len(copies) - n_first) // _BRANCHES]] if len(copies) >= n_first else []


def merged_in_place(
    tasks: TaskGraph, merge: Callable[[Any, Any], Any], nodes: Sequence[Node], workers: Sequence[Worker], fan_in: int
) -> Node:
    """As `TaskGraph.tree`, for results on these workers. Each merge is where most of its terms are."""
    n_merges = Counter[Worker]()

    def add_merge(group: Sequence[tuple[Node, Worker]]) -> tuple[Node, Worker]:
        n_terms = Counter(worker for _, worker in group)
        host = max(n_terms, key=lambda worker: (n_terms[worker], -n_merges[worker]))
        n_merges[host] += len(n_terms) > 1
        terms = [
            node if worker == host else tasks.add(NEVER_STOLEN, Parcel, node, worker=worker) for node, worker in group
        ]
        return tasks.add(NEVER_STOLEN, _merge_parcels, merge, False, *terms, worker=host), host

    root, host = fold_in_a_tree(add_merge, list(zip(nodes, workers, strict=True)), fan_in)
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
    for worker in workers:
        sources = _next_sender(copies, n_first) or [call(listed, *parcels)]
        copies.append(tasks.add(NEVER_STOLEN, list, *sources, worker=worker))
    return dict(zip(workers, copies, strict=True))


def listed(*parcels: Any) -> list[Any]:
    return list(parcels)
