"""Plain values as JSON, with their arrays beside it in an archive.

What JSON lacks is an object with one key, which begins with a dollar sign.
"""

import math
import re
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, by_rows, csr
from rpdask.store.archive import Archive, ArchiveWriter

_FIELD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,39}")  # safe in a file's name


def encode(value: Any, archive: ArchiveWriter, path: str) -> Any:
    """Tuples become lists. An array is named after the ``path`` of fields that leads to it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item, archive, f"{path}.{number}") for number, item in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(key, str) and _FIELD.fullmatch(key) for key in value):
        return {key: encode(item, archive, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, dict):  # its keys are users' text, or numbers
        return {"$pairs": encode(list(value.items()), archive, path)}
    if isinstance(value, np.ndarray):
        return {"$array": archive.put(path, value)}
    if sp.issparse(value):
        parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr, "n_features": value.shape[1]}
        return {"$csr": encode(parts, archive, path)}
    raise cannot_save(value)


def cannot_save(value: Any) -> InputError:
    name = type(value).__name__
    return InputError(f"A {name} cannot be saved: a model holds only rpdask's estimators and plain values.")


def decode(value: Any, archive: Archive) -> Any:
    match value:
        case list():
            return [decode(item, archive) for item in value]
        case {"$float": text}:
            return float(text)
        case {"$pairs": pairs}:
            return dict(decode(pairs, archive))
        case {"$array": name}:
            return archive.read(name)
        case {"$csr": parts}:
            return checked_csr(**decode(parts, archive))
        case dict():
            return {key: decode(item, archive) for key, item in value.items()}
    return value


def checked_csr(data: Array, indices: Array, indptr: Array, n_features: int) -> Matrix:
    X = by_rows(csr(data, indices, indptr, n_features))
    return as_block(X, X.dtype)
