"""The compressive FLD: gather class statistics under each projection, solve, average, refine and calibrate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.algorithms.fisher.discriminant import (
    Discriminant,
    automatic_shrinkage,
    average,
    discriminant,
    discriminant_of_columns,
)
from rpdask.algorithms.fisher.head import class_priors, head_of
from rpdask.algorithms.fisher.left_out import left_out_scores
from rpdask.algorithms.fisher.refinement import refine
from rpdask.algorithms.fisher.statistics import Statistics, class_statistics
from rpdask.algorithms.fisher.updating import statistics_of, with_more_classes
from rpdask.algorithms.preparing.units import end_rows, warn_of_units
from rpdask.algorithms.scoring.calibration import FEW_ROWS_CAUTION, calibration
from rpdask.engine.checkpoints import remembered
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows
from rpdask.maps.columns import Densify
from rpdask.maps.compression import lift, precise
from rpdask.maps.step import Step
from rpdask.models.linear import linear_model
from rpdask.models.model import Fitted
from rpdask.native.jit import Array
from rpdask.native.rows import times
from rpdask.runtime.threads import blas_threads_for

_MOST_KEPT_ENTRIES = 2**25  # 256 MB of covariances may be kept for updates; a larger model would be slow to save
_STANDARD_ERRORS = 2  # by which refined left-out scores must beat the exact ones, to be trusted


class _Solution(NamedTuple):
    discriminant: Discriminant
    left_out: Array
    """Its scores for the sampled rows, had each been left out."""
    facts: dict[str, float]


@dataclass(frozen=True)
class FLD:
    """Fits the discriminant through ``maps``, or to the rows themselves. A shrinkage of None is the automatic one."""

    maps: Sequence[Step]
    priors: Any
    refining_passes: int = 0

    def fit(self, data: Rows, shrinkages: Sequence[float | None]) -> list[Fitted]:
        """One model for each shrinkage, all from the same pass."""
        class_priors(self.priors, data.labelled.masses)  # refuses before the work
        if self.refining_passes:
            statistics = Statistics.from_plain(remembered(lambda: self._gather(data, shrinkages).plain()))
        else:
            statistics = self._gather(data, shrinkages)
        small = sum(moments.scatter.size for moments in statistics.moments) <= _MOST_KEPT_ENTRIES
        updating = statistics.plain() if small and not self.refining_passes else None
        return [replace(self._solve(data, statistics, value), updating=updating) for value in shrinkages]

    def update(self, data: Rows, shrinkage: float | None, last: Fitted | None, classes: Array | None) -> Fitted:
        """The model of the ``last`` fit's rows and these. It may have more ``classes``, which have no rows yet."""
        known = last.model.required_head.classes if last else data.labelled.classes[:0]
        data, places = with_more_classes(data, known, known[:0] if classes is None else classes)
        earlier = statistics_of(last).for_classes(places, len(data.labelled.classes)) if last else None
        statistics = self._gather(data, [shrinkage], earlier)
        return replace(self._solve(data, statistics, shrinkage), updating=statistics.plain())

    def _calibrates(self, shrinkage: float | None) -> bool:
        """Averaging and refining change the scale of the scores."""
        return shrinkage is None and (self.refining_passes > 0 or len(self.maps) > 1)

    def _gather(self, data: Rows, shrinkages: Sequence[float | None], earlier: Statistics | None = None) -> Statistics:
        steps = list(map(precise, self.maps)) or [Densify(data.n_features)]
        automatic = set(shrinkages) == {None}  # its floor hides the rounding of float32 products
        ends = end_rows(data) if self.maps and not earlier else None
        statistics = class_statistics(
            data,
            steps,
            data.dtype if automatic else np.float64,
            with_columns=self.refining_passes > 0,
            with_sample=any(map(self._calibrates, shrinkages)),
            earlier=earlier,
            beside=ends,
        )
        if ends:
            warn_of_units(data, "the projection", ends)
        return statistics

    def _solve(self, data: Rows, statistics: Statistics, shrinkage: float | None) -> Fitted:
        counts, masses, sample = statistics.moments[0].counts, statistics.moments[0].masses, statistics.sample
        priors = class_priors(self.priors, masses)
        width = len(statistics.moments[0].scatter)
        with blas_threads_for(width**2 * (width / 3 + len(counts) + len(sample.y))):
            found = self._averaged(statistics, shrinkage) if self.maps else _unprojected(statistics, shrinkage)
        if self.refining_passes:
            found = self._refined(data, statistics, found, shrinkage)
        factor, biases = 1.0, np.zeros(len(counts))
        if self._calibrates(shrinkage):
            factor, biases = calibration(found.left_out, sample.y, sample.weights, counts, masses, FEW_ROWS_CAUTION)
        head = head_of(found.discriminant.times(factor), data.labelled.classes, masses, priors, biases)
        model = linear_model(data.n_features, data.schema, () if self.refining_passes else self.maps, head)
        return Fitted(model, {"priors": priors, **found.facts}, self.maps)

    def _averaged(self, statistics: Statistics, shrinkage: float | None) -> _Solution:
        """The mean of the discriminants under each map, of which there may be only one."""
        if shrinkage is None:
            shrinkage = float(np.mean(list(map(automatic_shrinkage, statistics.moments))))
        members, left_out, sample = [], [], statistics.sample
        for step, moments in zip(self.maps, statistics.moments, strict=True):
            rows = precise(step)(sample.X) if len(sample.y) else np.empty((0, step.width))
            member, mahalanobis = discriminant(moments, shrinkage, rows - moments.means[sample.y])
            members.append(member)
            scores = rows @ member.weights
            left_out.append(left_out_scores(member, scores, mahalanobis, sample, moments.masses, shrinkage))
        return _Solution(average(members), np.mean(left_out, axis=0), {"shrinkage": shrinkage})

    def _refined(self, data: Rows, statistics: Statistics, start: _Solution, shrinkage: float | None) -> _Solution:
        columns, sample = statistics.columns, statistics.sample
        assert columns is not None
        if shrinkage is None:
            shrinkage = automatic_shrinkage(statistics.moments[0], data.n_features)
        weights = lift(self.maps, start.discriminant.weights)
        with kept(data) as rows:
            refined, residual, mahalanobis = refine(rows, columns, weights, shrinkage, self.refining_passes, sample)
        scores = times(sample.X, refined.weights)
        estimated = left_out_scores(refined, scores, mahalanobis, sample, columns.masses, shrinkage)
        left_out = _trusted(estimated, refined, start, sample.y)
        return _Solution(refined, left_out, {"shrinkage": shrinkage, "residual": residual})


def _trusted(estimated: Array, refined: Discriminant, start: _Solution, y: Array) -> Array:
    """Refined left-out scores are estimates, and fail when rows are very few. The start's are exact, but rescaled."""
    hits, exact_hits = (np.count_nonzero(scores.argmax(axis=1) == y) for scores in (estimated, start.left_out))
    if hits > exact_hits + _STANDARD_ERRORS * np.sqrt(len(y) - exact_hits):
        return estimated
    return start.left_out * (refined.separations.sum() / (start.discriminant.separations.sum() or 1.0))


def _unprojected(statistics: Statistics, shrinkage: float | None) -> _Solution:
    found, shrinkage = discriminant_of_columns(statistics.moments[0], shrinkage)
    return _Solution(found, np.empty((0, len(found.means))), {"shrinkage": shrinkage})
