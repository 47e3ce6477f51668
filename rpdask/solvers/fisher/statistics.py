"""The discriminant's pass: class moments under every projection at once. A model keeps them for `partial_fit`."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from rpdask.encoding.alignment import alignment, joint_width
from rpdask.engine.outputs import PendingTake, measured_row_bytes
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Classes
from rpdask.errors import InputError
from rpdask.models.model import Fitted
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, stack_rows, too_large
from rpdask.native.random import stream, uniforms
from rpdask.stats.columns import ColumnMoments, column_moments, merge_column_moments
from rpdask.stats.moments import Moments, merge_moments, moments_of
from rpdask.transforms.projections.base import are_projections
from rpdask.transforms.step import Densify, Step

_MAX_WIDTH = 16_384  # a covariance of 2 GB
_SAMPLED_ROWS = 2000  # for calibration: more would change the fitted factor little
_MIN_SAMPLED_ROWS = 200  # wide rows are cut down to about a block, but no further than this
_SAMPLE_KEYS = "sample", "sample_y", "sample_weights", "tickets"  # under which a model saves the sample's fields


class CalibrationSample(NamedTuple):
    """A uniform sample of the rows, on which the scores are calibrated."""

    X: Matrix
    y: Array
    weights: Array
    draws: Array  # each row's uniform number; when more rows come, only those with the lowest stay

    def below(self, share: float) -> "CalibrationSample":
        rows = np.flatnonzero(self.draws < share)
        return CalibrationSample(*(field[rows] for field in self))


class ClassStatistics(NamedTuple):
    moments: list[Moments]  # under each map
    columns: ColumnMoments | None  # of the rows before any map
    sample: CalibrationSample

    def to_dict(self) -> dict[str, Any]:
        sample = dict(zip(_SAMPLE_KEYS, self.sample, strict=True))
        columns = self.columns and self.columns._asdict()
        return {"moments": [moments._asdict() for moments in self.moments], "columns": columns} | sample

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "ClassStatistics":
        # Models of format 1 have no weights.
        moments = [Moments(**{"masses": fields["counts"].astype(float)} | fields) for fields in saved["moments"]]
        saved = {"sample_weights": np.ones(len(saved["sample_y"]))} | saved
        sample = CalibrationSample(*(saved[key] for key in _SAMPLE_KEYS))
        return cls(moments, saved["columns"] and ColumnMoments(**saved["columns"]), sample)

    def for_classes(self, indices: Array, n_classes: int) -> "ClassStatistics":
        """Move the classes to these indices among ``n_classes``. The others have no rows."""

        def expand(values: Array) -> Array:
            out = np.zeros((n_classes, *values.shape[1:]), values.dtype)
            out[indices] = values
            return out

        moments = [
            old._replace(counts=expand(old.counts), masses=expand(old.masses), means=expand(old.means))
            for old in self.moments
        ]
        return self._replace(moments=moments, sample=self.sample._replace(y=indices[self.sample.y]))

    def widened(self, width: int, projected: bool) -> "ClassStatistics":
        """Pad the rows to ``width`` with columns of zeros, which leave projected moments as they are."""
        X = sp.csr_array(self.sample.X, copy=True)
        X.resize(X.shape[0], width)
        more = (0, 0 if projected else width - len(self.moments[0].scatter))
        moments = [
            Moments(counts, masses, np.pad(means, ((0, 0), more)), np.pad(scatter, more), np.pad(third, more), fourth)
            for counts, masses, means, scatter, third, fourth in self.moments
        ]
        return self._replace(moments=moments, sample=self.sample._replace(X=X))


def class_statistics(
    data: Rows,
    maps: list[Step],
    product_type: DTypeLike,
    with_columns: bool = False,
    with_sample: bool = False,
    earlier: ClassStatistics | None = None,
    beside: PendingTake | None = None,
) -> ClassStatistics:
    """Take the moments under each of ``maps``, which give dense rows of one width, and merge any ``earlier`` ones."""
    width = maps[0].width
    if len(maps) * width**2 > _MAX_WIDTH**2:
        raise InputError(
            f"{len(maps)} covariance matrices of {width:,} dimensions are too large: the limit is one of "
            f"{_MAX_WIDTH:,}. Project to fewer with `n_components`, and refine instead."
        )
    n_classes = len(data.labelled.classes)
    first_row = earlier.moments[0].n_rows if earlier else 0
    share = 0.0
    if with_sample:
        n_sampled = min(_SAMPLED_ROWS, max(_MIN_SAMPLED_ROWS, BLOCK_BYTES / measured_row_bytes(data)))
        share = n_sampled / (first_row + data.n_rows)
    elif len(maps) == 1 and not with_columns:  # then the engine can join the projected blocks
        data = data.map(*maps)
        maps = [Densify(width)]
    summary_bytes = 8 * len(maps) * width * (width + n_classes)
    reduction = Reduction("class-stats", _summarise, _merge, width * data.dtype.itemsize, summary_bytes)
    new = reduction.over(data, maps, n_classes, product_type, with_columns, share, first_row, beside=beside)
    return _merge(ClassStatistics(earlier.moments, None, earlier.sample.below(share)), new) if earlier else new


def _summarise(
    block: Block, maps: list[Step], n_classes: int, dtype: DTypeLike, with_columns: bool, share: float, first_row: int
) -> ClassStatistics:
    X, y, weights = block.X, block.y, block.row_weights
    with np.errstate(over="ignore", invalid="ignore"):
        moments = [moments_of(step(X), y, n_classes, dtype, weights) for step in maps]
    if not all(np.isfinite(each.fourth) and np.isfinite(each.scatter.trace()) for each in moments):
        raise too_large(block.start)
    draws = uniforms(stream(0, "calibration"), first_row + block.start + np.arange(len(y)))
    columns = column_moments(X, y, n_classes, weights) if with_columns else None
    return ClassStatistics(moments, columns, CalibrationSample(X, y, weights, draws).below(share))


def _merge(a: ClassStatistics, b: ClassStatistics) -> ClassStatistics:
    samples = [sample for sample in (a.sample, b.sample) if len(sample.y)] or [a.sample]
    return ClassStatistics(
        moments=list(map(merge_moments, a.moments, b.moments)),
        columns=a.columns and b.columns and merge_column_moments(a.columns, b.columns),
        sample=CalibrationSample(*map(stack_rows, zip(*samples, strict=True))),
    )


def statistics_of(fitted: Fitted) -> ClassStatistics:
    if fitted.updating is None:
        raise InputError("This model holds no class statistics, so it cannot be updated. Fit it anew.")
    return ClassStatistics.from_dict(fitted.updating)


def with_room_for(data: Rows, last: Fitted) -> Fitted:
    """Widen the last fit to any further columns that these rows have. Warn of one that it cannot take."""
    statistics = statistics_of(last)
    model = last.model
    width = joint_width(data.schema, data.n_features, model.schema, model.n_features)
    if width > model.n_features and are_projections(last.maps) and all(step.takes_any_width for step in last.maps):
        maps = [replace(step, n_features=width) for step in last.maps]
        model = replace(model, n_features=width)
        last = replace(last, model=model, maps=maps, updating=statistics.widened(width, bool(maps)).to_dict())
    if dropped := alignment(data.schema, data.n_features, model.schema, model.n_features).dropped:
        warnings.warn(f"The model has no place for the column {dropped[0]!r}, or for its new values.", stacklevel=3)
    return last


def with_more_classes(data: Rows, known: Array, more: Array) -> tuple[Rows, Array]:
    """Relabel the rows among their classes, the ``known`` ones and ``more``. Also return the known ones' indices."""
    present = data.labelled.classes
    if any(names.dtype.kind == "U" for names in (known, present, more) if len(names)):
        known, present, more = (names.astype(str) for names in (known, present, more))
    classes = np.unique(np.concatenate([names for names in (known, present, more) if len(names)]))
    labels = Classes.among(data.labelled, classes, np.searchsorted(classes, present))
    return replace(data, labels=labels), np.searchsorted(classes, known)
