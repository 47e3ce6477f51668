"""A fitted model: a schema, steps and a head. Predicting and saving read nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from rpdask.encoding.encoder import Encoder
from rpdask.encoding.schema import Schema, trained_columns
from rpdask.errors import InputError
from rpdask.models.head import Head
from rpdask.native.jit import Array, Matrix
from rpdask.transforms.projections.base import SideBySide, are_projections, lift
from rpdask.transforms.sparse_scores import Linear, SparseScores, dense
from rpdask.transforms.step import LinearScores, Step, applied

_MOST_STORED_WEIGHTS = 2**24  # 128 MB. Lifted weights predict faster, but a larger model is slow to send and save.
MAX_LIFTED_WEIGHTS = 2**29  # 4 GB


@dataclass(frozen=True)
class Model:
    n_features: int
    schema: Schema
    """What the features are, and how the training file was read."""
    steps: Sequence[Step] = ()
    head: Head | None = None
    """A transformer has none."""

    @cached_property
    def encoder(self) -> Encoder:
        """The step before all others, for rows that come as a table."""
        return Encoder(self.schema.as_columns(self.n_features))

    @property
    def required_head(self) -> Head:
        assert self.head
        return self.head

    @property
    def scoring(self) -> list[Step]:
        """The maps from rows to scores."""
        if len(self.required_head.classes) < 2:
            raise InputError("The model has seen only one class so far. Give it rows of another.")
        return [*self.steps, self.required_head.scores]

    def as_step(self) -> Step:
        """Return what it does to rows on their way to another model."""
        return Coordinates(self.steps, self.head) if self.head else self.steps[0]

    def with_head(self, **changes: Any) -> "Model":
        return replace(self, head=replace(self.required_head, **changes))


@trained_columns.register
def _(model: Model) -> tuple[Schema, int]:
    return model.schema, model.n_features


def not_a_classifier(name: str) -> InputError:
    return InputError(f"The model is a {name}, which does not classify.")


@dataclass
class Coordinates(Step):
    """A discriminant that serves as a transformer."""

    steps: Sequence[Step]
    head: Head

    def __post_init__(self) -> None:
        assert self.head.coordinates
        self.maps = [*self.steps, self.head.scores, self.head.coordinates]
        self.width = self.head.coordinates.width

    def __call__(self, X: Matrix) -> Array:
        return applied(self.maps, X)


def chained(models: Sequence[Model]) -> Model:
    """One model that does what these do, one after the other."""
    *earlier, last = models
    steps = [model.as_step() for model in earlier]
    for step, model in zip(steps, models[1:], strict=True):
        if step.width != model.n_features:
            raise InputError(f"One step gives {step.width:,} features, but the next is expecting {model.n_features:,}.")
    return Model(models[0].n_features, models[0].schema, (*steps, *last.steps), last.head)


@dataclass(frozen=True)
class Fitted:
    """All that a fit leaves: its model, and what that does not need in order to predict."""

    model: Model
    facts: dict[str, Any] = field(default_factory=dict)
    """How the fit went, and what it chose."""
    maps: Sequence[Step] = ()
    """The projections or random features that it learnt through. Its weights may have been lifted past them."""
    updating: dict[str, Any] | None = None
    """What a later fit needs in order to go on from this one."""
    tied: Array | None = None
    """Of an SVM as its solver left it: for each score, whether many rows of both sides have the same value."""

    def with_facts(self, **facts: Any) -> "Fitted":
        return replace(self, facts=self.facts | facts)


def linear_model(n_features: int, schema: Schema, maps: Sequence[Step], head: Head) -> Model:
    """``head`` scores the outputs of ``maps``. Its weights are lifted if that is possible, and leaves it small."""
    if not maps and isinstance(head.scores, SparseScores):
        return Model(n_features, schema, (), head)
    assert isinstance(head.scores, Linear)
    weights = dense(head.scores.weights)
    if maps and are_projections(maps) and n_features * head.scores.width <= _MOST_STORED_WEIGHTS:
        weights = lift(maps, weights)
        maps = ()
    head = replace(head, scores=LinearScores(dense(weights), head.scores.intercepts))
    return Model(n_features, schema, (SideBySide(maps),) if maps else (), head)


def input_weights(fitted: Fitted) -> Matrix:
    """Return one column a score, dense or sparse. Where there are none, the AttributeError says why."""
    model = fitted.model
    scores = fitted.model.required_head.scores
    if not isinstance(scores, Linear):
        raise AttributeError("coef_ is only available with the linear kernel.")
    if not model.steps:
        return scores.weights
    if not are_projections(fitted.maps):
        raise AttributeError("A model on random features is not linear in the input, so it has no coef_.")
    if model.n_features * scores.width > MAX_LIFTED_WEIGHTS:
        raise AttributeError(
            f"coef_ for {model.n_features:,} features would have more than {MAX_LIFTED_WEIGHTS:,} entries. "
            "The model predicts without it."
        )
    return lift(fitted.maps, scores.weights)


@dataclass(frozen=True)
class EstimatorRecord:
    name: str
    """Of the estimator's class."""
    settings: dict[str, Any]
    """Its parameters. One that is an estimator itself is ``{"class": name, "settings": settings}``."""
    fitted: Fitted
    output: str | None = None
    """What scikit-learn's ``set_output`` asked for."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Attributes that its user added, which release 0.2 and earlier saved. An estimator among them is `Saved`."""


class Saved(NamedTuple):
    records: list[EstimatorRecord]
    """In the order in which rows pass them."""
    pipeline: Any
    """A record's number, or a Pipeline's steps as pairs of a name and such a value. "passthrough" and None stay."""

    @property
    def model(self) -> Model:
        return chained([record.fitted.model for record in self.records])
