"""The figures of the report and of `plan`.

None holds a label: the page names the colours, so any text shows. Classes go by their index, here and in ``y``.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from rpdask.errors import extra
from rpdask.estimators.distance_planning import DistancePlan
from rpdask.estimators.planning import Plan
from rpdask.native.jit import TINY, Array
from rpdask.validation.curves import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#222222", "#bcbd22", "#17becf")
GREY = "#c8ccd2"
MAX_GREY_CURVES = 200  # more only fill the same area
MAX_CELLS = 250  # along a side of the heat map, so that each has a few pixels
_EFFECT_BINS = 30
_MAX_MARKED_ROUNDS = 60  # the markers of more would touch

_MAX_COMPONENTS = 128  # more cost time
_ROWS_PER_COMPONENT = 4  # fewer show separation by chance
_ROUNDING = 1e-5  # of the largest singular value, as float32 scores have it
_TIE_BREAK = 1e-9  # far below any separation, and far above rounding


def fisher_plane(scores: Array, y: Array) -> Array:
    """Return Fisher's first two coordinates of each row, with unit variance over all rows.

    Once the total scatter is white, they are the principal axes of the class means. Only the scores' leading
    components take part: with as many components as rows, any classes would look separate.
    """
    centred = scores.astype(np.float64) - scores.mean(axis=0, dtype=np.float64)
    if not centred.any():
        return np.zeros((len(scores), 2))
    n_components = min(*centred.shape, _MAX_COMPONENTS, max(2, len(scores) // _ROWS_PER_COMPONENT))
    white, singular_values, _ = randomized_svd(centred, n_components, random_state=0)
    kept = singular_values > _ROUNDING * singular_values[0]
    white = white[:, kept]
    spreads = singular_values[kept] / singular_values[0]
    _, classes, counts = np.unique(y, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), len(spreads)))
    np.add.at(sums, classes, white)
    # Fewer than three classes leave an axis open, and the scores' spread then chooses it.
    between = sums.T @ (sums / counts[:, None]) + _TIE_BREAK * np.diag(spreads)
    points = np.sqrt(len(scores)) * white @ np.linalg.eigh(between)[1][:, ::-1][:, :2]
    return np.pad(points, ((0, 0), (0, 2 - points.shape[1])))


def new_figure(**settings: Any) -> "Figure":
    return extra("matplotlib.figure", "plot").Figure(layout="constrained", **settings)


def _panels(n_panels: int, *, height: float, width: float = 9.6) -> tuple["Figure", Any]:
    figure = new_figure(figsize=(width, height))
    panels = figure.subplots(1, n_panels)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _whole_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def heat_map(confusions: sp.coo_array) -> "Figure":
    """Draw each cell as a share of its true class's rows. Past `MAX_CELLS` classes, neighbours share a cell."""
    n_classes = confusions.shape[0]
    side = min(n_classes, MAX_CELLS)
    counts = np.zeros((side, side))
    cells = tuple(indices.astype(np.int64) * side // n_classes for indices in confusions.coords)
    np.add.at(counts, cells, confusions.data)
    shares = np.ma.masked_equal(counts / np.maximum(counts.sum(axis=1, keepdims=True), TINY), 0)
    figure, axes = _panels(1, height=6.0, width=7.2)
    edges = (0.5, n_classes + 0.5, n_classes + 0.5, 0.5)
    least = min(shares.min(), 0.1) / 3  # so that the rarest error is not white
    image = axes.imshow(shares, cmap="Blues", norm="log", vmin=least, vmax=1, extent=edges, interpolation="nearest")
    figure.colorbar(image, label="share of the true class's rows", format=lambda share, _: f"{100 * share:g}%")
    axes.set(xlabel="predicted class (#)", ylabel="true class (#)")
    _whole_ticks(axes.xaxis, axes.yaxis)
    return figure


def roc_and_precision(curves: dict[int, Curve], colours: dict[int, str]) -> "Figure":
    """Draw the curves of the classes that have a colour, over a sample of the others in grey."""
    figure, (roc, precision) = _panels(2, height=4.4)
    others = [index for index in curves if index not in colours]
    step = math.ceil(len(others) / MAX_GREY_CURVES) or 1
    for index in [*others[::step], *(index for index in colours if index in curves)]:
        curve = curves[index]
        style = {"color": colours.get(index, GREY), "linewidth": 1.6 if index in colours else 0.6}
        recall = np.append(0, curve.recall)
        roc.plot(np.append(0, curve.false_positive_rate), recall, **style)
        precision.plot(recall, np.append(curve.precision[0], curve.precision), drawstyle="steps-pre", **style)
    roc.plot([0, 1], [0, 1], ":", color="gray", linewidth=1)
    limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
    roc.set(title="ROC", xlabel="false positive rate", ylabel="recall", **limits)
    precision.set(title="Precision and recall", xlabel="recall", ylabel="precision", **limits)
    return figure


def calibration(predicted: Array, observed: Array) -> "Figure":
    figure, axes = _panels(1, height=4.4, width=4.8)
    top = min(1.02, 1.1 * max(predicted.max(), observed.max()))
    axes.plot([0, top], [0, top], ":", color="gray", linewidth=1)
    axes.plot(predicted, observed, "o-", color=COLOURS[0], markersize=5, clip_on=False)
    axes.set(xlabel="predicted probability", ylabel="share that is true", xlim=(0, top), ylim=(0, top))
    return figure


def scatter(points: Array, y: Array, colours: dict[int, str]) -> "Figure":
    figure, axes = _panels(1, height=5.4)
    axes.scatter(*points[~np.isin(y, list(colours))].T, s=10, color=GREY, linewidths=0)
    for index, colour in colours.items():
        axes.scatter(*points[y == index].T, s=18, color=colour, alpha=0.75, linewidths=0)
    axes.set(xlabel="Fisher's first coordinate", ylabel="Fisher's second coordinate")
    return figure


def histograms(scores: Array, y: Array, colours: dict[int, str], threshold: float) -> "Figure":
    figure, axes = _panels(1, height=3.6)
    threshold = min(threshold, max(scores.max(), 0))
    n_bins = int(np.clip(np.sqrt(len(scores)), 10, 50))
    edges = np.histogram_bin_edges(np.append(scores, threshold), n_bins)
    groups = {GREY: ~np.isin(y, list(colours))} | {colour: y == index for index, colour in colours.items()}
    for colour, rows in groups.items():
        if rows.any():
            shares = np.histogram(scores[rows], edges)[0] / rows.sum()
            axes.stairs(shares, edges, color=colour, alpha=0.3, fill=True)
            axes.stairs(shares, edges, color=colour, linewidth=1.4)
    axes.axvline(threshold, color="gray", linestyle=":")
    axes.set(xlabel="score", ylabel="share of the class's rows")
    return figure


def convergence(history: Sequence[dict[str, Any]], tol: float) -> "Figure":
    figure, (gap, violators) = _panels(2, height=3.4)
    rounds = np.arange(1, len(history) + 1)
    gaps = np.array([entry["duality_gap"] for entry in history])
    style = {"color": COLOURS[0], "marker": "o" if len(history) <= _MAX_MARKED_ROUNDS else "", "markersize": 4}
    gap.plot(rounds, np.maximum(gaps, np.finfo(float).eps), **style)  # a gap of zero has no logarithm
    gap.axhline(tol, color="gray", linestyle=":")
    gap.set(title="Duality gap", yscale="log")
    counts = [entry["n_violators"] for entry in history]
    violators.plot(rounds, counts, clip_on=False, **style)
    violators.set(title="Violators", ylim=(0, 1.05 * max(*counts, 1)))
    for axes in gap, violators:
        axes.set(xlabel="round", xlim=(0.5, len(history) + 0.5))
    _whole_ticks(gap.xaxis, violators.xaxis, violators.yaxis)
    return figure


def plan_figure(plan: Plan | DistancePlan) -> "Figure":
    """Draw the spectrum, beside the error or the distortion at each k."""
    figure = new_figure(figsize=(10, 4))
    spectrum, curve = figure.subplots(1, 2)
    spectrum.bar(range(1, len(plan.top_eigenvalues) + 1), plan.top_eigenvalues)
    title = "Within-class spectrum" if isinstance(plan, Plan) else "Spectrum"
    spectrum.set(xlabel="rank", ylabel="eigenvalue", title=f"{title}: effective rank {plan.effective_rank:.1f}")
    if isinstance(plan, Plan):
        _draw_errors(curve, plan)
    else:
        _draw_distortions(curve, plan)
    curve.axvline(plan.recommended_k, color="gray", linestyle=":", label=f"recommended: k = {plan.recommended_k:,}")
    curve.set_xscale("log", base=2)
    curve.set(xlabel="k", ylim=0)
    curve.legend()
    return figure


def _draw_errors(axes: Any, plan: Plan) -> None:
    widths = [trial.k for trial in plan.trials]
    errors = [trial.error for trial in plan.trials]
    axes.errorbar(widths, errors, [trial.standard_error for trial in plan.trials], marker="o", label="held out")
    axes.plot(widths, [trial.gordon.value for trial in plan.trials], "--", label="bound, by Gordon's inequality")
    axes.set(ylabel="error", title="Compressive FLD")


def _draw_distortions(axes: Any, plan: DistancePlan) -> None:
    widths = [trial.k for trial in plan.trials]
    axes.plot(widths, [trial.most_pairs for trial in plan.trials], "o-", label="95% of pairs")
    axes.plot(widths, [trial.median for trial in plan.trials], "o--", label="median")
    axes.set(ylabel="change of a squared distance", title="Sparse projection")


def _effect_panel() -> tuple["Figure", Any]:
    return _panels(1, height=2.4, width=4.4)


def effect_curves(positions: Array, effects: Array) -> "Figure":
    """Draw a line for each column of ``effects``."""
    figure, axes = _effect_panel()
    axes.axhline(0, color=GREY, linewidth=1)
    for of_class, colour in zip(effects.T, COLOURS, strict=False):
        axes.plot(positions, of_class, ".-", color=colour)
    axes.set_ylabel("effect")
    if positions.dtype.kind == "M":
        figure.autofmt_xdate()
    return figure


def spread_of_effects(effects: Array) -> "Figure":
    figure, axes = _effect_panel()
    axes.hist(effects, _EFFECT_BINS, histtype="step", color=COLOURS[: effects.shape[1]])
    axes.set(xlabel="effect", ylabel="rows")
    return figure
