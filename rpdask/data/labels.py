"""Class labels: finding the classes, and coding each row's class as a number."""

from typing import Any

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array

MAX_CLASSES = 100_000


def as_labels(y: Any) -> Array:
    """A vector of labels of a plain NumPy type."""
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


class LabelCoder:
    """Codes labels that arrive in batches. A class keeps its code when later ones appear."""

    def __init__(self) -> None:
        self.codes: dict[Any, int] = {}
        self.counts: list[int] = []

    def __call__(self, y: Any) -> Array:
        classes, counts = count_classes(y)
        codes = [self.codes.setdefault(label, len(self.codes)) for label in classes.tolist()]
        check_class_count(len(self.codes))
        self.counts += [0] * (len(self.codes) - len(self.counts))
        for code, count in zip(codes, counts.tolist(), strict=True):
            self.counts[code] += count
        return np.array(codes, np.int32)[encode(y, classes)]
