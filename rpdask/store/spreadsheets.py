"""Columns as lines of CSV that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from rpdask.native.jit import Array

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


def csv_lines(columns: dict[str, Array], header: bool) -> bytes:
    # The writer quotes a cell that holds any character of its line terminator, which is then taken off again.
    lines = list[str]()
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator=_CELL_ENDS)
    if header:
        writer.writerow(map(_as_text, columns))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    return "".join(f"{line[: -len(_CELL_ENDS)]}\n" for line in lines).encode()
