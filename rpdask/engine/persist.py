"""What stays in memory or on disk between passes. An algorithm says what it would like, and this decides."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.engine.columns import Chunked, Column, InMemory
from rpdask.engine.outputs import check_values, fill, in_memory, mapped, measured_row_bytes
from rpdask.engine.partitions import Partition, Partitioning, returning_refusals, unless_refused
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, is_block, stack_rows
from rpdask.runtime.graph import compute, on_one_host, on_threads, thread_places
from rpdask.runtime.memory import sample_memory, spare_memory, task_working_set_memory, working_set_memory
from rpdask.runtime.spill import scratch_folder
from rpdask.runtime.workers import add_task, call, literal, new_name, result_of

_SHARE_OF_SPARE = 1 / 4  # for rows, and again for a cache. Gathering and solving the rows take as much once more.


def room() -> float:
    return _SHARE_OF_SPARE * spare_memory()


class Place(Enum):
    """Where rows are best kept for many passes."""

    HERE = "they lie in this process's memory already"
    MEMORY = "they fit"
    DISK = "the maps made them smaller"
    SOURCE = "they are read anew in every pass"


def place_for(data: Rows) -> Place:
    features = data.features
    if on_threads() and isinstance(features, InMemory) and not data.steps and is_block(features.values, data.dtype):
        return Place.HERE
    if _most_bytes(data) <= room():
        return Place.MEMORY
    return Place.SOURCE if data.row_bytes >= data.source_row_bytes else Place.DISK


@contextmanager
def persisted(data: Rows) -> Iterator[Rows]:
    """The same rows, as cheap to read again as memory allows.

    Workers on other hosts move what they hold to disk by themselves.
    """
    place = place_for(data)
    if place == Place.HERE:
        check_values(data)
        yield replace(data, trusted=True)
    elif place == Place.SOURCE:
        yield data
    elif place == Place.MEMORY and on_threads():
        yield _gathered(data)
    elif place == Place.DISK and on_one_host():
        with scratch_folder() as folder:
            yield _in_parts(data, folder)
    else:
        yield _in_parts(data, None)


def on_driver(data: Rows, most_bytes: float) -> Matrix | None:
    """The mapped rows as one matrix, if they surely take no more than this."""
    return in_memory(data) if _most_bytes(data) <= most_bytes else None


def with_matrix(data: Rows, X: Matrix) -> Rows:
    """The same labels and weights, beside other features."""
    return replace(_as_mapped(data, InMemory(X)), source_width=X.shape[1], dtype=X.dtype)


def cache_bytes(data: Rows, wanted: float) -> float:
    """What all partitions' memos may hold together, for rows that were `persisted`, if each process has use for ``wanted``.

    There is none beside rows that do not fit themselves, and none for so few that one task takes them all.
    """
    fits = place_for(data) in (Place.HERE, Place.MEMORY) and len(Partitioning(data).partitions) > 1
    most = room() if on_threads() else room() - _most_bytes(data) / 2  # during a pass, Dask counts each memo twice
    return min(wanted * len(set(thread_places())), most) if fits else 0


def _most_bytes(data: Rows) -> float:
    """A sparse Dask array does not tell its size. At worst it stores every entry, each with its column."""
    unknown = data.sparse and data.features.row_bytes is None
    return data.n_rows * (data.row_bytes + unknown * data.n_features * np.dtype(np.int64).itemsize)


def _layout(data: Rows) -> Partitioning:
    """Each partition gives about one block of mapped rows."""
    shrinkage = max(1.0, data.source_row_bytes / data.row_bytes)
    return Partitioning(data, largest_partition=int(BLOCK_BYTES * shrinkage))


def _as_mapped(data: Rows, features: Column) -> Rows:
    return replace(
        data, features=features, source_width=data.n_features, source_sparse=data.sparse, steps=(), trusted=True
    )


def _gathered(data: Rows) -> Rows:
    """As one matrix. Where its type is known beforehand, as that of a dense store is, tasks write straight to it."""
    known = data.trusted and not (data.steps or data.sparse)
    out = np.empty((data.n_rows, data.n_features), data.dtype) if known else None
    (graph, nodes), name = _layout(data).tasks(), new_name(_name(data))
    keys = [(name, i) for i in range(len(nodes))]
    for key, node in zip(keys, nodes, strict=True):
        add_task(graph, key, _mapped_and_beside, node, literal(out))
    found = map(unless_refused, compute(graph, keys, name=_name(data), parts=keys)[0])
    parts, codes, weights = zip(*found, strict=True)
    labels = data.labels and replace(data.labels, codes=InMemory(np.concatenate(codes)))
    data = replace(data, labels=labels, weights=data.weights and InMemory(np.concatenate(weights)))
    return _as_mapped(data, InMemory(stack_rows(parts) if out is None else out))


def _in_parts(data: Rows, folder: Path | None) -> Rows:
    """Each stays with the task that made it, or in a file."""
    layout, name = _layout(data.features_only()), new_name(_name(data))
    graph, nodes = layout.tasks()
    keys = [(name, i) for i in range(len(nodes))]
    verdicts = [(f"check-{name}", i) for i in range(len(nodes))]
    for key, verdict, node in zip(keys, verdicts, nodes, strict=True):
        add_task(graph, key, _mapped_or_saved, node, folder and folder / f"{key[1]}.npy")
        add_task(graph, verdict, _refusal, result_of(key))
    refusals, held = compute(graph, verdicts, hold=keys, name=_name(data), parts=keys)
    for refusal in refusals:
        unless_refused(refusal)
    grid = [[call(np.load, part) if folder else part] for part in held]
    column = Chunked([stop - start for start, stop in layout.partitions], grid, {})
    column.row_bytes, column.largest_part = data.row_bytes, BLOCK_BYTES
    return _as_mapped(data, column)


def _name(data: Rows) -> str:
    return "project" if data.steps else "keep"


@returning_refusals
def _mapped_and_beside(partition: Partition, out: Array | None) -> tuple[Matrix, Array, Array]:
    if out is not None:
        fill(partition, out)
    return mapped(partition) if out is None else None, partition.labels, partition.weights


@returning_refusals
def _mapped_or_saved(partition: Partition, file: Path | None) -> Any:
    if file is None:
        return mapped(partition)
    np.save(file, mapped(partition))
    return file


def _refusal(result: Any) -> InputError | None:
    return result if isinstance(result, InputError) else None


_FEWEST_HELD = 64  # with fewer, a working set would hardly move
_BYTES_BESIDE_A_ROW = 64  # its multiplier, cost, sign, score and the like


def max_rows_to_copy(data: Rows) -> int:
    """How many rows the driver may copy for a working set."""
    return max(_FEWEST_HELD, int(working_set_memory() / (measured_row_bytes(data) + _BYTES_BESIDE_A_ROW)))


def max_rows_to_sample(data: Rows) -> int:
    return max(_FEWEST_HELD, int(sample_memory() / measured_row_bytes(data)))


def max_rows_to_solve(data: Rows, most_products: int) -> int:
    """How many rows one task may hold for a working set, with the products of up to ``most_products`` of them."""
    size = task_working_set_memory()
    rows, side = int(size / (measured_row_bytes(data) + _BYTES_BESIDE_A_ROW)), isqrt(size // 8)
    return max(_FEWEST_HELD, min(rows, side) if min(data.n_features, most_products) > side else rows)
