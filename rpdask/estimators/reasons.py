"""Which of the input's columns matter to a model, on a sample of rows: each by itself, and in pairs."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from rpdask.datasets.subsets import rows_with_weight
from rpdask.engine.outputs import measured_row_bytes, random_numbers, take
from rpdask.estimators.pipelines import classifier_of, first_rows, whole_model
from rpdask.models.effects import Effects, leading_scores
from rpdask.native.jit import TINY, Array, Matrix
from rpdask.native.matrices import slice_rows
from rpdask.native.random import distinct, stream
from rpdask.transforms.step import applied

_SAMPLED_ROWS = 200, 5000  # the fewest and the most. A share is then right to a few per cent of itself.
_SAMPLED_BYTES = 2**25
_ROWS_FOR_PAIRS = 500
_PAIRED_COLUMNS = 10  # the most important, of which each takes a pass over those rows


def column_importance(model: Any, data: Any) -> dict[str, float]:
    """Return each of the input's columns with its share of all effects on the score, the greatest first.

    A column's effect is what it adds to a row's score, beside a typical row's: see ``reasons`` in `predict_table`.
    The shares are those of the mean absolute effects on up to 5,000 random rows. Of a matrix without names, columns
    that have none are left out. The model is linear, after any scalers, projections or `RandomBins`.

    Examples
    --------
    >>> from rpdask import LogisticRegression
    >>> rows = [{"size": size, "hour": size * 7 % 5} for size in range(20)]
    >>> list(column_importance(LogisticRegression().fit(rows, [row["size"] > 9 for row in rows]), rows))
    ['size', 'hour']
    """
    check_is_fitted(model)
    classifier_of(model)  # refuses any other model
    sample = SampledEffects(model, data)
    shares = sample.shares
    columns = np.argsort(-shares, kind="stable")
    columns = columns if sample.effects.model.schema.is_named else columns[shares[columns] > 0]
    return dict(zip(sample.effects.columns.names_of(columns), shares[columns].tolist(), strict=True))


class SampledEffects:
    def __init__(self, model: Any, data: Any) -> None:
        self.effects = Effects(whole_model(model))
        rows = rows_with_weight(replace(first_rows(model, data), obs={}))
        count = int(np.clip(_SAMPLED_BYTES / measured_row_bytes(rows), *_SAMPLED_ROWS))
        self.X, _, self.weights = take(rows, random_numbers(rows, count, seed=0), "sample-rows")
        whole = self.effects.model
        scores = np.concatenate([applied(whole.scoring, X) for X in self.effects.in_pieces(self.X)])
        self.leading = leading_scores(whole.required_head, scores)

    def on_scores(self, scores: Array) -> Matrix:
        """Return each row's effects on the score with this index."""
        pieces = self.effects.in_pieces(self.X)
        of_pieces = np.split(scores, np.cumsum([X.shape[0] for X in pieces[:-1]], dtype=int))
        return sp.vstack(list(map(self.effects, pieces, of_pieces)), "csc")

    @cached_property
    def shares(self) -> Array:
        sizes = self.weights @ abs(self.on_scores(self.leading))
        return sizes / max(sizes.sum(), TINY)

    def strongest_pairs(self) -> dict[tuple[int, int], float]:
        """Return by how much the effect of one column typically changes when the other's cells are shuffled."""
        bins = self.effects.bins
        if not bins or not (np.diff(bins.terms.first_axes) > 1).any():
            return {}
        chosen = np.sort(distinct(stream(0, "pairs"), min(_ROWS_FOR_PAIRS, len(self.leading)), len(self.leading)))
        X = slice_rows(self.X[chosen.astype(np.intp)], 0, len(chosen))
        scores = self.leading[chosen]
        codes = self.effects.codes_of(X)
        of_fields = self.effects.columns.of_features(np.array([field.feature for field in bins.fields]))
        effects = self.effects(X, scores, codes)
        order = distinct(stream(0, "shuffle"), len(chosen), len(chosen))
        strengths: dict[tuple[int, int], float] = {}
        for column in [column for column in np.argsort(-self.shares) if column in of_fields][:_PAIRED_COLUMNS]:
            shuffled = np.where((of_fields == column)[:, None], codes[:, order], codes)
            changes = abs(self.effects(X, scores, shuffled) - effects).mean(axis=0)
            for other in set(of_fields[changes[of_fields] > 0].tolist()) - {column}:
                pair = min(int(column), other), max(int(column), other)
                strengths[pair] = max(strengths.get(pair, 0), float(changes[other]))
        return dict(sorted(strengths.items(), key=lambda item: -item[1]))
