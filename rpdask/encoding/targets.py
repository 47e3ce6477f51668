"""Reading what a row is to teach: its class and its weight."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from rpdask.encoding.tags import joined_names
from rpdask.encoding.values import MISSING, NUMBER, ValueIndex, canonical, commonest_spellings, identity, whole_number
from rpdask.errors import InputError, check_keys
from rpdask.native.jit import Array

MAX_CLASSES = 100_000  # a column with more values holds ids
_SHORT_TEXT = 64  # characters, which are always worth padding to
_MOST_PADDING = 4  # else, at most so many times the mean length
_LARGEST = 1e100  # of the weights, since solvers multiply their sums
_ALSO_WORDS = "none", "-"  # marks for a missing cell, but also the opposites of "some" and "+"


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
        y = np.array([_undecimal(value) if isinstance(value, Decimal) else value for value in values])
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


def _undecimal(value: Decimal) -> float:
    number = whole_number(value)
    return float(value) if number is None else number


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


def indices_among(labels: Array, known: Array) -> Array:
    """Return for each label its index among the known ones, or -1."""
    return np.fromiter(map(ValueIndex(known.tolist()).index_of, labels.tolist()), np.int64, len(labels))


def class_named(name: str, classes: Sequence[Any]) -> Any:
    """Return the class that a user means, who may spell it as the file does."""
    index = ValueIndex(classes).index_of(name)
    if index < 0:
        check_keys("The list of classes", [name], list(map(str, classes)))
    return classes[index]


def merged_classes(classes: Array, counts: Array) -> tuple[Array, Array, Array]:
    """Make one class of the spellings of a value. Return the classes, their counts, and where the given ones went."""
    if classes.dtype.kind != "U":
        return classes, counts, np.arange(len(classes))
    spellings = commonest_spellings(dict(zip(classes.tolist(), counts.tolist(), strict=True)))
    warn_of_twins(classes.tolist())
    if marks := marks_of_no_label(dict(zip(classes.tolist(), counts.tolist(), strict=True)), None):
        warnings.warn(
            f"The label {min(marks)!r} counts as a class. If it stands for a missing one, drop those rows, or use "
            "ingest(table, label=...).",
            stacklevel=2,
        )
    merged, indices = np.unique(np.array(list(spellings.values()), classes.dtype), return_inverse=True)
    return merged, np.bincount(indices, counts).astype(np.int64), indices


def warn_of_twins(labels: Iterable[Any]) -> None:
    firsts: dict[str, Any] = {}
    for label in labels:
        first = firsts.setdefault(identity(label), label)
        may_be_versions = isinstance(label, str) and NUMBER.fullmatch(label) and whole_number(label) is None
        if first != label and (may_be_versions or canonical(first) != canonical(label)):
            warnings.warn(f"The labels {first!r} and {label!r} count as one class.", stacklevel=2)
            return


def marks_of_no_label(counts: Mapping[Any, int], in_training: Sequence[str] | None) -> set[str]:
    """Return the labels, such as NA, that mark a missing one, since all others are numbers or have two values.

    For a second file, ``in_training`` are the marks that were classes in the first.
    """
    marks = {label for label in counts if label in MISSING and label not in (in_training or ())}
    values = Counter[str]()
    for label in counts.keys() - marks:
        values[identity(label)] += counts[label]
    if values and all(value.removeprefix("-").isdecimal() for value in values):
        return marks
    words = {mark for mark in marks if mark.lower() in _ALSO_WORDS and counts[mark] >= min(values.values(), default=0)}
    words |= marks & {"-"} if "+" in values else set()
    n_values = len(values) + len(words)
    return marks - words if n_values == 2 or (n_values < 2 and in_training is not None) else marks & {""}


class LabelCoder:
    """Codes labels that arrive in batches. A class keeps its code when later ones appear; no label is -1."""

    def __init__(self, classes: Iterable[Any] = (), counts: Iterable[int] = ()) -> None:
        self.spellings = np.asarray(classes).tolist()
        self.counts = list(counts)
        self.earlier = ValueIndex(self.spellings)
        self.added: dict[str, int] = {}

    def _code(self, label: Any) -> int:
        code = self.earlier.index_of_same(label)
        if code >= 0 or label == "":
            return code
        code = self.added.setdefault(identity(label), len(self.spellings))
        if code == len(self.spellings):
            self.spellings.append(label)
            self.counts.append(0)
        return code

    def add(self, classes: Array, counts: Array) -> Array:
        """Count so many rows of each class. Returns the classes' codes."""
        codes = list(map(self._code, classes.tolist()))
        check_class_count(len(self.spellings))
        for code, count in zip(codes, counts.tolist(), strict=True):
            if code >= 0:
                self.counts[code] += count
        return np.array(codes, np.int32)

    def classes(self) -> Array:
        """Return them as numbers or Booleans, if all spell one."""
        values = [whole_number(label) if isinstance(label, str) else label for label in self.spellings]
        return np.array(self.spellings if None in values or len(set(values)) < len(values) else values)


def warn_of_odd_classes(classes: Array, counts: Sequence[int]) -> None:
    names = list(map(str, classes.tolist()))
    if several := joined_names(names, r"\s*[,;|]\s*"):
        warnings.warn(
            f"The label {several!r} counts as one class. If it is several tags, use `multilabel=True`.", stacklevel=2
        )
    if ("total", 1) in zip(map(str.casefold, names), counts, strict=True):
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
