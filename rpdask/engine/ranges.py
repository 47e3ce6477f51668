"""State for each feature, such as weights. A large model lies in *ranges* of features, each of which one worker owns.

A pass gets what it needs of all ranges `Joined`, and its sums go straight to their owners in pieces. So the driver
sees only totals. A small model is one range, and stays on the driver, as does any model on threads.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from rpdask.engine.transfers import PackedArray, Parcel, PerWorker, handed_on, listed, merged_across, opened, unpacked
from rpdask.native.jit import Array
from rpdask.runtime.graph import (
    NEVER_STOLEN,
    Held,
    Node,
    TaskGraph,
    Worker,
    call,
    is_held,
    literal,
    send,
    thread_workers,
    without_history,
)
from rpdask.runtime.workers import Lost

State = TypeVar("State")
TakeSums = Callable[[Any, "Sums"], Any]
"""What a range does with its state and its part of the sums."""

_WEIGHTS_OF_A_RANGE = 2**17  # at least. Sending fewer to the driver takes less time than the tasks of a range.
_MOST_RANGES = 16  # and as many workers send to each, which takes the square of this in tasks


class Sums(NamedTuple):
    """The result of a pass that has some for each feature."""

    totals: Any
    by_feature: dict[Any, Array]
    """Arrays with a line for each feature, by name."""


def merge_sums(merge_totals: Callable[[Any, Any], Any], a: Sums, b: Sums) -> Sums:
    """It adds to ``a`` in place. Sums are never merged twice, as no pass is repeated."""
    by_feature = b.by_feature | a.by_feature
    for name in a.by_feature.keys() & b.by_feature.keys():
        by_feature[name] = np.require(a.by_feature[name], requirements="W")
        by_feature[name] += b.by_feature[name]
    return Sums(merge_totals(a.totals, b.totals), by_feature)


@dataclass
class Joined(PerWorker):
    """The array that ``function`` gives for each range, put together where it is needed."""

    ranges: "Ranges[Any]"
    function: Callable[[Any], Any]
    pack: Callable[[Any], Any] = PackedArray
    join: Callable[[list[Any]], Any] = unpacked
    """It gets what ``pack`` made of each range's."""
    _copies: dict[Worker, Held] = field(default_factory=dict)
    """Each worker's list of the parcels."""

    def on(self, tasks: TaskGraph, workers: Sequence[Worker]) -> dict[Worker, Node]:
        if workers == [None]:
            return {None: self.for_one_task(tasks)}
        return {worker: call(self.join, node) for worker, node in self._send(tasks, workers).items()}

    def _send(self, tasks: TaskGraph, workers: Sequence[Worker]) -> dict[Worker, Node]:
        parcels = handed_on(tasks, self.ranges.parcels(tasks, self.function, self.pack), workers)
        self._copies = {worker: tasks.hold(node) for worker, node in parcels.items()}
        return parcels

    def for_one_task(self, tasks: TaskGraph) -> Node:
        if not self.ranges.are_on_workers:
            return literal(self.function(self.ranges.here))
        return call(self.join, call(listed, *self.ranges.parcels(tasks, self.function, self.pack)))

    def fetch(self) -> Any:
        if not self.ranges.are_on_workers:
            return self.function(self.ranges.here)
        tasks = TaskGraph("weights")
        return self.join(tasks.compute(self.ranges.parcels(tasks, self.function, self.pack)))

    def rescued(self) -> Any:
        """Return it as a pass last got it, from any worker that is left; or else None."""
        for copy in self._copies.values():
            if copy.node and is_held(copy.node):
                with suppress(Lost):
                    tasks = TaskGraph("weights")
                    return self.join(*tasks.compute([tasks.add(NEVER_STOLEN, list, copy.node)]))
        return None


@dataclass
class JoinedOnce(Joined):
    """The same for a constant, which each worker gets only once."""

    _values: dict[Worker, Held] = field(default_factory=dict)

    def on(self, tasks: TaskGraph, workers: Sequence[Worker]) -> dict[Worker, Node]:
        if workers == [None]:
            return super().on(tasks, workers)
        if not self._copies.keys() >= set(workers):
            parcels = self._send(tasks, workers)
        elif self._values:
            return {worker: value.node for worker, value in self._values.items()}
        else:
            parcels = {worker: copy.node for worker, copy in self._copies.items()}
        values = {worker: tasks.add(NEVER_STOLEN, self.join, node, worker=worker) for worker, node in parcels.items()}
        self._values = {worker: tasks.hold(node) for worker, node in values.items()}
        return values

    def keep_only_parcels(self) -> None:
        """Free the workers' memory, until it is next needed."""
        self._values = {}


class _Outcome(NamedTuple):
    """Of the last task on a range."""

    state: Any
    result: Any = None


class Ranges(Generic[State]):
    here: State
    """The state, unless it is on workers."""
    _outcomes: list[Node]

    def __init__(self, blank: Callable[[], State], n_features: int, n_columns: int, may_split: bool) -> None:
        self.n_features = n_features
        self._blank = blank
        self._most_owners = min(n_features * n_columns // _WEIGHTS_OF_A_RANGE, _MOST_RANGES if may_split else 1)
        self._start_blank(self._choose_owners())

    @property
    def are_on_workers(self) -> bool:
        return bool(self._owners)

    def replan(self) -> bool:
        """Start blank if a range was lost, or if other workers are to own them. Return whether that was so."""
        owners = self._choose_owners()
        is_anew = owners != self._owners or not all(map(is_held, self._outcomes))
        if is_anew:
            self._start_blank(owners)
        return is_anew

    def run(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return ``function(state, *arguments)`` of each range. It may change the state."""
        if not self._owners:
            return [function(self.here, *arguments)]
        return self._run(TaskGraph("weights"), function, [list(map(literal, arguments))] * len(self._owners))

    def sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return np.sum(self.run(function, *arguments), axis=0)

    def give(self, function: Callable[..., Any], *arrays: Array) -> list[Any]:
        """As `run`, but each range gets its own lines of the arrays."""
        if not self._owners:
            return [function(self.here, *arrays)]
        placed = zip(self._bounds, self._owners, strict=True)
        own = [[call(opened, send(Parcel(array[bounds]), owner)) for array in arrays] for bounds, owner in placed]
        return self._run(TaskGraph("weights"), function, own)

    def receive(
        self, tasks: TaskGraph, merge: Callable[[Sums, Sums], Sums], sums: Mapping[Worker, Node], take: TakeSums
    ) -> tuple[Any, list[Any]]:
        """Run a graph in which workers make `Sums`. Return their totals, and what ``take`` gives for each range."""
        if not self._owners:
            merged = opened(*tasks.compute([merged_across(tasks, merge, sums)[1]]))
            return merged.totals, [take(self.here, merged)]
        items = list(sums.items())
        edges = np.linspace(0, len(items), 1 + min(len(items), len(self._owners)), dtype=int)
        senders = [merged_across(tasks, merge, dict(items[a:b]), is_sent=False) for a, b in pairwise(edges)]
        arguments = []
        for bounds, owner in zip(self._bounds, self._owners, strict=True):
            pieces = [
                tasks.add(NEVER_STOLEN, _piece_of, node, bounds, worker != owner, worker=worker)
                for worker, node in senders
            ]
            arguments.append([literal(take), literal(merge), *pieces])
        totals, results = zip(*self._run(tasks, _take_pieces, arguments), strict=True)
        return totals[0], list(results)

    def parcels(self, tasks: TaskGraph, function: Callable[[State], Any], pack: Callable[[Any], Any]) -> list[Node]:
        """Return what ``function`` gives for each range, packed. It must not change the range."""
        if not self._owners:
            return [tasks.share(pack(function(self.here)))]
        placed = zip(self._outcomes, self._owners, strict=True)
        return [tasks.add(NEVER_STOLEN, _parcel_of, function, pack, last, worker=owner) for last, owner in placed]

    def drop_history(self) -> None:
        self._outcomes = without_history(self._outcomes)

    def _run(self, tasks: TaskGraph, function: Callable[..., Any], arguments: Sequence[Sequence[Node]]) -> list[Any]:
        outcomes = []
        results = []
        for last, owner, own in zip(self._outcomes, self._owners, arguments, strict=True):
            outcomes.append(tasks.add(NEVER_STOLEN, _operate, function, last, *own, worker=owner))
            results.append(tasks.add(NEVER_STOLEN, getattr, outcomes[-1], "result", worker=owner))
        values, self._outcomes = tasks.run(results, persist=outcomes)
        return values

    def _choose_owners(self) -> list[Worker]:
        workers = list(dict.fromkeys(thread_workers())) if self._most_owners else []
        return [worker for worker in workers[: self._most_owners] if worker]

    def _start_blank(self, owners: list[Worker]) -> None:
        self._owners = owners
        edges = np.linspace(0, self.n_features, len(owners) + 1, dtype=int).tolist()
        self._bounds = [slice(start, stop) for start, stop in pairwise(edges)]
        self._outcomes = [call(_Outcome, call(self._blank)) for _ in owners]
        self.here = self._blank()


def _operate(function: Callable[..., Any], last: _Outcome, *arguments: Any) -> _Outcome:
    return _Outcome(last.state, function(last.state, *arguments))


def _parcel_of(function: Callable[[Any], Any], pack: Callable[[Any], Any], last: _Outcome) -> Any:
    return pack(function(last.state))


def _piece_of(sums: Sums, bounds: slice, is_sent: bool) -> Sums | Parcel:
    piece = Sums(sums.totals, {name: array[bounds] for name, array in sums.by_feature.items()})
    return Parcel(piece) if is_sent else piece


def _take_pieces(state: Any, take: TakeSums, merge: Callable[[Sums, Sums], Sums], *pieces: Any) -> tuple[Any, Any]:
    """All ranges merge in one order, so that they have the same totals."""
    merged = reduce(merge, map(opened, pieces))
    return merged.totals, take(state, merged)
