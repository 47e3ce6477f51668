"""Some of a data set's rows, without a copy of any."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import DataNode, Task

from rpdask.engine.columns import Column, InMemory, placed_blocks
from rpdask.engine.rows import Labels, Rows
from rpdask.engine.scheduling import Graph, compute, new_name
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream, uniforms


class _Masked(NamedTuple):
    part: Any
    mask: Array

    def blocks(self) -> Iterator[Matrix]:
        for rows, block in placed_blocks(self.part):
            if self.mask[rows].any():
                yield block[np.flatnonzero(self.mask[rows])]


def _select(part: Any, packed: Array, count: int) -> Any:
    mask = np.unpackbits(packed, count=count).view(bool)
    return part[mask] if isinstance(part, np.ndarray) and part.ndim == 1 else _Masked(part, mask)


class _Subset(Column):
    def __init__(self, column: Column, chosen: Array) -> None:
        self.column, self.chosen, self.n_rows, self.row_bytes = column, chosen, len(chosen), column.row_bytes
        self.dtype = column.dtype

    def graph(self) -> Graph:
        return self.column.graph()

    def edges(self, rows: int) -> list[int]:
        return np.unique(np.searchsorted(self.chosen, self.column.edges(rows))).tolist()

    def part(self, start: int, stop: int) -> Any:
        first, last = int(self.chosen[start]), int(self.chosen[stop - 1]) + 1
        mask = np.zeros(last - first, bool)
        mask[self.chosen[start:stop] - first] = True
        return Task(None, _select, self.column.part(first, last), DataNode(None, np.packbits(mask)), len(mask))


def gather(data: Rows, column: Column) -> Array:
    """A column of one small value a row, on the driver."""
    graph, prefix = dict(column.graph()), new_name("labels")
    keys = [(prefix, i) for i in range(len(data.spans))]
    graph |= {key: Task(key, np.asarray, column.part(*span)) for key, span in zip(keys, data.spans, strict=True)}
    return np.concatenate(compute(graph, keys, name="labels", parts=keys)[0])


def subset(data: Rows, mask: Array) -> Rows:
    """The rows where ``mask`` is true. The driver keeps their numbers and their class codes."""
    chosen, labels = np.flatnonzero(mask), None
    if not len(chosen):
        raise InputError("The selection holds no rows.")
    if data.labels:
        present, codes, counts = np.unique(
            gather(data, data.labels.codes)[chosen], return_inverse=True, return_counts=True
        )
        real, codes = present >= 0, (codes - (present[0] < 0)).astype(np.min_scalar_type(-len(present)))
        labels = Labels(InMemory(codes), data.labels.classes[present[real]], counts[real]) if real.any() else None
    obs: dict[str, Column] = {name: _Subset(column, chosen) for name, column in data.obs.items()}
    return replace(data, features=_Subset(data.features, chosen), labels=labels, obs=obs)


def with_labels(data: Rows) -> Rows:
    """Without the rows that have no label."""
    if not (n_missing := data.n_rows - data.labelled.counts.sum()):
        return data
    warnings.warn(f"{n_missing:,} of {data.n_rows:,} rows have no label and are left out.", stacklevel=2)
    return subset(data, gather(data, data.labelled.codes) >= 0)


def held_out(data: Rows, share: float, seed: int) -> Array:
    """A random mask over ``share`` of each class, which leaves every class at least one row."""
    codes = 1 + gather(data, data.labels.codes).astype(np.int32) if data.labels else np.zeros(data.n_rows, np.int8)
    order, counts = np.lexsort((uniforms(stream(seed, "split"), np.arange(data.n_rows)), codes)), np.bincount(codes)
    quotas = np.minimum(np.diff(np.rint(np.cumsum(counts) * share), prepend=0), np.maximum(counts - 1, 0))
    mask = np.empty(data.n_rows, bool)
    mask[order] = np.arange(data.n_rows) < np.repeat(np.cumsum(counts) - counts + quotas, counts)
    return mask
