"""In a task: writing some consecutive rows of a store, with all their columns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.native.jit import Array, Matrix
from rpdask.store.feature_order import Permutation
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
    order: Permutation | None
    """From the places at which features are stored to their numbers, if they differ."""

    def portion(self, row: int, entry: int) -> "Portion":
        """An empty one that begins there."""
        starts = {VALUES: entry, INDICES: entry, STARTS: row + 1}
        stretches = {name: Stretch(grid, at := starts.get(name, row), at) for name, grid in self.grids.items()}
        return Portion(stretches)


@dataclass
class Portion:
    stretches: dict[str, Stretch]
    gaps: set[int] = field(default_factory=set)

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
            arrays = _sparse_arrays(X, entry, blueprint)
        else:
            arrays = _dense_arrays(X.toarray() if sp.issparse(X) else X, blueprint)
        arrays[f"obs/{ID}"] = np.arange(row, row + X.shape[0])
        arrays |= {f"obs/{key}": batch.obs[name] for name, key in blueprint.obs.items()}
        arrays |= {CODES: batch.codes, WEIGHTS: as_weights(batch.weights, batch.start)}
        for name, stretch in self.stretches.items():
            stretch.add(arrays[name], put)

    def joined(self, following: "Portion", sink: Sink) -> "Portion":
        with sink.opened() as put:
            stretches = {name: own.joined(following.stretches[name], put) for name, own in self.stretches.items()}
        return Portion(stretches, self.gaps | following.gaps)


def _sparse_arrays(X: Matrix, first_entry: int, blueprint: Blueprint) -> dict[str, Array]:
    """A row's entries stay in the order of their features, so readers get sorted rows whatever the stored order."""
    indices = X.indices[: X.nnz]
    if blueprint.order:
        indices = indices.copy()
        blueprint.order.inverse.move(indices)
    values = _exactly(X.data[: X.nnz], blueprint.grids[VALUES])
    return {VALUES: values, INDICES: indices, STARTS: X.indptr[1:] + np.int64(first_entry)}


def _dense_arrays(X: Array, blueprint: Blueprint) -> dict[str, Array]:
    X = _exactly(X, blueprint.grids[DENSE])
    panels = [grid.key for grid in blueprint.grids.values() if grid.name == DENSE]
    if len(panels) == 1:
        return {DENSE: X}
    stored = np.zeros((len(X), len(panels) * blueprint.grids[DENSE].row_shape[0]), X.dtype)
    stored[:, : X.shape[1]] = X.take(blueprint.order.table, axis=1) if blueprint.order else X
    return dict(zip(panels, np.hsplit(stored, len(panels)), strict=True))


def _exactly(values: Array, grid: Grid) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = values.astype(grid.dtype, copy=False)
    if not (np.can_cast(values.dtype, grid.dtype) or np.array_equal(narrow, values, equal_nan=True)):
        raise Inexact
    return narrow
