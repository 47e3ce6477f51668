"""The discriminant's pass: class statistics under every projection at once."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.schema import alignment, joint_width
from rpdask.engine.outputs import Taking, measured_row_bytes
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.models.model import Fitted
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, stack_rows, too_large
from rpdask.native.random import stream, uniforms
from rpdask.stats.columns import ColumnMoments, column_moments, merge_column_moments
from rpdask.stats.moments import Moments, merge_moments, moments_of
from rpdask.transforms.projections.base import are_projections
from rpdask.transforms.step import Densify, Step

MAX_WIDTH = 16_384  # a covariance of 2 GB
MAX_COVARIANCE_ENTRIES = MAX_WIDTH**2
# For calibrating: more rows change the fitted factor little, and wide ones are cut down to about a block.
_SAMPLED_ROWS, _FEWEST_SAMPLED = 2000, 200


class CalibrationSample(NamedTuple):
    """Some rows, on which the scores are calibrated."""

    X: Matrix
    y: Array
    weights: Array
    tickets: Array
    """Each row's uniform number. When more rows come, the sample keeps only those with the lowest."""

    def below(self, share: float) -> "CalibrationSample":
        rows = np.flatnonzero(self.tickets < share)
        return CalibrationSample(*(own[rows] for own in self))


class Statistics(NamedTuple):
    moments: list[Moments]
    columns: ColumnMoments | None
    """Of the rows before any projection."""
    sample: CalibrationSample

    def plain(self) -> dict[str, Any]:
        sample = dict(zip(("sample", "sample_y", "sample_weights", "tickets"), self.sample, strict=True))
        columns = self.columns and self.columns._asdict()
        return {"moments": [own._asdict() for own in self.moments], "columns": columns} | sample

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> "Statistics":
        """Models of format 1 have no weights."""
        moments = [Moments(**{"masses": own["counts"].astype(float)} | own) for own in values["moments"]]
        weights = values.get("sample_weights", np.ones(len(values["tickets"])))
        sample = CalibrationSample(values["sample"], values["sample_y"], weights, values["tickets"])
        return cls(moments, values["columns"] and ColumnMoments(**values["columns"]), sample)

    def for_classes(self, places: Array, n_classes: int) -> "Statistics":
        """With the classes at these places among more."""

        def spread(values: Array) -> Array:
            out = np.zeros((n_classes, *values.shape[1:]), values.dtype)
            out[places] = values
            return out

        moments = [
            own._replace(counts=spread(own.counts), masses=spread(own.masses), means=spread(own.means))
            for own in self.moments
        ]
        return self._replace(moments=moments, sample=self.sample._replace(y=places[self.sample.y]))

    def widened(self, width: int, projected: bool) -> "Statistics":
        """As if the rows had more columns, all zero."""
        X = sp.csr_array(self.sample.X, copy=True)
        X.resize(X.shape[0], width)
        more = (0, 0 if projected else width - len(self.moments[0].scatter))
        moments = [
            Moments(counts, masses, np.pad(means, ((0, 0), more)), np.pad(scatter, more), np.pad(third, more), fourth)
            for counts, masses, means, scatter, third, fourth in self.moments
        ]
        return self._replace(moments=moments, sample=self.sample._replace(X=X))


class _StatisticsRequest(NamedTuple):
    maps: list[Step]
    n_classes: int
    product_type: Any
    with_columns: bool
    sampled_share: float
    first_row: int


def _summarise(block: Block, request: _StatisticsRequest) -> Statistics:
    X, y, weights = block.X, block.y, block.row_weights
    with np.errstate(over="ignore", invalid="ignore"):
        moments = [moments_of(step(X), y, request.n_classes, request.product_type, weights) for step in request.maps]
    if not all(np.isfinite(own.fourth) and np.isfinite(own.scatter.trace()) for own in moments):
        raise too_large(block.start)
    tickets = uniforms(stream(0, "calibration"), request.first_row + block.start + np.arange(len(y)))
    columns = column_moments(X, y, request.n_classes, weights) if request.with_columns else None
    return Statistics(moments, columns, CalibrationSample(X, y, weights, tickets).below(request.sampled_share))


def _merge(a: Statistics, b: Statistics) -> Statistics:
    samples = [own.sample for own in (a, b) if len(own.sample.y)] or [a.sample]
    return Statistics(
        list(map(merge_moments, a.moments, b.moments)),
        a.columns and b.columns and merge_column_moments(a.columns, b.columns),
        CalibrationSample(*map(stack_rows, zip(*samples, strict=True))),
    )


def _rows_to_sample(data: Rows) -> float:
    return min(_SAMPLED_ROWS, max(_FEWEST_SAMPLED, BLOCK_BYTES / measured_row_bytes(data)))


def class_statistics(
    data: Rows,
    maps: list[Step],
    product_type: Any,
    with_columns: bool = False,
    with_sample: bool = False,
    earlier: Statistics | None = None,
    beside: Taking | None = None,
) -> Statistics:
    """The moments under each of ``maps``, which give dense rows of one width. They include any ``earlier`` rows'."""
    width = maps[0].width
    if width > MAX_WIDTH or len(maps) * width**2 > MAX_COVARIANCE_ENTRIES:
        raise InputError(
            f"{len(maps)} covariance matrices of {width:,} dimensions are too large: the limit is one of "
            f"{MAX_WIDTH:,}. Project to fewer with `n_components`, and refine instead."
        )
    first_row = earlier.moments[0].n_rows if earlier else 0
    share = _rows_to_sample(data) / (first_row + data.n_rows) if with_sample else 0.0
    if len(maps) == 1 and not (with_columns or with_sample):  # then the engine can join the projected blocks
        data, maps = data.map(*maps), [Densify(width)]
    request = _StatisticsRequest(maps, len(data.labelled.classes), product_type, with_columns, share, first_row)
    sizes = width * data.dtype.itemsize, 8 * len(maps) * width * (width + request.n_classes)
    found = Reduction("class-stats", _summarise, _merge, *sizes).over(data, request, beside=beside)
    return _merge(Statistics(earlier.moments, None, earlier.sample.below(share)), found) if earlier else found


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
