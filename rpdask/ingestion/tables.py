"""From a reader's `Table` to `Rows`, which tasks read straight from the files or from the workers' spills."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.stores import imputing_steps
from rpdask.datasets.subsets import PIECE_ROWS, of_each_part
from rpdask.encoding.tags import LOOKED_AT, as_cells, multi_hot_length
from rpdask.encoding.targets import LabelCoder, as_weights, check_class_count, coded, marks_of_no_label, warn_of_twins
from rpdask.encoding.values import MISSING, commonest_first
from rpdask.engine.pieces import PiecedFeatures, PiecedVector
from rpdask.engine.rows import Rows
from rpdask.engine.sources import InMemory, RowSource
from rpdask.engine.targets import Classes
from rpdask.errors import InputError
from rpdask.ingestion.formats import common_root
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, float_type, stored_type
from rpdask.readers.label_files import labels_from, tags_from
from rpdask.readers.options import Options
from rpdask.runtime.graph import map_tasks
from rpdask.runtime.spill import SpillFile, map_spilling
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


def rows_from_table(table: Table, options: Options, origin: Origin = Origin()) -> Rows:  # noqa: B008
    dtype = float_type(table.dtype)
    features = PiecedFeatures(table.pieces, dtype, _Check(origin, dtype, table.sparse, table.gaps))
    if not sum(table.n_rows.values()):
        raise InputError("There are no rows.")
    columns: dict[Hashable, RowSource] = {
        name: InMemory(given) if isinstance(given, np.ndarray) else PiecedVector(table.pieces, name, given)
        for name, given in table.vectors.items()
    }
    n_rows = sum(table.n_rows.values())
    label_file = options.label_file
    if label_file and options.tagged:
        columns[Role.LABELS] = InMemory(tags_from(label_file, n_rows, options.files_were_sorted))
    elif label_file:
        ids = partial(of_each_part, columns[ID], np.asarray) if ID in columns else None
        ids_are_cells = table.schema.counts is not None and not table.schema.id
        columns[Role.LABELS] = InMemory(labels_from(label_file, n_rows, ids, ids_are_cells, options.files_were_sorted))
    if options.tagged and Role.LABELS in columns:
        columns[TAGS] = _tags(columns.pop(Role.LABELS))
    schema = replace(table.schema, multilabel=TAGS in columns)
    labels = None
    if Role.LABELS in columns:
        labels = _labels(columns[Role.LABELS], options.trained.marks_as_classes if options.trained.label else None)
        schema = replace(schema, marks_as_classes=tuple(filter(MISSING.__contains__, labels.classes.tolist())))
    weights = columns.get(Role.WEIGHTS)
    return Rows(
        features=features,
        source_width=table.n_features,
        dtype=dtype,
        source_sparse=table.sparse,
        labels=labels,
        obs={name: column for name, column in columns.items() if isinstance(name, str)},
        steps=imputing_steps(Gaps(list(table.gaps), []), table.schema, table.n_features),
        trusted=True,
        schema=schema,
        weights=weights and _weights(weights),
        came_as=table.dtype,
    )


def _spilled_again(
    column: RowSource, function: Callable[..., Any], name: str
) -> list[tuple[int, Any, tuple[Any, int]]]:
    """Labels and weights get small spills of their own, since passes over them take many rows at a time."""
    partitions = list(pairwise(column.edges(PIECE_ROWS)))
    found = map_spilling(function, ((column.part(*partition), partition[0]) for partition in partitions), name)
    results = []
    for (start, stop), (report, locations) in zip(partitions, found, strict=True):
        if isinstance(report, InputError):
            raise report
        results.append((stop - start, report, locations[0]))
    return results


def _spill_weights(spill: SpillFile, values: Array, first_row: int) -> None:
    spill.add({Role.WEIGHTS: as_weights(values, first_row)})


def _weights(column: RowSource) -> RowSource:
    if isinstance(column, InMemory):
        return InMemory(as_weights(column.values))
    pieces = [
        Piece(n_rows, from_batch, *location)
        for n_rows, _, location in _spilled_again(column, _spill_weights, "weights")
    ]
    return PiecedVector(pieces, Role.WEIGHTS)


def _spill_tags(hot_length: int, spill: SpillFile, values: Array, _first_row: int) -> None:
    spill.add({TAGS: as_cells(values, hot_length)})


def _tags(column: RowSource) -> RowSource:
    if isinstance(column, InMemory):
        return InMemory(as_cells(column.values))
    head = column.part(0, min(column.n_rows, LOOKED_AT))
    (hot_length,) = map_tasks(multi_hot_length, [(head,)], "labels", column.graph())
    parts = _spilled_again(column, partial(_spill_tags, hot_length), "labels")
    return PiecedVector([Piece(n_rows, from_batch, *location) for n_rows, _, location in parts], TAGS, object)


def _spill_codes(spill: SpillFile, labels: Array, _first_row: int) -> tuple[Array, Array]:
    classes, counts, codes = coded(labels)
    spill.add({Role.LABELS: codes})
    return classes, counts


def _recoded(new_codes: Array, batch: Any, column: Hashable, rows: slice) -> Array:
    return new_codes[batch[column][rows]]


def _united(found: list[tuple[Array, Array]], marks: Sequence[str] | None) -> tuple[Array, Array, list[Array]]:
    """Return the classes and counts of all parts, and for each part its classes' indices among them.

    For a second file, ``marks`` are those for a missing cell that were classes in the first.
    """
    totals = Counter[Any]()
    for classes, counts in found:
        totals.update(dict(zip(classes.tolist(), counts.tolist(), strict=True)))
        check_class_count(len(totals))
    no_labels = marks_of_no_label(totals, marks)
    if marks_found := sorted(no_labels - {""}):
        warnings.warn(f"{marks_found[0]!r} counts as no label. If it is a class, rename it.", stacklevel=2)
    labels = [label for label in commonest_first(totals) if label not in no_labels]
    warn_of_twins(labels)
    coder = LabelCoder()
    codes = coder.add(np.array(labels, object), np.array([totals[label] for label in labels], np.int64))
    classes, ranks = np.unique(coder.classes(), return_inverse=True)
    index_of = dict(zip(labels, ranks[codes].tolist(), strict=True))
    indices = [np.array([index_of.get(label, -1) for label in [*part.tolist(), ""]], np.int32) for part, _ in found]
    return classes, np.bincount(ranks, coder.counts).astype(np.int64), indices


def _labels(column: RowSource, marks: Sequence[str] | None) -> Classes:
    if isinstance(column, InMemory):
        found, found_counts, codes = coded(column.values)
        classes, counts, (indices,) = _united([(found, found_counts)], marks)
        return Classes(InMemory(indices[codes]), classes, counts, counts)
    parts = _spilled_again(column, _spill_codes, "labels")
    classes, counts, of_parts = _united([report for _, report, _ in parts], marks)
    pieces = [
        Piece(n_rows, partial(_recoded, indices), *location)
        for (n_rows, _, location), indices in zip(parts, of_parts, strict=True)
    ]
    return Classes(PiecedVector(pieces, Role.LABELS), classes, counts, counts)
