"""Python's operators on the values of an ONNX graph, for the steps that are mostly arithmetic on whole numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.models.onnx.graph import Graph
from rpdask.native.jit import Array


def _operator(name: str, is_reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def apply(tensor: "Tensor", other: Any) -> "Tensor":
        return tensor.new(name, other, tensor) if is_reflected else tensor.new(name, tensor, other)

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """Both sides of an operator have one type. ``/`` truncates whole numbers."""

    graph: Graph
    name: str

    __add__ = __radd__ = _operator("Add")
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", is_reflected=True)
    __mul__ = __rmul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __mod__ = _operator("Mod")
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __and__ = _operator("And")
    __or__ = _operator("Or")
    __xor__ = _operator("BitwiseXor")
    equals = _operator("Equal")
    at_least = _operator("Max")
    at_most = _operator("Min")

    def __invert__(self) -> "Tensor":
        return self.then("Not")

    def new(self, operator: str, *inputs: Any, **attributes: Any) -> "Tensor":
        names = (value.name if isinstance(value, Tensor) else value for value in inputs)
        return Tensor(self.graph, self.graph(operator, *names, **attributes))

    def then(self, operator: str, *inputs: Any, **attributes: Any) -> "Tensor":
        return self.new(operator, self, *inputs, **attributes)

    def astype(self, dtype: Any) -> "Tensor":
        return Tensor(self.graph, self.graph.cast(self.name, dtype))

    def choose(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.then("Where", if_true, if_false)

    def columns(self, numbers: Any) -> "Tensor":
        return self.then("Gather", np.asarray(numbers, np.int64), axis=1)

    def beside(self, *others: Any) -> "Tensor":
        return self.then("Concat", *others, axis=1)

    def count(self) -> "Tensor":
        """Return for each row how many are true."""
        return self.astype(np.int64).then("ReduceSum", [1])

    def index_into(self, table: Array) -> "Tensor":
        """Return the table's entries. Whole numbers are stored narrow, and come back in 64 bits."""
        if table.dtype.kind not in "iu":
            return self.new("Gather", table, self)
        narrow = np.result_type(*map(np.min_scalar_type, (min(int(table.min()), -1), -1 - int(table.max()))))
        return self.new("Gather", table.astype(narrow), self).astype(np.int64)

    def in_each_row(self, values: Array) -> "Tensor":
        """Return as many rows of these values."""
        return self.new("Expand", values, self.then("Shape", end=1).then("Concat", [len(values)], axis=0))
