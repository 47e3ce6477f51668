"""Fisher's discriminants: the compressive linear one, and the one with a kernel."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Self

from rpdask.datasets.subsets import labelled_rows
from rpdask.encoding.targets import as_labels
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice, check_count
from rpdask.estimators.base import FittedField, adopt, check_unused, rows_for
from rpdask.estimators.classifier import Classifier, CompressingClassifier, Maps, with_decisions_of, with_positive_class
from rpdask.estimators.transformers import LazyTransformerMixin, check_kernel, kernel_of, transformed
from rpdask.ingestion.identity import LearntFiles
from rpdask.models.model import Fitted
from rpdask.native.random import seed_from
from rpdask.solvers.fisher.fit import FLD, KernelDiscriminant
from rpdask.solvers.fisher.statistics import with_room_for

AUTO_COMPONENTS = 1024  # its covariance costs about as much as projecting does, and grows as the square

MAX_PROJECTIONS = 10_000  # far more than help; each is drawn before any work starts


class FisherClassifier(LazyTransformerMixin, Classifier):
    shrinkage: float | str
    priors: Any
    priors_ = FittedField("facts.priors")
    shrinkage_ = FittedField("facts.shrinkage")
    _cheap_to_vary = "shrinkage"

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.shrinkage != "auto" and not (isinstance(self.shrinkage, Real) and 0 <= float(self.shrinkage) <= 1):
            raise InputError(f"shrinkage must be 'auto' or a number from 0 to 1; got {self.shrinkage!r}.")

    def transform(self, X: Any) -> Any:
        """Return Fisher's discriminant coordinates, one fewer than the classes, with the best separation first."""
        scores = self._scores(X)
        coordinates = self._fitted.model.required_head.coordinates
        assert coordinates
        return transformed(X, scores.map(coordinates))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, y, sample_weight).transform(X)


def shrinkage_of(estimator: FisherClassifier) -> float | None:
    """Return its shrinkage, or None for the automatic one."""
    return None if estimator.shrinkage == "auto" else float(estimator.shrinkage)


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
            raise InputError(
                "Refining needs all rows at once, so a refined model cannot be updated. Fit it with `refine=0`."
            )
        earlier = self._fitted if self.__sklearn_is_fitted__() else None
        if earlier:
            last, data = self._more_rows(X, y, sample_weight)
            maps = Maps.of(last)
        else:
            last = None
            data = labelled_rows(self._new_rows(X, y, sample_weight))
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
                reason = f"on up to {AUTO_COMPONENTS:,} features, unless `n_components` gives a width"
                check_unused(self, ["projection", "n_projections"], reason)
        return self._fit_maps(data, k, seed_from(self.random_state), self.n_projections)


def learnt_by(fitted: Fitted | None) -> LearntFiles:
    return LearntFiles(fitted.updating.get("learnt") if fitted and fitted.updating else None)


def _with_learnt_rows(fitted: Fitted, data: Rows, earlier: Fitted | None) -> Fitted:
    """Return the fit with a record of the files that it and the ``earlier`` one have learnt, if it can be updated."""
    learnt = learnt_by(earlier)
    learnt.add(data)
    if fitted.updating is None or not learnt.known.files:
        return fitted
    return replace(fitted, updating=fitted.updating | {"learnt": learnt.plain()})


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

    landmarks_ = FittedField("model.head.scores.landmarks")
    dual_coef_ = FittedField("model.head.scores.dual_coef")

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

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        wanted = AUTO_COMPONENTS if self.n_components == "auto" else int(self.n_components or data.n_rows)
        algorithm = KernelDiscriminant(
            kernel_of(self),
            k=min(wanted, data.n_rows),
            from_all_rows=self.compression == "gram",
            priors=self.priors,
            seed=seed_from(self.random_state),
        )
        return algorithm.fit(data, list(map(shrinkage_of, variants)))
