"""From a tally to scikit-learn's metrics, and to those of always guessing the base rates."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from rpdask.algorithms.scoring.curves import Curve
from rpdask.algorithms.scoring.tallies import Measure
from rpdask.algorithms.scoring.trials import Outcome
from rpdask.models.heads import UNASSIGNED
from rpdask.native.jit import TINY, Array

Metrics = dict[str, Any]
RANKING_METRICS = "roc_auc", "average_precision"
_LEAST_GAIN = 0.02  # of the way from a guess to the nearer of 0 and 1: less is of no use, however sure
_STANDARD_ERRORS = 2


class Margins(NamedTuple):
    """For each class or tag, the weight of the rows that rightly get it, that have it, and that get it."""

    correct: Array
    true: Array
    predicted: Array

    @classmethod
    def of(cls, outcome: Outcome, squared: bool = False) -> "Margins":
        cells = outcome.tally.squared_confusions if squared else outcome.tally.confusions
        if outcome.judged.head.tagged:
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
        """For each tag, a confusion matrix of its own."""
        misses, alarms = self.true - self.correct, self.predicted - self.correct
        return np.column_stack([mass - self.true - alarms, alarms, misses, self.correct]).reshape(-1, 2, 2)


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def ratios_of(outcome: Outcome, top: int | None) -> dict[str, tuple[Measure, Measure, int]]:
    """Return the metrics that are a ratio of two sums over the rows, with a further divisor."""
    head = outcome.judged.head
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
    ranked = varying & (np.arange(len(varying)) < outcome.judged.n_known)
    means = {"f1": ("f1", margins.true + margins.predicted > 0)}
    if outcome.roster.positive is not None:
        positive = np.arange(len(varying)) == outcome.roster.positive
        means = {name: (name, positive) for name in ("precision", "recall", "f1")}
        ranked &= positive
    means |= {name: (name, ranked) for name in RANKING_METRICS}
    if outcome.judged.head.tagged:
        return means | {"balanced_accuracy": ("balanced_accuracy", varying)}
    return means | {"balanced_accuracy": ("recall", margins.true > 0)}


def class_figures(outcome: Outcome, curves: dict[int, Curve]) -> dict[str, Array]:
    """Return each figure of each class or tag. An area is NaN for a class without a curve."""
    margins = Margins.of(outcome)
    figures = {"precision": margins.precision, "recall": margins.recall, "f1": margins.f1}
    for name in RANKING_METRICS:
        figures[name] = np.full(len(margins.true), np.nan)
        figures[name][list(curves)] = [getattr(curve, name) for curve in curves.values()]
    if outcome.judged.head.tagged:
        figures["balanced_accuracy"] = (margins.recall + margins.of_the_rest(outcome.tally.mass).recall) / 2
    if outcome.judged.head.rejection:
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
    if outcome.judged.head.tagged:
        known = rates[: outcome.judged.n_known].clip(max=1)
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
    if outcome.roster.positive is not None:
        rate = float(rates[outcome.roster.positive])
        found |= {"precision": rate, "f1": 2 * rate / (1 + rate)}
    return found


class Standing(NamedTuple):
    gains: bool
    """The predictions are better than a guess, by enough to matter."""
    surely: bool
    """And by more than chance gives on so many rows."""
    ranks: bool
    """The scores are better than chance, whatever the predictions."""


def standing_of(outcome: Outcome, found: Metrics, baseline: Metrics) -> Standing | None:
    """None if the rows hold only one class, so that nothing could beat a guess."""
    counts, n_rows, tagged = outcome.tally.counts, outcome.tally.n_rows, outcome.judged.head.tagged
    varying = outcome.tally.varying
    if not varying.any():
        return None
    called, sizes = (Margins.of(outcome).predicted / outcome.tally.mass)[varying].clip(max=1), counts[varying]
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
    return Standing(gains, surely, "roc_auc" in found and beats("roc_auc", area))
