"""Class labels: finding the classes, and coding each row's class as a number."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array

MAX_CLASSES = 100_000  # a column with more values holds ids


def as_labels(y: Any) -> Array:
    """A vector of labels of a plain NumPy type."""
    if np.ma.is_masked(y):
        raise InputError("Some rows have no label. Drop them, or pass the Dataset itself.")
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise InputError(f"y should be a 1d array with one label a row, but its shape is {y.shape}.")
    if y.dtype.kind in "OT":
        values = y.tolist()
        kinds = {isinstance(value, str) for value in values}
        y = np.array(values)
        if len(kinds) > 1 or y.dtype.kind == "O":
            raise InputError("Unknown label type: labels must be all text or all numbers, and none missing.")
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
    return classes, counts


def check_class_count(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise InputError(f"There are more than {MAX_CLASSES:,} different labels. Are they ids, not classes?")


def encode(y: Any, classes: Array) -> Array:
    return np.searchsorted(classes, as_labels(y)).astype(np.int32)


def decode(classes: Array, codes: Array) -> Array:
    """Masked where the code is -1."""
    return np.ma.array(classes[codes], mask=codes < 0) if codes.min(initial=0) < 0 else classes[codes]


def _plain(label: Any) -> Any:
    """Text that spells a whole number in the usual way is that number, so no spelling is lost."""
    return int(label) if isinstance(label, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) else label


class LabelCoder:
    """Codes labels that arrive in batches. A class keeps its code when later ones appear; no label is -1."""

    def __init__(self, classes: Iterable[Any] = (), counts: Iterable[int] = ()) -> None:
        self.codes = {_plain(label): code for code, label in enumerate(np.asarray(classes).tolist())}
        self.counts = list(counts)

    def __call__(self, y: Array) -> Array:
        present = ~np.ma.getmaskarray(y).reshape(len(y), -1)[:, 0]
        y = as_labels(np.ma.getdata(y)[present])
        (classes, counts), out = count_classes(y), np.full(len(present), -1, np.int32)
        codes = [
            -1 if label == "" else self.codes.setdefault(_plain(label), len(self.codes)) for label in classes.tolist()
        ]
        check_class_count(len(self.codes))
        self.counts += [0] * (len(self.codes) - len(self.counts))
        for code, count in zip(codes, counts.tolist(), strict=True):
            if code >= 0:
                self.counts[code] += count
        out[present] = np.array(codes, np.int32)[encode(y, classes)]
        return out

    def classes(self) -> Array:
        spellings = Counter(normalize("NFKC", str(label)).casefold().rstrip(".") for label in self.codes)
        if twins := [spelling for spelling, count in spellings.items() if count > 1]:
            warnings.warn(f"The label {twins[0]!r} is spelt in several ways, and each counts as a class.", stacklevel=2)
        return np.array(list(self.codes))
