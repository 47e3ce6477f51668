"""From a tally to scikit-learn's metrics, and to those of always guessing the base rates."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from rpdask.algorithms.scoring.curves import Curve
from rpdask.algorithms.scoring.trials import Outcome
from rpdask.native.jit import TINY, Array

Metrics = dict[str, Any]
_LEAST_GAIN = 0.02  # of the way from a guess to the nearer of 0 and 1: less is of no use, however sure
_STANDARD_ERRORS = 2


class Margins(NamedTuple):
    """For each class or tag, the weight of the rows that rightly get it, that have it, and that get it."""

    correct: Array
    true: Array
    predicted: Array

    @classmethod
    def of(cls, outcome: Outcome) -> "Margins":
        cells = outcome.tally.confusions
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

    def cells(self, mass: float) -> Array:
        """For each tag, a confusion matrix of its own."""
        misses, alarms = self.true - self.correct, self.predicted - self.correct
        return np.column_stack([mass - self.true - alarms, alarms, misses, self.correct]).reshape(-1, 2, 2)


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _ranked(outcome: Outcome, curves: dict[int, Curve]) -> list[int]:
    """The classes over which the areas are averaged."""
    binary = outcome.judged.n_known == 2 and not outcome.judged.head.tagged
    return [place for place in curves if place == 1 or not binary]


def _recalls(outcome: Outcome, margins: Margins) -> Array:
    """Of the classes in the rows; for a tag, of the rows with it and of those without."""
    if not outcome.judged.head.tagged:
        return margins.recall[margins.true > 0]
    cells = margins.cells(outcome.tally.sums.mass)[(outcome.counts > 0) & (outcome.counts < outcome.n_rows)]
    return (cells.diagonal(axis1=1, axis2=2) / np.maximum(cells.sum(axis=2), TINY)).ravel()


def metrics_of(outcome: Outcome, curves: dict[int, Curve], top: int | None) -> Metrics:
    margins, sums, head = Margins.of(outcome), outcome.tally.sums, outcome.judged.head
    ranked = [curves[place] for place in _ranked(outcome, curves)]
    return {
        "accuracy": float(sums.right / sums.mass),
        "balanced_accuracy": _mean(_recalls(outcome, margins)),
        "f1": _mean(margins.f1[margins.true + margins.predicted > 0]),
        "f1_micro": float(2 * margins.correct.sum() / max((margins.true + margins.predicted).sum(), TINY)),
        "roc_auc": _mean([curve.roc_auc for curve in ranked]),
        "average_precision": _mean([curve.average_precision for curve in ranked]),
        "log_loss": float(sums.log_loss / sums.mass) if head.probabilities else None,
        "top_k_accuracy": float(sums.found_in_top / sums.mass) if top else None,
        "precision_at_k": float(sums.hits_in_top / sums.mass / top) if top else None,
    }


def baseline_of(outcome: Outcome, curves: dict[int, Curve], top: int | None) -> Metrics:
    """Every row gets the commonest class, or the tags that suit the metric best; and the rates as probabilities.

    What tags score in `accuracy` and `top_k_accuracy` depends on how they occur together, and is left out.
    """
    rates, tagged = Margins.of(outcome).true / outcome.tally.sums.mass, outcome.judged.head.tagged
    falling, ranked = np.sort(rates[rates > 0])[::-1].clip(max=1), _ranked(outcome, curves)
    in_top = float(falling[:top].sum()) if top else None
    found = {
        "roc_auc": 0.5 if ranked else None,
        "average_precision": _mean(rates[ranked]),
        "top_k_accuracy": None if tagged else in_top,
        "precision_at_k": top and in_top and in_top / top,
    }
    if not tagged:
        best, n_classes = float(falling[0]), len(falling)
        found |= {"accuracy": best, "balanced_accuracy": 1 / n_classes, "f1": 2 * best / (1 + best) / n_classes}
        return found | {"f1_micro": best, "log_loss": float(entr(falling).sum())}
    known = rates[: outcome.judged.n_known].clip(max=1)
    micro = 2 * np.cumsum(falling) / (falling.sum() + 1 + np.arange(len(falling)))
    found |= {"accuracy": None, "balanced_accuracy": 0.5, "f1": _mean(2 * falling / (1 + falling))}
    return found | {"f1_micro": float(micro.max(initial=0)), "log_loss": _mean(entr(known) + entr(1 - known))}


class Standing(NamedTuple):
    gains: bool
    """The predictions are better than a guess, by enough to matter."""
    surely: bool
    """And by more than chance gives on so many rows."""
    ranks: bool
    """The scores are better than chance, whatever the predictions."""


def standing_of(outcome: Outcome, found: Metrics, baseline: Metrics) -> Standing | None:
    """None if the rows hold only one class, so that nothing could beat a guess."""
    counts, n_rows, tagged = outcome.counts, outcome.n_rows, outcome.judged.head.tagged
    if not (varying := (counts > 0) & (counts < n_rows)).any():
        return None
    called, sizes = (Margins.of(outcome).predicted / outcome.tally.sums.mass)[varying].clip(max=1), counts[varying]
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
    return Standing(gains, surely, found["roc_auc"] is not None and beats("roc_auc", area))
