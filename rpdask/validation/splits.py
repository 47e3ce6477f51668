"""The ways of holding out rows to validate on: at random, by groups, or by time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.selection import Condition, column_for, rows_by_time
from rpdask.datasets.splits import (
    PartsInTurn,
    by_class,
    fold,
    group_folds,
    held_out,
    held_out_groups,
    parts_of_groups,
)
from rpdask.datasets.subsets import (
    Mask,
    class_counts,
    counted_rows,
    gathered,
    of_each_part,
    subset,
    without_kept_columns,
)
from rpdask.engine.persist import max_rows_to_sample, where_few_rows_are
from rpdask.engine.rows import Rows
from rpdask.engine.sources import RowSource
from rpdask.errors import InputError, check_count, check_positive
from rpdask.presenting import readable
from rpdask.runtime import progress

_DEFAULT_SHARE = 0.2  # one fold of five
_SHARE_OF_NEWEST_FOLDS = 0.5  # so that the oldest fold's model still learns from half of the rows
_MOST_FOLDS = 100  # each is a fit, and a model in memory
_MOST_BLOCKS = 5  # of folds, for nested fits. Each pair of blocks takes one.
# One value of a column of time is worth holding out by itself if it has this share of the rows, within these numbers.
_USEFUL_SHARE = 0.02
_FEWEST_ROWS = 10
_AMPLE_ROWS = 1000
_WANTED_OF_A_CLASS = 500  # rows of the second largest in a sample,
_MOST_GROWTH = 4  # for which that may grow so many times
_KEY = "\0key"  # of the column of groups or times among the kept ones, while rows are left out


class Split(NamedTuple):
    train: Mask
    held: Mask
    parts: RowSource
    """For each held-out row, the number of its part."""


@dataclass(frozen=True)
class Splits:
    data: Rows
    """The rows that have a label and a weight. The masks choose among these."""
    splits: list[Split]
    grouped: bool
    """Whether rows come in groups."""
    parts_are_groups: bool
    """Whether each part has whole groups. That takes two held-out groups or more."""
    crossed: bool
    """Whether each fold's rows train the other folds' models."""

    def blocks(self) -> list[tuple[range, Mask]]:
        """Return the folds in a few blocks: the numbers of each block's folds, and their rows."""
        n_blocks = min(_MOST_BLOCKS, len(self.splits))
        numbers = [range(first, len(self.splits), n_blocks) for first in range(n_blocks)]
        return [(folds, reduce(or_, (self.splits[number].held for number in folds))) for folds in numbers]


@dataclass(frozen=True)
class Holdout:
    """``by`` and ``last`` are kept columns' names, or vectors."""

    share: float | None = None
    by: Any = None
    last: Any = None
    n_folds: int | None = None

    def __post_init__(self) -> None:
        if self.share is not None:
            check_positive("`holdout`", self.share, below=1)
        if self.n_folds is not None:
            check_count("`folds`", self.n_folds, least=2, most=_MOST_FOLDS)
        if self.share is not None and self.n_folds and self.last is None:
            raise InputError("`holdout` gives a share of the rows, which `folds` sets by itself.")
        if self.by is not None and self.last is not None:
            raise InputError("Hold out either whole groups or the newest rows: give only one of `by` and `last`.")

    @property
    def is_default(self) -> bool:
        return all(value is None for value in (self.share, self.by, self.last, self.n_folds))

    @contextmanager
    def sampled(self, data: Rows, most_rows: int, seed: int) -> Iterator[tuple["Holdout", Rows]]:
        """Yield the same for a random sample in this process, and the sample. A rare class makes it larger."""
        data, key = self._counted_rows(data)
        data = without_kept_columns(data)
        given = self.last if self.by is None else self.by
        name = given if isinstance(given, str) else "last"
        data = replace(data, obs=data.obs | {name: key}) if key else data
        n_rows = float(most_rows)
        if data.labels and not data.tagged:
            n_wanted = _WANTED_OF_A_CLASS * data.n_rows / np.sort(data.labels.counts)[-2:].min()
            n_rows = np.clip(n_wanted, most_rows, _MOST_GROWTH * most_rows)
        share = min(n_rows, max_rows_to_sample(data)) / data.n_rows
        sample = gathered(subset(data, held_out(data, share, seed)) if share < 1 else data)
        holdout = replace(self, by=None if self.by is None else name, last=None if self.last is None else name)
        with where_few_rows_are(sample):
            yield holdout, sample

    def splits(self, data: Rows, seed: int, every_class: bool = False) -> Splits:
        """Split the rows that count. ``every_class`` puts some of each class on both sides."""
        data, key = self._counted_rows(data)
        masks = list(self._newest(key) if key and self.last is not None else self._random(data, key, seed))
        if every_class:
            masks = list(self._with_every_class(data, masks, seed))
        held = [mask for _, mask in masks]
        if not all(mask.n_chosen for mask in held):
            raise InputError(f"{data.n_rows:,} rows are too few to hold out some of each class.")
        parts, n_groups = parts_of_groups(key, held) if key and self.by is not None else ([], 0)
        if n_groups < 2:
            parts = [PartsInTurn(mask.n_chosen) for mask in held]
        return Splits(
            data=data,
            splits=[Split(*pair, column) for pair, column in zip(masks, parts, strict=True)],
            grouped=self.by is not None,
            parts_are_groups=n_groups > 1,
            crossed=bool(self.n_folds) and self.last is None,
        )

    def _counted_rows(self, data: Rows) -> tuple[Rows, RowSource | None]:
        """Return the rows that have a label and a weight, and their groups or times."""
        given = self.last if self.by is None else self.by
        if given is not None:
            data = replace(data, obs=data.obs | {_KEY: column_for(data, given)})
        data = counted_rows(data)
        kept = dict(data.obs)
        key = kept.pop(_KEY, None)
        return replace(data, obs=kept), key

    def _random(self, data: Rows, groups: RowSource | None, seed: int) -> Iterator[tuple[Mask, Mask]]:
        if self.n_folds and groups:
            masks = group_folds(data, groups, self.n_folds, seed)
        elif self.n_folds:
            masks = [fold(data, number, self.n_folds, seed) for number in range(self.n_folds)]
        else:
            share = self.share or _DEFAULT_SHARE
            masks = [held_out_groups(data, groups, share, seed) if groups else held_out(data, share, seed)]
        return ((~mask, mask) for mask in masks)

    def _with_every_class(self, data: Rows, masks: list[tuple[Mask, Mask]], seed: int) -> Iterator[tuple[Mask, Mask]]:
        """Split at random the classes that a model would not know, or that would never be scored."""
        labels = data.labelled
        trained = np.array([class_counts(labels, train) for train, _ in masks])
        scored = np.array([class_counts(labels, held) for _, held in masks])
        one_sided = (trained == 0).any(axis=0) | (scored == 0).all(axis=0)
        if (self.by is not None or self.last is not None) and one_sided.any():
            names = readable(labels.classes[one_sided].tolist())
            warnings.warn(
                f"`reject` needs each class on both sides, so rows of {names} are held out at random.", stacklevel=2
            )
        for pair, random in zip(masks, self._random(data, None, seed), strict=True):
            train, held = (by_class(labels, one_sided, *sides) for sides in zip(random, pair, strict=True))
            yield train, held

    def _newest(self, column: RowSource) -> Iterator[tuple[Mask, Mask]]:
        """Yield each period in turn. No model sees rows that are newer than those it is scored on."""
        name = self.last if isinstance(self.last, str) else "last"
        starts = self._period_starts(name, rows_by_time(column, name))
        for start in starts:
            progress.note(f"holding out rows from {name}={start} on")
        since = [Mask(of_each_part(column, Condition(name, ">=", start).mask)) for start in starts]
        for current, following in pairwise(since):
            yield ~current, current & ~following
        yield ~since[-1], since[-1]

    def _period_starts(self, name: str, values: list[tuple[Any, float]]) -> list[Any]:
        """Return the first value of each period to hold out, from each value's rows. The newest come last."""
        n_periods = self.n_folds or 1
        if len(values) <= n_periods:
            raise InputError(
                f"The column {name!r} has too few different values to hold out {n_periods} and train on others."
            )
        n_rows = sum(count for _, count in values)
        useful = np.clip(_USEFUL_SHARE * n_rows, _FEWEST_ROWS, _AMPLE_ROWS)
        if self.share is None and all(count >= useful for _, count in values[-n_periods:]):
            return [value for value, _ in values[-n_periods:]]
        share = self.share or (_SHARE_OF_NEWEST_FOLDS if self.n_folds else _DEFAULT_SHARE)
        most = round(share * n_rows / n_periods, 6)
        least = max(2, min(_FEWEST_ROWS, most))
        starts = []
        for n_older_periods in reversed(range(n_periods)):
            start, n_held = values.pop()
            while len(values) > n_older_periods + 1 and (n_held < least or n_held + values[-1][1] <= most):
                start, count = values.pop()
                n_held += count
            if n_held < 2:
                raise InputError(f"Only one row has {name}={start}, and there are too few older values to add.")
            starts.append(start)
        return starts[::-1]
