"""Breaking the ties of an SVM whose optimum gives many rows the same score.

With a rare class and no clean margin, the hinge loss is least for a constant, or for a constant plus a few indicators.
Rows of both classes then lie on one margin, and their order is the solver's rounding noise. But any model within
``tol`` of the optimum is as good an answer. So the noise is solved away, and a small share of a model that ranks well,
the guide, is mixed in. The objective is convex, so the mixture's is at most the same mixture of the two objectives.
"""

from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from rpdask.algorithms.linear.targets import scored_by
from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.maps.scores import LinearScores
from rpdask.maps.votes import PairVotes
from rpdask.models.model import Fitted
from rpdask.native.jit import TINY, Array
from rpdask.native.matrices import stack_rows


def _sides(block: Block, scored: Array) -> Array:
    """Return for each row and score whether the row has that score's class or tag."""
    if block.y.ndim == 2:
        return np.unpackbits(block.y, axis=1, count=len(scored)).view(bool)
    return block.y[:, None] == scored


def _hinge_losses(block: Block, scored: Array, costs: Array) -> Array:
    sides = _sides(block, scored)
    row_costs = np.where(sides, costs[1], costs[0]) if block.y.ndim == 2 else costs[block.y][:, None]
    losses = row_costs * np.maximum(1 - np.where(sides, block.X, -block.X), 0)
    return (block.row_weights[:, None] * losses).sum(axis=0)


def _objectives(fitted: Fitted, data: Rows, costs: Array, penalised: Array | None) -> Array:
    model = fitted.model
    losses = Reduction("objective", _hinge_losses, add).over(data.map(*model.scoring), scored_by(data.labelled), costs)
    scores = model.required_head.scores
    if isinstance(scores, PairVotes):
        products = scores(scores.vectors)[:, 0] - scores.intercepts
        return losses + scores.dual_coef[0] @ products / 2
    assert penalised is not None
    return losses + np.square(penalised).sum(axis=0) / 2


def _penalised_weights(fitted: Fitted, projected: bool) -> Array | None:
    if projected and fitted.updating:
        return fitted.updating["weights"]
    return getattr(fitted.model.required_head.scores, "weights", None)


def with_ties_broken(
    exact: Fitted, guide: Fitted, tied: Array, data: Rows, costs: Array, tol: float, projected: bool
) -> Fitted:
    """Mix as much of the guide into the ``tied`` scores as ``tol`` allows, and return the fit with its new gap.

    ``projected`` tells that the penalty is on the weights of projected rows.
    """
    gap = exact.facts["duality_gap"]
    own, guides = (_objectives(fitted, data, costs, _penalised_weights(fitted, projected)) for fitted in (exact, guide))
    excess = np.maximum(guides / np.maximum(own, TINY) - 1, TINY)
    # Mostly it is the first bound, so that the models of several folds have scores on the same scale.
    shares = tied * np.minimum(tol / 2, max(tol - gap, 0) / excess)
    gap = float(1 - (1 - gap) / (1 + (shares * excess).max()))
    scores = _mixed(exact.model.required_head.scores, guide.model.required_head.scores, shares)
    return replace(exact, model=exact.model.with_head(scores=scores)).with_facts(duality_gap=gap)


def _mixed(first: Any, second: Any, shares: Array) -> LinearScores | PairVotes:
    intercepts = (1 - shares) * first.intercepts + shares * second.intercepts
    if isinstance(first, LinearScores):
        return LinearScores((1 - shares) * first.weights + shares * second.weights, intercepts)
    support = np.append(first.support, second.support)
    classes = np.append(np.repeat([0, 1], first.n_support), np.repeat([0, 1], second.n_support))
    coefficients = np.append((1 - shares) * first.dual_coef, shares * second.dual_coef)
    _, kept, merged = np.unique(classes * (support.max() + 1) + support, return_index=True, return_inverse=True)
    vectors = stack_rows([first.vectors, second.vectors])[kept]
    n_support = np.bincount(classes[kept], minlength=2).astype(first.n_support.dtype)
    dual_coef = np.bincount(merged, coefficients)[None]
    return PairVotes(first.kernel, support[kept], vectors, n_support, dual_coef, intercepts)
