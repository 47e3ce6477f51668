"""What the iterative algorithms share: the cost of each class, the time, and calibrated probabilities."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from rpdask.algorithms.rounds import Limits, Rounds
from rpdask.algorithms.scoring.folds import calibrate, folds_needed
from rpdask.engine.rows import Labels, Rows, Tags
from rpdask.errors import InputError, check_choice, check_positive
from rpdask.models.model import Fitted, Model
from rpdask.native.jit import Array
from rpdask.presenting import readable
from rpdask.runtime import progress

_CALIBRATION_TOL = 1e-3  # a finer fit would not move the two numbers that are taken from it


class Algorithm(Protocol):
    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """One model for each row of ``costs``, which is C times `class_weights`. ``last`` may serve as a start."""


def train_and_calibrate(
    algorithm: Algorithm, data: Rows, costs: Array, limits: Limits, last: Fitted | None, seed: int
) -> list[Fitted]:
    """Half of the time goes to fits without some rows, which give probabilities."""
    results = train(algorithm, data, costs, replace(limits, seconds=limits.seconds / 2), last)
    seconds = limits.seconds / 2 / folds_needed(data) / len(costs)

    def fit_fold(own_costs: Array, rows: Rows) -> Model:
        progress.note("fitting without a fifth of the rows, to calibrate on those")
        rough = Limits(max(limits.tol, _CALIBRATION_TOL), limits.max_rounds, seconds)
        start = None  # any would have seen the held-out rows
        return train(algorithm, rows, own_costs[None], rough, start)[0].model

    found = [calibrate(data, partial(fit_fold, own), seed) for own in costs]
    return [
        replace(fitted, model=fitted.model.with_head(probabilities=probabilities))
        for fitted, probabilities in zip(results, found, strict=True)
    ]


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
