"""The multipliers that are not zero. They are as large as the model, and all row state follows from them.

The loop has a column for every class. A model has LIBSVM's layout, which leaves out each row's own class, and sorts
the rows by class.
"""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm.certificate import Certificate
from rpdask.algorithms.kernel_svm.scores import Changes
from rpdask.engine.rows import Rows
from rpdask.engine.taking import take
from rpdask.maps.columns import NoColumns
from rpdask.maps.kernels import Kernel
from rpdask.maps.votes import PairVotes
from rpdask.native.jit import Array


class Support(NamedTuple):
    rows: Array
    """Sorted."""
    beta: Array
    """One line a row."""

    @classmethod
    def empty(cls, n_classes: int) -> "Support":
        return cls(np.empty(0, np.int64), np.empty((0, n_classes)))

    def after(self, changes: Changes) -> "Support":
        rows = np.union1d(self.rows, changes.rows)
        beta = np.zeros((len(rows), self.beta.shape[1]))
        beta[np.searchsorted(rows, self.rows)] = self.beta
        place, opponent = np.nonzero(changes.change)
        beta[np.searchsorted(rows, changes.rows[place]), opponent] = changes.beta[place, opponent]
        held = beta.any(axis=1)
        return Support(rows[held], beta[held])

    def from_zero(self, data: Rows, kernel: Kernel) -> Changes | None:
        """The changes that lead a blank state to these multipliers."""
        if not len(self.rows):
            return None
        X, y = _vectors(data, kernel, self.rows)
        return Changes(self.rows, y, kernel.landmarks(X, data.given_numbers(self.rows)), self.beta, self.beta)


def _vectors(data: Rows, kernel: Kernel, rows: Array) -> tuple[Array, Array]:
    """With their classes. The rows of a precomputed kernel are as long as the data, and are not needed."""
    return take(data.map(NoColumns()) if kernel.name == "precomputed" else data, rows, "support")[:2]


def _sign(n_classes: int) -> int:
    """As in scikit-learn, a model of two classes scores for the second."""
    return -1 if n_classes == 2 else 1


def to_model(data: Rows, kernel: Kernel, support: Support, intercepts: Array, certificate: Certificate) -> PairVotes:
    n_classes, (vectors, y) = len(intercepts), _vectors(data, kernel, support.rows)
    dual_coef = (support.beta * certificate.scale[y])[np.arange(n_classes) != y[:, None]].reshape(len(y), -1)
    intercepts = ((intercepts + certificate.shift) * certificate.scale)[np.triu_indices(n_classes, 1)]
    order, sign = np.argsort(y, kind="stable"), _sign(n_classes)
    rows, n_support = data.given_numbers(support.rows[order]), np.bincount(y, minlength=n_classes)
    return PairVotes(kernel, rows, vectors[order], n_support, sign * dual_coef[order].T.copy(), sign * intercepts)


def from_model(model: PairVotes, data: Rows, class_costs: Array) -> tuple[Support, Array] | None:
    """Its multipliers, and its intercepts.

    They are feasible only if its support vectors are still these rows, so otherwise there is no start.
    """
    n_classes, order = len(class_costs), np.argsort(model.support)
    if not len(order) or model.support.max() >= data.n_given:
        return None
    rows = data.own_numbers(model.support[order])
    if rows[-1] >= data.n_rows or not np.array_equal(data.given_numbers(rows), model.support[order]):
        return None
    X, y, weights = take(data, rows)
    same_classes = np.array_equal(y, np.repeat(np.arange(n_classes), model.n_support)[order])
    same_form = type(X) is type(model.vectors) and X.shape == model.vectors.shape
    if not (same_classes and same_form) or (model.vectors[order] != X).sum():
        return None
    beta, intercepts = np.zeros((len(y), n_classes)), np.zeros((n_classes, n_classes))
    beta[np.arange(n_classes) != y[:, None]] = _sign(n_classes) * model.dual_coef.T[order].ravel()
    beta *= min(1.0, (class_costs[y] * weights / np.abs(beta).max(axis=1)).min())
    intercepts[np.triu_indices(n_classes, 1)] = _sign(n_classes) * model.intercepts
    return Support(rows, beta), intercepts + intercepts.T
