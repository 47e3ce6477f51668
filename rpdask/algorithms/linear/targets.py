"""What a model's columns of weights are to learn.

With classes, a row has one class in all problems. With tags, each problem has two classes of its own: 0 for the rows
without its tag, and 1 for those with it.
"""

from typing import NamedTuple

import numpy as np

from rpdask.engine.rows import Labels, Tags
from rpdask.native.jit import Array, inlined


class Targets(NamedTuple):
    """Of problems that share their passes."""

    positives: Array
    """For each column, the class that it scores."""
    tags: Array
    """For each problem; empty with classes."""
    class_costs: Array
    class_masses: Array
    """With ``class_costs``: a line for each class, and a column for each problem."""


def scored_by(labels: Labels) -> Array:
    """For each of a model's scores, its class or its tag. Two classes share one score."""
    return np.arange(len(labels.classes)) if isinstance(labels, Tags) or len(labels.classes) > 2 else np.array([1])


def targets_of(labels: Labels, scored: Array, costs: Array) -> Targets:
    """``scored`` has an entry for each column, and ``costs`` one for each problem: that of its model."""
    if not isinstance(labels, Tags):
        return Targets(scored, scored[:0], costs.T.copy(), labels.masses[:, None])
    own_costs = costs[np.arange(len(scored)), :, scored]
    return Targets(np.ones_like(scored), scored, own_costs.T.copy(), labels.side_masses[:, scored])


def fixed_intercepts(labels: Labels) -> Array:
    """For each score, zero if it has to be learnt. A tag that no row has, or every row, gets the odds of half a row."""
    if not isinstance(labels, Tags):
        return np.zeros(len(scored_by(labels)))
    n_rows = labels.codes.n_rows
    return np.log(2 * n_rows + 1) * ((labels.counts == n_rows).astype(float) - (labels.counts == 0))


def classes_in(y: Array, tags: Array) -> Array:
    """Each row's class in each problem. One column serves all, unless they are for tags."""
    classes = y[:, tags >> 3] >> (7 - tags & 7).astype(np.uint8) & 1 if len(tags) else y[:, None]
    return np.ascontiguousarray(classes, np.int32)


@inlined
def class_of(classes: Array, row: int, problem: int) -> int:
    return classes[row, problem * (classes.shape[1] > 1)]
