"""Saving and loading estimators. Loading runs no code: only the classes listed here are ever built."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rpdask.errors import InputError
from rpdask.estimators.attributes import fitted_attributes
from rpdask.estimators.base import Estimator, adopt, fitted_of
from rpdask.estimators.features import RandomFeatures
from rpdask.estimators.fld import CompressiveFLD
from rpdask.estimators.kernel_fld import KernelFLD
from rpdask.estimators.kmeans import KMeans
from rpdask.estimators.logistic import LogisticRegression
from rpdask.estimators.neighbours import NearestNeighbors
from rpdask.estimators.pca import PCA
from rpdask.estimators.projection import RandomProjection
from rpdask.estimators.scaler import Scaler
from rpdask.estimators.svc import SamplingSVC
from rpdask.models.files import read_model, unknown_content, write_model
from rpdask.models.records import Record, Saved
from rpdask.store.locations import PathLike
from rpdask.store.values import cannot_save

_CLASSIFIERS = CompressiveFLD, KernelFLD, LogisticRegression, SamplingSVC
_ESTIMATORS = {kind.__name__: kind for kind in (*_CLASSIFIERS, KMeans, PCA, RandomFeatures, RandomProjection, Scaler)}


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
    records: list[Record] = []

    def numbered(part: Any) -> Any:
        if type(part) is Pipeline:
            return [(name, numbered(step)) for name, step in part.steps]
        if part is None or isinstance(part, str):
            return part
        records.append(_record(part))
        return len(records) - 1

    return Saved(records, numbered(model))


def _built(records: list[Record], part: Any) -> Any:
    if isinstance(part, list):
        return Pipeline([(name, _built(records, step)) for name, step in part])
    return _restored(records[part]) if isinstance(part, int) else part


def _record(estimator: Any) -> Record:
    if isinstance(estimator, NearestNeighbors):
        raise InputError(
            "A NearestNeighbors only refers to its rows, so it is not saved. Keep the store, and fit anew."
        )
    if type(estimator) not in _ESTIMATORS.values():
        raise cannot_save(estimator)
    settings, fitted, attributes = _settings(estimator), fitted_of(estimator), dict(vars(estimator))
    output = attributes.pop("_sklearn_output_config", {}).get("transform")
    shown = fitted_attributes(type(estimator), fitted)
    if not np.array_equal(attributes.get("feature_names_in_", ()), shown.get("feature_names_in_", ())):
        shown.pop("feature_names_in_", None)
    notes = {
        name: _saved(value) if isinstance(value, Estimator | Pipeline) else value
        for name, value in attributes.items()
        if name not in {*settings, *shown, "_fitted", "projection_", *["labels_"] * isinstance(estimator, KMeans)}
    }
    return Record(type(estimator).__name__, settings, fitted, output, notes)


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


def _restored(record: Record) -> Any:
    estimator = adopt(_unfitted(record.name, record.settings), record.fitted)
    for name, value in record.notes.items():
        vars(estimator)[name] = _built(*value) if isinstance(value, Saved) else value
    return estimator.set_output(transform=record.output) if record.output else estimator
