"""From an estimator's kernel parameters to a `Kernel`."""

from numbers import Real
from typing import Any

import numpy as np

from rpdask.algorithms.preparing.spread import resolve_gamma
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice, check_count, check_positive
from rpdask.maps.kernels import KERNELS, Kernel

MAX_DEGREE = 100
KERNELS_WITH_GAMMA = ("poly", "rbf", "laplacian")


def check_gamma(gamma: Any) -> None:
    if isinstance(gamma, str):
        check_choice("gamma, if not a number,", gamma, ["scale", "auto"])
    else:
        check_positive("gamma", gamma)


def check_kernel(estimator: Any) -> None:
    if estimator.kernel in KERNELS_WITH_GAMMA:
        check_gamma(estimator.gamma)
    if not callable(estimator.kernel):
        check_choice("The kernel, if not a function,", estimator.kernel, KERNELS)
    check_count("degree", estimator.degree, most=MAX_DEGREE)
    if not isinstance(estimator.coef0, Real) or not np.isfinite(float(estimator.coef0)):
        raise InputError(f"coef0 must be a number; got {estimator.coef0!r}.")


def fit_kernel(estimator: Any, data: Rows) -> Kernel:
    if estimator.kernel == "precomputed" and data.n_rows != data.n_features:
        raise InputError(
            f"A precomputed kernel must be a square matrix; this is {data.n_rows:,} x {data.n_features:,}."
        )
    gamma = resolve_gamma(estimator.gamma, data) if estimator.kernel in KERNELS_WITH_GAMMA else 1.0
    return Kernel(estimator.kernel, float(gamma), int(estimator.degree), float(estimator.coef0))
