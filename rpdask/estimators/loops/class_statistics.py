"""The discriminant's pass."""

from dataclasses import replace
from typing import Any

from rpdask.engine.blocks import Block
from rpdask.engine.passes import run_pass
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.columns import Densify
from rpdask.solvers.moments import Moments, merge_moments, moments_of

MAX_WIDTH = 16_384


def _block_moments(block: Block, n_classes: int, product_type: Any) -> Moments:
    return moments_of(Densify(block.X.shape[1])(block.X), block.y, n_classes, product_type)


def class_statistics(data: Rows, product_type: Any) -> Moments:
    if data.n_features > MAX_WIDTH:
        raise InputError(
            f"A discriminant in {data.n_features:,} dimensions needs too large a covariance matrix. "
            f"Project to at most {MAX_WIDTH:,}: n_components, or --k."
        )
    data = replace(data, working_bytes=data.n_features * data.dtype.itemsize)
    return run_pass(data, _block_moments, merge_moments, len(data.labelled.classes), product_type, name="class-stats")
