"""Models for other runtimes."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from rpdask.errors import extra
from rpdask.estimators.base import output
from rpdask.estimators.chains import first_rows, whole_model
from rpdask.store.commit import new_file
from rpdask.store.locations import PathLike


def export(model: Any, path: PathLike, *, inputs: str = "auto", overwrite: bool = False) -> dict[str, dict[str, str]]:
    """Write a fitted estimator, or a Pipeline of them, as an ONNX file. It needs the ``onnx`` extra.

    A classifier's outputs are the ``label``, and then a matrix of ``probabilities``, or of ``scores`` if it has none.
    Returns the names and types of the graph's "inputs" and "outputs".

    Parameters
    ----------
    inputs : {"auto", "columns", "features", "dense", "sparse"}
        "columns" takes each of a table's columns by its name. "dense" takes a matrix ``X``. "sparse" takes matrices of
        ``indices`` and ``values``, whose rows are filled up with zeros. "features" is sparse for more than 10,000
        features, and else dense. "auto" is "columns" for a table's model, and else "features".
    """
    onnx = extra("onnx", "onnx")
    from rpdask.models.onnx.writing import onnx_model

    check_is_fitted(model)
    with new_file(path, overwrite) as draft:
        draft.write_bytes((written := onnx_model(whole_model(model), inputs)).SerializeToString())
    ends = {"inputs": written.graph.input, "outputs": written.graph.output}
    return {end: {own.name: _spelt(onnx, own.type.tensor_type) for own in values} for end, values in ends.items()}


def encode(model: Any, table: Any) -> Any:
    """A table's rows as the model's features, before any scaler: what a graph with ``inputs="features"`` takes.

    The matrix is sparse if the model was trained on sparse features, and lazy if the table is.
    """
    return output(table, first_rows(model, table), "features")


def _spelt(onnx: Any, tensor: Any) -> str:
    shape = " x ".join(str(own.dim_param or own.dim_value) for own in tensor.shape.dim)
    return f"{onnx.TensorProto.DataType.Name(tensor.elem_type).lower()}[{shape}]"
