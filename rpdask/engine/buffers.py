"""Inside a shard's task: from its partitions and their state to *sittings*, the blocks that it has before it at one time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.partitions import Block, Partition
from rpdask.native.jit import Array
from rpdask.native.matrices import size_of
from rpdask.native.random import bits
from rpdask.runtime.spill import Spilled

State = dict[str, Array]


class Chunk(NamedTuple):
    block: Block
    held: Array | None
    """The rows of the block that its X holds, if not all."""
    state: State
    """Arrays with one entry for each row of the block. It is empty at first, and after a worker was lost."""


@dataclass
class Slot:
    """What stays of a block from one round to the next."""

    state: State | Spilled
    copy: tuple[Block, Array] | None = None
    """Of the rows that matter, with their numbers."""

    def __sizeof__(self) -> int:
        """For Dask, which counts what its workers hold."""
        held = 0 if isinstance(self.state, Spilled) else sum(values.nbytes for values in self.state.values())
        return held + (size_of(self.copy[0].X) if self.copy else 0)


class Policy(NamedTuple):
    spills: bool
    """The state lies on disk."""
    copied_share: float
    """The rows that matter are copied, if they are no more than this share of their block."""
    sitting_bytes: float
    """Are read for one sitting."""


Source = Partition | list[Block] | list[Spilled]


def _blocks(source: Source) -> Iterator[tuple[Block, int]]:
    """With the bytes that had to be read for each."""
    for block in source.blocks() if isinstance(source, Partition) else source:
        read = isinstance(source, Partition) or isinstance(block, Spilled)
        loaded = block.load() if isinstance(block, Spilled) else block
        yield loaded, read * size_of(loaded.X)
        del block, loaded


def _chunks(source: Source, slots: list[Slot], all_rows: bool) -> Iterator[tuple[Chunk, Slot, int]]:
    copies = [slot.copy for slot in slots if slot.copy]
    from_copies = not all_rows and bool(slots) and len(copies) == len(slots)
    for number, (block, size) in enumerate([(block, 0) for block, _ in copies] if from_copies else _blocks(source)):
        if number == len(slots):
            slots.append(Slot({}))
        state = slots[number].state
        if isinstance(state, Spilled):
            state = state.load()
            size += sum(values.nbytes for values in state.values())
        yield Chunk(block, copies[number][1] if from_copies else None, state), slots[number], size
        del block, state


def _put_away(chunk: Chunk, slot: Slot, policy: Policy, matters: Callable[[State], Array]) -> None:
    block, held, state = chunk
    if policy.copied_share and held is None:
        mask, size = matters(state), size_of(block.X)
        few = len(mask) and mask.mean() * size + block.y.nbytes + block.weights.nbytes <= policy.copied_share * size
        slot.copy = (block._replace(X=block.X[(rows := np.flatnonzero(mask))]), rows) if few else None
    slot.state = Spilled(state) if policy.spills else state


def sit(
    partitions: Iterable[tuple[Source, list[Slot]]],
    visit: Callable[[list[Chunk]], None],
    matters: Callable[[State], Array],
    all_rows: bool,
    policy: Policy,
    key: np.uint64,
) -> None:
    """Visit every block once. Blocks that need no reading all sit together."""
    sitting, size = [], 0
    for found in chain(
        _mixed([_chunks(source, slots, all_rows) for source, slots in partitions], policy.sitting_bytes, key), [None]
    ):
        if found:
            sitting.append(found[:2])
            size += found[2]
        if sitting and (not found or (size >= policy.sitting_bytes and len(sitting) > 1)):
            visit([chunk for chunk, _ in sitting])
            while sitting:
                _put_away(*sitting.pop(), policy, matters)
            size = 0
        del found


def _mixed(
    partitions: list[Iterator[tuple[Chunk, Slot, int]]], size: float, key: np.uint64
) -> Iterator[tuple[Chunk, Slot, int]]:
    """From a few partitions at a time, by lot. In step, each partition's first block would never meet another's second."""
    waiting, begun, draws = partitions[::-1], dict[Any, int](), count()
    while waiting or begun:
        has_room = waiting and (len(begun) < 2 or sum(begun.values()) < size)
        partition = waiting.pop() if has_room else list(begun)[int(bits(key, next(draws))) % len(begun)]
        if found := next(partition, None):
            begun[partition] = found[2]
            yield found
            del found
        else:
            begun.pop(partition, None)
