"""95% confidence intervals of the metrics.

Rows are taken to be drawn independently, each with its weight. A figure's variance comes from the delta method. For
a figure between 0 and 1 it is turned into the number of rows at which a plain proportion would be as precise, and the
interval is Clopper and Pearson's for so many rows (Korn and Graubard, 1998). So an unweighted proportion gets exactly
their interval. A mean over classes combines the classes' intervals by squaring and adding (Zou and Donner, 2008).

Where rows come in groups, the interval also covers that of a jackknife over the groups.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rpdask.models.head import UNASSIGNED
from rpdask.native.jit import TINY, Array
from rpdask.validation.curves import Curve
from rpdask.validation.metrics import (
    RANKING_METRICS,
    Margins,
    Outcome,
    class_figures,
    means_of,
    metrics_of,
    ratios_of,
    without_each,
)
from rpdask.validation.tallies import Measure

TAIL = 0.025  # on each side
_NORMAL_QUANTILE = -special.ndtri(TAIL)
# Each fold's rows train the other folds' models, so the folds' errors go together (Bates, Hastie and Tibshirani, 2024).
# That multiplies the variance by 1 for a model that hardly depends on its rows, and by 2 for one of pure noise.
CROSS_VALIDATION_EFFECT = 1.6
_ROC_ROWS = 3  # under chance, Mann and Whitney's statistic is as precise as a proportion of 3 / (1/m + 1/n) rows


class Sampling(NamedTuple):
    """How the rows of an outcome depend on each other."""

    design_effect: float = 1.0
    """The factor on every variance."""
    groups: Sequence[Outcome] | None = None
    """If the rows come in groups: the outcomes of some sets of whole groups, which add up to all rows."""


class Estimate(NamedTuple):
    """A figure between 0 and 1, or an array of them."""

    value: Any
    variance: Any
    step: Any
    """How far one more row could move it. That is all that tells its precision where no row has moved it yet."""

    def bounds(self, design_effect: float = 1.0, tail: float = TAIL) -> Array:
        """Return the lower bounds, and then the upper ones."""
        value = np.clip(self.value, 0, 1)
        step = np.clip(self.step, TINY, 1)
        n_rows = (value * (1 - value) + step) / np.maximum(self.variance + step**2, TINY) / design_effect
        hits = np.maximum(value * n_rows, TINY)
        misses = np.maximum((1 - value) * n_rows, TINY)
        lower = np.minimum(special.betaincinv(hits, misses + 1, tail), value)
        upper = np.maximum(special.betaincinv(hits + 1, misses, 1 - tail), value)
        return np.array([np.where(value == 0, 0, lower), np.where(value == 1, 1, upper)])


def share(part: Array, whole: Array, part_squares: Array, whole_squares: Array, typical_weight: Any) -> Estimate:
    """Estimate a share of some rows' weight. The squares are sums of the squares of the same rows' weights."""
    seen = whole > 0
    whole = np.where(seen, whole, 1)
    value = part / whole
    variance = (part_squares * (1 - value) ** 2 + (whole_squares - part_squares) * value**2) / whole**2
    return Estimate(value, variance, np.where(seen, typical_weight / whole, 1))


def typical_weights(outcome: Outcome) -> tuple[Array, Array]:
    """Return for each class the weight of a typical row of it, and of the rest. Heavy rows count for more."""
    tally = outcome.tally
    masses = Margins.of(outcome).true
    squares = Margins.of(outcome, squared=True).true
    all_squares = tally.products[Measure.ONE, Measure.ONE]
    overall = np.full(len(masses), all_squares / tally.mass)
    inside = np.divide(squares, masses, out=overall.copy(), where=tally.counts > 0)
    outside = np.divide(all_squares - squares, tally.mass - masses, out=overall, where=tally.counts < tally.n_rows)
    return inside, outside


class RowWeights(NamedTuple):
    """What a typical row adds to a curve's counts."""

    positive: float
    negative: float


def row_weights_of(outcome: Outcome, curves: dict[int, Curve]) -> dict[int, RowWeights]:
    """Return them for each curve, by its class's index."""
    masses = Margins.of(outcome).true
    inside, outside = typical_weights(outcome)
    scales = {index: curve.hits[-1] / masses[index] for index, curve in curves.items()}
    return {index: RowWeights(inside[index] * scale, outside[index] * scale) for index, scale in scales.items()}


def along_curve(metric: str, curve: Curve, row: RowWeights, doubt: float = 0.0) -> Estimate:
    """Estimate the precision or the recall at each point. ``doubt`` is the share by which counts may be too good."""
    if metric == "precision":
        right = (1 - doubt) * curve.hits
        wrong = (1 + doubt) * curve.alarms
        wrong_row = row.negative
    else:
        right = curve.hits
        wrong = (1 + doubt) * (curve.hits[-1] - curve.hits)
        wrong_row = row.positive
    squares = right * row.positive
    return share(right, right + wrong, squares, squares + wrong * wrong_row, max(row.positive, wrong_row))


def _class_estimates(outcome: Outcome, curves: dict[int, Curve], figures: dict[str, Array]) -> dict[str, Estimate]:
    tally = outcome.tally
    margins = Margins.of(outcome)
    squares = Margins.of(outcome, squared=True)
    inside, outside = typical_weights(outcome)
    heavier = np.maximum(inside, outside)
    f1 = margins.f1
    n_labels = np.where(margins.true + margins.predicted > 0, margins.true + margins.predicted, heavier)
    wrong_squares = squares.true + squares.predicted - 2 * squares.correct
    f1_variance = (4 * squares.correct * (1 - f1) ** 2 + wrong_squares * f1**2) / n_labels**2
    estimates = {
        "precision": share(margins.correct, margins.predicted, squares.correct, squares.predicted, heavier),
        "recall": share(margins.correct, margins.true, squares.correct, squares.true, inside),
        "f1": Estimate(f1, f1_variance, (2 - f1) * heavier / n_labels),
    }
    for name in RANKING_METRICS:
        estimates[name] = _area_estimate(name, figures[name], outcome, curves)
    if outcome.model.head.tagged:
        rest = margins.of_the_rest(tally.mass)
        rest_squares = squares.of_the_rest(tally.products[Measure.ONE, Measure.ONE])
        specificity = share(rest.correct, rest.true, rest_squares.correct, rest_squares.true, outside)
        variance = (estimates["recall"].variance + specificity.variance) / 4
        step = np.maximum(estimates["recall"].step, specificity.step) / 2
        estimates["balanced_accuracy"] = Estimate(figures["balanced_accuracy"], variance, step)
    if outcome.model.head.rejection:
        rejected_squares = tally.squared_confusions[:, [-1]].toarray()[:, 0]
        estimates[UNASSIGNED] = share(
            figures[UNASSIGNED] * margins.true, margins.true, rejected_squares, squares.true, inside
        )
    return estimates


def _area_estimate(name: str, values: Array, outcome: Outcome, curves: dict[int, Curve]) -> Estimate:
    row_weights = row_weights_of(outcome, curves)
    variances = np.zeros(len(values))
    steps = np.ones(len(values))
    for index, curve in curves.items():
        positive_row, negative_row = row_weights[index]
        of_hits, of_alarms = curve.influences(name)
        variances[index] = positive_row * (np.diff(curve.hits, prepend=0) * of_hits**2).sum()
        variances[index] += negative_row * (np.diff(curve.alarms, prepend=0) * of_alarms**2).sum()
        if name == "roc_auc":
            steps[index] = (positive_row / curve.hits[-1] + negative_row / curve.alarms[-1]) / _ROC_ROWS
        else:
            steps[index] = max(positive_row, negative_row) / curve.hits[-1]
    return Estimate(values, variances, steps)


def _ratio_estimate(outcome: Outcome, above: Measure, below: Measure, divisor: int = 1) -> Estimate:
    sums = outcome.tally.sums
    products = outcome.tally.products
    if not sums[below]:
        return Estimate(0.0, 0.0, 1.0)
    ratio = sums[above] / sums[below]
    spread = products[above, above] - 2 * ratio * products[above, below] + ratio**2 * products[below, below]
    variance = max(spread, 0) / (sums[below] * divisor) ** 2
    return Estimate(ratio / divisor, variance, products[below, below] / sums[below] ** 2)


def _loss_bounds(loss: Estimate, design_effect: float, n_terms: int) -> Array:
    """Return a gamma interval whose upper end allows for one bad row that was not met (Fay and Feuer, 1997).

    A row's loss is the mean of ``n_terms``. What has not happened in n rows may have a probability of 1 / n.
    """
    unmet = loss.step * np.log1p(1 / loss.step) / n_terms / 2
    means = np.maximum([loss.value, loss.value + unmet], TINY)
    variances = design_effect * np.maximum([loss.variance, loss.variance + unmet**2], unmet**2)
    return special.gammaincinv(means**2 / variances + TINY, [TAIL, 1 - TAIL]) * variances / means


def _overlap(outcome: Outcome, f1: Estimate) -> float:
    """Return the factor on the variance of a mean over classes that comes from errors which they share."""
    margins = Margins.of(outcome)
    tally = outcome.tally
    if outcome.model.head.tagged:  # by how much the errors cluster in rows
        errors = np.zeros(len(Measure))
        errors[[Measure.LABELS, Measure.AGREEING_LABELS]] = 1, -1
        errors[Measure.ONE] = -(errors @ tally.sums) / tally.mass
        rates = (margins.true + margins.predicted - 2 * margins.correct) / tally.mass
        if_independent = tally.products[Measure.ONE, Measure.ONE] * (rates * (1 - rates)).sum()
        return max(1.0, float(errors @ tally.products @ errors) / max(if_independent, TINY))
    cells = tally.squared_confusions[:, :-1].tocoo()
    wrong = cells.row != cells.col
    n_labels = margins.true + margins.predicted
    costs = np.divide(f1.value, n_labels, out=np.zeros(len(n_labels)), where=n_labels > 0)
    covariance = (cells.data * costs[cells.row] * costs[cells.col])[wrong].sum()
    return 1 + 2 * covariance / max(f1.variance.sum(), TINY)


def _bounds_of_mean(estimate: Estimate, bounds: Array, counted: Array, overlap: float) -> Array:
    if np.count_nonzero(counted) == 1:
        return bounds[:, counted][:, 0]
    values = estimate.value[counted]
    least = _NORMAL_QUANTILE * np.minimum(estimate.step[counted], 1) / 2  # a class of one row shows no variance
    reaches = np.maximum(np.abs(bounds[:, counted] - values), least)
    reach = np.sqrt(overlap * np.square(reaches).sum(axis=1)) / len(values)
    return np.clip(values.mean() + reach * [-1, 1], 0, 1)


def jackknife_variance(replicates: Array, tail: float = TAIL) -> Array:
    """Return the variance from a figure's values without each group, enlarged as Student's t is over the normal."""
    n_groups = len(replicates)
    enlargement = special.stdtrit(n_groups - 1, tail) / special.ndtri(tail)
    return (n_groups - 1) * replicates.var(axis=0) * enlargement**2


def _widened(name: str, bounds: Array, value: Any, replicates: list[Any], design_effect: float) -> Array:
    """Return bounds that also cover those of the jackknife. One group tells nothing of others."""
    variance = design_effect * jackknife_variance(np.array(replicates)) if replicates else np.nan
    if name == "log_loss":
        with np.errstate(over="ignore"):
            between = value * np.exp(np.array([-1, 1]) * _NORMAL_QUANTILE * np.sqrt(variance) / max(value, TINY))
        widest = np.inf
    else:
        between = Estimate(value, variance, 0.0).bounds()
        between = np.where(variance == 0, bounds, between)
        widest = 1
    lower = np.minimum(bounds[0], np.nan_to_num(between[0], nan=0))
    upper = np.maximum(bounds[1], np.nan_to_num(between[1], nan=widest, posinf=np.inf))
    return np.array([lower, upper])


class Intervals(NamedTuple):
    overall: dict[str, Array]
    of_classes: dict[str, Array]
    """For each figure, a line of lower bounds and one of upper bounds."""


def intervals_of(
    outcome: Outcome, curves: dict[int, Curve], figures: dict[str, Array], top: int | None, sampling: Sampling
) -> Intervals:
    """Return the intervals of the outcome's metrics, and of the ``figures`` of its classes."""
    effect = sampling.design_effect
    estimates = _class_estimates(outcome, curves, figures)
    of_classes = {name: estimate.bounds(effect) for name, estimate in estimates.items()}
    overall = {}
    for name, ratio in ratios_of(outcome, top).items():
        estimate = _ratio_estimate(outcome, *ratio)
        n_terms = outcome.model.n_known if outcome.model.head.tagged else 1
        overall[name] = _loss_bounds(estimate, effect, n_terms) if name == "log_loss" else estimate.bounds(effect)
    overlap = _overlap(outcome, estimates["f1"])
    for name, (figure, counted) in means_of(outcome).items():
        if counted.any():
            of_this_mean = 1.0 if figure == "recall" else overlap  # each row counts in one recall
            overall[name] = _bounds_of_mean(estimates[figure], of_classes[figure], counted, of_this_mean)
    if sampling.groups is None:
        return Intervals(overall, of_classes)

    rests = list(without_each(sampling.groups)) if len(sampling.groups) > 1 else []
    rest_figures = [class_figures(rest, rest.curves()) for rest in rests]
    rest_metrics = [metrics_of(rest, found, top) for rest, found in zip(rests, rest_figures, strict=True)]
    for name, value in metrics_of(outcome, figures, top).items():
        replicates = [found.get(name, np.nan) for found in rest_metrics]
        overall[name] = _widened(name, overall[name], value, replicates, effect)
    for name, values in figures.items():
        of_classes[name] = _widened(name, of_classes[name], values, [found[name] for found in rest_figures], effect)
    return Intervals(overall, of_classes)
