"""What stays in memory or on disk between passes. An algorithm says what it would like, and this decides."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from enum import Enum
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.engine.outputs import check_values, fill, in_memory, mapped, measured_row_bytes
from rpdask.engine.partitions import Partition, Partitioning
from rpdask.engine.rows import Rows
from rpdask.engine.sources import Chunked, InMemory, RowSource
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, is_block, stack_rows
from rpdask.runtime.graph import (
    TaskGraph,
    call,
    discard,
    in_equal_runs,
    literal,
    on_one_host,
    on_threads,
    only_here,
    thread_workers,
)
from rpdask.runtime.memory import (
    memory_before_spilling,
    sample_memory,
    spare_memory,
    task_memory,
    task_working_set_memory,
    working_set_memory,
)
from rpdask.runtime.spill import scratch_folder, scratch_room
from rpdask.store.paths import Remote

_SHARE_OF_SPARE = 1 / 4  # for rows, and again for a cache. Gathering and solving the rows take as much once more.
_SHARE_FOR_SAMPLES = 0.45  # of the spare memory. No working set or cache is held beside them.
_WORKERS_SHARE_FOR_SAMPLES = 1 / 3  # of their spare memory. Dask spills from 70% of a limit on.
_LEAST_WORKER_FOR_SAMPLES = 700 * 10**6  # ADMM after samples has peaked at 544 MB, and Dask pauses at 80%
_FEWEST_HELD = 64  # rows. With fewer, a working set would hardly move.
_BYTES_BESIDE_A_ROW = 64  # its multiplier, cost, sign, score and the like
_BYTES_PER_SCORE = 32  # likewise, for each further class of a softmax


def room() -> float:
    return _SHARE_OF_SPARE * spare_memory()


def room_for_samples(model_bytes: float) -> float:
    """Return the bytes of sampled rows that may stay in memory, beside a solver's copies of its model."""
    if not on_threads() and task_memory() < _LEAST_WORKER_FOR_SAMPLES * len(set(thread_workers())):
        return 0.0
    share = _SHARE_FOR_SAMPLES if on_threads() else _WORKERS_SHARE_FOR_SAMPLES
    return min(share * spare_memory(), memory_before_spilling()) - model_bytes


def room_beside(other_bytes: float) -> float:
    """Return the bytes of rows that may stay in memory if all do not fit, beside copies and working sets."""
    return min(room(), room_for_samples(other_bytes))


class Storage(Enum):
    """Where rows are best kept for many passes."""

    HERE = "they lie in this process's memory already"
    MEMORY = "they fit"
    DISK = "the maps made them smaller"
    SOURCE_ON_DISK = "their source is far away, and the maps would make them no smaller"
    SOURCE = "they are read anew in every pass"


def storage_for(data: Rows) -> Storage:
    features = data.features
    if on_threads() and isinstance(features, InMemory) and not data.steps and is_block(features.values, data.dtype):
        return Storage.HERE
    if _most_bytes(data) <= room():
        return Storage.MEMORY
    return Storage.SOURCE if data.row_bytes >= data.source_row_bytes else Storage.DISK


def storage_for_shards(data: Rows) -> Storage:
    """A worker's own disk is also worth using for rows at a URL, which then cross the network only once."""
    storage = storage_for(data)
    is_far = storage == Storage.SOURCE and isinstance(data.features.folder, Remote)
    if is_far and data.n_rows * data.source_row_bytes <= scratch_room():
        return Storage.SOURCE_ON_DISK
    return storage


@contextmanager
def persisted(data: Rows) -> Iterator[Rows]:
    """Yield the same rows, as cheap to read again as memory allows.

    Workers on other hosts move what they hold to disk by themselves.
    """
    storage = storage_for(data)
    if storage == Storage.HERE:
        check_values(data)
        yield replace(data, trusted=True)
    elif storage == Storage.SOURCE:
        yield data
    elif storage == Storage.MEMORY and on_threads():
        yield _gathered(data)
    elif storage == Storage.DISK and on_one_host():
        with scratch_folder() as folder:
            yield _in_parts(data, folder)
    else:
        yield _in_parts(data, None)


def where_few_rows_are(data: Rows, model_bytes: float = 0) -> AbstractContextManager[None]:
    """Run passes over a sample in this process, if it lies here or is quicker to read than a model is to send."""
    is_smaller = data.features.folder is not None and data.n_rows * data.source_row_bytes < model_bytes
    return only_here(is_smaller or isinstance(data.features, InMemory))


def on_driver(data: Rows, most_bytes: float) -> Matrix | None:
    """Return the mapped rows as one matrix, if they surely take no more than this."""
    return in_memory(data) if _most_bytes(data) <= most_bytes else None


def with_matrix(data: Rows, X: Matrix) -> Rows:
    """Return the same labels and weights, beside other features."""
    return replace(_as_mapped(data, InMemory(X)), source_width=X.shape[1], dtype=X.dtype)


def cache_bytes(data: Rows, wanted: float) -> float:
    """Return what the caches of `persisted` rows may hold together, if each process has use for ``wanted``.

    There is none beside rows that do not fit themselves, and none for so few that one task takes them all.
    """
    fits = storage_for(data) in (Storage.HERE, Storage.MEMORY) and len(Partitioning(data).partitions) > 1
    most = room() if on_threads() else room() - _most_bytes(data) / 2  # during a pass, Dask counts each cache twice
    return min(wanted * len(set(thread_workers())), most) if fits else 0


def _most_bytes(data: Rows) -> float:
    return data.n_rows * most_row_bytes(data)


def most_row_bytes(data: Rows) -> float:
    """A sparse Dask array does not tell its size. At worst it stores every entry, each with its column."""
    is_unknown = data.sparse and data.source_sparse and data.features.row_bytes is None
    index_bytes = data.source_width * np.dtype(np.int64).itemsize if is_unknown else 0
    return data.row_bytes + index_bytes


def _partitioning(data: Rows) -> Partitioning:
    """Each partition gives about one block of mapped rows."""
    shrinkage = max(1.0, data.source_row_bytes / data.row_bytes)
    return Partitioning(data, largest_partition=int(BLOCK_BYTES * shrinkage))


def _as_mapped(data: Rows, features: RowSource) -> Rows:
    return replace(
        data, features=features, source_width=data.n_features, source_sparse=data.sparse, steps=(), trusted=True
    )


def _gathered(data: Rows) -> Rows:
    """Return the rows as one matrix. Where its type is known, as a dense store's is, tasks write straight to it."""
    is_known = data.trusted and not (data.steps or data.sparse)
    out = np.empty((data.n_rows, data.n_features), data.dtype) if is_known else None
    tasks = TaskGraph(_name(data))
    jobs = [(partition, literal(out)) for partition in _partitioning(data).nodes(tasks)]
    parts, codes, weights = zip(*tasks.compute(tasks.map(_mapped_and_beside, jobs)), strict=True)
    labels = data.labels and replace(data.labels, codes=InMemory(np.concatenate(codes)))
    data = replace(data, labels=labels, weights=data.weights and InMemory(np.concatenate(weights)))
    return _as_mapped(data, InMemory(stack_rows(parts) if out is None else out))


def _in_parts(data: Rows, folder: Path | None) -> Rows:
    """Return the rows in parts, each of which stays with the task that made it, or in a file."""
    partitioning = _partitioning(data.features_only())
    tasks = TaskGraph(_name(data))
    jobs = [(node, folder and folder / f"{number}.npy") for number, node in enumerate(partitioning.nodes(tasks))]
    parts = tasks.map(_mapped_or_saved, jobs, in_equal_runs(len(jobs)) if data.features.folder else None)
    checks = [tasks.add("check", discard, part) for part in parts]  # only a fault comes back
    _, held = tasks.run(checks, persist=parts)
    grid = [[call(np.load, part) if folder else part] for part in held]
    column = Chunked([stop - start for start, stop in partitioning.partitions], grid, {})
    column.row_bytes = data.row_bytes
    column.largest_part = BLOCK_BYTES
    return _as_mapped(data, column)


def _name(data: Rows) -> str:
    return "project" if data.steps else "keep"


def _mapped_and_beside(partition: Partition, out: Array | None) -> tuple[Matrix, Array, Array]:
    if out is None:
        return mapped(partition), partition.labels, partition.weights
    fill(partition, out)
    return None, partition.labels, partition.weights


def _mapped_or_saved(partition: Partition, file: Path | None) -> Any:
    if file is None:
        return mapped(partition)
    np.save(file, mapped(partition))
    return file


def max_rows_to_copy(data: Rows) -> int:
    """Return how many rows the driver may copy for a working set."""
    return max(_FEWEST_HELD, int(working_set_memory() / (measured_row_bytes(data) + _BYTES_BESIDE_A_ROW)))


def max_rows_to_sample(data: Rows) -> int:
    return max(_FEWEST_HELD, int(sample_memory() / measured_row_bytes(data)))


def max_rows_to_solve(data: Rows, most_products: int, n_columns: int, most_bytes: int = sys.maxsize) -> int:
    """Return how many rows one task may hold for a working set, with the products of up to ``most_products``."""
    size = min(task_working_set_memory(), most_bytes)
    rows = int(size / (measured_row_bytes(data) + _BYTES_BESIDE_A_ROW + _BYTES_PER_SCORE * (n_columns - 1)))
    side = isqrt(size // 8)
    return max(_FEWEST_HELD, min(rows, side) if min(data.n_features, most_products) > side else rows)
