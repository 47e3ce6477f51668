"""Passes that change the state of rows.

Which shard visits which partitions in a round.

Shards that always kept their own rows would each settle on their own optimum. So rows change shards: freely within one
process, and between workers only a third of them, each back and forth between two shards that both hold it.

Passes in which each thread goes through its share of the rows in turn, and changes their state as it goes.

The state stays on the workers. It has no history from which a scheduler could rebuild it, so a lost worker's share
starts empty again, and the pass raises `Lost`.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from math import isqrt
from operator import getitem
from typing import Any, NamedTuple, Protocol

import numpy as np

from rpdask.engine.buffers import Chunk, Policy, Slot, Source, State, sit
from rpdask.engine.partitions import Partition, Partitioning, returning_refusals, unless_refused
from rpdask.engine.persist import Place, place_for, room
from rpdask.engine.reduce import Reduction, add_tree
from rpdask.engine.rows import Rows
from rpdask.engine.state import one_more_loss, spills
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.random import distinct, stream
from rpdask.runtime.graph import compute, is_held, send, thread_places
from rpdask.runtime.spill import Spilled
from rpdask.runtime.workers import Graph, Lost, add_task, call, literal, new_name, result_of

PARTITIONS_A_SHARD = 6  # at least: four that stay, and one for each of two other shards
_FEWEST_PARTITIONS_A_SHARD = 2


class Hand(NamedTuple):
    """Partitions that go from shard to shard together."""

    partitions: list[int]
    homes: tuple[int, int]


def count_shards(n_threads: int, n_partitions: int) -> int:
    return max(1, min(n_threads, n_partitions // _FEWEST_PARTITIONS_A_SHARD))


def _shuffled(count: int, seed: int, *names: object) -> Array:
    return distinct(stream(seed, *names), count, count).astype(np.int64)


def make_hands(n_partitions: int, n_shards: int, most_partitions: int, seed: int) -> list[Hand]:
    """Neighbouring partitions go to different shards, so that each shard sees every part of sorted rows."""
    shifts = [0, 1, 0, 0, max(1, isqrt(n_shards)), 0]
    partitions: dict[tuple[int, int], list[int]] = {}
    for turn, first in enumerate(range(0, n_partitions, n_shards)):
        for partition, shard in enumerate(
            _shuffled(n_shards, seed, "lanes", turn)[: n_partitions - first].tolist(), first
        ):
            partitions.setdefault((shard, (shard + shifts[turn % PARTITIONS_A_SHARD]) % n_shards), []).append(partition)
    hands = []
    for homes, own in partitions.items():
        count = -(-len(own) // most_partitions)
        hands += [Hand(own[first::count], homes) for first in range(count)]
    return hands


def deal(hands: Sequence[Hand], n_shards: int, freely: bool, turn: int, seed: int) -> list[list[int]]:
    """Each shard's hands, in random order."""
    shards: list[list[int]] = [[] for _ in range(n_shards)]
    loads = np.zeros(n_shards)
    for number in _shuffled(len(hands), seed, "hands", turn).tolist():
        shard = int(loads.argmin()) if freely else hands[number].homes[turn % 2]
        shards[shard].append(number)
        loads[shard] += len(hands[number].partitions)
    return shards


__all__ = ["Job", "Lost", "Picking", "Shards"]

_COPIES_SHARE = 1 / 2  # of the room, for copies of the rows that matter; and again for rows on their way to a solver
# Rows mix only within a sitting, and from about six blocks more mixing hardly helps. With the blocks that are on their
# way and what the allocator keeps, a thread needs some times as much.
_SITTING_BYTES, _SITTING_SHARE = (8 * 2**20, 48 * 2**20), 1 / 3
_HAND_BYTES = 64 * 2**20  # of state and copies, which move to another worker in one piece
_HANDS_A_TASK = 64  # so that a long pass shows progress
_COMPUTED_PARTITIONS_A_TASK = 2  # a task holds all the chunks of a Dask array that it was given
_FREE_HANDS_A_SHARD = 16  # enough to even out the shards' loads


class Job(Protocol):
    """One pass. A shard's *work* is whatever it carries from one sitting to the next."""

    @property
    def name(self) -> str: ...

    @property
    def all_rows(self) -> bool:
        """If not, chunks may hold only the rows that matter."""

    def matters(self, state: State) -> Array: ...

    def begin(self, shard: int, *shared: Any) -> Any: ...

    def visit(self, work: Any, chunks: list[Chunk]) -> None: ...

    def end(self, work: Any) -> Any: ...


class Picking(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def all_rows(self) -> bool: ...

    def matters(self, state: State) -> Array: ...

    def pieces(self, chunk: Chunk) -> Iterator[tuple[Hashable, Any]]:
        """Each with the name of the solver that it is for."""


class _Order(NamedTuple):
    job: Job
    policy: Policy
    key: np.uint64


class Shards:
    def __init__(self, data: Rows, state_bytes: float, seed: int) -> None:
        """``state_bytes`` are those of one row."""
        self.data, self.state_bytes, self.seed = data, state_bytes, seed
        self.turns, self.losses = count(), 0
        self._plan(thread_places())

    def _plan(self, threads: Sequence[str | None]) -> None:
        data, self.n_threads = self.data, len(threads)
        self.layout = Partitioning(data, least_partitions=PARTITIONS_A_SHARD * len(threads))
        n_partitions, self.place = len(self.layout.partitions), place_for(data)
        self.count = count_shards(len(threads), n_partitions)
        self.workers = list(threads[: self.count])
        self.freely = len(set(self.workers)) == 1
        rereads = self.place in (Place.SOURCE, Place.DISK)
        share = min(1.0, _COPIES_SHARE * room() / (data.n_rows * data.row_bytes)) if rereads else 0.0
        sitting_bytes = float(np.clip(_SITTING_SHARE * room() / len(threads), *_SITTING_BYTES))
        self.policy = Policy(n_partitions > 1 and spills(data.n_rows * self.state_bytes), share, sitting_bytes)
        self.computed = self.place == Place.SOURCE and not data.features.folder
        partition_bytes = data.n_rows * (self.state_bytes + share * data.row_bytes) / n_partitions
        most_partitions = 1 if self.computed else _HAND_BYTES / partition_bytes if rereads else n_partitions
        if self.freely:
            most_partitions = min(most_partitions, n_partitions / (_FREE_HANDS_A_SHARD * self.count))
        self.hands = make_hands(n_partitions, self.count, max(1, int(most_partitions)), self.seed)
        self.states: dict[int, Any] = {}
        self.sources: dict[tuple[int, str | None], Any] = {}
        self.constant: tuple[Any, Any] = (None, None)

    def forget(self) -> None:
        """Start the state anew. The rows stay where they are kept."""
        self.states = {}

    def run(self, job: Job, merge: Callable[[Any, Any], Any], constant: Any, *held: Any) -> Any:
        """The shards' results, merged. Each begins with ``constant``, which is sent only once, and with ``held``."""
        with self._recovering():
            graph, ends, states, places = self._graph(job, constant, held)
            root = add_tree(graph, ends, job.name, merge)
            (result,), kept = compute(
                graph, [root], name=job.name, parts=list(places), hold=list(states.values()), places=places
            )
            self.states = dict(zip(states, kept, strict=True))
        if isinstance(result, InputError):  # shards go in no order, and the first fault is the one to report
            Reduction("check", len, max).over(self.data)
        return unless_refused(result)

    def regroup(
        self, job: Picking, size: float, solvers: dict[Hashable, Callable[[list[Any]], tuple[Any, Any]]]
    ) -> tuple[list[Any], list[Any]]:
        """Bring pieces of all shards together, in one task for each of ``solvers``.

        All pieces take about ``size`` bytes. Returns the first part of each solver's result, and the second as a
        node for a later pass.
        """
        with self._recovering():
            collecting = _Collecting(job, on_disk=size > _COPIES_SHARE * room())
            graph, ends, states, places = self._graph(collecting, self.constant[0], ())
            parcel, solve, answer, rest = map(new_name, ("parcel", "solve", "answer", "rest"))
            for number, (name, solver) in enumerate(solvers.items()):
                own = [(parcel, number, shard) for shard in range(len(ends))]
                for key, end in zip(own, ends, strict=True):
                    add_task(graph, key, _parcel, result_of(end), literal(name))
                    places[key] = places[end]
                add_task(graph, (solve, number), _solve, send(solver), *map(result_of, own))
                add_task(graph, (answer, number), getitem, result_of((solve, number)), 0)
                add_task(graph, (rest, number), getitem, result_of((solve, number)), 1)
            answers, rests = ([(kind, number) for number in range(len(solvers))] for kind in (answer, rest))
            found, kept = compute(
                graph, answers, name=job.name, parts=answers, hold=[*states.values(), *rests], places=places
            )
            self.states = dict(zip(states, kept, strict=False))
            return list(map(unless_refused, found)), kept[len(states) :]

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        threads = thread_places()
        if count_shards(len(threads), len(self.layout.partitions)) >= 2 * self.count and len(threads) > self.n_threads:
            self._plan(threads)  # so many workers have joined that starting the state anew pays
            raise Lost
        spare = (threads[number % len(threads)] for number in count())
        self.workers = [worker if worker in threads else next(spare) for worker in self.workers]
        try:
            yield
        except Lost:
            self.losses = one_more_loss(self.losses)
            self.states = {hand: state for hand, state in self.states.items() if is_held(state)}
            self.sources, self.constant = {key: own for key, own in self.sources.items() if is_held(own)}, (None, None)
            raise
        self.losses = 0

    def _graph(
        self, job: Job, constant: Any, held: Sequence[Any]
    ) -> tuple[Graph, list[Hashable], dict[int, Hashable], dict[Hashable, str | None]]:
        """With the keys of each shard's result and each hand's next state, and where the shards' tasks belong."""
        dealt = deal(self.hands, self.count, self.freely, turn := next(self.turns), self.seed)
        graph, sources = self._sources(dealt)
        if self.constant[0] is not constant:
            self.constant = constant, send(constant)
        step, carried, state = map(new_name, (job.name, "lane", "state"))
        sent = send(_Order(job, self.policy, stream(self.seed, "sittings", turn)))
        ends, states, places = list[Hashable](), dict[int, Hashable](), dict[Hashable, str | None]()
        size = _COMPUTED_PARTITIONS_A_TASK if self.computed else _HANDS_A_TASK
        for shard, hands in enumerate(dealt):
            work = call(_begin, sent, shard, self.constant[1], *held)
            for first in range(0, len(hands), size):
                own, key = hands[first : first + size], (step, shard, first)
                inputs = [part for hand in own for part in (sources[hand], self.states.get(hand))]
                add_task(graph, key, _run, sent, work, first + size >= len(hands), *inputs)
                outputs = [(carried, shard, first), *(states.setdefault(hand, (state, hand)) for hand in own)]
                for place, output in enumerate(outputs):
                    add_task(graph, output, getitem, result_of(key), place)
                # Dask takes many tasks with one input for roots, and would send them anywhere with all of that input.
                places |= dict.fromkeys([key, *outputs], self.workers[shard])
                work = result_of(outputs[0])
            ends += [(carried, shard, first)] if hands else []
        return graph, ends, states, places

    def _sources(self, dealt: list[list[int]]) -> tuple[Graph, dict[int, Any]]:
        """A node for each hand's partitions. Rows that are to be kept on a worker are read there first."""
        wanted = {hand: (hand, self.workers[shard]) for shard, hands in enumerate(dealt) for hand in hands}
        if missing := [own for own in wanted.values() if own not in self.sources]:
            (graph, nodes), name = self.layout.tasks(), new_name("project" if self.data.steps else "keep")
            for hand, _ in missing:
                add_task(
                    graph,
                    (name, hand),
                    _keep,
                    self.place,
                    *(nodes[partition] for partition in self.hands[hand].partitions),
                )
            if self.place == Place.SOURCE:
                return graph, {hand: result_of((name, hand)) for hand in wanted}
            places: dict[Hashable, str | None] = {(name, hand): worker for hand, worker in missing}
            keys, word = list(places), name.partition("-")[0]
            kept = compute(graph, [], name=word, parts=keys, hold=keys, places=places)[1]
            self.sources |= zip(missing, kept, strict=True)
        return {}, {hand: self.sources[own] for hand, own in wanted.items()}


@returning_refusals
def _keep(place: Place, *partitions: Partition) -> list[Source]:
    if place == Place.SOURCE:
        return list(partitions)
    hold: Callable[[Any], Any] = Spilled if place == Place.DISK else lambda block: block
    return [list(map(hold, partition.blocks())) for partition in partitions]


def _begin(sent: _Order, shard: int, *shared: Any) -> Any:
    return sent.job.begin(shard, *shared)


def _run(sent: _Order, work: Any, last: bool, *sources_and_states: Any) -> list[Any]:
    """One shard's next hands. Returns its work, or at last its result; and then each hand's state."""
    states = [state or {} for state in sources_and_states[1::2]]
    return [_visit(sent, work, last, sources_and_states[::2], states), *states]


@returning_refusals
def _visit(sent: _Order, work: Any, last: bool, sources: Sequence[Any], states: list[dict[int, list[Slot]]]) -> Any:
    job = sent.job
    partitions = [
        (source, state.setdefault(number, []))
        for own, state in zip(sources, states, strict=True)
        for number, source in enumerate(unless_refused(own))
    ]
    sit(partitions, partial(job.visit, unless_refused(work)), job.matters, job.all_rows, sent.policy, sent.key)
    return job.end(work) if last else work


class _Collecting(NamedTuple):
    """The job of a shard that picks pieces. Its work is the pieces for each solver."""

    picking: Picking
    on_disk: bool

    @property
    def name(self) -> str:
        return self.picking.name

    @property
    def all_rows(self) -> bool:
        return self.picking.all_rows

    def matters(self, state: State) -> Array:
        return self.picking.matters(state)

    def begin(self, shard: int, *_: Any) -> dict[Hashable, list[Any]]:
        return {}

    def visit(self, work: dict[Hashable, list[Any]], chunks: list[Chunk]) -> None:
        for chunk in chunks:
            for name, piece in self.picking.pieces(chunk):
                work.setdefault(name, []).append(Spilled(piece) if self.on_disk else piece)

    def end(self, work: Any) -> Any:
        return work


def _parcel(parcels: dict[Hashable, list[Any]] | InputError, name: Hashable) -> Any:
    return parcels if isinstance(parcels, InputError) else parcels.get(name, [])


def _solve(solver: Callable[[list[Any]], tuple[Any, Any]], *parcels: Any) -> tuple[Any, Any]:
    if refusals := [parcel for parcel in parcels if isinstance(parcel, InputError)]:
        return refusals[0], None
    return solver([piece.load() if isinstance(piece, Spilled) else piece for own in parcels for piece in own])
