"""What all transformers share."""

from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from rpdask.algorithms.preparing.units import warn_of_units
from rpdask.datasets.counting import counted_rows
from rpdask.datasets.dataset import Dataset
from rpdask.datasets.giveaways import warn_of_giveaways
from rpdask.datasets.inputs import is_lazy
from rpdask.engine.outputs import check_values
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.base import Estimator, adopt, check_settings, fitted_of, output
from rpdask.maps.features.design import FeatureMap
from rpdask.maps.projections.base import Projection
from rpdask.maps.step import Step
from rpdask.models.model import Fitted, Model
from rpdask.models.schemas import Schema
from rpdask.store.locations import digest


def transformed(X: Any, data: Rows) -> Any:
    return Dataset(replace(data, schema={})) if isinstance(X, Dataset) else output(X, data, "transform")


def _lazy_stays_lazy(wrapped: Any) -> Any:
    """scikit-learn's ``set_output`` would gather a lazy result into a frame."""

    @wraps(wrapped)
    def method(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        return (wrapped.__wrapped__ if is_lazy(X) else wrapped)(self, X, *args, **kwargs)

    return method


class LazyTransformerMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        for name in {"transform", "fit_transform"} & vars(cls).keys():
            setattr(cls, name, _lazy_stays_lazy(vars(cls)[name]))

    @property
    def _n_features_out(self) -> int:
        return fitted_of(self).model.as_step().width


class Transformer(LazyTransformerMixin, Estimator):
    """A subclass fits its map in ``_fit_step``."""

    def _fit_step(self, data: Rows) -> Step:
        raise NotImplementedError

    def _mixer(self, lazy: bool) -> str | None:
        """What to call this map in a warning about the columns' units, if it looks for them."""
        return None

    def _passes_over_rows(self) -> bool:
        """Whether fitting reads all values, and so checks them."""
        return False

    def _kind_of(self, step: Step) -> str:
        raise NotImplementedError

    def _rows_with_labels(self, X: Any, y: Any, weights: Any) -> Rows:
        """Return the rows, with y if it is a classifier's. A regressor's is of no use here."""
        if y is not None and self._serves_a_classifier(y) and getattr(y, "ndim", 1) == 1:
            with suppress(InputError):
                return self._training_rows(X, y, weights)
        return self._training_rows(X, None, weights)

    def _serves_a_classifier(self, y: Any) -> bool:
        """Return whether rows without a label are to be left out, as the classifier that follows leaves them."""
        return not is_lazy(y)

    def _fit(self, X: Any, y: Any, weights: Any, checking_values: bool) -> Rows:
        given = self._rows_with_labels(X, y, weights)
        supervised = self._serves_a_classifier(y) and given.labels and given.labels.counts.any()
        data = self._begin_fit(given if supervised else replace(given, labels=None))
        warn_of_giveaways(data)
        counted = replace(counted_rows(data), labels=None)
        data = replace(data, labels=given.labels)
        if mixer := self._mixer(is_lazy(X)):
            warn_of_units(counted, mixer)
        if checking_values and not self._passes_over_rows():
            check_values(data)
        with_step(self, self._fit_step(counted), data.n_features, data.schema)
        return data

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fix the map for X. ``y`` only tells which rows lack a label. A weight of 3 counts as three rows."""
        self._fit(X, y, sample_weight, checking_values=not is_lazy(X))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        data = self._fit(X, y, sample_weight, checking_values=False)  # mapping checks them
        return transformed(X, self._mapped(data))

    def _mapped(self, data: Rows) -> Rows:
        return data.map(*self._fitted.model.steps)

    def transform(self, X: Any) -> Any:
        """The mapped rows: a lazy Dask array for a Dask array, a lazy `Dataset` for a `Dataset`."""
        return transformed(X, self._mapped(self._known_rows(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class MapOfAKind(Transformer):
    """One that shows its kind and its width."""

    kind_ = FittedField("facts.kind")
    n_components_ = FittedField("model.steps.0.width")


def with_step(transformer: Transformer, step: Step, n_features: int, schema: Schema) -> Any:
    """Returns the transformer, fitted so that it applies this map."""
    return adopt(transformer, Fitted(Model(n_features, schema, (step,)), {"kind": transformer._kind_of(step)}))


def step_for(transformer: Transformer, data: Rows) -> Step:
    """The map that it would fit to these rows. It is left as it is, and gives no warning."""
    check_settings(transformer)
    return transformer._fit_step(data)


def origin_of(transformer: MapOfAKind) -> str:
    """It tells the rows that a projection or random features give from those of another map or of other columns."""
    source, step = (model := fitted_of(transformer).model).schema, model.as_step()
    wide = [[own["name"], own["width"], own.get("levels"), own.get("ngrams")] for own in source.get("columns", ())]
    columns = [str(name).casefold() for name in source.get("feature_names", wide)], source.get("index_base")
    width = None if isinstance(step, Projection) and step.takes_any_width else transformer.n_features_in_
    design = step.design._asdict() if isinstance(step, FeatureMap) else {}
    if getattr(transformer, "gamma", None) == "scale":  # stores have the digest of this type, which saving loses
        design["gamma"] = np.float64(design["gamma"])
    settings = [transformer.kind_, transformer.seed_, design | {"n_features": width}]
    return digest((columns, source.get("origin"), settings))
