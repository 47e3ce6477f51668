"""Which fields a table's columns get."""

from collections.abc import Iterator

import numpy as np

from rpdask.encoding.columns import Categorical, Date
from rpdask.engine.outputs import Taken
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array
from rpdask.solvers.auto_scaling import feature_kinds, fills_of, plain_number_features, scaling_sample
from rpdask.transforms.bins.fields import DATE_PARTS, N_RANKS, Codes, Field, Levels, Ranks, as_sparse, date_part

MOST_BINNED_COLUMNS = 1024  # Wider rows are measurements or counts, of which bins tell little.
_FEW_MEASUREMENTS = 100
_FEW_VALUES = 32  # each of which has a bin of its own anyway
_LEAST_REPEATED = 0.3  # of the rows share their value with another, if the values name something
_LEAST_BUNDLE = 3  # indicators
_LEAST_COVERED = 0.5  # of the rows, by indicators that stand for one category


def suit_bins(data: Rows) -> bool:
    """Return whether the rows have columns that mean something by themselves, or are narrow enough to try."""
    if data.schema.of_kind(Categorical):
        return True
    kinds = feature_kinds(data, scaling_sample(data))
    n_binned = len(_binned_features(data, kinds.counts))
    return 0 < n_binned <= (_FEW_MEASUREMENTS if kinds.are_measurements else MOST_BINNED_COLUMNS)


def _binned_features(data: Rows, counts: Array) -> Array:
    """Return the number features that get fields."""
    features = plain_number_features(data)
    features = features[~np.isin(features, counts)]
    return features if len(features) <= MOST_BINNED_COLUMNS else features[:0]


def choose_fields(data: Rows, sample: Taken, counts: Array) -> list[Field]:
    fields: list[Field] = [
        Levels(column.first, column.width) for column in data.schema.of_kind(Categorical) if column.width
    ]
    features = _binned_features(data, counts)
    dates = {column.first for column in data.schema.of_kind(Date)}
    columns = as_sparse(sample.X)[:, features].tocsc()
    indicators = {}
    for index, (feature, fill) in enumerate(zip(features.tolist(), fills_of(data, features).tolist(), strict=True)):
        values = columns[:, [index]].toarray()[:, 0].astype(float)
        if values.min() == values.max():
            continue
        if ((values == 0) | (values == 1)).all():
            indicators[feature] = values == 1
        else:
            fields += _fields_of_numbers(feature, values, sample.weights, fill, feature in dates)
    return sorted([*fields, *_bundles(indicators)], key=lambda field: field.feature)


def _fields_of_numbers(feature: int, values: Array, weights: Array, fill: float, is_date: bool) -> Iterator[Field]:
    is_missing = values.astype(np.float32) == np.float32(fill)
    are_whole = (values == np.rint(values))[~is_missing].all()
    if not is_missing.any() or (are_whole and fill == round(fill)):  # then it may well be a value that rows have
        fill = np.nan
        is_missing[:] = False
    values = values[~is_missing]
    weights = weights[~is_missing]
    yield Ranks(feature, fill, *_edges_and_ranks(values, weights))
    _, counts = np.unique(values, return_counts=True)
    if are_whole and len(counts) > _FEW_VALUES and counts[counts > 1].sum() >= _LEAST_REPEATED * len(values):
        yield Codes(feature, fill)
    for part in DATE_PARTS * is_date:
        edges, ranks = _edges_and_ranks(date_part(values, part).astype(float), weights)
        if edges:
            yield Ranks(feature, fill, edges, ranks, part)


def _edges_and_ranks(values: Array, weights: Array) -> tuple[list[float], list[int]]:
    """A value's rank among the rows is averaged with that among the different values, so that long tails get bins.

    An edge lies midway between two values, and so gives away neither.
    """
    different, indices = np.unique(values, return_inverse=True)
    masses = np.bincount(indices, weights)
    among_rows = (np.cumsum(masses) - masses / 2) / masses.sum()
    among_values = (np.arange(len(different)) + 0.5) / len(different)
    ranks, firsts = np.unique(((among_rows + among_values) / 2 * N_RANKS).astype(np.uint8), return_index=True)
    return (different[firsts[1:]] / 2 + different[firsts[1:] - 1] / 2).tolist(), ranks.tolist()


def _bundles(indicators: dict[int, Array]) -> Iterator[Levels]:
    """Neighbouring indicators of which no row has two are one category, as one-hot encoding leaves them."""
    runs: list[tuple[list[int], Array]] = []
    for feature, is_set in indicators.items():
        if runs and not (runs[-1][1] & is_set).any() and runs[-1][1].sum() < len(is_set):
            runs[-1] = [*runs[-1][0], feature], runs[-1][1] | is_set
        else:
            runs.append(([feature], is_set))
    for features, is_covered in runs:
        if len(features) >= _LEAST_BUNDLE and is_covered.mean() >= _LEAST_COVERED:
            yield Levels(features[0], features[-1] + 1 - features[0])
        else:
            yield from (Levels(feature, 1) for feature in features)
