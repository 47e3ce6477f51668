"""Writing a graph node by node. A value in it goes by its name."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rpdask import __version__
from rpdask.errors import InputError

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
