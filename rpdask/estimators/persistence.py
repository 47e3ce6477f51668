"""Models as zarr arrays and JSON. Loading runs no code: only the classes listed here are ever built."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rpdask import __version__
from rpdask.errors import InputError
from rpdask.estimators.features import RandomFeatures
from rpdask.estimators.fld import CompressiveFLD
from rpdask.estimators.kernel_fld import KernelFLD
from rpdask.estimators.projection import RandomProjection
from rpdask.estimators.scaler import Scaler
from rpdask.estimators.svc import SamplingSVC
from rpdask.store.archive import Archive, ArchiveWriter, open_archive
from rpdask.store.atomic import new_folder
from rpdask.store.locations import PathLike
from rpdask.store.values import decode, encode

_ESTIMATORS = {
    kind.__name__: kind for kind in (CompressiveFLD, KernelFLD, RandomFeatures, RandomProjection, SamplingSVC, Scaler)
}


def save(model: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a fitted estimator, or a Pipeline of them, to a folder that appears only when it is complete."""
    check_is_fitted(model)
    with new_folder(path, overwrite) as draft:
        archive = ArchiveWriter(draft)
        archive.close("model", {"model": _encode(model, archive), "written_by": __version__})


def load(path: PathLike) -> Any:
    """Read what `save` wrote."""
    archive = open_archive(path, "model")
    try:
        return _decode(archive.manifest["model"], archive)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} holds something that this rpdask does not know ({error}). Upgrade it.") from error


def _encode(value: Any, archive: ArchiveWriter) -> Any:
    return encode(value, archive, partial(_encode_object, archive))


def _encode_object(archive: ArchiveWriter, value: Any) -> Any:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # only a fit draws from it; what it drew is among the fitted attributes
    if type(value) is Pipeline:
        return {"Pipeline": _encode(value.steps, archive)}
    if type(value) in _ESTIMATORS.values():
        return {type(value).__name__: {name: _encode(item, archive) for name, item in vars(value).items()}}
    raise InputError(
        f"A {type(value).__name__} cannot be saved: a model holds only rpdask's estimators and plain values."
    )


def _decode(value: Any, archive: Archive) -> Any:
    return decode(value, archive, partial(_decode_object, archive))


def _decode_object(archive: Archive, value: dict[str, Any]) -> Any:
    ((kind, content),) = value.items()
    if kind == "Pipeline":
        return Pipeline([tuple(step) for step in _decode(content, archive)])
    model = _ESTIMATORS[kind]()  # parameters added since the model was saved keep their defaults
    model.__dict__.update({name: _decode(item, archive) for name, item in content.items()})
    return model
