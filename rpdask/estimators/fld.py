"""The compressive Fisher linear discriminant."""

from typing import Any, Self

import numpy as np

from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows
from rpdask.engine.seeds import seed_from
from rpdask.errors import check_count
from rpdask.estimators.fisher import FisherClassifier
from rpdask.estimators.linear import LinearClassifier
from rpdask.estimators.loops.class_statistics import Statistics, class_statistics
from rpdask.estimators.loops.refinement import refine
from rpdask.maps.columns import Densify
from rpdask.maps.step import Step
from rpdask.native.jit import Array
from rpdask.native.rows import times
from rpdask.solvers.calibration import calibration, left_out_scores
from rpdask.solvers.discriminant import (
    Discriminant,
    automatic_shrinkage,
    average,
    discriminant,
)

AUTO_COMPONENTS = 1024


class CompressiveFLD(FisherClassifier, LinearClassifier):
    """Fisher's linear discriminant on randomly projected rows, learnt in one pass (Kabán and Durrant).

    Classes are modelled as Gaussians with one covariance: the pooled one, with divisor n.

    Parameters
    ----------
    n_components : int, "auto" or None
        The projected width k. "auto" is 1,024, or no projection if X is no wider. None never projects.
    projection : str, RandomProjection or RandomFeatures
        A kind of `RandomProjection`, or a map to apply. A map keeps its width unless ``n_components`` is a number.
    n_projections : int
        Average the discriminants of this many independent projections, gathered in the same pass.
    shrinkage : float or "auto"
        From 0 to 1: how far the covariance is blended towards a multiple of the identity. "auto" is Ledoit and
        Wolf's estimate with a floor, and also calibrates the scores of an averaged or refined model.
    priors : array or "balanced", optional
        The classes' probabilities, in sorted order. By default, their frequencies.
    refine : int
        At most this many more passes, towards the discriminant of the uncompressed rows.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    classes_, priors_, intercept_ : array
    coef_ : array
        The weights in the input space.
    shrinkage_ : float
    residual_ : float
        After refining: how far the uncompressed equations are from solved, from 1 down to 0.
    projection_ : RandomProjection, RandomFeatures or None
        The first, if there are several.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> CompressiveFLD(48, random_state=0).fit(X, y).score(X, y) > 0.94
    True
    """

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        projection: Any = "sparse",
        n_projections: int = 1,
        shrinkage: float | str = "auto",
        priors: Any = None,
        refine: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.projection = projection
        self.n_projections = n_projections
        self.shrinkage = shrinkage
        self.priors = priors
        self.refine = refine
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("n_projections", self.n_projections)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from X and its labels; a `Dataset` brings its own."""
        data, k = self._training_rows(X, y), self.n_components
        shrinkage, n_projections = self._given_shrinkage(), self.n_projections
        counts = data.labelled.counts
        self._set_priors(counts)
        if k == "auto" and isinstance(self.projection, str):
            k = AUTO_COMPONENTS if data.n_features > AUTO_COMPONENTS else None
        maps = self._fit_maps(data, k, seed_from(self.random_state), n_projections) or [Densify(data.n_features)]
        refining = self._will_refine(data)
        calibrating = shrinkage is None and (refining or len(maps) > 1)
        # The floor of the automatic shrinkage lies above the rounding of float32 products, which take half the time.
        statistics = class_statistics(
            data, maps, data.dtype if shrinkage is None else np.float64, refining, calibrating
        )
        model, left_out = self._compressed_model(statistics, maps, shrinkage)
        if refining:
            start, exact = model, left_out
            model, left_out = self._refined_model(data, statistics, start, shrinkage)
            # Refined left-out scores are estimates, and fail when rows are very few. The start's are exact.
            hits = [np.count_nonzero(own.argmax(axis=1) == statistics.sample_y) for own in (left_out, exact)]
            if hits[0] <= hits[1] + 2 * np.sqrt(len(exact) - hits[1]):
                left_out = exact * (model.gram.trace() / (start.gram.trace() or 1.0))
        factor, biases = calibration(left_out, statistics.sample_y, counts) if calibrating else (1.0, 0.0)
        self._set_model(data.labelled.classes, *self._finish(model.times(factor), counts, biases), lifted=refining)
        return self

    def _compressed_model(
        self, statistics: Statistics, maps: list[Step], shrinkage: float | None
    ) -> tuple[Discriminant, Array]:
        """The average over the projections, and its scores for the sampled rows had each been left out."""
        members, left_out, y = [], [], statistics.sample_y
        self.shrinkage_ = (
            float(np.mean(list(map(automatic_shrinkage, statistics.moments)))) if shrinkage is None else shrinkage
        )
        for step, moments in zip(maps, statistics.moments, strict=True):
            rows = step(statistics.sample) if len(y) else np.empty((0, step.width))
            member, lengths = discriminant(moments, self.shrinkage_, rows - moments.means[y])
            members.append(member)
            left_out.append(left_out_scores(member, rows @ member.weights, lengths, y, moments.counts, self.shrinkage_))
        return average(members), np.mean(left_out, axis=0)

    def _refined_model(
        self, data: Rows, statistics: Statistics, start: Discriminant, shrinkage: float | None
    ) -> tuple[Discriminant, Array]:
        _, columns, sample, y = statistics
        assert columns is not None
        self.shrinkage_ = (
            automatic_shrinkage(statistics.moments[0], data.n_features) if shrinkage is None else shrinkage
        )
        with kept(data) as rows:
            model, self.residual_, lengths = refine(
                rows, columns, self._lift(start.weights), self.shrinkage_, self.refine, sample, y
            )
        return model, left_out_scores(model, times(sample, model.weights), lengths, y, columns.counts, self.shrinkage_)
