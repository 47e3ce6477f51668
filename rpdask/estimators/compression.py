"""Classifiers with a ``projection``: the name of a kind, or an estimator that compresses rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn.base import clone

from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice, check_count
from rpdask.estimators.base import check_unused, fitted_of
from rpdask.estimators.classifier import Classifier
from rpdask.estimators.features import RandomFeatures
from rpdask.estimators.pca import PCA, PRINCIPAL
from rpdask.estimators.projection import RandomProjection, compressed_width
from rpdask.estimators.transformer import step_for, with_step
from rpdask.maps.projections import PROJECTIONS
from rpdask.maps.projections.principal import Principal
from rpdask.maps.step import Step
from rpdask.models.linear import input_weights
from rpdask.models.model import Fitted
from rpdask.native.jit import Array
from rpdask.native.random import seed_from, stream

Compression = RandomProjection | RandomFeatures | PCA
KINDS = [*PROJECTIONS, PRINCIPAL]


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
        """Whether they were made with the same settings, but for their seeds."""
        ours, theirs = ((own.settings or {}) | {"random_state": 0} for own in (self, other))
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
        makers = [clone(template).set_params(n_components=width, random_state=own) for own in seeds]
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
        self.projection_ = with_step(self._maker(settings), steps[0], fitted.model.n_features, {}) if settings else None

    def _maker(self, settings: dict[str, Any]) -> Compression:
        """The estimator that had these settings. ``projection`` may have been changed since."""
        if isinstance(self.projection, Compression) and self.projection.get_params().keys() == settings.keys():
            return clone(self.projection).set_params(**settings)
        return (RandomFeatures if "kernel" in settings else RandomProjection if "kind" in settings else PCA)(**settings)

    @property
    def coef_(self) -> Array:
        """The weights in the input space, one row a class; a single row for two classes."""
        return input_weights(fitted_of(self)).T
