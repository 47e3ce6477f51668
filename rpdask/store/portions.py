"""In a task: writing some consecutive rows of a store, with all their columns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.native.jit import Array
from rpdask.store.provenance import row_hashes
from rpdask.store.reading import CODES, DENSE, INDICES, STARTS, VALUES, WEIGHTS
from rpdask.store.stretches import Grid, Put, Sink, Stretch
from rpdask.store.table import ID, Batch, gaps_in
from rpdask.store.weights import as_weights


class Inexact(Exception):
    """The rows' narrow type does not hold their values, or they have another number of entries than was thought."""


class Blueprint(NamedTuple):
    """All that tasks need to know of the store."""

    sink: Sink
    grids: dict[str, Grid]
    obs: dict[str, str]
    """From the names of columns to those of their arrays."""
    fillable: frozenset[int]
    """The features that may have missing cells."""
    sampled: Array
    """The rows whose hashes are wanted."""

    def portion(self, row: int, entry: int) -> "Portion":
        """An empty one that begins there."""
        starts = {VALUES: entry, INDICES: entry, STARTS: row + 1}
        stretches = {name: Stretch(grid, at := starts.get(name, row), at) for name, grid in self.grids.items()}
        return Portion(stretches)


@dataclass
class Portion:
    stretches: dict[str, Stretch]
    gaps: set[int] = field(default_factory=set)
    hashes: list[int] = field(default_factory=list)

    @property
    def end(self) -> tuple[int, int]:
        """The next row, and the next sparse entry."""
        return self.stretches[f"obs/{ID}"].stop, self.stretches[VALUES].stop if VALUES in self.stretches else 0

    def __sizeof__(self) -> int:
        """For Dask, which counts what its workers hold."""
        return sum(rows.nbytes for own in self.stretches.values() for rows in (*own.head, *own.tail))

    def add(self, batch: Batch, blueprint: Blueprint, put: Put) -> None:
        (row, entry), X = self.end, batch.X
        self.gaps |= gaps_in(X, blueprint.fillable, batch.start)
        if VALUES in self.stretches:
            X = X if sp.issparse(X) else sp.csr_array(X.astype(np.promote_types(X.dtype, np.float32), copy=False))
            arrays = {VALUES: X.data[: X.nnz], INDICES: X.indices[: X.nnz], STARTS: X.indptr[1:] + np.int64(entry)}
        else:
            arrays = {DENSE: X.toarray() if sp.issparse(X) else X}
        values = VALUES if VALUES in arrays else DENSE
        arrays[values] = _exactly(arrays[values], blueprint.grids[values])
        arrays[f"obs/{ID}"] = np.arange(row, row + X.shape[0])
        arrays |= {f"obs/{key}": batch.obs[name] for name, key in blueprint.obs.items()}
        arrays |= {CODES: batch.codes, WEIGHTS: as_weights(batch.weights, batch.start)}
        for name, stretch in self.stretches.items():
            stretch.add(arrays[name], put)
        if len(rows := blueprint.sampled[slice(*np.searchsorted(blueprint.sampled, [row, self.end[0]]))] - row):
            self.hashes += row_hashes(X[rows], {name: column[rows] for name, column in batch.obs.items()}).tolist()

    def joined(self, following: "Portion", sink: Sink) -> "Portion":
        with sink.opened() as put:
            stretches = {name: own.joined(following.stretches[name], put) for name, own in self.stretches.items()}
        return Portion(stretches, self.gaps | following.gaps, self.hashes + following.hashes)


def _exactly(values: Array, grid: Grid) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = values.astype(grid.dtype, copy=False)
    if not (np.can_cast(values.dtype, grid.dtype) or np.array_equal(narrow, values, equal_nan=True)):
        raise Inexact
    return narrow
