"""Rows in a graph, dense or sparse, and their products with a matrix."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.models.onnx.graph import Graph, check_size
from rpdask.native.jit import Array, Matrix

_ALWAYS_DENSE = 2**20  # entries of a matrix: a plain product is then the faster, whatever share is zero


class Rows(NamedTuple):
    values: str
    width: int
    indices: str | None = None
    """Of sparse rows: each value's column. Rows are filled up to one length with zeros."""

    def for_each(self, graph: Graph, of_columns: Array) -> Any:
        """For each value, its column's entry."""
        return graph("Gather", of_columns, self.indices) if self.indices else of_columns

    def dense(self, graph: Graph) -> "Rows":
        if not self.indices:
            return self
        return Rows(_added(graph, self.values, self.indices, self.width), self.width)

    def with_values(self, values: str) -> "Rows":
        return self._replace(values=values)


def _added(graph: Graph, values: str, columns: str, width: int) -> str:
    return graph("ScatterElements", graph.zeros(values, width), columns, values, axis=1, reduction="add")


def _stored(matrix: Array) -> Array:
    """In half the bytes, if that loses nothing."""
    with np.errstate(over="ignore"):
        return narrow if np.array_equal(narrow := matrix.astype(np.float32), matrix) else matrix


def times(graph: Graph, rows: Rows, matrix: Matrix) -> str:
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


def _times_sparse(graph: Graph, rows: Rows, matrix: Matrix, most: int) -> str:
    """Each value is spread over the few entries of its line."""
    check_size(8 * matrix.shape[0] * most)
    filled = np.arange(most) < np.diff(matrix.indptr)[:, None]
    places, entries = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
    places[filled], entries[filled] = matrix.indices, matrix.data
    products = graph("Mul", graph("Unsqueeze", rows.values, [2]), graph.cast(rows.for_each(graph, _stored(entries))))
    columns = graph("Expand", rows.for_each(graph, places), graph("Shape", products))
    return _added(graph, graph("Flatten", products), graph("Flatten", columns), matrix.shape[1])
