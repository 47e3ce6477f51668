"""CSV and TSV files.

The driver sniffs each file's layout, and tasks parse byte ranges with Arrow. If a quoted cell crosses two ranges, the
task asks for the file to be read anew, in one.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import compress, islice, repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from rpdask.errors import InputError
from rpdask.readers.options import Reading
from rpdask.readers.tables.csv_layout import (
    CsvLayout,
    QuoteInDoubt,
    WholeRows,
    sniff_layout,
    whole_rows,
    without_padding,
)
from rpdask.readers.tables.frames import ColumnRequest, Frame, Misjudged, check_names, join_frames
from rpdask.readers.text import TextRange, split_file
from rpdask.store.remote_sources import Source, of_each

_HEAD_BYTES = 2**16  # enough rows to guess the columns' kinds, which the full read then checks
_COMMONEST_MARKS = ["", "NA", "N/A", "null", "NULL", "?", "\\N"]  # for a missing number. Others take the slower way.
_COLUMNS_AT_ONCE = 4096  # Arrow takes 10 kB for each while it parses,
_MOST_GROUPS = 16  # but goes through all the text for each group of them


def read_csv(paths: list[Source], reading: Reading) -> Frame:
    def frame_of(path: Source) -> Frame:
        ranges = split_file(path, reading)
        layout = sniff_layout(ranges[0].head(), reading)
        check_names(layout.names)
        if layout.headless and path == paths[0] and not reading.trained:
            reading.note(f"{path} has no header: its columns go by position, from 0")
        if layout.headless and layout.skipped_lines:
            reading.note(f"{path} has a title: its rows begin after line {layout.skipped_lines}")
        parts = [_CsvPart(text_range, layout) for text_range in ranges]
        return Frame(layout.names, [(path, part) for part in parts], headless=layout.headless, typed=False)

    return join_frames(of_each(frame_of, paths), reading)


class _CsvPart(NamedTuple):
    """A byte range of a file. Its methods' ``first_line`` is the number of its lines before the rows."""

    text_range: TextRange
    layout: CsvLayout

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        pieces = self._whole_rows(request.head_only)
        pieces = ((rows, line) for rows, line in pieces if rows.text and not rows.text.isspace())
        for rows, first_line in islice(pieces, 1 if request.head_only else None):
            self.text_range.check_utf8(rows.text, first_line)
            columns = self._columns(rows, first_line, request)
            if pc.any(self._are_no_rows(columns, request.columns)).as_py():  # unless unused columns say otherwise
                width = len(self.layout.names)
                all_columns = self._columns(rows, first_line, ColumnRequest(range(width), [False] * width))
                is_kept = pc.invert(self._are_no_rows(all_columns, range(width)))
                columns = [column.filter(is_kept) for column in columns]
            yield columns

    def _are_no_rows(self, columns: list[pa.Array], indices: Sequence[int]) -> pa.Array:
        """Return which lines have only separators, or are the header again, as where files were joined."""
        names = self.layout.names
        are_blank = _all_equal(columns, repeat(""))
        if self.layout.headless or len(names) == 1:
            return are_blank
        return pc.or_(are_blank, _all_equal(columns, map(names.__getitem__, indices)))

    def _columns(self, rows: WholeRows, first_line: int, request: ColumnRequest) -> list[pa.Array]:
        size = max(_COLUMNS_AT_ONCE, len(request.columns) // _MOST_GROUPS)
        columns = []
        for start in range(0, len(request.columns), size):
            group = slice(start, start + size)
            table = self._parse(rows, first_line, request.columns[group], request.as_numbers[group])
            columns += [column.chunk(0) if column.num_chunks == 1 else column for column in table.columns]
        return columns

    def _whole_rows(self, head_only: bool) -> Iterator[tuple[WholeRows, int]]:
        """Yield pieces that end between rows, with their ``first_line``. A line feed in quotes belongs to a cell."""
        text_range = self.text_range
        n_to_skip = 0 if text_range.start else self.layout.skipped_lines
        n_lines = 0
        pending = b""
        for piece in text_range.pieces(_HEAD_BYTES if head_only else None):
            if n_to_skip:
                n_skipped = min(n_to_skip, piece.count(b"\n") + 1)
                piece = b"".join(piece.split(b"\n", n_to_skip)[n_to_skip:])
                n_to_skip -= n_skipped
                n_lines += n_skipped
            is_too_long = len(pending) > text_range.longest_line
            pending += without_padding(piece, self.layout.separator)
            if rows := self._rows_in(pending, n_lines, is_last=is_too_long):
                yield rows, n_lines
                n_lines += _count_lines(pending)
                pending = b""
        if pending and text_range.stop not in (None, text_range.path.stat().st_size):  # a cell crosses into the next
            raise Misjudged([self._replace(text_range=text_range._replace(start=0, stop=None))])
        if rows := self._rows_in(pending, n_lines, is_last=True):
            yield rows, n_lines

    def _rows_in(self, text: bytes, first_line: int, is_last: bool) -> WholeRows | None:
        layout = self.layout
        try:
            return whole_rows(text, layout.separator, len(layout.names), layout.may_be_unquoted, is_last)
        except QuoteInDoubt as doubt:
            n_lines, cause = doubt.args
            raise self.text_range.error(first_line + n_lines + 1, cause) from None

    def _parse(
        self, rows: WholeRows, first_line: int, columns: Sequence[int], as_numbers: Sequence[bool] = ()
    ) -> pa.Table:
        """Parse the columns as text; or ``as_numbers``, if all the cells of those are plain numbers."""
        separator = self.layout.separator
        text = rows.text
        names = [str(j) for j in range(len(self.layout.names))]
        types = dict.fromkeys((names[j] for j in columns), pa.string())
        types |= dict.fromkeys((names[j] for j in compress(columns, as_numbers)), pa.float64())
        ragged = []

        def on_invalid(row: arrow_csv.InvalidRow) -> str:
            if row.text.strip(f"{separator} \t\r"):
                ragged.append(row)
            return "error" if ragged else "skip"

        try:
            return arrow_csv.read_csv(
                pa.py_buffer(text),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
                arrow_csv.ParseOptions(
                    delimiter=separator,
                    quote_char=rows.is_quoted and '"',
                    newlines_in_values=True,
                    invalid_row_handler=on_invalid,
                ),
                arrow_csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=_COMMONEST_MARKS, check_utf8=False
                ),
            ).combine_chunks()
        except pa.ArrowInvalid as error:
            if ragged:
                found = re.search(b"^" + re.escape(ragged[0].text.encode()) + b"\r?$", text, re.MULTILINE)
                line = first_line + 1 + text.count(b"\n", 0, found.start() if found else 0)
                cause = f"it has {ragged[0].actual_columns} cells, where the other rows have {len(names)}."
                raise self.text_range.error(line, cause) from None
            if any(as_numbers):
                return self._parse(rows, first_line, columns)
            raise InputError(f"{self.text_range.path}: {error}") from None


def _count_lines(text: bytes) -> int:
    """Count several times as fast as ``bytes.count``, and without holding the GIL."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _all_equal(columns: list[pa.Array], texts: Iterable[str]) -> pa.Array:
    """Return which rows have just these texts. A missing number is the empty one."""

    def equal(column: pa.Array, text: str) -> pa.Array:
        if column.type == pa.string():
            return pc.equal(pc.utf8_trim_whitespace(column), text)
        return pc.and_(pc.is_null(column), not text)

    by_column = map(equal, columns, texts)
    first = next(by_column)
    return reduce(pc.and_, by_column, first) if pc.any(first).as_py() else first
