"""The figures of the report and of `plan`. None holds a label: the page names the colours, so any text shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from rpdask.errors import extra
from rpdask.estimators.distance_planning import DistancePlan
from rpdask.estimators.planning import Plan
from rpdask.native.jit import TINY, Array
from rpdask.validation.curves import Curve

_MOST_AXES, _ROWS_PER_AXIS = 128, 4  # more axes cost time; fewer rows an axis show separation by chance
_ROUNDING = 1e-5  # of the widest spread, as float32 scores have it
_TIE_BREAK = 1e-9  # far below any separation, and far above rounding


def fisher_plane(scores: Array, places: Array) -> Array:
    """Fisher's first two coordinates of each row, with unit variance over all rows.

    Once the total scatter is white, they are the principal axes of the class means. Only the scores' leading
    components take part: with as many axes as rows, any classes would look separate.
    """
    centred = scores.astype(np.float64) - scores.mean(axis=0, dtype=np.float64)
    if not centred.any():
        return np.zeros((len(scores), 2))
    n_axes = min(*centred.shape, _MOST_AXES, max(2, len(scores) // _ROWS_PER_AXIS))
    white, spreads, _ = randomized_svd(centred, n_axes, random_state=0)
    real = spreads > _ROUNDING * spreads[0]
    white, spreads = white[:, real], spreads[real] / spreads[0]
    _, classes, counts = np.unique(places, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), len(spreads)))
    np.add.at(sums, classes, white)
    # Fewer than three classes leave an axis open, and the scores' spread then chooses it.
    between = sums.T @ (sums / counts[:, None]) + _TIE_BREAK * np.diag(spreads)
    points = np.sqrt(len(scores)) * white @ np.linalg.eigh(between)[1][:, ::-1][:, :2]
    return np.pad(points, ((0, 0), (0, 2 - points.shape[1])))


COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#222222", "#bcbd22", "#17becf")
GREY = "#c8ccd2"
MOST_GREY_CURVES, MOST_CELLS = 200, 250


def new_figure(**settings: Any) -> Any:
    return extra("matplotlib.figure", "plot").Figure(layout="constrained", **settings)


def _panels(n: int, height: float, width: float = 9.6) -> tuple[Any, Any]:
    figure = new_figure(figsize=(width, height))
    panels = figure.subplots(1, n)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _whole_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def heat_map(confusions: sp.coo_array) -> Any:
    """Each cell is a share of its true class's rows. Past ``MOST_CELLS`` classes, neighbours share a cell."""
    n = confusions.shape[0]
    counts = np.zeros((side := min(n, MOST_CELLS), side))
    np.add.at(counts, tuple(own.astype(np.int64) * side // n for own in confusions.coords), confusions.data)
    shares = np.ma.masked_equal(counts / np.maximum(counts.sum(axis=1, keepdims=True), TINY), 0)
    figure, axes = _panels(1, 6.0, 7.2)
    edges, least = (0.5, n + 0.5, n + 0.5, 0.5), min(shares.min(), 0.1) / 3  # so that the rarest error is not white
    image = axes.imshow(shares, cmap="Blues", norm="log", vmin=least, vmax=1, extent=edges, interpolation="nearest")
    figure.colorbar(image, label="share of the true class's rows", format=lambda share, _: f"{100 * share:g}%")
    axes.set(xlabel="predicted class (#)", ylabel="true class (#)")
    _whole_ticks(axes.xaxis, axes.yaxis)
    return figure


def curves(own: dict[int, Curve], colours: dict[int, str]) -> Any:
    """Both are by the class's place."""
    figure, (roc, precision) = _panels(2, 4.4)
    others = [place for place in own if place not in colours]
    for place in [*others[:: -(-len(others) // MOST_GREY_CURVES) or 1], *filter(own.__contains__, colours)]:
        curve, style = own[place], {"color": colours.get(place, GREY), "linewidth": 1.6 if place in colours else 0.6}
        recall = np.append(0, curve.recall)
        roc.plot(np.append(0, curve.false_positive_rate), recall, **style)
        precision.plot(recall, np.append(curve.precision[0], curve.precision), drawstyle="steps-pre", **style)
    roc.plot([0, 1], [0, 1], ":", color="gray", linewidth=1)
    limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
    roc.set(title="ROC", xlabel="false positive rate", ylabel="recall", **limits)
    precision.set(title="Precision and recall", xlabel="recall", ylabel="precision", **limits)
    return figure


def calibration(predicted: Array, observed: Array) -> Any:
    figure, axes = _panels(1, 4.4, 4.8)
    top = min(1.02, 1.1 * max(predicted.max(), observed.max()))
    axes.plot([0, top], [0, top], ":", color="gray", linewidth=1)
    axes.plot(predicted, observed, "o-", color=COLOURS[0], markersize=5, clip_on=False)
    axes.set(xlabel="predicted probability", ylabel="share that is true", xlim=(0, top), ylim=(0, top))
    return figure


def scatter(points: Array, places: Array, colours: dict[int, str]) -> Any:
    figure, axes = _panels(1, 5.4)
    axes.scatter(*points[~np.isin(places, list(colours))].T, s=10, color=GREY, linewidths=0)
    for place, colour in colours.items():
        axes.scatter(*points[places == place].T, s=18, color=colour, alpha=0.75, linewidths=0)
    axes.set(xlabel="Fisher's first coordinate", ylabel="Fisher's second coordinate")
    return figure


def histograms(scores: Array, places: Array, colours: dict[int, str], threshold: float) -> Any:
    figure, axes = _panels(1, 3.6)
    edges = np.histogram_bin_edges(
        np.append(scores, threshold := min(threshold, max(scores.max(), 0))), int(np.clip(np.sqrt(len(scores)), 10, 50))
    )
    groups = [(GREY, ~np.isin(places, list(colours))), *((own, places == place) for place, own in colours.items())]
    for colour, rows in (group for group in groups if group[1].any()):
        shares = np.histogram(scores[rows], edges)[0] / rows.sum()
        axes.stairs(shares, edges, color=colour, alpha=0.3, fill=True)
        axes.stairs(shares, edges, color=colour, linewidth=1.4)
    axes.axvline(threshold, color="gray", linestyle=":")
    axes.set(xlabel="score", ylabel="share of the class's rows")
    return figure


def convergence(history: Sequence[dict[str, Any]], tol: float) -> Any:
    figure, (gap, violators) = _panels(2, 3.4)
    rounds, gaps = np.arange(1, len(history) + 1), np.array([own["duality_gap"] for own in history])
    style = {"color": COLOURS[0], "marker": "o" if len(history) <= 60 else "", "markersize": 4}
    gap.plot(rounds, np.maximum(gaps, np.finfo(float).eps), **style)  # a gap of zero has no logarithm
    gap.axhline(tol, color="gray", linestyle=":")
    gap.set(title="Duality gap", yscale="log")
    counts = [own["n_violators"] for own in history]
    violators.plot(rounds, counts, clip_on=False, **style)
    violators.set(title="Violators", ylim=(0, 1.05 * max(*counts, 1)))
    for axes in gap, violators:
        axes.set(xlabel="round", xlim=(0.5, len(history) + 0.5))
    _whole_ticks(gap.xaxis, violators.xaxis, violators.yaxis)
    return figure


def plan_figure(plan: Plan | DistancePlan) -> Any:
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
    widths, errors = [trial.k for trial in plan.trials], [trial.error for trial in plan.trials]
    axes.errorbar(widths, errors, [trial.standard_error for trial in plan.trials], marker="o", label="held out")
    axes.plot(widths, [trial.gordon.value for trial in plan.trials], "--", label="bound, by Gordon's inequality")
    axes.set(ylabel="error", title="Compressive FLD")


def _draw_distortions(axes: Any, plan: DistancePlan) -> None:
    widths = [trial.k for trial in plan.trials]
    axes.plot(widths, [trial.most_pairs for trial in plan.trials], "o-", label="95% of pairs")
    axes.plot(widths, [trial.median for trial in plan.trials], "o--", label="median")
    axes.set(ylabel="change of a squared distance", title="Sparse projection")
