"""Saving, loading and exporting estimators. Loading runs no code: only the classes listed here are ever built."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rpdask.errors import InputError, extra
from rpdask.estimators.auto import AutoClassifier
from rpdask.estimators.base import adopt, fitted_of, output
from rpdask.estimators.binning import RandomBins
from rpdask.estimators.discriminant import CompressiveFLD, KernelFLD
from rpdask.estimators.linear import LogisticRegression, SamplingSVC
from rpdask.estimators.pipelines import first_rows, whole_model
from rpdask.estimators.transformers import RandomFeatures, RandomProjection, Scaler
from rpdask.estimators.unsupervised import PCA, KMeans, NearestNeighbors
from rpdask.models.io import read_model, unknown_content, write_model
from rpdask.models.model import EstimatorRecord, Saved
from rpdask.store.commit import new_file
from rpdask.store.paths import PathLike

_CLASSIFIERS = AutoClassifier, CompressiveFLD, KernelFLD, LogisticRegression, SamplingSVC
_ESTIMATORS = {
    kind.__name__: kind for kind in (*_CLASSIFIERS, KMeans, PCA, RandomBins, RandomFeatures, RandomProjection, Scaler)
}


def save(model: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a fitted estimator, or a Pipeline of them, to a folder that appears only when it is complete."""
    check_is_fitted(model)
    write_model(_saved(model), path, overwrite)


def load(path: PathLike) -> Any:
    """Read what `save` wrote."""
    saved = read_model(path)
    try:
        return _built(saved.records, saved.pipeline)
    except (KeyError, TypeError) as error:
        raise unknown_content(path, error) from error


def _saved(model: Any) -> Saved:
    records: list[EstimatorRecord] = []

    def numbered(part: Any) -> Any:
        if type(part) is Pipeline:
            return [(name, numbered(step)) for name, step in part.steps]
        if part is None or isinstance(part, str):
            return part
        records.append(_record(part))
        return len(records) - 1

    return Saved(records, numbered(model))


def _built(records: list[EstimatorRecord], part: Any) -> Any:
    if isinstance(part, list):
        return Pipeline([(name, _built(records, step)) for name, step in part])
    return _restored(records[part]) if isinstance(part, int) else part


def _record(estimator: Any) -> EstimatorRecord:
    if isinstance(estimator, NearestNeighbors):
        raise InputError(
            "A NearestNeighbors only refers to its rows, so it is not saved. Keep the store, and fit anew."
        )
    if type(estimator) not in _ESTIMATORS.values():
        known = ", ".join(_ESTIMATORS)
        raise InputError(f"A {type(estimator).__name__} cannot be saved. Loading builds only these classes: {known}.")
    output = getattr(estimator, "_sklearn_output_config", {}).get("transform")
    return EstimatorRecord(type(estimator).__name__, _settings(estimator), fitted_of(estimator), output)


def _settings(estimator: Any) -> dict[str, Any]:
    settings = estimator.get_params(deep=False)
    if isinstance(settings.get("random_state"), np.random.RandomState | np.random.Generator):
        settings["random_state"] = None  # only a fit draws from it, and what it drew is in the model
    if type(projection := settings.get("projection")) in _ESTIMATORS.values():
        settings["projection"] = {"class": type(projection).__name__, "settings": _settings(projection)}
    return settings


def _unfitted(name: str, settings: dict[str, Any]) -> Any:
    """Parameters that were added since it was saved keep their defaults."""
    if isinstance(projection := settings.get("projection"), dict):
        settings = settings | {"projection": _unfitted(projection["class"], projection["settings"])}
    return _ESTIMATORS[name](**settings)


def _restored(record: EstimatorRecord) -> Any:
    estimator = adopt(_unfitted(record.name, record.settings), record.fitted)
    for name, value in record.notes.items():
        vars(estimator)[name] = _built(*value) if isinstance(value, Saved) else value
    return estimator.set_output(transform=record.output) if record.output else estimator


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
    from rpdask.models.onnx.export import onnx_model

    check_is_fitted(model)
    with new_file(path, overwrite) as staging:
        written = onnx_model(whole_model(model), inputs)
        staging.write_bytes(written.SerializeToString())
    ends = {"inputs": written.graph.input, "outputs": written.graph.output}
    return {end: {value.name: _spelt(onnx, value.type.tensor_type) for value in values} for end, values in ends.items()}


def encode(model: Any, table: Any) -> Any:
    """A table's rows as the model's features, before any scaler: what a graph with ``inputs="features"`` takes.

    The matrix is sparse if the model was trained on sparse features, and lazy if the table is.
    """
    return output(table, first_rows(model, table), "features")


def _spelt(onnx: Any, tensor: Any) -> str:
    shape = " x ".join(str(size.dim_param or size.dim_value) for size in tensor.shape.dim)
    return f"{onnx.TensorProto.DataType.Name(tensor.elem_type).lower()}[{shape}]"
