"""What all classifiers share: fitting, predicting, and the projection that they may learn through."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if

from rpdask.datasets.folds import joined, rows_of_each_model
from rpdask.datasets.inputs import is_dask
from rpdask.datasets.subsets import labelled_rows
from rpdask.datasets.training_columns import warn_of_giveaways
from rpdask.encoding.schema import NO_SCHEMA
from rpdask.encoding.targets import indices_among
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Target
from rpdask.errors import InputError, check_choice, check_count
from rpdask.estimators.base import Estimator, FittedField, adopt, check_settings, check_unused, fitted_of, output
from rpdask.estimators.transformers import RandomFeatures, RandomProjection, compressed_width, step_for, with_step
from rpdask.estimators.unsupervised import PCA, PRINCIPAL
from rpdask.models.head import Head, decision_values
from rpdask.models.model import Fitted, input_weights
from rpdask.native.jit import Array
from rpdask.native.random import seed_from, stream
from rpdask.transforms.projections import PROJECTIONS
from rpdask.transforms.projections.base import Principal
from rpdask.transforms.sparse_scores import dense
from rpdask.transforms.step import Step
from rpdask.validation.metrics import positive_index, rows_to_judge, warn_if_no_better
from rpdask.validation.tallies import accuracy
from rpdask.validation.thresholds import Rule

RULES = ("threshold_rule", "reject")
"""The facts of a fit that say what was asked for."""

KINDS = [*PROJECTIONS, PRINCIPAL]


def with_positive_class(fitted: Fitted, labels: Target) -> Fitted:
    """Return the fit with a note of which of two named classes is the rarer among its rows. Numbers tell themselves."""
    classes = fitted.model.required_head.classes
    if labels.is_multilabel or len(classes) != 2 or classes.dtype.kind != "U":
        return fitted
    masses = np.bincount(indices_among(labels.classes, classes), labels.masses, 2)
    return fitted.with_facts(positive_class=str(classes[positive_index(classes, masses)]))


def positive_class(fitted: Fitted) -> str | None:
    """Return the class that the fit's threshold is about, or else the one that it noted."""
    if "threshold_rule" in fitted.facts:
        return Rule.parse(fitted.facts["threshold_rule"]).label
    return fitted.facts.get("positive_class")


def with_decisions_of(old: Fitted, new: Fitted) -> Fitted:
    """Return an updated fit with the old thresholds and rejection. No rows are held out to set them anew."""
    head = old.model.required_head
    if head.thresholds is None and not head.rejection:
        return new
    if not np.array_equal(head.classes, new.model.required_head.classes):
        warnings.warn("The classes have changed, so the new model has no threshold, and rejects no row.", stacklevel=3)
        return new
    warnings.warn(
        "The new model keeps the old one's `threshold` and `reject`. Only a new fit sets them anew.", stacklevel=3
    )
    new = new.with_facts(**{name: old.facts[name] for name in old.facts.keys() & set(RULES)})
    return replace(new, model=new.model.with_head(thresholds=head.thresholds, rejection=head.rejection))


class Classifier(ClassifierMixin, Estimator):
    """A subclass hands its settings to an algorithm in ``_learn``."""

    classes_ = FittedField("model.head.classes")
    intercept_ = FittedField("model.head.scores.intercepts")
    thresholds_ = FittedField("model.head.thresholds", optional=True)
    _cheap_to_vary: ClassVar[str]
    """The one setting in which models that are fitted together may differ."""

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        """A fit for each of ``variants``, the first of which is this estimator. ``last`` is its earlier fit."""
        raise NotImplementedError

    @property
    def _shares_passes_with_folds(self) -> bool:
        """Whether ``_learn`` takes `joined` folds. It must learn nothing from the rows but through their labels."""
        return False

    def _labelled(self, data: Rows) -> Rows:
        return labelled_rows(data)

    def _gives_probabilities(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from X and its labels. A row of weight 3 counts as three rows. A `Dataset` brings its own of both."""
        train = fit_together([self], X, y, sample_weight)
        if not is_dask(X):  # whose chunks may be costly to compute again
            warn_if_no_better(self._fitted.model, train)
        return self

    def _scores(self, X: Any) -> Rows:
        return self._known_rows(X).map(*self._fitted.model.scoring)

    def decision_function(self, X: Any) -> Any:
        """Return one score a class, highest for the predicted one. Two classes share one, positive for the second."""
        return output(X, self._scores(X), "scores", decision_values)

    def predict(self, X: Any) -> Any:
        """Return each row's class, or a 0 or 1 for each tag. For a Dask array or a `Dataset`, it is lazy."""
        return output(X, self._scores(X), "predict", self._fitted.model.required_head.predict)

    @available_if(lambda self: self._gives_probabilities())
    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability."""
        return output(X, self._scores(X), "probabilities", self._head_with_probabilities().chances)

    @available_if(lambda self: self._gives_probabilities())
    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of each class's probability, which stays finite however small that is."""
        return output(X, self._scores(X), "probabilities", self._head_with_probabilities().log_chances)

    def _head_with_probabilities(self) -> Head:
        head = self._fitted.model.required_head
        if head.probabilities is None:
            raise InputError("The model was fitted without probability=True. Fit it again.")
        return head

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        data = rows_to_judge(self._known_rows(X, y, sample_weight), self._fitted.model.required_head)
        return accuracy(data, self._fitted.model)


class Variants(NamedTuple):
    """Classifiers that differ only in their `cheap_setting`, and their training rows."""

    classifiers: Sequence[Classifier]
    rows: Rows
    last: Fitted | None
    """The fit to start from."""

    @classmethod
    def on(cls, classifiers: Sequence[Classifier], X: Any, y: Any = None, weights: Any = None) -> "Variants":
        first = classifiers[0]
        last = fitted_of(first) if getattr(first, "warm_start", False) and first.__sklearn_is_fitted__() else None
        for variant in classifiers[1:]:
            check_settings(variant)
        data = first._labelled(first._new_rows(X, y, weights))
        warn_of_giveaways(data)
        check_two_classes(data)
        return cls(classifiers, data, last)

    def fit(self) -> None:
        """Fit all in shared passes."""
        results = self.classifiers[0]._learn(self.rows, self.classifiers, self.last)
        of_models = zip(self.classifiers, results, rows_of_each_model(self.rows, len(results)), strict=True)
        for classifier, fitted, rows in of_models:
            adopt(classifier, with_positive_class(fitted, rows.labelled))


def check_two_classes(data: Rows) -> None:
    classes = data.labelled.classes
    if len(classes) < 2:
        raise InputError(f"Training needs two classes or more, but there is only one class, {classes[0].item()!r}.")


def fit_together(classifiers: Sequence[Classifier], X: Any, y: Any = None, weights: Any = None) -> Rows:
    """Fit them as `Variants`, and return the training rows."""
    variants = Variants.on(classifiers, X, y, weights)
    variants.fit()
    return variants.rows


def joined_folds(data: Rows, folds: Sequence[Variants]) -> Variants | None:
    """Return the variants of several subsets of ``data`` as one batch, if they can share their passes."""
    if not folds[0].classifiers[0]._shares_passes_with_folds:
        return None
    by_setting = zip(*(fold.classifiers for fold in folds), strict=True)  # whose problems take like steps
    rows = joined(data, [fold.rows for fold in folds] * len(folds[0].classifiers))
    return Variants(list(chain.from_iterable(by_setting)), rows, None) if rows else None


def cheap_setting(estimator: Any) -> str | None:
    return estimator._cheap_to_vary if isinstance(estimator, Classifier) else None


Compression = RandomProjection | RandomFeatures | PCA


def projection_of(kind: str, width: Any, seed: int | None = None) -> RandomProjection | PCA:
    check_choice("The projection", kind, KINDS)
    return PCA(width, random_state=seed) if kind == PRINCIPAL else RandomProjection(width, kind=kind, random_state=seed)


class Maps(NamedTuple):
    steps: Sequence[Step] = ()
    settings: dict[str, Any] | None = None
    """Of the estimator that made the first."""

    @classmethod
    def of(cls, fitted: Fitted) -> "Maps":
        return cls(fitted.maps, fitted.facts.get("map_settings"))

    def noted_in(self, fitted: Fitted) -> Fitted:
        return fitted.with_facts(map_settings=self.settings) if self.steps else fitted

    def are_like(self, other: "Maps") -> bool:
        """Return whether they were made with the same settings, but for their seeds."""
        ours, theirs = ((maps.settings or {}) | {"random_state": 0} for maps in (self, other))
        return ours == theirs


def _uncentred(step: Step) -> Step:
    """Weights are lifted through a linear map, and a classifier's intercept takes the mean's place."""
    return replace(step, mean=0 * step.mean) if isinstance(step, Principal) else step


class CompressingClassifier(Classifier):
    n_components: Any
    projection: Any
    refine: int
    projection_: Compression | None

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.projection, Compression):
            check_choice("The projection", self.projection, KINDS)
        compressed_width(self.n_components)
        if check_count("refine", self.refine, least=0) and isinstance(self.projection, RandomFeatures):
            raise InputError("Refining undoes a linear projection. Put random features in a Pipeline instead.")
        if self.n_components is None and not isinstance(self.projection, Compression):
            unused = [name for name in ("projection", "refine", "n_projections") if hasattr(self, name)]
            check_unused(self, unused, "without n_components")

    def _fit_maps(self, data: Rows, n_components: Any, seed: int, count: int = 1) -> Maps:
        """``count`` independent maps. An estimator keeps its width unless ``n_components`` is a number."""
        template = self.projection
        if not isinstance(template, Compression):
            if n_components is None:
                return Maps()
            template = projection_of(template, n_components)
        width = template.n_components if n_components in (None, "auto") else n_components
        first = seed if template.random_state is None else seed_from(template.random_state)
        seeds = [first, *(int(stream(first, "projection", number)) for number in range(1, count))]
        makers = [clone(template).set_params(n_components=width, random_state=of_map) for of_map in seeds]
        if count > 1 and isinstance(template, PCA):
            raise InputError("Principal components are the same every time, so there is nothing to average.")
        return Maps([_uncentred(step_for(maker, data)) for maker in makers], makers[0].get_params())

    def _refining(self, data: Rows, maps: Maps) -> int:
        """How often to go over the uncompressed rows. Without a projection, the first answer is theirs already."""
        if not (self.refine and maps.steps):
            return 0
        data.check_width("Refining")
        return self.refine

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        steps, settings = Maps.of(fitted)
        self.projection_ = None
        if settings:
            self.projection_ = with_step(self._maker(settings), steps[0], fitted.model.n_features, NO_SCHEMA)

    def _maker(self, settings: dict[str, Any]) -> Compression:
        """Return the estimator that had these settings. ``projection`` may have been changed since."""
        if isinstance(self.projection, Compression) and self.projection.get_params().keys() == settings.keys():
            return clone(self.projection).set_params(**settings)
        if "kernel" in settings:
            return RandomFeatures(**settings)
        return RandomProjection(**settings) if "kind" in settings else PCA(**settings)

    @property
    def coef_(self) -> Array:
        """The weights in the input space, one row a class; a single row for two classes."""
        return dense(input_weights(fitted_of(self))).T
