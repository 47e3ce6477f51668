"""The features' names. Those of a wide table are not stored, but made from its columns when they are asked for."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rpdask.maps.encoder import HIDDEN_LEVEL, WORDS, Column, width_of
from rpdask.native.jit import Array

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
