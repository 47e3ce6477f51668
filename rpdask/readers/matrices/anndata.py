"""Single-cell data: AnnData in memory, h5ad or zarr, and what 10x Genomics' Cell Ranger writes."""

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.names import find_column, folded, natural_order
from rpdask.encoding.targets import text_array
from rpdask.errors import InputError, extra, is_failed_transfer
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import by_rows, look_logged
from rpdask.readers.matrices.arrays import MatrixFile, Slice, Slices, Stream, compressed_rows, dense_slices
from rpdask.readers.matrices.mtx import first_values, read_matrix_market
from rpdask.readers.options import Options, Reading
from rpdask.readers.text import whole
from rpdask.store.ownership import is_ours
from rpdask.store.paths import open_zarr
from rpdask.store.remote_sources import Source
from rpdask.store.table import EXACT_IN_FLOAT, ID, Role


@contextmanager
def opened_hdf5(path: Source) -> Iterator[Any]:
    with ExitStack() as stack:
        try:
            source = path if isinstance(path, Path) else stack.enter_context(path.open("rb"))
            yield stack.enter_context(extra("h5py", "anndata").File(source, "r"))
        except (OSError, KeyError) as error:
            if is_failed_transfer(error):
                raise
            raise InputError(f"It is cut off, damaged or not AnnData ({error}).") from error


@dataclass(frozen=True)
class Hdf5Array:
    """Its file is opened anew for each slice, so it can go to any task."""

    path: Source
    name: str
    shape: tuple[int, ...]
    dtype: Any
    chunks: tuple[int, ...] | None

    @classmethod
    def of(cls, path: Source, array: Any) -> "Hdf5Array":
        return cls(path, array.name, array.shape, array.dtype, array.chunks)

    def __getitem__(self, key: Any) -> Array:
        with opened_hdf5(self.path) as file:
            return file[self.name][key]


SAMPLED_VALUES = 100_000  # enough to tell counts from what was made of them
_GENES = "Gene Expression"


def gene_names(columns: Mapping[str, Array], options: Options, trained: dict[str, Any]) -> Array:
    """The column that the user chose; else the one with most of the training names; else the first."""
    if (wanted := options.var_names) is not None:
        return list(columns.values())[find_column(wanted, list(columns))]
    known = set(map(folded, trained.get("feature_names", ())))
    return max(columns.values(), key=lambda names: len(known and known.intersection(map(folded, names))))


def units_of(values: Array) -> dict[str, bool]:
    """Return what a schema says of these values: whether they are counts, and if not, whether they are logged."""
    if ((values >= 0) & (values == np.rint(values))).all():
        return {"counts": True}
    return {"counts": False, "logged": look_logged(values) or bool(values.min() < 0)}


def _columns(places: Array, X: Matrix) -> Matrix:
    return X[:, places]


def only_genes(matrix: MatrixFile, kinds: Array, reading: Reading) -> MatrixFile:
    """Antibodies and guides are counted on another scale, and would distort each cell's total."""
    names = matrix.schema["feature_names"]
    trained_on = np.isin(names, reading.trained.get("feature_names", ())) & ~np.isin(names, names[kinds == _GENES])
    if not (genes := kinds == _GENES).any() or (kept := genes | trained_on).all():
        return matrix
    reading.note(f"only genes are read: {(~kept).sum():,} features are {', '.join(np.unique(kinds[~kept]))}")
    shape, schema = (matrix.shape[0], int(kept.sum())), matrix.schema | {"feature_names": names[kept]}
    return replace(matrix, shape=shape, schema=schema, steps=(partial(_columns, np.flatnonzero(kept)),))


_FILE = re.compile(r"(?P<sample>(?!\.).*)(?P<role>matrix|barcodes|features|genes)\.(mtx|tsv)(\.\w+)?")


def samples_in(folder: Source) -> dict[str, dict[str, Source]]:
    """By what their names begin with: each sample's files, by their roles."""
    samples: dict[str, dict[str, Source]] = {}
    files: list[Source] = [*folder.iterdir()]
    for file in sorted(files, key=natural_order):
        if found := _FILE.fullmatch(file.name):
            samples.setdefault(found["sample"], {}).setdefault(found["role"].replace("genes", "features"), file)
    return samples


def is_10x(path: Source) -> bool:
    return path.is_dir() and any("barcodes" in files for files in samples_in(path).values())


def _cells_of(file: Source) -> list[list[str]]:
    return [line.split("\t") for line in b"".join(whole(file).pieces()).decode().splitlines() if line]


def _names(ids: Array, symbols: Array, reading: Reading) -> Array:
    return gene_names({"gene_symbols": symbols, "gene_ids": ids}, reading.options, reading.trained)


def read_10x(folder: Source, reading: Reading) -> list[MatrixFile]:
    """One matrix for each sample. They may share a list of features."""
    samples, matrices = samples_in(folder), []
    lists = [files["features"] for files in samples.values() if "features" in files]
    for files in (files for files in samples.values() if files.keys() != {"features"}):
        features = files.get("features", lists[0] if len(lists) == 1 else None)
        if not (features and files.keys() >= {"matrix", "barcodes"}):
            raise InputError(
                "Each sample of a 10x folder needs matrix.mtx, barcodes.tsv, and features.tsv or genes.tsv."
            )
        ids, symbols, kinds = np.array([(own[0], own[:2][-1], own[:3][-1]) for own in _cells_of(features)]).T
        barcodes, names = np.array([own[0] for own in _cells_of(files["barcodes"])]), _names(ids, symbols, reading)
        transposing = replace(reading, options=replace(reading.options, transpose=True))
        matrix = read_matrix_market(files["matrix"], transposing, barcodes, names)
        matrix.schema.update(units_of(first_values(files["matrix"])))
        matrices.append(only_genes(matrix, kinds, reading))
    return matrices


def matrices_in(file: Any) -> list[Any]:
    """The groups of an HDF5 file that Cell Ranger wrote. Before its version 3, there was one for each genome."""
    return [group for group in file.values() if hasattr(group, "keys") and {"barcodes", "indptr"} <= group.keys()]


def read_10x_h5(groups: list[Any], reading: Reading, portable: Callable[[Any], Any]) -> MatrixFile:
    if len(groups) > 1:
        raise InputError("It has a matrix for each of several genomes. Join them into an h5ad file first.")
    reading.options.check_used(["label_file", "var_names"], "Cell Ranger's file", "Give its labels with `label_file`.")
    group = groups[0]

    def text(*keys: str) -> Array:
        return np.array(next(group[key] for key in keys if key in group).asstr("utf-8")[:], str)

    shape, barcodes = tuple(map(int, group["shape"][:][::-1])), text("barcodes")
    names = _names(text("features/id", "genes"), text("features/name", "gene_names"), reading)
    if shape != (len(barcodes), len(names)):
        raise InputError(f"Its matrix is {shape}, but it has {len(barcodes):,} barcodes and {len(names):,} features.")
    rows = compressed_rows(
        portable(group["data"]), portable(group["indices"]), group["indptr"], shape=shape, by_row=True
    )
    schema = {"feature_names": names, **units_of(group["data"][:SAMPLED_VALUES])}
    matrix = MatrixFile(rows, shape, np.float64, True, {ID: barcodes}, schema)
    return only_genes(matrix, text("features/feature_type", "gene_names"), reading)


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
        raise InputError(f"It has no AnnData matrix {layer or 'X'!r}. With `layer`, choose from: {choices}.")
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
        raise InputError(f"{path} is a store. To join stores, add one at a time with `append=True`.")
    try:
        return annotated_matrix(_of_file(open_zarr(path)), reading)
    except KeyError as error:
        raise InputError(f"It is incomplete or not AnnData: it lacks {error}.") from error


def read_zarr_array(path: Source, reading: Reading) -> MatrixFile:
    transpose, schema = reading.orientation((X := open_zarr(path)).shape)
    return MatrixFile(dense_slices(X, transpose), X.shape[:: -1 if transpose else 1], X.dtype, False, {}, schema)
