"""What 10x Genomics' Cell Ranger writes: a folder, or an HDF5 file. Cells are rows, with their barcodes as ids."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.arrays import MatrixFile
from rpdask.readers.compressed import compressed_rows
from rpdask.readers.genes import SAMPLED_VALUES, gene_names, only_genes, units_of
from rpdask.readers.matrix_market import first_values, read_matrix_market
from rpdask.readers.names import natural_order
from rpdask.readers.options import Reading
from rpdask.readers.text import whole
from rpdask.store.listed import Source
from rpdask.store.table import ID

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
    reading.options.check_used(["label_file", "var_names"], "Cell Ranger's file", "Give its labels with --label-file.")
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
