"""Writing rows to a store. Tasks write the chunks; the driver fills up the last ones and adds the manifest."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.datasets.alignment import unfilled
from rpdask.encoding.targets import LabelCoder, warn_of_odd_classes
from rpdask.engine.outputs import AnnotatedPartition, annotated_jobs, in_order
from rpdask.engine.partitions import Partition, Partitioning
from rpdask.engine.pieces import sparse_blocks, spilled_rows
from rpdask.engine.rows import Rows
from rpdask.engine.sources import recoded
from rpdask.native.matrices import stored_type
from rpdask.runtime import progress
from rpdask.runtime.graph import TaskGraph, n_threads, only_here, workers_can_write
from rpdask.runtime.spill import FULL_SCRATCH_REMEDY
from rpdask.store.chunks import Sink
from rpdask.store.commit import new_archive
from rpdask.store.disk import naming_a_full_disk
from rpdask.store.paths import Location, PathLike, locate, remove_tree
from rpdask.store.provenance import SourceFile
from rpdask.store.reader import DENSE
from rpdask.store.table import Batch
from rpdask.store.writer import Inexact, PartitionWriter, StoreDesign, StoreWriter, WritePlan

Position = tuple[int, int]
"""A row of the store, and a sparse entry."""
_PARTITIONS_PER_THREAD = 4  # few, since each leaves loose ends that must travel to another task


def write_store(
    store: PathLike,
    rows: Rows,
    overwrite: bool = False,
    compression: str = "auto",
    files: Sequence[SourceFile] = (),
    marks: Mapping[str, str] = {},
    temporary: bool = False,
) -> None:
    """Write rows that came from ``files``. A ``temporary`` store lies in scratch space, and is not flushed."""
    coder = LabelCoder()
    rows = coded_by(coder, unfilled(rows))

    def attempt(trusting: bool) -> None:
        design = design_for(rows, coder, trusting, compression)
        with _in_scratch_space(store) if temporary else new_archive(store, overwrite) as staging:
            writer = StoreWriter(Sink(staging, durable=not temporary), design, files)
            write_rows(writer, rows, trusting)
            writer.close(marks)

    write_with_retry(attempt, coder)


@contextmanager
def _in_scratch_space(store: PathLike) -> Iterator[Location]:
    """Yield the store's own place, which nothing else sees. An earlier attempt may have written there."""
    remove_tree(locate(store))
    with naming_a_full_disk(Path(str(store)).parent, FULL_SCRATCH_REMEDY):
        yield locate(store)


def write_with_retry(attempt: Callable[[bool], None], coder: LabelCoder) -> None:
    """First trusting what a source says of its type and its number of entries, which is nearly always right."""
    warn_of_odd_classes(coder.classes(), coder.counts)
    try:
        attempt(True)
    except Inexact:
        attempt(False)


def coded_by(coder: LabelCoder, rows: Rows, counted: bool = False) -> Rows:
    """Return the rows with the store's codes. The coder counts them, unless they are ``counted`` already."""
    if not (labels := rows.labels):
        return rows
    codes = recoded(labels.codes, coder.add(labels.classes, labels.counts * (not counted)))
    return replace(rows, labels=replace(labels, codes=codes))


def design_for(rows: Rows, coder: LabelCoder, trusting: bool, compression: str) -> StoreDesign:
    return StoreDesign(
        n_features=rows.n_features,
        dtype=stored_type(rows.came_as if trusting and rows.came_as else rows.dtype, rows.sparse),
        sparse=rows.sparse,
        obs={name: source.dtype for name, source in rows.obs.items()},
        weighted=bool(rows.weights),
        classes=coder.classes() if rows.labels else None,
        class_counts=coder.counts,
        schema=rows.schema,
        compression=compression,
    )


def write_rows(writer: StoreWriter, rows: Rows, trusting: bool) -> None:
    """After those that the writer has."""
    with only_here(rows.here):
        if workers_can_write(writer.sink.folder):
            writer.take(_written_by_tasks(writer, rows, trusting))
            return
        progress.note("The workers cannot write the store, so this process does. A shared folder or a URL is faster.")
        with writer.sink.opened() as put:
            for batch in in_order(rows, "write"):
                writer.written.add(batch, writer.write_plan, put)


def _written_by_tasks(writer: StoreWriter, rows: Rows, trusting: bool) -> PartitionWriter:
    n_partitions = _PARTITIONS_PER_THREAD * n_threads()
    rows, counts = _with_entry_counts(rows, trusting, n_partitions) if writer.design.sparse else (rows, None)
    partitioning = Partitioning(rows, wanted_partitions=n_partitions)
    first_row, first_entry = writer.written.end
    row_edges = [first_row, *(first_row + stop for _, stop in partitioning.partitions)]
    entry_edges = accumulate(counts or [0] * len(partitioning.partitions), initial=first_entry)
    ranges = pairwise(zip(row_edges, entry_edges, strict=True))
    tasks = TaskGraph("write")
    partitions = annotated_jobs(partitioning, tasks, writer.write_plan)
    jobs = [(*partition, *ends) for partition, ends in zip(partitions, ranges, strict=True)]
    root = tasks.tree(partial(_joined, writer.sink), tasks.map(_write_partition, jobs))
    (written,) = tasks.compute([root])
    if not written:
        raise Inexact
    return written


def _with_entry_counts(rows: Rows, trusting: bool, n_partitions: int) -> tuple[Rows, list[int]]:
    """Count each partition's entries. A store is read twice; rows that are costlier to make are spilled."""
    layout = Partitioning(rows.features_only(), wanted_partitions=n_partitions)
    told = [count for partition in layout.partitions if (count := rows.features.n_entries(*partition)) is not None]
    if trusting and not rows.steps and len(told) == len(layout.partitions):
        return rows, told
    if not rows.features.folder:
        return _with_entry_counts(spilled_rows(rows), True, n_partitions)
    tasks = TaskGraph("count")
    return rows, tasks.compute(tasks.map(_count_entries, zip(layout.nodes(tasks))))


def _count_entries(partition: Partition) -> int:
    return sum(X.nnz for X in sparse_blocks(partition))


def _batches(rows: AnnotatedPartition, write_plan: WritePlan) -> Iterator[Batch]:
    """Dense rows that have the store's type already are not widened on their way."""
    partition = rows.partition
    grid = write_plan.grids.get(DENSE)
    if partition.recipe.steps or not grid:
        yield from rows.blocks()
        return
    for block_rows, X in partition.raw_blocks():
        as_stored = isinstance(X, np.ndarray) and (X.dtype, X.shape[1:]) == (grid.dtype, grid.row_shape)
        start = partition.start + block_rows.start
        yield rows.with_features(np.ascontiguousarray(X) if as_stored else partition.recipe.apply(X, start), start)


def _write_partition(
    write_plan: WritePlan, rows: AnnotatedPartition, start: Position, end: Position
) -> PartitionWriter | None:
    """None if the rows are `Inexact`."""
    writer = write_plan.writer_from(*start)
    try:
        with write_plan.sink.opened() as put:
            for batch in _batches(rows, write_plan):
                writer.add(batch, write_plan, put)
    except Inexact:
        return None
    return writer if writer.end == end else None


def _joined(sink: Sink, first: Any, second: Any) -> PartitionWriter | None:
    return first and second and first.joined(second, sink)
