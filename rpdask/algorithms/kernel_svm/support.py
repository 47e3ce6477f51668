"""From multipliers to a model in LIBSVM's layout, and back for a warm start.

The loop has a column for every class. That layout leaves out each row's own, and sorts the rows by class.
"""

from operator import add

import numpy as np

from rpdask.algorithms.kernel_svm.certificate import Certificate
from rpdask.algorithms.kernel_svm.violators import Changes
from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.state import RowState
from rpdask.engine.taking import take
from rpdask.maps.columns import NoColumns
from rpdask.maps.kernels import Kernel
from rpdask.maps.votes import PairVotes
from rpdask.native.jit import Array


def _sign(n_classes: int) -> int:
    """As in scikit-learn, a model of two classes scores for the second."""
    return -1 if n_classes == 2 else 1


def _support_of(block: Block) -> list[tuple[Array, Array]]:
    beta = block.state[:, : block.state.shape[1] // 2]
    rows = np.flatnonzero(beta.any(axis=1))
    return [(block.start + rows, beta[rows])]


def to_model(data: Rows, kernel: Kernel, state: RowState, intercepts: Array, certificate: Certificate) -> PairVotes:
    n_classes = len(intercepts)
    found = Reduction("support", _support_of, add).with_state(state)
    support, beta = map(np.concatenate, zip(*found, strict=True))
    precomputed = kernel.name == "precomputed"  # its rows are as long as the data, and are not needed
    vectors, y = take(data.map(NoColumns()) if precomputed else data, support, "support")
    dual_coef = (beta * certificate.scale[y])[np.arange(n_classes) != y[:, None]].reshape(len(y), -1)
    intercepts = ((intercepts + certificate.shift) * certificate.scale)[np.triu_indices(n_classes, 1)]
    order, sign = np.argsort(y, kind="stable"), _sign(n_classes)
    n_support = np.bincount(y, minlength=n_classes)
    return PairVotes(
        kernel, support[order], vectors[order], n_support, sign * dual_coef[order].T.copy(), sign * intercepts
    )


def from_model(model: PairVotes, data: Rows, class_costs: Array) -> tuple[Changes, Array] | None:
    """The changes that lead from zero to its multipliers, and its intercepts.

    They are feasible only if its support vectors are still these rows, so otherwise there is no start.
    """
    n_classes, order = len(class_costs), np.argsort(model.support)
    if not len(order) or model.support.max() >= data.n_rows:
        return None
    X, y = (taken[np.argsort(order)] for taken in take(data, model.support[order]))
    same_classes = np.array_equal(y, np.repeat(np.arange(n_classes), model.n_support))
    same_form = type(X) is type(model.vectors) and X.shape == model.vectors.shape
    if not (same_classes and same_form) or (model.vectors != X).sum():
        return None
    beta, intercepts = np.zeros((len(y), n_classes)), np.zeros((n_classes, n_classes))
    beta[np.arange(n_classes) != y[:, None]] = _sign(n_classes) * model.dual_coef.T.ravel()
    beta = beta.T.copy() * min(1.0, (class_costs[y] / np.abs(beta).max(axis=1)).min())
    intercepts[np.triu_indices(n_classes, 1)] = _sign(n_classes) * model.intercepts
    return Changes(model.support, y, X, beta, beta), intercepts + intercepts.T
