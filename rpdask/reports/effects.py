"""The report's section on the input's columns: which matter, how, and in which pairs."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.dataset import Dataset
from rpdask.encoding.columns import HIDDEN_LEVEL, Column, Date, Number, OneHot
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.reasons import SampledEffects
from rpdask.native.jit import TINY, Array
from rpdask.native.products import group_means
from rpdask.reports import figures
from rpdask.transforms.bins.fields import Codes, as_sparse

_LISTED_COLUMNS = 30
_PLOTTED_COLUMNS = 8
_STRONG_SHARE = 0.02
_LISTED_PAIRS = 8
_MOST_LEVELS = 12  # of a column: its commonest
_MOST_POINTS = 24  # of a curve
_LEAST_ROWS = 5  # behind a level or a point, so that none shows a single row's value
_SMOOTH = 0.5  # the share of an effect's variance that a curve must hold, or else a column of codes is shown as levels

Section = dict[str, Any]


def effects_section(model: Any, rows: Rows | None, shown_classes: list[int]) -> Section | None:
    """There is none without a table's rows, or if the model mixes all columns."""
    if not rows:
        return None
    try:
        sample = SampledEffects(model, Dataset(rows))
    except InputError:
        return None
    whole = sample.effects.model
    columns = sample.effects.columns
    listed = np.argsort(-sample.shares, kind="stable")[:_LISTED_COLUMNS]
    is_single = whole.required_head.scores.width == 1
    classes = [1] if is_single else shown_classes
    of_classes = [sample.on_scores(np.full(len(sample.leading), 0 if is_single else index)) for index in classes]
    by_first = {column.first: column for column in whole.schema.columns if column.width}
    plots = []
    for index in listed[sample.shares[listed] >= _STRONG_SHARE][:_PLOTTED_COLUMNS].tolist():
        effects = sp.hstack([of_class[:, [index]] for of_class in of_classes]).toarray()
        plots.append(_plot(sample, by_first[columns.first_feature(index)], effects))
    pairs = list(sample.strongest_pairs().items())[:_LISTED_PAIRS]
    return {
        "n_rows": len(sample.leading),
        "shares": list(zip(columns.names_of(listed), sample.shares[listed].tolist(), strict=True)),
        "n_unlisted": columns.count - len(listed),
        "classes": classes,
        "plots": plots,
        "pairs": [(*columns.names_of(np.array(pair)), strength) for pair, strength in pairs],
    }


def _plot(sample: SampledEffects, column: Column, effects: Array) -> Section:
    """``effects`` has a column for each class that is shown."""
    plot: Section = {"name": column.name, "levels": [], "figure": None, "is_spread": False}
    cells = as_sparse(sample.X)[:, column.features]
    if isinstance(column, OneHot):
        levels = [level if level != HIDDEN_LEVEL else "(rare)" for level in column.levels]
        codes = (cells @ np.arange(1, column.width + 1)).astype(int)
        plot["levels"] = _levels(np.array(["(missing or new)", *levels])[codes], effects)
    elif isinstance(column, Number):
        values = cells.toarray()[:, 0].astype(float)
        is_missing = (values.astype(np.float32) == np.float32(column.fill)) & (values != np.rint(values))
        plot["levels"] = _levels(np.full(is_missing.sum(), "(missing)"), effects[is_missing])
        if not is_missing.all():
            _add_numbers(plot, sample, column, values[~is_missing], effects[~is_missing])
    if not (plot["levels"] or plot["figure"]):
        plot |= {"figure": figures.spread_of_effects(effects), "is_spread": True}
    plot["largest"] = max([TINY, *(abs(effect) for _, _, of_classes in plot["levels"] for effect in of_classes)])
    return plot


def _add_numbers(plot: Section, sample: SampledEffects, column: Number, values: Array, effects: Array) -> None:
    n_points = int(np.clip(len(values) // (2 * _LEAST_ROWS), 1, _MOST_POINTS))
    edges = np.quantile(values, np.arange(1, n_points) / n_points, method="lower")
    _, groups, counts = np.unique(np.searchsorted(edges, values), return_inverse=True, return_counts=True)
    means = group_means(np.column_stack([values, effects]), groups, np.ones(len(groups)), counts.astype(float))
    is_smooth = (effects - means[groups, 1:]).var(axis=0).sum() < _SMOOTH * effects.var(axis=0).sum()
    fields = sample.effects.bins.fields if sample.effects.bins else ()
    are_codes = not is_smooth and any(isinstance(field, Codes) and field.feature == column.first for field in fields)
    is_date = isinstance(column, Date)
    if not is_date and (are_codes or len(np.unique(values)) <= _MOST_LEVELS):
        plot["levels"] = _levels(values, effects) + plot["levels"]
    elif len(means := means[counts >= _LEAST_ROWS]) > 1:
        positions = (means[:, 0] * 86_400).astype("datetime64[s]") if is_date else means[:, 0]
        plot["figure"] = figures.effect_curves(positions, means[:, 1:])


def _levels(values: Array, effects: Array) -> list[tuple[str, int, list[float]]]:
    """Return the commonest values in their own order, each with its rows and its mean effects."""
    levels, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    names = levels if levels.dtype.kind == "U" else [np.format_float_positional(level, 6, trim="-") for level in levels]
    return [
        (str(names[index]), int(counts[index]), effects[groups == index].mean(axis=0).tolist())
        for index in commonest[counts[commonest] >= _LEAST_ROWS]
    ]
