"""Principal axes: those of a sample, which passes over all rows then check and improve."""

import warnings
from dataclasses import dataclass, field

import numpy as np

from rpdask.algorithms.components.lanczos import Aim, Eigenpairs, eigenpairs_of, top_eigenpairs
from rpdask.algorithms.components.products import Covariance, covariance_from, covariance_pass, sums_of
from rpdask.engine.budgets import max_rows_to_sample
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows
from rpdask.engine.taking import random_numbers, take
from rpdask.errors import InputError
from rpdask.maps.columns import Densify
from rpdask.maps.projections.principal import Principal
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import check_squarable, is_sparse
from rpdask.native.random import normals, stream
from rpdask.native.rows import weighted_sum

MOST_ENTRIES = 2**27  # of the axes. The driver holds about eight such arrays, and each task three.
_WIDEST_FORMED, _WIDEST_FORMED_IF_SPARSE = 2048, 256  # beyond, a covariance costs more than ten products
_SPARE = 10  # further vectors, so that the last wanted ones settle as fast as the others
_TOL, _MOST_PASSES = 5e-4, 40
_FEWEST_PASSES = 4  # from a random start, before which a direction that stands out of a flat spectrum may not show
_FAINTEST = 100  # times the products' epsilon, of the top variance: a smaller one is not judged by itself
_ROUGHLY = Aim(0.02, 4)
_SAMPLED_ROWS_AN_AXIS, _ROWS_FOR_ORIGIN = 640, 64  # the first gives axes within the tolerance, if the spectrum falls
# A sample may miss a few rows. If none adds more than so many typical rows do, they hold under 0.2% of the variance.
_FEWEST_SAMPLED, _MOST_OF_A_ROW = 32_000, 20
_WORTH_A_SAMPLE = 6  # times its rows, and times its vectors: with fewer rows or columns, forming is as quick


def _is_narrow(width: int, count: int, sparse: bool) -> bool:
    return width <= max(_WIDEST_FORMED_IF_SPARSE if sparse else _WIDEST_FORMED, 2 * (count + _SPARE))


def _origin(X: Matrix, weights: Array) -> Array:
    return (weighted_sum(X, weights) / weights.sum()).astype(X.dtype).astype(float)


def _random_start(width: int, count: int, seed: int) -> Array:
    return normals(stream(seed, "axes"), np.arange(width), count + _SPARE).astype(float)


def axes_of_sample(X: Matrix, weights: Array, count: int, seed: int) -> Principal:
    """Of rows on the driver; if they are wide, only roughly."""
    check_squarable(X, 0)
    origin, width = _origin(X, weights), X.shape[1]

    def covariance(vectors: Array | None) -> Covariance:
        rows = X.toarray() if vectors is None and is_sparse(X) else X
        return covariance_from(sums_of(rows, weights, origin, vectors), origin, vectors)

    if _is_narrow(width, count, is_sparse(X)):
        found = eigenpairs_of(covariance(None).product, count)
    else:
        start = _random_start(width, count, seed)
        found = top_eigenpairs(lambda own: covariance(own).product, start, count, _ROUGHLY)
    return Principal(seed, len(found.values), width, found.vectors, origin, found.values)


@dataclass
class _Passes:
    data: Rows
    origin: Array
    last: Covariance = field(init=False)

    def __call__(self, vectors: Array | None) -> Array:
        """An origin that proves to lie outside the rows has cost digits, so the pass is then repeated."""
        for _ in range(2):
            self.last, used = covariance_pass(self.data, self.origin, vectors), self.origin
            self.origin = self.last.mean.astype(self.data.dtype).astype(float)
            if np.square(self.origin - used).sum() <= self.last.trace:
                break
        return self.last.product

    @property
    def faintest(self) -> float:
        return _FAINTEST * float(np.finfo(float if self.data.sparse else self.data.dtype).eps)


def principal_axes(data: Rows, count: int, seed: int, tol: float = _TOL) -> Principal:
    """As many as the rows have columns, if those are fewer."""
    width, count = data.n_features, min(count, data.n_features)
    if width * count > MOST_ENTRIES:
        raise InputError(
            f"{count:,} components of {width:,} features have more than {MOST_ENTRIES:,} entries. "
            "Ask for fewer, or use a random projection first."
        )
    narrow, n_sampled = _is_narrow(width, count, data.sparse), max(_SAMPLED_ROWS_AN_AXIS * count, _FEWEST_SAMPLED)
    samples = narrow and data.n_rows >= _WORTH_A_SAMPLE * n_sampled and width >= _WORTH_A_SAMPLE * (count + _SPARE)
    samples = samples and n_sampled <= max_rows_to_sample(data)
    numbers = random_numbers(data, n_sampled, seed) if samples else np.arange(min(_ROWS_FOR_ORIGIN, data.n_rows))
    X, _, weights = take(data, numbers, "sample-rows")
    passes, found = _Passes(data, _origin(X, weights)), None
    if samples:
        start = axes_of_sample(X, weights, count + _SPARE, seed).axes
        found = top_eigenpairs(passes, start, count, Aim(tol, 1, faintest=passes.faintest))
    if not narrow:
        found = _by_products(passes, count, seed, tol)
    elif not found or found.shortfall > tol or passes.last.largest_share * data.n_rows > _MOST_OF_A_ROW:
        passes.data = data.map(Densify(width)) if data.sparse else data
        found = eigenpairs_of(passes(None), count)
    mass, mean, trace, *_ = passes.last
    evidence = max(mass, data.n_rows)  # weights that are scaled to a small total do not make the rows fewer
    unbiased = evidence / max(evidence - 1, 1)
    signs = np.sign(found.vectors[np.abs(found.vectors).argmax(axis=0), np.arange(count)])  # as in scikit-learn
    shares = found.values / trace if trace else 0 * found.values
    return Principal(seed, count, width, found.vectors * signs, mean, unbiased * found.values, shares)


def _by_products(passes: _Passes, count: int, seed: int, tol: float) -> Eigenpairs:
    aim = Aim(tol, _MOST_PASSES, _FEWEST_PASSES, passes.faintest)
    with kept(passes.data) as passes.data:
        found = top_eigenpairs(passes, _random_start(passes.data.n_features, count, seed), count, aim)
    if found.shortfall > tol:
        warnings.warn(
            f"After {_MOST_PASSES} passes, the components may hold {found.shortfall:.1%} less variance than the best.",
            stacklevel=2,
        )
    return found
