"""Fitting ``Scaler("auto")``: telling from a sample what the features are, and so how each is to be scaled."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.columns import Number, NumberList, Words
from rpdask.engine.outputs import Taken, measured_row_bytes, random_numbers, take
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array
from rpdask.native.matrices import check_squarable, used_columns
from rpdask.solvers.preprocessing import inverse_document_frequencies, word_counts
from rpdask.stats.columns import weighted_quantiles
from rpdask.transforms.auto_scaling import AutoScaling
from rpdask.transforms.bins.fields import as_sparse
from rpdask.transforms.scalers import FEW_COLUMNS, LogNorm, TfIdf
from rpdask.transforms.step import Step

_SAMPLED_ROWS = 200, 20_000  # the fewest and the most. A spread is then right to a few per cent.
_SAMPLED_BYTES = 2**23
_MANY_COLUMNS = 48  # with like spreads are measurements of one kind: pixels, an embedding, a spectrum
_LEAST_BRIGHTNESS = 15  # of the brightest pixel. Counts of words are smaller, or differ far more by column.
_LIKE_SPREADS = 10  # the ratio of the ninth decile to the first
_OUTSTANDING_SPREAD = 50  # times the median. Embeddings have a few dimensions of twenty times.
_USUAL_SIZES = 0.01, 20  # of the values of rows that are scaled already
_STANDARD_SPREADS = 0.7, 1.4
_STANDARD_MEAN = 0.3
_LEAST_RANGE = 0.1  # of a column that was scaled into -1 to 1
_FENCE = 2.0  # in distances between the outer deciles, from the median: five deviations of a normal column
_TAILS = 0.1, 0.01  # the second serves a column that is nearly constant
_ROUNDING = 1e-13  # a spread below this share of a column's mean is none
_MOST_CELLS = 2**24  # of a sample that is made dense
_COMMON = 0.05  # of the rows. A typical row has only the features that so many have.


class Numbers(NamedTuple):
    """Features that are to be standardised."""

    features: Array
    centres: Array
    spreads: Array


_NO_NUMBERS = Numbers(np.empty(0, np.int64), np.empty(0), np.empty(0))


class SampledColumns:
    """Those of some number features that are not always zero in a sample."""

    def __init__(self, data: Rows, sample: Taken, features: Array) -> None:
        used, X = used_columns(as_sparse(sample.X))
        is_wanted = np.isin(used, features)
        self.features = used[is_wanted].astype(np.int64)
        self.unseen = np.delete(features, np.searchsorted(features, self.features))
        self.weights = sample.weights / sample.weights.sum()
        self.X = sp.csc_array(X, dtype=float)[:, np.flatnonzero(is_wanted)]
        self.X.eliminate_zeros()
        self._fills = fills_of(data, self.features)

    def _means_of(self, values: Array) -> Array:
        """Return each column's mean, with these values in place of those that are not zero."""
        return self.weights @ sp.csc_array((values.astype(float), self.X.indices, self.X.indptr), self.X.shape)

    @cached_property
    def _is_given(self) -> Array:
        return self.X.data.astype(np.float32) != self._fills.astype(np.float32).repeat(np.diff(self.X.indptr))

    @cached_property
    def shares(self) -> Array:
        """Of the rows in which a column is not zero."""
        return self._means_of(np.ones(self.X.nnz))

    @cached_property
    def means(self) -> Array:
        return self._means_of(self.X.data)

    @cached_property
    def deviations(self) -> Array:
        offsets = self.X.data - self.means.repeat(np.diff(self.X.indptr))
        return np.sqrt(self._means_of(offsets**2) + np.maximum(1 - self.shares, 0).round(12) * self.means**2)

    @cached_property
    def sizes(self) -> Array:
        """The root mean square of the values that are not zero."""
        return np.sqrt(self._means_of(self.X.data**2) / np.where(self.shares > 0, self.shares, 1))

    @cached_property
    def largest(self) -> Array:
        return abs(self.X).max(axis=0).toarray()

    @cached_property
    def are_indicators(self) -> Array:
        """Also those that are always zero."""
        is_other = (self.X.data != 1) & (self._is_given | (self.X.data < 0) | (self.X.data > 1))
        return self._means_of(is_other) == 0

    @cached_property
    def are_counts(self) -> Array:
        return self._means_of((self.X.data < 0) | (self.X.data != np.rint(self.X.data))) == 0

    @property
    def are_pixels(self) -> bool:
        if len(self.features) < _MANY_COLUMNS or self.X.data.min(initial=0) < 0:
            return False
        return bool(2 * np.median(self.largest) >= self.largest.max() >= _LEAST_BRIGHTNESS)


class FeatureKinds(NamedTuple):
    numbers: Numbers
    counts: Array
    """The features that count words."""
    are_measurements: bool
    """Whether the number features are many of one kind, none of which means much by itself."""


def scaling_sample(data: Rows) -> Taken:
    n_rows = int(np.clip(_SAMPLED_BYTES / measured_row_bytes(data), *_SAMPLED_ROWS))
    return take(data, random_numbers(data, n_rows, seed=0), "sample-rows")


def fit_auto_scaler(data: Rows) -> Step:
    if data.schema.counts is not None and not data.schema.is_logged:
        return LogNorm(data.n_features)
    scaling = fit_auto_scaling(data, scaling_sample(data))
    return TfIdf(scaling.count_weights) if len(scaling.counts) == data.n_features else scaling


def fit_auto_scaling(data: Rows, sample: Taken) -> AutoScaling:
    data.check_width("Scaling columns")
    check_squarable(sample.X, 0)
    numbers, counts, _ = feature_kinds(data, sample)
    idf = inverse_document_frequencies(data, counts) if len(counts) else np.empty(0)
    scaling = AutoScaling(data.n_features, *numbers, counts, idf, *_NO_NUMBERS[:2])
    scaled = as_sparse(scaling(sample.X))
    weights = (sample.weights / sample.weights.sum()).repeat(np.diff(scaled.indptr))
    used, columns = np.unique(scaled.indices, return_inverse=True)
    n_rows = np.bincount(columns, scaled.data != 0)
    is_common = (np.bincount(columns, weights * (scaled.data != 0)) >= _COMMON) & (n_rows > 1)
    means = np.bincount(columns, weights * scaled.data)
    return replace(scaling, common_features=used[is_common], typical_values=means[is_common])


def fills_of(data: Rows, features: Array) -> Array:
    """Return what the missing cells of these features hold, or NaN."""
    fills = {column.first: column.fill for column in data.schema.of_kind(Number)}
    return np.array([fills.get(feature, np.nan) for feature in features.tolist()]) if fills else features * np.nan


def plain_number_features(data: Rows) -> Array:
    """Return those that are columns of their own. A matrix has no others."""
    if not data.schema.columns:
        return np.arange(data.n_features)
    return np.array([column.first for column in data.schema.of_kind(Number)], np.int64)


def feature_kinds(data: Rows, sample: Taken) -> FeatureKinds:
    schema = data.schema
    if schema.counts is not None or schema.origin:  # cells that were logged, or rows that were projected
        return FeatureKinds(_NO_NUMBERS, np.empty(0, np.int64), are_measurements=True)
    lists = [np.arange(column.width) + column.first for column in schema.of_kind(NumberList)]
    counts = [np.arange(column.width) + column.first for column in schema.of_kind(Words)[:1]]
    kinds = [
        _kinds_of(SampledColumns(data, sample, features), data.sparse)
        for features in (plain_number_features(data), *lists)
    ]
    numbers = Numbers(*map(np.concatenate, zip(*(found.numbers for found in kinds), strict=True)))
    order = np.argsort(numbers.features)
    all_counts = np.sort(np.concatenate([*counts, *(found.counts for found in kinds)]))
    return FeatureKinds(Numbers(*(values[order] for values in numbers)), all_counts, kinds[0].are_measurements)


def _kinds_of(columns: SampledColumns, sparse: bool) -> FeatureKinds:
    features = columns.features
    if not len(features):
        return FeatureKinds(_NO_NUMBERS, features, are_measurements=False)
    if columns.are_pixels:
        return FeatureKinds(_with_one_factor(columns), features[:0], are_measurements=True)
    counts = word_counts(~columns.are_indicators, columns.means, lambda: columns.X)
    words = np.append(features[counts], columns.unseen) if counts.any() else features[:0]
    others = ~(counts | columns.are_indicators)
    if not others.any():
        return FeatureKinds(_NO_NUMBERS, words, are_measurements=bool(counts.any()))
    spreads = (columns.sizes if columns.shares.mean() < 1 / 2 else columns.deviations)[others]
    have_one_unit = others.sum() >= _MANY_COLUMNS and _are_alike(spreads)
    if have_one_unit and _USUAL_SIZES[0] <= np.median(columns.sizes[others]) <= _USUAL_SIZES[1]:
        numbers = _NO_NUMBERS
    elif have_one_unit and not (counts.any() or columns.are_indicators.any()):
        numbers = _with_one_factor(columns)
    elif _are_scaled(columns, others):
        numbers = _NO_NUMBERS
    else:
        numbers = _standardised(columns, others, sparse)
    return FeatureKinds(numbers, words, are_measurements=have_one_unit)


def _are_alike(spreads: Array) -> bool:
    low, middle, high = np.quantile(spreads, [0.1, 0.5, 0.9])
    return bool(high <= _LIKE_SPREADS * low and spreads.max() <= _OUTSTANDING_SPREAD * middle)


def _are_scaled(columns: SampledColumns, chosen: Array) -> bool:
    """Return whether the rows have unit length, or these columns lie within -1 to 1 or are standardised."""
    lengths = columns.X.power(2).sum(axis=1)
    if chosen.sum() > 1 and np.allclose(lengths[lengths > 0], 1, atol=0.01):
        return True
    deviations = columns.deviations[chosen]
    ranges = (columns.X.max(axis=0) - columns.X.min(axis=0)).toarray()[chosen]
    if columns.largest[chosen].max() <= 1 and ranges[ranges > 0].min(initial=1) >= _LEAST_RANGE:
        return True
    are_standard = (deviations >= _STANDARD_SPREADS[0]) & (deviations <= _STANDARD_SPREADS[1])
    return bool((are_standard & (abs(columns.means[chosen]) <= _STANDARD_MEAN)).all())


def _with_one_factor(columns: SampledColumns) -> Numbers:
    features = np.append(columns.features, columns.unseen)
    factor = columns.largest.max()
    if np.count_nonzero(columns.X.data == factor) < 2:  # a model must not hold the value of a single row
        factor = 2.0 ** np.ceil(np.log2(factor))
    return Numbers(features, np.zeros(len(features)), np.full(len(features), factor))


def _standardised(columns: SampledColumns, chosen: Array, sparse: bool) -> Numbers:
    """By the mean and the deviation of each column, once its outliers are moved to a fence."""
    features = columns.features[chosen]
    if (sparse and len(features) > FEW_COLUMNS) or len(features) * len(columns.weights) > _MOST_CELLS:
        is_full = columns.shares[chosen] > 1 / 2  # centring the others would make the rows dense
        spreads = np.where(is_full, columns.deviations[chosen], 0)
        return Numbers(features, columns.means[chosen] * is_full, np.where(spreads > 0, spreads, columns.sizes[chosen]))
    values = columns.X[:, np.flatnonzero(chosen)].toarray()
    weights = columns.weights
    median, *tails = weighted_quantiles(values, weights, [0.5, *(end for tail in _TAILS for end in (tail, 1 - tail))])
    reach = np.full(len(features), np.inf)
    for low, high in (tails[2:], tails[:2]):
        reach = np.where(high > low, _FENCE * (high - low), reach)
    offsets = np.clip(values - median, -reach, reach)
    shifts = weights @ offsets
    spreads = np.sqrt(weights @ (offsets - shifts) ** 2)
    centres = median + shifts
    return Numbers(features, centres, np.where(spreads > _ROUNDING * np.abs(centres), spreads, 1.0))
