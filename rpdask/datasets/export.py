"""Writing predictions and mapped rows as a CSV, Parquet or ``.npy`` file, or Parquet parts.

Tasks write the parts, and their rows of an ``.npy`` file. The size of some rows of CSV or Parquet is not known
beforehand, so the driver puts those into their one file.
"""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from rpdask.datasets.alignment import warn_of_lacking
from rpdask.encoding.names import match
from rpdask.encoding.tags import names_in, spelt
from rpdask.encoding.targets import decode, labels_at
from rpdask.encoding.values import NUMBER
from rpdask.engine.outputs import AnnotatedPartition, annotated_jobs, in_order
from rpdask.engine.partitions import Partitioning
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count, extra
from rpdask.models.effects import Effects, ScoresWithReasons
from rpdask.models.head import Head, class_scores
from rpdask.models.model import Model, not_a_classifier
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_vectors
from rpdask.runtime.graph import TaskGraph, only_here, workers_can_write
from rpdask.store.commit import new_file, new_parts
from rpdask.store.disk import fsync
from rpdask.store.ownership import PartWriter
from rpdask.store.paths import Location
from rpdask.store.table import ID, TAGS, Batch, kept_names
from rpdask.transforms.distances import CentreDistances
from rpdask.transforms.step import Densify, Step

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_CELL_ENDS = "\r\n\t;"  # in some spreadsheet or other

_MOST_REASONS = 10_000  # each is two columns
_PART_BYTES = 64 * 2**20  # of Arrow's arrays, which a task holds until it writes them


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula. A number or a mere sign is none."""
    if not cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return cell
    is_harmless = not cell.strip("+-=@/") or NUMBER.fullmatch(cell.removesuffix("%"))
    return cell if is_harmless else f"'{cell}"


def _cells(column: Array) -> Iterable[Any]:
    if column.dtype.kind in "UO":
        return map(_as_text, column.tolist())
    gaps = column.dtype.kind == "f" and np.isnan(column).any()
    return (np.ma.masked_invalid(column) if gaps else column).tolist()


def csv_lines(columns: dict[str, Array], header: bool) -> bytes:
    # The writer quotes a cell that holds any character of its line terminator, which is then taken off again.
    lines = list[str]()
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator=_CELL_ENDS)
    if header:
        writer.writerow(map(_as_text, columns))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    return "".join(f"{line[: -len(_CELL_ENDS)]}\n" for line in lines).encode()


Columns = Callable[[Batch], dict[str, Any]]


def write_table(rows: Rows, columns: Columns, out: str, overwrite: bool, in_parts: bool, name: str) -> None:
    """``name`` is for the dashboard."""
    if in_parts:
        with new_parts(out, overwrite) as writer:
            _by_tasks(rows, partial(_write_parts, writer, columns), writer.folder, name)
        return
    _write_file(in_order(rows, name, partial(_as_csv if _is_csv(out) else _as_arrow, columns)), out, overwrite)


def write_pieces(pieces: Iterable[dict[str, Any]], out: str, overwrite: bool) -> None:
    """Write a CSV or Parquet file, from columns that the driver makes a piece at a time."""
    as_csv = (csv_lines(piece, header=not number) for number, piece in enumerate(pieces))
    _write_file(as_csv if _is_csv(out) else map(extra("pyarrow", "tables").table, pieces), out, overwrite)


def _is_csv(out: str) -> bool:
    return PurePath(out).suffix.lower() == ".csv"


def _write_file(pieces: Iterator[Any], out: str, overwrite: bool) -> None:
    """Write lines of CSV, or Arrow's tables."""
    with new_file(out, overwrite) as file:
        if _is_csv(out):
            with file.open("wb") as opened:
                opened.writelines(pieces)
            return
        first = next(pieces)
        with extra("pyarrow.parquet", "tables").ParquetWriter(file, first.schema) as writer:
            for table in chain([first], pieces):
                writer.write_table(table)


def write_features(rows: Rows, out: str, overwrite: bool, in_parts: bool) -> None:
    """Parquet gets the other columns too."""
    rows = rows.map(Densify(rows.n_features))
    if PurePath(out).suffix.lower() != ".npy":
        columns = partial(_all_columns, rows.labels.classes if rows.labels else None)
        write_table(rows, columns, out, overwrite, in_parts, "project")
        return
    with new_file(out, overwrite) as file:
        with file.open("wb") as opened:
            header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (rows.n_rows, rows.n_features)}
            npy.write_array_header_1_0(opened, header)
        _by_tasks(rows, partial(_write_in_place, file, file.stat().st_size, rows.dtype), file.parent, "project")


def _by_tasks(rows: Rows, write: Callable[[Iterable[Batch]], None], folder: Location, name: str) -> None:
    if not workers_can_write(folder):
        write(in_order(rows, name))
        return
    tasks = TaskGraph(name)
    jobs = annotated_jobs(Partitioning(rows), tasks, write)
    tasks.compute(tasks.map(_write_partition, jobs))


def _write_partition(write: Callable[[Iterable[Batch]], None], rows: AnnotatedPartition) -> None:
    write(rows.blocks())


def _as_csv(columns: Columns, batch: Batch) -> bytes:
    return csv_lines(columns(batch), header=not batch.start)


def _as_arrow(columns: Columns, batch: Batch) -> Any:
    return extra("pyarrow", "tables").table(columns(batch))


def _gathered(columns: Columns, batches: Iterable[Batch]) -> Iterator[tuple[int, list[Any]]]:
    """Yield the number of each part's first row, and its tables."""
    start = 0
    tables = list[Any]()
    for batch in batches:
        start = start if tables else batch.start
        tables.append(_as_arrow(columns, batch))
        if sum(table.nbytes for table in tables) >= _PART_BYTES:
            yield start, tables
            tables = []
    if tables:
        yield start, tables


def _write_parts(writer: PartWriter, columns: Columns, batches: Iterable[Batch]) -> None:
    pa, parquet = (extra(module, "tables") for module in ("pyarrow", "pyarrow.parquet"))
    for start, tables in _gathered(columns, batches):
        content = pa.BufferOutputStream()
        parquet.write_table(pa.concat_tables(tables), content)
        writer.write(start, content.getvalue())


def _write_in_place(file: Path, offset: int, dtype: Any, batches: Iterable[Batch]) -> None:
    with file.open("r+b") as opened:
        for batch in batches:
            X = np.ascontiguousarray(batch.X, dtype)
            opened.seek(offset + batch.start * X[0].nbytes)
            opened.write(X.data)
    fsync(file)  # on a shared file system, only this host can


def _all_columns(classes: Array | None, batch: Batch) -> dict[str, Any]:
    pa = extra("pyarrow", "tables")
    X = batch.X
    columns = {"id": batch.obs[ID]} if ID in batch.obs else {}
    if classes is not None and len(classes):
        columns["label"] = decode(classes, batch.codes)
    if TAGS in batch.obs:
        columns["label"] = pa.array(list(map(names_in, batch.obs[TAGS])), pa.list_(pa.string()))
    if len(batch.weights):
        columns["weight"] = batch.weights
    columns["features"] = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])
    return with_kept(columns, {name: batch.obs[name] for name in kept_names(batch.obs)})


def with_kept(columns: dict[str, Any], kept: dict[str, Array]) -> dict[str, Any]:
    for name, values in kept.items():
        free = name
        while free in columns or (free != name and free in kept):
            free = f"kept_{free}"
        columns[free] = values
    return columns


class PredictionRequest(NamedTuple):
    """What the table is to have, besides ids and predictions."""

    probability: bool = False
    scores: bool = False
    top: int | None = None
    keep: Sequence[str] = ()
    reasons: int | None = None

    def table(self, model: Model, rows: Rows, name: str) -> tuple[Rows, Columns]:
        """Return lazy rows, and what makes the table's columns of each batch. ``name`` is the last estimator's."""
        answers: Callable[[Matrix], dict[str, Array]]
        if head := model.head:
            warn_of_lacking(rows, head)
            if self.probability and not head.probabilities:
                raise InputError(
                    "This model gives no probabilities. Use `scores=True`, or fit it with `probability=True`."
                )
            if self.top is not None:
                check_count("top", self.top, most=len(head.classes))
            steps = model.scoring
            answers = _Classes(head, self)
            if self.reasons is not None:
                step = ScoresWithReasons(Effects(model), check_count("`reasons`", self.reasons, most=_MOST_REASONS))
                steps = [step]
                answers = partial(_with_reasons, answers, step)
        elif isinstance(last := model.steps[-1], CentreDistances) and self == PredictionRequest(keep=self.keep):
            steps = [*model.steps[:-1], _NearestCentre(last)]
            answers = _clusters
        else:
            raise not_a_classifier(name)
        kept = self._kept(rows)
        rows = replace(rows, obs={name: source for name, source in rows.obs.items() if name in (ID, *kept)})
        return rows.features_only().map(*steps), partial(_columns, answers, kept)

    def _kept(self, rows: Rows) -> list[str]:
        """Return the names of the columns to keep, as the rows spell them."""
        stored = kept_names(rows.obs)
        if len(found := match(self.keep, stored)) < len(set(self.keep)):
            raise InputError(f"Of {list(self.keep)}, not all are kept columns; those are {stored}. Ingest with `keep`.")
        return [stored[index] for index in found.values()]


def gathered(rows: Rows, columns: Columns) -> dict[str, Array]:
    with only_here(rows.here):
        parts = list(in_order(rows, "predict", columns))
    return {name: stack_vectors([part[name] for part in parts]) for name in parts[0]}


def _columns(answers: Callable[[Matrix], dict[str, Array]], kept: list[str], batch: Batch) -> dict[str, Array]:
    ids = {"id": batch.obs[ID]} if ID in batch.obs else {}
    return with_kept(ids | answers(batch.X), {name: batch.obs[name] for name in kept})


@dataclass
class _NearestCentre(Step):
    """A step, so that a task holds only a block of the wide rows at a time."""

    centres: CentreDistances
    width = 2

    def __call__(self, X: Matrix) -> Array:
        return np.column_stack(self.centres.nearest(X))


def _with_reasons(answers: Callable[[Array], dict[str, Array]], step: ScoresWithReasons, X: Array) -> dict[str, Array]:
    return answers(X[:, : step.n_scores]) | step.reasons(X)


def _clusters(nearest: Array) -> dict[str, Array]:
    return {"cluster": nearest[:, 0].astype(np.int64), "distance": np.sqrt(nearest[:, 1])}


@dataclass(frozen=True)
class _Classes:
    head: Head
    asked: PredictionRequest

    def __call__(self, scores: Array) -> dict[str, Array]:
        columns = {"prediction": self._predictions(scores)}
        if self.asked.top:
            columns |= self._likeliest(scores, self.asked.top)
        if self.asked.probability:
            columns |= self._by_class("prob", self.head.chances(scores))
        if self.asked.scores:
            columns |= self._by_class("score", class_scores(scores))
        return columns

    def _predictions(self, scores: Array) -> Array:
        """A column has one type, so beside the unassigned all classes are text."""
        head = self.head
        if head.tagged:
            return spelt(head.decide(scores), head.classes)
        return labels_at(head.answers.astype(str), head.decide(scores)) if head.rejection else head.predict(scores)

    def _likeliest(self, scores: Array, count: int) -> dict[str, Array]:
        head = self.head
        columns = {}
        word, values = ("prob", head.chances(scores)) if head.probabilities else ("score", class_scores(scores))
        for rank, indices in enumerate(head.best(scores, count).T, 1):
            columns[f"top_{rank}"] = labels_at(head.classes, indices)
            columns[f"top_{rank}_{word}"] = values[np.arange(len(indices)), indices]
        return columns

    def _by_class(self, prefix: str, values: Array) -> dict[str, Array]:
        return {f"{prefix}_{name}": column for name, column in zip(self.head.classes, values.T, strict=True)}
