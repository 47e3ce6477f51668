"""What a table's training rows decide: imputation, which values are too rare to name, and target leakage.

A model gets passed around, and such a value may be an e-mail address or a card number. It teaches nothing about other
rows. So a rare level loses its name and counts as missing, and a rare word stays hashed but is not named.

Reading a table notes its rare levels, and names only words that two rows have. That holds for the schema's
``counted_rows``. A fit to fewer rows counts again, in a pass.
"""

import warnings
from dataclasses import replace
from operator import add

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.alignment import unfilled, with_fills
from rpdask.datasets.subsets import take_sample
from rpdask.encoding.alignment import alignment
from rpdask.encoding.columns import Column, Number, OneHot, Words, laid_out, width_of
from rpdask.encoding.schema import Schema
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream, uniforms
from rpdask.presenting import readable

# A pass can count only a bucket's rows, and other words share it. So it must have far more than a typical one.
_LEAST_ROWS_OF_A_BUCKET = 5
_LEAST_TIMES_THE_MEDIAN = 10

_SAMPLED_ROWS = 200, 4000  # the fewest and the most in which leakage is looked for: milliseconds of sorting
_SAMPLED_BYTES = 2**22
_CHANCE_ERRORS = 20  # that a column without information would make. With fewer, luck could hide them all.
_MOST_ERRORS = 0.02  # as a share of those


def schema_fits_the_rows(data: Rows) -> bool:
    """Return whether the schema's statistics are of just these rows, and each of them counts once."""
    all_labelled = not data.labels or data.labels.counts.sum() == data.n_rows
    return data.schema.counted_rows == data.n_rows and all_labelled and not data.weights


def training_weights(block: Block) -> Array:
    """Return the rows' weights, with zero for those without a label."""
    has_classes = block.y.ndim == 1 and len(block.y)
    return block.row_weights * (block.y >= 0) if has_classes else block.row_weights


def with_training_means(data: Rows) -> Rows:
    """Return the rows with their own means in the missing cells, and in the schema."""
    features = [column.first for column in data.schema.of_kind(Number)]
    if not features or schema_fits_the_rows(data):
        return data
    totals, masses = Reduction("means", _sum_present, add).over(unfilled(data), np.array(features))
    means = np.divide(totals, masses, out=np.zeros_like(totals), where=masses > 0)
    fills = dict(zip(features, means.tolist(), strict=True))
    columns = [
        replace(column, fill=fills[column.first]) if isinstance(column, Number) else column
        for column in data.schema.columns
    ]
    return replace(with_fills(data, fills), schema=replace(data.schema, columns=columns))


def _sum_present(block: Block, features: Array) -> Array:
    """Return for each feature the weighted sum of its values, and the weight of the rows that have one."""
    weights = training_weights(block)
    values = block.X[:, features].astype(float)
    missing = values.copy()
    cells, marks = (values.data, missing.data) if sp.issparse(values) else (values, missing)
    marks[:] = np.isnan(cells)
    cells[marks > 0] = 0
    return np.array([weights @ values, weights.sum() - weights @ missing])


def without_rare_values(data: Rows) -> Rows:
    """Return the rows as a model may learn them, with the schema that it may keep."""
    schema = data.schema if data.schema.counted_rows is None else replace(data.schema, counted_rows=None)
    one_hots = schema.of_kind(OneHot)
    if schema.terms is None and not one_hots:
        return replace(data, schema=schema)
    rare = {column.first: column.rare for column in one_hots if column.width}
    if not schema_fits_the_rows(data):
        counts = _counts_by_column(data)
        rare = {first: np.flatnonzero(counts[first] < 2).tolist() for first in rare}
        for words in schema.of_kind(Words)[:1]:
            schema = _with_common_terms(schema, counts[words.first])
    schema = schema.with_columns(
        [
            column.hiding(rare[column.first]) if isinstance(column, OneHot) and column.width else column
            for column in schema.columns
        ]
    )
    step = alignment(data.schema, data.n_features, schema, data.n_features).step if any(rare.values()) else None
    return replace(data.map(step) if step else data, schema=schema)


def _counts_by_column(data: Rows) -> dict[int, Array]:
    """Count the training rows that have each named feature. Return the counts by their column's first feature."""
    columns = [replace(column, name=str(number)) for number, column in enumerate(data.schema.columns)]
    named = [column for column in columns if isinstance(column, OneHot | Words) and column.width]
    packed = laid_out(named)
    if not packed:
        return {}
    step = alignment(Schema(columns), data.n_features, Schema(packed), width_of(packed)).step
    counting = Reduction("count-values", _count_rows, add, summary_bytes=8 * width_of(packed))
    counts = counting.over(data.map(step) if step else data)
    return {column.first: counts[moved.features] for column, moved in zip(named, packed, strict=True)}


def _count_rows(block: Block) -> Array:
    """Return for each feature the number of training rows that have it."""
    counted = training_weights(block) > 0
    X = block.X if counted.all() else block.X[counted]
    return np.bincount(X.indices, minlength=X.shape[1]) if sp.issparse(X) else np.count_nonzero(X, axis=0)


def _with_common_terms(schema: Schema, bucket_counts: Array) -> Schema:
    least = max(_LEAST_ROWS_OF_A_BUCKET, _LEAST_TIMES_THE_MEDIAN * np.median(bucket_counts))
    return schema.with_glossary(
        {bucket: term for bucket, term in schema.glossary.items() if bucket_counts[bucket] >= least}
    )


def warn_of_giveaways(data: Rows) -> None:
    """Warn of any column that alone predicts the label."""
    columns: list[Column] = [column for column in data.schema.columns if isinstance(column, Number | OneHot)]
    if not (columns and data.labels) or data.tagged or _chance_errors(data.labels.counts) < _CHANCE_ERRORS:
        return
    n_wanted = int(np.clip(_SAMPLED_BYTES / data.source_row_bytes, *_SAMPLED_ROWS))
    X, y, weights = take_sample(data, n_wanted)
    if not len(y):  # none of these rows has a label
        return
    rows = np.argsort(uniforms(stream(0, "giveaways"), np.arange(len(y))))  # or ties would keep a sorted file's order
    rows = rows[(y[rows] >= 0) & (weights[rows] > 0)]
    chance_errors = _chance_errors(np.bincount(y[rows]))
    if chance_errors < _CHANCE_ERRORS:
        return
    errors = _neighbours_errors(_cells(X[rows], columns), y[rows])
    names = [repr(columns[index].name) for index in np.flatnonzero(errors <= _MOST_ERRORS * chance_errors)]
    if names:
        subject = f"The column {names[0]}" if len(names) == 1 else f"Each of the columns {readable(names)}"
        warnings.warn(
            f"{subject} alone gives the label away. If new rows will not have it yet, use `drop`.", stacklevel=2
        )


def _chance_errors(counts: Array) -> float:
    return counts.sum() - np.square(counts.astype(float)).sum() / max(counts.sum(), 1)


def _cells(X: Matrix, columns: list[Column]) -> Array:
    """Return a value for each row and column: the number, or the level's index from 1."""
    features = np.concatenate([column.first + np.arange(column.width) for column in columns])
    codes = np.concatenate([1.0 + np.arange(column.width) for column in columns])
    owners = np.repeat(np.arange(len(columns)), [column.width for column in columns])
    cells = X[:, features] @ sp.csr_array((codes, (np.arange(len(features)), owners)), (len(features), len(columns)))
    return cells.toarray() if sp.issparse(cells) else cells


def _neighbours_errors(cells: Array, y: Array) -> Array:
    """Count for each column the rows whose nearest neighbour in it has another label."""
    order = np.argsort(cells, axis=0, kind="stable")
    edges = ((1, 1), (0, 0))
    gaps = np.pad(np.diff(np.take_along_axis(cells, order, 0), axis=0).astype(float), edges, constant_values=np.inf)
    differs = np.pad(y[order[1:]] != y[order[:-1]], edges)
    return np.where(gaps[:-1] <= gaps[1:], differs[:-1], differs[1:]).sum(axis=0)
