"""Fitting probabilities to scores of rows that the model has not seen."""

import numpy as np
from scipy import optimize, special

from rpdask.native.jit import TINY, Array

_BIAS_VARIANCE = 2.0  # a class of a few rows can shift its odds by a factor of about four
# For scores that are estimated from the training rows, which may be only dozens; and for those of a held-out fold.
FEW_ROWS_CAUTION, FOLD_CAUTION = 12, 0.1
_GRADIENT_TOLERANCE = 1e-9  # so that an updated model is that of a single fit, to rounding


def calibration(
    scores: Array, y: Array, copies: Array, counts: Array, masses: Array, caution: float
) -> tuple[float, Array]:
    """The factor on left-out log-likelihoods, and the bias for each class, that give the least log loss.

    Biases have a normal prior. As in Platt's scaling, a label counts as slightly less than certain, so that the
    factor stays finite. A few rows cannot show that scores are worthless, so the factor has a floor, in
    proportion to ``caution``. Each row counts for its ``copies``. A class has ``counts`` rows of weight ``masses``.
    """
    usable = counts[y] > 1  # leaving out a class's only row leaves no class
    scores, y, copies = scores[usable], y[usable], copies[usable]
    log_priors = np.log(np.maximum(masses / masses.sum(), TINY))
    if not len(y) or not np.ptp(scores, axis=1).any():
        return 1.0, np.zeros(len(counts))
    rows, doubt = np.arange(len(y)), 1 / (len(y) + 2)
    margins = scores - scores[rows, y][:, None]
    targets = np.zeros_like(scores)
    targets[rows, y] = 1 - doubt
    rival = np.where(targets > 0, -np.inf, margins).argmax(axis=1)
    targets[rows, rival] = doubt
    unit = np.abs(margins[rows, rival]).mean() or 1.0
    shares = (copies / copies.mean())[:, None]

    def loss(parameters: Array) -> tuple[float, Array]:
        factor, biases = parameters[0] / unit, parameters[1:]
        logs = special.log_softmax(factor * margins + biases + log_priors, axis=1)
        excess = shares * (np.exp(logs) - targets)
        gradient = np.append(np.vdot(excess, margins) / unit, excess.sum(axis=0) + biases / _BIAS_VARIANCE)
        return biases @ biases / (2 * _BIAS_VARIANCE) - np.vdot(shares * targets, logs), gradient

    bounds = [(caution / len(y) ** 0.5, None), *[(None, None)] * len(counts)]
    exact = {"ftol": 0, "gtol": _GRADIENT_TOLERANCE}
    best = optimize.minimize(loss, np.append(1, 0 * counts), jac=True, bounds=bounds, options=exact).x
    return best[0] / unit, best[1:]
