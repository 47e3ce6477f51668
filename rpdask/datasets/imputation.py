"""The means that fill a table's missing numbers. They come from the training rows alone, by weight."""

from dataclasses import replace
from operator import add

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.aligning import unfilled, with_fills
from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array


def schema_fits_the_rows(data: Rows) -> bool:
    """Return whether the schema's statistics are of just these rows, and each of them counts once."""
    all_labelled = not data.labels or data.labels.counts.sum() == data.n_rows
    return data.schema.get("counted_rows") == data.n_rows and all_labelled and not data.weights


def training_weights(block: Block) -> Array:
    """Return the rows' weights, with zero for those without a label."""
    has_classes = block.y.ndim == 1 and len(block.y)
    return block.row_weights * (block.y >= 0) if has_classes else block.row_weights


def with_training_means(data: Rows) -> Rows:
    """Return the rows with their own means in the missing cells, and in the schema."""
    features = [column["first"] for column in data.schema.get("columns", ()) if "fill" in column]
    if not features or schema_fits_the_rows(data):
        return data
    totals, masses = Reduction("means", _sum_present, add).over(unfilled(data), np.array(features))
    means = dict(
        zip(features, np.divide(totals, masses, out=np.zeros_like(totals), where=masses > 0).tolist(), strict=True)
    )
    columns = [
        column | {"fill": means[column["first"]]} if "fill" in column else column for column in data.schema["columns"]
    ]
    return replace(with_fills(data, means), schema=data.schema | {"columns": columns})


def _sum_present(block: Block, features: Array) -> Array:
    """Return for each feature the weighted sum of its values, and the weight of the rows that have one."""
    weights = training_weights(block)
    values = block.X[:, features].astype(float)
    missing = values.copy()
    cells, marks = (values.data, missing.data) if sp.issparse(values) else (values, missing)
    marks[:] = np.isnan(cells)
    cells[marks > 0] = 0
    return np.array([weights @ values, weights.sum() - weights @ missing])
