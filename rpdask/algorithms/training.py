"""What the iterative algorithms share: the cost of each class, the time, and calibrated probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from rpdask.algorithms.rounds import Limits, Rounds
from rpdask.algorithms.scoring.folds import calibrate, folds_needed
from rpdask.algorithms.ties import with_ties_broken
from rpdask.engine.checkpoints import remembered
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Labels, Rows, Tags
from rpdask.errors import InputError, check_choice, check_positive
from rpdask.models.model import Fitted, Model
from rpdask.native.jit import Array
from rpdask.presenting import readable
from rpdask.runtime import progress

_ROUGH_TOL = 1e-3  # for fits that only calibrate another, or break its ties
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
        with kept(data) as rows:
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
        guide = train(self.guide, data, guide_costs[None], replace(limits, tol=_ROUGH_TOL), None)[0]
        converged = exact.facts["duality_gap"] <= limits.tol
        tol = limits.tol if converged else 2 * exact.facts["duality_gap"]  # so that the guide outweighs the noise
        untied = with_ties_broken(exact, guide, tied, data, costs, tol, self.projected)
        return untied.with_facts(history=history, converged=bool(converged))

    def train_and_calibrate(
        self, data: Rows, costs: Array, limits: Limits, last: Fitted | None, seed: int
    ) -> list[Fitted]:
        """Half of the time goes to fits without some rows, which give probabilities."""
        results = self.train(data, costs, replace(limits, seconds=limits.seconds / 2), last)
        seconds = limits.seconds / 2 / folds_needed(data.labelled) / len(costs)

        def fit_fold(own_costs: Array, rows: Rows) -> Model:
            progress.note("fitting without a fifth of the rows, to calibrate on those")
            rough = Limits(max(limits.tol, _ROUGH_TOL), limits.max_rounds, seconds)
            start = None  # any would have seen the held-out rows
            return self.train(rows, own_costs[None], rough, start)[0].model

        calibrated = []
        for fitted, own_costs in zip(results, costs, strict=True):
            probabilities = calibrate(data, fitted.model, partial(fit_fold, own_costs), seed)
            calibrated.append(replace(fitted, model=fitted.model.with_head(probabilities=probabilities)))
        return calibrated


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
