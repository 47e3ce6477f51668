"""What each of the input's columns adds to a linear model's score, measured from a typical row.

A feature's effect is its weight times its distance from the typical row's. A term of `Bins` shares its own among its
fields by Shapley's rule: starting from each of some typical rows, the fields take the row's codes one after the other,
and each is credited with the change that it makes. So a row's effects add up to its score, less the typical score.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.columns import Number
from rpdask.errors import InputError
from rpdask.models.head import Head
from rpdask.models.model import MAX_LIFTED_WEIGHTS, Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr, slice_rows
from rpdask.transforms.auto_scaling import AutoScaling
from rpdask.transforms.bins.fields import Levels, as_sparse
from rpdask.transforms.bins.shapley import effects_of_fields
from rpdask.transforms.bins.step import Bins
from rpdask.transforms.projections.base import SideBySide, are_projections, lift
from rpdask.transforms.scalers import LogColumns, LogNorm, ScaleColumns, TfIdf, UnitLength
from rpdask.transforms.sparse_scores import Linear, dense
from rpdask.transforms.step import Step, applied

_SCALERS = AutoScaling, LogColumns, LogNorm, ScaleColumns, TfIdf, UnitLength
_ENTRIES_AT_ONCE = 2**19


class InputColumns:
    """The columns of a model's input. Those of words share their features, and so count as one."""

    def __init__(self, model: Model) -> None:
        self._schema = model.schema
        by_first: dict[int, list[str]] = {}
        for column in model.schema.columns:
            if column.width:
                by_first.setdefault(column.first, []).append(column.name)
        self._firsts = np.array(sorted(by_first))
        self._names = [" + ".join(by_first[first]) for first in self._firsts]
        self.count = len(self._names) or model.n_features

    def of_features(self, features: Array) -> Array:
        return np.searchsorted(self._firsts, features, "right") - 1 if self._names else features

    def first_feature(self, column: int) -> int:
        return int(self._firsts[column]) if self._names else column

    def names_of(self, columns: Array) -> list[str]:
        numbers = columns.tolist()
        return (
            [self._names[number] for number in numbers] if self._names else [*map(str, self._schema.names_of(numbers))]
        )


def crossed_columns(model: Model) -> list[tuple[str, ...]]:
    """Return the columns of each cross of a model's first step."""
    bins = model.steps[0]
    assert isinstance(bins, Bins)
    columns = InputColumns(model)
    names = columns.names_of(columns.of_features(np.array([field.feature for field in bins.fields], np.int64)))
    of_terms = map(bins.terms.fields_of, range(len(bins.terms.bits)))
    return [tuple(names[field] for field in fields) for fields in of_terms if len(fields) > 1]


class Effects:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.columns = InputColumns(model)
        steps, weights = _before_any_projection(model)
        self.bins = next((step for step in steps[-1:] if isinstance(step, Bins)), None)
        steps = steps[:-1] if self.bins else steps
        if not all(isinstance(step, _SCALERS) for step in steps):
            raise _has_no_effects()
        self._earlier_steps = steps
        self._scalers = steps
        self._passed = None
        self._weights = weights
        if self.bins:
            self._scalers = [*steps, self.bins.scaling]
            self._passed = self.bins.passed_features
            self._cell_weights = dense(weights[self.bins.n_passed :])

    def __call__(self, X: Matrix, scores: Array, codes: Array | None = None) -> Matrix:
        """Return sparse rows with a value for each column. ``scores`` has for each row the index of one of its own."""
        effects = self._of_features(X, scores)
        if self.bins and self.bins.fields:
            effects = effects + self._of_terms(self.bins, self.codes_of(X) if codes is None else codes, scores)
        return effects

    def codes_of(self, X: Matrix) -> Array:
        assert self.bins
        return self.bins.read_codes(as_sparse(applied(self._earlier_steps, X)))

    def in_pieces(self, X: Matrix) -> list[Matrix]:
        """Cut rows so that the effects of a piece take little memory."""
        n_entries = X.nnz / max(X.shape[0], 1) if sp.issparse(X) else X.shape[1]
        n_entries += self._typical_row.nnz + (self.bins.added_entries if self.bins else 0)
        height = max(1, int(_ENTRIES_AT_ONCE / max(n_entries, 1)))
        return [slice_rows(X, start, min(start + height, X.shape[0])) for start in range(0, max(X.shape[0], 1), height)]

    @cached_property
    def _typical_row(self) -> Matrix:
        """After the scalers. Where a model keeps no means, it is zero before them."""
        width = self.model.n_features
        if self._scalers and isinstance(last := self._scalers[-1], AutoScaling):
            return csr(last.typical_values, last.common_features, np.array([0, len(last.typical_values)]), width)
        row = np.zeros((1, width))
        if self._scalers and (means := getattr(self._scalers[0], "means", None)) is not None:
            row[0] = means
        for column in self.model.schema.of_kind(Number):
            row[0, column.first] = np.nan_to_num(column.fill)
        return as_sparse(applied(self._scalers, as_sparse(row)))

    def _of_features(self, X: Matrix, scores: Array) -> Matrix:
        typical = self._typical_row[np.zeros(len(scores), np.intp)]
        distances = sp.coo_array(as_sparse(applied(self._scalers, X)).astype(float) - typical)
        rows, features, values = distances.row, distances.col, distances.data
        lines = features
        if self._passed is not None:
            is_passed = np.isin(features, self._passed)
            rows, features, values = rows[is_passed], features[is_passed], values[is_passed]
            lines = np.searchsorted(self._passed, features)
        weights = self._weights[lines, scores[rows]] if len(rows) else 0
        return self._by_column(values * weights, rows, features, len(scores))

    def _of_terms(self, bins: Bins, codes: Array, scores: Array) -> Matrix:
        typical = np.array(bins.typical_codes)
        effects = effects_of_fields(bins.terms, bins.filled, codes, typical, self._cell_weights, scores.astype(np.intp))
        firsts = np.array([field.feature for field in bins.fields])
        # A run of indicators may span several columns. The one that is set gets the credit.
        are_levels = np.array([isinstance(field, Levels) for field in bins.fields])
        features = firsts + are_levels * np.maximum(codes.T.astype(np.int64) - 1, 0)
        rows = np.arange(len(scores)).repeat(len(firsts))
        return self._by_column(effects.ravel(), rows, features.ravel(), len(scores))

    def _by_column(self, values: Array, rows: Array, features: Array, n_rows: int) -> Matrix:
        return sp.csr_array((values, (rows, self.columns.of_features(features))), (n_rows, self.columns.count))


def _has_no_effects() -> InputError:
    return InputError("A model with a kernel or random features mixes all columns, so none has an effect of its own.")


def _before_any_projection(model: Model) -> tuple[list[Step], Matrix]:
    """Return the steps up to there, and the weights of their output."""
    *steps, scores = model.scoring
    if not isinstance(scores, Linear):
        raise _has_no_effects()
    weights = scores.weights
    for number, step in reversed(list(enumerate(steps))):
        maps = step.maps if isinstance(step, SideBySide) else [step]
        if are_projections(maps):
            if maps[0].n_features * scores.width > MAX_LIFTED_WEIGHTS:
                raise InputError(f"The effects of {maps[0].n_features:,} projected features would not fit in memory.")
            for later in reversed(steps[number + 1 :]):
                if not isinstance(later, ScaleColumns):
                    raise _has_no_effects()
                weights = dense(weights) / later.scales[:, None]
            weights = lift(maps, dense(weights))
            del steps[number:]
    return steps, weights


def leading_scores(head: Head, scores: Array) -> Array:
    """Return for each row the index of its likeliest class or tag. Two classes share one score."""
    return head.best(scores, 1)[:, 0] if scores.shape[1] > 1 else np.zeros(len(scores), np.intp)


@dataclass
class ScoresWithReasons(Step):
    """After a row's scores: the typical score, the columns of the ``count`` largest effects, and those effects."""

    effects: Effects
    count: int

    def __post_init__(self) -> None:
        self.n_scores = self.effects.model.required_head.scores.width
        self.width = self.n_scores + 1 + 2 * self.count

    def __call__(self, X: Matrix) -> Array:
        return np.concatenate(list(map(self._of_piece, self.effects.in_pieces(X))))

    def reasons(self, mapped: Array) -> dict[str, Array]:
        """Return the columns of a table. A row with fewer effects has empty reasons."""
        columns, effects = np.hsplit(mapped[:, self.n_scores + 1 :], 2)
        used, indices = np.unique(columns.astype(np.int64), return_inverse=True)
        names = np.where(used < 0, "", np.array(self.effects.columns.names_of(np.maximum(used, 0)), str))
        table = {"typical_score": mapped[:, self.n_scores]}
        for rank, of_rank in enumerate(indices.reshape(columns.shape).T):
            table[f"reason_{rank + 1}"] = names[of_rank]
            table[f"effect_{rank + 1}"] = effects[:, rank]
        return table

    def _of_piece(self, X: Matrix) -> Array:
        model = self.effects.model
        scores = applied(model.scoring, X)
        leading = leading_scores(model.required_head, scores)
        effects = self.effects(X, leading)
        effects.eliminate_zeros()
        typical = scores[np.arange(len(scores)), leading] - effects.sum(axis=1)
        rows = np.arange(len(scores)).repeat(np.diff(effects.indptr))
        ranks = np.arange(effects.nnz) - effects.indptr[rows]
        largest = np.lexsort((-np.abs(effects.data), rows))[ranks < self.count]
        positions = rows[largest], ranks[ranks < self.count]
        columns = np.full((len(scores), self.count), -1.0)
        values = np.zeros(columns.shape)
        columns[positions] = effects.indices[largest]
        values[positions] = effects.data[largest]
        return np.column_stack([scores, typical, columns, values])
