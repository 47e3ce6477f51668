"""Training an iterative classifier: the cost of each class, and an SVM whose optimum gives many rows one score.

With a rare class and no clean margin, the hinge loss is least for a constant, or for a constant plus a few indicators.
Rows of both classes then lie on one margin, and their order is the solver's rounding noise. But any model within
``tol`` of the optimum is as good an answer. So the noise is solved away, and a small share of a model that ranks well,
the *guide*, is mixed in. The objective is convex, so the mixture's is at most the same mixture of the two objectives.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import add
from typing import Any, Protocol

import numpy as np

from rpdask.datasets.folds import rows_of_each_model
from rpdask.engine.checkpoint import remembered
from rpdask.engine.partitions import Block
from rpdask.engine.persist import persisted
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Target
from rpdask.errors import InputError, check_choice, check_positive
from rpdask.models.model import Fitted
from rpdask.native.jit import TINY, Array
from rpdask.native.matrices import stack_rows
from rpdask.presenting import readable
from rpdask.runtime import progress
from rpdask.solvers.rounds import Limits, Rounds
from rpdask.transforms.kernels import PairVotes
from rpdask.transforms.sparse_scores import Linear, linear_scores

ROUGH_TOL = 1e-3  # for fits that only calibrate another, or break its ties
_NEARLY_SOLVED = 0.01  # with a larger gap, ties are only work that was left undone
_FINER = 100  # with the next: to solve the noise away, so that it is small beside what breaks a tie
_MORE_ROUNDS = 20


class Algorithm(Protocol):
    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """Return a model for each line of ``costs``, which is C times `class_weights`. ``last`` may be a start."""

    def for_scores(self, wanted: Array) -> "Algorithm":
        """Return the algorithm that learns only the scores of this mask."""


def train(algorithm: Algorithm, data: Rows, costs: Array, limits: Limits, last: Fitted | None) -> list[Fitted]:
    results = algorithm.fit(data, costs, Rounds(limits), last)
    return [fitted.with_facts(converged=bool(_gap_of(fitted) <= limits.tol)) for fitted in results]


def class_weights(given: Any, target: Target) -> Array:
    """Return the factors on C, in the form of the target's costs."""
    classes = target.classes.tolist()
    masses = target.cost_masses
    if given is None:
        return np.ones(masses.shape)
    if not isinstance(given, Mapping):
        check_choice("class_weight, if not a dict,", given, ["balanced"])
        return masses.sum(axis=0) / (len(masses) * np.where(masses > 0, masses, 1))
    unknown = [label for label in given if label not in classes]
    if unknown and not set(classes) <= set(given):
        raise InputError(f"class_weight names {unknown}, which are not among the classes {readable(classes)}.")
    factors = [check_positive(f"The weight of class {label!r}", given.get(label, 1)) for label in classes]
    return target.costs(np.array(factors))


@dataclass(frozen=True)
class SVMTraining:
    """Training an SVM so that its scores rank rows."""

    algorithm: Algorithm
    guide: Algorithm
    """It gives a model of the same form without ties: logistic regression, or the same kernel with balanced classes."""
    projected: bool
    """Whether the penalty is on the weights of projected rows."""

    def train(self, data: Rows, costs: Array, limits: Limits, last: Fitted | None) -> list[Fitted]:
        results = train(self.algorithm, data, costs, limits, last)
        of_models = zip(results, rows_of_each_model(data, len(costs)), costs, strict=True)
        return [self._untied(fitted, rows, line, limits) for fitted, rows, line in of_models]

    def _untied(self, fitted: Fitted, data: Rows, costs: Array, limits: Limits) -> Fitted:
        # A fit that resumes may end differently, but the later checkpoints are those of the first finding.
        tied = remembered(lambda: np.asarray(fitted.tied) & (_gap_of(fitted) <= max(limits.tol, _NEARLY_SOLVED)))
        if not tied.any():
            return fitted
        progress.note("many rows have the same score, so the tie is broken by a model that ranks them")
        history = fitted.facts["history"]
        n_rounds = min(limits.max_rounds, len(history) + _MORE_ROUNDS)
        finer = replace(limits, tol=limits.tol / _FINER, max_rounds=n_rounds)
        guide_costs = costs
        if self.guide is self.algorithm:
            guide_costs = costs.mean() * class_weights("balanced", data.labelled)
        with persisted(data) as rows:
            exact = fitted
            if not _are_constant(fitted, tied):  # which have no noise
                finely = train(self.algorithm.for_scores(tied), rows, costs[None], finer, fitted)[0]
                exact = min(fitted, finely, key=_gap_of)
            guide = train(self.guide.for_scores(tied), rows, guide_costs[None], replace(limits, tol=ROUGH_TOL), None)[0]
            least = self._objectives(exact, rows, costs)
            excess = np.maximum(self._objectives(guide, rows, costs) / np.maximum(least, TINY) - 1, TINY)

        gap = _gap_of(exact)
        converged = bool(gap <= limits.tol)
        tol = limits.tol if converged else 2 * gap  # so that the guide outweighs the noise
        # Mostly it is the first bound, so that the models of several folds have scores on the same scale.
        shares = tied * np.minimum(tol / 2, max(tol - gap, 0) / excess)
        gap = float(1 - (1 - gap) / (1 + (shares * excess).max()))
        if not tied.all():
            gap = max(gap, _gap_of(fitted))
            converged &= fitted.facts["converged"]
        scores = _mixture(exact.model.required_head.scores, guide.model.required_head.scores, shares)
        untied = replace(exact, model=exact.model.with_head(scores=scores))
        return untied.with_facts(duality_gap=gap, history=history, converged=converged)

    def _objectives(self, fitted: Fitted, data: Rows, costs: Array) -> Array:
        """Return the SVM's objective for each score."""
        target = data.labelled
        scored_rows = data.map(*fitted.model.scoring)
        losses = Reduction("objective", _hinge_losses, add).over(scored_rows, type(target), target.scored, costs)
        scores: Any = fitted.model.required_head.scores
        if isinstance(scores, PairVotes):
            products = scores(scores.vectors)[:, 0] - scores.intercepts
            return losses + scores.dual_coef[0] @ products / 2
        weights = fitted.updating["weights"] if self.projected and fitted.updating else scores.weights
        return losses + (weights * weights).sum(axis=0) / 2


def _are_constant(fitted: Fitted, wanted: Array) -> bool:
    scores = fitted.model.required_head.scores
    return isinstance(scores, Linear) and not abs(scores.weights[:, np.flatnonzero(wanted)]).sum()


def _gap_of(fitted: Fitted) -> float:
    return fitted.facts["duality_gap"]


def _hinge_losses(block: Block, kind: type[Target], scored: Array, costs: Array) -> Array:
    margins = np.where(kind.indicators(block.y, scored), block.X, -block.X)
    losses = kind.row_costs(block.y, costs) * np.maximum(1 - margins, 0)
    return (block.row_weights[:, None] * losses).sum(axis=0)


def _mixture(first: Any, second: Any, shares: Array) -> Linear | PairVotes:
    intercepts = (1 - shares) * first.intercepts + shares * second.intercepts
    if isinstance(first, Linear):
        return linear_scores(first.weights * (1 - shares) + second.weights * shares, intercepts)
    support = np.append(first.support, second.support)
    classes = np.append(np.repeat([0, 1], first.n_support), np.repeat([0, 1], second.n_support))
    coefficients = np.append((1 - shares) * first.dual_coef, shares * second.dual_coef)
    _, kept, merged = np.unique(classes * (support.max() + 1) + support, return_index=True, return_inverse=True)
    vectors = stack_rows([first.vectors, second.vectors])[kept]
    n_support = np.bincount(classes[kept], minlength=2).astype(first.n_support.dtype)
    dual_coef = np.bincount(merged, coefficients)[None]
    return PairVotes(first.kernel, support[kept], vectors, n_support, dual_coef, intercepts)
