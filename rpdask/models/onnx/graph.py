"""Building an ONNX graph: its nodes, and products with dense or sparse rows."""

from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
import scipy.sparse as sp
from onnx import helper, numpy_helper

from rpdask import __version__
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix

_OPSETS = {"": 18, "ai.onnx.ml": 3, "com.microsoft": 1}  # of early 2023, so that most runtimes have them
_IR_VERSION = 8
MAX_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the nodes

_ALWAYS_DENSE = 2**20  # entries of a matrix: a plain product is then the faster, whatever share is zero

ROWS = "rows"


def check_size(n_bytes: float) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError("The model's arrays would pass the 2 GB that an ONNX file can hold. Fit a narrower one.")


def _type(dtype: Any) -> int:
    return onnx.TensorProto.STRING if np.dtype(dtype).kind in "UO" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, prefix: str = "rpdask") -> None:
        """The ``prefix`` keeps its names apart from those of columns, and of a graph that holds it."""
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.names = (f"{prefix}/{number}" for number in count())
        self.n_bytes = 0
        self.hashes: dict[str, str] = {}
        """Of each hashed column's cells, by its name."""

    def input(self, name: str, dtype: Any, shape: list[Any], about: str = "") -> str:
        self.inputs.append(helper.make_tensor_value_info(name, _type(dtype), shape, about))
        return name

    def column_input(self, name: str, dtype: Any, about: str, width: int | None = None) -> str:
        """Add the input of a table's column, and return it as a matrix. Without a ``width``, it comes as a vector."""
        if width is None:
            return self("Unsqueeze", self.input(name, dtype, [ROWS], about), [1])
        return self.input(name, dtype, [ROWS, width], about)

    def output(self, value: str, name: str, dtype: Any, shape: list[Any]) -> None:
        """It gives way to an input of the same name."""
        while name in (given.name for given in self.inputs):
            name = f"output_{name}"
        self.nodes.append(helper.make_node("Identity", [value], [name], next(self.names)))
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
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = next(self.names)
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def cast(self, value: Any, dtype: Any = np.float64) -> str:
        return self("Cast", value, to=_type(dtype))

    def row_sums(self, value: str) -> str:
        return self("ReduceSum", value, [1])

    def zeros(self, like: str, width: int) -> str:
        """Return zeros, with as many rows."""
        shape = self("Concat", self("Shape", like, end=1), [width], axis=0)
        return self("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1)))

    def finished(self) -> Any:
        return helper.make_graph(self.nodes, next(self.names), self.inputs, self.outputs, self.constants)

    def as_model(self, properties: dict[str, str]) -> Any:
        domains = {"", *(node.domain for node in self.nodes)}
        versions = [helper.make_opsetid(*opset) for opset in _OPSETS.items() if opset[0] in domains]
        about = {"producer_name": "rpdask", "producer_version": __version__, "ir_version": _IR_VERSION}
        model = helper.make_model(self.finished(), opset_imports=versions, **about)
        helper.set_model_props(model, properties)
        return model


class GraphRows(NamedTuple):
    values: str
    width: int
    indices: str | None = None
    """Of sparse rows: each value's column. Rows are filled up to one length with zeros."""

    def for_each(self, graph: Graph, of_columns: Array) -> Any:
        """Return for each value, its column's entry."""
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
    """Return the matrix in half the bytes, if that loses nothing."""
    with np.errstate(over="ignore"):
        narrow = matrix.astype(np.float32)
    return narrow if np.array_equal(narrow, matrix) else matrix


def times(graph: Graph, rows: GraphRows, matrix: Matrix) -> str:
    """``matrix`` has a line for each of the rows' columns."""
    if sp.issparse(matrix):
        matrix = sp.csr_array(matrix)
        most = int(np.diff(matrix.indptr).max(initial=1))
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
    targets = np.zeros(filled.shape, np.int32)
    entries = np.zeros(filled.shape)
    targets[filled] = matrix.indices
    entries[filled] = matrix.data
    products = graph("Mul", graph("Unsqueeze", rows.values, [2]), graph.cast(rows.for_each(graph, _stored(entries))))
    columns = graph("Expand", rows.for_each(graph, targets), graph("Shape", products))
    return _added(graph, graph("Flatten", products), graph("Flatten", columns), matrix.shape[1])
