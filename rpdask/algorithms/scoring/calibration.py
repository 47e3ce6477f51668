"""Calibrating a discriminant on its own training rows, each scored as if it had been left out."""

import numpy as np
from scipy import optimize, special

from rpdask.algorithms.fisher.discriminant import Discriminant
from rpdask.native.jit import Array

_BIAS_VARIANCE = 2.0


def left_out_scores(
    model: Discriminant, scores: Array, lengths: Array, y: Array, counts: Array, shrinkage: float
) -> Array:
    """The log-likelihoods that training rows would get had each been left out, by Sherman and Morrison's formula.

    ``scores`` are the rows times the weights. ``lengths`` are ``u' A^-1 u``, where u is a row minus its class mean.
    """
    rows, (classes, places), own = np.arange(len(y)), np.unique(y, return_inverse=True), model.separations
    forth, back = (model.means[classes] @ model.weights)[places], (model.means @ model.weights[:, classes]).T[places]
    spread = scores - model.at_mean - forth
    towards = spread[rows, y][:, None] - spread
    between = own[y][:, None] - forth - back + own
    growth = counts[y] / np.maximum(counts[y] - 1, 1)
    removed = (1 - shrinkage) * growth / counts.sum()
    remainder = np.maximum(1 - removed * lengths, 1e-3)
    distances = (
        lengths[:, None] + 2 * towards + between + (removed / remainder)[:, None] * (lengths[:, None] + towards) ** 2
    )
    distances[rows, y] = growth**2 * lengths / remainder
    return -distances / 2


def calibration(
    scores: Array, y: Array, counts: Array, copies: Array | None = None, caution: float = 12
) -> tuple[float, Array]:
    """The factor on left-out log-likelihoods, and the bias for each class, that give the least log loss.

    Biases have a normal prior. As in Platt's scaling, a label counts as slightly less than certain, so that the
    factor stays finite. A few rows cannot show that scores are worthless, so the factor has a floor, in
    proportion to ``caution``. Each row counts for its ``copies``.
    """
    copies = np.ones(len(y)) if copies is None else copies
    scores, y, copies, counts = scores[counts[y] > 1], y[counts[y] > 1], copies[counts[y] > 1], np.maximum(counts, 1e-9)
    if not len(y) or not np.ptp(scores, axis=1).any():
        return 1.0, np.zeros(len(counts))
    rows, targets = np.arange(len(y)), np.zeros_like(scores)
    margins, targets[rows, y] = scores - scores[rows, y][:, None], 1 - 1 / (len(y) + 2)
    rival = np.where(targets > 0, -np.inf, margins).argmax(axis=1)
    targets[rows, rival], unit = 1 / (len(y) + 2), np.abs(margins[rows, rival]).mean() or 1.0

    shares = (copies / copies.mean())[:, None]

    def loss(parameters: Array) -> tuple[float, Array]:
        factor, biases = parameters[0] / unit, parameters[1:]
        logs = special.log_softmax(factor * margins + biases + np.log(counts), axis=1)
        excess = shares * (np.exp(logs) - targets)
        gradient = np.append(np.vdot(excess, margins) / unit, excess.sum(axis=0) + biases / _BIAS_VARIANCE)
        return biases @ biases / (2 * _BIAS_VARIANCE) - np.vdot(shares * targets, logs), gradient

    bounds, exact = [(caution / len(y) ** 0.5, None), *[(None, None)] * len(counts)], {"ftol": 0, "gtol": 1e-9}
    best = optimize.minimize(loss, np.append(1, 0 * counts), jac=True, bounds=bounds, options=exact).x
    return best[0] / unit, best[1:]
