"""Plain values and arrays in an archive, as JSON in which an object is always ``{type: content}``."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.native.matrices import as_block, by_rows, csr
from rpdask.store.archive import Archive, ArchiveWriter


def encode(value: Any, archive: ArchiveWriter, other: Callable[[Any], Any]) -> Any:
    """Tuples become lists. ``other`` encodes any other type."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item, archive, other) for item in value]
    if isinstance(value, dict):
        return {"dict": encode(list(value.items()), archive, other)}
    if isinstance(value, np.ndarray):
        archive.put(name := f"array-{len(archive.arrays)}", value)
        return {"objects" if value.dtype == object else "array": name}
    if sp.issparse(value):
        return {"csr": encode([value.data, value.indices, value.indptr, value.shape[1]], archive, other)}
    return other(value)


def decode(value: Any, archive: Archive, other: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [decode(item, archive, other) for item in value]
    if not isinstance(value, dict):
        return value
    match next(iter(value.items())):
        case "float", text:
            return float(text)
        case "dict", pairs:
            return dict(decode(pairs, archive, other))
        case "array", name:
            return archive.read(name)
        case "objects", name:
            return archive.read(name).astype(object)
        case "csr", parts:
            X = by_rows(csr(*decode(parts, archive, other)))
            return as_block(X, X.dtype)
    return other(value)
