"""Linear models behind projections. Their weights apply either to the projected rows or, lifted, to the input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rpdask.maps.compression import SideBySide, are_projections, lift
from rpdask.maps.scores import LinearScores
from rpdask.maps.step import Step
from rpdask.models.heads import Head
from rpdask.models.model import Fitted, Model
from rpdask.models.schemas import Schema
from rpdask.native.jit import Array

_MOST_STORED_WEIGHTS = 2**24  # 128 MB. Lifted weights predict faster, but a larger model is slow to send and save.
MAX_LIFTED_WEIGHTS = 2**29  # 4 GB


def linear_model(n_features: int, schema: Schema, maps: Sequence[Step], head: Head) -> Model:
    """``head`` scores the outputs of ``maps``. Its weights are lifted if that is possible, and leaves it small."""
    assert isinstance(head.scores, LinearScores)
    weights = head.scores.weights
    if maps and are_projections(maps) and n_features * head.scores.width <= _MOST_STORED_WEIGHTS:
        weights, maps = lift(maps, weights), ()
    head = replace(head, scores=LinearScores(np.ascontiguousarray(weights), head.scores.intercepts))
    return Model(n_features, schema, (SideBySide(maps),) if maps else (), head)


def input_weights(fitted: Fitted) -> Array:
    """One column a score. Where there are none, the AttributeError says why."""
    model, scores = fitted.model, fitted.model.required_head.scores
    if not isinstance(scores, LinearScores):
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
