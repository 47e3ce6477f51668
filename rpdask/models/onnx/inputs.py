"""What a graph takes: a table's columns, a matrix, or indices and values."""

import numpy as np

from rpdask.errors import InputError
from rpdask.maps.encoder import WORDS, Column, level_places
from rpdask.models.model import Model
from rpdask.models.onnx.graph import Graph
from rpdask.models.onnx.rows import Rows

INPUTS = ("auto", "columns", "features", "dense", "sparse")
ROWS = "rows"
_WIDEST_DENSE = 10_000  # features. Wider data is nearly always sparse.
_ABOUT = {
    "number": "NaN if missing",
    "date": "days since 1970; NaN if missing",
    "list": "",
    "text": "trimmed; empty if missing",
}


def input_rows(model: Model, inputs: str, graph: Graph) -> Rows:
    """A frame of nothing but numbers stays the matrix that it was given as."""
    is_table = "columns" in model.schema and "from_frame" not in model.schema
    if inputs == "columns" or (inputs == "auto" and is_table):
        return _from_columns(model, graph)
    if inputs == "dense" or (inputs != "sparse" and model.n_features <= _WIDEST_DENSE):
        return Rows(graph.cast(graph.input("X", np.float32, [ROWS, model.n_features])), model.n_features)
    indices = graph.input(
        "indices", np.int64, [ROWS, "entries"], "from 0, and none twice in a row unless its value is 0"
    )
    values = graph.input("values", np.float32, [ROWS, "entries"], "a shorter row is filled up with zeros")
    return Rows(graph.cast(values), model.n_features, indices)


def _from_columns(model: Model, graph: Graph) -> Rows:
    for column in (own for own in model.encoder.columns if own["kind"] not in _ABOUT):
        how = "split into words and hashed" if column["kind"] == WORDS else "hashed, since it has many values"
        raise InputError(
            f"The column {column['name']!r} is {how}, which ONNX's operators cannot do. Export with --inputs features, "
            "and give that graph the rows of rpdask.encode(model, table)."
        )
    values, indices = zip(
        *(_entries(column, graph) for column in model.encoder.columns if column["width"]), strict=True
    )
    rows = Rows(graph("Concat", *values, axis=1), model.n_features, graph("Concat", *indices, axis=1))
    return rows if model.encoder.sparse else rows.dense(graph)


def _entries(column: Column, graph: Graph) -> tuple[str, str]:
    """Its values, and their features."""
    kind, name, first = column["kind"], column["name"], column["first"]
    if kind == "text":
        levels, places = zip(*(level_places(column) or {"": -1}).items(), strict=True)  # the operator needs a key
        cells = graph("Unsqueeze", graph.input(name, str, [ROWS], _ABOUT[kind]), [1])
        found = graph(
            "LabelEncoder", cells, domain="ai.onnx.ml", keys_strings=levels, values_int64s=places, default_int64=-1
        )
        return graph.cast(graph("GreaterOrEqual", found, 0)), graph("Add", graph("Max", found, 0), first)
    values = graph.input(name, float, [ROWS, column["width"]] if kind == "list" else [ROWS], _ABOUT[kind])
    values = values if kind == "list" else graph("Unsqueeze", values, [1])
    if "fill" in column:
        values = graph("Where", graph("IsNaN", values), float(column["fill"]), values)
    return values, graph("Expand", first + np.arange(column["width"]), graph("Shape", values))
