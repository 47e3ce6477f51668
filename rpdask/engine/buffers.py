"""Inside a shard's task: reading its blocks, with their state, through a shuffle buffer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.partitions import Block, Partition
from rpdask.engine.transfers import Parcel
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import size_of
from rpdask.native.random import bits, distinct
from rpdask.runtime.spill import Spilled

RowState = dict[str, Array]
"""Arrays with one entry for each row of a block. It is empty at first, and after its worker was lost."""
BlockSource = Partition | list[Block] | list[Spilled]


class SpilledBlocks(NamedTuple):
    """A partition's features on this worker's disk, before any map."""

    files: list[Spilled]

    @classmethod
    def of(cls, partition: Partition) -> "SpilledBlocks":
        return cls([Spilled(X) for _, X in partition.raw_blocks()])

    def blocks(self) -> Iterator[Matrix]:
        return (file.load() for file in self.files)


class BlockCache(list[Any]):
    """What a block's next pass may use again. It is dropped rather than moved or written to disk."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return BlockCache, ()


class ShardBlock(NamedTuple):
    """A block, as a pass over shards sees it."""

    block: Block
    held_rows: Array | None
    """The rows of the block that its X holds, if not all."""
    state: RowState
    cache: BlockCache

    def positions(self, rows: Array) -> Array:
        """Return where X holds these sorted rows of the block."""
        return rows if self.held_rows is None else np.searchsorted(self.held_rows, rows)


@dataclass
class BlockSlot:
    """What stays of a block from one pass to the next."""

    state: RowState | Spilled = field(default_factory=dict)
    cache: BlockCache = field(default_factory=BlockCache)
    active: tuple[Block, Array] | None = None
    """A copy of the active rows, with their numbers."""
    arrival: Parcel | None = None
    """What another worker has made of a part of the state, since this one last had the block."""

    def __sizeof__(self) -> int:
        """For Dask, which counts what its workers hold."""
        state_bytes = 0 if isinstance(self.state, Spilled) else _size_of_state(self.state)
        copy_bytes = size_of(self.active[0].X) if self.active else 0
        return state_bytes + copy_bytes + sum(entry.__sizeof__() for entry in self.cache)


GroupState = dict[int, list[BlockSlot]]
"""For each partition of a group, by its index there."""


class Handover(NamedTuple):
    """What goes with a group's turn from one worker to the other. Each keeps the rest of its own state."""

    parcels: dict[int, list[Parcel]]
    spoils_copies: bool
    """Whether rows may have become active since the receiver copied its active ones."""

    @classmethod
    def of(cls, state: GroupState, names: Sequence[str], spoils_copies: bool) -> "Handover":
        def parcel(slot: BlockSlot) -> Parcel:
            arrays = slot.state.load() if isinstance(slot.state, Spilled) else slot.state
            return Parcel({name: arrays[name] for name in names if name in arrays})

        return cls({index: list(map(parcel, slots)) for index, slots in state.items()}, spoils_copies)

    def apply(self, state: GroupState) -> None:
        for index, parcels in self.parcels.items():
            slots = state.setdefault(index, [])
            slots += [BlockSlot() for _ in parcels[len(slots) :]]
            for slot, parcel in zip(slots, parcels, strict=False):
                slot.arrival = parcel
                if self.spoils_copies:
                    slot.active = None


class BufferPolicy(NamedTuple):
    spills_state: bool
    copied_share: float
    """A block's active rows are copied, if they are no more than this share of it."""
    buffer_bytes: float
    """So many are read before the buffer is visited."""
    state_bytes: int = 0
    """Of a row. Until a block has its state, this is what a buffer must leave room for."""


class _Loaded(NamedTuple):
    block: ShardBlock
    slot: BlockSlot
    bytes_read: int


def visit_shuffled(
    partitions: Iterable[tuple[BlockSource, list[BlockSlot]]],
    visit: Callable[[list[ShardBlock]], None],
    active_rows: Callable[[RowState], Array],
    all_rows: bool,
    policy: BufferPolicy,
    key: np.uint64,
) -> None:
    """Visit every block once, a buffer at a time. Blocks that need no reading all share one."""
    buffer: list[_Loaded] = []
    bytes_read = 0

    def flush() -> None:
        visit([loaded.block for loaded in buffer])
        while buffer:
            _store(buffer.pop(), policy, active_rows)

    streams = [_load(source, slots, all_rows) for source, slots in partitions]
    for loaded in _interleaved(streams, policy.buffer_bytes, key):
        buffer.append(loaded)
        bytes_read += loaded.bytes_read
        if policy.spills_state and not loaded.block.state:
            bytes_read += policy.state_bytes * loaded.block.block.X.shape[0]
        del loaded
        if bytes_read >= policy.buffer_bytes and len(buffer) > 1:
            flush()
            bytes_read = 0
    if buffer:
        flush()


def _size_of_state(state: RowState) -> int:
    return sum(map(size_of, state.values()))


def _read(source: BlockSource) -> Iterator[tuple[Block, int]]:
    """Yield each block, with the bytes that had to be read for it."""
    for stored in source.blocks() if isinstance(source, Partition) else source:
        was_read = isinstance(source, Partition) or isinstance(stored, Spilled)
        block = stored.load() if isinstance(stored, Spilled) else stored
        yield block, size_of(block.X) if was_read else 0
        del stored, block


def _load(source: BlockSource, slots: list[BlockSlot], all_rows: bool) -> Iterator[_Loaded]:
    copies = [slot.active for slot in slots if slot.active]
    from_copies = not all_rows and bool(slots) and len(copies) == len(slots)
    blocks = [(block, 0) for block, _ in copies] if from_copies else _read(source)
    for number, (block, bytes_read) in enumerate(blocks):
        if number == len(slots):
            slots.append(BlockSlot())
        slot = slots[number]
        state = slot.state
        if isinstance(state, Spilled):
            state = state.load()
            bytes_read += _size_of_state(state)
        if slot.arrival:
            state |= slot.arrival.open()
            slot.arrival = None
        held_rows = copies[number][1] if from_copies else None
        yield _Loaded(ShardBlock(block, held_rows, state, slot.cache), slot, bytes_read)
        del block, state


def _store(loaded: _Loaded, policy: BufferPolicy, active_rows: Callable[[RowState], Array]) -> None:
    block, held_rows, state, _ = loaded.block
    if policy.copied_share and held_rows is None:
        mask = active_rows(state)
        size = size_of(block.X)
        loaded.slot.active = None
        if len(mask) and mask.mean() * size + block.y.nbytes + block.weights.nbytes <= policy.copied_share * size:
            rows = np.flatnonzero(mask)
            loaded.slot.active = block._replace(X=block.X[rows]), rows
    loaded.slot.state = Spilled(state) if policy.spills_state else state


def _interleaved(streams: list[Iterator[_Loaded]], buffer_bytes: float, key: np.uint64) -> Iterator[_Loaded]:
    """Draw at random from a few partitions at a time. In step, a first block would never meet another's second."""
    # In one order for every pass, the same rows would always have the last word, and the weights would oscillate.
    waiting = [streams[number] for number in distinct(key, len(streams), len(streams))]
    block_bytes: dict[Iterator[_Loaded], int] = {}
    draws = count()
    while waiting or block_bytes:
        if waiting and (len(block_bytes) < 2 or sum(block_bytes.values()) < buffer_bytes):
            stream = waiting.pop()
        else:
            stream = list(block_bytes)[int(bits(key, next(draws))) % len(block_bytes)]
        if loaded := next(stream, None):
            block_bytes[stream] = loaded.bytes_read
            yield loaded
            del loaded
        else:
            block_bytes.pop(stream, None)
