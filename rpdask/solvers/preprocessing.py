"""Fitting the steps that come before a classifier: scalers, a kernel's gamma and random features."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse import issparse

from rpdask.datasets.subsets import take_sample
from rpdask.encoding.encoder import NUMBER_KINDS
from rpdask.encoding.schema import namer
from rpdask.engine.outputs import Taking, random_rows
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction, add_each
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix, compiled, compiled_sums
from rpdask.native.matrices import is_finite, too_large, used_columns
from rpdask.native.products import entries, operand
from rpdask.native.vectors import zeros_apart
from rpdask.presenting import readable
from rpdask.stats.columns import (
    ColumnMoments,
    ColumnSums,
    Tallier,
    Tally,
    add_present,
    column_moments,
    merge_column_moments,
    merge_tallies,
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
_ROUNDING = 1e-13  # a spread below this share of a column's mean is none
_WIDEST_CENTRED_SPARSE = 2**16  # a dense block of wider rows would hold too few to be worth a task
_Summarise = Callable[[Iterator[Block]], Any]
_Merge = Callable[[Any, Any], Any]


def fit_scaler(kind: str, center: bool | None, data: Rows) -> Step:
    """With no ``center`` given, "standard" centres unless that would make sparse rows far larger."""
    if kind in LOGGING_SCALERS and data.schema.get("logged", data.schema.get("counts") is False):
        raise InputError(f"These values are logged already, so {kind} would log them twice. Leave it out.")
    if kind == "standard":
        return _standardiser(center, data)
    if kind == "log":
        return _log_scaler(data)
    if kind == "maxabs":
        largest = _tallying(data, _largest, np.maximum, Tally.largest)
        return ScaleColumns(np.add(largest, largest == 0, dtype=float))  # 1 for an empty column
    if kind == "tfidf":
        return _tfidf(data)
    return (UnitLength if kind == "l2" else LogNorm)(data.n_features)


def _tfidf(data: Rows) -> TfIdf:
    present, mass = _tallying(data, _present, add_each, lambda own: (own.entries, own.n_rows))
    # Weights that are scaled to a small total must not drown in the one document that smoothing adds.
    document = min(1.0, mass / data.n_rows)
    return TfIdf(1 + np.log((document + mass) / (document + present)))


def _standardiser(center: bool | None, data: Rows) -> ScaleColumns:
    """Standardise the number columns. A rare indicator or word would get huge values, so those stay as they are."""
    moments, sparse = _tallying(data, _moments, _merge, lambda tally: (tally.moments(), True))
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
    may_have_gaps = []
    for column in data.schema.get("columns", ()):
        if column["kind"] not in NUMBER_KINDS:
            numbers[column["first"] : column["first"] + column["width"]] = False
        elif 0 < column.get("fill", 0) < 1 and numbers[column["first"]] and excess[column["first"]] > 0:
            may_have_gaps.append(column)
    if may_have_gaps:  # an indicator's gaps are filled with its mean
        features = [column["first"] for column in may_have_gaps]
        cells = Densify(len(features))(take_sample(data, _SAMPLED_ROWS).X[:, features])
        fills = np.array([column["fill"] for column in may_have_gaps], cells.dtype)
        numbers[features] = ~((cells == 0) | (cells == 1) | (cells == fills)).all(axis=0) | ~(cells == 1).any(axis=0)
    return numbers


def _deviations(moments: ColumnMoments) -> Array:
    """1 for a column that does not vary."""
    _write_deviations(moments.masses[0], moments.means[0], moments.squares, out := np.empty(len(moments.squares)))
    return out


@compiled
def _write_deviations(mass: float, means: Array, squares: Array, out: Array) -> None:
    """In one sweep: for millions of columns, NumPy's temporary arrays would take a twentieth of the pass."""
    for j in range(len(out)):
        deviation = np.sqrt(squares[j] / mass)
        out[j] = deviation if deviation > _ROUNDING * abs(means[j]) else 1.0


def _log_scaler(data: Rows) -> LogColumns:
    """A table says which columns are numbers. Of those, and in an array, one of only 0 and 1 is an indicator."""
    numbers, dates = np.ones(data.n_features, bool), np.zeros(data.n_features, bool)
    fills = np.zeros(data.n_features, data.dtype)
    for column in data.schema.get("columns", ()):
        own = slice(column["first"], column["first"] + column["width"])
        numbers[own] = column["kind"] in NUMBER_KINDS
        fills[own] = column.get("fill", 0)
        dates[own] = column["kind"] == "date"  # whose zero means nothing
    logs = LogColumns(numbers & ~dates, np.ones(data.n_features))
    moments, varied = _over_columns(data, partial(_moments_of_logs, logs, fills), _merge)
    return LogColumns(logs.logged & varied, np.where(numbers & varied, _deviations(moments), 1.0))


def _moments_of_logs(logs: LogColumns, fills: Array, blocks: Iterator[Block]) -> tuple[ColumnMoments, Array]:
    """And the columns that hold other values than 0, 1 and what fills their gaps."""
    varied = np.zeros(len(fills), bool)

    def logged(block: Block) -> Block:
        if issparse(X := block.X):
            varied[X.indices[(X.data != 0) & (X.data != 1) & (X.data != fills[X.indices])]] = True
        else:
            varied[((X != 0) & (X != 1) & (fills != X)).any(axis=0)] = True
        return block._replace(X=logs(X))

    summary = _moments(map(logged, blocks))
    assert summary
    return summary[0], varied


def _over_columns(data: Rows, summarise: _Summarise, merge: _Merge) -> Any:
    data.check_width("Scaling columns")
    return Reduction("column-stats", summarise, merge, summary_bytes=16 * data.n_features, by_partition=True).over(data)


def _tallying(data: Rows, summarise: _Summarise, merge: _Merge, from_tally: Callable[[Tally], Any]) -> Any:
    """The same, but what can be tallied is, and becomes a summary only at the end.

    ``summarise`` gets the other blocks, and gives None if there are none.
    """
    tally, rest = _over_columns(data, partial(_tally_and_rest, data.n_rows, summarise), partial(_merge_both, merge))
    return _merge_any(merge, tally and from_tally(tally), rest)


def _tally_and_rest(n_rows: int, summarise: _Summarise, blocks: Iterator[Block]) -> tuple[Tally | None, Any]:
    tallier = Tallier(n_rows)
    others = filterfalse(lambda block: not len(block.weights) and tallier.took(block.X), blocks)
    rest = summarise(others)
    return tallier.tally(), rest


def _merge_both(merge: _Merge, a: tuple[Tally | None, Any], b: tuple[Tally | None, Any]) -> tuple[Tally | None, Any]:
    return _merge_any(merge_tallies, a[0], b[0]), _merge_any(merge, a[1], b[1])


def _merge_any(merge: _Merge, a: Any, b: Any) -> Any:
    """Either may be None."""
    return b if a is None else a if b is None else merge(a, b)


def _moments(blocks: Iterator[Block]) -> tuple[ColumnMoments, bool] | None:
    """Also tells whether the rows are sparse, which a Dask array may not know."""
    sums, start, sparse = None, 0, False
    for block in blocks:
        if not sums:
            sums, start = ColumnSums(block.X, block.row_weights), block.start
        sums.add(block.X, block.row_weights)
        sparse |= issparse(block.X)
        del block
    if not sums:
        return None
    if not is_finite((moments := sums.moments()).squares):
        raise too_large(start)
    return moments, sparse


def _merge(a: tuple[ColumnMoments, Any], b: tuple[ColumnMoments, Any]) -> tuple[ColumnMoments, Any]:
    return merge_column_moments(a[0], b[0]), a[1] | b[1]


def _largest(blocks: Iterator[Block]) -> Array | None:
    largest = None
    for block in blocks:
        largest = zeros_apart(block.X.shape[1], block.X.dtype) if largest is None else largest
        raise_largest(block.X, largest)
        del block
    return largest


def _present(blocks: Iterator[Block]) -> tuple[Array, float] | None:
    """The weight of the rows that have each column, and of all."""
    present, mass = None, 0.0
    for block in blocks:
        present = zeros_apart(block.X.shape[1]) if present is None else present
        check_counts(block.X, "tfidf")
        add_present(block.X, weights := block.row_weights, present)
        mass += weights.sum()
        del block
    return None if present is None else (present, mass)


KERNELS_WITH_GAMMA = ("poly", "rbf", "laplacian")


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
    """Of all entries, with the zeros that are not stored."""
    total = squares = 0.0
    for i in range(len(weights)):
        values, own = entries(X, i), 0.0
        for j in range(len(values)):
            own += values[j]
        total += weights[i] * own
    mean = total / (weights.sum() * width)
    for i in range(len(weights)):
        values = entries(X, i)
        own = (width - len(values)) * mean**2
        for j in range(len(values)):
            own += (values[j] - mean) ** 2
        squares += weights[i] * own
    return mean, squares


def _spread(block: Block) -> _Spread:
    weights, width = np.array(block.row_weights), block.X.shape[1]
    count, (mean, squares) = weights.sum() * width, _mean_and_squares(operand(block.X), weights, width)
    if not np.isfinite(squares):
        raise too_large(block.start)
    return _Spread(count, mean, squares)


def _merge_spreads(a: _Spread, b: _Spread) -> _Spread:
    count, gap = a.count + b.count, b.mean - a.mean
    return _Spread(count, a.mean + gap * b.count / count, a.squares + b.squares + gap**2 * a.count * b.count / count)


def resolve_gamma(gamma: float | str, data: Rows) -> float:
    """As in scikit-learn: "scale" is 1 / (d var), with the variance over all entries, and "auto" is 1 / d."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / data.n_features
    spread = Reduction("variance", _spread, _merge_spreads).over(data)
    return spread.count / (data.n_features * spread.squares) if spread.squares else 1.0


_ROWS_FOR_SPARSITY = 256  # enough for a mean over pairs of rows, which is then rounded to a power of two
_FASTFOOD_FROM = 64  # columns. With fewer, a plain product is as fast.
_SPARSE_UP_TO = 1 / 8  # of the entries. A denser matrix is no faster than the Gaussian one.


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


# Rows from both ends cost two blocks, and show the range of a column by which the rows are sorted.
_SAMPLED_BYTES, _FEWEST_ROWS, _MOST_ROWS = 2**21, 32, 2000
# Word counts and pixels stay well short of these; scikit-learn's unscaled wine and cancer data pass them.
_NEARLY_ALL, _FEW, _FEW_AS_A_SHARE = 0.95, 10, 0.01
_MOST_AS_A_SHARE = 2 / 3  # so that enough columns are left to tell a typical one
_LEAST_RATIO = 100  # of the largest variance to that of a typical other column


def end_rows(data: Rows) -> Taking:
    count = int(np.clip(_SAMPLED_BYTES / data.source_row_bytes, _FEWEST_ROWS, _MOST_ROWS))
    ends = np.union1d(np.arange(count // 2), data.n_rows - 1 - np.arange(count // 2))
    return Taking(data, ends[(ends >= 0) & (ends < data.n_rows)], "sample-rows")


def warn_of_units(data: Rows, cause: str, sample: Taking | None = None) -> None:
    """``cause`` names what mixes the columns. The `end_rows` may have been taken beside a pass already."""
    columns, share = dominant_columns((sample or end_rows(data)).result().X)
    if not len(columns):
        return
    names = map(namer(data.schema), columns.tolist())
    listed = readable([repr(name) if isinstance(name, str) else name for name in names])
    warnings.warn(
        f"The column{'s' * (len(columns) > 1)} {listed} hold{'s' * (len(columns) == 1)} {share:.1%} of the variance, "
        f"so {cause} will hardly see the others. Scale them first, with `Scaler('standard')`.",
        stacklevel=2,
    )


def dominant_columns(X: Matrix) -> tuple[Array, float]:
    """The few that hold nearly all the variance, largest first, and their share. There may be none."""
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
