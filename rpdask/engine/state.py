"""Numbers that belong to rows, such as multipliers. They stay where their partition is computed, and nowhere else."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.partitions import Memo, Partitioning
from rpdask.native.jit import Array
from rpdask.runtime.graph import in_equal_runs, on_threads, thread_places
from rpdask.runtime.memory import task_memory
from rpdask.runtime.spill import Spilled
from rpdask.runtime.workers import call

_SHARE_OF_MEMORY = 1 / 32  # above it the state lies on disk: two versions are alive at once, beside everything else
_MOST_LOSSES = 4  # in a row. Then it is the pass that kills the workers.


class _Zeros(NamedTuple):
    shape: tuple[int, int]
    spills: bool


Part = Array | Spilled | _Zeros


def spills(size: float) -> bool:
    """Whether a state of so many bytes lies on disk."""
    return size > _SHARE_OF_MEMORY * task_memory()


def one_more_loss(losses: int) -> int:
    """Counts the passes in a row that lost state, and gives up after a few."""
    if losses >= _MOST_LOSSES:
        raise MemoryError("Workers kept dying in the fit, most likely out of memory. Give them more.") from None
    return losses + 1


def read(part: Part) -> Array:
    """A copy."""
    if isinstance(part, np.ndarray):
        return part.copy()
    return part.load() if isinstance(part, Spilled) else np.zeros(part.shape)


def written(part: Part, values: Array) -> Part:
    """The next version of ``part``."""
    return Spilled(values) if isinstance(part, Spilled) or (isinstance(part, _Zeros) and part.spills) else values


class RowState:
    """``width`` float64 numbers for each row. All are zero at first, and again after a worker was lost with some.

    A large state lies on disk, since Dask would let it fill most of a worker's memory before spilling any.
    """

    def __init__(self, layout: Partitioning, width: int, large_memos: bool) -> None:
        self.layout, self.large_memos, self.losses = layout, large_memos, 0
        on_disk = len(layout.partitions) > 1 and spills(8 * width * layout.data.n_rows)
        self.zeros = [call(_Zeros, (stop - start, width), on_disk) for start, stop in layout.partitions]
        self.parts: list[Any] = self.zeros
        self.memos: list[Any] = []
        """Nodes that give each partition's `Memo`, once a pass has made them."""

    def advance(self, parts: list[Any], memos: list[Any]) -> None:
        self.parts, self.memos, self.losses = parts, memos, 0

    def lose(self) -> None:
        self.parts, self.memos, self.losses = self.zeros, [], one_more_loss(self.losses)

    def memos_here(self) -> list[Memo]:
        """There are none if they lie on workers."""
        return [node() for node in self.memos] if on_threads() else []

    def places(self) -> list[str | None]:
        """Each partition's worker, if it matters. Dask sends a task to its large memo, so partitions must begin evenly spread."""
        return in_equal_runs(thread_places(), len(self.parts)) if self.large_memos else []
