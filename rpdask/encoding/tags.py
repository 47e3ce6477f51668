"""Several tags a row.

A row's tags are kept as one *cell* of text, with tabs between them. So they are stored, appended and selected as any
kept column is, however many combinations there are. A pass gets them as one bit a tag.
"""

import json
import re
from ast import literal_eval
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix

MAX_TAGS = 10_000  # each is a fit of its own
_LOOKED_AT = 1000  # rows of y, of which the first may have no tags
_BETWEEN, _SEPARATORS = "\t", ",;|\t"
_COLLECTIONS = list, tuple, set, frozenset, np.ndarray
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}|set\(()\)", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_BARE, _LITERAL = re.compile(r"[^\s,;|()\[\]]+"), re.compile(r"[-\d.]+|[Tt]rue|[Ff]alse")
_NO_ITEMS = "null", "None", "nan", "NaN", "np.str_", "u"  # gaps, and what Python prints before a quote
_NUMBERS = re.compile(r"[-\d.\s]+")
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0*)?")


def _items(text: str) -> list[str]:
    """A list is spelt as JSON, Python or NumPy print it; or its items stand bare, with one kind of separator."""
    if bracketed := _BRACKETED.fullmatch(text):
        text = bracketed[bracketed.lastindex or 0]
        bare = [own for own in _BARE.findall(_QUOTED.sub(",", text)) if own not in _NO_ITEMS]
        if (quoted := _QUOTED.findall(text)) and all(map(_LITERAL.fullmatch, bare)):  # or the quotes are apostrophes
            try:
                return [(json.loads if item[0] == '"' else literal_eval)(item) for item in quoted] + bare
            except (ValueError, SyntaxError):
                return [item[1:-1] for item in quoted] + bare
    if len(used := [own for own in _SEPARATORS if own in text]) > 1:
        raise InputError(f"The tags {text[:80]!r} hold both {used[0]!r} and {used[1]!r}. Write them as a JSON list.")
    return text.split(used[0]) if used else text.split() if _NUMBERS.fullmatch(text) else [text]


def _name(item: Any) -> str:
    text = "" if item is None or item != item else " ".join(str(item).replace("\0", " ").split())
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def tags_in(value: Any) -> list[str]:
    """Of text or a collection, as users give it. More than two zeros and ones are a row of an indicator matrix."""
    items = value if isinstance(value, _COLLECTIONS) else _items(value.strip()) if isinstance(value, str) else [value]
    names = list(map(_name, items))
    if len(names) > 2 and set(names) <= {"0", "1", "False", "True"}:
        return [str(place) for place, name in enumerate(names) if name in ("1", "True")]
    return sorted(set(names) - {""})


def as_cells(values: Any) -> Array:
    """Of one value a row. A missing one has no tags."""
    if getattr(values, "ndim", 1) == 2:
        return indicated_cells(values, np.arange(values.shape[1]))
    known: dict[Any, str] = {}

    def cell(value: Any) -> str:
        key = tuple(value) if isinstance(value, _COLLECTIONS) else value
        return known[key] if key in known else known.setdefault(key, _BETWEEN.join(tags_in(value)))

    try:
        return np.fromiter(map(cell, values.tolist() if isinstance(values, np.ndarray) else values), object)
    except TypeError:
        raise InputError("A row's tags must be text, numbers or a flat list of those.") from None


def _names_by_row(indicators: Matrix, names: list[str]) -> Iterator[list[str]]:
    entries = sp.csr_array(indicators != 0)
    found = list(map(names.__getitem__, entries.indices.tolist()))
    return (found[start:stop] for start, stop in pairwise(entries.indptr.tolist()))


def indicated_cells(indicators: Matrix, tags: Array) -> Array:
    """The columns stand for these ``tags``."""
    values = indicators.data if sp.issparse(indicators) else indicators
    if not ((values == 0) | (values == 1)).all():
        raise InputError(
            "y should be a 1d array with one label a row, or a matrix of zeros and ones with a column for each tag; "
            f"but its shape is {indicators.shape}, and it holds other values."
        )
    names = list(map(_name, tags.tolist()))
    return np.fromiter(map(_BETWEEN.join, _names_by_row(indicators, names)), object)


def spelt(indicators: Array, tags: Array) -> Array:
    """For other programs: with commas, or as JSON lists if a tag would not be read back so."""
    names = list(map(str, tags.tolist()))
    plain = all(set(name).isdisjoint(_SEPARATORS) and _items(name) == [name] for name in names)
    join = ",".join if plain else lambda own: json.dumps(own, ensure_ascii=False)
    return np.fromiter(map(join, _names_by_row(indicators, names)), object)


def are_tags(y: Any) -> bool:
    """Whether what a user passes as y has a collection for each row. A single column has classes."""
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], _COLLECTIONS) and any(np.size(list(own)) != 1 for own in y)
    values = y if sp.issparse(y) else np.asarray(y)
    if values.ndim == 2:
        return values.shape[1] > 1
    return values.ndim == 1 and any(isinstance(own, _COLLECTIONS) for own in values[:_LOOKED_AT])


def names_in(cell: str) -> list[str]:
    return cell.split(_BETWEEN) if cell else []


def _distinct(texts: list[str]) -> tuple[list[str], Array]:
    """And each text's place among them."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return list(places), np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))


def _split(cells: list[str]) -> tuple[Array, list[str]]:
    """For each tag in a cell: the cell's place, and the tag."""
    counts = np.fromiter((cell.count(_BETWEEN) + bool(cell) for cell in cells), np.intp, len(cells))
    return np.arange(len(cells)).repeat(counts), names_in(_BETWEEN.join(filter(None, cells)))


def count_tags(cells: Array, weights: Array | None = None) -> tuple[list[str], Array, Array, float]:
    """The tags, the number and the weight of the rows that have each, and the weight of all rows."""
    distinct, of_rows = _distinct(cells.tolist())
    owners, names = _split(distinct)
    (tags, codes), counts, masses = _distinct(names), np.bincount(of_rows), np.bincount(of_rows, weights)
    n_rows = np.bincount(codes, counts[owners]).astype(np.int64)
    return tags, n_rows, np.bincount(codes, masses[owners]), float(masses.sum())


def ordered_tags(known: Array | None, names: Iterable[str]) -> Array:
    """The ``known`` ones, and then the others sorted. They are numbers if all spell one."""
    first = [] if known is None else known.tolist()
    others: Sequence[Any] = list(set(names).difference(map(_name, first)))
    check_tag_count(len(first) + len(others))
    others = list(map(int, others)) if all(map(_WHOLE.fullmatch, others)) else others
    return np.array([*first, *sorted(others)])


def check_tag_count(n_tags: int) -> None:
    if n_tags > MAX_TAGS:
        raise InputError(f"There are more than {MAX_TAGS:,} different tags. Keep only the common ones.")


def places_by_name(tags: Array) -> dict[str, int]:
    return {_name(tag): place for place, tag in enumerate(tags.tolist())}


def as_bits(cells: Array, places: dict[str, int]) -> Array:
    """In NumPy's ``packbits`` order."""
    distinct, of_rows = _distinct(cells.tolist())
    (owners, names), bits = _split(distinct), np.zeros((len(distinct), -(-len(places) // 8)), np.uint8)
    columns = np.fromiter(map(places.__getitem__, names), np.intp, len(names))
    np.bitwise_or.at(bits, (owners, columns >> 3), (128 >> (columns & 7)).astype(np.uint8))
    return bits[of_rows]


def as_indicators(n_tags: int, bits: Array) -> Array:
    return np.unpackbits(bits, axis=1, count=n_tags).astype(np.int64)


def look_like_tags(classes: Array) -> str | None:
    """A class that seems to be a list of other classes, or of parts that many share."""
    parts = {name: re.split(r"\s*[,;|]\s*", name.strip("[](){}")) for name in map(str, classes.tolist())}
    single = {own[0] for own in parts.values() if len(own) == 1}
    several = {name: own for name, own in parts.items() if len(own) > 1}
    combined = len(set().union(*several.values())) < len(several)
    return next((name for name, own in several.items() if combined or single.issuperset(own)), None)
