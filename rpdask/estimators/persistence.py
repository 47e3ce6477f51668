"""Models as zarr arrays and JSON. Loading runs no code: only the classes listed here are ever built."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rpdask import __version__
from rpdask.data.archive import Archive, ArchiveWriter, open_archive
from rpdask.data.atomic import PathLike, new_output
from rpdask.data.matrices import as_block, by_rows, csr
from rpdask.errors import InputError
from rpdask.estimators.features import RandomFeatures
from rpdask.estimators.fld import CompressiveFLD
from rpdask.estimators.kernel_fld import KernelFLD
from rpdask.estimators.projection import RandomProjection
from rpdask.estimators.scaler import Scaler
from rpdask.estimators.svc import SamplingSVC

_ESTIMATORS = {
    kind.__name__: kind for kind in (CompressiveFLD, KernelFLD, RandomFeatures, RandomProjection, SamplingSVC, Scaler)
}


def save(model: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a fitted estimator, or a Pipeline of them, to a folder that appears only when it is complete."""
    check_is_fitted(model)
    with new_output(path, overwrite) as draft:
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
    """JSON, in which an object is always ``{type: content}``."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # only a fit draws from it; what it drew is among the fitted attributes
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_encode(item, archive) for item in value]
    if isinstance(value, dict):
        return {"dict": _encode(list(value.items()), archive)}
    if isinstance(value, np.ndarray):
        archive.put(name := f"array-{len(archive.arrays)}", value)
        return {"objects" if value.dtype == object else "array": name}
    if sp.issparse(value):
        return {"csr": _encode([value.data, value.indices, value.indptr, value.shape[1]], archive)}
    if type(value) is Pipeline:
        return {"Pipeline": _encode(value.steps, archive)}
    if type(value) in _ESTIMATORS.values():
        return {type(value).__name__: {name: _encode(item, archive) for name, item in vars(value).items()}}
    raise InputError(
        f"A {type(value).__name__} cannot be saved: a model holds only rpdask's estimators and plain values."
    )


def _decode(value: Any, archive: Archive) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "float":
        return float(content)
    if kind == "dict":
        return dict(_decode(content, archive))
    if kind in ("array", "objects"):
        return archive.read(content).astype(object) if kind == "objects" else archive.read(content)
    if kind == "csr":
        X = by_rows(csr(*_decode(content, archive)))
        return as_block(X, X.dtype)
    if kind == "Pipeline":
        return Pipeline([tuple(step) for step in _decode(content, archive)])
    model = _ESTIMATORS[kind]()  # parameters added since the model was saved keep their defaults
    model.__dict__.update({name: _decode(item, archive) for name, item in content.items()})
    return model
