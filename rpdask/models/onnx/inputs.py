"""A graph's inputs: a table's columns, a dense matrix, or sparse rows."""

import numpy as np

from rpdask.encoding.columns import Hashed
from rpdask.models.model import Model
from rpdask.models.onnx.graph import ROWS, Graph, GraphRows
from rpdask.models.onnx.hashing import hashes_of
from rpdask.models.onnx.tensors import Tensor

INPUTS = ("auto", "columns", "features", "dense", "sparse")
_WIDEST_DENSE = 10_000  # features. Wider data is nearly always sparse.


def input_rows(model: Model, inputs: str, graph: Graph) -> GraphRows:
    """A frame of nothing but numbers stays the matrix that it was given as."""
    is_table = model.schema.columns and not model.schema.from_frame
    if inputs == "columns" or (inputs == "auto" and is_table):
        return _from_columns(model, graph)
    if inputs == "dense" or (inputs != "sparse" and model.n_features <= _WIDEST_DENSE):
        return GraphRows(graph.cast(graph.input("X", np.float32, [ROWS, model.n_features])), model.n_features)
    indices = graph.input(
        "indices", np.int64, [ROWS, "entries"], "from 0, and none twice in a row unless its value is 0"
    )
    values = graph.input("values", np.float32, [ROWS, "entries"], "a shorter row is filled up with zeros")
    return GraphRows(graph.cast(values), model.n_features, indices)


def _from_columns(model: Model, graph: Graph) -> GraphRows:
    columns = [column for column in model.encoder.columns if column.width]
    _add_hashes([column for column in columns if isinstance(column, Hashed)], graph)
    entries = [column.onnx_entries(graph) for column in columns]
    positions = {column.name: position for position, column in enumerate(columns)}
    graph.inputs.sort(key=lambda given: positions[given.name])
    values, indices = zip(*entries, strict=True)
    rows = GraphRows(graph("Concat", *values, axis=1), model.n_features, graph("Concat", *indices, axis=1))
    return rows if model.encoder.sparse else rows.dense(graph)


def _add_hashes(columns: list[Hashed], graph: Graph) -> None:
    """All are hashed together, since the table of characters is large."""
    for are_canonical in {column.canonical for column in columns}:
        alike = [column for column in columns if column.canonical == are_canonical]
        cells = [graph.column_input(column.name, str, "trimmed, in NFKC; empty if missing") for column in alike]
        hashes = hashes_of(Tensor(graph, graph("Concat", *cells, axis=1)), are_canonical)
        graph.hashes |= {column.name: hashes.columns([number]).name for number, column in enumerate(alike)}
