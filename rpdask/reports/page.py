"""The HTML report: what goes into each section of ``page.html.jinja``."""

from base64 import b64encode
from importlib.resources import files
from io import BytesIO
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError, extra
from rpdask.estimators.base import fitted_of
from rpdask.estimators.evaluation import Drawn, Evaluation, beside_guessing, drawn_of, summary_of
from rpdask.estimators.inspection import describe
from rpdask.estimators.pipelines import classifier_of
from rpdask.models.head import Head
from rpdask.native.jit import Array
from rpdask.presenting import amount, interval, readable
from rpdask.reports import figures
from rpdask.reports.figures import fisher_plane
from rpdask.solvers.linear.fit import COLUMNS_AT_ONCE
from rpdask.store.commit import new_file
from rpdask.store.paths import PathLike
from rpdask.validation.curves import chances_at
from rpdask.validation.intervals import along_curve

_RECALLS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


def threshold_rows(head: Head, drawn: Drawn) -> list[dict[str, Any]]:
    """Of two classes, some points of the watched one's curve. Of more, or of tags, each one's point of the best F1."""
    rows, n_known = [], len(head.classes)
    for place, curve in ((place, curve) for place, curve in drawn.curves.items() if drawn.watched in (None, place)):
        best = int(curve.f1.argmax())
        points = [best] if drawn.watched is None else np.union1d(curve.recall.searchsorted(_RECALLS), best).tolist()
        chances = chances_at(head, n_known, place, curve.scores) if head.probabilities else None
        by_score = chances is None or head.tagged or n_known == 2
        called = (curve.hits + curve.alarms) / (curve.hits[-1] + curve.alarms[-1])
        columns = {"score": curve.scores if by_score else None, "probability": chances, "called": called}
        columns |= {"precision": curve.precision, "recall": curve.recall, "f1": curve.f1}
        bounds = {name: along_curve(name, curve, drawn.row_weights[place]).bounds() for name in ("precision", "recall")}
        for point in points:
            intervals = {name: tuple(ends[:, point].tolist()) for name, ends in bounds.items()}
            cells = {name: float(own[point]) for name, own in columns.items() if own is not None}
            rows.append({"place": place, "best": point == best, "cells": cells, "intervals": intervals})
    return rows


# As many classes, pairs, rows of features and coloured curves as a page can show legibly.
_ROWS_IN_VIEW = 20  # of a table that scrolls
_LARGEST_MATRIX, _MOST_CONFUSIONS, _MOST_FEATURE_ROWS, _N_WORST = 16, 15, 200, 6
_TITLES = {
    "called": "share of all rows",
    "f1": "F1",
    "f1_micro": "micro F1",
    "precision_at_k": "precision at K",
    "top_k_accuracy": "top-K accuracy",
    "k": "projected width k",
    "n_features": "features",
    "n_rounds": "rounds",
    "n_support_vectors": "support vectors",
    "roc_auc": "ROC AUC",
}

Section = dict[str, Any]


def check_extras() -> None:
    """Raises if the report's optional dependencies are missing."""
    for module in "jinja2", "matplotlib":
        extra(module, "plot")


def write_report(model: Any, evaluation: Evaluation, path: PathLike, *, overwrite: bool = False) -> None:
    """Write one self-contained page about a model and what `evaluate` found.

    It has the metrics beside those of guessing, the confusions, curves, thresholds, calibration, a view of the scores,
    the solver's rounds and each class's strongest features. It runs no script and loads nothing. It needs the
    ``plot`` extra.
    """
    check_extras()
    if not isinstance(evaluation, Evaluation):
        raise InputError(f"A report needs the result of rpdask.evaluate; got a {type(evaluation).__name__}.")
    known = list(evaluation.per_class)[: len(evaluation.per_class) - len(evaluation.unseen_classes)]
    if not hasattr(classifier := classifier_of(model), "classes_") or classifier.classes_.tolist() != known:
        raise InputError("The evaluation is not of this model: their classes differ. Fit it, and evaluate it again.")
    with new_file(path, overwrite) as draft:
        draft.write_text(_template().render(_sections(model, evaluation, len(known))), encoding="utf-8")


def _template() -> Any:
    jinja2 = extra("jinja2", "plot")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {
        "number": amount,
        "data_uri": _data_uri,
        "heading": lambda key: _TITLES.get(key, key.replace("_", " ")),
        "interval": interval,
        "label": lambda name: readable(str(name)) if str(name).strip() else repr(name),
        "metric": lambda value: "-" if value is None else f"{value:.4f}",
        "readable": lambda value: f"{value:,}" if type(value) is int else readable(value),
    }
    return jinja.from_string(files("rpdask.reports").joinpath("page.html.jinja").read_text(encoding="utf-8"))


def _data_uri(figure: Any) -> str:
    figure.savefig(png := BytesIO(), format="png", dpi=150, metadata={"Software": None})
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"


def _sections(model: Any, evaluation: Evaluation, n_known: int) -> Section:
    facts, classifier = describe(model, with_features=True), classifier_of(model)
    classes = [
        {"name": name, "intervals": evaluation.class_intervals[name], **found}
        for name, found in evaluation.per_class.items()
    ]
    drawn, head, colours = drawn_of(evaluation), fitted_of(classifier).model.required_head, _colours(classes)
    return {
        "kind": type(classifier).__name__,
        "facts": {key: value for key, value in facts.items() if key not in ("classes", "top_features")},
        "evaluation": evaluation,
        "metrics": beside_guessing(summary_of(evaluation)),
        "tagged": head.tagged,
        "classes": classes,
        "n_known": n_known,
        "rows_in_view": _ROWS_IN_VIEW,
        "solved_together": COLUMNS_AT_ONCE,
        "colours": colours,
        "grey": figures.GREY,
        "confusion": None if head.tagged else _confusion(sp.coo_array(evaluation.confusion_matrix)),
        "curves": drawn.curves and _curves(drawn.curves, colours),
        "watched": drawn.watched,
        "thresholds": threshold_rows(head, drawn),
        "calibration": drawn.reliability and figures.calibration(*drawn.reliability),
        "scores": drawn.sample and _scores(*drawn.sample, colours, head.thresholds),
        "solver": _solver(classifier),
        "features": _features(facts.get("top_features", {}), evaluation),
    }


def _colours(classes: list[Section]) -> dict[int, str]:
    """By place: for all classes in the data, or else for those with the lowest average precision."""
    places = [place for place, own in enumerate(classes) if own["n_rows"]]
    if len(places) > len(figures.COLOURS):
        ranked = [place for place in places if classes[place]["average_precision"] is not None]
        places = sorted(ranked, key=lambda place: classes[place]["average_precision"])[:_N_WORST]
    return dict(zip(places, figures.COLOURS, strict=False))


def _confusion(cells: sp.coo_array) -> Section:
    masses = cells.sum(axis=1).tolist()
    if cells.shape[0] <= _LARGEST_MATRIX:
        return {"matrix": cells.toarray().tolist(), "masses": masses}
    cells = cells.tocsr()[:, : cells.shape[0]].tocoo()  # the table of classes has the unassigned
    errors = np.flatnonzero((cells.row != cells.col) & (cells.data > 0))
    errors = errors[np.argsort(-cells.data[errors], kind="stable")[:_MOST_CONFUSIONS]]
    commonest = list(zip(*(own[errors].tolist() for own in (*cells.coords, cells.data)), strict=True))
    pooled = cells.shape[0] > figures.MOST_CELLS
    return {
        "matrix": None,
        "figure": figures.heat_map(cells),
        "pooled": pooled,
        "commonest": commonest,
        "masses": masses,
    }


def _curves(curves: dict[int, Any], colours: dict[int, str]) -> Section:
    n_others = len(curves.keys() - colours.keys())
    return {
        "figure": figures.curves(curves, colours),
        "places": [place for place in colours if place in curves],
        "n_others": n_others,
        "thinned": n_others > figures.MOST_GREY_CURVES,
    }


def _scores(scores: Array, places: Array, colours: dict[int, str], thresholds: Array | None) -> Section | None:
    if not (finite := np.isfinite(scores).all(axis=1)).any():
        return None
    scores, places, single = scores[finite], places[finite], scores.shape[1] == 1
    if single:
        figure = figures.histograms(scores[:, 0], places, colours, 0.0 if thresholds is None else thresholds[0])
    else:
        figure = figures.scatter(fisher_plane(scores, places), places, colours)
    drawn = set(places.tolist())
    return {
        "figure": figure,
        "single": single,
        "n_rows": len(places),
        "places": [place for place in colours if place in drawn],
        "n_others": len(drawn - colours.keys()),
    }


def _solver(classifier: Any) -> Section | None:
    if (history := getattr(classifier, "history_", None)) is None:
        return None
    return {
        "converged": classifier.converged_,
        "gap": classifier.duality_gap_,
        "tol": classifier.tol,
        "n_rounds": len(history),
        "figure": figures.convergence(history, classifier.tol) if history else None,
    }


def _features(top: dict[Any, Any], evaluation: Evaluation) -> Section:
    """Of very many classes, only the largest."""
    largest = set(sorted(top, key=lambda name: -evaluation.per_class[name]["n_rows"])[:_MOST_FEATURE_ROWS])
    return {"rows": [(name, own) for name, own in top.items() if name in largest], "cut": len(largest) < len(top)}
