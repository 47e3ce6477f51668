"""From a reader's `Table` to `Rows`, which tasks read straight from the files or from the workers' spools."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.stores import filling
from rpdask.datasets.subsets import PIECE_ROWS, of_each_part
from rpdask.encoding.tags import as_cells
from rpdask.encoding.targets import LabelCoder, as_weights, coded
from rpdask.engine.columns import Column, InMemory
from rpdask.engine.pieces import PiecedFeatures, PiecedVector
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Labels
from rpdask.errors import InputError
from rpdask.ingestion.formats import common_root
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, float_type, stored_type
from rpdask.readers.label_files import labels_from, tags_from
from rpdask.runtime.spill import SpillFile, spooled
from rpdask.store.reader import Gaps
from rpdask.store.remote_sources import Source
from rpdask.store.table import ID, TAGS, Piece, Role, Table, from_batch, gaps_in


class Origin(NamedTuple):
    """What messages call the files."""

    name: str = ""
    shared: str = ""
    """The start of all their paths."""

    @classmethod
    def of(cls, paths: Sequence[Source]) -> "Origin":
        return cls(f"{paths[0]}{' and the rest' * (len(paths) > 1)}", str(common_root(paths)))

    @contextmanager
    def in_messages(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.shared in str(error) or str(error).startswith(self.name):
                raise
            raise InputError(f"{self.name}: {error}") from error


@dataclass(frozen=True)
class _Check:
    origin: Origin
    dtype: np.dtype[Any]
    sparse: bool
    gaps: Sequence[int]

    def __call__(self, read: Callable[[], Matrix], first_row: int) -> Matrix:
        """Narrow dense rows stay narrow."""
        with self.origin.in_messages():
            X = read()
            if self.sparse or X.dtype.itemsize > 2 or self.dtype != np.float32:
                X = as_block(X, self.dtype)
            else:
                X = np.ascontiguousarray(X, stored_type(X.dtype, sparse=False))
            gaps_in(X, self.gaps, first_row)
            return sp.csr_array(X) if self.sparse and not sp.issparse(X) else X


def rows_from_table(
    table: Table,
    origin: Origin = Origin(),  # noqa: B008
    label_file: Source | None = None,
    tagged: bool = False,
) -> Rows:
    dtype, width = float_type(table.dtype), table.n_features
    features = PiecedFeatures(table.pieces, dtype, _Check(origin, dtype, table.sparse, table.gaps))
    if not sum(table.n_rows.values()):
        raise InputError("There are no rows.")
    columns: dict[Hashable, Column] = {
        name: InMemory(own) if isinstance(own, np.ndarray) else PiecedVector(table.pieces, name, own)
        for name, own in table.vectors.items()
    }
    if label_file and tagged:
        columns[Role.LABELS] = InMemory(tags_from(label_file, sum(table.n_rows.values())))
    elif label_file:
        ids = partial(of_each_part, columns[ID], np.asarray) if ID in columns else None
        ids_are_cells = "counts" in table.schema and not table.schema.get("id")
        columns[Role.LABELS] = InMemory(labels_from(label_file, sum(table.n_rows.values()), ids, ids_are_cells))
    if tagged and Role.LABELS in columns:
        columns[TAGS] = _tags(columns.pop(Role.LABELS))
    schema = table.schema | ({"multilabel": True} if TAGS in columns else {})
    obs = {name: column for name, column in columns.items() if isinstance(name, str)}
    steps = filling(Gaps(list(table.gaps), []), table.schema, width)
    rows = Rows(features, width, dtype, table.sparse, None, obs, steps, True, schema, came_as=table.dtype)
    labels, weights = columns.get(Role.LABELS), columns.get(Role.WEIGHTS)
    return replace(rows, labels=_labels(labels) if labels else None, weights=weights and _weights(weights))


def _respooled(column: Column, function: Callable[..., Any], name: str) -> list[tuple[int, Any, tuple[Any, int]]]:
    """Labels and weights get small spools of their own, since passes over them take many rows at a time."""
    partitions = list(pairwise(column.edges(PIECE_ROWS)))
    found = spooled(function, ((column.part(*partition), partition[0]) for partition in partitions), name)
    results = []
    for (start, stop), (report, locations) in zip(partitions, found, strict=True):
        if isinstance(report, InputError):
            raise report
        results.append((stop - start, report, locations[0]))
    return results


def _spool_weights(spool: SpillFile, values: Array, first_row: int) -> None:
    spool.add({Role.WEIGHTS: as_weights(values, first_row)})


def _weights(column: Column) -> Column:
    if isinstance(column, InMemory):
        return InMemory(as_weights(column.values))
    pieces = [Piece(n_rows, from_batch, *place) for n_rows, _, place in _respooled(column, _spool_weights, "weights")]
    return PiecedVector(pieces, Role.WEIGHTS)


def _spool_tags(spool: SpillFile, values: Array, _first_row: int) -> None:
    spool.add({TAGS: as_cells(values)})


def _tags(column: Column) -> Column:
    if isinstance(column, InMemory):
        return InMemory(as_cells(column.values))
    pieces = [Piece(n_rows, from_batch, *place) for n_rows, _, place in _respooled(column, _spool_tags, "labels")]
    return PiecedVector(pieces, TAGS, object)


def _spool_codes(spool: SpillFile, labels: Array, _first_row: int) -> tuple[Array, Array]:
    classes, counts, codes = coded(labels)
    spool.add({Role.LABELS: codes})
    return classes, counts


def _recoded(new_codes: Array, batch: Any, column: Hashable, rows: slice) -> Array:
    return new_codes[batch[column][rows]]


def _united(found: list[tuple[Array, Array]]) -> tuple[Array, Array, list[Array]]:
    """From the classes and counts of several parts: those of all, and for each part its classes' places among them."""
    coder = LabelCoder()
    codes = [coder.add(*own) for own in found]
    classes, ranks = np.unique(coder.classes(), return_inverse=True)
    counts, places = np.bincount(ranks, coder.counts).astype(np.int64), np.append(ranks, -1).astype(np.int32)
    return classes, counts, [places[np.append(own, -1)] for own in codes]


def _labels(column: Column) -> Labels:
    if isinstance(column, InMemory):
        own_classes, own_counts, codes = coded(column.values)
        classes, counts, (places,) = _united([(own_classes, own_counts)])
        return Labels(InMemory(places[codes]), classes, counts, counts)
    parts = _respooled(column, _spool_codes, "labels")
    classes, counts, every = _united([report for _, report, _ in parts])
    pieces = [
        Piece(n_rows, partial(_recoded, own), *place) for (n_rows, _, place), own in zip(parts, every, strict=True)
    ]
    return Labels(PiecedVector(pieces, Role.LABELS), classes, counts, counts)
