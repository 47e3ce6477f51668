"""Labels that come in a file of their own: an ``.npy`` array, or lines of ``label`` or of ``key label``.

Keys are the rows' ids where they can be, and otherwise row numbers from 0 or 1.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rpdask.encoding.targets import text_array
from rpdask.encoding.values import canonical
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.matrices.numpy import SIGNATURE, NpyArray
from rpdask.readers.text import read_all
from rpdask.store.remote_sources import Source


class _LabelFile(NamedTuple):
    """The two ways to read a file. Which is meant depends on the rows' ids."""

    in_order: Array | None
    keys: Sequence[str] = ()
    values: Sequence[str] = ()


def labels_from(
    path: Source, n_rows: int, ids: Callable[[], Iterable[Array]] | None, ids_are_cells: bool, files_were_sorted: bool
) -> Array:
    """Return a label for each row, empty where the file lacks its id. Rows may share an id, but cells may not."""
    in_order, keys, values = _read_label_file(path)
    by_key = dict(zip(keys, values, strict=True))
    row_ids = [key for block in ids() for key in block.tolist()] if ids and by_key else []
    by_key |= _in_other_spellings(by_key, row_ids)
    unknown = [key for key in row_ids if key not in by_key]
    if in_order is not None and (unknown or not row_ids):
        if 2 * len(unknown) < len(row_ids):
            raise InputError(
                f"{path} lacks the id {unknown[0]!r} but has most others, so its keys may be ids or row numbers. Give "
                "it every id, or write only the labels, in the rows' order."
            )
        return _in_order(in_order, n_rows, path, files_were_sorted)
    if not row_ids:
        raise InputError(f"{path} gives labels by id, but the rows have no ids.")
    if len(set(keys)) < len(keys):
        first = int(keys[0] != row_ids[0])  # there may be a header
        if keys[first : first + n_rows] != row_ids:
            raise InputError(f"{path} has some ids twice, so it must list all rows in their order.")
        return text_array(values[first : first + n_rows])
    if ids_are_cells and (twice := [key for key, count in Counter(row_ids).items() if count > 1 and key in by_key]):
        raise InputError(
            f"Two cells have the id {twice[0]!r}, but {path} has one label for it. List all cells in order, or "
            "ingest each sample with its own labels and `append=True`."
        )
    if len(unknown) == len(row_ids):
        raise InputError(f"{path} has none of the rows' ids: it has {keys[-1]!r}, and they have {row_ids[-1]!r}.")
    return text_array([by_key.get(key, "") for key in row_ids])


def _in_other_spellings(by_key: dict[str, str], row_ids: list[str]) -> dict[str, str]:
    """Return the labels of the ids that the file spells otherwise, such as 7.0 for 7."""
    unknown = set(row_ids) - by_key.keys()
    spare = {canonical(key): by_key[key] for key in by_key.keys() - set(row_ids)} if unknown else {}
    return {key: spare[value] for key in unknown if (value := canonical(key)) in spare} if spare else {}


def tags_from(path: Source, n_rows: int, files_were_sorted: bool) -> Array:
    """Read an ``.npy`` indicator matrix, or each row's tags on a line. An empty line is a row without any."""
    if _is_npy(path):
        return _in_order(NpyArray(path).load(), n_rows, path, files_were_sorted)
    lines = [line[1:-1] if re.fullmatch('"[^"]*"', line) else line for line in _lines(path)]
    lines = lines if any(lines[n_rows:]) else lines[:n_rows]
    return _in_order(np.array(lines, object), n_rows, path, files_were_sorted)


def _read_label_file(path: Source) -> _LabelFile:
    if _is_npy(path):
        return _LabelFile(NpyArray(path).load())
    lines = list(filter(None, _lines(path)))
    separators = [separator for separator in "\t;, " if lines and all(separator in line for line in lines)]
    splits = []
    for separator in separators:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
        keys = [row[0].strip() for row in rows]
        values = [separator.join(row[1:]).strip() for row in rows]
        for first in 0, 1:  # there may be a header
            if len(rows) > first and all(map(str.isdecimal, keys[first:])):
                numbers = np.array(keys[first:], float)
                if numbers.min() <= 1 and (np.sort(numbers) == numbers.min() + np.arange(len(numbers))).all():
                    return _LabelFile(text_array(values[first:], np.argsort(numbers)), keys, values)
        if separator != " " and len(set(keys)) == len(rows):
            return _LabelFile(None, keys, values)
        splits.append((keys, values))
    whole_lines = text_array([line.strip('"') for line in lines])
    return _LabelFile(whole_lines, *splits[0]) if splits else _LabelFile(whole_lines)


def _is_npy(path: Source) -> bool:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def _lines(path: Source) -> list[str]:
    lines = read_all(path).decode().removesuffix("\n").split("\n")
    return [line for line in map(str.strip, lines) if not line.startswith("%")]


def _in_order(labels: Array, n_rows: int, path: Source, files_were_sorted: bool) -> Array:
    """Return labels that go to the rows by their position."""
    if files_were_sorted:
        raise InputError(
            f"Files are read in the order of their names, but these were given in another, which {path} may follow. "
            "Give the files and their labels in that order, or append one file at a time with its own labels."
        )
    if n_rows != len(labels):
        raise InputError(
            f"There are {n_rows:,} rows but {len(labels):,} labels in {path}. Does it have a header, or do you "
            "need `transpose=True`?"
        )
    return labels
