"""Fetching chosen rows to the driver."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.blocks import Span
from rpdask.engine.columns import InMemory
from rpdask.engine.layout import Layout
from rpdask.engine.refusals import returning_refusals, unless_refused
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import rows_between, size_of, stack_rows
from rpdask.native.random import distinct, stream
from rpdask.runtime.graphs import add_task, new_name
from rpdask.runtime.scheduling import compute

_MEASURED_ROWS = 1000  # enough for a mean, and mostly in the first chunk


class Taken(NamedTuple):
    X: Matrix
    y: Array
    weights: Array
    """One for every row."""


def take(data: Rows, rows: Array, name: str = "working-set") -> Taken:
    """The rows of these sorted numbers. Only they are mapped."""
    features, codes = data.features, data.labels and data.labels.codes
    whole = len(rows) == data.n_rows and not (data.steps or data.weights)
    if whole and isinstance(features, InMemory) and isinstance(codes, InMemory):
        return Taken(Layout(data).recipe.apply(features.values, 0), codes.values, np.ones(len(rows)))
    return Taking(data, rows, name).result()


def _drawn(data: Rows, count: int, seed: int, name: str) -> Array:
    return distinct(stream(seed, name), min(count, data.n_rows), data.n_rows).astype(np.int64)


def random_numbers(data: Rows, count: int, seed: int) -> Array:
    """Of up to ``count`` different rows, sorted."""
    return np.sort(_drawn(data, count, seed, "sample"))


def random_rows(data: Rows, count: int, seed: int, name: str) -> tuple[Matrix, Array]:
    """Up to ``count`` different rows in random order, and their numbers."""
    numbers = _drawn(data, count, seed, name)
    ordered = np.sort(numbers)
    return take(data, ordered, name).X[np.searchsorted(ordered, numbers)], numbers


def measured_row_bytes(data: Rows) -> float:
    """The mean size of a mapped row. A Dask array does not say how sparse it is, so its first rows are measured."""
    if data.features.row_bytes is not None or not data.sparse:
        return data.row_bytes
    head = take(data, np.arange(min(_MEASURED_ROWS, Layout(data).spans[0][1]))).X
    return size_of(head) / head.shape[0]


class Taking:
    """A `take` that may run beside a pass, so that the blocks of a Dask array are still computed only once."""

    def __init__(self, data: Rows, rows: Array, name: str) -> None:
        layout, prefix = Layout(data), new_name(name)
        self.graph, nodes = layout.tasks()
        self.name, self.keys, self.parts = name, list[Any](), list[Any]()
        for i, (start, stop) in enumerate(layout.spans):
            if len(own := rows_between(rows, start, stop)):
                self.keys.append((prefix, i))
                add_task(self.graph, (prefix, i), _take_from_span, nodes[i], own)

    def result(self) -> Taken:
        found = self.parts or compute(self.graph, self.keys, name=self.name, parts=self.keys)[0]
        return Taken(*map(stack_rows, zip(*map(unless_refused, found), strict=True)))


@returning_refusals
def _take_from_span(span: Span, rows: Array) -> Taken:
    labels = span.labels[rows] if len(span.labels) else span.labels
    weights = span.weights[rows] if len(span.weights) else np.ones(len(rows))
    if hasattr(span.features, "pick") and span.recipe.trusted and not span.recipe.steps:  # no fault to report
        return Taken(span.recipe.apply(stack_rows(list(span.features.pick(rows))), span.start), labels, weights)
    pieces = []
    for place, raw in span.raw_blocks():
        own, first = rows_between(rows, place.start, place.stop), span.start + place.start
        try:
            if len(own):
                pieces.append(span.recipe.apply(raw if len(own) == raw.shape[0] else raw[own], first))
        except InputError:
            span.recipe.apply(raw, first)  # only the whole block gives the right row number
            raise
        if place.stop > rows[-1]:
            break
    return Taken(stack_rows(pieces), labels, weights)
