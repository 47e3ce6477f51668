"""AnnData, as an object, an h5ad file or a zarr group; and plain zarr arrays."""

import json
import warnings
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError, extra
from rpdask.native.jit import Array
from rpdask.native.matrices import by_rows
from rpdask.readers.arrays import MatrixFile, Slice, Slices, Stream, dense_slices
from rpdask.readers.compressed import compressed_rows
from rpdask.readers.containers import Hdf5Array, opened_hdf5
from rpdask.readers.genes import SAMPLED_VALUES, gene_names, units_of
from rpdask.readers.names import find_column
from rpdask.readers.options import Options, Reading
from rpdask.readers.tenx import matrices_in, read_10x_h5
from rpdask.store.labels import text_array
from rpdask.store.listed import Source
from rpdask.store.locations import open_zarr
from rpdask.store.ownership import is_ours
from rpdask.store.table import EXACT_IN_FLOAT, ID, Role

OPTIONS = "label", "label_file", "multilabel", "id", "keep", "layer", "weight", "var_names"
_OBSM = "obsm/"


def _frame(root: Any, name: str) -> Any:
    """``obs`` or ``var``. Before anndata 0.7 they were record arrays, with their categories under ``uns``."""
    import pandas as pd

    if not getattr(getattr(root[name], "dtype", None), "names", None):
        with warnings.catch_warnings(action="ignore"):  # about old encodings
            return extra("anndata.io", "anndata").read_elem(root[name])
    records, columns = root[name][:], {}
    for field in (field for field in records.dtype.names if records[field].ndim == 1):
        columns[field] = _decoded(records[field])
        if f"uns/{field}_categories" in root:
            columns[field] = pd.Categorical.from_codes(records[field], _decoded(root[f"uns/{field}_categories"][:]))
    return pd.DataFrame(columns).set_index(records.dtype.names[0])


def _decoded(values: Array) -> Array:
    return (
        np.array([v.decode() if isinstance(v, bytes) else v for v in values]) if values.dtype.kind in "SO" else values
    )


def _values(column: Any) -> Array:
    """Numbers masked, and text empty, where missing."""
    if any(isinstance(cell, list) for cell in column.iloc[:1]):
        column = column.map(json.dumps)
    codes, found = column.factorize()
    spelt = any(isinstance(value, str) or (isinstance(value, int) and value >= 2**63) for value in found.tolist())
    if spelt or np.array(found.tolist()).dtype.kind not in "biuf":
        return text_array([*map(str, found), ""], codes)
    return np.ma.array(np.append(values := np.array(found.tolist()), np.zeros(1, values.dtype))[codes], mask=codes < 0)


class Annotated(NamedTuple):
    layers: list[str]
    matrix: Callable[[str], Any]
    obs: Any
    var: Callable[[str], Any]
    """That of a layer."""


def is_anndata(X: Any) -> bool:
    return type(X).__name__ == "AnnData"


def is_on_disk(matrix: Any) -> bool:
    return type(matrix).__module__.partition(".")[0] in ("h5py", "zarr")


def of_object(data: Any) -> Annotated:
    def matrix(layer: str) -> Any:
        if layer in ("X", "raw"):
            return getattr(found := (data if layer == "X" else data.raw).X, "group", found)
        return data.obsm[layer.removeprefix(_OBSM)] if layer.startswith(_OBSM) else data.layers[layer]

    layers = ["X"] * (data.isbacked or data.X is not None) + ["raw"] * (data.raw is not None)
    layers += [*filter(None, data.layers), *(_OBSM + name for name in data.obsm)]
    return Annotated(layers, matrix, data.obs, lambda layer: (data.raw if layer == "raw" else data).var)


def _of_file(root: Any) -> Annotated:
    if "obs" not in root:
        raise InputError("It is neither AnnData nor Cell Ranger's: it has no obs and no barcodes.")
    raw = "raw." if "raw.X" in root else "raw/"
    keys = {"X": "X", "raw": f"{raw}X", **{name: f"layers/{name}" for name in root.get("layers", [])}}
    keys |= {_OBSM + name: _OBSM + name for name in getattr(root.get("obsm"), "keys", list)()}

    def matrix(layer: str) -> Any:
        is_frame = root[keys[layer]].attrs.get("encoding-type") == "dataframe"
        return _frame(root, keys[layer]) if is_frame else root[keys[layer]]

    layers = [name for name, key in keys.items() if key in root]
    return Annotated(layers, matrix, _frame(root, "obs"), lambda layer: _frame(root, raw * (layer == "raw") + "var"))


def chosen_matrix(data: Annotated, options: Options, trained: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """With what a schema says of its columns."""
    layer = options.layer or trained.get("layer")
    if (layer or "X") not in data.layers:
        choices = ", ".join(data.layers)
        raise InputError(f"It has no AnnData matrix {layer or 'X'!r}. With --layer, choose from: {choices}.")
    X = data.matrix(layer or "X")
    if layer and layer.startswith(_OBSM):
        return X.to_numpy() if hasattr(X, "columns") else X, {"layer": layer}
    var = data.var(layer or "X")
    columns = {str(name): own.to_numpy(str) for name, own in var.items() if own.dtype.kind not in "biuf"}
    names = gene_names({"index": var.index.to_numpy(str), **columns}, options, trained)
    values = X.data if sp.issparse(X) else X if hasattr(X, "dtype") else X["data"]
    sample = values[: 1 + SAMPLED_VALUES // max(1, prod(values.shape[1:]))]
    sample = sample.compute() if hasattr(sample, "compute") else sample
    units = units_of(sample.data if sp.issparse(sample) else np.asarray(sample))
    return X, {"feature_names": names, "layer": layer, **units}


def _rows(X: Any, portable: Callable[[Any], Any]) -> tuple[Slices | Stream, tuple[int, ...], Any, bool]:
    """With their shape and type, and whether they are sparse."""
    if not is_on_disk(X):
        return [Slice(X.shape[0], partial(by_rows, X))], X.shape, X.dtype, sp.issparse(X)
    if hasattr(X, "dtype"):
        return dense_slices(portable(X)), X.shape, X.dtype, False
    shape = tuple(map(int, X.attrs.get("shape", X.attrs.get("h5sparse_shape"))))
    by_row = "csr" in str(X.attrs.get("encoding-type", X.attrs.get("h5sparse_format")))
    rows = compressed_rows(portable(X["data"]), portable(X["indices"]), X["indptr"], shape=shape, by_row=by_row)
    return rows, shape, X["data"].dtype, True


def annotated_matrix(data: Annotated, reading: Reading, portable: Callable[[Any], Any] = lambda X: X) -> MatrixFile:
    """``portable`` makes an array on disk into one that a task can read."""
    options, trained, obs = reading.options, reading.trained, data.obs.rename(columns=str)
    options.check_used(OPTIONS, "AnnData")
    names, (X, schema) = list(obs.columns), chosen_matrix(data, options, trained)

    def column(given: Any, remembered: str | None = None) -> str | None:
        return names[find_column(given, names)] if given is not None else remembered if remembered in names else None

    label, ids = column(options.label, trained.get("label")), column(options.id, trained.get("id"))
    weight = column(options.weight, None if trained.get("predicting") else trained.get("weight"))
    keep = [name for name in map(column, options.keep) if name] or [n for n in trained.get("keep", []) if n in names]
    vectors: dict[Any, Array] = {name: _kept(_values(obs[name])) for name in keep}
    vectors[ID] = text_array(list(map(str, obs[ids] if ids else obs.index)))
    rows, shape, dtype, sparse = _rows(X, portable)
    described = len(obs), len(schema["feature_names"]) if "feature_names" in schema else shape[-1]
    if shape != described:
        raise InputError(f"Its matrix is {shape}, but it describes {described[0]:,} rows and {described[1]:,} columns.")
    schema |= {"label": label, "id": ids, "keep": keep} | ({"weight": weight} if weight else {})
    vectors |= {role: _values(obs[name]) for role, name in ((Role.LABELS, label), (Role.WEIGHTS, weight)) if name}
    return MatrixFile(rows, shape, dtype, sparse, vectors, schema)


def _kept(values: Array) -> Array:
    if values.dtype.kind in "UO":
        return values
    whole = values.dtype.kind in "iu" and not np.ma.is_masked(values)
    if values.dtype.kind in "iu" and not whole and (np.abs(np.ma.filled(values, 0)) > EXACT_IN_FLOAT).any():
        return np.ma.filled(values.astype(str), "")
    return np.asarray(values, np.int64) if whole else np.ma.filled(values.astype(float), np.nan)


def read_hdf5(path: Source, reading: Reading) -> MatrixFile:
    with opened_hdf5(path) as file:
        portable = partial(Hdf5Array.of, path)
        if found := matrices_in(file):
            return read_10x_h5(found, reading, portable)
        return annotated_matrix(_of_file(file), reading, portable)


def read_anndata_zarr(path: Source, reading: Reading) -> MatrixFile:
    if is_ours(path):
        raise InputError(f"{path} is a store. To join stores, add one at a time with ingest --append.")
    try:
        return annotated_matrix(_of_file(open_zarr(path)), reading)
    except KeyError as error:
        raise InputError(f"It is incomplete or not AnnData: it lacks {error}.") from error


def read_zarr_array(path: Source, reading: Reading) -> MatrixFile:
    transpose, schema = reading.orientation((X := open_zarr(path)).shape)
    return MatrixFile(dense_slices(X, transpose), X.shape[:: -1 if transpose else 1], X.dtype, False, {}, schema)
