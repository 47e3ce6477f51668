"""Training an iterative classifier: the cost of each class, the time, and an SVM whose optimum ties most rows.

Breaking the ties of an SVM whose optimum gives many rows the same score.

With a rare class and no clean margin, the hinge loss is least for a constant, or for a constant plus a few indicators.
Rows of both classes then lie on one margin, and their order is the solver's rounding noise. But any model within
``tol`` of the optimum is as good an answer. So the noise is solved away, and a small share of a model that ranks well,
the guide, is mixed in. The objective is convex, so the mixture's is at most the same mixture of the two objectives.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import add
from typing import Any, Protocol

import numpy as np

from rpdask.engine.checkpoint import remembered
from rpdask.engine.partitions import Block
from rpdask.engine.persist import persisted
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Labels, Tags
from rpdask.errors import InputError, check_choice, check_positive
from rpdask.models.model import Fitted
from rpdask.native.jit import TINY, Array
from rpdask.native.matrices import stack_rows
from rpdask.presenting import readable
from rpdask.runtime import progress
from rpdask.solvers.rounds import Limits, Rounds
from rpdask.transforms.kernels import PairVotes
from rpdask.transforms.step import LinearScores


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
    losses = Reduction("objective", _hinge_losses, add).over(data.map(*model.scoring), data.labelled.scored, costs)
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


ROUGH_TOL = 1e-3  # for fits that only calibrate another, or break its ties
_NEARLY_SOLVED = 0.01  # with a larger gap, ties are only work that was left undone
_FINER, _MORE_ROUNDS = 100, 20  # to solve the noise away, so that it is small beside what breaks a tie


class Algorithm(Protocol):
    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """One model for each row of ``costs``, which is C times `class_weights`. ``last`` may serve as a start."""


@dataclass(frozen=True)
class SVMTraining:
    """Training an SVM so that its scores rank rows, and perhaps give probabilities."""

    algorithm: Algorithm
    guide: Algorithm
    """It gives a model of the same form without ties: logistic regression, or the same kernel with balanced classes."""
    projected: bool
    """Whether the penalty is on the weights of projected rows."""

    def train(self, data: Rows, costs: Array, limits: Limits, last: Fitted | None) -> list[Fitted]:
        results = train(self.algorithm, data, costs, limits, last)
        return [self._untied(fitted, data, own, limits) for fitted, own in zip(results, costs, strict=True)]

    def _untied(self, fitted: Fitted, data: Rows, costs: Array, limits: Limits) -> Fitted:
        # A fit that resumes may end differently, but the later checkpoints are those of the first finding.
        tied = remembered(lambda: fitted.tied & (fitted.facts["duality_gap"] <= max(limits.tol, _NEARLY_SOLVED)))
        if not tied.any():
            return fitted
        progress.note("many rows have the same score, so the tie is broken by a model that ranks them")
        with persisted(data) as rows:
            return self._mixed_with_guide(fitted, tied, rows, costs, limits)

    def _mixed_with_guide(self, fitted: Fitted, tied: Array, data: Rows, costs: Array, limits: Limits) -> Fitted:
        history = fitted.facts["history"]
        n_rounds = min(limits.max_rounds, len(history) + _MORE_ROUNDS)
        finer = replace(limits, tol=limits.tol / _FINER, max_rounds=n_rounds)
        refitted = train(self.algorithm, data, costs[None], finer, fitted)[0]
        exact = min(fitted, refitted, key=lambda found: found.facts["duality_gap"])
        guide_costs = costs
        if self.guide is self.algorithm:
            guide_costs = costs.mean() * class_weights("balanced", data.labelled)
        guide = train(self.guide, data, guide_costs[None], replace(limits, tol=ROUGH_TOL), None)[0]
        converged = exact.facts["duality_gap"] <= limits.tol
        tol = limits.tol if converged else 2 * exact.facts["duality_gap"]  # so that the guide outweighs the noise
        untied = with_ties_broken(exact, guide, tied, data, costs, tol, self.projected)
        return untied.with_facts(history=history, converged=bool(converged))


def train(algorithm: Algorithm, data: Rows, costs: Array, limits: Limits, last: Fitted | None) -> list[Fitted]:
    results = algorithm.fit(data, costs, Rounds(limits), last)
    return [own.with_facts(converged=bool(own.facts["duality_gap"] <= limits.tol)) for own in results]


def class_weights(given: Any, labels: Labels) -> Array:
    """The factor on C for each class. Tags get two lines: for the rows without each, and for those with it."""
    classes, masses = labels.classes.tolist(), labels.side_masses if isinstance(labels, Tags) else labels.masses
    if given is None:
        return np.ones(masses.shape)
    if not isinstance(given, Mapping):
        check_choice("class_weight, if not a dict,", given, ["balanced"])
        return masses.sum(axis=0) / (len(masses) * np.where(masses > 0, masses, 1))
    if (unknown := [label for label in given if label not in classes]) and not set(classes) <= set(given):
        raise InputError(f"class_weight names {unknown}, which are not among the classes {readable(classes)}.")
    factors = np.array([check_positive(f"The weight of class {label!r}", given.get(label, 1)) for label in classes])
    return np.array([np.ones(len(classes)), factors]) if isinstance(labels, Tags) else factors
