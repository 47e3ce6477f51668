"""The kernel Fisher discriminant."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.utils import format_bytes

from rpdask.algorithms.fisher.discriminant import automatic_shrinkage, discriminant, inverse_root
from rpdask.algorithms.fisher.statistics import class_statistics
from rpdask.algorithms.preparing.spread import random_rows
from rpdask.engine.rows import Rows
from rpdask.engine.working_sets import measured_row_bytes
from rpdask.errors import InputError, check_choice, check_count
from rpdask.estimators.fisher import AUTO_COMPONENTS, FisherClassifier
from rpdask.estimators.kernels import KERNELS_WITH_GAMMA, check_kernel, fit_kernel
from rpdask.maps.kernels import Kernel, KernelCombinations
from rpdask.maps.projections import Gaussian
from rpdask.maps.scores import LinearScores
from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import seed_from
from rpdask.runtime.resources import driver_memory
from rpdask.runtime.scheduling import map_here

MAX_COMPONENTS, MAX_GRAM_ROWS = 10_000, 100_000
_SPARE_LANDMARKS = 64  # a small sample's weakest directions are mostly noise
_SHARE_OF_MEMORY = 1 / 4  # for the landmarks, since gathering, ordering and centring them each make a copy


class KernelFLD(FisherClassifier):
    """Fisher's discriminant in a kernel's feature space, or in a random k-dimensional subspace of it.

    Parameters
    ----------
    n_components : int, "auto" or None
        The subspace's dimension k, at most the number of rows. "auto" is 1,024. None gives the full kernel FLD,
        which holds an N x N matrix and takes at most 10,000 rows.
    kernel, gamma, degree, coef0
        As for `SamplingSVC`.
    compression : {"nystrom", "gram"}
        "nystrom" takes the top k directions of a few more than k random rows; its cost is linear in the rows.
        "gram" spans the subspace by k Gaussian combinations of all rows, which is Kabán and Durrant's random
        compression of the Gram matrix; its cost is quadratic, and it takes at most 100,000 rows.
        The rows that either keeps, with their weights, may take a quarter of the memory.
    shrinkage, priors
        As for `CompressiveFLD`.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    classes_, priors_, intercept_ : array
    landmarks_ : array
        The rows that the model keeps; with a precomputed kernel, their numbers.
    dual_coef_ : array
        The landmarks' weights, one row a class; a single row for two classes.
    shrinkage_ : float

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, y = make_circles(200, factor=0.5, random_state=0)
    >>> KernelFLD(20, random_state=0).fit(X, y).score(X, y)
    1.0
    """

    _kernel: dict[str, Any]
    landmarks_: Matrix
    dual_coef_: Array
    intercept_: Array

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        kernel: Any = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        compression: str = "nystrom",
        shrinkage: float | str = "auto",
        priors: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.compression = compression
        self.shrinkage = shrinkage
        self.priors = priors
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_kernel(self)
        check_choice("compression", self.compression, ["nystrom", "gram"])
        if self.n_components not in (None, "auto"):
            check_count("n_components", self.n_components)

    def _fit_together(self, models: Sequence[Any], X: Any, y: Any = None) -> None:
        data, seed = self._training_rows(models, X, y), seed_from(self.random_state)
        for model in models:
            model._set_priors(data.labelled.counts)
        k, n_landmarks = self._sizes(data)
        if self.kernel in ("linear", *KERNELS_WITH_GAMMA):
            self._warn_of_units(data, "the kernel")
        kernel = fit_kernel(self, data)
        rows, numbers = random_rows(data, n_landmarks, seed, "landmarks")
        landmarks = kernel.landmarks(rows, numbers)
        if self.compression == "nystrom" or n_landmarks == k:
            basis = inverse_root(kernel.gram(rows, landmarks, map_here))[:, -k:]
        else:
            mixtures = Gaussian(seed, k, n_landmarks).lift(np.eye(k))
            basis = mixtures @ inverse_root(mixtures.T @ KernelCombinations(kernel, landmarks, mixtures)(rows))
        # The basis is orthonormal in the feature space, so this is the linear discriminant of the rows' coordinates.
        (moments,) = class_statistics(data, [KernelCombinations(kernel, landmarks, basis)], np.float64).moments
        for model in models:
            model.shrinkage_ = automatic_shrinkage(moments) if model.shrinkage == "auto" else float(model.shrinkage)
            weights, model.intercept_ = model._finish(discriminant(moments, model.shrinkage_)[0], moments.counts)
            model._kernel, model.landmarks_, model.dual_coef_ = kernel._asdict(), landmarks, (basis @ weights).T
            model.classes_ = data.labelled.classes

    def _sizes(self, data: Rows) -> tuple[int, int]:
        """The dimension, and the number of landmarks."""
        n_rows = data.n_rows
        k = min(AUTO_COMPONENTS if self.n_components == "auto" else int(self.n_components or n_rows), n_rows)
        if k > MAX_COMPONENTS or (self.compression == "gram" and n_rows > MAX_GRAM_ROWS):
            raise InputError(
                f"The kernel FLD takes at most {MAX_COMPONENTS:,} dimensions (rows, in its full form), and 'gram' at "
                f"most {MAX_GRAM_ROWS:,} rows. Use 'nystrom' with a smaller n_components, or --k."
            )
        n_landmarks = n_rows if self.compression == "gram" else min(n_rows, k + min(k, _SPARE_LANDMARKS))
        size, limit = n_landmarks * (measured_row_bytes(data) + 8 * k), _SHARE_OF_MEMORY * driver_memory()
        if size > limit:
            raise InputError(
                f"The kernel FLD would hold {n_landmarks:,} rows and their weights, {format_bytes(int(size))}, and "
                f"may take {format_bytes(int(limit))}. Use 'nystrom' with a smaller n_components, or --k."
            )
        return k, n_landmarks

    def _scoring(self) -> list[Step]:
        combinations = KernelCombinations(Kernel(**self._kernel), self.landmarks_, self.dual_coef_.T)
        return [combinations, LinearScores(np.eye(len(self.intercept_)), self.intercept_)]
