"""Matching a second data set's features to those that a model was trained on.

A schema may hold an svmlight file's ``index_base``; ``feature_names``; and ``columns``, which describes each column
of a table by its ``kind``, its ``first`` feature, its ``width``, and its ``levels`` or its ``fill``. Projected
rows have an ``origin``, a digest of the map and of the columns that it took. Names that are ``from_frame`` follow
scikit-learn's rule: a second frame must have the same ones, in the same order.
"""

import zlib
from collections.abc import Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.maps.columns import Rearrange, Renumber
from rpdask.maps.step import Step
from rpdask.presenting import readable
from rpdask.readers.names import match

Schema = dict[str, Any]
HASH_BUCKETS = 1024  # part of the formats: a stored column's buckets are these


@singledispatch
def trained_columns(model: Any) -> tuple[Schema, int]:
    """The schema and the width of the rows that a model was trained on. Each kind of model registers its way."""
    raise InputError(f"A {type(model).__name__} is not one of rpdask's estimators, so its columns are not known.")


def bucket(value: str) -> int:
    return zlib.crc32(value.encode()) % HASH_BUCKETS


def _columns(schema: Schema) -> list[dict[str, Any]]:
    names = enumerate(schema["feature_names"])
    return schema.get("columns") or [{"name": str(name), "kind": "number", "first": j, "width": 1} for j, name in names]


def _targets(own: dict[str, Any], trained: dict[str, Any]) -> list[int | None]:
    """For each of a column's features, its place among the trained column's."""
    if own["kind"] == trained["kind"] != "text" and own["width"] == trained["width"]:
        return list(range(own["width"]))
    if own["kind"] == "text" and trained["kind"] in ("text", "hashed"):
        find = bucket if trained["kind"] == "hashed" else {level: i for i, level in enumerate(trained["levels"])}.get
        return [find(level) for level in own["levels"]]
    if own.get("empty"):
        return [0 if "fill" in trained else None]
    raise InputError(
        f"The column {own['name']!r} was {trained['kind']} (width {trained['width']}) before, but is {own['kind']} "
        f"(width {own['width']}) here. Check its values, or give the file itself instead of a store made from it."
    )


def joint_width(own: Schema, width: int, trained: Schema, trained_width: int) -> int:
    """The width for the rows of both. An svmlight file ends at its last feature, so a second may be wider."""
    numbered = "index_base" in own and "index_base" in trained
    return max(trained_width, width + own["index_base"] - trained["index_base"] if numbered else 0)


class Alignment(NamedTuple):
    step: Step | None = None
    """The map to the trained features, if they differ."""
    remark: str = ""
    dropped: Sequence[str] = ()
    """The columns of which some values have no place."""


def alignment(
    own: Schema, width: int, trained: Schema, trained_width: int, *, zero_if_missing: bool = False
) -> Alignment:
    if "origin" in own and own["origin"] != trained.get("origin", own["origin"]):
        raise InputError(
            "These rows were projected from other columns, or with another seed, kind or gamma, than the earlier "
            "ones. Project both alike, or fit the original rows with --k or --random-features."
        )
    if "index_base" in own and "index_base" in trained:
        shift = own["index_base"] - trained["index_base"]
        return Alignment(Renumber(trained_width, shift) if shift or width != trained_width else None)
    if "feature_names" not in own or "feature_names" not in trained:
        return Alignment()
    ours, theirs = _columns(own), _columns(trained)
    if ours == theirs:
        return Alignment()
    if own.get("headless") or trained.get("headless"):
        if len(ours) != len(theirs):
            raise InputError(
                f"Without a header, columns go by position: there are {len(ours)}, but training had {len(theirs)}."
            )
        pairs = {place: place for place in range(len(ours))}
    else:
        pairs = match((column["name"] for column in ours), (column["name"] for column in theirs))
    missing = [theirs[place]["name"] for place in sorted(set(range(len(theirs))) - set(pairs.values()))]
    if missing and (not zero_if_missing or len(missing) == len(theirs)):
        raise InputError(
            f"{len(missing):,} of the {len(theirs):,} training columns are missing: {readable(missing)}. To count some "
            f"as zero, use --missing-features zero, or Dataset.align."
        )
    sources, targets, fills = [], [], {}
    dropped = [column["name"] for place, column in enumerate(ours) if place not in pairs]
    for column, wanted in ((ours[place], theirs[other]) for place, other in pairs.items()):
        for offset, place in enumerate(places := _targets(column, wanted)):
            if place is not None:
                sources.append(column["first"] + offset)
                targets.append(wanted["first"] + place)
        if None in places and not column.get("empty"):
            dropped.append(column["name"])
        if column.get("n_missing") and "fill" in wanted:
            fills[wanted["first"]] = column["fill"], wanted["fill"]
    remark = (
        f"{len(theirs) - len(missing):,} of {len(theirs):,} training columns matched; the rest count as zero."
        if missing
        else ""
    )
    step = Rearrange(trained_width, width, np.array(sources, int), np.array(targets, int), fills)
    return Alignment(step, remark, dropped)
