"""Reading what a row is to teach: its class or its tags, and its weight.

A row's tags are kept as one *cell* of text, with tabs between them. So they are stored, appended and selected as any
kept column is, however many combinations there are. A pass gets them as one bit a tag.
"""

import json
import re
import warnings
from ast import literal_eval
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any
from unicodedata import normalize

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix

MAX_CLASSES = 100_000  # a column with more values holds ids
_SHORT_TEXT = 64  # characters, which are always worth padding to
_MOST_PADDING = 4  # else, at most so many times the mean length
_LARGEST = 1e100  # of the weights, since solvers multiply their sums

MAX_TAGS = 10_000  # each is a fit of its own
_LOOKED_AT = 1000  # rows of y, of which the first may have no tags
_BETWEEN = "\t"
_SEPARATORS = ",;|\t"
_COLLECTIONS = list, tuple, set, frozenset, np.ndarray
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}|set\(()\)", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_BARE = re.compile(r"[^\s,;|()\[\]]+")
_LITERAL = re.compile(r"[-\d.]+|[Tt]rue|[Ff]alse")
_NO_ITEMS = "null", "None", "nan", "NaN", "np.str_", "u"  # gaps, and what Python prints before a quote
_NUMBERS = re.compile(r"[-\d.\s]+")
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0*)?")


def text_array(texts: Sequence[str], codes: Array | None = None) -> Array:
    """Return the texts, or those that ``codes`` pick. NumPy pads all alike, so one long text makes them objects."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    picked = lengths if codes is None else lengths[codes]
    even = lengths.max(initial=0) <= _SHORT_TEXT or lengths.max() * len(picked) <= _MOST_PADDING * picked.sum()
    values = np.array(texts, str if even else object)
    return values if codes is None else values[codes]


def labels_at(classes: Array, codes: Array) -> Array:
    long = classes.dtype.kind == "U" and classes.itemsize > 4 * _SHORT_TEXT
    return (classes.astype(object) if long else classes)[codes]


def as_labels(y: Any) -> Array:
    """Return a vector of labels of a plain NumPy type."""
    if np.ma.is_masked(y):
        raise InputError("Some rows have no label. Drop them, or pass the Dataset itself.")
    if isinstance(y, str):
        raise InputError(f"y should be a 1d array with one label a row. To name a column, use ingest(X, label={y!r}).")
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise InputError(f"y should be a 1d array with one label a row, but its shape is {y.shape}.")
    if y.dtype.kind in "OT":
        values = y.tolist()
        kinds = {isinstance(value, str) for value in values}
        if kinds == {True}:
            return text_array(values)
        y = np.array(values)
        if len(kinds) > 1 or y.dtype.kind == "O":
            raise InputError(
                "Unknown label type: labels must be all text or all numbers, and none missing. "
                "ingest(table, label=...) leaves out the rows that have none."
            )
    if y.dtype.kind == "S":
        y = np.strings.decode(y, "utf-8")
    if y.dtype.kind not in "biufU":
        raise InputError(f"Unknown label type: {y.dtype}. Labels must be whole numbers or text.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise InputError("The labels contain NaN or infinity. Drop the rows that have no class.")
    if y.dtype.kind == "f" and (y != np.rint(y)).any():
        example = y[y != np.rint(y)][0]
        raise InputError(f"Unknown label type: continuous. Labels such as {example} are not classes.")
    return y


def count_classes(y: Any) -> tuple[Array, Array]:
    """Return the sorted classes, and the rows in each."""
    classes, counts = np.unique(as_labels(y), return_counts=True)
    check_class_count(len(classes))
    return classes.astype(str) if classes.dtype == object else classes, counts


def check_class_count(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise InputError(
            f"There are more than {MAX_CLASSES:,} different labels. Are they ids? For tags, use `multilabel=True`."
        )


def encode(y: Any, classes: Array) -> Array:
    y = as_labels(y)
    return np.searchsorted(classes.astype(object) if y.dtype == object else classes, y).astype(np.int32)


def coded(y: Array) -> tuple[Array, Array, Array]:
    """The classes, their counts, and each row's index among them, which is -1 where it is masked."""
    present = ~np.ma.getmaskarray(y).reshape(len(y), -1)[:, 0]
    y = np.ma.getdata(y)[present]
    classes, counts = count_classes(y)
    codes = np.full(len(present), -1, np.min_scalar_type(-1 - len(classes)))
    codes[present] = encode(y, classes)
    return classes, counts, codes


def decode(classes: Array, codes: Array) -> Array:
    """Masked where the code is -1."""
    labels = labels_at(classes, codes)
    return np.ma.array(labels, mask=codes < 0) if codes.min(initial=0) < 0 else labels


def _plain(label: Any) -> Any:
    """Text that spells a whole number in the usual way is that number, so no spelling is lost."""
    return int(label) if isinstance(label, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) else label


def identity(label: Any) -> Any:
    """Return the same for the ways in which programs write one label: 1, +1, 1.0, True, true and TRUE."""
    if not isinstance(label, str):
        return label
    if number := re.fullmatch(r"([-+]?(0|[1-9][0-9]{0,17}))(\.0+)?", label):
        return int(number[1])
    return {"true": True, "false": False}.get(label.lower(), label)


def indices_among(labels: Array, known: Array) -> Array:
    """Return for each label its index among the known ones, or -1."""
    as_text = "U" in (labels.dtype.kind, known.dtype.kind)
    if not as_text:
        labels, known = (values.astype(np.result_type(labels, known)) for values in (labels, known))
    by_text = {str(name): index for index, name in enumerate(known.tolist())}
    by_value = {identity(name): index for index, name in enumerate(known.tolist())}
    with suppress(ValueError):
        by_value |= {number: index for index, number in enumerate(known.astype(float).tolist())} if as_text else {}

    def index_of(name: Any) -> int:
        if (index := by_text.get(str(name), by_value.get(identity(name)))) is not None:
            return index
        with suppress(ValueError):  # a number may be spelt yet another way, such as 01 or 1e0
            return by_value.get(float(name), -1) if as_text else -1
        return -1

    return np.array(list(map(index_of, labels.tolist())))


class LabelCoder:
    """Codes labels that arrive in batches. A class keeps its code when later ones appear; no label is -1."""

    def __init__(self, classes: Iterable[Any] = (), counts: Iterable[int] = ()) -> None:
        self.spellings = list(map(_plain, np.asarray(classes).tolist()))
        self.counts = list(counts)
        self.codes = {label: code for code, label in enumerate(self.spellings)}
        self.codes = {identity(label): code for label, code in self.codes.items()} | self.codes
        self.respelt = False

    def _code(self, label: Any) -> int:
        if label == "":
            return -1
        code = self.codes.get(label, self.codes.get(identity(label), len(self.spellings)))
        if code == len(self.spellings):
            self.codes[identity(label)] = code
            self.spellings.append(_plain(label))
        self.respelt |= str(self.spellings[code]) != str(label)
        return code

    def add(self, classes: Array, counts: Array) -> Array:
        """Count so many rows of each class. Returns the classes' codes."""
        codes = list(map(self._code, classes.tolist()))
        check_class_count(len(self.spellings))
        self.counts += [0] * (len(self.spellings) - len(self.counts))
        for code, count in zip(codes, counts.tolist(), strict=True):
            if code >= 0:
                self.counts[code] += count
        return np.array(codes, np.int32)

    def classes(self) -> Array:
        plain = list(map(identity, self.spellings))
        as_numbers = self.respelt and not any(isinstance(label, str) for label in plain)
        return np.array(plain if as_numbers else self.spellings)


def warn_of_odd_classes(classes: Array, counts: Sequence[int]) -> None:
    spellings = [normalize("NFKC", str(label)).casefold().rstrip(".") for label in classes.tolist()]
    if twins := [spelling for spelling, count in Counter(spellings).items() if count > 1]:
        warnings.warn(f"The label {twins[0]!r} is spelt in several ways, and each counts as a class.", stacklevel=2)
    if several := look_like_tags(classes):
        warnings.warn(
            f"The label {several!r} counts as one class. If it is several tags, use `multilabel=True`.", stacklevel=2
        )
    if ("total", 1) in zip(spellings, counts, strict=True):
        warnings.warn("One row has the label 'Total'. If it sums up the others, remove it.", stacklevel=2)


def as_weights(values: Any, first_row: int = 0) -> Array:
    """Return a float64 vector. It may be the caller's own, and is never written to."""
    try:
        weights = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be numbers ({error}).") from None
    if weights.ndim != 1:
        raise InputError(f"There must be one weight a row, in a 1d array; these have the shape {weights.shape}.")
    fine = (weights >= 0) & (weights <= _LARGEST)
    if not fine.all():
        row = int(fine.argmin())
        raise bad_weight(first_row + row, "missing" if np.isnan(weights[row]) else f"{weights[row]:g}")
    return np.ascontiguousarray(weights)


def bad_weight(row: int, shown: str) -> InputError:
    return InputError(
        f"The weight of row {row} (counting from 0) is {shown}. A weight is a number from 0 to {_LARGEST:g}; "
        "0 leaves the row out."
    )


def _items(text: str) -> list[str]:
    """A list is spelt as JSON, Python or NumPy print it; or its items stand bare, with one kind of separator."""
    if bracketed := _BRACKETED.fullmatch(text):
        text = bracketed[bracketed.lastindex or 0]
        bare = [item for item in _BARE.findall(_QUOTED.sub(",", text)) if item not in _NO_ITEMS]
        if (quoted := _QUOTED.findall(text)) and all(map(_LITERAL.fullmatch, bare)):  # or the quotes are apostrophes
            try:
                return [(json.loads if item[0] == '"' else literal_eval)(item) for item in quoted] + bare
            except (ValueError, SyntaxError):
                return [item[1:-1] for item in quoted] + bare
    used = [separator for separator in _SEPARATORS if separator in text]
    if len(used) > 1:
        raise InputError(f"The tags {text[:80]!r} hold both {used[0]!r} and {used[1]!r}. Write them as a JSON list.")
    if used:
        return text.split(used[0])
    return text.split() if _NUMBERS.fullmatch(text) else [text]


def _name(item: Any) -> str:
    text = "" if item is None or item != item else " ".join(str(item).replace("\0", " ").split())
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def tags_in(value: Any) -> list[str]:
    """Return the tags in a text or a collection. More than two zeros and ones are a row of an indicator matrix."""
    if isinstance(value, str):
        value = _items(value.strip())
    names = list(map(_name, value if isinstance(value, _COLLECTIONS) else [value]))
    if len(names) > 2 and set(names) <= {"0", "1", "False", "True"}:
        return [str(index) for index, name in enumerate(names) if name in ("1", "True")]
    return sorted(set(names) - {""})


def as_cells(values: Any) -> Array:
    """Return a cell for each row's value. A missing one has no tags."""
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
    plain = all(set(name).isdisjoint(_SEPARATORS) and _items(name) == [name] for name in names)
    join = ",".join if plain else lambda tags_of_row: json.dumps(tags_of_row, ensure_ascii=False)
    return np.fromiter(map(join, _names_by_row(indicators, names)), object)


def are_tags(y: Any) -> bool:
    """Return whether what a user passes as y has a collection for each row. A single column has classes."""
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], _COLLECTIONS) and any(np.size(list(row)) != 1 for row in y)
    values = y if sp.issparse(y) else np.asarray(y)
    if values.ndim == 2:
        return values.shape[1] > 1
    return values.ndim == 1 and any(isinstance(row, _COLLECTIONS) for row in values[:_LOOKED_AT])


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


def ordered_tags(known: Array | None, names: Iterable[str]) -> Array:
    """Return the ``known`` ones, and then the others sorted. They are numbers if all spell one."""
    first = [] if known is None else known.tolist()
    others: Sequence[Any] = list(set(names).difference(map(_name, first)))
    check_tag_count(len(first) + len(others))
    others = list(map(int, others)) if all(map(_WHOLE.fullmatch, others)) else others
    return np.array([*first, *sorted(others)])


def check_tag_count(n_tags: int) -> None:
    if n_tags > MAX_TAGS:
        raise InputError(f"There are more than {MAX_TAGS:,} different tags. Keep only the common ones.")


def indices_by_name(tags: Array) -> dict[str, int]:
    return {_name(tag): index for index, tag in enumerate(tags.tolist())}


def as_bits(cells: Array, indices: dict[str, int]) -> Array:
    """Return a line of bits for each cell, in NumPy's ``packbits`` order."""
    distinct, of_rows = _distinct(cells.tolist())
    owners, names = _split(distinct)
    bits = np.zeros((len(distinct), -(-len(indices) // 8)), np.uint8)
    columns = np.fromiter(map(indices.__getitem__, names), np.intp, len(names))
    np.bitwise_or.at(bits, (owners, columns >> 3), (128 >> (columns & 7)).astype(np.uint8))
    return bits[of_rows]


def as_indicators(n_tags: int, bits: Array) -> Array:
    return np.unpackbits(bits, axis=1, count=n_tags).astype(np.int64)


def look_like_tags(classes: Array) -> str | None:
    """Return a class that seems to be a list of other classes, or of parts that many share."""
    parts = {name: re.split(r"\s*[,;|]\s*", name.strip("[](){}")) for name in map(str, classes.tolist())}
    single = {items[0] for items in parts.values() if len(items) == 1}
    several = {name: items for name, items in parts.items() if len(items) > 1}
    combined = len(set().union(*several.values())) < len(several)
    return next((name for name, items in several.items() if combined or single.issuperset(items)), None)
