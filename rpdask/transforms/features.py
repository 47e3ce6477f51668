"""Random features: maps z whose inner products ``z(x)'z(y)`` approximate a kernel.

For a shift-invariant kernel, ``z(x) = [cos(W x), sin(W x)] / sqrt(m)``, where the m rows of W are drawn from its
spectrum (Rahimi and Recht). W is dense, sparse, or made of blocks ``S H G Pi H B`` (Fastfood: Le, Sarlós and Smola).
A polynomial kernel has its monomials, or the convolution of a count sketch for each factor (Pham and Pagh).
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from math import comb, factorial, prod
from typing import NamedTuple

import numpy as np
import scipy
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.elementary import write_waves
from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.random import normals, signs, stream, uniforms, words
from rpdask.native.vectors import (
    empty_lines,
    lanes_of,
    lanes_to_rows,
    load,
    next_power_of_two,
    rows_to_lanes,
    signed_transform,
    store,
)
from rpdask.transforms.kernels import Kernel
from rpdask.transforms.projections.dense import Entrywise, Gaussian
from rpdask.transforms.projections.sparse import KaneNelson
from rpdask.transforms.step import DenseStep, Densify, Step

MAX_FEATURES = 2**17  # for Fastfood, whose three buffers then take 24 MB
_SMALLEST_ORDER = 16  # smaller blocks of Fastfood give frequencies that are far from normal
_DENSE_ENTRIES = 2**21  # of sparse rows that are made dense at a time
_MOST_LANES = 16  # rows that are transformed together
_MOST_DENSITY = 1 / 3  # of a sparse W. There the entries' fourth moment is the normal one's.
_LEAST_DIVISOR = np.float32(1e-9)  # keeps a quotient of normals finite


class FeatureDesign(NamedTuple):
    seed: int
    width: int
    n_features: int
    kernel: str
    gamma: float
    degree: int
    coef0: float
    nu: float
    nonzeros: int

    @property
    def n_frequencies(self) -> int:
        return -(-self.width // 2)


@dataclass
class FeatureMap(Step):
    design: FeatureDesign

    def __post_init__(self) -> None:
        self.width = self.design.width


def _chi_squared(key: np.uint64, count: int, degrees: float) -> Array:
    return 2 * scipy.special.gammaincinv(degrees / 2, uniforms(key, np.arange(count)))


@lru_cache(maxsize=4)
def _turns_per_unit(design: FeatureDesign) -> Array:
    """Return for each frequency the factor from a standard draw to the kernel's spectrum, in turns.

    The spectrum is normal with variance ``2 gamma`` for RBF, Student's t with ``2 nu`` degrees of freedom and
    the same scale for Matérn, and Cauchy with scale ``gamma`` for the Laplacian.
    """
    scales = np.full(design.n_frequencies, design.gamma if design.kernel == "laplacian" else (2 * design.gamma) ** 0.5)
    if design.kernel == "matern":
        scales *= np.sqrt(2 * design.nu / _chi_squared(stream(design.seed, "matern"), len(scales), 2 * design.nu))
    return scales / (2 * np.pi)


class Waves(FeatureMap, DenseStep):
    """Cosines and sines of a random projection."""

    @abstractmethod
    def phases(self, X: Matrix) -> tuple[Array, Array | float]:
        """Return the rows' products with the frequencies, and the factors that make those frequencies standard."""

    def into(self, X: Matrix, out: Array) -> None:
        phases, scales = self.phases(X)
        write_waves(phases, (scales * _turns_per_unit(self.design)).astype(X.dtype), out)


class _Cauchy(Entrywise):
    def draw(self, columns: Array) -> Array:
        numerators = normals(stream(self.seed, "cauchy", 0), columns, self.width)
        denominators = normals(stream(self.seed, "cauchy", 1), columns, self.width)
        return numerators / np.maximum(np.abs(denominators), _LEAST_DIVISOR)


class Fourier(Waves):
    def phases(self, X: Matrix) -> tuple[Array, float]:
        design = self.design
        kind = _Cauchy if design.kernel == "laplacian" else Gaussian
        matrix = kind(design.seed, design.n_frequencies, design.n_features)
        return matrix(X), design.n_frequencies**0.5


class SparseFourier(Waves):
    def phases(self, X: Matrix) -> tuple[Array, Array]:
        design = self.design
        matrix = KaneNelson(design.seed, design.n_frequencies, design.n_features, design.nonzeros)
        sizes = np.diff(matrix.group_edges())  # a row of a larger group is hit less often
        return matrix(X), np.sqrt(np.repeat(sizes, sizes) * len(sizes))


def nonzeros_for(differences: Matrix, gamma: float, n_frequencies: int) -> int:
    """Return the entries a column that keep the bias at half the sampling error, given differences of typical rows.

    If a share q of the entries is not zero, the RBF kernel K of a difference z comes out too large by about
    ``K gamma^2 sum(z^4) / (6 q)``: a difference in few features mostly misses the matrix.
    """
    squares = gamma * differences.astype(np.float64) ** 2
    spikiness = np.mean(np.exp(-squares.sum(axis=1)) * (squares**2).sum(axis=1))
    share = spikiness / 3 * (2 * n_frequencies) ** 0.5
    needed = next_power_of_two(max(KaneNelson.nonzeros, int(share * n_frequencies)))
    return min(needed, max(1, int(_MOST_DENSITY * n_frequencies)))


@lru_cache(maxsize=4)
def _fastfood_factors(design: FeatureDesign) -> tuple[Array, Array, Array, Array]:
    """Return the signs B, the permutations Pi and the normals G, one row a block; and S times the kernel's scale."""
    seed, count = design.seed, design.n_frequencies
    order = next_power_of_two(max(design.n_features, _SMALLEST_ORDER))
    n_blocks = -(-count // order)
    B = signs(stream(seed, "fastfood", "B"), np.arange(n_blocks * design.n_features)).reshape(n_blocks, -1)
    Pi = np.argsort(words(stream(seed, "fastfood", "Pi"), n_blocks * order).reshape(n_blocks, order), axis=1)
    G = normals(stream(seed, "fastfood", "G"), np.arange(n_blocks), order)
    squared_norms = np.repeat(order * np.square(G, dtype=np.float64).sum(axis=1), order)[:count]
    S = np.sqrt(_chi_squared(stream(seed, "fastfood", "S"), count, order) / squared_norms)
    return B, Pi.astype(np.int32), G, S * _turns_per_unit(design)


class Fastfood(FeatureMap, DenseStep):
    def __post_init__(self) -> None:
        if self.design.n_features > MAX_FEATURES:
            raise InputError(f"Fastfood takes at most {MAX_FEATURES:,} columns. Choose the kind 'sparse' or 'fourier'.")
        super().__post_init__()

    def into(self, X: Matrix, out: Array) -> None:
        B, Pi, G, S = _fastfood_factors(self.design)
        order = Pi.shape[1]
        buffers = [empty_lines(order, X.dtype) for _ in range(3)]
        height = max(_MOST_LANES, _DENSE_ENTRIES // order) if sp.issparse(X) else len(out)
        for start in range(0, len(out), height):
            rows = X[start : start + height].toarray() if sp.issparse(X) else X
            _fastfood(rows, B, Pi, G, S.astype(X.dtype), *buffers, out[start : start + height])


@compiled
def _fastfood(X: Array, B: Array, Pi: Array, G: Array, S: Array, x: Array, HBx: Array, Wx: Array, out: Array) -> None:
    lanes = lanes_of(X)
    order = len(x)
    phases = np.empty((lanes, len(S)), X.dtype)
    no_origin = np.empty(0, X.dtype)
    for row in range(0, len(X), lanes):
        rows_to_lanes(X, row, 0, X.shape[1], no_origin, x)
        for block in range(len(B)):
            signed_transform(x, B[block], HBx)
            for j in range(order):
                store(Wx, j * lanes, load(HBx, Pi[block, j] * lanes))
            signed_transform(Wx, G[block], Wx)
            lanes_to_rows(Wx, min(order, len(S) - block * order), phases, 0, block * order)
        write_waves(phases, S, out[row : row + lanes])


class TensorSketch(FeatureMap):
    def sketches(self) -> Iterator[tuple[KaneNelson, Array]]:
        """Yield a count sketch for each factor, with its image of the kernel's constant."""
        design = self.design
        d = design.n_features
        constant = sp.csr_array(([design.coef0**0.5], [d], [0, 1]), shape=(1, d + 1))  # one more feature
        for factor in range(design.degree):
            sketch = KaneNelson(int(stream(design.seed, "tensorsketch", factor)), design.width, d, nonzeros=1)
            yield sketch, sketch(constant)

    def __call__(self, X: Matrix) -> Array:
        spectrum = 1
        for sketch, constant in self.sketches():
            spectrum = spectrum * scipy.fft.rfft(self.design.gamma**0.5 * sketch(X) + constant.astype(X.dtype))
        return np.ascontiguousarray(scipy.fft.irfft(spectrum, self.width))


def n_monomials(design: FeatureDesign) -> int:
    return comb(design.n_features + bool(design.coef0) + design.degree - 1, design.degree)


@lru_cache(maxsize=2)
def monomials(n_variables: int, degree: int) -> tuple[Array, Array]:
    """Return the variables of each monomial, one row for each factor, and the roots of their coefficients."""
    terms = list(combinations_with_replacement(range(n_variables), degree))
    coefficients = [factorial(degree) / prod(map(factorial, Counter(term).values())) for term in terms]
    return np.array(terms).T, np.sqrt(coefficients)


class Monomials(FeatureMap):
    def __post_init__(self) -> None:
        self.width = n_monomials(self.design)
        if self.width > self.design.width:
            raise InputError(
                f"The exact map has {self.width:,} features, more than n_components. Choose 'tensorsketch'."
            )

    def __call__(self, X: Matrix) -> Array:
        design = self.design
        variables = design.gamma**0.5 * Densify(X.shape[1])(X)
        if design.coef0:
            variables = np.pad(variables, ((0, 0), (0, 1)), constant_values=design.coef0**0.5)
        factors, weights = monomials(variables.shape[1], design.degree)
        out = np.tile(weights.astype(X.dtype), (len(variables), 1))
        for columns in factors:
            out *= variables[:, columns]
        return out


# Each kind, with the kernels that it approximates.
@dataclass
class Nystrom(FeatureMap):
    """The kernel values with some training rows, times ``basis``."""

    landmarks: Matrix
    basis: Array
    is_costly = True

    @property
    def kernel(self) -> Kernel:
        design = self.design
        dtype = "float64" if design.kernel == "poly" else self.basis.dtype.name
        return Kernel(design.kernel, design.gamma, design.degree, design.coef0, dtype)

    def __call__(self, X: Matrix) -> Array:
        out = np.empty((X.shape[0], self.width), X.dtype)
        for rows, tile in self.kernel.tiles(X, self.landmarks):
            out[rows] = tile @ self.basis
        return out


FEATURES: dict[str, tuple[type[FeatureMap], tuple[str, ...]]] = {
    "fourier": (Fourier, ("rbf", "laplacian", "matern")),
    "fastfood": (Fastfood, ("rbf", "matern")),
    "sparse": (SparseFourier, ("rbf", "matern")),
    "tensorsketch": (TensorSketch, ("poly",)),
    "exact": (Monomials, ("poly",)),
    "nystrom": (Nystrom, ("rbf", "laplacian", "poly")),
}
