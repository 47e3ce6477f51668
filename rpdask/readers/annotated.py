"""AnnData, as an h5ad file or a zarr group; and plain zarr arrays."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.errors import InputError, extra
from rpdask.native.jit import Array
from rpdask.readers.arrays import dense_blocks, matrix_table
from rpdask.readers.compressed import compressed_blocks
from rpdask.readers.names import find_column
from rpdask.readers.options import Reading
from rpdask.store.ownership import is_ours
from rpdask.store.table import ID, Table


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
    missing, present = column.isna().to_numpy(), np.array(column.dropna().tolist())
    values = np.zeros(len(column), present.dtype)
    values[~missing] = present
    return values if values.dtype.kind == "U" else np.ma.array(values, mask=missing)


def _read(root: Any, reading: Reading) -> Table:
    options, trained = reading.options, reading.trained
    layer, raw = options.layer or trained.get("layer"), "raw." if "raw.X" in root else "raw/"
    matrices = {"X": "X", "raw": f"{raw}X", **{name: f"layers/{name}" for name in root.get("layers", [])}}
    matrices = {name: key for name, key in matrices.items() if key in root}
    if (layer or "X") not in matrices or "obs" not in root:
        raise InputError(
            f"It has no AnnData matrix {layer or 'X'!r}. With --layer, choose from: {', '.join(matrices)}."
        )
    X, obs = root[matrices[layer or "X"]], _frame(root, "obs")
    genes = _frame(root, f"{raw}var" if matrices[layer or "X"] == f"{raw}X" else "var").index.to_numpy(str)
    names = list(map(str, obs.columns))

    def column(given: Any, remembered: str | None = None) -> str | None:
        return names[find_column(given, names)] if given is not None else remembered if remembered in names else None

    label, ids = column(options.label, trained.get("label")), column(options.id, trained.get("id"))
    keep = [name for name in map(column, options.keep) if name] or [
        name for name in trained.get("keep", []) if name in names
    ]
    kept = {
        name: (v if (v := _values(obs[name])).dtype.kind == "U" else np.ma.filled(v.astype(float), np.nan))
        for name in keep
    }
    kept[ID] = (obs[ids] if ids else obs.index).astype(str).to_numpy(str)
    if sparse := not hasattr(X, "dtype"):
        shape, form = (
            tuple(map(int, X.attrs.get("shape", X.attrs.get("h5sparse_shape")))),
            X.attrs.get("encoding-type", X.attrs.get("h5sparse_format")),
        )
        blocks = compressed_blocks(
            X["data"], X["indices"], X["indptr"], shape=shape, by_row="csr" in str(form), scratch=reading.scratch
        )
    else:
        shape, blocks = X.shape, dense_blocks(X)
    if shape != (len(obs), len(genes)):
        raise InputError(f"Its matrix is {shape}, but it describes {len(obs):,} rows and {len(genes):,} columns.")
    labels, dtype = _values(obs[label]) if label else None, (X["data"] if sparse else X).dtype
    schema = {"feature_names": genes, "label": label, "id": ids, "keep": keep, "layer": layer}
    weight = column(options.weight, None if trained.get("predicting") else trained.get("weight"))
    schema |= {"weight": weight} if weight else {}
    weights = _values(obs[weight]) if weight else None
    return matrix_table(blocks, shape, dtype, sparse, labels, kept, weights, **schema)


def read_h5ad(path: Path, reading: Reading) -> Table:
    try:
        file = extra("h5py", "anndata").File(path, "r")
        cache = file.id.get_mdc_config()  # HDF5 would keep the index of every chunk that was read
        cache.max_size = cache.initial_size
        file.id.set_mdc_config(cache)
        return _read(file, reading)
    except (OSError, KeyError) as error:
        raise InputError(f"It is cut off, damaged or not AnnData ({error}).") from error


def read_anndata_zarr(path: Path, reading: Reading) -> Table:
    import zarr

    if is_ours(path):
        raise InputError(f"{path} is a store. To join stores, add one at a time with ingest --append.")
    try:
        return _read(zarr.open_group(path, mode="r"), reading)
    except KeyError as error:
        raise InputError(f"It is incomplete or not AnnData: it lacks {error}.") from error


def read_zarr_array(path: Path, reading: Reading) -> Table:
    import zarr

    X, transpose = zarr.open_array(path, mode="r"), reading.options.transpose
    return matrix_table(dense_blocks(X, transpose), X.shape[:: -1 if transpose else 1], X.dtype, False)
