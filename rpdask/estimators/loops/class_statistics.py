"""The discriminant's pass: class statistics under every projection at once."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.data.matrices import BLOCK_BYTES, stack_rows
from rpdask.engine.blocks import Block
from rpdask.engine.passes import run_pass
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream, uniforms
from rpdask.solvers.columns import ColumnMoments, column_moments, merge_column_moments
from rpdask.solvers.moments import Moments, merge_moments, moments_of

MAX_WIDTH, MAX_COVARIANCE_ENTRIES = 16_384, 2**28
_SAMPLED_ROWS, _FEWEST_SAMPLED = 2000, 200


class Statistics(NamedTuple):
    moments: list[Moments]
    columns: ColumnMoments | None
    """Of the rows before any projection."""
    sample: Matrix
    sample_y: Array


class _Request(NamedTuple):
    maps: list[Step]
    n_classes: int
    product_type: Any
    with_columns: bool
    sampled_share: float


def _summarise(block: Block, request: _Request) -> Statistics:
    X, y = block.X, block.y
    moments = [moments_of(step(X), y, request.n_classes, request.product_type) for step in request.maps]
    if not all(np.isfinite(own.fourth) and np.isfinite(own.scatter.trace()) for own in moments):
        raise InputError(f"Values from row {block.start} on are too large to square. Scale them down.")
    sampled = np.flatnonzero(
        uniforms(stream(0, "calibration"), block.start + np.arange(len(y))) < request.sampled_share
    )
    return Statistics(
        moments, column_moments(X, y, request.n_classes) if request.with_columns else None, X[sampled], y[sampled]
    )


def _merge(a: Statistics, b: Statistics) -> Statistics:
    return Statistics(
        list(map(merge_moments, a.moments, b.moments)),
        a.columns and b.columns and merge_column_moments(a.columns, b.columns),
        stack_rows([a.sample, b.sample]),
        np.append(a.sample_y, b.sample_y),
    )


def class_statistics(
    data: Rows, maps: list[Step], product_type: Any, with_columns: bool = False, with_sample: bool = False
) -> Statistics:
    """``maps`` give dense rows of one width."""
    width = maps[0].width
    if width > MAX_WIDTH or len(maps) * width**2 > MAX_COVARIANCE_ENTRIES:
        raise InputError(
            f"{len(maps)} covariance matrices of {width:,} dimensions are too large: the limit is one of "
            f"{MAX_WIDTH:,}. Project to fewer (n_components, or --k), and refine instead."
        )
    sampled = min(_SAMPLED_ROWS, max(_FEWEST_SAMPLED, BLOCK_BYTES / (data.row_bytes if data.features.row_bytes else 1)))
    request = _Request(
        maps, len(data.labelled.classes), product_type, with_columns, with_sample * sampled / data.n_rows
    )
    data = replace(data, working_bytes=width * data.dtype.itemsize, summary_bytes=8 * len(maps) * width**2)
    return run_pass(data, _summarise, _merge, request, name="class-stats")
