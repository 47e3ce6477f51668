"""Writing a table of predictions as CSV or Parquet."""

import csv
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from rpdask.errors import extra
from rpdask.native.jit import Array

Columns = dict[str, Array]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_CELL_ENDS = "\r\n\t;"  # in some spreadsheet or other


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula. Signed numbers are harmless."""
    signed_number = cell[:1] in "+-" and cell[1:].replace(".", "", 1).isdigit()
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) and not signed_number else cell


def _cells(column: Array) -> Iterable[Any]:
    if column.dtype.kind in "UO":
        return map(_as_text, column.tolist())
    gaps = column.dtype.kind == "f" and np.isnan(column).any()
    return (np.ma.masked_invalid(column) if gaps else column).tolist()


def write_csv(path: Path, parts: Iterable[Columns]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        # The writer quotes a cell that holds any character of its line terminator, which is then taken off again.
        lines = SimpleNamespace(write=lambda line: file.write(line[: -len(_CELL_ENDS)] + "\n"))
        writer = csv.writer(lines, lineterminator=_CELL_ENDS)
        for number, columns in enumerate(parts):
            if number == 0:
                writer.writerow(map(_as_text, columns))
            writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def write_parquet(path: Path, parts: Iterable[Columns]) -> None:
    tables = map(extra("pyarrow", "tables").table, parts)
    with extra("pyarrow.parquet", "tables").ParquetWriter(path, (first := next(tables)).schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


WRITERS = {".csv": write_csv, ".parquet": write_parquet}
