"""What a data set's features are, and how those of a second one are matched to them.

Matching a second data set's features to those that a model was trained on.

A schema may hold an svmlight file's ``index_base``; ``feature_names``; and the ``columns`` of a table's encoder.
Projected rows have an ``origin``, a digest of the map and of the columns that it took. Names that are ``from_frame``
follow scikit-learn's rule: a second frame must have the same ones, in the same order.
"""

import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from rpdask.encoding.encoder import (
    CATEGORY_KINDS,
    HIDDEN_LEVEL,
    WORDS,
    Column,
    gives_sparse_rows,
    level_places,
    other_spellings,
    width_of,
)
from rpdask.encoding.names import match
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.presenting import readable
from rpdask.transforms.step import Rearrange, Renumber, Step

MAX_LEVELS = 256  # a column with more values is hashed, so that its description has a limit
WORD_BITS, NGRAM_BITS = 18, 20  # a vocabulary seldom passes 100,000 words that matter, but has many more pairs
# One value in 16 then shares its bucket. Past the first size, weights cost more memory than that gains.
_BUCKETS_A_VALUE, _GENEROUS_WIDTH, _LEAST_BUCKETS_A_VALUE, _MOST_BUCKETS = 16, 2**20, 2, 2**22


def hashed_column(name: str, n_values: int, bits: int | None = None) -> Column:
    wanted = min(_BUCKETS_A_VALUE * n_values, max(_GENEROUS_WIDTH, _LEAST_BUCKETS_A_VALUE * n_values), _MOST_BUCKETS)
    return {"name": name, "kind": "hashed", "width": 1 << (bits or (wanted - 1).bit_length())}


def category_column(name: str, counts: Mapping[str, int]) -> Column:
    """Return the column for values that so many rows have. It notes the places of the ``rare`` ones, with one row."""
    merged = Counter[str]()
    for level, count in counts.items():
        merged[min([level, *sorted(other_spellings(level) & counts.keys())], key=len)] += count
    if len(merged) > MAX_LEVELS:
        return hashed_column(name, len(merged))
    levels = sorted(merged)
    rare = [place for place, level in enumerate(levels) if merged[level] < 2]
    return {"name": name, "kind": "text", "width": len(levels), "levels": levels} | ({"rare": rare} if rare else {})


def joined_categories(old: Column, new: Column) -> Column:
    """Return the column that has the levels of both. The old ones keep their spelling."""
    counts = Counter[str]()
    places = level_places(old)
    for column in old, new:
        rare = set(column.get("rare", ()))
        for place, level in enumerate(column["levels"]):
            counts[old["levels"][places[level]] if level in places else level] += 1 if place in rare else 2
    return category_column(old["name"], counts)


MOST_TERMS = 2**16  # in a glossary, which is then under a megabyte
_MOST_STORED_CHARACTERS, _MOST_STORED_BUCKETS = 2**24, 2**14


def glossary_fields(terms: dict[int, str]) -> dict[str, Array]:
    text = "\n".join(terms.values()).encode()
    return {"term_buckets": np.array(list(terms), np.int32), "terms": np.frombuffer(text, np.uint8)} if terms else {}


def glossary_of(schema: dict[str, Any]) -> dict[int, str]:
    """From a bucket of words to its commonest term, where that is known."""
    if "terms" not in schema:
        return {}
    return dict(zip(schema["term_buckets"].tolist(), schema["terms"].tobytes().decode().split("\n"), strict=True))


def _name(column: Column, offset: int, glossary: dict[int, str]) -> str:
    if column["kind"] == WORDS:
        return glossary.get(offset, f"#{offset}")
    patterns = {"text": "{}={}", "hashed": "{}#{}", "list": "{}[{}]"}
    part = column["levels"][offset] if "levels" in column else offset
    if part == HIDDEN_LEVEL:
        return f"{column['name']}#{offset}"
    return patterns.get(column["kind"], "{}").format(column["name"], part)


def _apart(columns: Sequence[Column]) -> list[Column]:
    """One for each range of features, in their order."""
    return sorted({own["first"]: own for own in columns if own["width"]}.values(), key=lambda own: own["first"])


def table_schema(columns: Sequence[Column], rest: dict[str, Any]) -> dict[str, Any]:
    """With ``feature_names`` if they are worth their room."""
    schema = {key: value for key, value in rest.items() if key != "feature_names"} | {"columns": list(columns)}
    n_buckets = sum(own["width"] for own in columns if own["kind"] in ("hashed", WORDS))
    longest = max(len(own["name"]) + max(map(len, own.get("levels", ())), default=0) for own in columns)
    if n_buckets > _MOST_STORED_BUCKETS or longest * width_of(columns) > _MOST_STORED_CHARACTERS:
        return schema
    return schema | {"feature_names": np.array(all_names(schema), str)}


def all_names(schema: dict[str, Any]) -> Array | None:
    if "feature_names" in schema or "columns" not in schema:
        return schema.get("feature_names")
    glossary = glossary_of(schema)
    names = [_name(own, offset, glossary) for own in _apart(schema["columns"]) for offset in range(own["width"])]
    return np.array(names, object)


def namer(schema: dict[str, Any]) -> Callable[[int], str | int]:
    """Without a name, a feature goes by its number in the training file."""
    if "feature_names" in schema:
        return lambda feature: str(schema["feature_names"][feature])
    if "columns" not in schema:
        return lambda feature: schema.get("index_base", 0) + feature
    columns, glossary = _apart(schema["columns"]), glossary_of(schema)

    def name(feature: int) -> str:
        column = columns[bisect_right(columns, feature, key=lambda own: own["first"]) - 1]
        return _name(column, feature - column["first"], glossary)

    return name


def worth_naming(schema: dict[str, Any], width: int) -> Array:
    """Return all features but hidden levels, and the buckets of words that the glossary lacks."""
    worthy = np.ones(width, bool)
    for column in (column for column in schema.get("columns", ()) if "levels" in column):
        worthy[column["first"] :][: column["width"]] = [level != HIDDEN_LEVEL for level in column["levels"]]
    for column in (own for own in schema.get("columns", ()) if own["kind"] == WORDS):
        worthy[column["first"] :] = False
        worthy[column["first"] + schema.get("term_buckets", np.empty(0, int))] = True
    return worthy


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
        "as zero, use `missing='zero'` of predict_table or Dataset.align."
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
            "ones. Project both alike, or fit the original rows with `n_components` or `RandomFeatures`."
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
            "it with `id='none'`."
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
        "alike, or choose another `layer`."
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
                    "instead of a store made from it, or ingest it with `drop` or `categorical`."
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
        return f"`text` with `ngrams={column['ngrams']}` and `hash_bits={column['width'].bit_length() - 1}`"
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
