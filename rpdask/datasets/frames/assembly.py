"""From a frame's scratch files to batches of features, labels and kept columns."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rpdask.models.schemas import bucket
from rpdask.native.jit import Array, Matrix
from rpdask.readers.roles import Roles
from rpdask.readers.survey import Spooled, as_text
from rpdask.readers.weight_cells import WeightCells
from rpdask.store.table import ID, Batch


def unspool(file: Path, used: Array) -> Iterator[Spooled]:
    with file.open("rb") as opened:
        while opened.peek(1):
            spooled = pickle.load(opened)  # written a moment ago, by this job, in a private folder
            yield spooled if used.all() else spooled._replace(numbers=spooled.numbers[:, used])
    file.unlink()


def _features(spooled: Spooled, columns: dict[int, dict[str, Any]], width: int, sparse: bool) -> Matrix:
    numbers, plain = spooled.numbers, [column for place, column in columns.items() if place not in spooled.others]
    if any(column.get("n_missing") for column in plain):
        fills = np.repeat([column.get("fill", np.nan) for column in plain], [column["width"] for column in plain])
        numbers = np.where(np.isnan(numbers), fills.astype(numbers.dtype), numbers)
    if len(plain) == len(columns):
        return numbers
    places = np.array([column["first"] + offset for column in plain for offset in range(column["width"])], int)
    rows, features = [], []
    for place in columns.keys() & spooled.others.keys():
        coded, column = pc.dictionary_encode(spooled.others[place]), columns[place]
        levels = {level: i for i, level in enumerate(column.get("levels", []))}
        found = [
            -1 if not v else bucket(v) if column["kind"] == "hashed" else levels.get(v, 0)
            for v in coded.dictionary.to_pylist()
        ]
        codes = np.array(found)[coded.indices.to_numpy()]
        rows.append(np.flatnonzero(codes >= 0))
        features.append(column["first"] + codes[codes >= 0])
    ones = np.concatenate(rows), np.concatenate(features)
    if sparse:
        entries, shape = sp.coo_array(numbers), (len(numbers), width)
        return sp.csr_array((entries.data, (entries.row, places[entries.col])), shape) + sp.csr_array(
            (np.ones(len(ones[0])), ones), shape
        )
    X = np.zeros((len(numbers), width), numbers.dtype)
    X[:, places], X[ones] = numbers, 1
    return X


def _text(column: Any) -> Array:
    return as_text(column).to_numpy(zero_copy_only=False)


def _labels(column: Any) -> Array:
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type)):
        coded = pc.dictionary_encode(as_text(column))
        return np.array(coded.dictionary.to_pylist())[coded.indices.to_numpy()]
    missing = pc.is_null(column, nan_is_null=True)
    values = pc.if_else(missing, pa.scalar(0).cast(column.type), column).to_numpy(zero_copy_only=False)
    return np.ma.array(values, mask=missing.to_numpy(zero_copy_only=False))


def assemble(
    spooled: Spooled,
    columns: dict[int, dict[str, Any]],
    width: int,
    sparse: bool,
    names: list[str],
    roles: Roles,
    read_weights: WeightCells | None,
) -> Batch:
    carried, obs = spooled.others, {}
    for place in roles.keep:
        numeric = pa.types.is_integer(carried[place].type) or pa.types.is_floating(carried[place].type)
        obs[names[place]] = (
            carried[place].cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if numeric
            else _text(carried[place])
        )
    obs |= {} if roles.id is None else {ID: _text(carried[roles.id])}
    labels = None if roles.label is None else _labels(carried[roles.label])
    weights = read_weights(carried[roles.weight]) if read_weights and roles.weight is not None else None
    return Batch(_features(spooled, columns, width, sparse), labels, obs, weights)
