"""`SparseScores` as ONNX nodes. The lines of all values of all rows are laid end to end, and added to their scores."""

import numpy as np
from onnx import numpy_helper

from rpdask.models.onnx.graph import Graph, GraphRows
from rpdask.transforms.sparse_scores import SparseScores


def sparse_scores(step: SparseScores, graph: Graph, rows: GraphRows) -> str:
    values = graph("Reshape", rows.values, [-1])
    entries = graph("Reshape", graph("NonZero", graph.cast(values, bool)), [-1])
    n_rows = graph("Shape", rows.values, end=1)
    row_length = graph("Shape", rows.values, start=1)
    if rows.indices:
        features = graph("Gather", graph("Reshape", graph.cast(rows.indices, np.int64), [-1]), entries)
    else:
        features = graph("Mod", entries, row_length)
    n_lines = len(step.features)  # and the number of an empty one, for all other features
    table = {"keys_int64s": [*step.features.tolist(), -1], "values_int64s": list(range(n_lines + 1))}
    lines = graph("LabelEncoder", features, domain="ai.onnx.ml", default_int64=n_lines, **table)
    starts = np.append(step.starts, step.starts[-1])
    firsts, stops = (graph.cast(graph("Gather", bounds, lines), np.int64) for bounds in (starts[:-1], starts[1:]))

    lengths = graph("Sub", stops, firsts)
    ends = graph("CumSum", lengths, np.int64(0))
    total = graph("ReduceSum", lengths)
    marks = _added(
        graph, graph("Add", total, [1]), ends, _filled(graph, graph("Shape", ends), np.int64(1)), np.int64(0)
    )
    owners = graph("Slice", graph("CumSum", marks, np.int64(0)), [0], total)  # each weight's entry
    steps = graph("Range", np.int64(0), graph("Squeeze", total), np.int64(1))
    positions = graph("Add", steps, graph("Gather", graph("Sub", stops, ends), owners))

    weights = graph.cast(graph("Gather", np.append(step.values, step.values.dtype.type(0)), positions))
    products = graph("Mul", weights, graph("Gather", graph("Gather", values, entries), owners))
    columns = graph.cast(graph("Gather", np.append(step.columns, step.columns.dtype.type(0)), positions), np.int64)
    row_starts = graph("Mul", graph("Div", entries, row_length), [step.width])
    targets = graph("Add", graph("Gather", row_starts, owners), columns)
    sums = _added(graph, graph("Mul", n_rows, [step.width]), targets, products, np.float64(0))
    return graph("Add", graph("Reshape", sums, [-1, step.width]), step.intercepts.astype(float))


def _filled(graph: Graph, shape: str, value: np.generic) -> str:
    return graph("ConstantOfShape", shape, value=numpy_helper.from_array(np.array([value])))


def _added(graph: Graph, shape: str, positions: str, values: str, zero: np.generic) -> str:
    return graph("ScatterElements", _filled(graph, shape, zero), positions, values, reduction="add")
