"""Parquet files."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from rpdask.errors import InputError
from rpdask.readers.cells import TEXT
from rpdask.readers.options import MAX_DECOMPRESSED_BYTES, Reading
from rpdask.readers.survey import CARRIED, Frame, Parts, Plan, survey

_BATCH_VALUES, _PART_BYTES = 2**21, 32 * 2**20  # converted at a time; and about a block for each task


def _open(path: Path) -> Any:
    try:
        return parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


def _parts(path: Path) -> list[list[int]]:
    parts: list[list[int]] = []
    metadata, size = _open(path).metadata, _PART_BYTES
    for number in range(metadata.num_row_groups):
        if (own := metadata.row_group(number).total_byte_size) > MAX_DECOMPRESSED_BYTES:
            raise InputError(
                f"{path}: a row group takes more than {MAX_DECOMPRESSED_BYTES >> 30} GB. Write smaller ones."
            )
        if size >= _PART_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(number)
        size += own
    return parts


def _survey_part(
    path: Path, groups: list[int], plan: Plan, names: list[str], dtype: Any, head_only: bool, file: Path
) -> Any:
    source, wanted = _open(path), [names[place] for place in plan]
    group = source.metadata.row_group(groups[0])
    per_row = sum(group.column(j).num_values for j in range(group.num_columns)) // max(1, group.num_rows)
    height = 1000 if head_only else max(16, _BATCH_VALUES // max(1, per_row))
    try:
        batches = islice(source.iter_batches(height, groups, wanted, use_threads=False), 1 if head_only else None)
        return survey((batch.select(wanted) for batch in batches), plan, names, dtype, file)
    except InputError as error:
        return InputError(f"{path}: {error}")
    except (pa.ArrowException, OSError) as error:
        return InputError(f"{path} could not be read ({error}). It may be damaged.")


def read_parquet(paths: list[Path], reading: Reading) -> Frame:
    schemas = [_open(path).schema_arrow for path in paths]
    names = schemas[0].names
    if odd := [path for path, schema in zip(paths, schemas, strict=True) if sorted(schema.names) != sorted(set(names))]:
        raise InputError(f"{odd[0]} has other columns than {paths[0]}, or two of one name.")
    parts = [(path, groups) for path in paths for groups in _parts(path)]
    narrow = (pa.float32(), pa.float16(), pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16())
    types = {name: {getattr(t := schema.field(name).type, "value_type", t) for schema in schemas} for name in names}

    def dtype_for(plan: Plan) -> Any:
        numbers = [kind for place, how in plan.items() if how not in (TEXT, CARRIED) for kind in types[names[place]]]
        return np.float32 if all(kind in narrow for kind in numbers) else np.float64

    def survey_all(plan: Plan, head_only: bool) -> Parts:
        jobs = [
            (*part, plan, names, dtype_for(plan), head_only, reading.scratch / f"{i}.part")
            for i, part in enumerate(parts[: 1 if head_only else None])
        ]
        results = list(reading.map(_survey_part, jobs))
        if refusals := [result for result in results if isinstance(result, InputError)]:
            raise refusals[0]
        return [(job[0], job[-1], n_rows, facts) for job, (n_rows, facts) in zip(jobs, results, strict=True)]

    return Frame(names, survey_all, dtype_for)
