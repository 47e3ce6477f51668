"""The kernel FLD: the linear discriminant of the rows' coordinates in a subspace of the kernel's feature space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rpdask.algorithms.fisher.discriminant import automatic_shrinkage, discriminant, inverse_root
from rpdask.algorithms.fisher.head import class_priors, head_of
from rpdask.algorithms.fisher.statistics import class_statistics
from rpdask.algorithms.preparing.kernels import KERNELS_WITH_GAMMA, KernelChoice
from rpdask.algorithms.preparing.units import warn_of_units
from rpdask.engine.rows import Rows
from rpdask.engine.taking import measured_row_bytes, random_rows
from rpdask.errors import InputError
from rpdask.maps.kernels import KernelCombinations
from rpdask.maps.projections.gaussian import Gaussian
from rpdask.maps.scores import LinearScores
from rpdask.models.model import Fitted, Model
from rpdask.runtime.memory import driver_memory
from rpdask.runtime.threads import map_here

MAX_COMPONENTS = 10_000  # an eigendecomposition of this size takes minutes
MAX_GRAM_ROWS = 100_000  # 1e10 kernel values in each of two passes
_SPARE_LANDMARKS = 64  # a small sample's weakest directions are mostly noise
_SHARE_OF_MEMORY = 1 / 4  # for the landmarks, since gathering, ordering and centring them each make a copy


@dataclass(frozen=True)
class KernelDiscriminant:
    kernel: KernelChoice
    k: int
    from_all_rows: bool
    """The subspace is spanned by random combinations of all rows. Otherwise by a sample's top directions."""
    priors: Any
    seed: int

    def fit(self, data: Rows, shrinkages: Sequence[float | None]) -> list[Fitted]:
        """One model for each shrinkage, all from the same pass. None is the automatic one."""
        classes, masses = data.labelled.classes, data.labelled.masses
        priors, n_landmarks = class_priors(self.priors, masses), self._count_landmarks(data)
        if self.kernel.name in ("linear", *KERNELS_WITH_GAMMA):
            warn_of_units(data, "the kernel")
        basis = self._basis(data, n_landmarks)
        (moments,) = class_statistics(data, [basis], np.float64).moments
        results = []
        for given in shrinkages:
            shrinkage = automatic_shrinkage(moments) if given is None else given
            head = head_of(discriminant(moments, shrinkage)[0], classes, masses, priors)
            assert isinstance(head.scores, LinearScores)
            dual_coef = (basis.dual_coef.T @ head.scores.weights).T
            head = replace(head, scores=replace(basis, dual_coef=dual_coef, intercepts=head.scores.intercepts))
            model = Model(data.n_features, data.schema, head=head)
            results.append(Fitted(model, {"priors": priors, "shrinkage": shrinkage}))
        return results

    def _basis(self, data: Rows, n_landmarks: int) -> KernelCombinations:
        """The map to a row's coordinates. Its basis is orthonormal in the feature space."""
        kernel = self.kernel.fit(data)
        rows, numbers = random_rows(data, n_landmarks, self.seed, "landmarks")
        landmarks = kernel.landmarks(rows, data.given_numbers(numbers))
        if self.from_all_rows and n_landmarks > self.k:
            mixtures = Gaussian(self.seed, self.k, n_landmarks).lift(np.eye(self.k))
            basis = mixtures @ inverse_root(mixtures.T @ KernelCombinations(kernel, landmarks, mixtures.T)(rows))
        else:
            basis = inverse_root(kernel.gram(rows, landmarks, map_here))[:, -self.k :]
        return KernelCombinations(kernel, landmarks, basis.T)

    def _count_landmarks(self, data: Rows) -> int:
        remedy = "Use 'nystrom' with a smaller n_components, or --k."
        if self.k > MAX_COMPONENTS or (self.from_all_rows and data.n_rows > MAX_GRAM_ROWS):
            raise InputError(
                f"The kernel FLD takes at most {MAX_COMPONENTS:,} dimensions (rows, in its full form), and 'gram' at "
                f"most {MAX_GRAM_ROWS:,} rows. {remedy}"
            )
        count = data.n_rows if self.from_all_rows else min(data.n_rows, self.k + min(self.k, _SPARE_LANDMARKS))
        size, limit = count * (measured_row_bytes(data) + 8 * self.k), _SHARE_OF_MEMORY * driver_memory()
        if size > limit:
            raise InputError(
                f"The kernel FLD would hold {count:,} rows and their weights, {size / 1e6:,.1f} MB, and "
                f"may take {limit / 1e6:,.1f} MB. {remedy}"
            )
        return count
