"""Choosing what a user has left open: C, and which of some models is best. Both are tried on a sample."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import floor, inf, log10
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from rpdask.datasets.dataset import Dataset, labels_of, rows_of
from rpdask.datasets.splits import held_out
from rpdask.datasets.subsets import subset
from rpdask.engine.checkpoint import remembered
from rpdask.engine.rows import Rows
from rpdask.estimators.binning import RandomBins
from rpdask.estimators.evaluation import Evaluation
from rpdask.estimators.linear import LogisticRegression
from rpdask.estimators.pipelines import classifier_of, estimators_of, settings_changed
from rpdask.estimators.search import Decisions, Search, SearchResult, Validation
from rpdask.runtime import progress
from rpdask.solvers.preprocessing import mean_weight, squared_radius
from rpdask.validation.pooled_calibration import MANY_CLASSES
from rpdask.validation.splits import Holdout

_SAMPLED_ROWS = 200_000
_FEWEST_ROWS = 20  # and with the next, below which nothing can be chosen
FEWEST_OF_A_CLASS = 3
_FEW_ROWS = 2000  # are all held out in turn
_N_FOLDS = 5
TRIAL_TOL = 0.01  # ranks settings as a finer one does

# C runs through 1, 3, 10 and so on. A step is its number in that series.
_N_COSTS = 4
_LEAST_LOADS = {True: 3.0, False: 0.3}  # C times a row's squared distance from the mean, by whether it is logistic
_RADIUS_OF_BINS = 100  # squared, and roughly
_MOST_SHIFTS = 3  # of the series, where the best is at its end
_WORTH_A_SHIFT = 0.004  # what the last step has gained in the metric; of a log loss, as a share of guessing's
_ROWS_OF_A_SMALL_CLASS = 20  # An SVM's untried C falls with the root of its classes' size,
_MOST_FEWER_STEPS = 2  # to a tenth at most.
_MOST_TRIED_WEIGHTS = 2**26  # of all trials, which are in memory together

# The tolerance is a share of the log loss's relative standard error, within these bounds.
_TOL_OVER_ERROR = 0.25
_TOL_RANGE = 1e-4, 1e-2

# Shares of a time limit:
_FOR_TRIALS = 0.25
_FOR_CROSSES = 0.1  # in the trials, and again in the last fit
_SECONDS_FOR_FOLDS = 10
_SAMPLED_ROWS_A_SECOND = 8000
_SHORTEST_FIT = 0.25  # of the time that the trials took for each row


class Tuned(NamedTuple):
    model: Any
    template: int
    """Which of them it is a copy of."""
    trials: list[tuple[int, float, Evaluation]]
    """Each one's template, C and figures."""
    held_out: Evaluation | None
    n_judged_rows: int
    """How many rows took part in those figures."""


@dataclass
class Tuning:
    """``templates`` are linear classifiers, or Pipelines that end in one."""

    templates: Sequence[Any]
    validation: Validation
    seed: int
    chooses_cost: bool = True
    is_automatic: bool = False
    """Whether it always gives held-out figures, and may leave out rows to keep to its time."""
    chooses_tol: bool = False
    validates_all_rows: bool = False
    """Whether the user has asked for figures or decisions, which a sample would not settle."""
    seconds: float = inf
    _started: float = field(default_factory=lambda: monotonic())

    def run(self, data: Rows) -> tuple[Tuned, SearchResult | None]:
        """Return the choice, which is yet to be fitted."""
        most_rows = min(_SAMPLED_ROWS, max(_FEW_ROWS, _SAMPLED_ROWS_A_SECOND * self.seconds))
        with (
            self.validation.holdout.sampled(data, int(most_rows), self.seed) as (holdout, sample),
            progress.without_notes(),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            tuned, result = self._choose(holdout, sample, data.n_rows)
        self._seconds_a_row = self._elapsed / sample.n_rows
        if self.validates_all_rows and (not result or sample.n_rows < data.n_rows):
            with settings_changed(classifier_of(tuned.model), self._time_for(1 - self._elapsed / self.seconds)):
                result = replace(self.validation, metric=None).search([tuned.model], data, self.seed)
            tuned = tuned._replace(held_out=result.held_out, n_judged_rows=data.n_rows)
        return tuned, result

    def fit(self, tuned: Tuned, result: SearchResult | None, data: Rows) -> None:
        """Fit the choice to all rows."""
        from rpdask.runtime.cluster import speedup_of_workers  # with it comes Dask, which predicting does without

        left = max(self.seconds - self._elapsed, _FOR_TRIALS * self.seconds)
        n_affordable = max(tuned.n_judged_rows, left * speedup_of_workers() / (_SHORTEST_FIT * self._seconds_a_row))
        share = remembered(lambda: min(1.0, n_affordable / data.n_rows)) if self.is_automatic else 1.0
        if share < 1:
            data = subset(data, held_out(data, share, self.seed))
            warnings.warn(
                f"`max_time` leaves time for only {data.n_rows:,} of the rows, drawn at random.", stacklevel=2
            )
        for_crosses = self._limit_crosses(tuned.model, _FOR_CROSSES)
        seconds = max(left - 2 * for_crosses, left / 2) if left < inf else None
        if tuned.held_out and tuned.held_out.verdict and not self.validates_all_rows:
            warnings.warn(tuned.held_out.verdict, stacklevel=2)
        if result:
            result.refit(tuned.model, data, seconds)
            return
        with settings_changed(classifier_of(tuned.model), {"max_time": seconds}):
            self.validation.decisions.where_none_is_held_out().fit(tuned.model, Dataset(data))

    @property
    def _is_judged(self) -> bool:
        return self.is_automatic or self.validates_all_rows

    @property
    def _elapsed(self) -> float:
        return monotonic() - self._started

    def _time_for(self, share: float) -> dict[str, Any]:
        return {"max_time": max(share, _FOR_TRIALS) * self.seconds} if self.seconds < inf else {}

    def _limit_crosses(self, model: Any, share: float) -> float:
        first = estimators_of(model)[0]
        if not isinstance(first, RandomBins) or self.seconds == inf:
            return 0.0
        first.set_params(max_time=share * self.seconds)
        return share * self.seconds

    def _choose(self, holdout: Holdout, sample: Rows, n_rows: int) -> tuple[Tuned, SearchResult | None]:
        labels = labels_of(Dataset(sample))
        is_svm = not isinstance(classifier_of(self.templates[0]), LogisticRegression)
        n_affordable = max(1, _MOST_TRIED_WEIGHTS // (sample.n_features * len(labels.scored)))
        n_costs = min(_N_COSTS, n_affordable)
        if is_svm and sample.sparse and len(labels.classes) >= MANY_CLASSES:
            n_affordable = n_costs = 1
        steps = {index: self._first_steps(template, sample, n_costs) for index, template in enumerate(self.templates)}
        if is_svm and n_costs == 1 and self.chooses_cost:
            fewer = round(log10(max(labels.counts.mean() * n_rows / sample.n_rows / _ROWS_OF_A_SMALL_CLASS, 1)))
            steps = {index: [step - min(fewer, _MOST_FEWER_STEPS)] for index, (step,) in steps.items()}
        if are_too_few(sample) or (n_costs == 1 and not self.is_automatic):
            return Tuned(self._with_cost(0, steps[0][len(steps[0]) // 2]), 0, [], None, sample.n_rows), None
        has_room = self.seconds > _SECONDS_FOR_FOLDS and n_affordable >= _N_FOLDS * _N_COSTS
        if sample.n_rows < _FEW_ROWS and has_room and holdout.is_default:
            holdout = replace(holdout, n_folds=_N_FOLDS)
        validation = replace(self.validation, holdout=holdout)
        if not self._is_judged:
            validation = replace(validation, decisions=Decisions())
        trials: dict[tuple[int, float], Evaluation] = {}
        for _ in range(1 + _MOST_SHIFTS):
            points = [(index, step) for index, of_template in steps.items() for step in of_template]
            models = [self._as_trial(self._with_cost(*point), holdout) for point in points]
            search = Search(validation, models, sample, self.seed)
            for (index, _step), model, evaluation in zip(points, models, search.evaluations, strict=False):
                trials[index, classifier_of(model).C] = evaluation
            index, step = points[search.best]
            shift = self._shift(steps[index], step, search)
            if not shift:
                break
            steps = {index: [other + shift for other in steps[index]]}
        model = self._with_cost(index, step)
        listed = [(*point, evaluation) for point, evaluation in sorted(trials.items())]
        if not self._is_judged:
            return Tuned(model, index, listed, None, sample.n_rows), None
        result = search.judged()
        if self.chooses_tol and not is_svm:
            classifier_of(model).set_params(tol=remembered(lambda: _justified_tol(result.held_out)))
        only_trials = result._replace(trials=result.trials._replace(refit=None))  # which was as rough as they are
        return Tuned(model, index, listed, result.held_out, sample.n_rows), only_trials

    def _first_steps(self, template: Any, sample: Rows, count: int) -> list[int]:
        if not self.chooses_cost:
            return [0]
        *transformers, classifier = estimators_of(clone(template))
        if transformers and isinstance(transformers[0], RandomBins):
            radius: float = _RADIUS_OF_BINS
        else:
            data = Dataset(sample)
            for transformer in transformers:
                data = transformer.fit_transform(data)
            radius = squared_radius(rows_of(data)) or 1.0
        least_cost = _LEAST_LOADS[isinstance(classifier, LogisticRegression)] / radius / mean_weight(sample)
        first = round(2 * log10(least_cost)) + (_N_COSTS - count + 1) // 2
        return list(range(first, first + count))

    def _with_cost(self, template: int, step: int) -> Any:
        model = clone(self.templates[template])
        if self.chooses_cost:
            classifier_of(model).set_params(C=of_the_series(step))
        return model

    def _as_trial(self, model: Any, holdout: Holdout) -> Any:
        classifier = classifier_of(model)
        classifier.set_params(tol=max(classifier.tol, TRIAL_TOL), **self._time_for(2 * _FOR_TRIALS))  # half is used
        if getattr(classifier, "probability", False) and not self._is_judged:
            classifier.set_params(probability=False)
        self._limit_crosses(model, _FOR_CROSSES / (holdout.n_folds or 1) ** 2)
        return model

    def _shift(self, steps: list[int], best: int, search: Search) -> int:
        """Return by how many steps to move on, if the best is at an end and clearly better than its neighbour."""
        direction = (best == steps[-1]) - (best == steps[0])
        if not direction:
            return 0
        ours, theirs = (getattr(search.evaluations[search.best - offset], search.metric) for offset in (0, direction))
        unit = (search.metric == "log_loss" and search.evaluations[0].baseline["log_loss"]) or 1
        is_clear = abs(ours - theirs) > _WORTH_A_SHIFT * unit
        is_wanted = remembered(lambda: bool(is_clear and self._elapsed < _FOR_TRIALS * self.seconds / 2))
        return is_wanted * direction * (len(steps) - 1)


def are_too_few(data: Rows) -> bool:
    """Return whether the rows, or their classes, leave nothing to choose by."""
    labels = labels_of(Dataset(data))
    has_few_classes = not labels.is_multilabel and np.count_nonzero(labels.counts >= FEWEST_OF_A_CLASS) < 2
    return bool(data.n_rows < _FEWEST_ROWS or has_few_classes)


def of_the_series(step: int) -> float:
    return float(f"{3 if step % 2 else 1}e{step // 2}")


def _justified_tol(evaluation: Evaluation) -> float:
    """Solving more finely than the held-out rows can tell would only take longer."""
    lower, upper = evaluation.intervals.get("log_loss", (0, 0))
    relative_error = (upper - lower) / 4 / upper if 0 < upper < inf else 0
    return of_the_series(floor(2 * log10(np.clip(_TOL_OVER_ERROR * relative_error, *_TOL_RANGE)) + 1e-9))
