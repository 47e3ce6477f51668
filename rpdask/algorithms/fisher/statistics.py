"""The discriminant's pass: class statistics under every projection at once."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.taking import Taking, measured_row_bytes
from rpdask.errors import InputError
from rpdask.maps.columns import Densify
from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, stack_rows, too_large
from rpdask.native.random import stream, uniforms
from rpdask.summaries.columns import ColumnMoments, column_moments, merge_column_moments
from rpdask.summaries.moments import Moments, merge_moments, moments_of

MAX_WIDTH = 16_384  # a covariance of 2 GB
MAX_COVARIANCE_ENTRIES = MAX_WIDTH**2
# For calibrating: more rows change the fitted factor little, and wide ones are cut down to about a block.
_SAMPLED_ROWS, _FEWEST_SAMPLED = 2000, 200


class Statistics(NamedTuple):
    moments: list[Moments]
    columns: ColumnMoments | None
    """Of the rows before any projection."""
    sample: Matrix
    """Some rows, on which the scores are calibrated."""
    sample_y: Array
    tickets: Array
    """Each sampled row's uniform number. When more rows come, the sample keeps only those with the lowest."""

    def plain(self) -> dict[str, Any]:
        columns = self.columns and self.columns._asdict()
        return self._asdict() | {"moments": [own._asdict() for own in self.moments], "columns": columns}

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> "Statistics":
        columns = values["columns"] and ColumnMoments(**values["columns"])
        return cls(**values)._replace(moments=[Moments(**own) for own in values["moments"]], columns=columns)

    def for_classes(self, places: Array, n_classes: int) -> "Statistics":
        """With the classes at these places among more."""

        def spread(values: Array) -> Array:
            out = np.zeros((n_classes, *values.shape[1:]), values.dtype)
            out[places] = values
            return out

        moments = [own._replace(counts=spread(own.counts), means=spread(own.means)) for own in self.moments]
        return self._replace(moments=moments, sample_y=places[self.sample_y])

    def widened(self, width: int, projected: bool) -> "Statistics":
        """As if the rows had more columns, all zero."""
        sample = sp.csr_array(self.sample, copy=True)
        sample.resize(sample.shape[0], width)
        more = (0, 0 if projected else width - len(self.moments[0].scatter))
        moments = [
            Moments(counts, np.pad(means, ((0, 0), more)), np.pad(scatter, more), np.pad(third, more), fourth)
            for counts, means, scatter, third, fourth in self.moments
        ]
        return self._replace(moments=moments, sample=sample)


class _Request(NamedTuple):
    maps: list[Step]
    n_classes: int
    product_type: Any
    with_columns: bool
    sampled_share: float
    first_row: int


def _summarise(block: Block, request: _Request) -> Statistics:
    X, y = block.X, block.y
    with np.errstate(over="ignore", invalid="ignore"):
        moments = [moments_of(step(X), y, request.n_classes, request.product_type) for step in request.maps]
    if not all(np.isfinite(own.fourth) and np.isfinite(own.scatter.trace()) for own in moments):
        raise too_large(block.start)
    tickets = uniforms(stream(0, "calibration"), request.first_row + block.start + np.arange(len(y)))
    sampled = np.flatnonzero(tickets < request.sampled_share)
    columns = column_moments(X, y, request.n_classes) if request.with_columns else None
    return Statistics(moments, columns, X[sampled], y[sampled], tickets[sampled])


def _merge(a: Statistics, b: Statistics) -> Statistics:
    return Statistics(
        list(map(merge_moments, a.moments, b.moments)),
        a.columns and b.columns and merge_column_moments(a.columns, b.columns),
        stack_rows([own.sample for own in (a, b) if len(own.tickets)] or [a.sample]),
        np.append(a.sample_y, b.sample_y),
        np.append(a.tickets, b.tickets),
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
            f"{MAX_WIDTH:,}. Project to fewer (n_components, or --k), and refine instead."
        )
    first_row = earlier.moments[0].n_rows if earlier else 0
    share = _rows_to_sample(data) / (first_row + data.n_rows) if with_sample else 0.0
    if len(maps) == 1 and not (with_columns or with_sample):  # then the engine can join the projected blocks
        data, maps = data.map(*maps), [Densify(width)]
    request = _Request(maps, len(data.labelled.classes), product_type, with_columns, share, first_row)
    sizes = width * data.dtype.itemsize, 8 * len(maps) * width * (width + request.n_classes)
    found = Reduction("class-stats", _summarise, _merge, *sizes).over(data, request, beside=beside)
    if not earlier:
        return found
    stay = np.flatnonzero(earlier.tickets < share)
    thinned = Statistics(earlier.moments, None, earlier.sample[stay], earlier.sample_y[stay], earlier.tickets[stay])
    return _merge(thinned, found)
