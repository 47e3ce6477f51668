"""Probabilities from held-out scores, by temperature scaling with a bias for each class:

    P(c | x) = softmax(factor * score(x) + biases + log priors)[c]

The log loss is minimised, with a normal prior on the biases. As in Platt (1999), "Probabilistic outputs for support
vector machines", a label counts as slightly less than certain, so that the factor stays finite.
"""

import numpy as np
from scipy import optimize, special

from rpdask.native.jit import TINY, Array

FEW_ROWS_CAUTION = 12  # for scores that are estimated from the training rows, which may be only dozens
FOLD_CAUTION = 0.1  # for the scores of a held-out fold
_BIAS_VARIANCE = 2.0  # a class of a few rows can shift its odds by a factor of about four
_GRADIENT_TOLERANCE = 1e-9  # so that an updated model is that of a single fit, to rounding


def calibration(
    scores: Array, y: Array, weights: Array, counts: Array, masses: Array, caution: float
) -> tuple[float, Array]:
    """Return the factor and the biases, for a weighted sample of classes with ``counts`` rows of weight ``masses``.

    A few rows cannot show that scores are worthless, so the factor has a floor, in proportion to ``caution``.
    """
    usable = counts[y] > 1  # leaving out a class's only row leaves no class
    scores, y, weights = scores[usable], y[usable], weights[usable]
    if not len(y) or not np.ptp(scores, axis=1).any():
        return 1.0, np.zeros(len(counts))
    log_priors = np.log(np.maximum(masses / masses.sum(), TINY))
    rows = np.arange(len(y))
    margins = scores - scores[rows, y][:, None]
    smoothing = 1 / (len(y) + 2)
    targets = np.zeros_like(scores)
    targets[rows, y] = 1 - smoothing
    rival = np.where(targets > 0, -np.inf, margins).argmax(axis=1)
    targets[rows, rival] = smoothing
    scale = np.abs(margins[rows, rival]).mean() or 1.0
    weights = (weights / weights.mean())[:, None]

    def loss(parameters: Array) -> tuple[float, Array]:
        factor, biases = parameters[0] / scale, parameters[1:]
        logs = special.log_softmax(factor * margins + biases + log_priors, axis=1)
        residuals = weights * (np.exp(logs) - targets)
        gradient = np.append(np.vdot(residuals, margins) / scale, residuals.sum(axis=0) + biases / _BIAS_VARIANCE)
        return biases @ biases / (2 * _BIAS_VARIANCE) - np.vdot(weights * targets, logs), gradient

    bounds = [(caution / len(y) ** 0.5, None), *[(None, None)] * len(counts)]
    options = {"ftol": 0, "gtol": _GRADIENT_TOLERANCE}
    best = optimize.minimize(loss, np.append(1, 0 * counts), jac=True, bounds=bounds, options=options).x
    return best[0] / scale, best[1:]
