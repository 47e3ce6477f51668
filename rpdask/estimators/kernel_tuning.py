"""Finding a kernel's gamma and C: a coarse grid on a small sample, and ever fewer settings on larger ones.

More rows favour a larger gamma and C, so on each sample the best setting also moves on while a neighbour is better.

Jamieson and Talwalkar (2016), "Non-stochastic best arm identification and hyperparameter optimization".
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import inf, log10
from time import monotonic
from typing import Any, NamedTuple

from sklearn.base import clone

from rpdask.datasets.dataset import Dataset, labels_of, rows_of
from rpdask.datasets.subsets import counted_rows
from rpdask.engine.rows import Rows
from rpdask.estimators.linear import IterativeClassifier
from rpdask.estimators.pipelines import classifier_of, estimators_of
from rpdask.estimators.search import Decisions, Validation, reweights_classes
from rpdask.estimators.transformers import RandomFeatures
from rpdask.estimators.tuning import TRIAL_TOL, are_too_few, of_the_series
from rpdask.runtime import progress
from rpdask.solvers.preprocessing import mean_weight, resolve_gamma
from rpdask.validation.splits import Holdout

Setting = dict[str, Any]


class _Point(NamedTuple):
    gamma: int
    """How often scikit-learn's "scale" is doubled."""
    cost: int
    """A step of `of_the_series`."""


class _Stage(NamedTuple):
    n_rows: int
    n_kept: int
    """Of the settings, for the next."""


_STAGES = _Stage(2000, 4), _Stage(10_000, 2), _Stage(60_000, 1)
_FIRST_STEPS = {"gamma": (0, 2, -2, 4, -4, 6), "C": (2, 0, 4)}  # The likeliest come first, in case time runs out.
_LEAST, _MOST = _Point(-10, -3), _Point(12, 6)  # A larger C takes far longer.
_MOST_MOVES = 5
_WORTH_A_MOVE = 0.0005  # of the metric
_FOLDS_UP_TO = {1000: 5, 5000: 3}  # rows: so many folds
_NEARLY_ALL = 0.95  # of the rows. With so many in one class, the accuracy tells little.
_SHARE_OF_TIME = 0.4


@dataclass
class KernelTuning:
    model_for: Callable[[Setting, int], Any]
    """From a setting and the number of rows to the model to try."""
    names: Sequence[str]
    """Which of "gamma" and "C" to find."""
    validation: Validation
    seed: int
    seconds: float
    _started: float = field(default_factory=lambda: monotonic())

    def run(self, data: Rows) -> tuple[Setting, float]:
        """Return the best setting, and the seconds that are left."""
        data = counted_rows(data)
        self._measure(data)
        metric = self.metric_for(data)
        points = [_Point(*steps) for steps in product(*(self._first_steps(name) for name in _FIRST_STEPS))]
        if are_too_few(data):
            return self._setting(_Point(0, 0)), self.seconds
        for stage in _STAGES:
            takes_all = stage is not _STAGES[-1] and data.n_rows < 2 * stage.n_rows
            is_last = takes_all or stage is _STAGES[-1]
            size = data.n_rows if takes_all else stage.n_rows
            with self._holdout.sampled(data, size, self.seed) as (holdout, sample):
                ranked = self._ranked(points, holdout, sample, metric, moves=is_last or stage is not _STAGES[0])
            points = ranked[: stage.n_kept]
            if is_last or self._is_late:
                break
        progress.note(f"taking {_described(self._setting(points[0]))}")
        return self._setting(points[0]), max(self.seconds - self._elapsed, _SHARE_OF_TIME * self.seconds)

    def grid(self, data: Rows) -> dict[str, list[float]]:
        """Return the values of the coarse grid."""
        self._measure(counted_rows(data))
        return {
            name: [self._setting(_Point(step, step))[name] for step in sorted(_FIRST_STEPS[name])]
            for name in self.names
        }

    def metric_for(self, data: Rows) -> str:
        """An SVM may rank rows well, and still put all on one side."""
        if self.validation.metric:
            return self.validation.metric
        if reweights_classes(classifier_of(self.model_for({}, 0))):
            return "balanced_accuracy"
        labels = labels_of(Dataset(counted_rows(data)))
        is_skewed = labels.is_multilabel or labels.masses.max() > _NEARLY_ALL * labels.masses.sum()
        return "roc_auc" if is_skewed else "accuracy"

    @property
    def _holdout(self) -> Holdout:
        return Holdout(by=self.validation.holdout.by, last=self.validation.holdout.last)

    @property
    def _elapsed(self) -> float:
        return monotonic() - self._started

    @property
    def _is_late(self) -> bool:
        return self._elapsed > _SHARE_OF_TIME * self.seconds

    def _first_steps(self, name: str) -> Sequence[int]:
        return _FIRST_STEPS[name] if name in self.names else [0]

    def _measure(self, data: Rows) -> None:
        """Find the units of gamma and C, from rows as the kernel gets them."""
        with (
            Holdout().sampled(data, _STAGES[0].n_rows, self.seed) as (_, sample),
            warnings.catch_warnings(action="ignore"),
        ):
            rows = Dataset(sample)
            for step in estimators_of(clone(self.model_for({}, 0)))[:-1]:
                rows = rows if isinstance(step, RandomFeatures) else step.fit_transform(rows)
            self._scale = resolve_gamma("scale", rows_of(rows))
            self._steps_for_weights = round(2 * log10(mean_weight(sample)))

    def _setting(self, point: _Point) -> Setting:
        gamma = float(f"{self._scale * 2.0**point.gamma:.2g}")
        values = {"gamma": gamma, "C": of_the_series(point.cost - self._steps_for_weights)}
        return {name: values[name] for name in self.names}

    def _ranked(self, points: list[_Point], holdout: Holdout, sample: Rows, metric: str, moves: bool) -> list[_Point]:
        """Return the points that were tried, the best first."""
        n_folds = next((count for most, count in _FOLDS_UP_TO.items() if sample.n_rows <= most), None)
        holdout = replace(holdout, n_folds=n_folds) if holdout.is_default else holdout
        validation = Validation(holdout, Decisions(), top=self.validation.top)
        scores: dict[_Point, float] = {}
        best = -inf
        for _ in range(1 + moves * _MOST_MOVES):
            for point in points:
                if point not in scores and not (scores and self._is_late):
                    scores[point] = self._score(self._setting(point), validation, sample, metric)
            if max(scores.values()) < best + _WORTH_A_MOVE:
                break
            best = max(scores.values())
            points = self._neighbours(max(scores, key=scores.__getitem__))
        return sorted(scores, key=scores.__getitem__, reverse=True)

    def _neighbours(self, point: _Point) -> list[_Point]:
        steps = [(1, 0), (-1, 0)] * ("gamma" in self.names) + [(0, 1), (0, -1)] * ("C" in self.names)
        others = (_Point(point.gamma + of_gamma, point.cost + of_cost) for of_gamma, of_cost in steps)
        return [
            other
            for other in others
            if all(low <= step <= high for low, step, high in zip(_LEAST, other, _MOST, strict=True))
        ]

    def _score(self, setting: Setting, validation: Validation, sample: Rows, metric: str) -> float:
        """A higher one is better."""
        model = self.model_for(setting, sample.n_rows)
        classifier = classifier_of(model)
        if isinstance(classifier, IterativeClassifier):
            seconds = _SHARE_OF_TIME * self.seconds / 2 if self.seconds < inf else None
            classifier.set_params(tol=max(classifier.tol, TRIAL_TOL), max_time=seconds)
        if getattr(classifier, "probability", False) and metric != "log_loss":
            classifier.set_params(probability=False)
        with progress.without_notes(), warnings.catch_warnings(action="ignore"):
            value = getattr(validation.search([model], sample, self.seed).held_out, metric) or 0.0
        progress.note(f"{_described(setting)} on {sample.n_rows:,} rows: {metric} {value:.4f}")
        return -value if metric == "log_loss" else value


def _described(setting: Setting) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in setting.items())
