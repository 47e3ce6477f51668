"""The ways of holding out rows to validate on."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.datasets.conditions import Condition
from rpdask.datasets.selecting import Last, column_for, greatest_in
from rpdask.datasets.splits import by_class, fold, group_folds, held_out, held_out_groups
from rpdask.datasets.subsets import Mask, class_counts, of_each_part, subset
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count, check_positive
from rpdask.presenting import readable
from rpdask.runtime import progress

_DEFAULT_SHARE = 0.2  # one fold of five
_MOST_FOLDS = 100  # each is a fit, and a model in memory


@dataclass(frozen=True)
class Holdout:
    """``by`` and ``last`` are kept columns' names, or vectors."""

    share: float | None = None
    by: Any = None
    last: Any = None
    n_folds: int | None = None

    def __post_init__(self) -> None:
        if self.share is not None:
            check_positive("--holdout", self.share, below=1)
        if self.n_folds is not None:
            check_count("--folds", self.n_folds, least=2, most=_MOST_FOLDS)
        if self.share is not None and (self.last is not None or self.n_folds):
            raise InputError("--holdout gives a share of the rows, which --holdout-last and --folds set by themselves.")
        if self.by is not None and self.last is not None:
            raise InputError("Hold out either by groups, with --holdout-by, or the newest rows, with --holdout-last.")

    def splits(self, data: Rows, seed: int, every_class: bool = False) -> Iterator[tuple[Rows, Rows]]:
        """The rows to train on, and those to score. ``every_class`` puts some of each on both sides."""
        masks = self._newest(data) if self.last is not None else self._random(data, self.by, seed)
        for train, test in self._with_every_class(data, list(masks), seed) if every_class else masks:
            if not test.counted[-1]:
                raise InputError(f"{data.n_rows:,} rows are too few to hold out some of each class.")
            if not (held := subset(data, test)).labels and not held.tagged:
                raise InputError("The held-out rows have no labels. Leave out the rows that lack them, with --where.")
            yield subset(data, train), held

    def _random(self, data: Rows, by: Any, seed: int) -> Iterator[tuple[Mask, Mask]]:
        groups, share, count = None if by is None else column_for(data, by), self.share, self.n_folds
        if count and groups:
            masks = group_folds(data, groups, count, seed)
        elif count:
            masks = [fold(data, number, count, seed) for number in range(count)]
        else:
            share = share or _DEFAULT_SHARE
            masks = [held_out_groups(data, groups, share, seed) if groups else held_out(data, share, seed)]
        return ((~mask, mask) for mask in masks)

    def _with_every_class(self, data: Rows, masks: list[tuple[Mask, Mask]], seed: int) -> Iterator[tuple[Mask, Mask]]:
        """A class that a model would not know, or that would never be scored, is split at random instead."""
        labels = data.labelled
        trained, scored = (np.array([class_counts(labels, own) for own in side]) for side in zip(*masks, strict=True))
        one_sided = (trained == 0).any(axis=0) | (scored == 0).all(axis=0)
        if (self.by is not None or self.last is not None) and (names := labels.classes[one_sided].tolist()):
            warnings.warn(
                f"--reject needs each class on both sides, so rows of {readable(names)} are held out at random.",
                stacklevel=2,
            )
        for pair, random in zip(masks, self._random(data, None, seed), strict=True):
            train, test = (by_class(labels, one_sided, *own) for own in zip(random, pair, strict=True))
            yield train, test

    def _newest(self, data: Rows) -> Iterator[tuple[Mask, Mask]]:
        """Each of the greatest values in turn. No model sees rows that are newer than those it is scored on."""
        name, count = self.last if isinstance(self.last, str) else "last", self.n_folds or 1
        values = greatest_in(column := column_for(data, self.last), Last(name, count + 1))
        if len(values) <= count:
            raise InputError(
                f"The column {name!r} has too few different values to hold out {count} and train on others."
            )
        for value in values[1:]:
            progress.note(f"holding out the rows with {name}={value}")
            later, own = (Mask(of_each_part(column, Condition(name, sign, value).mask)) for sign in (">=", "=="))
            yield ~later, own
