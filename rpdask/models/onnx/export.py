"""A model's steps and head as ONNX nodes. A runtime cannot draw a matrix from a seed, so it is stored."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError, check_choice
from rpdask.models.head import Head, Rejection
from rpdask.models.model import Coordinates, Model
from rpdask.models.onnx.bins import binned_rows, scaled_rows
from rpdask.models.onnx.graph import ROWS, Graph, GraphRows, check_size, times
from rpdask.models.onnx.inputs import INPUTS, input_rows
from rpdask.models.onnx.kernels import cell_votes, combinations, pair_votes
from rpdask.models.onnx.sparse import sparse_scores
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr, size_of
from rpdask.transforms.auto_scaling import AutoScaling
from rpdask.transforms.bins.step import Bins
from rpdask.transforms.cells import CellVotes
from rpdask.transforms.distances import CentreDistances
from rpdask.transforms.features import Fastfood, Monomials, Nystrom, TensorSketch, Waves, monomials
from rpdask.transforms.kernels import KernelCombinations, PairVotes
from rpdask.transforms.projections.base import Principal, Projection, SideBySide, are_projections, lift
from rpdask.transforms.scalers import LOGNORM_TOTAL, LogColumns, LogNorm, ScaleColumns, TfIdf, UnitLength
from rpdask.transforms.sparse_scores import Linear, SparseScores, dense
from rpdask.transforms.step import LinearScores, Step

_ENTRIES_AT_ONCE = 2**22  # of a matrix that is read off a map
_SMALL = 2.0**-60  # the sine of a phase so small is the phase, and a power of two loses no digit


def onnx_model(model: Model, inputs: str) -> Any:
    check_choice("inputs", inputs, INPUTS)
    graph = Graph()
    rows = input_rows(model, inputs, graph)
    head = model.head
    if not head:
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
    if isinstance(scaler, ScaleColumns) and isinstance(last, Linear) and scaler.means is not None:
        shifted = last.intercepts - scaler.means / scaler.scales @ last.weights  # so that sparse rows stay sparse
        return [*earlier[:-1], ScaleColumns(scaler.scales), replace(last, intercepts=shifted)]
    maps = earlier[-1].maps if earlier and isinstance(earlier[-1], SideBySide) else earlier[-1:]
    if not (maps and isinstance(last, Linear) and are_projections(maps)):
        return steps
    check_size(8 * maps[0].n_features * last.width)
    at_zero = last(earlier[-1](sp.csr_array((1, maps[0].n_features))))[0]  # principal components are centred
    return _lifted([*earlier[:-1], LinearScores(lift(maps, dense(last.weights)), at_zero)])


def _write_label(head: Head, graph: Graph, scores: str, by_class: str) -> None:
    if head.tagged or head.scores.width == 1:
        thresholds = np.asarray(0 if head.thresholds is None else head.thresholds, float)
        predicted = graph.cast(graph("Greater", scores, thresholds), np.int64)
    else:
        predicted = graph("ArgMax", graph("Round", scores) if head.has_votes else scores, axis=1)
    if head.tagged:
        graph.output(predicted, "label", np.int64, [ROWS, len(head.classes)])
        return
    answers = head.classes.astype(np.int64) if head.classes.dtype.kind in "iu" else head.classes
    if head.rejection:
        doubted = _rejected(head.rejection, graph, by_class, predicted)
        predicted = graph("Where", doubted, len(head.classes), predicted)
        answers = head.answers.astype(str)
    graph.output(graph("Gather", answers, graph("Squeeze", predicted, [1])), "label", answers.dtype, [ROWS])


def _rejected(rejection: Rejection, graph: Graph, scores: str, predicted: str) -> str:
    centres, weights = (
        graph("Gather", table, graph("Squeeze", predicted, [1])) for table in (rejection.centres, rejection.weights)
    )
    white = graph("MatMul", graph("Sub", scores, centres), rejection.whitening)
    distances = graph("Sqrt", graph.row_sums(graph("Mul", white, white)))
    top = graph("GatherElements", scores, predicted, axis=1)
    signs = graph("Concat", top, distances, axis=1)
    unlike = graph("Less", graph.row_sums(graph("Mul", graph("Pad", signs, [0, 0, 0, 1], 1.0), weights)), 0.0)
    if rejection.least_score is None:
        return unlike
    return graph("Or", unlike, graph("Less", top, rejection.least_score))


@singledispatch
def written(step: Step, graph: Graph, rows: GraphRows) -> GraphRows:
    raise InputError(f"A {type(step).__name__} cannot be written in ONNX.")


@written.register
def _(step: CentreDistances, graph: Graph, rows: GraphRows) -> GraphRows:
    raise InputError("KMeans cannot be written in ONNX. Use rpdask predict, or its cluster_centers_.")


written.register(AutoScaling, scaled_rows)
written.register(Bins, binned_rows)


def all_written(steps: Any, graph: Graph, rows: GraphRows) -> GraphRows:
    for step in steps:
        rows = written(step, graph, rows)
    return rows


def _matrix_of(function: Callable[[Matrix], Array], n_features: int, width: int) -> Matrix:
    """Return what a linear function makes of each unit vector. It is sparse if most of the first lines are zeros."""
    height = max(1, _ENTRIES_AT_ONCE // width)
    parts = list[Matrix]()
    for start in range(0, n_features, height):
        columns = np.arange(start, min(start + height, n_features), dtype=np.int32)
        lines = function(csr(np.ones(len(columns)), columns, np.arange(len(columns) + 1), n_features)).astype(
            np.float32
        )
        sparse = sp.issparse(parts[0]) if parts else 4 * np.count_nonzero(lines) < lines.size
        parts.append(sp.csr_array(lines) if sparse else lines)
        check_size(size_of(parts[0]) * n_features / parts[0].shape[0])
    return sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.vstack(parts)


def _over(graph: Graph, rows: GraphRows, sizes: str) -> GraphRows:
    return rows.with_values(graph("Div", rows.values, graph("Where", graph("Greater", sizes, 0.0), sizes, 1.0)))


def _log1p(graph: Graph, values: str) -> str:
    return graph("Log", graph("Add", values, 1.0))


@written.register
def _(step: ScaleColumns, graph: Graph, rows: GraphRows) -> GraphRows:
    if step.means is not None:
        rows = GraphRows(graph("Sub", rows.dense(graph).values, step.means.astype(float)), rows.width)
    return rows.with_values(graph("Div", rows.values, rows.for_each(graph, step.scales.astype(float))))


@written.register
def _(step: LogColumns, graph: Graph, rows: GraphRows) -> GraphRows:
    logs = graph("Mul", graph("Sign", rows.values), _log1p(graph, graph("Abs", rows.values)))
    values = graph("Where", rows.for_each(graph, step.logged), logs, rows.values)
    return written(ScaleColumns(step.scales), graph, rows.with_values(values))


@written.register
def _(step: UnitLength, graph: Graph, rows: GraphRows) -> GraphRows:
    return _over(graph, rows, graph("Sqrt", graph.row_sums(graph("Mul", rows.values, rows.values))))


@written.register
def _(step: TfIdf, graph: Graph, rows: GraphRows) -> GraphRows:
    damped = graph("Where", graph("Greater", rows.values, 0.0), graph("Add", graph("Log", rows.values), 1.0), 0.0)
    weighted = graph("Mul", damped, rows.for_each(graph, step.idf.astype(float)))
    return written(UnitLength(step.width), graph, rows.with_values(weighted))


@written.register
def _(step: LogNorm, graph: Graph, rows: GraphRows) -> GraphRows:
    totals = graph("Div", graph.row_sums(rows.values), float(LOGNORM_TOTAL))
    return rows.with_values(_log1p(graph, _over(graph, rows, totals).values))


@written.register
def _(step: LinearScores, graph: Graph, rows: GraphRows) -> GraphRows:
    return GraphRows(graph("Add", times(graph, rows, step.weights), step.intercepts.astype(float)), step.width)


@written.register
def _(step: SparseScores, graph: Graph, rows: GraphRows) -> GraphRows:
    return GraphRows(sparse_scores(step, graph, rows), step.width)


@written.register
def _(step: Projection, graph: Graph, rows: GraphRows) -> GraphRows:
    return GraphRows(times(graph, rows, _matrix_of(step, rows.width, step.width)), step.width)


@written.register
def _(step: Principal, graph: Graph, rows: GraphRows) -> GraphRows:
    return written(LinearScores(step.axes, -step.mean @ step.axes), graph, rows)


@written.register
def _(step: SideBySide, graph: Graph, rows: GraphRows) -> GraphRows:
    return GraphRows(graph("Concat", *(written(part, graph, rows).values for part in step.maps), axis=1), step.width)


@written.register
def _(step: Coordinates, graph: Graph, rows: GraphRows) -> GraphRows:
    return all_written(step.maps, graph, rows)


@written.register
def _(step: Waves | Fastfood, graph: Graph, rows: GraphRows) -> GraphRows:
    """A frequency is its sine's slope at zero."""
    count = step.design.n_frequencies
    n_pairs = step.width // 2
    even = replace(step, design=step.design._replace(width=2 * count))
    frequencies = _matrix_of(lambda X: even(X * _SMALL)[:, count:] * (count**0.5 / _SMALL), rows.width, 2 * count)
    turns = graph("Div", times(graph, rows, frequencies), 2 * np.pi)
    # Not every runtime has both functions in float64, and within one turn float32 is enough.
    phases = graph.cast(graph("Mul", graph("Sub", turns, graph("Round", turns)), 2 * np.pi), np.float32)
    cosines = graph("Cos", phases)
    sines = graph("Sin", phases)
    parts = [graph("Slice", waves, [0], [n_pairs], [1]) for waves in (cosines, sines)]
    parts += [graph("Slice", graph("Add", cosines, sines), [n_pairs], [count], [1])] if count > n_pairs else []
    return GraphRows(graph("Div", graph.cast(graph("Concat", *parts, axis=1)), count**0.5), step.width)


@written.register
def _(step: Monomials, graph: Graph, rows: GraphRows) -> GraphRows:
    design = step.design
    variables = graph("Mul", rows.dense(graph).values, design.gamma**0.5)
    if design.coef0:
        variables = graph("Pad", variables, [0, 0, 0, 1], design.coef0**0.5)
    factors, values = monomials(rows.width + bool(design.coef0), design.degree)
    product: Any = values
    for columns in factors:
        product = graph("Mul", graph("Gather", variables, columns, axis=1), product)
    return GraphRows(product, step.width)


@written.register
def _(step: TensorSketch, graph: Graph, rows: GraphRows) -> GraphRows:
    """A complex number is a last axis of two."""
    product = ""
    gamma = step.design.gamma
    for sketch, constant in step.sketches():
        values = graph("Add", graph("Mul", written(sketch, graph, rows).values, gamma**0.5), constant[0])
        spectrum = graph("DFT", graph("Unsqueeze", values, [2]), axis=1)
        product = _complex_product(graph, product, spectrum) if product else spectrum
    return GraphRows(graph("Gather", graph("DFT", product, axis=1, inverse=1), 0, axis=2), step.width)


def _complex_product(graph: Graph, a: str, b: str) -> str:
    real, imaginary = (graph("Gather", a, [part], axis=2) for part in (0, 1))
    turned = graph("Mul", graph("Gather", b, [1, 0], axis=2), [-1.0, 1.0])
    return graph("Add", graph("Mul", real, b), graph("Mul", imaginary, turned))


written.register(KernelCombinations, combinations)
written.register(PairVotes, pair_votes)


@written.register
def _(step: Nystrom, graph: Graph, rows: GraphRows) -> GraphRows:
    return combinations(KernelCombinations(step.kernel, step.landmarks, step.basis.T), graph, rows)


@written.register
def _(step: CellVotes, graph: Graph, rows: GraphRows) -> GraphRows:
    projection = step.cells.projection
    return cell_votes(step, graph, rows, written(projection, graph, rows) if projection else rows)
