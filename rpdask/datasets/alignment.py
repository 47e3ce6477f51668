"""Rows in the columns of a model, or of another store.

A store's missing cells are imputed by its rows' first step, which can be swapped for as long as it is the only one.
"""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rpdask.encoding.alignment import alignment, paired_columns
from rpdask.encoding.columns import Categorical, Column, OneHot
from rpdask.encoding.schema import Schema
from rpdask.encoding.text import Strings
from rpdask.engine.rows import Rows
from rpdask.engine.sources import Converted, RowSource, Widened, blocks_with_rows, recoded
from rpdask.engine.targets import Classes
from rpdask.errors import InputError
from rpdask.models.head import Head
from rpdask.models.model import Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr
from rpdask.store.table import HASHES, hashes_name
from rpdask.transforms.scalers import OnlyCounts
from rpdask.transforms.step import Fill


def aligned(
    rows: Rows, schema: Schema, n_features: int, zero_if_missing: bool = False, expects_new_levels: bool = False
) -> Rows:
    """Return the rows with the columns that a model was trained on, and its means in the missing cells."""
    found = alignment(rows.schema, rows.n_features, schema, n_features, zero_if_missing=zero_if_missing)
    remarks = found.remarks if expects_new_levels else found.remarks + found.remarks_on_levels
    if remarks:
        warnings.warn(" ".join(remarks), stacklevel=3)
    rows = with_fills(rows, found.fills)
    for column, wanted in found.rehashed:
        rows = _with_indicators(rows, column, wanted)
    if not found.step:
        return rows
    schema = replace(schema, from_frame=False, class_names=rows.schema.class_names)
    return replace(rows.map(found.step), obs=without_hashes(rows), schema=schema, lacking=tuple(found.missing))


def rows_of_model(rows: Rows, model: Model, name: str) -> Rows:
    """Return the rows with the model's columns and labels. ``name`` is that of the estimator which takes them."""
    rows = aligned(rows, model.schema, model.n_features)
    if rows.n_features != model.n_features:
        raise InputError(
            f"X has {rows.n_features} features, but {name} is expecting {model.n_features} features as input."
        )
    if model.schema.counts and rows.schema.counts is None:
        rows = rows.map(OnlyCounts(rows.n_features))
    return labelled_like(rows, model.head.classes) if model.head else rows


def warn_of_lacking(rows: Rows, head: Head) -> None:
    if rows.lacking and head.rejection:
        warnings.warn(
            "Missing columns make rows look unusual, so too many may be unassigned. Fit on the shared columns.",
            stacklevel=3,
        )


def labelled_like(rows: Rows, classes: Array) -> Rows:
    """Turn class names into the file's own numbers again, for a model or store whose classes are numbers."""
    labels = rows.labels
    if not (labels and rows.schema.class_names and classes.dtype.kind in "iu"):
        return rows
    number_of = {name: number for number, name in enumerate(rows.schema.class_names)}
    names = labels.classes.tolist()
    if not number_of.keys() >= set(names):
        return rows
    numbers = np.array([number_of[name] for name in names])
    order = np.argsort(numbers)
    codes = recoded(labels.codes, np.argsort(order))
    return replace(rows, labels=Classes(codes, numbers[order], labels.counts[order], labels.masses[order]))


def unfilled(rows: Rows) -> Rows:
    """Return the rows with NaN in the missing cells, as a store takes them."""
    fill = _fill_of(rows)
    if not fill:
        return rows
    return replace(rows, steps=() if fill.markers is None else (replace(fill, values=fill.values + np.nan),))


def with_fills(rows: Rows, fills: dict[int, float]) -> Rows:
    """Return the rows with these values in the missing cells of these features."""
    fill = _fill_of(rows)
    if not fill or np.isnan(fill.values).any():
        return rows
    values = list(map(fills.get, fill.columns.tolist(), fill.values))
    return replace(rows, steps=(replace(fill, values=np.array(values)),))


def _fill_of(rows: Rows) -> Fill | None:
    return rows.steps[0] if len(rows.steps) == 1 and isinstance(rows.steps[0], Fill) else None


def without_hashes(rows: Rows) -> dict[str, RowSource]:
    """Return the kept columns and the ids."""
    return {name: source for name, source in rows.obs.items() if not name.startswith(HASHES)}


def hashes_for(rows: Rows, schema: Schema, n_features: int) -> dict[str, RowSource]:
    """Return the vectors of hashes that these rows would have in a store of that schema, where they are known."""
    if not (rows.schema.is_named and schema.columns):
        return {}
    found: dict[str, RowSource] = {}
    for column, wanted in paired_columns(rows.schema, rows.n_features, schema, n_features)[0]:
        if not column:
            continue
        if hashes_name(column.name) in rows.obs:
            found[hashes_name(wanted.name)] = rows.obs[hashes_name(column.name)]
        elif wanted.is_hashed and not rows.steps[1:] and (isinstance(column, OneHot) or column.empty):
            one_hot = column if isinstance(column, OneHot) else OneHot(name=column.name, width=0, levels=())
            levels = one_hot.features, wanted.hashes(Strings.of(one_hot.levels))
            found[hashes_name(wanted.name)] = Converted(rows.features, _hashes_of_levels, levels, np.dtype(np.uint32))
    return found


def _hashes_of_levels(part: Any, levels: tuple[slice, Array]) -> Array:
    """``levels`` are their features, and their hashes."""
    features, hashes = levels
    blocks = (block[:, features] @ hashes.astype(float) for _, block in blocks_with_rows(part))
    return np.concatenate(list(blocks)).astype(np.uint32)


def _with_indicators(rows: Rows, column: Column, wanted: Categorical) -> Rows:
    """Add the ``wanted`` column's features after all others, from the hashes of this column's cells."""
    hashes = rows.obs.get(hashes_name(column.name))
    if hashes is None or (rows.steps and not _fill_of(rows)):
        raise InputError(
            f"The column {column.name!r} is hashed to {column.width:,} features here, which do not tell its "
            "values apart as the earlier ones did. Give the file itself, or ingest it anew."
        )
    width = rows.n_features + wanted.width
    features = Widened(rows.features, hashes, partial(_indicators, wanted, rows.dtype))
    steps = tuple(replace(step, width=width) for step in rows.steps if isinstance(step, Fill))
    return replace(rows, features=features, source_width=width, source_sparse=True, steps=steps)


def _indicators(column: Categorical, dtype: Any, hashes: Array) -> Matrix:
    offsets = column.offsets_of_hashes(hashes)
    present = offsets >= 0
    starts = np.append(0, np.cumsum(present))
    return csr(np.ones(starts[-1], dtype), offsets[present].astype(np.int32), starts, column.width)
