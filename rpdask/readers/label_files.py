"""Labels that come in a file of their own."""

import csv
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rpdask.encoding.targets import text_array
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.matrices.numpy import SIGNATURE, Npy
from rpdask.readers.text import whole
from rpdask.store.remote_sources import Source


class LabelFile(NamedTuple):
    in_order: Array | None
    keys: Sequence[str] = ()
    values: Sequence[str] = ()


def _is_npy(path: Source) -> bool:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def _lines(path: Source) -> list[str]:
    lines = b"".join(whole(path).pieces()).decode(errors="replace").removesuffix("\n").split("\n")
    return [line for line in map(str.strip, lines) if not line.startswith("%")]


def tags_from(path: Source, n_rows: int) -> Array:
    """An ``.npy`` indicator matrix, or each row's tags on a line. An empty line is a row without any."""
    if _is_npy(path):
        return _one_a_row(Npy(path).whole(), n_rows, path)
    lines = [line.strip('"') for line in _lines(path)]
    return _one_a_row(np.array(lines if any(lines[n_rows:]) else lines[:n_rows], object), n_rows, path)


def _one_a_row(labels: Array, n_rows: int, path: Source) -> Array:
    if n_rows != len(labels):
        raise InputError(
            f"There are {n_rows:,} rows but {len(labels):,} labels in {path}. Does it have a header, or do you "
            "need `transpose=True`?"
        )
    return labels


def read_label_file(path: Source) -> LabelFile:
    """An ``.npy`` vector, or lines of ``label`` or ``key label``."""
    if _is_npy(path):
        return LabelFile(Npy(path).whole())
    labels = list(filter(None, _lines(path)))
    keys, values = list[str](), list[str]()
    for separator in (s for s in "\t;, " if labels and all(s in line for line in labels)):
        rows = list(csv.reader(labels, delimiter=separator, skipinitialspace=True))
        own = [row[0].strip() for row in rows], [separator.join(row[1:]).strip() for row in rows]
        for first in 0, 1:  # there may be a header
            if len(rows) > first and all(map(str.isdecimal, own[0][first:])):
                numbers = np.array(own[0][first:], float)
                if numbers.min() <= 1 and (np.sort(numbers) == numbers.min() + np.arange(len(numbers))).all():
                    return LabelFile(_as_numbers(text_array(own[1][first:], np.argsort(numbers))), *own)
        if separator != " " and len(set(own[0])) == len(rows):
            return LabelFile(None, *own)
        keys, values = (keys, values) if keys else own
    return LabelFile(_as_numbers(text_array([label.strip('"') for label in labels])), keys, values)


def _as_numbers(labels: Array) -> Array:
    """As ``numpy.savetxt`` writes whole numbers. Other spellings are kept."""
    try:
        return (
            labels.astype(np.float64)
            if labels.dtype.kind == "U" and np.strings.endswith(labels, "e+00").any()
            else labels
        )
    except ValueError:
        return labels


def labels_from(path: Source, n_rows: int, ids: Callable[[], Iterable[Array]] | None, ids_are_cells: bool) -> Array:
    """Keys are the rows' ids where they can be, and else row numbers. Rows may share an id, but cells may not."""
    labels, keys, values = read_label_file(path)
    by_key = dict(zip(keys, values, strict=True))
    own = [key for piece in ids() for key in piece.tolist()] if ids and by_key else []
    if labels is not None and not (own and all(key in by_key for key in own)):
        if 2 * sum(key in by_key for key in own) > len(own):
            lacking = next(key for key in own if key not in by_key)
            warnings.warn(f"{path} lacks the id {lacking!r}, so its keys count as row numbers.", stacklevel=2)
        return _one_a_row(labels, n_rows, path)
    if not own:
        raise InputError(f"{path} gives labels by id, but the rows have no ids.")
    if len(by_key) < len(keys):  # keys repeat, after a header or not
        if keys[(rows := slice(first := int(keys[0] != own[0]), first + n_rows))] != own:
            raise InputError(f"{path} has some ids twice, so it must list all rows in their order.")
        return text_array(values[rows])
    if ids_are_cells and (twice := [key for key, count in Counter(own).items() if count > 1 and key in by_key]):
        raise InputError(
            f"Two cells have the id {twice[0]!r}, but {path} has one label for it. List all cells in order, or "
            "ingest each sample with its own labels and `append=True`."
        )
    return text_array([by_key.get(key, "") for key in own])
