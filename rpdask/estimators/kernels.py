"""An estimator's kernel parameters."""

from numbers import Real
from typing import Any

import numpy as np

from rpdask.algorithms.preparing.kernels import KERNELS_WITH_GAMMA, KernelChoice
from rpdask.errors import InputError, check_choice, check_count, check_positive
from rpdask.maps.kernels import KERNELS

MAX_DEGREE = 100  # each is a product of all kernel values, and few inputs survive so many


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


def kernel_of(estimator: Any) -> KernelChoice:
    return KernelChoice(estimator.kernel, estimator.gamma, estimator.degree, estimator.coef0)
