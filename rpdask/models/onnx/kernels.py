"""Kernel values and the votes of an SVM, as ONNX nodes."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import issparse

from rpdask.errors import InputError
from rpdask.models.onnx.graph import Graph, GraphRows, check_size, times
from rpdask.native.jit import Array, Matrix
from rpdask.native.products import squared_norms
from rpdask.transforms.cells import Cells, CellVotes
from rpdask.transforms.kernels import Kernel, KernelCombinations, PairVotes

_DISTANCES = {"rbf": "ReduceSumSquare", "laplacian": "ReduceL1"}


def combinations(step: KernelCombinations, graph: Graph, rows: GraphRows) -> GraphRows:
    values = _kernel_values(step.kernel, step.landmarks, graph, rows)
    sums = graph("MatMul", values, step.dual_coef.T.astype(float))
    return GraphRows(graph("Add", sums, np.asarray(step.intercepts, float)), step.width)


def pair_votes(step: PairVotes, graph: Graph, rows: GraphRows) -> GraphRows:
    values = _kernel_values(step.kernel, step.kernel.landmarks(step.vectors, step.support), graph, rows)
    parts = []
    for start, stop in pairwise(np.cumsum([0, *step.n_support]).tolist()):
        of_class = graph("Slice", values, [start], [stop], [1])
        parts.append(graph("MatMul", of_class, step.dual_coef[:, start:stop].T.astype(float)))
    return _votes(graph, graph("Concat", *parts, axis=1), step.intercepts.astype(float), len(step.n_support))


def cell_votes(step: CellVotes, graph: Graph, rows: GraphRows, projected: GraphRows) -> GraphRows:
    """Row by row, each with its own cell's vectors. Those are followed by one that counts nothing, so never none."""
    n_cells, n_classes = step.n_support.shape
    classes = np.tile(np.arange(n_classes), n_cells).repeat(step.n_support.ravel())
    tables = _dense(step.vectors), step.dual_coef.T, classes
    known = [graph.constant(np.concatenate([table, np.zeros((1, *table.shape[1:]), table.dtype)])) for table in tables]

    body = Graph(next(graph.names))
    x = body.input(next(body.names), float, [rows.width])
    span = body.input(next(body.names), np.int64, [2])
    numbers = body("Concat", body("Range", body("Gather", span, 0), body("Gather", span, 1), 1), [-1], axis=0)
    vectors, coefficients, of_vectors = (body("Gather", table, numbers) for table in known)
    if distance := _DISTANCES.get(step.kernel.name):
        measures = body(distance, body("Sub", body.cast(vectors), x), [1])
    else:
        measures = body.row_sums(body("Mul", body.cast(vectors), x))
    terms = body("Mul", _from_measures(step.kernel, body, measures), coefficients)
    indicators = body.cast(body("Equal", of_vectors, np.arange(n_classes)[:, None]))
    sums = body("Reshape", body("MatMul", indicators, terms), [-1])
    body.output(sums, next(body.names), float, [n_classes * (n_classes - 1)])

    cells = _cells(step.cells, graph, projected)
    spans = graph("Gather", np.array([(span.start, span.stop) for span in step.spans]), cells)
    sums = _row_by_row(graph, body, rows.dense(graph).values, spans)
    return _votes(graph, sums, graph("Gather", step.intercepts, cells), n_classes)


def _cells(cells: Cells, graph: Graph, rows: GraphRows) -> str:
    """A leaf counts as its own child, and a node with fewer children than others repeats its last."""
    firsts, counts = cells.first_children[:-1, None], np.diff(cells.first_children)[:, None]
    others = firsts + np.minimum(np.arange(max(1, counts.max())), counts - 1)
    children = graph.constant(np.where(counts, others, np.arange(len(firsts))[:, None]))
    centres = graph.constant(cells.centres)
    X = graph("Unsqueeze", rows.dense(graph).values, [1])
    nodes = graph.cast(graph("Squeeze", graph.zeros(X, 1), [1]), np.int64)
    first_of_level = 1
    while first_of_level < len(firsts):
        options = graph("Gather", children, nodes)
        squares = graph("ReduceSumSquare", graph("Sub", graph("Gather", centres, options), X), [2], keepdims=0)
        nodes = graph("Squeeze", graph("GatherElements", options, graph("ArgMin", squares, axis=1), axis=1), [1])
        first_of_level = cells.first_children[first_of_level]
    return graph("Gather", cells.of_nodes, nodes)


def _votes(graph: Graph, sums: str, intercepts: Any, n_classes: int) -> GraphRows:
    """``sums`` has a column for each class's vectors against each of their opponents."""
    first, second = np.triu_indices(n_classes, 1)
    sides = (
        graph("Gather", sums, columns, axis=1)
        for columns in (first * (n_classes - 1) + second - 1, second * (n_classes - 1) + first)
    )
    of_pairs = graph("Add", graph("Add", *sides), intercepts)
    if n_classes == 2:
        return GraphRows(of_pairs, 1)
    pairs = np.zeros((n_classes, n_classes), np.int64)
    signs = np.zeros((n_classes, n_classes))
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    signs[first, second] = 1
    signs[second, first] = -1

    def by_class(by_pair: str) -> str:
        return graph("ReduceSum", graph("Mul", graph("Gather", by_pair, pairs, axis=1), signs), [2], keepdims=0)

    # Class c is the second of c pairs, and has their votes unless the first wins.
    votes = graph("Add", by_class(graph.cast(graph("Greater", of_pairs, 0.0))), np.arange(n_classes, dtype=float))
    confidence = by_class(of_pairs)
    squeezed = graph("Div", confidence, graph("Mul", graph("Add", graph("Abs", confidence), 1.0), 3.0))
    return GraphRows(graph("Add", votes, squeezed), n_classes)


def _kernel_values(kernel: Kernel, landmarks: Matrix, graph: Graph, rows: GraphRows) -> str:
    if kernel.name == "precomputed":
        return graph("Gather", rows.dense(graph).values, landmarks.astype(np.int64), axis=1)
    if kernel.name == "laplacian":
        return _from_measures(kernel, graph, _manhattan_distances(landmarks, graph, rows))
    if kernel.name == "rbf":
        return _from_measures(kernel, graph, _squared_distances(landmarks, graph, rows))
    return _from_measures(kernel, graph, times(graph, rows, landmarks.T))


def _from_measures(kernel: Kernel, graph: Graph, measures: str) -> str:
    """Those are the kernel's distances, or else inner products."""
    gamma = float(kernel.gamma)
    if callable(kernel.name):
        raise InputError("A kernel that is a Python function cannot be written in ONNX.")
    if kernel.name in _DISTANCES:
        return graph("Exp", graph("Mul", measures, -gamma))
    if kernel.name == "linear":
        return measures
    return graph("Pow", graph("Add", graph("Mul", measures, gamma), float(kernel.coef0)), float(kernel.degree))


def _squared_distances(landmarks: Matrix, graph: Graph, rows: GraphRows) -> str:
    """Dense ones are taken about a landmark, so that a large offset costs no digits."""
    landmarks = landmarks.astype(float)
    if not (rows.indices or issparse(landmarks)):
        rows = rows.with_values(graph("Sub", rows.values, landmarks[0]))
        landmarks = landmarks - landmarks[0]
    lengths = graph(
        "Add", graph.row_sums(graph("Mul", rows.values, rows.values)), squared_norms(landmarks).astype(float)
    )
    return graph("Max", graph("Sub", lengths, graph("Mul", times(graph, rows, landmarks.T), 2.0)), 0.0)


def _manhattan_distances(landmarks: Matrix, graph: Graph, rows: GraphRows) -> str:
    """Row by row, since all differences at once would not fit in memory."""
    known = graph.cast(_dense(landmarks))
    body = Graph(next(graph.names))
    differences = body("Sub", known, body.input(next(body.names), float, [rows.width]))
    body.output(body("ReduceL1", differences, [1], keepdims=0), next(body.names), float, [landmarks.shape[0]])
    return _row_by_row(graph, body, rows.dense(graph).values)


def _dense(landmarks: Matrix) -> Array:
    check_size(landmarks.dtype.itemsize * np.prod(landmarks.shape))
    return landmarks.toarray() if issparse(landmarks) else landmarks


def _row_by_row(graph: Graph, body: Graph, *matrices: str) -> str:
    padded = [graph("Pad", matrix, [0, 0, 1, 0]) for matrix in matrices]  # since a scan over no rows fails
    return graph("Slice", graph("Scan", *padded, body=body.finished(), num_scan_inputs=len(padded)), [0], [-1], [0])
