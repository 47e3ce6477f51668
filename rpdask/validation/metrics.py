"""From models and held-out rows to scikit-learn's metrics, and to those of always guessing the base rates."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from rpdask.datasets.splits import N_PARTS, Parts
from rpdask.datasets.subsets import rows_with_targets, sample_in_runs
from rpdask.encoding.targets import indices_among
from rpdask.encoding.values import canonical
from rpdask.engine.persist import where_few_rows_are
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.models.head import UNASSIGNED, Head
from rpdask.models.model import Model
from rpdask.native.jit import TINY, Array
from rpdask.validation.curves import Curve
from rpdask.validation.tallies import ClassList, Measure, ScoredModel, Tally, pooled, tally

RANKING_METRICS = "roc_auc", "average_precision"
_LEAST_GAIN = 0.02  # of the way from a guess to the nearer of 0 and 1: less is of no use, however sure
_STANDARD_ERRORS = 2

_NO_BETTER = "predictions are no better than always guessing the base rates."
# Most models show their worth on the first sample, in milliseconds. Rare classes need the second.
_SAMPLE_SIZES = (2_000, 20_000)


def rows_to_judge(data: Rows, head: Head) -> Rows:
    if head.tagged and data.labels and not data.tagged:
        raise InputError("The model gives tags, but these rows have one class each. Read them with `multilabel=True`.")
    if data.tagged and not head.tagged:
        raise InputError("These rows have tags, but the model gives one class a row.")
    return rows_with_targets(replace(data, known_tags=head.classes) if head.tagged else data)


class Fold(NamedTuple):
    models: Sequence[Model]
    """They have the same classes, and are judged in one pass."""
    rows: Rows
    parts: Parts | None = None
    """For each row a number below `N_PARTS`, if the rows are tallied in parts."""

    @classmethod
    def of(cls, models: Sequence[Model], data: Rows, parts: Parts | None = None) -> "Fold":
        return cls(models, rows_to_judge(data, models[0].required_head), parts)


class Outcome(NamedTuple):
    """How one model did on some rows, or several models on their own rows."""

    class_list: ClassList
    model: ScoredModel
    """The model of the first rows."""
    tally: Tally

    def curves(self) -> dict[int, Curve]:
        """Return the curves by the class's index. A class that all rows have, or none, has no curve."""
        varying = np.flatnonzero(self.tally.varying[: self.model.n_known])
        return {index: Curve.of(self.tally.rankings, index) for index in varying.tolist()}

    def __add__(self, other: Any) -> "Outcome":
        return self._replace(tally=pooled(self.tally, other.tally))


def total(outcomes: Iterable[Outcome]) -> Outcome:
    return reduce(add, outcomes)


def without_each(outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """Yield, for each of two or more outcomes, the total of the others."""
    tails = list(accumulate(reversed(outcomes[1:]), lambda tail, outcome: outcome + tail))
    yield tails.pop()
    for head in accumulate(outcomes[:-1]):
        yield head + tails.pop() if tails else head


def class_list_of(folds: Sequence[Fold], positive: Any = None) -> ClassList:
    """List the classes of all folds. Of two, ``positive`` names the one that matters; by default these rows tell."""
    heads = [fold.models[0].required_head for fold in folds]
    class_list = ClassList.of(heads, [fold.rows.labelled for fold in folds])
    if heads[0].tagged or len(class_list.known) != 2:
        return class_list
    if positive is not None:
        return class_list._replace(positive=list(map(str, class_list.known.tolist())).index(str(positive)))
    labels = folds[0].rows.labelled
    indices = indices_among(labels.classes, class_list.known)
    masses = np.bincount(indices[indices >= 0], labels.masses[indices >= 0], 2)
    return class_list._replace(positive=positive_index(class_list.known, masses))


def positive_index(classes: Array, masses: Array) -> int:
    """Return the index of the one of two classes that users look for: 1 or True, or else the rarer."""
    if classes.dtype.kind != "U":
        return 1
    values = list(map(canonical, classes.tolist()))
    return values.index("1") if "1" in values else int(masses[1] <= masses[0])


HeadChanges = dict[str, Any]


@dataclass(frozen=True)
class Evaluator:
    """Tallies folds in such a way that their outcomes can be added."""

    class_list: ClassList
    light_row: float
    top: int | None

    @classmethod
    def of(cls, folds: Sequence[Fold], top: int | None, positive: Any = None) -> "Evaluator":
        if top is not None:
            check_count("top", top, most=len(folds[0].models[0].required_head.classes))
        light_row = min(fold.rows.labelled.light_row for fold in folds)
        return cls(class_list_of(folds, positive), light_row, top)

    def outcomes(self, fold: Fold, changes: Sequence[Sequence[HeadChanges]] = ()) -> list[dict[int, Outcome]]:
        """Return for each model its outcome on each part that has rows.

        ``changes`` has, for each model and each part, the threshold or rejection with which it decides there.
        """
        n_parts = N_PARTS if fold.parts else 1
        judged = []
        for model, by_part in zip(fold.models, changes or [[{}] * n_parts] * len(fold.models), strict=True):
            plain = ScoredModel.on(fold.rows.labelled, model, self.class_list)
            judged.append([replace(plain, head=replace(plain.head, **changed)) for changed in by_part[:n_parts]])
        found: list[dict[int, Outcome]] = [{} for _ in judged]
        tallies = tally(fold.rows, fold.parts, judged, self.light_row, self.top)
        for number, part in sorted(tallies):
            found[number][part] = Outcome(self.class_list, judged[number][part], tallies[number, part])
        return found


Metrics = dict[str, Any]


class Margins(NamedTuple):
    """For each class or tag, the weight of the rows that rightly get it, that have it, and that get it."""

    correct: Array
    true: Array
    predicted: Array

    @classmethod
    def of(cls, outcome: Outcome, squared: bool = False) -> "Margins":
        cells = outcome.tally.squared_confusions if squared else outcome.tally.confusions
        if outcome.model.head.tagged:
            return cls(*cells)
        return cls(cells.diagonal(), cells.sum(axis=1), cells.sum(axis=0)[:-1])

    @property
    def precision(self) -> Array:
        return self.correct / np.maximum(self.predicted, TINY)

    @property
    def recall(self) -> Array:
        return self.correct / np.maximum(self.true, TINY)

    @property
    def f1(self) -> Array:
        return 2 * self.correct / np.maximum(self.true + self.predicted, TINY)

    def of_the_rest(self, mass: float) -> "Margins":
        """Return the same for the rows without each tag. ``mass`` is that of all rows."""
        return Margins(mass - self.true - self.predicted + self.correct, mass - self.true, mass - self.predicted)

    def cells(self, mass: float) -> Array:
        """Return for each tag, a confusion matrix of its own."""
        misses = self.true - self.correct
        alarms = self.predicted - self.correct
        return np.column_stack([mass - self.true - alarms, alarms, misses, self.correct]).reshape(-1, 2, 2)


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def ratios_of(outcome: Outcome, top: int | None) -> dict[str, tuple[Measure, Measure, int]]:
    """Return the metrics that are a ratio of two sums over the rows, with a further divisor."""
    head = outcome.model.head
    ratios = {"accuracy": (Measure.RIGHT, Measure.ONE, 1), "f1_micro": (Measure.AGREEING_LABELS, Measure.LABELS, 1)}
    if head.probabilities:
        ratios["log_loss"] = Measure.LOG_LOSS, Measure.ONE, 1
    if head.rejection:
        ratios[UNASSIGNED] = Measure.UNASSIGNED, Measure.ONE, 1
    if top:
        ratios["top_k_accuracy"] = Measure.FOUND_IN_TOP, Measure.ONE, 1
        ratios["precision_at_k"] = Measure.HITS_IN_TOP, Measure.ONE, top
    return ratios


def means_of(outcome: Outcome) -> dict[str, tuple[str, Array]]:
    """Return the metrics that are a mean of a figure of each class: that figure, and the classes that count."""
    margins = Margins.of(outcome)
    varying = outcome.tally.varying
    ranked = varying & (np.arange(len(varying)) < outcome.model.n_known)
    means = {"f1": ("f1", margins.true + margins.predicted > 0)}
    if outcome.class_list.positive is not None:
        positive = np.arange(len(varying)) == outcome.class_list.positive
        means = {name: (name, positive) for name in ("precision", "recall", "f1")}
        ranked &= positive
    means |= {name: (name, ranked) for name in RANKING_METRICS}
    if outcome.model.head.tagged:
        return means | {"balanced_accuracy": ("balanced_accuracy", varying)}
    return means | {"balanced_accuracy": ("recall", margins.true > 0)}


def class_figures(outcome: Outcome, curves: dict[int, Curve]) -> dict[str, Array]:
    """Return each figure of each class or tag. An area is NaN for a class without a curve."""
    margins = Margins.of(outcome)
    figures = {"precision": margins.precision, "recall": margins.recall, "f1": margins.f1}
    for name in RANKING_METRICS:
        figures[name] = np.full(len(margins.true), np.nan)
        figures[name][list(curves)] = [getattr(curve, name) for curve in curves.values()]
    if outcome.model.head.tagged:
        figures["balanced_accuracy"] = (margins.recall + margins.of_the_rest(outcome.tally.mass).recall) / 2
    if outcome.model.head.rejection:
        figures[UNASSIGNED] = outcome.tally.confusions[:, [-1]].toarray()[:, 0] / np.maximum(margins.true, TINY)
    return figures


def metrics_of(outcome: Outcome, of_classes: dict[str, Array], top: int | None) -> Metrics:
    """Return the overall metrics that are defined."""
    sums = outcome.tally.sums
    metrics = {
        name: float(sums[above] / max(sums[below], TINY) / divisor)
        for name, (above, below, divisor) in ratios_of(outcome, top).items()
    }
    for name, (figure, counted) in means_of(outcome).items():
        if counted.any():
            metrics[name] = float(of_classes[figure][counted].mean())
    return metrics


def metric_of(outcome: Outcome, name: str, top: int | None) -> float | None:
    """Return one metric, if it is defined."""
    curves = outcome.curves() if name in RANKING_METRICS else {}
    return metrics_of(outcome, class_figures(outcome, curves), top).get(name)


def baseline_of(outcome: Outcome, top: int | None) -> Metrics:
    """Return the metrics of giving every row the one answer that suits each best, and the rates as probabilities.

    What tags score in `accuracy` and `top_k_accuracy` depends on how they occur together, and is left out.
    """
    rates = Margins.of(outcome).true / outcome.tally.mass
    falling = np.sort(rates[rates > 0])[::-1].clip(max=1)
    found = {"roc_auc": 0.5, "average_precision": _mean(rates[means_of(outcome)["average_precision"][1]])}
    if top:
        found["precision_at_k"] = float(falling[:top].sum()) / top
    if outcome.model.head.tagged:
        known = rates[: outcome.model.n_known].clip(max=1)
        micro = 2 * np.cumsum(falling) / (falling.sum() + 1 + np.arange(len(falling)))
        return found | {
            "balanced_accuracy": 0.5,
            "f1": _mean(2 * falling / (1 + falling)),
            "f1_micro": float(micro.max(initial=0)),
            "log_loss": _mean(entr(known) + entr(1 - known)),
        }
    commonest = float(falling[0])
    found |= {
        "accuracy": commonest,
        "balanced_accuracy": 1 / len(falling),
        "f1": 2 * commonest / (1 + commonest) / len(falling),
        "f1_micro": commonest,
        "log_loss": float(entr(falling).sum()),
        "top_k_accuracy": float(falling[:top].sum()),
    }
    if outcome.class_list.positive is not None:
        rate = float(rates[outcome.class_list.positive])
        found |= {"precision": rate, "f1": 2 * rate / (1 + rate)}
    return found


class Significance(NamedTuple):
    gains: bool
    """The predictions are better than a guess, by enough to matter."""
    surely: bool
    """And by more than chance gives on so many rows."""
    ranks: bool
    """The scores are better than chance, whatever the predictions."""


def significance_of(outcome: Outcome, found: Metrics, baseline: Metrics) -> Significance | None:
    """None if the rows hold only one class, so that nothing could beat a guess."""
    counts = outcome.tally.counts
    n_rows = outcome.tally.n_rows
    tagged = outcome.model.head.tagged
    varying = outcome.tally.varying
    if not varying.any():
        return None
    called = (Margins.of(outcome).predicted / outcome.tally.mass)[varying].clip(max=1)
    sizes = counts[varying]
    both_sides = 1 / sizes + 1 / (n_rows - sizes)
    # Of predictions that ignore the rows, and of Mann and Whitney's statistic.
    balanced = np.sqrt(called * (1 - called) @ (both_sides / 4 if tagged else 1 / sizes)) / len(sizes)
    area = np.sqrt(both_sides.mean() / 12 / max(1, len(sizes) - 1))
    overall = "f1_micro" if tagged else "accuracy"
    errors = {"balanced_accuracy": balanced, overall: np.sqrt(baseline[overall] * (1 - baseline[overall]) / n_rows)}

    def beats(name: str, error: float) -> bool:
        least = _LEAST_GAIN * min(baseline[name], 1 - baseline[name])
        return bool(found[name] - baseline[name] > max(least, _STANDARD_ERRORS * error))

    gains, surely = (any(beats(name, sure * error) for name, error in errors.items()) for sure in (0, 1))
    return Significance(gains, surely, "roc_auc" in found and beats("roc_auc", area))


def verdict_of(significance: Significance | None, outcome: Outcome) -> str | None:
    """Return the warning that goes with an evaluation, if there is one."""
    if not significance or significance.surely:
        return None
    if significance.gains:
        return "On so few rows, the model cannot be told from always guessing the base rates."
    return f"The model's {_NO_BETTER}{_remedy(significance, outcome)}"


def warn_if_no_better(model: Model, train: Rows) -> None:
    """Check a model on a sample of its own training rows, for a fit that holds out none."""
    if not train.labels:  # they were read once, during the fit
        return
    for n_rows in _SAMPLE_SIZES:
        sample = sample_in_runs(train, n_rows)
        with where_few_rows_are(sample, model_bytes=8 * model.n_features):
            fold = Fold.of([model], sample)
            outcome = Evaluator.of([fold], None, None).outcomes(fold)[0][0]
        metrics = metrics_of(outcome, class_figures(outcome, outcome.curves()), None)
        significance = significance_of(outcome, metrics, baseline_of(outcome, None))
        if significance and significance.surely:
            return
        if train.n_rows <= n_rows:
            break
    if significance and not significance.gains:
        warnings.warn(
            f"Even on its training rows, the model's {_NO_BETTER}{_remedy(significance, outcome)}", stacklevel=3
        )


def _remedy(significance: Significance, outcome: Outcome) -> str:
    if not significance.ranks:
        return ""
    has_threshold = outcome.model.head.tagged or outcome.model.n_known == 2
    or_threshold = " or `threshold='f1'`" if has_threshold else ""
    return f" Its scores do rank the rows, so fit it with `class_weight='balanced'`{or_threshold}."
