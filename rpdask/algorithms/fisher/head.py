"""From a discriminant to a model's head: priors, probabilities and Fisher's coordinates."""

from typing import Any

import numpy as np

from rpdask.algorithms.fisher.discriminant import Discriminant, coordinates
from rpdask.errors import InputError
from rpdask.maps.scores import LinearScores
from rpdask.models.heads import Head, Probabilities
from rpdask.native.jit import Array


def class_priors(given: Any, masses: Array) -> Array:
    """``given`` is None, "balanced" or a number for each class. A class without rows gets zero."""
    if isinstance(given, str) and given == "balanced":
        given = np.ones(len(masses))
    priors = np.asarray(masses if given is None else given)
    if priors.shape != masses.shape or not (np.isfinite(priors).all() and priors.min() >= 0 and priors.sum() > 0):
        raise InputError(
            f"priors must be 'balanced' or {len(masses)} numbers, one a class, none negative; got {given!r}."
        )
    if not priors[masses > 0].any():
        raise InputError(f"The priors {given!r} are zero for every class that has rows.")
    return priors * (masses > 0) / priors[masses > 0].sum()


def head_of(model: Discriminant, classes: Array, masses: Array, priors: Array, biases: Array | float = 0.0) -> Head:
    """Its scores are linear in the rows whose moments gave the discriminant."""
    weights = model.weights
    intercepts = model.offsets + biases + np.log(np.maximum(priors, np.finfo(float).tiny))
    axes = coordinates(model, masses, min(len(masses) - 1, len(weights)))
    at_mean = model.at_mean + intercepts
    if len(masses) == 2:  # each class's weights are a multiple of their difference
        weights, intercepts, at_mean = map(np.diff, (weights, intercepts, at_mean))
        axes = np.array([[-masses[1], masses[0]]]) / masses.sum() @ axes
    probabilities = Probabilities.of_log_odds(len(masses))
    return Head(classes, LinearScores(weights, intercepts), probabilities, LinearScores(axes, -at_mean @ axes))
