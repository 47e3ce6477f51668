"""Passes with row state, such as multipliers. Each thread goes through its *shard* of the rows in turn.

The state stays on the workers. It has no history from which a scheduler could rebuild it, so a lost worker's share
starts from a copy or empty, and the pass raises `Lost`.

Shards that descend on their own rows would each approach their own optimum, so they can *exchange* rows. Within one
process, all are assigned anew in every pass. Between workers only a third are. Two shards both hold those, with their
state, and take turns; only the named arrays of the state are handed over.

A block's state may instead be a *sample* of its rows. That stays in memory and on its worker, and passes over the
samples alone read nothing.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count, cycle
from math import ceil, isqrt
from operator import getitem, or_
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from rpdask.engine import transfers
from rpdask.engine.buffers import (
    BlockCache,
    BlockSource,
    BufferPolicy,
    GroupState,
    RowState,
    ShardBlock,
    SpilledBlocks,
    visit_shuffled,
)
from rpdask.engine.group_states import GroupStates
from rpdask.engine.partitions import Partition, Partitioning
from rpdask.engine.persist import Storage, most_row_bytes, room, room_beside, storage_for_shards
from rpdask.engine.ranges import Joined, Ranges, Sums, TakeSums, merge_sums
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.transfers import PerWorker, merged_across, opened
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.native.random import distinct, stream, uniforms
from rpdask.runtime.graph import (
    Node,
    TaskGraph,
    Worker,
    call,
    is_held,
    literal,
    on_threads,
    run_numbers,
    thread_workers,
)
from rpdask.runtime.memory import task_memory
from rpdask.runtime.resources import return_freed_memory
from rpdask.runtime.spill import Spilled
from rpdask.runtime.workers import Lost, kept_dying

__all__ = ["GatherPass", "Lost", "SamplePass", "ShardPass", "Shards", "Work", "kept_dying"]

Work = TypeVar("Work")
Solver = Callable[[list[Any], Any], tuple[Any, Array, Any]]
_Placed = tuple[Worker, Node]

_PARTITIONS_PER_SHARD = 6  # at least, to exchange rows: four that stay, and one for each of two other shards
_FEWEST_PARTITIONS_PER_SHARD = 2  # with one, there would be nothing to exchange
_COSTLY_PARTITIONS_PER_SHARD = 4
_GROUPS_PER_SHARD = 16  # enough to even out the shards' loads, and to fill the room with some of them
_GROUP_BYTES = 32 * 2**20  # of state, which is handed over in one piece
_TASK_STATE_BYTES = 128 * 2**20  # of a task's groups, whose labels and handovers are in memory at once
_GROUPS_PER_TASK = 64  # so that a long pass shows progress
_COMPUTED_PARTITIONS_PER_TASK = 2  # a task holds all the chunks of a Dask array that it was given
_STATE_SHARE = 1 / 32  # of the memory. More state lies on disk, since Dask would let it fill most before spilling any.
_COPIES_SHARE = 1 / 2  # of the room, for copies of the active rows; and again for rows on their way to a solver
_BUFFER_BYTES = 8 * 2**20, 48 * 2**20  # rows mix only within a buffer, and from about six blocks more hardly helps
_BUFFER_SHARE = 1 / 3  # of the room: blocks are also on their way, and the allocator keeps some
_BLOCKS_BESIDE_A_BUFFER = 2  # the one that fills it, and the next as it is read
_FEWEST_SPREAD_PARTITIONS = 24  # so that they meet most classes or periods of sorted rows
_PASSES_ON_RECORD = 32  # Dask's records of the tasks that led to the state take up to 0.1 MB a pass
_MOST_LOSSES = 4  # in a row, in passes of one name. Then it is that pass that kills the workers.


class ShardPass(ABC, Generic[Work]):
    """What each shard does in one pass. Its *work* is whatever it carries from one buffer to the next."""

    name: str
    all_rows = True
    """If not, blocks may hold only their active rows."""
    partitions: Container[int] | None = None
    """Those to read, from `Shards.spread`, if not all."""
    has_samples = False
    """Whether the state is a sample of the rows."""
    exchanges = False
    """Whether workers first exchange rows, if the shards do."""
    backs_up = False
    """Whether a second worker then gets a copy of what would be handed over, in case the first is lost."""

    def active_rows(self, state: RowState) -> Array:
        """Return a mask of the rows that most passes need, or an empty one if that is not known."""
        return np.ones(0, bool)

    @abstractmethod
    def begin(self, shard: int, *shared: Any) -> Work: ...

    @abstractmethod
    def visit(self, work: Work, blocks: list[ShardBlock]) -> None: ...

    def end(self, work: Work) -> Any:
        """Return the shard's result."""
        return work


class SamplePass(ShardPass[Work]):
    """A pass over the samples that an earlier one drew."""

    has_samples = True

    @abstractmethod
    def visit_samples(self, work: Work, samples: list[RowState]) -> None: ...

    def visit(self, work: Work, blocks: list[ShardBlock]) -> None:
        raise TypeError("It reads no rows.")


class _Gathered(NamedTuple):
    parts: dict[Hashable, list[Any]]
    spills: bool


class GatherPass(ShardPass[_Gathered]):
    """A pass that picks rows for tasks that take them from all shards."""

    @abstractmethod
    def select(self, shard_block: ShardBlock) -> Iterator[tuple[Hashable, Any]]:
        """Yield parts of the block, each with the name of the solver that it is for."""

    def begin(self, shard: int, *shared: Any) -> _Gathered:
        return _Gathered({}, *shared)

    def visit(self, work: _Gathered, blocks: list[ShardBlock]) -> None:
        for block in blocks:
            for name, part in self.select(block):
                work.parts.setdefault(name, []).append(Spilled(part) if work.spills else part)


class PartitionGroup(NamedTuple):
    """Partitions that go from shard to shard together."""

    partitions: list[int]
    shards: tuple[int, int]
    """Between workers: its shard in even and in odd turns."""


def spread_partitions(n_partitions: int, n_shards: int, seed: int) -> list[tuple[int, int]]:
    """Return each one's two shards. Neighbours get different ones, so that each shard sees all parts of sorted rows."""
    shifts = cycle([0, 1, 0, 0, max(1, isqrt(n_shards)), 0])
    shards = []
    for turn, shift in zip(range(ceil(n_partitions / n_shards)), shifts, strict=False):
        shards += [(shard, (shard + shift) % n_shards) for shard in _permutation(n_shards, seed, "shards", turn)]
    return shards[:n_partitions]


def group_partitions(shards_of_partitions: Sequence[tuple[int, int]], group_size: int) -> list[PartitionGroup]:
    by_shards: dict[tuple[int, int], list[int]] = {}
    for partition, shards in enumerate(shards_of_partitions):
        by_shards.setdefault(shards, []).append(partition)
    groups = []
    for shards, partitions in by_shards.items():
        n_groups = ceil(len(partitions) / group_size)
        groups += [PartitionGroup(partitions[first::n_groups], shards) for first in range(n_groups)]
    return groups


def assign_groups(
    groups: Sequence[PartitionGroup], n_shards: int, shared_memory: bool, epoch: int, seed: int
) -> list[list[int]]:
    """Return each shard's groups for one pass, in random order."""
    assignment: list[list[int]] = [[] for _ in range(n_shards)]
    loads = np.zeros(n_shards)
    for number in _permutation(len(groups), seed, "assignment", epoch):
        group = groups[number]
        shard = int(loads.argmin()) if shared_memory else group.shards[epoch % 2]
        assignment[shard].append(number)
        loads[shard] += len(group.partitions)
    return assignment


def _permutation(size: int, seed: int, *names: object) -> list[int]:
    return distinct(stream(seed, *names), size, size).tolist()


class Shards:
    """Rows with their state, in one shard for each thread."""

    def __init__(
        self,
        data: Rows,
        state_bytes: int,
        seed: int,
        *,
        exchanged: Sequence[str] = (),
        working_bytes: int = 0,
        model_bytes: int = 0,
        is_costly: bool = False,
        ranges: Ranges[Any] | None = None,
    ) -> None:
        """The first two sizes are those of one row.

        Shards exchange rows if some arrays of the state are ``exchanged`` with them. They then also keep the rows at
        hand, as the memory beside ``model_bytes`` allows. If a row ``is_costly``, even few are shared out evenly.
        """
        self.data = data
        self.seed = seed
        self._state_bytes = state_bytes
        self._working_bytes = working_bytes
        self.model_bytes = model_bytes
        self.ranges = ranges
        self._exchanged = exchanged
        self._exchange = bool(exchanged)
        self._is_costly = is_costly
        self._turn = 0
        self._epochs = count()
        self._n_losses = Counter[str]()
        self._plan(thread_workers())

    def run(self, job: ShardPass[Any], merge: Callable[[Any, Any], Any], *shared: Any) -> Any:
        """Return the shards' merged results. Each begins with ``shared``, which are nodes or `PerWorker`."""
        with self._pass(job) as tasks:
            results = _by_worker(tasks, merge, self._add_pass(tasks, job, shared))
            return opened(*tasks.compute([merged_across(tasks, merge, results)[1]]))

    def sum(
        self, job: ShardPass[Any], merge_totals: Callable[[Any, Any], Any], take: TakeSums, *shared: Any
    ) -> tuple[Any, list[Any]]:
        """The same for a pass that gives `Sums`, which the ranges ``take``. Return as `Ranges.receive` does."""
        with self._pass(job) as tasks:
            return self._deliver(tasks, merge_totals, self._add_pass(tasks, job, shared), take)

    def gather(
        self, job: GatherPass, n_bytes: float, solvers: dict[Any, tuple[Solver, Joined]], take: TakeSums
    ) -> tuple[dict[Any, Any], list[Node]]:
        """Bring about ``n_bytes`` of rows from all shards together, in one task for each of ``solvers``.

        A solver gets the rows and what is joined for it. It returns an answer, an array for the ranges to ``take``
        under its name, and an update. Return the answers, and the updates as nodes for a later pass.
        """
        with self._pass(job) as tasks:
            results = self._add_pass(tasks, job, [n_bytes > _COPIES_SHARE * room()])
            sums = []
            updates = []
            for (name, (solver, joined)), host in zip(solvers.items(), cycle(self._threads), strict=False):
                parts = [tasks.add("parts", _parts_for, node, literal(name), worker=worker) for worker, node in results]
                arguments = literal(name), literal(solver), joined.for_one_task(tasks), *parts
                solved = tasks.add("solve", _solve, *arguments, worker=host)
                sums.append((host, tasks.add("answer", getitem, solved, 0, worker=host)))
                updates.append(tasks.hold(tasks.add("update", getitem, solved, 1, worker=host)))
            answers, _ = self._deliver(tasks, or_, sums, take)
        return answers, [update.node for update in updates]

    @property
    def rereads(self) -> bool:
        """Whether each pass reads the rows anew."""
        return self._storage in (Storage.SOURCE, Storage.DISK, Storage.SOURCE_ON_DISK)

    def spread(self, share: float) -> tuple[frozenset[int] | None, float]:
        """Return evenly spread partitions with at least this share of the rows, and the share that they have.

        They are all, unless leaving some out spares reading the source.
        """
        bounds = self._partitioning.partitions
        n_chosen = max(ceil(share * len(bounds)), _FEWEST_SPREAD_PARTITIONS)
        if self._storage != Storage.SOURCE or n_chosen >= len(bounds):
            return None, 1.0
        offsets = uniforms(stream(self.seed, "spread"), np.arange(n_chosen))
        chosen = frozenset(((np.arange(n_chosen) + offsets) * len(bounds) / n_chosen).astype(int).tolist())
        return chosen, sum(bounds[number][1] - bounds[number][0] for number in chosen) / self.data.n_rows

    def forget(self) -> None:
        """Start the state anew. The rows stay where they are kept."""
        self._states = GroupStates(self._workers, self._exchanged)

    def forget_twins(self) -> None:
        """Keep only the states that are up to date. What is not exchanged starts anew on a group's other worker."""
        self._states.forget_twins()

    def caches_here(self) -> list[BlockCache]:
        """Return the blocks' caches, or none if they lie on workers."""
        states = [node() for node in self._states.nodes] if on_threads() else []
        return [slot.cache for state in states for slots in state.values() for slot in slots]

    def _plan(self, threads: Sequence[Worker]) -> None:
        data = self.data
        least_partitions = _PARTITIONS_PER_SHARD * len(threads) if self._exchange else 0
        self._partitioning = Partitioning(
            data,
            self._working_bytes,
            least_partitions=least_partitions,
            wanted_partitions=_COSTLY_PARTITIONS_PER_SHARD * len(threads) if self._is_costly else None,
            is_costly=self._is_costly,
        )
        n_partitions = len(self._partitioning.partitions)
        self.n_threads = len(threads)
        self._threads = threads
        self.count = self._count_shards(len(threads))
        self._workers = list(threads[: self.count])
        self._shared_memory = len(set(self._workers)) == 1

        self._storage = storage_for_shards(data) if self._exchange else Storage.SOURCE
        copied_share = 0.0
        buffer_bytes = 0.0
        if self._exchange:
            buffer_bytes = float(np.clip(_BUFFER_SHARE * room() / len(threads), *_BUFFER_BYTES))
            if self.rereads:
                copied_share = min(1.0, _COPIES_SHARE * room() / (data.n_rows * data.row_bytes))
        spills_state = n_partitions > 1 and data.n_rows * self._state_bytes > _STATE_SHARE * task_memory()
        self._policy = BufferPolicy(spills_state, copied_share, buffer_bytes, self._state_bytes)

        state_bytes = max(1.0, data.n_rows * self._state_bytes / n_partitions)  # of a partition
        group_size: float = n_partitions
        self._groups_per_task = _GROUPS_PER_TASK
        if self._storage == Storage.SOURCE and not data.features.folder:
            group_size = 1
            self._groups_per_task = _COMPUTED_PARTITIONS_PER_TASK
        elif self.rereads:
            group_size = _GROUP_BYTES / state_bytes
        block_bytes = min(BLOCK_BYTES, data.n_rows * data.row_bytes / n_partitions)
        other_bytes = self.model_bytes + _BLOCKS_BESIDE_A_BUFFER * block_bytes * self.count
        resident_bytes = room_beside(other_bytes) if self._exchange and self.rereads else 0.0
        # Each group is a task in each pass, of which a worker keeps a record. So it gets many only if some can stay.
        some_can_stay = _GROUPS_PER_SHARD * resident_bytes >= data.n_rows * data.row_bytes
        needs_balancing = self._shared_memory and (on_threads() or self.count > 1)
        if needs_balancing or some_can_stay:
            group_size = min(group_size, n_partitions / (_GROUPS_PER_SHARD * self.count))
        self._groups = group_partitions(self._shards_of_partitions(), max(1, int(group_size)))
        if self._exchange and spills_state:
            largest = state_bytes * max(len(group.partitions) for group in self._groups)
            self._groups_per_task = min(self._groups_per_task, ceil(_TASK_STATE_BYTES / largest))
        self._n_resident_groups = self._count_resident_groups(resident_bytes)

        self._sources: dict[tuple[int, Worker], Node] = {}
        self.forget()

    def _shards_of_partitions(self) -> list[tuple[int, int]]:
        n_partitions = len(self._partitioning.partitions)
        if self._exchange:
            return spread_partitions(n_partitions, self.count, self.seed)
        shards = sorted(range(self.count), key=lambda shard: str(self._workers[shard]))
        return [(shards[run],) * 2 for run in run_numbers(n_partitions, self.count)]  # where persisted rows lie

    def _count_resident_groups(self, most_bytes: float) -> int:
        bounds = self._partitioning.partitions
        n_rows = [sum(bounds[index][1] - bounds[index][0] for index in group.partitions) for group in self._groups]
        n_copies = [1 if self._shared_memory else len(set(group.shards)) for group in self._groups]
        sizes = np.multiply(n_rows, n_copies) * most_row_bytes(self.data)
        return int(np.searchsorted(np.cumsum(sizes), most_bytes))

    def _count_shards(self, n_threads: int) -> int:
        most = len(self._partitioning.partitions) // (_FEWEST_PARTITIONS_PER_SHARD if self._exchange else 1)
        return max(1, min(n_threads, most))

    @contextmanager
    def _pass(self, job: ShardPass[Any]) -> Iterator[TaskGraph]:
        """Yield a graph to fill and run. Then keep the states that it made, or after a loss those that are left."""
        name = job.name
        threads = thread_workers()
        if self._count_shards(len(threads)) >= 2 * self.count and len(threads) > self.n_threads:
            self._plan(threads)  # so many workers have joined that starting the state anew pays
            raise Lost
        self._threads = threads
        spare = cycle(threads)
        self._workers = [worker if worker in threads else next(spare) for worker in self._workers]
        try:
            yield TaskGraph(name)
        except InputError:  # shards go in no order, and the first fault is the one to report
            Reduction("check", len, max).over(self.data)
            raise
        except Lost:
            if self._n_losses[name] >= _MOST_LOSSES:
                raise kept_dying() from None
            self._n_losses[name] += 1
            self._states.drop_lost()
            self._sources = {key: source for key, source in self._sources.items() if is_held(source)}
            raise
        self._n_losses[name] = 0
        self._states.commit()

    def _deliver(
        self, tasks: TaskGraph, merge_totals: Callable[[Any, Any], Any], sums: list[_Placed], take: TakeSums
    ) -> tuple[Any, list[Any]]:
        assert self.ranges
        merge = partial(merge_sums, merge_totals)
        return self.ranges.receive(tasks, merge, _by_worker(tasks, merge, sums), take)

    def _add_pass(self, tasks: TaskGraph, job: ShardPass[Any], shared: Sequence[Any]) -> list[_Placed]:
        """Add a chain of tasks for each shard, and return their results."""
        epoch = next(self._epochs)
        if epoch and epoch % _PASSES_ON_RECORD == 0:  # the ranges' and the rows' tasks lead to each other
            self._states.drop_history()
            if self.ranges:
                self.ranges.drop_history()
        self._turn += job.exchanges
        turn = epoch if self._shared_memory else self._turn
        assignment = assign_groups(self._groups, self.count, self._shared_memory, turn, self.seed)
        sources = {} if isinstance(job, SamplePass) else self._source_nodes(tasks, assignment, job)
        policy = self._policy._replace(spills_state=False, copied_share=0.0) if job.has_samples else self._policy
        order = transfers.shared(tasks, _Order(job, policy, stream(self.seed, "buffers", epoch)), may_be_lost=True)
        results: dict[int, Node] = {}
        workers = list(dict.fromkeys(self._workers))
        shared = [
            each.on(tasks, workers) if isinstance(each, PerWorker) else dict.fromkeys(workers, each) for each in shared
        ]
        self._states.begin_pass(self._workers, epoch, job.all_rows)
        for shard, groups in enumerate(assignment):
            own_shared = [copies[self._workers[shard]] for copies in shared]
            # Dask takes many tasks with one input for roots, and would send them anywhere with all of that input.
            add = partial(tasks.add, worker=self._workers[shard])
            for first in range(0, len(groups), self._groups_per_task):
                batch = groups[first : first + self._groups_per_task]
                work = results[shard] if first else call(_begin, order, shard, *own_shared)
                inputs = [
                    node for group in batch for node in (sources.get(group), *self._states.on(tasks, group, shard))
                ]
                outputs = add(job.name, _visit_groups, order, work, batch[-1] == groups[-1], *inputs)
                results[shard] = call(_first, outputs)
                for index, group in enumerate(batch, 1):
                    state = add("state", getitem, outputs, index)
                    self._states.keep(tasks, group, shard, state)
                    if job.backs_up:
                        self._states.back_up(tasks, group, self._groups[group].shards, state)
        return [(self._workers[shard], result) for shard, result in results.items()]

    def _source_nodes(self, tasks: TaskGraph, assignment: list[list[int]], job: ShardPass[Any]) -> dict[int, Node]:
        """Return a node for each group's partitions. Rows that are to stay on a worker are first read there."""
        storages = self._storages(job)
        self._sources = {key: node for key, node in self._sources.items() if storages[key[0]] != Storage.SOURCE}
        wanted = [(group, self._workers[shard]) for shard, groups in enumerate(assignment) for group in groups]
        kept = [(group, worker) for group, worker in wanted if storages[group] != Storage.SOURCE]
        if missing := [key for key in kept if key not in self._sources]:
            reading = TaskGraph("project" if self.data.steps else "keep")
            nodes = self._partitioning.nodes(reading)
            jobs = [(storages[group], *self._nodes_of(group, nodes)) for group, _ in missing]
            held = reading.map(_keep, jobs, [worker for _, worker in missing])
            self._sources |= zip(missing, reading.run([], persist=held)[1], strict=True)
        sources = {group: self._sources[group, worker] for group, worker in kept}
        if read_anew := [group for group, _ in wanted if group not in sources]:
            nodes = self._partitioning.nodes(tasks)
            if job.partitions is not None:
                nodes = [node if number in job.partitions else call(list) for number, node in enumerate(nodes)]
            for group in read_anew:
                sources[group] = tasks.add("open", _keep, Storage.SOURCE, *self._nodes_of(group, nodes))
        return sources

    def _storages(self, job: ShardPass[Any]) -> list[Storage]:
        """Return each group's. If not all fit in memory, some stay there, unless samples take their place."""
        storages = [self._storage] * len(self._groups)
        if self._storage == Storage.SOURCE and job.partitions is None and not job.has_samples:
            storages[: self._n_resident_groups] = [Storage.MEMORY] * self._n_resident_groups
        return storages

    def _nodes_of(self, group: int, nodes: list[Node]) -> list[Node]:
        return [nodes[partition] for partition in self._groups[group].partitions]


def _by_worker(tasks: TaskGraph, merge: Callable[[Any, Any], Any], results: list[_Placed]) -> dict[Worker, Node]:
    """Merge the results of each worker's threads, before any is sent."""
    of_workers: dict[Worker, list[Node]] = {}
    for worker, result in results:
        of_workers.setdefault(worker, []).append(result)
    return {worker: tasks.tree(merge, own, worker=worker) for worker, own in of_workers.items()}


def _first(outputs: list[Any] | InputError) -> Any:
    return outputs if isinstance(outputs, InputError) else outputs[0]


class _Order(NamedTuple):
    job: ShardPass[Any]
    policy: BufferPolicy
    key: np.uint64


def _keep(storage: Storage, *partitions: Partition) -> list[BlockSource]:
    if storage == Storage.SOURCE:
        return list(partitions)
    if storage == Storage.SOURCE_ON_DISK:
        return [partition._replace(features=SpilledBlocks.of(partition)) for partition in partitions]
    if storage == Storage.DISK:
        return [list(map(Spilled, partition.blocks())) for partition in partitions]
    return [list(partition.blocks()) for partition in partitions]


def _begin(order: _Order, shard: int, *shared: Any) -> Any:
    return order.job.begin(shard, *shared)


def _visit_groups(order: _Order, work: Any, is_last: bool, *inputs: Any) -> list[Any]:
    """Visit a shard's next groups, from each one's sources, state and handover.

    Return its work, or at last its result; and then each group's state.
    """
    job = order.job
    states: list[GroupState] = [state or {} for state in inputs[1::3]]
    for state, handover in zip(states, inputs[2::3], strict=True):
        if handover:
            handover.apply(state)
    if isinstance(job, SamplePass):
        slots = [slot for state in states for of_partition in state.values() for slot in of_partition]
        job.visit_samples(work, [slot.state for slot in slots if isinstance(slot.state, dict) and slot.state])
    else:
        partitions = [
            (source, state.setdefault(index, []))
            for sources, state in zip(inputs[::3], states, strict=True)
            for index, source in enumerate(sources)
        ]
        visit_shuffled(partitions, partial(job.visit, work), job.active_rows, job.all_rows, order.policy, order.key)
        if order.policy.spills_state:  # memory is tight, and the next task may be on another thread
            return_freed_memory()
    return [job.end(work) if is_last else work, *states]


def _parts_for(gathered: _Gathered, name: Hashable) -> list[Any]:
    return gathered.parts.get(name, [])


def _solve(name: Hashable, solver: Solver, joined: Any, *of_shards: list[Any]) -> tuple[Sums, Any]:
    parts = [part.load() if isinstance(part, Spilled) else part for parts in of_shards for part in parts]
    answer, by_feature, update = solver(parts, joined)
    return Sums({name: answer}, {name: by_feature}), update
