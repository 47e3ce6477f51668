"""Building an ONNX graph: its nodes, its inputs, and products with dense or sparse rows."""

from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
import scipy.sparse as sp
from onnx import helper, numpy_helper

from rpdask import __version__
from rpdask.encoding.encoder import WORDS, Column, level_places
from rpdask.errors import InputError
from rpdask.models.model import Model
from rpdask.native.jit import Array, Matrix

_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 3}, 8  # of early 2023, so that most runtimes have them
MAX_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the nodes


def check_size(n_bytes: float) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError("The model's arrays would pass the 2 GB that an ONNX file can hold. Fit a narrower one.")


def _type(dtype: Any) -> int:
    return onnx.TensorProto.STRING if np.dtype(dtype).kind in "UO" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, prefix: str = "rpdask") -> None:
        """The ``prefix`` keeps its names apart from those of columns, and of a graph that holds it."""
        self.nodes, self.constants, self.inputs, self.outputs = ([] for _ in range(4))  # type: ignore[var-annotated]
        self.names, self.n_bytes = (f"{prefix}/{number}" for number in count()), 0

    def input(self, name: str, dtype: Any, shape: list[Any], about: str = "") -> str:
        self.inputs.append(helper.make_tensor_value_info(name, _type(dtype), shape, about))
        return name

    def output(self, value: str, name: str, dtype: Any, shape: list[Any]) -> None:
        """It gives way to an input of the same name."""
        while name in (own.name for own in self.inputs):
            name = f"output_{name}"
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, _type(dtype), shape))

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        self.n_bytes += array.nbytes
        check_size(self.n_bytes)
        self.constants.append(
            numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, next(self.names))
        )
        return self.constants[-1].name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is not a name is a constant."""
        names = [own if isinstance(own, str) else self.constant(own) for own in inputs]
        self.nodes.append(helper.make_node(operator, names, [name := next(self.names)], **attributes))
        return name

    def cast(self, value: Any, dtype: Any = np.float64) -> str:
        return self("Cast", value, to=_type(dtype))

    def row_sums(self, value: str) -> str:
        return self("ReduceSum", value, [1])

    def zeros(self, like: str, width: int) -> str:
        """With as many rows."""
        shape = self("Concat", self("Shape", like, end=1), [width], axis=0)
        return self("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1)))

    def finished(self) -> Any:
        return helper.make_graph(self.nodes, next(self.names), self.inputs, self.outputs, self.constants)

    def as_model(self, properties: dict[str, str]) -> Any:
        versions = [helper.make_opsetid(*own) for own in _OPSETS.items()]
        about = {"producer_name": "rpdask", "producer_version": __version__, "ir_version": _IR_VERSION}
        helper.set_model_props(model := helper.make_model(self.finished(), opset_imports=versions, **about), properties)
        return model


_ALWAYS_DENSE = 2**20  # entries of a matrix: a plain product is then the faster, whatever share is zero


class GraphRows(NamedTuple):
    values: str
    width: int
    indices: str | None = None
    """Of sparse rows: each value's column. Rows are filled up to one length with zeros."""

    def for_each(self, graph: Graph, of_columns: Array) -> Any:
        """For each value, its column's entry."""
        return graph("Gather", of_columns, self.indices) if self.indices else of_columns

    def dense(self, graph: Graph) -> "GraphRows":
        if not self.indices:
            return self
        return GraphRows(_added(graph, self.values, self.indices, self.width), self.width)

    def with_values(self, values: str) -> "GraphRows":
        return self._replace(values=values)


def _added(graph: Graph, values: str, columns: str, width: int) -> str:
    return graph("ScatterElements", graph.zeros(values, width), columns, values, axis=1, reduction="add")


def _stored(matrix: Array) -> Array:
    """In half the bytes, if that loses nothing."""
    with np.errstate(over="ignore"):
        return narrow if np.array_equal(narrow := matrix.astype(np.float32), matrix) else matrix


def times(graph: Graph, rows: GraphRows, matrix: Matrix) -> str:
    """``matrix`` has a line for each of the rows' columns."""
    if sp.issparse(matrix):
        most = int(np.diff((matrix := sp.csr_array(matrix)).indptr).max(initial=1))
        if np.prod(matrix.shape) > _ALWAYS_DENSE and 2 * most < matrix.shape[1]:
            return _times_sparse(graph, rows, matrix, most)
        check_size(4 * np.prod(matrix.shape))
        matrix = matrix.toarray()
    if not rows.indices:
        return graph("MatMul", rows.values, graph.cast(_stored(matrix)))
    lines = graph.cast(graph("Gather", _stored(matrix), rows.indices))
    return graph("Squeeze", graph("MatMul", graph("Unsqueeze", rows.values, [1]), lines), [1])


def _times_sparse(graph: Graph, rows: GraphRows, matrix: Matrix, most: int) -> str:
    """Each value is spread over the few entries of its line."""
    check_size(8 * matrix.shape[0] * most)
    filled = np.arange(most) < np.diff(matrix.indptr)[:, None]
    places, entries = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
    places[filled], entries[filled] = matrix.indices, matrix.data
    products = graph("Mul", graph("Unsqueeze", rows.values, [2]), graph.cast(rows.for_each(graph, _stored(entries))))
    columns = graph("Expand", rows.for_each(graph, places), graph("Shape", products))
    return _added(graph, graph("Flatten", products), graph("Flatten", columns), matrix.shape[1])


INPUTS = ("auto", "columns", "features", "dense", "sparse")
ROWS = "rows"
_WIDEST_DENSE = 10_000  # features. Wider data is nearly always sparse.
_ABOUT = {
    "number": "NaN if missing",
    "date": "days since 1970; NaN if missing",
    "list": "",
    "text": "trimmed; empty if missing",
}


def input_rows(model: Model, inputs: str, graph: Graph) -> GraphRows:
    """A frame of nothing but numbers stays the matrix that it was given as."""
    is_table = "columns" in model.schema and "from_frame" not in model.schema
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
    for column in (own for own in model.encoder.columns if own["kind"] not in _ABOUT):
        how = "split into words and hashed" if column["kind"] == WORDS else "hashed, since it has many values"
        raise InputError(
            f"The column {column['name']!r} is {how}, which ONNX's operators cannot do. Export with "
            "`inputs='features'`, and give that graph the rows of rpdask.encode(model, table)."
        )
    values, indices = zip(
        *(_entries(column, graph) for column in model.encoder.columns if column["width"]), strict=True
    )
    rows = GraphRows(graph("Concat", *values, axis=1), model.n_features, graph("Concat", *indices, axis=1))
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
