"""Keeping out of a model the categories and words that only one training row has.

A model gets passed around, and such a value may be an e-mail address or a card number. It teaches nothing about other
rows. So a rare level loses its name and counts as missing, and a rare word stays hashed but is not named.

Reading a table notes its rare levels, and names only words that two rows have. That holds for the schema's
``counted_rows``. A fit to fewer rows counts again, in a pass.
"""

from dataclasses import replace
from operator import add

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.imputation import schema_fits_the_rows, training_weights
from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.maps.encoder import HIDDEN_LEVEL, WORDS, Column, laid_out, width_of
from rpdask.models.naming import glossary_fields, glossary_of, table_schema
from rpdask.models.schemas import Schema, alignment
from rpdask.native.jit import Array

# A pass can count only a bucket's rows, and other words share it. So it must have far more than a typical one.
_LEAST_ROWS_OF_A_BUCKET, _LEAST_TIMES_THE_MEDIAN = 5, 10


def without_rare_values(data: Rows) -> Rows:
    """Return the rows as a model may learn them, with the schema that it may keep."""
    schema = {key: value for key, value in data.schema.items() if key != "counted_rows"}
    columns = schema.get("columns", ())
    if not ("terms" in schema or any("levels" in column for column in columns)):
        return replace(data, schema=schema) if "counted_rows" in data.schema else data
    if schema_fits_the_rows(data):
        rare = [column.get("rare", []) for column in columns]
    else:
        counts = _counts_by_column(data)
        rare = [
            np.flatnonzero(count < 2).tolist() if "levels" in column else []
            for column, count in zip(columns, counts, strict=True)
        ]
        if "terms" in schema:
            of_buckets = next(count for column, count in zip(columns, counts, strict=True) if column["kind"] == WORDS)
            schema = _with_common_terms(schema, of_buckets)
    schema = table_schema(list(map(_with_hidden_levels, columns, rare)), schema)
    step = alignment(data.schema, data.n_features, schema, data.n_features).step if any(rare) else None
    return replace(data.map(step) if step else data, schema=schema)


def _counts_by_column(data: Rows) -> list[Array]:
    """Return for each column the training rows that have each of its features. Only named ones are counted."""
    columns = [column | {"name": str(number)} for number, column in enumerate(data.schema["columns"])]
    named = laid_out([column for column in columns if "levels" in column or column["kind"] == WORDS])
    step = alignment({"columns": columns}, data.n_features, {"columns": named}, width_of(named)).step
    counting = Reduction("count-values", _count_rows, add, summary_bytes=8 * width_of(named))
    counts = counting.over(data.map(step) if step else data)
    by_name = {column["name"]: counts[column["first"] :][: column["width"]] for column in named}
    return [by_name.get(column["name"], counts[:0]) for column in columns]


def _count_rows(block: Block) -> Array:
    """Return for each feature the number of training rows that have it."""
    counted = training_weights(block) > 0
    X = block.X if counted.all() else block.X[counted]
    return np.bincount(X.indices, minlength=X.shape[1]) if sp.issparse(X) else np.count_nonzero(X, axis=0)


def _with_hidden_levels(column: Column, rare: list[int]) -> Column:
    if "levels" not in column:
        return column
    levels = list(column["levels"])
    for offset in rare:
        levels[offset] = HIDDEN_LEVEL
    return {key: value for key, value in column.items() if key != "rare"} | {"levels": levels}


def _with_common_terms(schema: Schema, of_buckets: Array) -> Schema:
    least = max(_LEAST_ROWS_OF_A_BUCKET, _LEAST_TIMES_THE_MEDIAN * np.median(of_buckets))
    terms = {bucket: term for bucket, term in glossary_of(schema).items() if of_buckets[bucket] >= least}
    return {key: value for key, value in schema.items() if key not in ("terms", "term_buckets")} | glossary_fields(
        terms
    )
