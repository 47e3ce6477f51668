"""A reduction's sizes shape the blocks, and change nothing in the result."""

from operator import add

import numpy as np
import pytest

from rpdask.datasets.inputs import as_rows
from rpdask.engine.passes import Reduction
from rpdask.native.matrices import BLOCK_BYTES

X = np.arange(3000.0).reshape(1000, 3)


def place_of(block):
    assert (block.X[0] == X[block.start]).all()
    return [(block.start, len(block.X))]


@pytest.mark.parametrize("working_bytes", [0, BLOCK_BYTES // 16])
@pytest.mark.parametrize("summary_bytes", [0, 2 * BLOCK_BYTES])
def test_every_row_is_seen_once_and_in_order_within_the_size_of_a_block(working_bytes, summary_bytes, small_spans):
    starts, heights = np.array(Reduction("places", place_of, add, working_bytes, summary_bytes).over(as_rows(X))).T
    assert [*starts, len(X)] == [0, *np.cumsum(heights)]
    assert heights.max() * working_bytes <= BLOCK_BYTES
    assert (len(starts) == 1) == (summary_bytes > 0 and working_bytes == 0)


def accumulate(block):
    block.state[:, 0] += block.X[:, 0]
    return block.state.sum()


def test_state_lasts_from_pass_to_pass_until_it_is_lost(small_spans):
    total = Reduction("total", accumulate, add)
    state, once = total.new_state(as_rows(X), 1), X[:, 0].sum()
    assert [total.with_state(state) for _ in range(3)] == [once, 2 * once, 3 * once]
    state.lose()
    assert total.with_state(state) == once
