"""The HTML report: what goes into each section of ``page.html.jinja``."""

from base64 import b64encode
from importlib.resources import files
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError, extra
from rpdask.estimators.base import fitted_of
from rpdask.estimators.evaluation import Drawn, Evaluation, beside_guessing, drawn_of, summary_of
from rpdask.estimators.inspection import describe
from rpdask.estimators.pipelines import classifier_of
from rpdask.models.head import Head
from rpdask.native.jit import Array
from rpdask.presenting import amount, html_message, interval, readable
from rpdask.reports import figures
from rpdask.reports.effects import effects_section
from rpdask.solvers.linear.fit import COLUMNS_AT_ONCE
from rpdask.store.commit import new_file
from rpdask.store.paths import PathLike
from rpdask.validation.curves import Curve, chances_at
from rpdask.validation.intervals import along_curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# As much as a page can show legibly.
_ROWS_IN_VIEW = 20  # of a table that scrolls
_MAX_MATRIX_CLASSES = 16  # more are drawn as a heat map
_MAX_CONFUSIONS = 15  # pairs of classes, listed below that
_MAX_FEATURE_ROWS = 200  # classes whose strongest features are listed
_N_WORST = 6  # classes in colour, where there are too many for all to have one
_RECALLS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)  # of the thresholds that are listed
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
    """Raise if the report's optional dependencies are missing."""
    for module in "jinja2", "matplotlib":
        extra(module, "plot")


def write_report(model: Any, evaluation: Evaluation, path: PathLike, *, overwrite: bool = False) -> None:
    """Write one self-contained page about a model and what `evaluate` found.

    It has the metrics beside those of guessing, the confusions, curves, thresholds, calibration, a view of the scores,
    the solver's rounds, each class's strongest features, and for a table the effects of its columns. It runs no script
    and loads nothing. It needs the ``plot`` extra.
    """
    check_extras()
    if not isinstance(evaluation, Evaluation):
        raise InputError(f"A report needs the result of rpdask.evaluate; got a {type(evaluation).__name__}.")
    known = list(evaluation.per_class)[: len(evaluation.per_class) - len(evaluation.unseen_classes)]
    classifier = classifier_of(model)
    if not hasattr(classifier, "classes_") or classifier.classes_.tolist() != known:
        raise InputError("The evaluation is not of this model: their classes differ. Fit it, and evaluate it again.")
    with new_file(path, overwrite) as staging:
        staging.write_text(_render(_sections(model, evaluation, len(known))), encoding="utf-8")


def _render(sections: Section) -> str:
    jinja2 = extra("jinja2", "plot")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {
        "number": amount,
        "data_uri": _data_uri,
        "heading": lambda key: _TITLES.get(key, key.replace("_", " ")),
        "html_message": html_message,
        "interval": interval,
        "label": lambda name: readable(str(name)) if str(name).strip() else repr(name),
        "metric": lambda value: "-" if value is None else f"{value:.4f}",
        "readable": lambda value: f"{value:,}" if type(value) is int else readable(value),
    }
    template = files("rpdask.reports").joinpath("page.html.jinja").read_text(encoding="utf-8")
    return jinja.from_string(template).render(sections)


def _data_uri(figure: "Figure") -> str:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"


def _sections(model: Any, evaluation: Evaluation, n_known: int) -> Section:
    facts = describe(model, with_features=True)
    classifier = classifier_of(model)
    head = fitted_of(classifier).model.required_head
    drawn = drawn_of(evaluation)
    intervals = evaluation.class_intervals
    classes = [
        {"name": name, "intervals": intervals[name], **metrics} for name, metrics in evaluation.per_class.items()
    ]
    colours = _colours(classes)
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
        "positive": drawn.watched,
        "thresholds": _thresholds(head, drawn),
        "calibration": drawn.reliability and figures.calibration(*drawn.reliability),
        "scores": drawn.sample and _scores(*drawn.sample, colours, head.thresholds),
        "solver": _solver(classifier),
        "effects": effects_section(model, drawn.rows, [index for index in colours if index < n_known]),
        "features": _features(facts.get("top_features", {}), evaluation),
    }


def _colours(classes: list[Section]) -> dict[int, str]:
    """Return a colour by index for each class in the data, or else for those with the lowest average precision."""
    indices = [index for index, metrics in enumerate(classes) if metrics["n_rows"]]
    if len(indices) > len(figures.COLOURS):
        ranked = [index for index in indices if classes[index]["average_precision"] is not None]
        indices = sorted(ranked, key=lambda index: classes[index]["average_precision"])[:_N_WORST]
    return dict(zip(indices, figures.COLOURS, strict=False))


def _confusion(cells: sp.coo_array) -> Section:
    totals = cells.sum(axis=1).tolist()
    n_classes = cells.shape[0]
    if n_classes <= _MAX_MATRIX_CLASSES:
        return {"matrix": cells.toarray().tolist(), "totals": totals}
    cells = cells.tocsr()[:, :n_classes].tocoo()  # the table of classes has the unassigned
    errors = np.flatnonzero((cells.row != cells.col) & (cells.data > 0))
    errors = errors[np.argsort(-cells.data[errors], kind="stable")[:_MAX_CONFUSIONS]]
    return {
        "matrix": None,
        "figure": figures.heat_map(cells),
        "pooled": n_classes > figures.MAX_CELLS,
        "commonest": [(int(cells.row[i]), int(cells.col[i]), cells.data[i].item()) for i in errors],
        "totals": totals,
    }


def _curves(curves: dict[int, Curve], colours: dict[int, str]) -> Section:
    n_others = len(curves.keys() - colours.keys())
    return {
        "figure": figures.roc_and_precision(curves, colours),
        "coloured": [index for index in colours if index in curves],
        "n_others": n_others,
        "thinned": n_others > figures.MAX_GREY_CURVES,
    }


def _thresholds(head: Head, drawn: Drawn) -> list[Section]:
    """Return some points of the positive class's curve. Of more than two classes, or of tags, each one's best F1."""
    rows = []
    n_known = len(head.classes)
    for index, curve in drawn.curves.items():
        if drawn.watched not in (None, index):
            continue
        best = int(curve.f1.argmax())
        points = [best] if drawn.watched is None else np.union1d(curve.recall.searchsorted(_RECALLS), best).tolist()
        probabilities = chances_at(head, n_known, index, curve.scores) if head.probabilities else None
        columns = {
            "score": curve.scores if probabilities is None or head.tagged or n_known == 2 else None,
            "probability": probabilities,
            "called": (curve.hits + curve.alarms) / (curve.hits[-1] + curve.alarms[-1]),
            "precision": curve.precision,
            "recall": curve.recall,
            "f1": curve.f1,
        }
        bounds = {name: along_curve(name, curve, drawn.row_weights[index]).bounds() for name in ("precision", "recall")}
        for point in points:
            intervals = {name: tuple(ends[:, point].tolist()) for name, ends in bounds.items()}
            cells = {name: float(column[point]) for name, column in columns.items() if column is not None}
            rows.append({"index": index, "best": point == best, "cells": cells, "intervals": intervals})
    return rows


def _scores(scores: Array, y: Array, colours: dict[int, str], thresholds: Array | None) -> Section | None:
    finite = np.isfinite(scores).all(axis=1)
    if not finite.any():
        return None
    scores, y = scores[finite], y[finite]
    single = scores.shape[1] == 1
    if single:
        figure = figures.histograms(scores[:, 0], y, colours, 0.0 if thresholds is None else thresholds[0])
    else:
        figure = figures.scatter(figures.fisher_plane(scores, y), y, colours)
    present = set(y.tolist())
    return {
        "figure": figure,
        "single": single,
        "n_rows": len(y),
        "coloured": [index for index in colours if index in present],
        "n_others": len(present - colours.keys()),
    }


def _solver(classifier: Any) -> Section | None:
    history = getattr(classifier, "history_", None)
    if history is None:
        return None
    tol = classifier.choices_["tol"] if hasattr(classifier, "choices_") else classifier.tol
    return {
        "converged": classifier.converged_,
        "gap": classifier.duality_gap_,
        "tol": tol,
        "n_rounds": len(history),
        "figure": figures.convergence(history, tol) if history else None,
    }


def _features(top_features: dict[Any, list[tuple[str, float]]], evaluation: Evaluation) -> Section:
    """Return the strongest features of each class. Of very many classes, only the largest are listed."""
    largest = set(sorted(top_features, key=lambda name: -evaluation.per_class[name]["n_rows"])[:_MAX_FEATURE_ROWS])
    rows = [(name, features) for name, features in top_features.items() if name in largest]
    return {"rows": rows, "cut": len(rows) < len(top_features)}
