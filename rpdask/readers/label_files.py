"""Labels that come in a file of their own."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.numpy_files import SIGNATURE, mapped_npy
from rpdask.readers.text import whole
from rpdask.store.table import ID, Batch


def read_label_file(path: Path) -> tuple[Array | None, dict[str, str]]:
    """An ``.npy`` vector, or lines of ``label`` or ``key label``. Gives the labels in order, if it can, and by key."""
    with path.open("rb") as file:
        if file.read(len(SIGNATURE)) == SIGNATURE:
            return mapped_npy(path), {}
    lines = (line.strip() for piece in whole(path).pieces() for line in piece.decode(errors="replace").split("\n"))
    labels = [line for line in lines if line and not line.startswith("%")]
    for separator in (s for s in "\t;, " if labels and all(s in line for line in labels)):
        rows = list(csv.reader(labels, delimiter=separator, skipinitialspace=True))
        keys, values = (
            np.array([row[0].strip() for row in rows]),
            np.array([separator.join(row[1:]).strip() for row in rows]),
        )
        by_key = dict(zip(keys.tolist(), values.tolist(), strict=True))
        for first in 0, 1:  # there may be a header
            if len(keys) > first and np.strings.isdecimal(keys[first:]).all():
                numbers = keys[first:].astype(float)
                if numbers.min() <= 1 and (np.sort(numbers) == numbers.min() + np.arange(len(numbers))).all():
                    return _as_numbers(values[first:][np.argsort(numbers)]), by_key
        if separator != " " and len(set(keys)) == len(keys):
            return None, by_key
    return _as_numbers(np.array([label.strip('"') for label in labels], str)), {}


def _as_numbers(labels: Array) -> Array:
    """As ``numpy.savetxt`` writes whole numbers. Other spellings are kept."""
    try:
        return labels.astype(np.float64) if np.strings.endswith(labels, "e+00").any() else labels
    except ValueError:
        return labels


def with_label_file(batches: Iterable[Batch], path: Path) -> Iterator[Batch]:
    """Keys are the rows' ids where they can be, and else row numbers."""
    (labels, by_key), n_rows = read_label_file(path), 0
    for batch in batches:
        start, n_rows = n_rows, n_rows + batch.X.shape[0]
        if not start and ID in batch.obs and all(key in by_key for key in batch.obs[ID].tolist()):
            labels = None
        if labels is None and ID not in batch.obs:
            raise InputError(f"{path} gives labels by id, but the rows have no ids.")
        if labels is None:
            yield batch._replace(labels=np.array([by_key.get(key, "") for key in batch.obs[ID].tolist()]))
        elif n_rows <= len(labels):
            yield batch._replace(labels=labels[start:n_rows])
    if labels is not None and n_rows != len(labels):
        raise InputError(
            f"There are {n_rows:,} rows but {len(labels):,} labels in {path}. Does it have a header, or do you need "
            "--transpose?"
        )
