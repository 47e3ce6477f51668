"""Rows that cross the network in round after round, as a working set does. Only those that are new are sent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpdask.engine.outputs import Taken, take
from rpdask.engine.persist import max_rows_to_sample
from rpdask.engine.rows import Rows
from rpdask.engine.transfers import PerWorker, shared
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_rows
from rpdask.runtime.graph import NEVER_STOLEN, Held, Node, TaskGraph, Worker, active_client, call, literal

_NO_ROWS = np.empty(0, np.int64)


class _Renewal(NamedTuple):
    """From the rows that are held to those that are wanted. All are sorted."""

    is_new: Array
    """For each of the wanted."""
    held: Array
    """From now on."""
    sources: Array
    """Where each of those stands, once the new rows follow the old ones."""
    wanted: Array
    """Among those."""

    @classmethod
    def of(cls, old: Array, wanted: Array, most_held: int) -> "_Renewal":
        held = np.union1d(old, wanted)
        if len(held) > most_held:
            held = wanted
        was_held = np.isin(held, old)
        sources = np.where(was_held, np.searchsorted(old, held), len(old) + np.cumsum(~was_held) - 1)
        return cls(~np.isin(wanted, old), held, sources, np.searchsorted(held, wanted))


class FetchedRows:
    """From the workers to the driver."""

    def __init__(self, data: Rows) -> None:
        self._data = data
        self._most_held = max_rows_to_sample(data)
        self._rows = _NO_ROWS
        self._parts: list[Taken] = []

    def take(self, rows: Array) -> Taken:
        if not active_client():
            return take(self._data, rows)
        renewal = _Renewal.of(self._rows, rows, self._most_held)
        if renewal.is_new.any():
            self._parts.append(take(self._data, rows[renewal.is_new]))
        held = Taken(*(stack_rows(parts)[renewal.sources] for parts in zip(*self._parts, strict=True)))
        self._parts = [held]
        self._rows = renewal.held
        return Taken(*(_lines_of(values, renewal.wanted) for values in held))


class SentRows(PerWorker):
    """From the driver to each worker."""

    def __init__(self, data: Rows) -> None:
        self._most_held = max_rows_to_sample(data)
        self._rows = _NO_ROWS
        self._copies: dict[Worker, Held] = {}
        self._next: list[tuple[Array, Matrix]] = []

    def renewed(self, rows: Array, values: Matrix) -> "SentRows":
        """Set what the next pass gets."""
        self._next = [(rows, values)]
        return self

    def forget(self) -> None:
        """Send all rows again, as after a loss."""
        self._rows = _NO_ROWS
        self._copies = {}

    def on(self, tasks: TaskGraph, workers: Sequence[Worker]) -> dict[Worker, Node]:
        rows, values = self._next.pop()
        if workers == [None]:
            return {None: literal(values)}
        if not self._copies.keys() >= set(workers):
            self.forget()
        renewal = _Renewal.of(self._rows, rows, self._most_held)
        update = shared(tasks, (values[renewal.is_new], renewal.sources), may_be_lost=True)
        nodes = {}
        for worker in workers:
            old = [self._copies[worker].node] if self._copies else []
            nodes[worker] = tasks.add(NEVER_STOLEN, _renewed, update, *old, worker=worker)
        self._rows = renewal.held
        self._copies = {worker: tasks.hold(node) for worker, node in nodes.items()}
        wanted = shared(tasks, renewal.wanted, may_be_lost=True)
        return {worker: call(_lines_of, node, wanted) for worker, node in nodes.items()}


def _renewed(update: tuple[Matrix, Array], *old: Matrix) -> Matrix:
    new, sources = update
    return stack_rows([*old, new])[sources]


def _lines_of(values: Matrix, lines: Array) -> Matrix:
    return values if len(lines) == values.shape[0] else values[lines]
