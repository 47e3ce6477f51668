"""Labels that come in a file of their own: an ``.npy`` array, or lines of ``label`` or of ``key label``.

Keys are the rows' ids where they can be, and otherwise row numbers from 0 or 1.
"""

import csv
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rpdask.encoding.targets import text_array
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


def labels_from(path: Source, n_rows: int, ids: Callable[[], Iterable[Array]] | None, ids_are_cells: bool) -> Array:
    """Return a label for each row, empty where the file lacks its id. Rows may share an id, but cells may not."""
    in_order, keys, values = _read_label_file(path)
    by_key = dict(zip(keys, values, strict=True))
    row_ids = [key for block in ids() for key in block.tolist()] if ids and by_key else []
    unknown = [key for key in row_ids if key not in by_key]
    if in_order is not None and (unknown or not row_ids):
        if 2 * len(unknown) < len(row_ids):
            warnings.warn(f"{path} lacks the id {unknown[0]!r}, so its keys count as row numbers.", stacklevel=2)
        return _check_length(in_order, n_rows, path)
    if not row_ids:
        raise InputError(f"{path} gives labels by id, but the rows have no ids.")
    if len(by_key) < len(keys):
        first = int(keys[0] != row_ids[0])  # there may be a header
        if keys[first : first + n_rows] != row_ids:
            raise InputError(f"{path} has some ids twice, so it must list all rows in their order.")
        return text_array(values[first : first + n_rows])
    if ids_are_cells and (twice := [key for key, count in Counter(row_ids).items() if count > 1 and key in by_key]):
        raise InputError(
            f"Two cells have the id {twice[0]!r}, but {path} has one label for it. List all cells in order, or "
            "ingest each sample with its own labels and `append=True`."
        )
    return text_array([by_key.get(key, "") for key in row_ids])


def tags_from(path: Source, n_rows: int) -> Array:
    """Read an ``.npy`` indicator matrix, or each row's tags on a line. An empty line is a row without any."""
    if _is_npy(path):
        return _check_length(NpyArray(path).load(), n_rows, path)
    lines = [line.strip('"') for line in _lines(path)]
    return _check_length(np.array(lines if any(lines[n_rows:]) else lines[:n_rows], object), n_rows, path)


def _read_label_file(path: Source) -> _LabelFile:
    if _is_npy(path):
        return _LabelFile(NpyArray(path).load())
    lines = list(filter(None, _lines(path)))
    separators = [separator for separator in "\t;, " if lines and all(separator in line for line in lines)]
    splits = []
    for separator in separators:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        keys = [row[0].strip() for row in rows]
        values = [separator.join(row[1:]).strip() for row in rows]
        for first in 0, 1:  # there may be a header
            if len(rows) > first and all(map(str.isdecimal, keys[first:])):
                numbers = np.array(keys[first:], float)
                if numbers.min() <= 1 and (np.sort(numbers) == numbers.min() + np.arange(len(numbers))).all():
                    return _LabelFile(_undo_savetxt(text_array(values[first:], np.argsort(numbers))), keys, values)
        if separator != " " and len(set(keys)) == len(rows):
            return _LabelFile(None, keys, values)
        splits.append((keys, values))
    whole_lines = _undo_savetxt(text_array([line.strip('"') for line in lines]))
    return _LabelFile(whole_lines, *splits[0]) if splits else _LabelFile(whole_lines)


def _is_npy(path: Source) -> bool:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def _lines(path: Source) -> list[str]:
    lines = read_all(path).decode(errors="replace").removesuffix("\n").split("\n")
    return [line for line in map(str.strip, lines) if not line.startswith("%")]


def _check_length(labels: Array, n_rows: int, path: Source) -> Array:
    if n_rows != len(labels):
        raise InputError(
            f"There are {n_rows:,} rows but {len(labels):,} labels in {path}. Does it have a header, or do you "
            "need `transpose=True`?"
        )
    return labels


def _undo_savetxt(labels: Array) -> Array:
    """Return numbers for labels such as ``1.000e+00``, which ``numpy.savetxt`` writes. Other text stays as it is."""
    if labels.dtype.kind == "U" and np.strings.endswith(labels, "e+00").any():
        with suppress(ValueError):
            return labels.astype(np.float64)
    return labels
