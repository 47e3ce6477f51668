"""The largest eigenvalue of a projected covariance ``R S R'``.

As in Kabán and Durrant, R has standard normal entries. Divide by k for the scale of `RandomProjection`.
"""

from math import exp, log, sqrt
from typing import NamedTuple

from rpdask.errors import InputError, check_count, check_positive


class Bound(NamedTuple):
    value: float
    confidence: float
    """The least probability, over the draw of R, with which it holds."""
    vacuous: bool
    """It says next to nothing: its confidence is at most a half, or an error is within a tenth of the trivial one.

    For a lower bound, the error is below one in a million.
    """


def bound(value: float, failure: float, trivial: bool = False) -> Bound:
    return Bound(float(value), max(0.0, 1 - failure), bool(trivial or failure >= 0.5))


def effective_rank(trace: float, top_eigenvalue: float) -> float:
    """``trace / top_eigenvalue``: between 1 and the rank, and small when a few directions hold most variance."""
    if check_positive("top_eigenvalue", top_eigenvalue) > check_positive("trace", trace) * (1 + 1e-9):
        raise InputError("The top eigenvalue of a covariance cannot exceed its trace.")
    return trace / top_eigenvalue


def covering_eigenvalue_bound(k: int, trace: float, top_eigenvalue: float, eta: float = 0.2) -> Bound:
    """Theorem 3: ``trace (1 + 2 sqrt(k L / r))^2 / (1 - eta)^2``, with confidence ``1 - exp(-k L)``.

    Here r is the effective rank, ``L = log(1 + 2 / eta)``, and ``eta`` is the mesh of a net on the sphere.
    """
    covering = check_count("k", k) * log(1 + 2 / check_positive("eta", eta, below=1))
    return bound(
        trace * ((1 + 2 * sqrt(covering / effective_rank(trace, top_eigenvalue))) / (1 - eta)) ** 2, exp(-covering)
    )


def effective_rank_eigenvalue_bound(k: int, trace: float, top_eigenvalue: float) -> Bound:
    """Corollary 2: ``trace (1 + 4 sqrt(C L))^2``, with confidence ``1 - exp(-k L)``.

    It takes the best constants allowed: ``C = k / r`` and ``eta = sqrt(C) / (1 + 2 sqrt(C log 5))``.
    """
    ratio = check_count("k", k) / effective_rank(trace, top_eigenvalue)
    covering = log(1 + 2 * (1 + 2 * sqrt(ratio * log(5))) / sqrt(ratio))
    return bound(trace * (1 + 4 * sqrt(ratio * covering)) ** 2, exp(-k * covering))


def gordon_eigenvalue_bound(k: int, trace: float, top_eigenvalue: float, delta: float = 0.025) -> Bound:
    """``(sqrt(trace) + sqrt(top_eigenvalue) (sqrt(k) + t))^2``, with confidence ``1 - delta = 1 - exp(-t^2 / 2)``.

    This follows from Gordon's inequality. It has no logarithm, and is nearly sharp.
    """
    t = sqrt(-2 * log(check_positive("delta", delta, below=1)))
    return bound(
        top_eigenvalue * (sqrt(effective_rank(trace, top_eigenvalue)) + sqrt(check_count("k", k)) + t) ** 2, delta
    )
