"""Labels that come in a file of their own."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.numpy_files import SIGNATURE, mapped_npy
from rpdask.readers.text import whole
from rpdask.store.labels import text_array
from rpdask.store.table import ID, Batch


class LabelFile(NamedTuple):
    in_order: Array | None
    keys: Sequence[str] = ()
    values: Sequence[str] = ()


def read_label_file(path: Path) -> LabelFile:
    """An ``.npy`` vector, or lines of ``label`` or ``key label``."""
    with path.open("rb") as file:
        if file.read(len(SIGNATURE)) == SIGNATURE:
            return LabelFile(mapped_npy(path))
    lines = (line.strip() for piece in whole(path).pieces() for line in piece.decode(errors="replace").split("\n"))
    labels = [line for line in lines if line and not line.startswith("%")]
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


def with_label_file(batches: Iterable[Batch], path: Path, ids_are_cells: bool) -> Iterator[Batch]:
    """Keys are the rows' ids where they can be, and else row numbers. Rows may share an id, but cells may not."""
    (labels, keys, values), n_rows, used = read_label_file(path), 0, set[str]()
    by_key, in_step = dict(zip(keys, values, strict=True)), None
    for batch in batches:
        start, n_rows, ids = n_rows, n_rows + batch.X.shape[0], batch.obs[ID].tolist() if ID in batch.obs else None
        if not start and ids and by_key and (labels is None or all(key in by_key for key in ids)):
            labels, in_step = None, None if len(by_key) == len(keys) else int(keys[0] != ids[0])
        if labels is not None:
            yield from [batch._replace(labels=labels[start:n_rows])] if n_rows <= len(labels) else []
        elif ids is None:
            raise InputError(f"{path} gives labels by id, but the rows have no ids.")
        elif in_step is not None:  # keys repeat, after a header or not
            if keys[(own := slice(in_step + start, in_step + n_rows))] != ids:
                raise InputError(f"{path} has some ids twice, so it must list all rows in their order.")
            yield batch._replace(labels=text_array(values[own]))
        else:
            for key in filter(by_key.__contains__, ids if ids_are_cells else ()):
                if key in used:
                    raise InputError(
                        f"Two cells have the id {key!r}, but {path} has one label for it. List all cells in order, "
                        "or ingest each sample with its own labels and --append."
                    )
                used.add(key)
            yield batch._replace(labels=text_array([by_key.get(key, "") for key in ids]))
    if labels is not None and n_rows != len(labels):
        raise InputError(
            f"There are {n_rows:,} rows but {len(labels):,} labels in {path}. Does it have a header, or do you need "
            "--transpose?"
        )
