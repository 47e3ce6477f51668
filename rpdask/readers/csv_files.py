"""CSV and TSV files."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rpdask.errors import InputError
from rpdask.readers.cells import MISSING, PLAIN
from rpdask.readers.csv_layout import Layout, find_layout
from rpdask.readers.names import match
from rpdask.readers.options import Reading
from rpdask.readers.survey import Frame, Parts, Plan, survey
from rpdask.readers.text import MAX_LINE_BYTES, Part, head_of, parts, whole

_HEAD_BYTES = 2**16  # enough rows to guess the columns' kinds, which the full read then checks
_NOT_TEXT = "it is not text in UTF-8, UTF-16 or cp1252, and is in no other format that rpdask reads."


class _Job(NamedTuple):
    part: Part
    layout: Layout
    places: list[int]
    """Where this file has the columns of the plan."""


class _Fault(Exception):
    """Something wrong with a line, counted from the start of the part."""


def _records(job: _Job, head_only: bool, lines: list[int]) -> Iterator[bytes]:
    """Pieces that end between rows: a line feed inside quotes belongs to a cell."""
    held, skip = b"", job.layout.skipped_lines * (not job.part.start)
    for piece in job.part.pieces(_HEAD_BYTES if head_only else None):
        if skip:
            skipped = min(skip, piece.count(b"\n") + 1)
            piece, skip, lines[0] = b"".join(piece.split(b"\n", skip)[skip:]), skip - skipped, lines[0] + skipped
        held += piece
        if b'"' in held and held.count(b'"') % 2 and len(held) < MAX_LINE_BYTES // 4:
            continue
        yield held
        lines[0], held = lines[0] + int(np.count_nonzero(np.frombuffer(held, np.uint8) == 10)), b""
    if held and job.part.stop not in (None, job.part.path.stat().st_size):
        raise _Fault(None, "split")
    outside = re.sub(rb'(^|[%b])"[^"]*(""[^"]*)*"' % job.layout.separator.encode(), b"x", held, flags=re.MULTILINE)
    if re.search(rb'(^|[%b])"' % job.layout.separator.encode(), outside, re.MULTILINE):
        raise _Fault(lines[0] + 1 + held.count(b"\n", 0, held.rfind(b'"')), "a quote is opened and never closed.")
    yield held


def _parse(text: bytes, job: _Job, as_numbers: list[bool], first_line: int) -> Any:
    names, ragged = [str(j) for j in range(len(job.layout.names))], []

    def odd_row(row: Any) -> str:
        ragged.extend([row] if row.text.strip(f"{job.layout.separator} \t\r") else [])
        return "error" if ragged else "skip"

    types = {
        names[place]: pa.float64() if number else pa.string()
        for place, number in zip(job.places, as_numbers, strict=True)
    }
    try:
        return csv.read_csv(
            pa.py_buffer(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(delimiter=job.layout.separator, newlines_in_values=True, invalid_row_handler=odd_row),
            csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=MISSING),
        ).combine_chunks()
    except pa.ArrowInvalid as error:
        if ragged:
            found = re.search(b"^" + re.escape(ragged[0].text.encode()) + b"\r?$", text, re.MULTILINE)
            line = first_line + 1 + text.count(b"\n", 0, found.start() if found else 0)
            raise _Fault(
                line, f"it has {ragged[0].actual_columns} cells, where the other rows have {len(names)}."
            ) from None
        if any(as_numbers):
            return _parse(text, job, [False] * len(as_numbers), first_line)
        raise _Fault(None, str(error)) from None


def _blank_rows(table: Any) -> Any:
    def blank(column: Any) -> Any:
        return pc.equal(pc.utf8_trim_whitespace(column), "") if column.type == pa.string() else pc.is_null(column)

    first = blank(table.column(0))
    return reduce(pc.and_, map(blank, table.columns)) if pc.any(first).as_py() else first


def _rows(text: bytes, job: _Job, as_numbers: list[bool], first_line: int) -> Any:
    """Rows of nothing but separators are left out. A row whose used cells are all missing is still a row."""
    try:
        text.decode()
    except UnicodeDecodeError:
        raise _Fault(None, _NOT_TEXT) from None
    table, width = _parse(text, job, as_numbers, first_line), len(job.layout.names)
    if not pc.any(_blank_rows(table)).as_py():
        return table
    as_written = _parse(text, job._replace(places=list(range(width))), [False] * width, first_line)
    return table.filter(pc.invert(_blank_rows(as_written)))


def _survey_part(job: _Job, plan: Plan, names: list[str], head_only: bool, file: Path) -> tuple[int, Any]:
    """The lines read, and the survey or a fault. Where commas are decimal, all cells go the slow way, as text."""
    lines, quick = [0], not head_only and "decimal comma" not in plan.values()
    as_numbers = [quick and how == PLAIN for how in plan.values()]
    texts = islice(
        (text for text in _records(job, head_only, lines) if text and not text.isspace()), 1 if head_only else None
    )
    tables = (_rows(text, job, as_numbers, lines[0]) for text in texts)
    try:
        found = survey((batch for table in tables for batch in table.to_batches()), plan, names, np.float64, file)
    except (_Fault, InputError) as fault:
        return 0, fault
    return lines[0], found


def read_csv(paths: list[Path], reading: Reading) -> Frame:
    layouts = {path: find_layout(head_of(path), reading) for path in paths}
    names, splits = layouts[paths[0]].names, {path: parts(path) for path in paths}
    orders = {path: match(names, layout.names) for path, layout in layouts.items()}
    if odd := [path for path in paths if not len(orders[path]) == len(layouts[path].names) == len(names)]:
        raise InputError(f"{odd[0]} has other columns than {paths[0]}, so they are not one data set.")

    def survey_all(plan: Plan, head_only: bool) -> Parts:
        surveyed, n_lines = [], Counter[Path]()
        chosen = (
            [whole(paths[0])._replace(encoding=splits[paths[0]][0].encoding)]
            if head_only
            else [p for path in paths for p in splits[path]]
        )
        jobs = [_Job(part, layouts[part.path], [orders[part.path][place] for place in plan]) for part in chosen]
        files = [reading.scratch / f"{number}.part" for number in range(len(jobs))]
        arguments = [(job, plan, names, head_only, file) for job, file in zip(jobs, files, strict=True)]
        for part, file, (lines, found) in zip(chosen, files, reading.map(_survey_part, arguments), strict=True):
            if isinstance(found, _Fault) and found.args[1] == "split":  # a cell spans two parts
                splits[part.path] = [Part(part.path, part.encoding)]
                return survey_all(plan, head_only)
            if isinstance(found, _Fault) and found.args[1] == _NOT_TEXT and part.encoding == "utf-8":
                # Its head was ASCII, and told nothing.
                splits[part.path] = [own._replace(encoding="cp1252") for own in splits[part.path]]
                return survey_all(plan, head_only)
            if isinstance(found, Exception):
                line = f", line {n_lines[part.path] + found.args[0]}" if isinstance(found.args[0], int) else ""
                raise InputError(f"{part.path}{line}: {found.args[-1]}")
            n_lines[part.path] += lines
            surveyed.append((part.path, file, found[0], found[1]))
        return surveyed

    if layouts[paths[0]].headless and not reading.trained:
        reading.note(f"{paths[0]} has no header: its columns go by position, from 0")
    return Frame(names, survey_all, lambda _: np.float64, layouts[paths[0]].headless)
