"""The compressive Fisher linear discriminant."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

from rpdask.algorithms.fisher.fit import FLD
from rpdask.algorithms.fisher.updating import with_room_for
from rpdask.datasets.counting import labelled_rows
from rpdask.datasets.learnt import Learnt
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.base import adopt, check_unused, rows_for
from rpdask.estimators.compression import CompressingClassifier, Maps
from rpdask.estimators.fisher import AUTO_COMPONENTS, FisherClassifier, shrinkage_of
from rpdask.estimators.kept_decisions import with_decisions_of, with_positive_class
from rpdask.models.model import Fitted
from rpdask.native.random import seed_from
from rpdask.store.labels import as_labels

MAX_PROJECTIONS = 10_000  # far more than help; each is drawn before any work starts


class CompressiveFLD(FisherClassifier, CompressingClassifier):
    """Fisher's linear discriminant on randomly projected rows, learnt in one pass (Kabán and Durrant).

    Classes are modelled as Gaussians with one covariance: the pooled one, with divisor n.

    Parameters
    ----------
    n_components : int, "auto" or None
        The projected width k. "auto" is 1,024, or no projection if X is no wider. None never projects.
    projection : str, RandomProjection, RandomFeatures or PCA
        A kind of `RandomProjection`, "pca", or a map. A map keeps its width unless ``n_components`` is a number.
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
    projection_ : RandomProjection, RandomFeatures, PCA or None
        The first, if there are several.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> CompressiveFLD(48, random_state=0).fit(X, y).score(X, y) > 0.94
    True
    """

    residual_ = FittedField("facts.residual")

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

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        maps = self._choose_maps(data)
        algorithm = FLD(maps.steps, self.priors, self._refining(data, maps))
        fits = algorithm.fit(data, list(map(shrinkage_of, variants)))
        return [_with_learnt_rows(maps.noted_in(fitted), data, None) for fitted in fits]

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, of new classes too. The model is then the one that a single fit on all rows gives.

        ``classes`` may name classes that have no rows yet. The projections stay those of the first rows.
        """
        if self.refine:
            raise InputError("Refining needs all rows at once, so a refined model cannot be updated. Fit it anew.")
        earlier = self._fitted if self.__sklearn_is_fitted__() else None
        if earlier:
            last, data = self._more_rows(X, y, sample_weight)
            maps = Maps.of(last)
        else:
            last, data = None, labelled_rows(self._new_rows(X, y, sample_weight))
            maps = self._choose_maps(data)
        more_classes = None if classes is None else as_labels(classes)
        fitted = FLD(maps.steps, self.priors).update(data, shrinkage_of(self), last, more_classes)
        fitted = maps.noted_in(with_decisions_of(last, fitted) if last else fitted)
        if last and "positive_class" in last.facts and len(fitted.model.required_head.classes) == 2:
            fitted = fitted.with_facts(positive_class=last.facts["positive_class"])
        else:
            fitted = with_positive_class(fitted, data.labelled)
        self._adopt(_with_learnt_rows(fitted, data, earlier))
        return self

    def _more_rows(self, X: Any, y: Any, weights: Any) -> tuple[Fitted, Rows]:
        """The last fit, widened if the rows need that, and the rows in its columns. This estimator is not changed."""
        self._check_settings()
        last = with_room_for(self._as_rows(X, None, None, self._model_for(X)), self._fitted)
        widened = adopt(copy(self), last)
        data = labelled_rows(rows_for(widened, X, y, weights))
        return last, replace(data, schema=last.model.schema)

    def _choose_maps(self, data: Rows) -> Maps:
        k = self.n_components
        if k == "auto" and isinstance(self.projection, str):
            k = AUTO_COMPONENTS if data.n_features > AUTO_COMPONENTS else None
            if k is None:
                reason = f"on up to {AUTO_COMPONENTS:,} features, unless n_components or --k gives a width"
                check_unused(self, ["projection", "n_projections"], reason)
        return self._fit_maps(data, k, seed_from(self.random_state), self.n_projections)


def learnt_by(fitted: Fitted | None) -> Learnt:
    return Learnt(fitted.updating.get("learnt") if fitted and fitted.updating else None)


def _with_learnt_rows(fitted: Fitted, data: Rows, earlier: Fitted | None) -> Fitted:
    """Return the fit with a record of the files that it and the ``earlier`` one have learnt, if it can be updated."""
    learnt = learnt_by(earlier)
    learnt.add(data)
    if fitted.updating is None or not learnt.known.files:
        return fitted
    return replace(fitted, updating=fitted.updating | {"learnt": learnt.plain()})
