"""What a row is to teach: its class, coded as a number, and its weight."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import numpy as np

from rpdask.encoding.tags import look_like_tags
from rpdask.errors import InputError
from rpdask.native.jit import Array

MAX_CLASSES = 100_000  # a column with more values holds ids
_SHORT_TEXT, _MOST_PADDING = 64, 4  # characters that are always worth padding to; else at most so many times the mean


def text_array(texts: Sequence[str], codes: Array | None = None) -> Array:
    """The texts, or those that ``codes`` pick. NumPy pads all to the longest, so one long text makes them objects."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    picked = lengths if codes is None else lengths[codes]
    even = lengths.max(initial=0) <= _SHORT_TEXT or lengths.max() * len(picked) <= _MOST_PADDING * picked.sum()
    values = np.array(texts, str if even else object)
    return values if codes is None else values[codes]


def labels_at(classes: Array, codes: Array) -> Array:
    long = classes.dtype.kind == "U" and classes.itemsize > 4 * _SHORT_TEXT
    return (classes.astype(object) if long else classes)[codes]


def as_labels(y: Any) -> Array:
    """A vector of labels of a plain NumPy type."""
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
    """The sorted classes, and the rows in each."""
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
    """The classes, their counts, and each row's place among them, which is -1 where it is masked."""
    present = ~np.ma.getmaskarray(y).reshape(len(y), -1)[:, 0]
    classes, counts = count_classes(y := np.ma.getdata(y)[present])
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
    """The same for the ways in which programs write one label: 1, +1, 1.0, True, true and TRUE."""
    if not isinstance(label, str):
        return label
    if number := re.fullmatch(r"([-+]?(0|[1-9][0-9]{0,17}))(\.0+)?", label):
        return int(number[1])
    return {"true": True, "false": False}.get(label.lower(), label)


def places_among(labels: Array, known: Array) -> Array:
    """For each label its place among the known ones, or -1."""
    as_text = "U" in (labels.dtype.kind, known.dtype.kind)
    if not as_text:
        labels, known = (own.astype(np.result_type(labels, known)) for own in (labels, known))
    by_text = {str(name): place for place, name in enumerate(known.tolist())}
    by_value = {identity(name): place for place, name in enumerate(known.tolist())}
    with suppress(ValueError):
        by_value |= {number: place for place, number in enumerate(known.astype(float).tolist())} if as_text else {}

    def place_of(name: Any) -> int:
        if (place := by_text.get(str(name), by_value.get(identity(name)))) is not None:
            return place
        with suppress(ValueError):  # a number may be spelt yet another way, such as 01 or 1e0
            return by_value.get(float(name), -1) if as_text else -1
        return -1

    return np.array(list(map(place_of, labels.tolist())))


class LabelCoder:
    """Codes labels that arrive in batches. A class keeps its code when later ones appear; no label is -1."""

    def __init__(self, classes: Iterable[Any] = (), counts: Iterable[int] = ()) -> None:
        self.spellings, self.counts = list(map(_plain, np.asarray(classes).tolist())), list(counts)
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


_LARGEST = 1e100  # solvers multiply sums of weights


def as_weights(values: Any, first_row: int = 0) -> Array:
    """A float64 vector. It may be the caller's own, and is never written to."""
    try:
        weights = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be numbers ({error}).") from None
    if weights.ndim != 1:
        raise InputError(f"There must be one weight a row, in a 1d array; these have the shape {weights.shape}.")
    if not (fine := (weights >= 0) & (weights <= _LARGEST)).all():
        row = int(fine.argmin())
        raise bad_weight(first_row + row, "missing" if np.isnan(weights[row]) else f"{weights[row]:g}")
    return np.ascontiguousarray(weights)


def bad_weight(row: int, shown: str) -> InputError:
    return InputError(
        f"The weight of row {row} (counting from 0) is {shown}. A weight is a number from 0 to {_LARGEST:g}; "
        "0 leaves the row out."
    )
