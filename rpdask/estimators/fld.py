"""The compressive Fisher linear discriminant."""

import warnings
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from rpdask.algorithms.fisher.discriminant import (
    Discriminant,
    automatic_shrinkage,
    average,
    discriminant,
    discriminant_of_columns,
)
from rpdask.algorithms.fisher.refinement import refine
from rpdask.algorithms.fisher.statistics import Statistics, class_statistics
from rpdask.algorithms.preparing.units import end_rows, warn_of_units
from rpdask.algorithms.scoring.calibration import calibration, left_out_scores
from rpdask.datasets.inputs import with_more_classes
from rpdask.datasets.subsets import with_labels
from rpdask.engine.checkpoints import remembered
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.estimators.compression import step_of, takes_any_width
from rpdask.estimators.fisher import AUTO_COMPONENTS, FisherClassifier
from rpdask.estimators.linear import LinearClassifier
from rpdask.maps.columns import Densify
from rpdask.maps.step import Step
from rpdask.models.schemas import alignment, joint_width
from rpdask.native.jit import Array
from rpdask.native.random import seed_from
from rpdask.native.rows import times
from rpdask.store.labels import as_labels

MAX_PROJECTIONS = 10_000
_MOST_KEPT_ENTRIES = 2**25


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
        Wolf's estimate with a floor. Without a projection it blends towards the diagonal instead, so that the
        columns' units do not matter. It also calibrates the scores of an averaged or refined model.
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

    _statistics: list[Any] | None = None
    """Of all rows so far, for `partial_fit`."""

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
        check_count("n_projections", self.n_projections, most=MAX_PROJECTIONS)

    def _fit_together(self, models: Sequence[Any], X: Any, y: Any = None) -> None:
        data = self._training_rows(models, X, y)
        self._set_priors(data.labelled.counts)
        self._choose_maps(data)
        automatic = [model.shrinkage == "auto" for model in models]
        if self._will_refine(data):
            statistics = Statistics.from_plain(remembered(lambda: self._summarise(data, automatic).plain()))
        else:
            statistics = self._summarise(data, automatic)
        for model in models:
            model._maps = self._maps
            model._solve(data, statistics)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add rows, of new classes too. The model is then the one that a single fit on all rows gives.

        ``classes`` may name classes that have no rows yet.
        """
        if self.refine:
            raise InputError("Refining needs all rows at once, so a refined model cannot be updated. Fit it anew.")
        model = copy(self)  # a failure leaves this one as it was
        if self.__sklearn_is_fitted__():
            data, earlier = model._more_rows(X, y)
        else:
            data, earlier = with_labels(model._new_rows(X, y)), None
            model._choose_maps(data)
        known = getattr(model, "classes_", data.labelled.classes[:0])
        data, places = with_more_classes(data, known, known[:0] if classes is None else as_labels(classes))
        earlier = earlier and earlier.for_classes(places, len(data.labelled.classes))
        model._solve(data, model._summarise(data, [self.shrinkage == "auto"], earlier), keep=True)
        self.__dict__.update(vars(model))
        return self

    def _more_rows(self, X: Any, y: Any) -> tuple[Rows, Statistics]:
        if self._statistics is None:
            raise InputError("This model holds no class statistics, so it cannot be updated. Fit it anew.")
        self._check_settings()
        earlier, own = Statistics.from_plain(self._statistics), self._as_rows(X, None)
        width = joint_width(own.schema, own.n_features, self._schema, self.n_features_in_)
        if width > self.n_features_in_ and all(map(takes_any_width, self._maps)):
            earlier, self._maps = earlier.widened(width, bool(self._maps)), list(map(copy, self._maps))
            for estimator in self, *self._maps:
                estimator.n_features_in_ = width
        if lossy := alignment(own.schema, own.n_features, self._schema, self.n_features_in_, False)[2]:
            warnings.warn(f"The model has no place for the column {lossy[0]!r}, or for its new values.", stacklevel=3)
        return with_labels(self._rows(X, y)), earlier

    def _choose_maps(self, data: Rows) -> None:
        k = self.n_components
        if k == "auto" and isinstance(self.projection, str):
            k = AUTO_COMPONENTS if data.n_features > AUTO_COMPONENTS else None
        self._fit_maps(data, k, seed_from(self.random_state), self.n_projections)

    def _steps(self) -> list[Step]:
        return list(map(step_of, self._maps)) or [Densify(self.n_features_in_)]

    def _summarise(self, data: Rows, automatic: list[bool], earlier: Statistics | None = None) -> Statistics:
        """For models that shrink automatically or not. The automatic floor hides the rounding of float32 products."""
        refining, product_type = self._will_refine(data), data.dtype if all(automatic) else np.float64
        calibrating = any(automatic) and (refining or len(self._maps) > 1)
        sample = end_rows(data) if self._maps and not earlier else None
        statistics = class_statistics(data, self._steps(), product_type, refining, calibrating, earlier, sample)
        if sample:
            warn_of_units(sample, self._schema, "the projection")
        return statistics

    def _solve(self, data: Rows, statistics: Statistics, keep: bool = False) -> None:
        shrinkage, refining, counts = self._given_shrinkage(), self._will_refine(data), statistics.moments[0].counts
        calibrating = shrinkage is None and (refining or len(self._maps) > 1)
        small = sum(own.scatter.size for own in statistics.moments) <= _MOST_KEPT_ENTRIES
        self._statistics = statistics.plain() if keep or (small and not refining) else None
        self._set_priors(counts)
        model, left_out = self._compressed_model(statistics, self._steps(), shrinkage)
        if refining:
            start, exact = model, left_out
            model, left_out = self._refined_model(data, statistics, start, shrinkage)
            # Refined left-out scores are estimates, and fail when rows are very few. The start's are exact.
            hits = [np.count_nonzero(own.argmax(axis=1) == statistics.sample_y) for own in (left_out, exact)]
            if hits[0] <= hits[1] + 2 * np.sqrt(len(exact) - hits[1]):
                left_out = exact * (model.separations.sum() / (start.separations.sum() or 1.0))
        factor, biases = calibration(left_out, statistics.sample_y, counts) if calibrating else (1.0, 0.0)
        self._set_model(data.labelled.classes, *self._finish(model.times(factor), counts, biases), lifted=refining)

    def _scoring(self) -> list[Step]:
        if len(self.classes_) < 2:
            raise InputError("The model has seen only one class so far. Give it rows of another.")
        return super()._scoring()

    def _compressed_model(
        self, statistics: Statistics, maps: list[Step], shrinkage: float | None
    ) -> tuple[Discriminant, Array]:
        """The average over the projections, and its scores for the sampled rows had each been left out."""
        members, left_out, y = [], [], statistics.sample_y
        if not self._maps:
            model, self.shrinkage_ = discriminant_of_columns(statistics.moments[0], shrinkage)
            return model, np.empty((0, len(model.means)))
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
        _, columns, sample, y, _ = statistics
        assert columns is not None
        self.shrinkage_ = (
            automatic_shrinkage(statistics.moments[0], data.n_features) if shrinkage is None else shrinkage
        )
        with kept(data) as rows:
            model, self.residual_, lengths = refine(
                rows, columns, self._lift(start.weights), self.shrinkage_, self.refine, sample, y
            )
        return model, left_out_scores(model, times(sample, model.weights), lengths, y, columns.counts, self.shrinkage_)
