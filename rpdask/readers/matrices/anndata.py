"""Single-cell data: AnnData in memory, h5ad or zarr, and what 10x Genomics' Cell Ranger writes.

Only ``obs``, ``var`` and a sample of the values are read here. Tasks read the matrix, slice by slice.
"""

import json
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.names import ColumnName, find_column, folded, natural_order
from rpdask.encoding.schema import Schema
from rpdask.encoding.targets import text_array
from rpdask.errors import InputError, extra, is_failed_transfer
from rpdask.native.jit import Array
from rpdask.native.matrices import by_rows, look_logged
from rpdask.readers.matrices.arrays import MatrixFile, RowSlice, Stream, compressed_rows, dense_slices, oriented
from rpdask.readers.matrices.mtx import first_values, read_matrix_market
from rpdask.readers.options import Options, Purpose, Reading
from rpdask.readers.text import read_all
from rpdask.store.ownership import is_ours
from rpdask.store.paths import open_zarr
from rpdask.store.remote_sources import Source
from rpdask.store.table import EXACT_IN_FLOAT, ID, Role

OPTIONS = "label", "label_file", "multilabel", "id", "keep", "layer", "weight", "var_names"
_SAMPLED_VALUES = 100_000  # enough to tell counts from what was made of them
_OBSM = "obsm/"
_GENES = "Gene Expression"
_10X_FILE = re.compile(r"(?P<sample>(?!\.).*)(?P<role>matrix|barcodes|features|genes)\.(mtx|tsv)(\.\w+)?")
_Portable = Callable[[Any], Any]  # makes an array on disk into one that any task can read


def read_hdf5(path: Source, reading: Reading) -> MatrixFile:
    """Open an h5ad file, or one of Cell Ranger's. Before version 3, that wrote a group for each genome."""
    with _open_hdf5(path) as file:
        portable = partial(_Hdf5Array, path)
        groups = [group for group in file.values() if hasattr(group, "keys") and {"barcodes", "indptr"} <= group.keys()]
        if len(groups) > 1:
            raise InputError("It has a matrix for each of several genomes. Join them into an h5ad file first.")
        if groups:
            return _read_10x_group(groups[0], reading, portable)
        return annotated_matrix(_of_file(file), reading, portable)


def read_anndata_zarr(path: Source, reading: Reading) -> MatrixFile:
    if is_ours(path):
        raise InputError(f"{path} is a store. To join stores, add one at a time with `append=True`.")
    try:
        return annotated_matrix(_of_file(open_zarr(path)), reading)
    except KeyError as error:
        raise InputError(f"It is incomplete or not AnnData: it lacks {error}.") from error


def read_zarr_array(path: Source, reading: Reading) -> MatrixFile:
    X = open_zarr(path)
    transpose, schema = reading.orientation(X.shape)
    return MatrixFile(dense_slices(X, transpose), oriented(X.shape, transpose), X.dtype, sparse=False, schema=schema)


@contextmanager
def _open_hdf5(path: Source) -> Iterator[Any]:
    with ExitStack() as stack:
        try:
            source = path if isinstance(path, Path) else stack.enter_context(path.open("rb"))
            yield stack.enter_context(extra("h5py", "anndata").File(source, "r"))
        except (OSError, KeyError) as error:
            if is_failed_transfer(error):
                raise
            raise InputError(f"It is cut off, damaged or not AnnData ({error}).") from error


class _Hdf5Array:
    """An HDF5 data set whose file is opened anew for each slice, so that it can go to any task."""

    def __init__(self, path: Source, array: Any) -> None:
        self.path = path
        self.name, self.shape, self.dtype, self.chunks = array.name, array.shape, array.dtype, array.chunks

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Array:
        with _open_hdf5(self.path) as file:
            return file[self.name][key]


class AnnDataView(NamedTuple):
    """What is read of an AnnData, in memory or on disk. A layer is X, raw, a key of ``layers``, or obsm/NAME."""

    layers: list[str]
    obs: Any
    matrix_of: Callable[[str], Any]
    var_of: Callable[[str], Any]


def is_anndata(X: object) -> bool:
    return type(X).__name__ == "AnnData"


def is_on_disk(matrix: object) -> bool:
    return type(matrix).__module__.partition(".")[0] in ("h5py", "zarr")


def of_object(data: Any) -> AnnDataView:
    def matrix_of(layer: str) -> Any:
        if layer in ("X", "raw"):
            X = data.X if layer == "X" else data.raw.X
            return getattr(X, "group", X)  # a backed sparse matrix wraps its group
        return in_memory(data.obsm[layer.removeprefix(_OBSM)]) if layer.startswith(_OBSM) else data.layers[layer]

    def var_of(layer: str) -> Any:
        return in_memory(data.raw.var if layer == "raw" else data.var)

    present = {"X": data.isbacked or data.X is not None, "raw": data.raw is not None}
    layers = [*filter(present.get, present), *filter(None, data.layers), *(_OBSM + name for name in data.obsm)]
    return AnnDataView(layers, in_memory(data.obs), matrix_of, var_of)


def in_memory(frame: Any) -> Any:
    """Return the ``obs`` or ``var`` of a lazy AnnData as a pandas frame, and anything else as it is."""
    return frame.to_memory() if type(frame).__name__ == "Dataset2D" else frame


def _of_file(root: Any) -> AnnDataView:
    if "obs" not in root:
        raise InputError("It is neither AnnData nor Cell Ranger's: it has no obs and no barcodes.")
    raw = "raw." if "raw.X" in root else "raw/"
    keys = {"X": "X", "raw": f"{raw}X", **{name: f"layers/{name}" for name in root.get("layers", [])}}
    obsm = root.get("obsm", {})
    fields = obsm.dtype.names or () if hasattr(obsm, "dtype") else ()  # before anndata 0.7, it was one record array
    keys |= {_OBSM + name: "obsm" if fields else _OBSM + name for name in fields or getattr(obsm, "keys", list)()}

    def matrix_of(layer: str) -> Any:
        if keys[layer] == "obsm":
            return obsm[:][layer.removeprefix(_OBSM)]
        is_frame = root[keys[layer]].attrs.get("encoding-type") == "dataframe"
        return _read_frame(root, keys[layer]) if is_frame else root[keys[layer]]

    def var_of(layer: str) -> Any:
        return _read_frame(root, f"{raw}var" if layer == "raw" else "var")

    return AnnDataView([name for name, key in keys.items() if key in root], _read_frame(root, "obs"), matrix_of, var_of)


def _read_frame(root: Any, name: str) -> Any:
    """Read a data frame. Before anndata 0.7 it was a record array, with its categories under ``uns``."""
    import pandas as pd

    if not getattr(getattr(root[name], "dtype", None), "names", None):
        with warnings.catch_warnings(action="ignore"):  # about old encodings
            return extra("anndata.io", "anndata").read_elem(root[name])
    records = root[name][:]
    columns = {field: _decoded(records[field]) for field in records.dtype.names if records[field].ndim == 1}
    for field in columns:
        if f"uns/{field}_categories" in root:
            columns[field] = pd.Categorical.from_codes(records[field], _decoded(root[f"uns/{field}_categories"][:]))
    return pd.DataFrame(columns).set_index(records.dtype.names[0])


def _decoded(values: Array) -> Array:
    if values.dtype.kind not in "SO":
        return values
    return np.array([value.decode() if isinstance(value, bytes) else value for value in values])


def annotated_matrix(data: AnnDataView, reading: Reading, portable: _Portable = lambda X: X) -> MatrixFile:
    """Return the chosen matrix, with the columns of ``obs`` that the options or else the training schema name."""
    options = reading.options
    trained = options.trained
    options.check_used(OPTIONS, "AnnData")
    X, schema = chosen_matrix(data, options)
    obs = data.obs.rename(columns=str)
    names = list(obs.columns)

    def column(given: ColumnName | None, in_training: str | None = None) -> str | None:
        if given is not None:
            return names[find_column(given, names)]
        return in_training if in_training in names else None

    label = column(options.label, trained.label)
    ids = column(options.id, trained.id)
    weight = column(options.weight, None if options.purpose is Purpose.PREDICTING else trained.weight)
    keep = list(filter(None, map(column, options.keep))) or [name for name in trained.keep if name in names]
    vectors: dict[Hashable, Array] = {name: _unmasked(_obs_values(obs[name])) for name in keep}
    vectors[ID] = text_array(list(map(str, obs[ids] if ids else obs.index)))
    rows, shape, dtype, sparse = _open_matrix(X, portable)
    width = shape[-1] if schema.feature_names is None else len(schema.feature_names)
    if shape != (len(obs), width):
        raise InputError(f"Its matrix is {shape}, but it describes {len(obs):,} rows and {width:,} columns.")
    schema = replace(schema, label=label, id=ids, keep=keep, weight=weight)
    vectors |= {role: _obs_values(obs[name]) for role, name in ((Role.LABELS, label), (Role.WEIGHTS, weight)) if name}
    return MatrixFile(rows, shape, dtype, sparse, vectors=vectors, schema=schema)


def chosen_matrix(data: AnnDataView, options: Options) -> tuple[Any, Schema]:
    """Return the layer that the options or else the training schema name, and the schema of its columns."""
    layer = options.layer or options.trained.layer
    key = layer or "X"
    if key not in data.layers:
        raise InputError(f"It has no AnnData matrix {key!r}. With `layer`, choose from: {', '.join(data.layers)}.")
    X = data.matrix_of(key)
    if key.startswith(_OBSM):
        return X.to_numpy() if hasattr(X, "columns") else X, Schema(layer=layer)
    var = data.var_of(key)
    texts = {str(name): column.to_numpy(str) for name, column in var.items() if column.dtype.kind not in "biuf"}
    names = _gene_names({"index": var.index.to_numpy(str), **texts}, options)
    return X, _with_units(Schema(feature_names=names, layer=layer), _first_values(X))


def _first_values(X: Any) -> Array:
    if sp.issparse(X):
        X = X.data
    elif not hasattr(X, "dtype"):  # the group of a sparse matrix on disk
        X = X["data"]
    sample = X[: 1 + _SAMPLED_VALUES // max(1, prod(X.shape[1:]))]
    sample = sample.compute() if hasattr(sample, "compute") else sample
    return sample.data if sp.issparse(sample) else np.asarray(sample)


def _open_matrix(X: Any, portable: _Portable) -> tuple[list[RowSlice] | Stream, tuple[int, ...], np.dtype[Any], bool]:
    """Return the rows, their shape and type, and whether they are sparse."""
    if not is_on_disk(X):
        return [RowSlice(X.shape[0], partial(by_rows, X))], X.shape, X.dtype, sp.issparse(X)
    if hasattr(X, "dtype"):
        return dense_slices(portable(X)), X.shape, X.dtype, False
    shape = tuple(map(int, X.attrs.get("shape", X.attrs.get("h5sparse_shape"))))
    by_row = "csr" in str(X.attrs.get("encoding-type", X.attrs.get("h5sparse_format")))
    rows = compressed_rows(portable(X["data"]), portable(X["indices"]), X["indptr"], shape=shape, by_row=by_row)
    return rows, shape, X["data"].dtype, True


def _obs_values(column: Any) -> Array:
    """Return a column as numbers that are masked where missing, or as text that is empty there."""
    if any(isinstance(cell, list) for cell in column.iloc[:1]):
        column = column.map(json.dumps)
    codes, levels = column.factorize()
    as_list = levels.tolist()
    needs_text = any(isinstance(level, str) or (isinstance(level, int) and level >= 2**63) for level in as_list)
    if needs_text or (numbers := np.array(as_list)).dtype.kind not in "biuf":
        return text_array([*map(str, levels), ""], codes)
    return np.ma.array(np.append(numbers, np.zeros(1, numbers.dtype))[codes], mask=codes < 0)


def _unmasked(values: Array) -> Array:
    """Return a kept column as int64, as floats with NaN, or as text if it has both gaps and very long integers."""
    if values.dtype.kind in "UO":
        return values
    if values.dtype.kind in "iu":
        if not np.ma.is_masked(values):
            return np.asarray(values, np.int64)
        if (np.abs(np.ma.filled(values, 0)) > EXACT_IN_FLOAT).any():
            return np.ma.filled(values.astype(str), "")
    return np.ma.filled(values.astype(float), np.nan)


def _gene_names(columns: Mapping[str, Array], options: Options) -> Array:
    """Return the column that the user chose; else the one with most of the training names; else the first."""
    if options.var_names is not None:
        return list(columns.values())[find_column(options.var_names, list(columns))]
    known = set(map(folded, _trained_names(options)))
    return max(columns.values(), key=lambda names: len(known.intersection(map(folded, names))) if known else 0)


def _trained_names(options: Options) -> Array:
    names = options.trained.feature_names
    return np.empty(0, str) if names is None else names


def _with_units(schema: Schema, values: Array) -> Schema:
    """Note whether these values are counts, and if not, whether they are logged."""
    if ((values >= 0) & (values == np.rint(values))).all():
        return replace(schema, counts=True)
    return replace(schema, counts=False, logged=look_logged(values) or bool(values.min() < 0))


def is_10x(path: Source) -> bool:
    return path.is_dir() and any("barcodes" in files for files in _10x_samples(path))


def read_10x(folder: Source, reading: Reading) -> list[MatrixFile]:
    """Open a matrix for each sample in a folder. The samples may share one list of features."""
    samples = _10x_samples(folder)
    feature_lists = [files["features"] for files in samples if "features" in files]
    transposing = replace(reading, options=replace(reading.options, transpose=True))
    matrices = []
    for files in (files for files in samples if files.keys() != {"features"}):
        features = files.get("features", feature_lists[0] if len(feature_lists) == 1 else None)
        if not (features and files.keys() >= {"matrix", "barcodes"}):
            raise InputError(
                "Each sample of a 10x folder needs matrix.mtx, barcodes.tsv, and features.tsv or genes.tsv."
            )
        # Older lists have fewer than three columns, and their last stands in for the others.
        ids, symbols, kinds = np.array([(row[0], row[:2][-1], row[:3][-1]) for row in _read_tsv(features)]).T
        barcodes = np.array([row[0] for row in _read_tsv(files["barcodes"])])
        matrix = read_matrix_market(files["matrix"], transposing, barcodes, _10x_names(ids, symbols, reading))
        matrix = replace(matrix, schema=_with_units(matrix.schema, first_values(files["matrix"])))
        matrices.append(_only_genes(matrix, kinds, reading))
    return matrices


def _10x_samples(folder: Source) -> list[dict[str, Source]]:
    """Return each sample's files, by their roles. A sample is the files whose names begin alike."""
    samples: dict[str, dict[str, Source]] = {}
    files: list[Source] = [*folder.iterdir()]
    for file in sorted(files, key=natural_order):
        if found := _10X_FILE.fullmatch(file.name):
            samples.setdefault(found["sample"], {}).setdefault(found["role"].replace("genes", "features"), file)
    return list(samples.values())


def _read_tsv(path: Source) -> list[list[str]]:
    return [line.split("\t") for line in read_all(path).decode().splitlines() if line]


def _10x_names(ids: Array, symbols: Array, reading: Reading) -> Array:
    return _gene_names({"gene_symbols": symbols, "gene_ids": ids}, reading.options)


def _read_10x_group(group: Any, reading: Reading, portable: _Portable) -> MatrixFile:
    def text(*keys: str) -> Array:
        return np.array(next(group[key] for key in keys if key in group).asstr("utf-8")[:], str)

    reading.options.check_used(["label_file", "var_names"], "Cell Ranger's file", "Give its labels with `label_file`.")
    shape = tuple(map(int, group["shape"][:][::-1]))
    barcodes = text("barcodes")
    names = _10x_names(text("features/id", "genes"), text("features/name", "gene_names"), reading)
    if shape != (len(barcodes), len(names)):
        raise InputError(f"Its matrix is {shape}, but it has {len(barcodes):,} barcodes and {len(names):,} features.")
    values, indices = portable(group["data"]), portable(group["indices"])
    rows = compressed_rows(values, indices, group["indptr"], shape=shape, by_row=True)
    schema = _with_units(Schema(feature_names=names), group["data"][:_SAMPLED_VALUES])
    matrix = MatrixFile(rows, shape, np.float64, sparse=True, vectors={ID: barcodes}, schema=schema)
    return _only_genes(matrix, text("features/feature_type", "gene_names"), reading)


def _only_genes(matrix: MatrixFile, kinds: Array, reading: Reading) -> MatrixFile:
    """Drop antibodies and guides, unless the model was trained on them: they would distort each cell's total."""
    names = matrix.schema.feature_names
    assert names is not None
    genes = kinds == _GENES
    kept = genes | (np.isin(names, _trained_names(reading.options)) & ~np.isin(names, names[genes]))
    if not genes.any() or kept.all():
        return matrix
    reading.note(f"only genes are read: {(~kept).sum():,} features are {', '.join(np.unique(kinds[~kept]))}")
    schema = replace(matrix.schema, feature_names=names[kept])
    take_columns = itemgetter(np.s_[:, np.flatnonzero(kept)])
    return replace(matrix, shape=(matrix.shape[0], int(kept.sum())), schema=schema, steps=(take_columns,))
