"""Parquet files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from rpdask.errors import InputError, is_failed_transfer
from rpdask.readers.arrow_metadata import class_names, counted_index, index_columns
from rpdask.readers.folders import joined_frames
from rpdask.readers.frames import BATCH_VALUES, HEAD_ROWS, Frame, Request
from rpdask.readers.options import Reading
from rpdask.store.listed import Source, of_each

_PART_BYTES = 32 * 2**20  # about a block for each task
_LEAST_BATCH_ROWS = 16  # however wide they are, since each batch has a cost for every column


@contextmanager
def _opened(path: Source) -> Iterator[Any]:
    """From a disk, a row group of any size is read page by page. From a server, in a few large ranges."""
    with ExitStack() as stack:
        try:
            file = path if (local := isinstance(path, Path)) else stack.enter_context(path.open("rb"))
            settings = {"buffer_size": 2**16 * local, "pre_buffer": not local, "page_checksum_verification": True}
            yield parquet.ParquetFile(file, **settings)
        except (pa.ArrowException, OSError) as error:
            if is_failed_transfer(error):
                raise
            raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


class _Groups(NamedTuple):
    path: Source
    groups: list[int]
    counted: range
    """From its first row on: the values of the column after the last."""

    def batches(self, request: Request) -> Iterator[list[Any]]:
        with _opened(self.path) as source:
            names, index = source.schema_arrow.names, self.counted
            wanted = [names[place] for place in request.places if place < len(names)] or names[:1]
            group = source.metadata.row_group(self.groups[0])
            n_values = sum(group.column(j).num_values for j in range(group.num_columns))
            height = max(
                _LEAST_BATCH_ROWS, BATCH_VALUES * group.num_rows // max(1, n_values, group.total_byte_size // 8)
            )
            height, groups = (min(height, HEAD_ROWS), self.groups[:1]) if request.head_only else (height, self.groups)
            for batch in islice(source.iter_batches(height, groups, wanted, False), 1 if request.head_only else None):
                own, index = index[: batch.num_rows], index[batch.num_rows :]
                counted = pa.array(np.arange(own.start, own.stop, own.step))
                yield [batch.column(names[place]) if place < len(names) else counted for place in request.places]


def _frame(path: Source) -> Frame:
    with _opened(path) as source:
        schema, metadata = source.schema_arrow, source.metadata
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{path} has two columns of one name.")
    name, index = counted_index(schema) or ("", range(0))
    counted = [name] if name and len(index) == metadata.num_rows else []
    parts, size = list[_Groups](), _PART_BYTES
    for number in range(metadata.num_row_groups):
        if not (group := metadata.row_group(number)).num_rows:
            continue
        if size >= _PART_BYTES:
            parts.append(_Groups(path, [], index))
            size = 0
        parts[-1].groups.append(number)
        size, index = size + group.total_byte_size, index[group.num_rows :]
    return Frame(
        [*schema.names, *counted],
        [(path, part) for part in parts],
        row_names=[*index_columns(schema), *counted],
        class_names=class_names(schema),
    )


def read_parquet(paths: list[Source], reading: Reading) -> Frame:
    first, *others = (files := of_each(_frame, paths)).values()
    if odd := [path for path, own in zip(paths[1:], others, strict=True) if own.class_names != first.class_names]:
        raise InputError(f"{odd[0]} numbers its classes otherwise than {paths[0]}. Ingest one, and append the other.")
    return joined_frames(files, reading)
