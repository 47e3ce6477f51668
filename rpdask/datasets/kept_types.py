"""The type that a kept column gets when rows of another type join it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.datasets.subsets import of_each_part
from rpdask.engine.columns import Converted
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array
from rpdask.runtime.scheduling import only_here
from rpdask.store.table import EXACT_IN_FLOAT, kept_names


def _as_type(values: Array, dtype: Any) -> Array:
    if (values.dtype.kind in "UO") == (dtype.kind == "O"):
        return values if dtype.kind == "O" else values.astype(dtype)
    if dtype.kind != "O":
        return np.array([cell or "nan" for cell in values.tolist()]).astype(dtype)
    return np.array([str(value).removesuffix(".0").replace("nan", "") for value in values.tolist()], object)


def _narrowest_type(cells: Array) -> Any:
    for dtype in map(np.dtype, (np.int64, np.float64)):
        with suppress(ValueError, OverflowError):
            return _as_type(cells, dtype).dtype
    return np.dtype(object)


def _has_long_numbers(values: Array) -> bool:
    """Whole ones, which float64 would round."""
    wholes = values.tolist() if values.dtype.kind in "iu" else []
    if values.dtype.kind in "UO":
        wholes = [int(cell) for cell in values.tolist() if cell.removeprefix("-").isdecimal()]
    return max(map(abs, wholes), default=0) > EXACT_IN_FLOAT


def common_types(old: Rows, new: Rows) -> dict[str, Any]:
    """A kept column of whole numbers may come to have others, gaps or text. A CSV file gives its numbers as text."""
    types = {}
    for name in old.obs.keys() & kept_names(new.obs):
        known, column = old.obs[name].dtype, new.obs[name]
        spelt = column.dtype is object and known is not object
        with only_here(new.here):
            types[name] = np.result_type(known, *{*of_each_part(column, _narrowest_type)} if spelt else [column.dtype])
            exact = [own for own in (old.obs[name], column) if own.dtype != np.float64]
            if types[name] == np.float64 and any(any(of_each_part(own, _has_long_numbers)) for own in exact):
                types[name] = np.dtype(object)
    return types


def with_types(rows: Rows, types: dict[str, Any]) -> Rows:
    cast = {name: Converted(own, _as_type, types[name], types[name]) for name, own in rows.obs.items() if name in types}
    return replace(rows, obs=rows.obs | cast)
