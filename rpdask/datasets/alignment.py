"""Rows in the columns of a model, or of another store.

A store's missing cells are filled by its rows' first step, which can be swapped for as long as it is the only one.
"""

import warnings
import zlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rpdask.encoding.schema import Schema, alignment, is_named, paired_columns
from rpdask.engine.columns import Column, Converted, Widened, placed_blocks, recoded
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Labels
from rpdask.errors import InputError
from rpdask.models.head import Head
from rpdask.models.model import Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr
from rpdask.store.table import HASHES, hashes_name
from rpdask.transforms.scalers import OnlyCounts
from rpdask.transforms.step import Fill


def _fill_of(rows: Rows) -> Fill | None:
    return rows.steps[0] if len(rows.steps) == 1 and isinstance(rows.steps[0], Fill) else None


def unfilled(rows: Rows) -> Rows:
    """With NaN in the missing cells, as a store takes them."""
    if not (fill := _fill_of(rows)):
        return rows
    return replace(rows, steps=() if fill.markers is None else (replace(fill, values=fill.values + np.nan),))


def with_fills(rows: Rows, fills: dict[int, float]) -> Rows:
    """Return the rows with these values in the missing cells of these features."""
    fill = _fill_of(rows)
    if not fill or np.isnan(fill.values).any():
        return rows
    values = list(map(fills.get, fill.columns.tolist(), fill.values))
    return replace(rows, steps=(replace(fill, values=np.array(values)),))


def aligned(rows: Rows, schema: Schema, n_features: int, zero_if_missing: bool = False) -> Rows:
    """With the columns that a model was trained on, and its means in the missing cells."""
    found = alignment(rows.schema, rows.n_features, schema, n_features, zero_if_missing=zero_if_missing)
    if found.remark:
        warnings.warn(found.remark, stacklevel=3)
    rows = with_fills(rows, found.fills)
    for column, wanted in found.rehashed:
        rows = _with_indicators(rows, column, wanted)
    if not found.step:
        return rows
    obs = {name: column for name, column in rows.obs.items() if not name.startswith(HASHES)}
    described = {key: value for key, value in schema.items() if key not in ("from_frame", "class_names")}
    described |= {key: rows.schema[key] for key in rows.schema.keys() & {"class_names"}}
    return replace(rows.map(found.step), obs=obs, schema=described, lacking=tuple(found.missing))


def rows_of_model(rows: Rows, model: Model, name: str) -> Rows:
    """With the model's columns and labels. ``name`` is that of the estimator which takes them."""
    rows = aligned(rows, model.schema, model.n_features) if rows.schema else rows
    if rows.n_features != model.n_features:
        raise InputError(
            f"X has {rows.n_features} features, but {name} is expecting {model.n_features} features as input."
        )
    if model.schema.get("counts") and "counts" not in rows.schema:
        rows = rows.map(OnlyCounts(rows.n_features))
    return labelled_like(rows, model.head.classes) if model.head else rows


def warn_of_lacking(rows: Rows, head: Head) -> None:
    if rows.lacking and head.rejection:
        warnings.warn(
            "Missing columns make rows look unusual, so too many may be unassigned. Fit on the shared columns.",
            stacklevel=3,
        )


def _with_indicators(rows: Rows, column: dict[str, Any], wanted: dict[str, Any]) -> Rows:
    if (hashes := rows.obs.get(hashes_name(column["name"]))) is None or len(rows.steps) > bool(_fill_of(rows)):
        raise InputError(
            f"The column {column['name']!r} is hashed to {column['width']:,} features here, which do not tell its "
            "values apart as the earlier ones did. Give the file itself, or ingest it anew."
        )
    features, width = Widened(rows.features, hashes, partial(_indicators, wanted, rows.dtype)), rows.n_features
    steps = tuple(replace(step, width=width + wanted["width"]) for step in rows.steps if isinstance(step, Fill))
    return replace(rows, features=features, source_width=width + wanted["width"], source_sparse=True, steps=steps)


def _level_hashes(column: dict[str, Any]) -> Array:
    return np.array([zlib.crc32(level.encode()) for level in column["levels"]], np.uint32)


def _indicators(column: dict[str, Any], dtype: Any, hashes: Array) -> Matrix:
    if column["kind"] == "hashed":
        present, features = hashes != 0, hashes % column["width"]
    else:
        order = np.argsort(known := np.append(_level_hashes(column), 2**32))
        features = order[np.searchsorted(known[order], hashes)]
        present = (known[features] == hashes) & (hashes != 0)  # a missing cell has the hash of a hidden level
    starts = np.append(0, np.cumsum(present))
    return csr(np.ones(starts[-1], dtype), features[present].astype(np.int32), starts, column["width"])


def _hashes_of_levels(part: Any, column: dict[str, Any]) -> Array:
    own, hashes = slice(column["first"], column["first"] + column["width"]), _level_hashes(column).astype(float)
    return np.concatenate([block[:, own] @ hashes for _, block in placed_blocks(part)]).astype(np.uint32)


def hashes_for(rows: Rows, schema: Schema, n_features: int) -> dict[str, Column]:
    """The vectors of hashes that these rows of a store would have in a store of that schema, where they are known."""
    found: dict[str, Column] = {}
    named = is_named(rows.schema) and "columns" in schema
    for column, wanted in filter(
        all, paired_columns(rows.schema, rows.n_features, schema, n_features) if named else ()
    ):
        if (hashes := rows.obs.get(hashes_name(column["name"]))) is not None:
            found[hashes_name(wanted["name"])] = hashes
        elif (
            wanted["kind"] in ("hashed", "words") and not rows.steps[1:] and ("levels" in column or column.get("empty"))
        ):
            levels = column if "levels" in column else column | {"levels": [], "width": 0}
            found[hashes_name(wanted["name"])] = Converted(
                rows.features, _hashes_of_levels, levels, np.dtype(np.uint32)
            )
    return found


def labelled_like(rows: Rows, classes: Array) -> Rows:
    """Class names become the file's own numbers again, for a model or store whose classes are numbers."""
    if not (rows.labels and "class_names" in rows.schema and classes.dtype.kind in "iu"):
        return rows
    numbers = {name: number for number, name in enumerate(rows.schema["class_names"])}
    if not numbers.keys() >= set(names := rows.labels.classes.tolist()):
        return rows
    order = np.argsort(own := np.array([numbers[name] for name in names]))
    codes = recoded(rows.labels.codes, np.argsort(order))
    return replace(rows, labels=Labels(codes, own[order], rows.labels.counts[order], rows.labels.masses[order]))
