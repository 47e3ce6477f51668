"""The compressive and the kernel FLD.

1. One pass takes the class moments under each random projection (`statistics`).
2. Each projection's discriminant is solved (`discriminant`), and their scores are averaged.
3. Further passes may refine the weights on the uncompressed rows (`refinement`).
4. Averaging and refining change the scale of the scores, so they are calibrated on leave-one-out scores.

The kernel FLD is the same discriminant, of the rows' coordinates in a subspace of the kernel's feature space.

Kabán and Durrant, "Dimension-adaptive bounds on compressive FLD classification".
Mika, Rätsch, Weston, Schölkopf and Müller (1999), "Fisher discriminant analysis with kernels".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rpdask.engine.checkpoint import remembered
from rpdask.engine.persist import persisted
from rpdask.engine.rows import Rows
from rpdask.models.model import Fitted, Model, linear_model
from rpdask.native.jit import Array
from rpdask.native.products import times
from rpdask.runtime.memory import check_memory
from rpdask.runtime.resources import blas_threads_for
from rpdask.solvers.calibration import FEW_ROWS_CAUTION, calibration
from rpdask.solvers.fisher.discriminant import (
    Discriminant,
    automatic_shrinkage,
    average,
    class_priors,
    head_of,
    solve_discriminant,
    solve_unprojected,
)
from rpdask.solvers.fisher.refinement import refine
from rpdask.solvers.fisher.statistics import (
    CalibrationSample,
    ClassStatistics,
    class_statistics,
    statistics_of,
    with_more_classes,
)
from rpdask.solvers.nystrom import check_size, kernel_basis
from rpdask.solvers.preprocessing import KERNELS_WITH_GAMMA, KernelChoice, end_rows, warn_of_units
from rpdask.stats.moments import Moments
from rpdask.transforms.projections.base import lift, precise
from rpdask.transforms.step import Densify, LinearScores, Step

_MAX_KEPT_ENTRIES = 2**25  # 256 MB of covariances may be kept for updates; a larger model would be slow to save
# Copies of a matrix with a line for each class:
_COPIES_OF_MEANS = 14
_COPIES_IN_REFINING = 12
_COPIES_IN_A_PASS = 2

_STANDARD_ERRORS = 2  # by which refined leave-one-out scores must beat the exact ones, to be trusted
_MIN_REMAINDER = 1e-3  # of 1 - leverage: a row that alone spans a direction would leave nothing to invert


class _Estimate(NamedTuple):
    discriminant: Discriminant
    left_out: Array  # its leave-one-out scores of the sampled rows
    facts: dict[str, float]


@dataclass(frozen=True)
class FLD:
    """Fits the discriminant through ``maps``, or to the rows themselves. A shrinkage of None is the automatic one."""

    maps: Sequence[Step]
    priors: ArrayLike | None
    refining_passes: int = 0

    def fit(self, data: Rows, shrinkages: Sequence[float | None]) -> list[Fitted]:
        """Return a model for each shrinkage, all from the same pass."""
        class_priors(self.priors, data.labelled.masses)  # refuses before the work
        self._check_memory(data)
        updating = None
        if self.refining_passes:
            statistics = ClassStatistics.from_dict(remembered(lambda: self._gather(data, shrinkages).to_dict()))
        else:
            statistics = self._gather(data, shrinkages)
            if sum(moments.scatter.size for moments in statistics.moments) <= _MAX_KEPT_ENTRIES:
                updating = statistics.to_dict()
        return [replace(self._solve(data, statistics, shrinkage), updating=updating) for shrinkage in shrinkages]

    def update(self, data: Rows, shrinkage: float | None, last: Fitted | None, classes: Array | None) -> Fitted:
        """Return the model of the ``last`` fit's rows and these. It may have more ``classes``, with no rows yet."""
        known = last.model.required_head.classes if last else data.labelled.classes[:0]
        data, indices = with_more_classes(data, known, known[:0] if classes is None else classes)
        earlier = statistics_of(last).for_classes(indices, len(data.labelled.classes)) if last else None
        statistics = self._gather(data, [shrinkage], earlier)
        return replace(self._solve(data, statistics, shrinkage), updating=statistics.to_dict())

    def _check_memory(self, data: Rows) -> None:
        n_classes = len(data.labelled.classes)
        n_means = n_classes * (sum(step.width for step in self.maps) or data.n_features)
        n_weights = n_classes * data.n_features if self.refining_passes else 0
        on_driver = 8 * (_COPIES_OF_MEANS * n_means + _COPIES_IN_REFINING * n_weights)
        remedy = "give `refine=0`" if n_weights > n_means else "project to fewer columns"
        what = f"An FLD of {n_classes:,} classes and {data.n_features:,} features"
        check_memory(what, remedy, on_driver, on_each_thread=8 * _COPIES_IN_A_PASS * max(n_means, n_weights))

    def _calibrates(self, shrinkage: float | None) -> bool:
        return shrinkage is None and (self.refining_passes > 0 or len(self.maps) > 1)

    def _gather(
        self, data: Rows, shrinkages: Sequence[float | None], earlier: ClassStatistics | None = None
    ) -> ClassStatistics:
        automatic = set(shrinkages) == {None}  # its floor hides the rounding of float32 products
        ends = end_rows(data) if self.maps and not earlier else None
        statistics = class_statistics(
            data,
            maps=list(map(precise, self.maps)) or [Densify(data.n_features)],
            product_type=data.dtype if automatic else np.float64,
            with_columns=self.refining_passes > 0,
            with_sample=any(map(self._calibrates, shrinkages)),
            earlier=earlier,
            beside=ends,
        )
        if ends:
            warn_of_units(data, "the projection", ends)
        return statistics

    def _solve(self, data: Rows, statistics: ClassStatistics, shrinkage: float | None) -> Fitted:
        moments, sample = statistics.moments[0], statistics.sample
        counts, masses = moments.counts, moments.masses
        priors = class_priors(self.priors, masses)
        width = len(moments.scatter)
        with blas_threads_for(width**2 * (width / 3 + len(counts) + len(sample.y))):
            estimate = self._average(statistics, shrinkage) if self.maps else _unprojected(moments, shrinkage)
        if self.refining_passes:
            estimate = self._refine(data, statistics, estimate, shrinkage)
        factor, biases = 1.0, np.zeros(len(counts))
        if self._calibrates(shrinkage):
            factor, biases = calibration(estimate.left_out, sample.y, sample.weights, counts, masses, FEW_ROWS_CAUTION)
        head = head_of(estimate.discriminant.scaled(factor), data.labelled.classes, masses, priors, biases)
        model = linear_model(data.n_features, data.schema, () if self.refining_passes else self.maps, head)
        return Fitted(model, {"priors": priors, **estimate.facts}, self.maps)

    def _average(self, statistics: ClassStatistics, shrinkage: float | None) -> _Estimate:
        if shrinkage is None:
            shrinkage = float(np.mean(list(map(automatic_shrinkage, statistics.moments))))
        sample = statistics.sample
        members, left_out = [], []
        for step, moments in zip(self.maps, statistics.moments, strict=True):
            rows = precise(step)(sample.X) if len(sample.y) else np.empty((0, step.width))
            member, mahalanobis = solve_discriminant(moments, shrinkage, rows - moments.means[sample.y])
            members.append(member)
            scores = rows @ member.weights
            left_out.append(left_out_scores(member, scores, mahalanobis, sample, moments.masses, shrinkage))
        return _Estimate(average(members), np.mean(left_out, axis=0), {"shrinkage": shrinkage})

    def _refine(self, data: Rows, statistics: ClassStatistics, start: _Estimate, shrinkage: float | None) -> _Estimate:
        moments, columns, sample = statistics
        assert columns is not None
        if shrinkage is None:
            shrinkage = automatic_shrinkage(moments[0], data.n_features)
        weights = lift(self.maps, start.discriminant.weights)
        with persisted(data) as rows:
            refined, residual, mahalanobis = refine(rows, columns, weights, shrinkage, self.refining_passes, sample)
        scores = times(sample.X, refined.weights)
        left_out = left_out_scores(refined, scores, mahalanobis, sample, columns.masses, shrinkage)
        # These scores are estimates, and fail when rows are very few. The start's are exact, but need rescaling.
        hits = np.count_nonzero(left_out.argmax(axis=1) == sample.y)
        exact_hits = np.count_nonzero(start.left_out.argmax(axis=1) == sample.y)
        if hits <= exact_hits + _STANDARD_ERRORS * np.sqrt(len(sample.y) - exact_hits):
            left_out = start.left_out * (refined.separations.sum() / (start.discriminant.separations.sum() or 1.0))
        return _Estimate(refined, left_out, {"shrinkage": shrinkage, "residual": residual})


def _unprojected(moments: Moments, shrinkage: float | None) -> _Estimate:
    model, shrinkage = solve_unprojected(moments, shrinkage)
    return _Estimate(model, np.empty((0, len(model.means))), {"shrinkage": shrinkage})


def left_out_scores(
    model: Discriminant, scores: Array, mahalanobis: Array, sample: CalibrationSample, masses: Array, shrinkage: float
) -> Array:
    """Return the log-likelihoods that training rows would get had each been left out.

    Let u be a row minus its class mean, v that mean minus another class's, and write ``uv`` for ``u' A^-1 v``.
    ``mahalanobis`` is ``uu``, and ``scores`` are the rows times the weights. Without a row of weight w, u grows by
    the factor ``g = n_class / (n_class - w)`` and A loses ``r u u'``, where ``r = (1 - shrinkage) w g / n``. By Sherman
    and Morrison's formula, the row's squared distance is then

        to another class:  uu + 2 uv + vv + r (uu + uv)^2 / (1 - r uu)
        to its class:      g^2 uu / (1 - r uu)
    """
    y, weights = sample.y, sample.weights
    rows = np.arange(len(y))
    classes, inverse = np.unique(y, return_inverse=True)
    mean_by_weights = (model.means[classes] @ model.weights)[inverse]
    weights_by_mean = (model.means @ model.weights[:, classes]).T[inverse]  # the same, unless refining stopped early
    u_by_weights = scores - model.at_mean - mean_by_weights
    uu = mahalanobis[:, None]
    uv = u_by_weights[rows, y][:, None] - u_by_weights
    vv = model.separations[y][:, None] - mean_by_weights - weights_by_mean + model.separations
    g = masses[y] / np.where(masses[y] > weights, masses[y] - weights, weights)
    r = (1 - shrinkage) * weights * g / masses.sum()
    remainder = np.maximum(1 - r * mahalanobis, _MIN_REMAINDER)
    distances = uu + 2 * uv + vv + (r / remainder)[:, None] * (uu + uv) ** 2
    distances[rows, y] = g**2 * mahalanobis / remainder
    return -distances / 2


@dataclass(frozen=True)
class KernelDiscriminant:
    """Fits in the span of k Gaussian combinations ``from_all_rows``, or of a sample's top k directions (Nyström)."""

    kernel: KernelChoice
    k: int
    from_all_rows: bool
    priors: ArrayLike | None
    seed: int

    def fit(self, data: Rows, shrinkages: Sequence[float | None]) -> list[Fitted]:
        """Return a model for each shrinkage, all from the same pass. None is the automatic one."""
        classes, masses = data.labelled.classes, data.labelled.masses
        priors = class_priors(self.priors, masses)
        check_size(data, self.k, self.from_all_rows)
        if self.kernel.name in ("linear", *KERNELS_WITH_GAMMA):
            warn_of_units(data, "the kernel")
        basis = kernel_basis(data, self.kernel.fit(data), self.k, self.seed, self.from_all_rows)
        (moments,) = class_statistics(data, [basis], np.float64).moments
        results = []
        for given in shrinkages:
            shrinkage = automatic_shrinkage(moments) if given is None else given
            head = head_of(solve_discriminant(moments, shrinkage)[0], classes, masses, priors)
            assert isinstance(head.scores, LinearScores)
            dual_coef = (basis.dual_coef.T @ head.scores.weights).T
            head = replace(head, scores=replace(basis, dual_coef=dual_coef, intercepts=head.scores.intercepts))
            model = Model(data.n_features, data.schema, head=head)
            results.append(Fitted(model, {"priors": priors, "shrinkage": shrinkage}))
        return results
