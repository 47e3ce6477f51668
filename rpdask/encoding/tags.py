"""Reading a row's tags, in the ways that programs write a list.

They are kept as one *cell* of text, with tabs between them. So they are stored, appended and selected as any kept
column is, however many combinations there are. A pass gets them as one bit a tag.
"""

import json
import re
from ast import literal_eval
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.values import (
    MISSING,
    NUMBER,
    ValueIndex,
    commonest_spellings,
    identity,
    plainly_spelt,
    whole_number,
)
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix

MAX_TAGS = 10_000  # each is a fit of its own
LOOKED_AT = 1000  # rows, which tell how all are written
_BETWEEN = "\t"
_SEPARATORS = ",;|\t\uff0c\uff1b\u3001"  # the last three are Chinese and Japanese
_OTHER_SEPARATORS = r"\s+", r"\s*/\s*", r"\s*[+&:#]+\s*"  # these may as well be part of a tag's name
_COLLECTIONS = list, tuple, set, frozenset, np.ndarray
_LISTS = re.compile(
    r"(?:c|list|frozenset|set|List|Set|Vector|(?:Wrapped)?Array(?:Buffer|Seq)?)?\((.*)\)"  # Python, R and Scala
    r"|(?:ARRAY)?\[(.*)\]|\{(.*)\}|array\((.*?)(?:,\s*dtype=[^)]*)?\)|(?:character|integer|numeric)\(0()\)",
    re.DOTALL,
)
_IN_ANGLES = re.compile(r"(<[^<>]+>\s*)+")  # as Stack Exchange has them
_QUOTED_ITEM = re.compile(
    r"""(?:^|(?<=[,;|\t])|(?<=['")])\s)\s*(?:np\.str_\(|u)?("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')\)?"""
    r"""(?=\s*(?:[,;|\t]|$)|\s+['"])"""
)
_NOT_A_NAME = re.compile(r"""[\[{<]|.*[\]}"]$|["']\w*["']\s*[:=]|"|\w*\([^)]*$|[^(]*\)$|\.\.\.$|__label__""")
_NO_ITEMS = MISSING - {"NA", "na", "Na", "none", "-"}  # those may be tags
_BITS = {"0": False, "1": True}


def items_in(value: Any) -> list[str]:
    """Return the items of a collection, or of a text that spells one, in their order and with any repeats."""
    if isinstance(value, str):
        value = _parsed_items(value.strip())
    return list(filter(None, map(_name, value if isinstance(value, _COLLECTIONS) else [value])))


def _parsed_items(text: str) -> list[str]:
    if text in _NO_ITEMS:
        return []
    if _IN_ANGLES.fullmatch(text):
        return re.findall(r"<([^<>]+)>", text)
    inner = text
    for _ in range(2):  # as in frozenset({'a'})
        if is_list := _LISTS.fullmatch(inner):
            inner = is_list[is_list.lastindex or 0].strip()
    pieces = _QUOTED_ITEM.split(inner) if '"' in inner or "'" in inner else [inner]
    quoted = list(map(_unquoted, pieces[1::2]))
    bare = [item.strip() for item in _bare_items("".join(pieces[::2]), text)]
    if inner != text or quoted:
        bare = [item for item in bare if item not in (MISSING if quoted else _NO_ITEMS)]
    if any(map(_NOT_A_NAME.match, bare)):
        raise InputError(f"The tags {text[:80]!r} are no plain list. Write them as a JSON list of names.")
    return quoted + bare


def _unquoted(item: str) -> str:
    with suppress(ValueError, SyntaxError):
        return (json.loads if item[0] == '"' else literal_eval)(item)
    return item[1:-1]


def _bare_items(text: str, cell: str) -> list[str]:
    """They have one kind of separator. Numbers may have only spaces between them, as NumPy prints them."""
    used = [separator for separator in _SEPARATORS if separator in text]
    if len(used) > 1:
        raise InputError(f"The tags {cell[:80]!r} hold both {used[0]!r} and {used[1]!r}. Write them as a JSON list.")
    if used:
        return text.split(used[0])
    words = text.split()
    return words if all(NUMBER.fullmatch(word) or identity(word) in _BITS for word in words) else [text]


@lru_cache(MAX_TAGS, typed=True)
def _name(item: Any) -> str:
    if isinstance(item, _COLLECTIONS):
        raise TypeError
    return "" if item is None or item != item else plainly_spelt(" ".join(str(item).replace("\0", " ").split()))


def _bits_of(items: list[str]) -> list[bool] | None:
    """Return the items as truth values, if all are 0 or 1."""
    values = list(map(identity, items))
    return list(map(_BITS.__getitem__, values)) if _BITS.keys() >= set(values) else None


def multi_hot_length(values: Iterable[Any]) -> int:
    """Return the length of the first rows' lists if they are multi-hot, as [1, 0] and [1, 1] are; and else zero.

    Text whose tags may have another separator than the known ones is refused.
    """
    head = list(islice(values, LOOKED_AT))
    rows = [items for items in _each(items_in, head) if items]
    names = [value.strip() for value in head if isinstance(value, str) and items_in(value) == [_name(value)]]
    for separator in _OTHER_SEPARATORS if all(len(items) == 1 for items in rows) else ():
        if several := joined_names(names, separator):
            raise InputError(
                f"{several!r} may be one tag or several. Put commas between tags, or write them as JSON lists."
            )
    bits = list(map(_bits_of, rows))
    lengths = set(map(len, rows))
    are_tags_0_and_1 = all(row == [False, True] for row in bits)
    return 0 if None in bits or len(lengths) > 1 or lengths == {1} or are_tags_0_and_1 else lengths.pop()


def joined_names(names: Iterable[str], separator: str) -> str | None:
    """Return a name that seems to be a list of other names, or of parts that many share."""
    parts = {name: list(filter(None, re.split(separator, name.strip("[](){}")))) for name in names}
    single = {items[0] for items in parts.values() if len(items) == 1}
    several = {name: items for name, items in parts.items() if len(items) > 1}
    combined = len(set().union(*several.values())) < len(several)
    return next((name for name, items in several.items() if combined or single.issuperset(items)), None)


def as_cells(values: Any, hot_length: int | None = None) -> Array:
    """Return a cell for each row's value. A missing one has no tags. ``hot_length`` is their `multi_hot_length`."""
    if getattr(values, "ndim", 1) == 2:
        return indicated_cells(values, np.arange(values.shape[1]))
    values = values.tolist() if isinstance(values, np.ndarray) else values
    length = multi_hot_length(values) if hot_length is None else hot_length
    return np.fromiter(_each(lambda value: _BETWEEN.join(_tags_among(items_in(value), length)), values), object)


def _each(function: Any, values: Iterable[Any]) -> Iterator[Any]:
    """Map over rows' values, of which many are the same."""
    known: dict[Any, Any] = {}
    try:
        for value in values:
            key = tuple(value) if isinstance(value, _COLLECTIONS) else value
            yield known[key] if key in known else known.setdefault(key, function(value))
    except TypeError:
        raise InputError("A row's tags must be text, numbers or a flat list of those.") from None


def _tags_among(items: list[str], hot_length: int) -> list[str]:
    by_value = dict(zip(map(identity, items), items, strict=True))
    has_repeated_bits = len(by_value) < len(items) and _BITS.keys() >= by_value.keys()
    if not (items and (hot_length or has_repeated_bits)):
        return sorted(by_value.values())
    bits = _bits_of(items)
    if bits is None or len(bits) != hot_length:
        raise InputError(
            f"Some rows' tags are zeros and ones, but {items[:20]} is not written as the first rows are. Give every "
            "row a 0 or 1 for each tag, or else the tags' names."
        )
    return [str(index) for index, bit in enumerate(bits) if bit]


def _names_by_row(indicators: Matrix, names: list[str]) -> Iterator[list[str]]:
    entries = sp.csr_array(indicators != 0)
    found = list(map(names.__getitem__, entries.indices.tolist()))
    return (found[start:stop] for start, stop in pairwise(entries.indptr.tolist()))


def indicated_cells(indicators: Matrix, tags: Array) -> Array:
    """Return a cell for each row of a matrix whose columns stand for these ``tags``."""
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
    plain = all(_reads_back(name) for name in names)
    join = ",".join if plain else lambda tags_of_row: json.dumps(tags_of_row, ensure_ascii=False)
    return np.fromiter(map(join, _names_by_row(indicators, names)), object)


def _reads_back(name: str) -> bool:
    """Return whether a tag is read as itself, alone and among others."""
    with suppress(InputError):
        return _parsed_items(name) == [name] and _parsed_items(f"{name},{name}") == [name, name]
    return False


def are_tags(y: Any) -> bool:
    """Return whether what a user passes as y has a collection for each row. A single column has classes."""
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], _COLLECTIONS) and any(np.size(list(row)) != 1 for row in y)
    values = y if sp.issparse(y) else np.asarray(y)
    if values.ndim == 2:
        return values.shape[1] > 1
    return values.ndim == 1 and any(isinstance(row, _COLLECTIONS) for row in values[:LOOKED_AT])


def names_in(cell: str) -> list[str]:
    return cell.split(_BETWEEN) if cell else []


def _distinct(texts: list[str]) -> tuple[list[str], Array]:
    """Return the different texts, and each text's index among them."""
    indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    return list(indices), np.fromiter(map(indices.__getitem__, texts), np.intp, len(texts))


def _split(cells: list[str]) -> tuple[Array, list[str]]:
    """Return for each tag in a cell: the cell's index, and the tag."""
    counts = np.fromiter((cell.count(_BETWEEN) + bool(cell) for cell in cells), np.intp, len(cells))
    return np.arange(len(cells)).repeat(counts), names_in(_BETWEEN.join(filter(None, cells)))


def count_tags(cells: Array, weights: Array | None = None) -> tuple[list[str], Array, Array, float]:
    """The tags, the number and the weight of the rows that have each, and the weight of all rows."""
    distinct, of_rows = _distinct(cells.tolist())
    owners, names = _split(distinct)
    tags, codes = _distinct(names)
    counts = np.bincount(of_rows)
    masses = np.bincount(of_rows, weights)
    n_rows = np.bincount(codes, counts[owners]).astype(np.int64)
    return tags, n_rows, np.bincount(codes, masses[owners]), float(masses.sum())


def ordered_tags(known: Array | None, counts: Mapping[str, int]) -> tuple[Array, dict[str, int]]:
    """Return the ``known`` tags and then the others, sorted; and each name's index among them.

    They are numbers if all spell one.
    """
    first = [] if known is None else known.tolist()
    index = ValueIndex(map(_name, first))
    spellings = commonest_spellings({name: count for name, count in counts.items() if index.index_of_same(name) < 0})
    others: list[Any] = list(set(spellings.values()))
    check_tag_count(len(first) + len(others))
    if all(type(whole_number(name)) is int for name in others):
        others = list(map(whole_number, others))
    tags = [*first, *sorted(others)]
    index = ValueIndex(map(_name, tags))
    return np.array(tags), {name: index.index_of_same(name) for name in counts}


def check_tag_count(n_tags: int) -> None:
    if n_tags > MAX_TAGS:
        raise InputError(f"There are more than {MAX_TAGS:,} different tags. Keep only the common ones.")


def are_named_apart(tags: Array) -> bool:
    return len(set(map(_name, tags.tolist())) - {""}) == len(tags)


def as_bits(cells: Array, tags: tuple[int, dict[str, int]]) -> Array:
    """Return a line of bits for each cell, in NumPy's ``packbits`` order. ``tags`` are their number and indices."""
    n_tags, indices = tags
    distinct, of_rows = _distinct(cells.tolist())
    owners, names = _split(distinct)
    bits = np.zeros((len(distinct), -(-n_tags // 8)), np.uint8)
    columns = np.fromiter(map(indices.__getitem__, names), np.intp, len(names))
    np.bitwise_or.at(bits, (owners, columns >> 3), (128 >> (columns & 7)).astype(np.uint8))
    return bits[of_rows]


def as_indicators(n_tags: int, bits: Array) -> Array:
    return np.unpackbits(bits, axis=1, count=n_tags).astype(np.int64)
