"""Matching a second data set's features to those that a model was trained on.

A schema may hold an svmlight file's ``index_base``; ``feature_names``; and the ``columns`` of a table's encoder.
Projected rows have an ``origin``, a digest of the map and of the columns that it took. Names that are ``from_frame``
follow scikit-learn's rule: a second frame must have the same ones, in the same order.
"""

import zlib
from collections.abc import Iterator, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.maps.columns import Rearrange, Renumber
from rpdask.maps.encoder import CATEGORY_KINDS, HIDDEN_LEVEL, WORDS, Column, gives_sparse_rows, level_places
from rpdask.maps.step import Step
from rpdask.presenting import readable
from rpdask.readers.names import match

Schema = dict[str, Any]
Run = tuple[int, int, int, int]
"""Features that move together: their first and their number, and the first and the number of their places."""


@singledispatch
def trained_columns(model: Any) -> tuple[Schema, int]:
    """The schema and the width of the rows that a model was trained on. Each kind of model registers its way."""
    raise InputError(f"A {type(model).__name__} is not one of rpdask's estimators, so its columns are not known.")


def is_named(schema: Schema) -> bool:
    return "columns" in schema or "feature_names" in schema


def columns_of(schema: Schema, width: int) -> list[Column]:
    """A matrix is a table of number columns."""
    names = enumerate(schema.get("feature_names", range(width)))
    return schema.get("columns") or [{"name": str(name), "kind": "number", "first": j, "width": 1} for j, name in names]


def columns_missing(missing: Sequence[str], n_trained: int) -> InputError:
    return InputError(
        f"{len(missing):,} of the {n_trained:,} training columns are missing: {readable(list(missing))}. To count some "
        'as zero, use --missing-features zero; in Python, missing="zero" of predict_table or of Dataset.align.'
    )


def joint_width(own: Schema, width: int, trained: Schema, trained_width: int) -> int:
    """The width for the rows of both. An svmlight file ends at its last feature, so a second may be wider."""
    numbered = "index_base" in own and "index_base" in trained
    return max(trained_width, width + own["index_base"] - trained["index_base"] if numbered else 0)


def paired_columns(own: Schema, width: int, trained: Schema, trained_width: int) -> list[tuple[Any, Any]]:
    """Each of the trained columns after its own match; then the own ones that have none. None stands for no match."""
    ours, theirs = columns_of(own, width), columns_of(trained, trained_width)
    if not (own.get("headless") or trained.get("headless")):
        pairs = match((column["name"] for column in theirs), (column["name"] for column in ours))
    elif len(ours) == len(theirs):
        pairs = {place: place for place in range(len(ours))}
    else:
        sizes = f"there are {len(ours)}, but training had {len(theirs)}"
        raise InputError(f"Without a header, columns go by position: {sizes}.")
    others = sorted(set(range(len(ours))) - set(pairs.values()))
    matched = [(ours[pairs[place]] if place in pairs else None, column) for place, column in enumerate(theirs)]
    return matched + [(ours[place], None) for place in others]


class Alignment(NamedTuple):
    step: Step | None = None
    """The map to the trained features, if they differ."""
    remark: str = ""
    dropped: Sequence[str] = ()
    """The columns of which some values have no place."""
    fills: dict[int, float] = {}  # noqa: RUF012
    """For own features, the training mean."""
    rehashed: Sequence[tuple[Column, Column]] = ()
    """Own and trained columns whose features tell too little. The step takes these anew, after the others."""
    missing: Sequence[str] = ()
    """The trained columns that count as zero."""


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
    if not (is_named(own) and is_named(trained)) or own is trained:
        return Alignment()
    pairs = paired_columns(own, width, trained, trained_width)
    theirs = [wanted for _, wanted in pairs if wanted]
    missing = [wanted["name"] for column, wanted in pairs if not column]
    if own.get("id") in missing and not zero_if_missing:
        raise InputError(
            f"The column {own['id']!r} is the id here, but was a feature in training. Give the file itself, or ingest "
            "it with --id none."
        )
    if missing and (not zero_if_missing or len(missing) == len(theirs)):
        raise columns_missing(missing, len(theirs))
    _check_words(pairs)
    runs, dropped, fills, rehashed = set[Run](), [column["name"] for column, wanted in pairs if not wanted], {}, []
    for column, wanted in (pair for pair in pairs if all(pair)):
        if _needs_hashes(column, wanted):
            runs.add((width, wanted["width"], wanted["first"], wanted["width"]))
            rehashed.append((column, wanted))
            width += wanted["width"]
        else:
            runs |= (found := set(_runs(column, wanted)))
            if sum(run[1] for run in found) < column["width"] and not column.get("empty"):
                dropped.append(column["name"])
        if "fill" in column and (column["empty"] or "fill" in wanted):
            fills[column["first"]] = wanted.get("fill", 0.0)
    matched = f"{len(theirs) - len(missing):,} of {len(theirs):,} training columns matched; the rest count as zero."
    remarks = (
        [matched] * bool(missing) + _of_units(own, trained) + _of_unknown_levels(pairs) * (not trained.get("appending"))
    )
    step = _moving(sorted(run for run in runs if run[1] and run[3]), width, trained_width, gives_sparse_rows(theirs))
    return Alignment(step, " ".join(remarks), dropped, fills, rehashed, missing)


def _of_units(own: Schema, trained: Schema) -> list[str]:
    """Refuse logged values where the others were counts, or the reverse. Other fractions get a remark."""
    if len({own.get("counts"), trained.get("counts")} - {None}) < 2:
        return []
    logged = (trained if own["counts"] else own).get("logged", True)
    words = {True: "raw counts", False: "logged" if logged else "not raw counts"}
    remark = (
        f"These values are {words[own['counts']]}, but those in training were {words[trained['counts']]}. Prepare both "
        "alike, or choose another --layer."
    )
    if logged:
        raise InputError(remark)
    return [remark]


def of_unseen_values(name: str, values: Sequence[str], trained: Column) -> str | None:
    """Return a remark if training saw none of a column's values, as when one file has names and the other numbers."""
    levels, known = ([level for level in side if level != HIDDEN_LEVEL] for side in (values, trained.get("levels", ())))
    if min(len(levels), len(known)) < 2 or not level_places(trained).keys().isdisjoint(levels):
        return None
    held = readable(known[:3])
    return f"No value of the column {name!r} was seen before: it holds {readable(levels[:3])}, and held {held}."


def _of_unknown_levels(pairs: list[tuple[Any, Any]]) -> list[str]:
    remarks = (of_unseen_values(own["name"], own.get("levels", ()), trained) for own, trained in filter(all, pairs))
    return list(filter(None, remarks))


def _check_words(pairs: list[tuple[Any, Any]]) -> None:
    """Columns of words share their features, so none can be taken out."""
    if any(column and wanted and column["kind"] == wanted["kind"] == WORDS for column, wanted in pairs):
        for column, wanted in pairs:
            if column and column["kind"] == WORDS and (not wanted or wanted["kind"] != WORDS):
                raise InputError(
                    f"The column {column['name']!r} was not read as words before, but is here. Give the file itself "
                    "instead of a store made from it, or ingest it with --drop or --categorical."
                )


def _needs_hashes(own: Column, trained: Column) -> bool:
    if own["kind"] not in ("hashed", WORDS) or trained["kind"] not in CATEGORY_KINDS:
        return False
    return not (own["kind"] == trained["kind"] and own["width"] >= trained["width"])


def _runs(own: Column, trained: Column) -> Iterator[Run]:
    """Buckets are the low bits of a hash, so more of them fold onto fewer."""
    alike = own["kind"] == trained["kind"] != "text" and own.get("ngrams") == trained.get("ngrams")
    if alike and (own["width"] == trained["width"] or (own["kind"] != "list" and own["width"] > trained["width"])):
        yield own["first"], own["width"], trained["first"], trained["width"]
    elif own["kind"] == "text" and trained["kind"] in CATEGORY_KINDS:
        places = level_places(trained)
        for offset, level in enumerate(own["levels"]):
            place = places.get(level) if "levels" in trained else zlib.crc32(level.encode()) % trained["width"]
            yield from [] if place is None else [(own["first"] + offset, 1, trained["first"] + place, 1)]
    elif own.get("empty"):
        yield from [(own["first"], 1, trained["first"], 1)] if "fill" in trained else []
    elif not trained.get("empty"):
        raise InputError(
            f"The column {own['name']!r} was {_spelt_out(trained)} before, but is {_spelt_out(own)} here. Check its "
            "values. If this is a store, give the file that it was made from."
        )


def _spelt_out(column: Column) -> str:
    if column["kind"] == WORDS:
        return f"--text with --ngrams {column['ngrams']} and --hash-bits {column['width'].bit_length() - 1}"
    return f"{column['kind']} (width {column['width']})"


def _moving(runs: list[Run], width: int, trained_width: int, sparse: bool) -> Step | None:
    moves, stop = [], 0
    for first, count, target, size in runs:
        moves += [(stop, -1, 1)] * (first > stop) + [(first, target, size)]
        stop = first + count
    in_place = all(first == target and count == size for first, count, target, size in runs)
    if in_place and width == trained_width == sum(run[1] for run in runs):
        return None
    starts, targets, sizes = np.array([*moves, (stop, -1, 1)]).T
    return Rearrange(trained_width, starts, targets, sizes, sparse)
