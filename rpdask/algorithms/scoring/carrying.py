"""Carrying what was set on one model's scores over to a refit on more rows.

The refit ranks rows much as the first model does, but its scores have another scale: a small C lets them grow with the
rows. So a score is mapped to the one that has the same rank among the refit's scores. Both models score rows that both
were trained on, since held-out rows would be new to only one.
"""

from typing import NamedTuple

import numpy as np

from rpdask.datasets.subsets import stretches
from rpdask.engine.outputs import in_memory
from rpdask.engine.rows import Rows
from rpdask.models.model import Model
from rpdask.native.jit import Array

_MOST_ROWS, _MOST_SCORES = 20_000, 2**22  # a threshold that one row in a thousand passes still has twenty above it


def training_sample(train: Rows, n_scores: int) -> Rows:
    return stretches(train, min(_MOST_ROWS, _MOST_SCORES // n_scores))


def scores_of(model: Model, rows: Rows) -> Array:
    return in_memory(rows.features_only().map(*model.scoring))


def matched(values: Array, old: Array, new: Array) -> Array:
    """Map values from one sorted sample's scale to another's. Beyond the ends, the spreads' ratio holds."""
    knots, starts, sizes = np.unique(old, return_index=True, return_counts=True)
    images = np.add.reduceat(new, starts) / sizes
    slope = np.ptp(images) / np.ptp(knots) if len(knots) > 1 and np.ptp(images) else 1.0
    inside = np.clip(values, knots[0], knots[-1])
    return np.interp(inside, knots, images) + slope * (values - inside)


class ScoreMap(NamedTuple):
    """From one model's scores to another's."""

    old: Array
    new: Array
    """Sorted scores of the same rows: a line for each tag, or one for all classes."""

    @classmethod
    def between(cls, old: Array, new: Array, tagged: bool) -> "ScoreMap":
        """Make the map from both models' scores of the same rows."""
        lines = (scores.T if tagged else scores.reshape(1, -1) for scores in (old, new))
        return cls(*map(np.sort, lines))

    def __call__(self, scores: Array) -> Array:
        if len(self.old) == 1:
            return matched(scores, self.old[0], self.new[0])
        return np.stack(list(map(matched, np.moveaxis(scores, -1, 0), self.old, self.new)), axis=-1)
