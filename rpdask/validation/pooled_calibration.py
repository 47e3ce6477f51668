"""Probabilities for an SVM of many classes or tags. Each has too few rows for a calibration of its own.

    classes:   P(c | x) = softmax(factor * score(x))[c]
    tags:      P(t | x) = sigmoid(factor * score(x)[t] + bias + exponent * log odds of t)

So few numbers fit any rows about as well as those that they were fitted to.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from rpdask.datasets.subsets import rows_with_targets
from rpdask.encoding.targets import indices_among
from rpdask.engine.outputs import random_numbers, take
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Tags, Target
from rpdask.models.head import Probabilities
from rpdask.models.model import Model
from rpdask.native.jit import Array

MANY_CLASSES = 64
_SAMPLED_SCORES = 2**21
_FEWEST_ROWS = 200
_FACTORS = 1.0, 30.0  # the least and the most. A margin of 1 is then worth odds of at least 7 to 1.
_FIRST_GUESS = 3.0, 0.0, 0.3
_TOLERANCE = 0.02


class PooledCalibration(NamedTuple):
    factor: float
    bias: float = 0.0
    exponent: float = 0.0

    @classmethod
    def of(cls, model: Model, training: Target, held: Rows) -> "PooledCalibration":
        """Fit it to rows that the model has not seen."""
        head = model.required_head
        held = rows_with_targets(replace(held, known_tags=head.classes) if head.tagged else held)
        numbers = random_numbers(held, max(_FEWEST_ROWS, _SAMPLED_SCORES // len(head.classes)), seed=0)
        scores, y, weights = take(held.map(*model.scoring), numbers, "calibrate")
        if isinstance(training, Tags):
            return cls(*_of_tags(scores, Tags.indicators(y, training.scored), weights, _log_odds(training)))
        y = indices_among(held.labelled.classes, head.classes)[y]
        return cls(_of_classes(scores[y >= 0], y[y >= 0], weights[y >= 0]))

    def probabilities(self, training: Target) -> Probabilities:
        """Return those of a model that has learnt from these labels."""
        if isinstance(training, Tags):
            return Probabilities(
                np.full(len(training.classes), self.factor), self.bias + self.exponent * _log_odds(training)
            )
        return Probabilities(self.factor, np.zeros(len(training.classes)))


def _log_odds(tags: Tags) -> Array:
    without, with_tag = tags.cost_masses + tags.light_row / 2
    return np.log(with_tag / without)


def _of_classes(scores: Array, y: Array, weights: Array) -> float:
    if not len(y):
        return _FIRST_GUESS[0]
    below_the_best = (scores - scores.max(axis=1, keepdims=True)).astype(np.float32)
    of_true = below_the_best[np.arange(len(y)), y]

    def loss(factor: float) -> float:
        return weights @ (np.log(np.exp(np.float32(factor) * below_the_best).sum(axis=1)) - factor * of_true)

    return float(optimize.minimize_scalar(loss, bounds=_FACTORS, options={"xatol": _TOLERANCE}).x)


def _of_tags(scores: Array, has_tag: Array, weights: Array, log_odds: Array) -> list[float]:
    scores = scores.astype(np.float32)
    signs = np.where(has_tag, np.float32(1), np.float32(-1))
    weights = weights / weights.sum()

    def loss(parameters: Array) -> tuple[float, Array]:
        factor, bias, exponent = parameters.astype(np.float32)
        wrong = special.expit(-signs * (factor * scores + (bias + exponent * log_odds).astype(np.float32)))
        losses = -np.log1p(-np.minimum(wrong, 1 - np.finfo(np.float32).eps)).sum(axis=1)
        residuals = -signs * wrong
        of_tags = weights @ residuals
        return weights @ losses, np.array(
            [weights @ (residuals * scores).sum(axis=1), of_tags.sum(), of_tags @ log_odds]
        )

    bounds = [_FACTORS, (None, None), (0, 1)]
    return optimize.minimize(loss, _FIRST_GUESS, jac=True, bounds=bounds, options={"ftol": 1e-5}).x.tolist()
