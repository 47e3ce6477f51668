"""The scores of kernel models in a graph."""

from itertools import pairwise

import numpy as np
from scipy.sparse import issparse

from rpdask.errors import InputError
from rpdask.maps.kernels import Kernel, KernelCombinations
from rpdask.maps.votes import PairVotes
from rpdask.models.onnx.graph import Graph, check_size
from rpdask.models.onnx.rows import Rows, times
from rpdask.models.onnx.steps import written
from rpdask.native.jit import Matrix
from rpdask.native.rows import squared_norms


def _kernel_values(kernel: Kernel, landmarks: Matrix, graph: Graph, rows: Rows) -> str:
    gamma = float(kernel.gamma)
    if callable(kernel.name):
        raise InputError("A kernel that is a Python function cannot be written in ONNX.")
    if kernel.name == "precomputed":
        return graph("Gather", rows.dense(graph).values, landmarks.astype(np.int64), axis=1)
    if kernel.name == "laplacian":
        return graph("Exp", graph("Mul", _manhattan_distances(landmarks, graph, rows), -gamma))
    if kernel.name == "rbf":
        return graph("Exp", graph("Mul", _squared_distances(landmarks, graph, rows), -gamma))
    products = times(graph, rows, landmarks.T)
    if kernel.name == "linear":
        return products
    return graph("Pow", graph("Add", graph("Mul", products, gamma), float(kernel.coef0)), float(kernel.degree))


def _squared_distances(landmarks: Matrix, graph: Graph, rows: Rows) -> str:
    """Dense ones are taken about a landmark, so that a large offset costs no digits."""
    landmarks = landmarks.astype(float)
    if not (rows.indices or issparse(landmarks)):
        rows, landmarks = rows.with_values(graph("Sub", rows.values, landmarks[0])), landmarks - landmarks[0]
    lengths = graph(
        "Add", graph.row_sums(graph("Mul", rows.values, rows.values)), squared_norms(landmarks).astype(float)
    )
    return graph("Max", graph("Sub", lengths, graph("Mul", times(graph, rows, landmarks.T), 2.0)), 0.0)


def _manhattan_distances(landmarks: Matrix, graph: Graph, rows: Rows) -> str:
    """Row by row, since all differences at once would not fit in memory."""
    check_size(landmarks.dtype.itemsize * np.prod(landmarks.shape))
    known, body = graph.cast(landmarks.toarray() if issparse(landmarks) else landmarks), Graph(next(graph.names))
    differences = body("Sub", known, body.input(next(body.names), float, [rows.width]))
    body.output(body("ReduceL1", differences, [1], keepdims=0), next(body.names), float, [landmarks.shape[0]])
    return graph("Scan", rows.dense(graph).values, body=body.finished(), num_scan_inputs=1)


@written.register
def _(step: KernelCombinations, graph: Graph, rows: Rows) -> Rows:
    values = _kernel_values(step.kernel, step.landmarks, graph, rows)
    pulls = graph("MatMul", values, step.dual_coef.T.astype(float))
    return Rows(graph("Add", pulls, np.asarray(step.intercepts, float)), step.width)


@written.register
def _(step: PairVotes, graph: Graph, rows: Rows) -> Rows:
    landmarks, n_classes = step.kernel.landmarks(step.vectors, step.support), step.width
    if n_classes == 1:
        return written(KernelCombinations(step.kernel, landmarks, step.dual_coef, step.intercepts), graph, rows)
    values, parts = _kernel_values(step.kernel, landmarks, graph, rows), []
    for start, stop in pairwise(np.cumsum([0, *step.n_support]).tolist()):
        own = graph("Slice", values, [start], [stop], [1])
        parts.append(graph("MatMul", own, step.dual_coef[:, start:stop].T.astype(float)))
    pulls, (first, second) = graph("Concat", *parts, axis=1), np.triu_indices(n_classes, 1)
    sides = (
        graph("Gather", pulls, own, axis=1)
        for own in (first * (n_classes - 1) + second - 1, second * (n_classes - 1) + first)
    )
    of_pairs = graph("Add", graph("Add", *sides), step.intercepts.astype(float))
    pairs, signs = np.zeros((n_classes, n_classes), np.int64), np.zeros((n_classes, n_classes))
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    signs[first, second], signs[second, first] = 1, -1

    def by_class(own: str) -> str:
        return graph("ReduceSum", graph("Mul", graph("Gather", own, pairs, axis=1), signs), [2], keepdims=0)

    # Class c is the second of c pairs, and has their votes unless the first wins.
    votes = graph("Add", by_class(graph.cast(graph("Greater", of_pairs, 0.0))), np.arange(n_classes, dtype=float))
    confidence = by_class(of_pairs)
    squeezed = graph("Div", confidence, graph("Mul", graph("Add", graph("Abs", confidence), 1.0), 3.0))
    return Rows(graph("Add", votes, squeezed), n_classes)
