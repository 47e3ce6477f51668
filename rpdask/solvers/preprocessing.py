"""Fitting the steps that come before a classifier: scalers, a kernel's gamma and random features."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse import issparse

from rpdask.datasets.subsets import pieces, take_sample
from rpdask.encoding.columns import Column, Date, Number, Numeric
from rpdask.engine.outputs import PendingTake, random_rows
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction, add_each
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.native.matrices import is_finite, too_large, used_columns
from rpdask.native.products import entries, operand
from rpdask.native.vectors import zeros_apart
from rpdask.presenting import readable
from rpdask.stats.columns import (
    ColumnMoments,
    ColumnSums,
    add_present,
    column_moments,
    merge_column_moments,
    raise_largest,
)
from rpdask.transforms import features
from rpdask.transforms.features import FEATURES, FeatureDesign, FeatureMap, n_monomials, nonzeros_for
from rpdask.transforms.kernels import Kernel
from rpdask.transforms.scalers import FEW_COLUMNS, LogColumns, LogNorm, ScaleColumns, TfIdf, UnitLength, check_counts
from rpdask.transforms.step import Densify, Step

SCALERS = ("standard", "maxabs", "l2", "tfidf", "lognorm", "log")
LOGGING_SCALERS = ("tfidf", "lognorm", "log")
_INDICATOR_ROUNDING = 1e-6  # of the moments of float32 rows
_SAMPLED_ROWS = 1000
_MEAN_OF_A_RARE_WORD = 0.1  # for each row. Standardising would multiply its counts by three or more.
_SMALLEST_VOCABULARY = 20  # a table seldom has as many rare counts
_ROUNDING = 1e-13  # a spread below this share of a column's mean is none
_WIDEST_CENTRED_SPARSE = 2**16  # a dense block of wider rows would hold too few to be worth a task
_Summarise = Callable[[Iterator[Block]], Any]
_Merge = Callable[[Any, Any], Any]

KERNELS_WITH_GAMMA = ("poly", "rbf", "laplacian")

_ROWS_FOR_SPARSITY = 256  # enough for a mean over pairs of rows, which is then rounded to a power of two
_FASTFOOD_FROM = 64  # columns. With fewer, a plain product is as fast.
_SPARSE_UP_TO = 1 / 8  # of the entries. A denser matrix is no faster than the Gaussian one.

# Rows from both ends cost two blocks, and show the range of a column by which the rows are sorted.
_SAMPLED_BYTES = 2**21
_FEWEST_ROWS = 32
_MOST_ROWS = 2000
# Word counts and pixels stay well short of these; scikit-learn's unscaled wine and cancer data pass them.
_NEARLY_ALL = 0.95
_FEW = 10
_FEW_AS_A_SHARE = 0.01
_MOST_AS_A_SHARE = 2 / 3  # so that enough columns are left to tell a typical one
_LEAST_RATIO = 100  # of the largest variance to that of a typical other column


def fit_scaler(kind: str, center: bool | None, data: Rows) -> Step:
    """With no ``center`` given, "standard" centres unless that would make sparse rows far larger."""
    if kind in LOGGING_SCALERS and data.schema.is_logged:
        raise InputError(f"These values are logged already, so {kind} would log them twice. Leave it out.")
    if kind == "standard":
        return _standardiser(center, data)
    if kind == "log":
        return _log_scaler(data)
    if kind == "maxabs":
        largest = _over_columns(data, partial(_largest, data.n_features), np.maximum)
        return ScaleColumns(np.add(largest, largest == 0, dtype=float))  # 1 for an empty column
    if kind == "tfidf":
        return TfIdf(inverse_document_frequencies(data))
    return (UnitLength if kind == "l2" else LogNorm)(data.n_features)


def inverse_document_frequencies(data: Rows, counts: Array | slice = slice(None)) -> Array:
    """Return those of the features ``counts``."""
    present, mass = _over_columns(data, partial(_present, data.n_features, isinstance(counts, slice)), add_each)
    # Weights that are scaled to a small total must not drown in the one document that smoothing adds.
    document = min(1.0, mass / data.n_rows)
    return 1 + np.log((document + mass) / (document + present[counts]))


def _standardiser(center: bool | None, data: Rows) -> ScaleColumns:
    """Standardise the number columns. A rare indicator or word would get huge values, so those stay as they are."""
    moments, sparse = _over_columns(data, _moments, _merge)
    numbers = _number_columns(moments, data)
    scales = np.where(numbers, _deviations(moments), 1.0)
    centred = numbers & (center is not False)
    if sparse and center is None and np.count_nonzero(centred) > FEW_COLUMNS:
        centred &= np.abs(moments.means[0]) > scales  # then most values are not zero anyway
    if sparse and center and data.n_features > _WIDEST_CENTRED_SPARSE:
        raise InputError("Centring would make these wide sparse rows dense. Leave center at 'auto'.")
    has_means = center is not False and (centred.any() or not sparse)
    return ScaleColumns(scales, np.where(centred, moments.means[0], 0) if has_means else None)


def _number_columns(moments: ColumnMoments, data: Rows) -> Array:
    """Return for each feature whether it is a number, and neither a word's count nor made of only 0 and 1."""
    means = moments.means[0]
    # The mean of x (1 - x), which is zero for an indicator.
    excess = means * (1 - means) - moments.squares / moments.masses[0]
    numbers = np.abs(excess) > _INDICATOR_ROUNDING * np.abs(means)
    numbers &= _is_of_kind(Numeric, data)
    # An indicator's missing cells hold its mean, so only a sample tells it from other numbers between 0 and 1.
    suspects = [
        column
        for column in data.schema.of_kind(Number)
        if 0 < column.fill < 1 and numbers[column.first] and excess[column.first] > 0
    ]
    if suspects:
        features = [column.first for column in suspects]
        cells = Densify(len(features))(take_sample(data, _SAMPLED_ROWS).X[:, features])
        fills = np.array([column.fill for column in suspects], cells.dtype)
        is_indicator = ((cells == 0) | (cells == 1) | (cells == fills)).all(axis=0) & (cells == 1).any(axis=0)
        numbers[features] = ~is_indicator
    return numbers & ~word_counts(numbers, means, lambda: take_sample(data, _SAMPLED_ROWS).X)


def word_counts(numbers: Array, means: Array, sample: Callable[[], Matrix]) -> Array:
    """Return a mask of the columns that count words. Most of a vocabulary is rare, and that gives it away."""
    rare = numbers & (means > 0) & (means < _MEAN_OF_A_RARE_WORD)
    if np.count_nonzero(rare) <= max(_SMALLEST_VOCABULARY, np.count_nonzero(numbers) / 2):
        return np.zeros_like(numbers)
    cells = sp.csr_array(sample())
    is_count = (cells.data >= 0) & (cells.data == np.rint(cells.data))
    if np.count_nonzero(is_count) <= cells.nnz / 2:
        return np.zeros_like(numbers)
    counts = np.abs(means) < 1
    counts[cells.indices[cells.data == 1]] = True  # a common word, unlike a year
    counts &= means <= means[rare].sum()  # and unlike a price, since no word outweighs all rare ones
    counts[cells.indices[~is_count]] = False
    return counts


def _is_of_kind(kind: type[Column], data: Rows) -> Array:
    """Return a mask of the features of such columns. A matrix has only numbers."""
    mask = np.full(data.n_features, not data.schema.columns and issubclass(Number, kind))
    for column in data.schema.of_kind(kind):
        mask[column.features] = True
    return mask


def _deviations(moments: ColumnMoments) -> Array:
    """Return the standard deviations, with 1 for a column that does not vary."""
    deviations = np.sqrt(moments.squares / moments.masses[0])
    return np.where(deviations > _ROUNDING * np.abs(moments.means[0]), deviations, 1.0)


def _log_scaler(data: Rows) -> LogColumns:
    """Log and scale the number columns. One of only 0 and 1 is an indicator, and a date's zero means nothing."""
    numbers = _is_of_kind(Numeric, data)
    fills = np.zeros(data.n_features, data.dtype)
    for column in data.schema.of_kind(Number):
        fills[column.first] = column.fill
    logs = LogColumns(numbers & ~_is_of_kind(Date, data), np.ones(data.n_features))
    moments, varied = _over_columns(data, partial(_moments_of_logs, logs, fills), _merge)
    return LogColumns(logs.logged & varied, np.where(numbers & varied, _deviations(moments), 1.0))


def _moments_of_logs(logs: LogColumns, fills: Array, blocks: Iterator[Block]) -> tuple[ColumnMoments, Array]:
    """Also return a mask of the columns that hold other values than 0, 1 and what is imputed."""
    varied = np.zeros(len(fills), bool)

    def logged(block: Block) -> Block:
        X = block.X
        if issparse(X):
            varied[X.indices[(X.data != 0) & (X.data != 1) & (X.data != fills[X.indices])]] = True
        else:
            varied[((X != 0) & (X != 1) & (fills != X)).any(axis=0)] = True
        return block._replace(X=logs(X))

    return _moments(map(logged, blocks))[0], varied


def _over_columns(data: Rows, summarise: _Summarise, merge: _Merge) -> Any:
    data.check_width("Scaling columns")
    return Reduction("column-stats", summarise, merge, summary_bytes=16 * data.n_features, by_partition=True).over(data)


def _moments(blocks: Iterator[Block]) -> tuple[ColumnMoments, bool]:
    """Also return whether the rows are sparse, which a Dask array may not know."""
    block = next(blocks)
    first_row = block.start
    sparse = issparse(block.X)
    sums = ColumnSums(block.X, block.row_weights)
    del block
    for block in blocks:
        sums.add(block.X, block.row_weights)
        sparse |= issparse(block.X)
        del block
    moments = sums.moments()
    if not is_finite(moments.squares):
        raise too_large(first_row)
    return moments, sparse


def _merge(a: tuple[ColumnMoments, Any], b: tuple[ColumnMoments, Any]) -> tuple[ColumnMoments, Any]:
    return merge_column_moments(a[0], b[0]), a[1] | b[1]


def _largest(width: int, blocks: Iterator[Block]) -> Array:
    largest = np.empty(0)
    for block in blocks:
        if not len(largest):
            largest = zeros_apart(width, block.X.dtype)
        raise_largest(block.X, largest)
        del block
    return largest


def _present(width: int, all_are_counts: bool, blocks: Iterator[Block]) -> tuple[Array, float]:
    """Return the weight of the rows that have each column, and of all."""
    present = zeros_apart(width)
    mass = 0.0
    for block in blocks:
        if all_are_counts:
            check_counts(block.X, "tfidf")
        weights = block.row_weights
        add_present(block.X, weights, present)
        mass += weights.sum()
        del block
    return present, mass


class KernelChoice(NamedTuple):
    """A `Kernel` whose gamma may still depend on the data."""

    name: Any
    gamma: float | str
    degree: int
    coef0: float

    def fit(self, data: Rows) -> Kernel:
        if self.name == "precomputed" and data.n_given != data.n_features:
            shape = f"{data.n_given:,} x {data.n_features:,}"
            raise InputError(f"A precomputed kernel must be a square matrix; this is {shape}.")
        gamma = resolve_gamma(self.gamma, data) if self.name in KERNELS_WITH_GAMMA else 1.0
        return Kernel(self.name, float(gamma), int(self.degree), float(self.coef0))


class _Spread(NamedTuple):
    count: float  # type: ignore[assignment]
    mean: float
    squares: float


@compiled_sums
def _mean_and_squares(X: Any, weights: Array, width: int) -> tuple[float, float]:
    """Return those of all entries, with the zeros that are not stored."""
    total = squares = 0.0
    for i in range(len(weights)):
        values = entries(X, i)
        of_row = 0.0
        for j in range(len(values)):
            of_row += values[j]
        total += weights[i] * of_row
    mean = total / (weights.sum() * width)
    for i in range(len(weights)):
        values = entries(X, i)
        of_row = (width - len(values)) * mean**2
        for j in range(len(values)):
            of_row += (values[j] - mean) ** 2
        squares += weights[i] * of_row
    return mean, squares


def _spread(block: Block) -> _Spread:
    weights = np.array(block.row_weights)
    width = block.X.shape[1]
    mean, squares = _mean_and_squares(operand(block.X), weights, width)
    if not np.isfinite(squares):
        raise too_large(block.start)
    return _Spread(weights.sum() * width, mean, squares)


def _merge_spreads(a: _Spread, b: _Spread) -> _Spread:
    count = a.count + b.count
    gap = b.mean - a.mean
    return _Spread(count, a.mean + gap * b.count / count, a.squares + b.squares + gap**2 * a.count * b.count / count)


def resolve_gamma(gamma: float | str, data: Rows) -> float:
    """As in scikit-learn: "scale" is 1 / (d var), with the variance over all entries, and "auto" is 1 / d."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / data.n_features
    spread = Reduction("variance", _spread, _merge_spreads).over(data)
    return spread.count / (data.n_features * spread.squares) if spread.squares else 1.0


def squared_radius(data: Rows) -> float:
    """Return the mean squared distance of some of the rows from their mean."""
    X, _, weights = take_sample(data.features_only(), _SAMPLED_ROWS)
    X = used_columns(X)[1] if issparse(X) else X
    return float(column_moments(X, np.zeros(len(weights)), 1).squares.sum() / len(weights))


def mean_weight(data: Rows) -> float:
    return float(np.mean(np.concatenate(list(pieces(data.weights))))) if data.weights else 1.0


def kinds_for(kernel: str) -> list[str]:
    return [kind for kind, (_, kernels) in FEATURES.items() if kernel in kernels]


def fit_features(kind: str, design: FeatureDesign, data: Rows) -> FeatureMap:
    """``kind`` may be "auto". The design's ``nonzeros`` are filled in where the sparse kind is a candidate."""
    wide_and_sparse = False
    wanted = kind == "sparse" or (kind == "auto" and design.n_features > design.width)
    if wanted and "sparse" in kinds_for(design.kernel):
        rows = random_rows(data, _ROWS_FOR_SPARSITY, design.seed, "sample-rows")[0]
        differences = rows[1:] - rows[:-1] if data.n_rows > 1 else rows
        design = design._replace(nonzeros=nonzeros_for(differences, design.gamma, design.n_frequencies))
        wide_and_sparse = issparse(rows)
    return FEATURES[_best_kind(design, wide_and_sparse) if kind == "auto" else kind][0](design)


def _best_kind(design: FeatureDesign, wide_and_sparse: bool) -> str:
    if design.kernel == "poly":
        return "exact" if n_monomials(design) <= design.width else "tensorsketch"
    if design.kernel == "laplacian":
        return "fourier"
    if wide_and_sparse or design.n_features > features.MAX_FEATURES:
        return "sparse" if design.nonzeros <= _SPARSE_UP_TO * design.n_frequencies else "fourier"
    return "fastfood" if design.n_features >= _FASTFOOD_FROM else "fourier"


def end_rows(data: Rows) -> PendingTake:
    count = int(np.clip(_SAMPLED_BYTES / data.source_row_bytes, _FEWEST_ROWS, _MOST_ROWS))
    ends = np.union1d(np.arange(count // 2), data.n_rows - 1 - np.arange(count // 2))
    return PendingTake(data, ends[(ends >= 0) & (ends < data.n_rows)], "sample-rows")


def warn_of_units(data: Rows, cause: str, sample: PendingTake | None = None) -> None:
    """``cause`` names what mixes the columns. The `end_rows` may have been taken beside a pass already."""
    columns, share = dominant_columns((sample or end_rows(data)).result().X)
    if not len(columns):
        return
    names = data.schema.names_of(columns.tolist())
    listed = readable([repr(name) if isinstance(name, str) else name for name in names])
    warnings.warn(
        f"The column{'s' * (len(columns) > 1)} {listed} hold{'s' * (len(columns) == 1)} {share:.1%} of the variance, "
        f"so {cause} will hardly see the others. Scale them first, with `Scaler('standard')`.",
        stacklevel=2,
    )


def dominant_columns(X: Matrix) -> tuple[Array, float]:
    """Return the few that hold nearly all the variance, largest first, and their share. There may be none."""
    numbers = np.arange(0 if sp.issparse(X) else X.shape[1])
    if sp.issparse(X):  # which may be too wide for a vector
        numbers, X = used_columns(X)
    squares = column_moments(X, np.zeros(X.shape[0]), 1).squares
    ranked = np.sort(squares[squares != 0])[::-1]
    if len(ranked) < 2 or not np.isfinite(squares.sum()):
        return numbers[:0], 0.0
    shares = np.cumsum(ranked) / squares.sum()
    needed = 1 + int(np.searchsorted(shares, _NEARLY_ALL))
    few = max(_FEW, int(_FEW_AS_A_SHARE * len(ranked)))
    most = min(few, max(needed, int(_MOST_AS_A_SHARE * len(ranked))), len(ranked) - 1)
    for count in range(needed, most + 1):
        if ranked[0] >= _LEAST_RATIO * ranked[(count + len(ranked)) // 2]:
            return numbers[np.argsort(-squares, kind="stable")[:count]], float(shares[count - 1])
    return numbers[:0], 0.0
