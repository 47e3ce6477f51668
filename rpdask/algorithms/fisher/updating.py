"""Making room in a fitted discriminant for the classes and the columns of further rows."""

import warnings
from dataclasses import replace

import numpy as np

from rpdask.algorithms.fisher.statistics import Statistics
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.compression import are_projections
from rpdask.models.model import Fitted
from rpdask.models.schemas import alignment, joint_width
from rpdask.native.jit import Array


def statistics_of(fitted: Fitted) -> Statistics:
    if fitted.updating is None:
        raise InputError("This model holds no class statistics, so it cannot be updated. Fit it anew.")
    return Statistics.from_plain(fitted.updating)


def with_room_for(data: Rows, last: Fitted) -> Fitted:
    """The last fit, as if it had had any further columns that these rows have, all zero. Warns of what has no place."""
    statistics, model = statistics_of(last), last.model
    width = joint_width(data.schema, data.n_features, model.schema, model.n_features)
    if width > model.n_features and are_projections(last.maps) and all(step.takes_any_width for step in last.maps):
        maps = [replace(step, n_features=width) for step in last.maps]
        model = replace(model, n_features=width)
        last = replace(last, model=model, maps=maps, updating=statistics.widened(width, bool(maps)).plain())
    if dropped := alignment(data.schema, data.n_features, model.schema, model.n_features).dropped:
        warnings.warn(f"The model has no place for the column {dropped[0]!r}, or for its new values.", stacklevel=3)
    return last


def with_more_classes(data: Rows, known: Array, more: Array) -> tuple[Rows, Array]:
    """The rows, labelled among their classes, the ``known`` ones and ``more``; and the places of the known ones."""
    labels = data.labelled
    present = labels.classes
    if any(names.dtype.kind == "U" for names in (known, present, more) if len(names)):
        known, present, more = (names.astype(str) for names in (known, present, more))
    classes = np.unique(np.concatenate([names for names in (known, present, more) if len(names)]))
    return replace(data, labels=labels.among(classes, np.searchsorted(classes, present))), np.searchsorted(
        classes, known
    )
