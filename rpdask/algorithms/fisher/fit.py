"""The compressive FLD: gather class statistics under each projection, solve, average, refine and calibrate."""

import warnings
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
from rpdask.algorithms.preparing.units import end_rows, warn_of_units
from rpdask.algorithms.scoring.calibration import FEW_ROWS_CAUTION, calibration
from rpdask.engine.checkpoints import remembered
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows, with_more_classes
from rpdask.errors import InputError
from rpdask.maps.columns import Densify
from rpdask.maps.compression import are_projections, for_learning, lift
from rpdask.maps.step import Step
from rpdask.models.linear import linear_model
from rpdask.models.model import Fitted
from rpdask.models.schemas import alignment, joint_width
from rpdask.native.jit import Array
from rpdask.native.rows import times

_MOST_KEPT_ENTRIES = 2**25  # 256 MB of covariances may be kept for updates; a larger model would be slow to save
_STANDARD_ERRORS = 2  # by which refined left-out scores must beat the exact ones, to be trusted


class _Solution(NamedTuple):
    discriminant: Discriminant
    left_out: Array
    """Its scores for the sampled rows, had each been left out."""
    facts: dict[str, float]


@dataclass(frozen=True)
class FLD:
    """A shrinkage of None is the automatic one."""

    maps: Sequence[Step]
    priors: Any
    refining_passes: int = 0

    def fit(self, data: Rows, shrinkages: Sequence[float | None]) -> list[Fitted]:
        """One model for each shrinkage, all from the same pass."""
        class_priors(self.priors, data.labelled.counts)  # refuses before the work
        if self.refining_passes:
            statistics = Statistics.from_plain(remembered(lambda: self._gather(data, shrinkages).plain()))
        else:
            statistics = self._gather(data, shrinkages)
        small = sum(own.scatter.size for own in statistics.moments) <= _MOST_KEPT_ENTRIES
        updating = statistics.plain() if small and not self.refining_passes else None
        return [replace(self._solve(data, statistics, own), updating=updating) for own in shrinkages]

    def update(self, data: Rows, shrinkage: float | None, last: Fitted | None, classes: Array | None) -> Fitted:
        """The model of the ``last`` fit's rows and these. It may have more ``classes``, which have no rows yet."""
        known = last.model.classifier.classes if last else data.labelled.classes[:0]
        data, places = with_more_classes(data, known, known[:0] if classes is None else classes)
        earlier = _statistics_of(last).for_classes(places, len(data.labelled.classes)) if last else None
        statistics = self._gather(data, [shrinkage], earlier)
        return replace(self._solve(data, statistics, shrinkage), updating=statistics.plain())

    def _calibrates(self, shrinkage: float | None) -> bool:
        """Averaging and refining change the scale of the scores."""
        return shrinkage is None and (self.refining_passes > 0 or len(self.maps) > 1)

    def _gather(self, data: Rows, shrinkages: Sequence[float | None], earlier: Statistics | None = None) -> Statistics:
        steps = list(map(for_learning, self.maps)) or [Densify(data.n_features)]
        automatic = all(own is None for own in shrinkages)  # its floor hides the rounding of float32 products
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
        counts = statistics.moments[0].counts
        priors = class_priors(self.priors, counts)
        found = self._averaged(statistics, shrinkage) if self.maps else _unprojected(statistics, shrinkage)
        if self.refining_passes:
            found = self._refined(data, statistics, found, shrinkage)
        factor, biases = 1.0, np.zeros(len(counts))
        if self._calibrates(shrinkage):
            factor, biases = calibration(found.left_out, statistics.sample_y, counts, caution=FEW_ROWS_CAUTION)
        head = head_of(found.discriminant.times(factor), data.labelled.classes, counts, priors, biases)
        model = linear_model(data.n_features, data.schema, () if self.refining_passes else self.maps, head)
        return Fitted(model, {"priors": priors, **found.facts}, self.maps)

    def _averaged(self, statistics: Statistics, shrinkage: float | None) -> _Solution:
        if shrinkage is None:
            shrinkage = float(np.mean(list(map(automatic_shrinkage, statistics.moments))))
        members, left_out, y = [], [], statistics.sample_y
        for step, moments in zip(self.maps, statistics.moments, strict=True):
            rows = for_learning(step)(statistics.sample) if len(y) else np.empty((0, step.width))
            member, lengths = discriminant(moments, shrinkage, rows - moments.means[y])
            members.append(member)
            left_out.append(left_out_scores(member, rows @ member.weights, lengths, y, moments.counts, shrinkage))
        return _Solution(average(members), np.mean(left_out, axis=0), {"shrinkage": shrinkage})

    def _refined(self, data: Rows, statistics: Statistics, start: _Solution, shrinkage: float | None) -> _Solution:
        _, columns, sample, y, _ = statistics
        assert columns is not None
        if shrinkage is None:
            shrinkage = automatic_shrinkage(statistics.moments[0], data.n_features)
        weights = lift(self.maps, start.discriminant.weights)
        with kept(data) as rows:
            model, residual, lengths = refine(rows, columns, weights, shrinkage, self.refining_passes, sample, y)
        left_out = left_out_scores(model, times(sample, model.weights), lengths, y, columns.counts, shrinkage)
        # Refined left-out scores are estimates, and fail when rows are very few. The start's are exact.
        hits, exact_hits = (np.count_nonzero(own.argmax(axis=1) == y) for own in (left_out, start.left_out))
        if hits <= exact_hits + _STANDARD_ERRORS * np.sqrt(len(y) - exact_hits):
            left_out = start.left_out * (model.separations.sum() / (start.discriminant.separations.sum() or 1.0))
        return _Solution(model, left_out, {"shrinkage": shrinkage, "residual": residual})


def _unprojected(statistics: Statistics, shrinkage: float | None) -> _Solution:
    model, shrinkage = discriminant_of_columns(statistics.moments[0], shrinkage)
    return _Solution(model, np.empty((0, len(model.means))), {"shrinkage": shrinkage})


def _statistics_of(fitted: Fitted) -> Statistics:
    if fitted.updating is None:
        raise InputError("This model holds no class statistics, so it cannot be updated. Fit it anew.")
    return Statistics.from_plain(fitted.updating)


def with_room_for(data: Rows, last: Fitted) -> Fitted:
    """The last fit, as if it had had any further columns that these rows have, all zero. Warns of what has no place."""
    statistics, model = _statistics_of(last), last.model
    width = joint_width(data.schema, data.n_features, model.schema, model.n_features)
    if width > model.n_features and are_projections(last.maps) and all(own.takes_any_width for own in last.maps):
        maps = [replace(own, n_features=width) for own in last.maps]
        model = replace(model, n_features=width)
        last = replace(last, model=model, maps=maps, updating=statistics.widened(width, bool(maps)).plain())
    if lossy := alignment(data.schema, data.n_features, model.schema, model.n_features, False)[2]:
        warnings.warn(f"The model has no place for the column {lossy[0]!r}, or for its new values.", stacklevel=3)
    return last
