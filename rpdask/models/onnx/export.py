"""A whole model as a graph, with its decisions and outputs."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import check_choice
from rpdask.models.head import Head, Rejection
from rpdask.models.model import Model
from rpdask.models.onnx.graph import INPUTS, ROWS, Graph, check_size, input_rows
from rpdask.models.onnx.steps import all_written
from rpdask.transforms.kernels import PairVotes
from rpdask.transforms.projections.base import SideBySide, are_projections, lift
from rpdask.transforms.scalers import ScaleColumns
from rpdask.transforms.step import LinearScores, Step


def onnx_model(model: Model, inputs: str) -> Any:
    check_choice("inputs", inputs, INPUTS)
    rows = input_rows(model, inputs, graph := Graph())
    if not (head := model.head):
        features = all_written(model.steps, graph, rows).dense(graph)
        graph.output(graph.cast(features.values, np.float32), "features", np.float32, [ROWS, features.width])
        return graph.as_model({})
    scores = all_written(_lifted(model.scoring), graph, rows).values
    by_class = graph("Concat", graph("Neg", scores), scores, axis=1) if head.scores.width == 1 else scores
    _write_label(head, graph, scores, by_class)
    if head.probabilities:
        log_odds = graph(
            "Add",
            graph("Mul", by_class, np.asarray(head.probabilities.factor, float)),
            head.probabilities.biases.astype(float),
        )
        by_class = graph("Sigmoid" if head.tagged else "Softmax", log_odds)
    name = "probabilities" if head.probabilities else "scores"
    graph.output(graph.cast(by_class, np.float32), name, np.float32, [ROWS, len(head.classes)])
    return graph.as_model({"classes": json.dumps(head.classes.tolist(), ensure_ascii=False)})


def _lifted(steps: Sequence[Step]) -> Sequence[Step]:
    """Linear scores take in the projections before them, whose matrices are far larger."""
    *earlier, last = steps
    scaler = earlier[-1] if earlier else None
    if isinstance(scaler, ScaleColumns) and isinstance(last, LinearScores) and scaler.means is not None:
        shifted = last.intercepts - scaler.means / scaler.scales @ last.weights  # so that sparse rows stay sparse
        return [*earlier[:-1], ScaleColumns(scaler.scales), LinearScores(last.weights, shifted)]
    maps = earlier[-1].maps if earlier and isinstance(earlier[-1], SideBySide) else earlier[-1:]
    if not (maps and isinstance(last, LinearScores) and are_projections(maps)):
        return steps
    check_size(8 * maps[0].n_features * last.width)
    at_zero = last(earlier[-1](sp.csr_array((1, maps[0].n_features))))[0]  # principal components are centred
    return _lifted([*earlier[:-1], LinearScores(lift(maps, last.weights), at_zero)])


def _write_label(head: Head, graph: Graph, scores: str, by_class: str) -> None:
    if head.tagged or head.scores.width == 1:
        thresholds = np.asarray(0 if head.thresholds is None else head.thresholds, float)
        places = graph.cast(graph("Greater", scores, thresholds), np.int64)
    else:
        places = graph("ArgMax", graph("Round", scores) if isinstance(head.scores, PairVotes) else scores, axis=1)
    if head.tagged:
        graph.output(places, "label", np.int64, [ROWS, len(head.classes)])
        return
    answers = head.classes.astype(np.int64) if head.classes.dtype.kind in "iu" else head.classes
    if head.rejection:
        doubted = _rejected(head.rejection, graph, by_class, places)
        places, answers = graph("Where", doubted, len(head.classes), places), head.answers.astype(str)
    graph.output(graph("Gather", answers, graph("Squeeze", places, [1])), "label", answers.dtype, [ROWS])


def _rejected(rejection: Rejection, graph: Graph, scores: str, places: str) -> str:
    centres, weights = (
        graph("Gather", own, graph("Squeeze", places, [1])) for own in (rejection.centres, rejection.weights)
    )
    white = graph("MatMul", graph("Sub", scores, centres), rejection.whitening)
    distances = graph("Sqrt", graph.row_sums(graph("Mul", white, white)))
    top = graph("GatherElements", scores, places, axis=1)
    signs = graph("Concat", top, distances, axis=1)
    unlike = graph("Less", graph.row_sums(graph("Mul", graph("Pad", signs, [0, 0, 0, 1], 1.0), weights)), 0.0)
    if rejection.least_score is None:
        return unlike
    return graph("Or", unlike, graph("Less", top, rejection.least_score))
