"""An estimator's kernel parameters."""

import warnings
from numbers import Real
from typing import Any

import numpy as np

from rpdask.algorithms.preparing.kernels import KERNELS_WITH_GAMMA, KernelChoice
from rpdask.errors import InputError, check_choice, check_count, check_positive
from rpdask.estimators.base import given_settings
from rpdask.maps.kernels import KERNELS

KERNELS_WITH = {
    "gamma": ("rbf", "laplacian", "matern", "poly"),
    "degree": ("poly",),
    "coef0": ("poly",),
    "nu": ("matern",),
}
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
    check_kernel_parameters(estimator)


def check_kernel_parameters(estimator: Any) -> None:
    """Warn of another kernel's parameters. They are not refused, since a grid search over kernels sets them all."""
    kernel = estimator.kernel if isinstance(estimator.kernel, str) else "a function"
    unused = [name for name, kernels in KERNELS_WITH.items() if kernel not in kernels and hasattr(estimator, name)]
    for setting in given_settings(estimator, unused):
        warnings.warn(f"{setting} has no effect if the kernel is {kernel}.", stacklevel=2)


def kernel_of(estimator: Any) -> KernelChoice:
    return KernelChoice(estimator.kernel, estimator.gamma, estimator.degree, estimator.coef0)
