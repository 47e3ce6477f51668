"""Where the row state of each group of partitions lies: on its worker, on a twin that takes turns, and in a backup."""

from collections.abc import Sequence
from typing import NamedTuple

from rpdask.engine.buffers import Handover
from rpdask.runtime.graph import NEVER_STOLEN, Held, Node, TaskGraph, Worker, is_held, literal, without_history


class _Kept(NamedTuple):
    home: int
    """The first shard of its worker."""
    epoch: int
    """Of the pass that made it."""
    held: Held


class GroupStates:
    def __init__(self, workers: Sequence[Worker], exchanged: Sequence[str]) -> None:
        """``workers`` has each shard's."""
        self._homes = list(map(workers.index, workers))
        self._exchanged = literal(exchanged)
        self._states: dict[int, list[_Kept]] = {}
        """For each group, those on its one or two workers. The last is up to date."""
        self._backups: dict[int, _Kept] = {}
        self._last_full_pass = 0
        self.begin_pass(workers, 0, all_rows=False)

    @property
    def nodes(self) -> list[Node]:
        return [states[-1].held.node for states in self._states.values() if states]

    def begin_pass(self, workers: Sequence[Worker], epoch: int, all_rows: bool) -> None:
        self._workers = workers
        self._epoch = epoch
        self._all_rows = all_rows
        self._next_states: dict[int, _Kept] = {}
        self._next_backups: dict[int, _Kept] = {}

    def on(self, tasks: TaskGraph, group: int, shard: int) -> tuple[Node, Node]:
        """Return the group's state on this shard's worker, and any `Handover` that brings it up to date."""
        states = self._states.get(group)
        if not states:
            return None, self._backups[group].held.node if group in self._backups else None
        home = self._homes[shard]
        last = states[-1]
        own = next((state for state in states if state.home == home), _Kept(home, 0, Held()))
        if own is last:
            return own.held.node, None
        return own.held.node, self._handover(tasks, last.held.node, last.home, own.epoch < self._last_full_pass)

    def keep(self, tasks: TaskGraph, group: int, shard: int, state: Node) -> None:
        self._next_states[group] = _Kept(self._homes[shard], self._epoch, tasks.hold(state))

    def back_up(self, tasks: TaskGraph, group: int, shards: Sequence[int], state: Node) -> None:
        """Copy it to the next worker, unless two workers take turns at it anyway."""
        homes = sorted(set(self._homes))
        home, *twins = {self._homes[shard] for shard in shards}
        if len(homes) > 1 and not twins:
            other = homes[(homes.index(home) + 1) % len(homes)]
            handover = self._handover(tasks, state, home, spoils_copies=True)
            copy = tasks.add(NEVER_STOLEN, Handover._make, handover, worker=self._workers[other])
            self._next_backups[group] = _Kept(other, self._epoch, tasks.hold(copy))

    def commit(self) -> None:
        """Take what the pass has made."""
        for group, kept in self._next_states.items():
            twins = [state for state in self._states.get(group, []) if state.home != kept.home]
            self._states[group] = [*twins, kept]
        self._backups |= self._next_backups
        if self._all_rows:
            self._last_full_pass = self._epoch

    def forget_twins(self) -> None:
        self._states = {group: states[-1:] for group, states in self._states.items()}

    def drop_lost(self) -> None:
        for states in self._states.values():
            states[:] = [state for state in states if is_held(state.held.node)]
        self._backups = {group: backup for group, backup in self._backups.items() if is_held(backup.held.node)}

    def drop_history(self) -> None:
        kept = [state for states in self._states.values() for state in states] + list(self._backups.values())
        for state, node in zip(kept, without_history([state.held.node for state in kept]), strict=True):
            state.held.node = node

    def _handover(self, tasks: TaskGraph, state: Node, home: int, spoils_copies: bool) -> Node:
        return tasks.add(NEVER_STOLEN, Handover.of, state, self._exchanged, spoils_copies, worker=self._workers[home])
