"""The top eigenpairs of a covariance, from its products with a few vectors at a time.

It is the block Lanczos method: a randomised range finder that keeps every iterate, and so needs fewer products.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from rpdask.native.jit import TINY, Array

_MOST_BASIS_ENTRIES = 2**27  # 1 GB on the driver. A full basis starts anew from its best vectors.
_FEWEST_BLOCKS, _MOST_BLOCKS = 2, 10  # with more, orthogonalising would cost as much as a product
_RESOLVED = 1e-12  # of the largest squared length, in a matrix of products
_MOSTLY_NEW = 0.25  # of a direction, once the basis is taken out again; with less, it was rounding too
_FLAT_GAIN = 4  # at most, over the estimate, as long as the last product gained as much
_OF_A_SINGLE_VALUE = 40  # times the tolerance of their sum: its own, so that one large value does not excuse the others


class Aim(NamedTuple):
    tol: float
    """For the shortfall."""
    most_products: int
    fewest_products: int = 1
    faintest: float = 1.0
    """Values above this share of the largest must also be near the truth each by itself."""


class Eigenpairs(NamedTuple):
    values: Array
    """Largest first. They are the variances along the vectors, and so lie below the true ones."""
    vectors: Array
    """Orthonormal columns."""
    shortfall: float
    """An estimate of the share by which the true values' sum is larger."""


def eigenpairs_of(matrix: Array, count: int) -> Eigenpairs:
    """Of a covariance that was formed, or of its upper triangle."""
    wanted = max(0, len(matrix) - count), len(matrix) - 1
    values, vectors = linalg.eigh(matrix, lower=False, subset_by_index=wanted, check_finite=False)
    return Eigenpairs(np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1]), 0.0)


def top_eigenpairs(product: Callable[[Array], Array], start: Array, count: int, aim: Aim) -> Eigenpairs:
    """``start`` has at least ``count`` independent columns."""
    tol, most_products, fewest_products, faintest = aim
    most_blocks = int(np.clip(_MOST_BASIS_ENTRIES // start.size, _FEWEST_BLOCKS, min(_MOST_BLOCKS, most_products + 1)))
    basis, block = np.empty((most_blocks * start.shape[1], len(start))), _orthonormal(_orthonormal(start.T))
    small, recent, last_total = np.empty((0, 0)), 0, 0.0
    for number in range(1, most_products + 1):
        first, size = len(small), len(small) + len(block)
        basis[first:size], outside = block, product(np.ascontiguousarray(block.T)).T
        small = np.pad(small, (0, len(block)))
        small[recent:, first:] = basis[recent:size] @ outside.T  # with earlier blocks, it is zero but for rounding
        outside -= small[recent:, first:].T @ basis[recent:size]
        values, turned, _ = eigenpairs_of(small, start.shape[1])
        products, total = outside @ outside.T, max(values[:count].sum(), TINY)
        squares = np.abs(np.einsum("ij,ij->j", turned[first:], products @ turned[first:]))[:count]
        # Turning a vector towards its residual r gains about r^2 over its value. In a flat spectrum it gains more.
        gains = squares / np.maximum(values[:count], np.sqrt(squares) + TINY)
        shortfall = gains.sum() / total
        if number > 1:
            shortfall = max(shortfall, min(_FLAT_GAIN * shortfall, 1 - last_total / total))
        worst = (gains / np.maximum(values[:count], faintest * values[0] + TINY)).max()
        shortfall = max(shortfall, worst / _OF_A_SINGLE_VALUE)
        if (shortfall <= tol and number >= fewest_products) or number == most_products:
            break
        if size + len(block) > len(basis):
            block, small, recent = turned.T @ basis[:size], np.empty((0, 0)), 0
            continue
        outside, recent, last_total = _orthonormal(outside, products), first, total
        outside -= (outside @ basis[:size].T) @ basis[:size]
        if not len(block := _orthonormal(outside, least=_MOSTLY_NEW)):
            shortfall = 0.0
            break
    return Eigenpairs(values[:count], basis[:size].T @ turned[:, :count], float(shortfall))


def _orthonormal(lines: Array, products: Array | None = None, least: float = 0.0) -> Array:
    """A basis of the directions whose squared length is above ``least``.

    The eigenvectors of their products are several times faster than QR, but lose what is far shorter than the rest.
    """
    squares, turned = np.linalg.eigh(lines @ lines.T if products is None else products)
    if not least and squares[0] <= _RESOLVED * squares[-1]:
        return linalg.qr(lines.T, mode="economic", check_finite=False)[0].T
    kept = squares > least
    return (turned[:, kept] / np.sqrt(squares[kept])).T @ lines
