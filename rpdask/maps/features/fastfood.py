"""Fastfood (Le, Sarlós and Smola): each block of frequencies is ``S H G Pi H B``."""

from functools import lru_cache

import numpy as np
from scipy.sparse import issparse

from rpdask.errors import InputError
from rpdask.maps.features.design import Design, FeatureMap
from rpdask.maps.features.waves import chi_squared, turns_per_unit
from rpdask.maps.step import DenseStep
from rpdask.native.elementary import write_waves
from rpdask.native.hadamard import padded, signed_transform
from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.random import normals, signs, stream, words
from rpdask.native.vectors import empty_lines, lanes_of, lanes_to_rows, load, rows_to_lanes, store

MAX_FEATURES = 2**17  # its three buffers then take 24 MB
_SMALLEST_ORDER = 16  # smaller blocks give frequencies that are far from normal
_DENSE_ENTRIES = 2**21  # of sparse rows that are made dense at a time
_MOST_LANES = 16  # rows that are transformed together


@lru_cache(maxsize=4)
def _diagonals(design: Design) -> tuple[Array, Array, Array, Array]:
    """B, Pi and G with one line a block, and S with the kernel's scale."""
    seed, count, order = design.seed, design.n_frequencies, padded(max(design.n_features, _SMALLEST_ORDER))
    n_blocks = -(-count // order)
    flips = signs(stream(seed, "fastfood", "B"), np.arange(n_blocks * design.n_features)).reshape(n_blocks, -1)
    shuffles = np.argsort(words(stream(seed, "fastfood", "Pi"), n_blocks * order).reshape(n_blocks, order), axis=1)
    gaussians = normals(stream(seed, "fastfood", "G"), np.arange(n_blocks), order)
    lengths = np.repeat(order * np.square(gaussians, dtype=np.float64).sum(axis=1), order)[:count]
    scales = np.sqrt(chi_squared(stream(seed, "fastfood", "S"), count, order) / lengths)
    return flips, shuffles.astype(np.int32), gaussians, scales * turns_per_unit(design)


class Fastfood(FeatureMap, DenseStep):
    def __post_init__(self) -> None:
        if self.design.n_features > MAX_FEATURES:
            raise InputError(f"Fastfood takes at most {MAX_FEATURES:,} columns. Choose the kind 'sparse' or 'fourier'.")
        super().__post_init__()

    def into(self, X: Matrix, out: Array) -> None:
        flips, shuffles, gaussians, scales = _diagonals(self.design)
        lines = tuple(empty_lines(shuffles.shape[1], X.dtype) for _ in range(3))
        height = max(_MOST_LANES, _DENSE_ENTRIES // shuffles.shape[1]) if issparse(X) else len(out)
        for start in range(0, len(out), height):
            rows = X[start : start + height].toarray() if issparse(X) else X
            _fastfood(rows, flips, shuffles, gaussians, scales.astype(X.dtype), *lines, out[start : start + height])


@compiled
def _fastfood(
    X: Array,
    flips: Array,
    shuffles: Array,
    gaussians: Array,
    scales: Array,
    source: Array,
    first: Array,
    second: Array,
    out: Array,
) -> None:
    lanes, order = lanes_of(X), len(source)
    phases, no_origin = np.empty((lanes, len(scales)), X.dtype), np.empty(0, X.dtype)
    for row in range(0, len(X), lanes):
        rows_to_lanes(X, row, 0, X.shape[1], no_origin, source)
        for block in range(len(flips)):
            signed_transform(source, flips[block], first)
            for j in range(order):
                store(second, j * lanes, load(first, shuffles[block, j] * lanes))
            signed_transform(second, gaussians[block], second)
            lanes_to_rows(second, min(order, len(scales) - block * order), phases, 0, block * order)
        write_waves(phases, scales, out[row : row + lanes])
