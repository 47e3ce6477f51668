from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given

from rpdask.native.random import stream
from rpdask.stats.priority_sampling import merge_priority_samples, priority_sample_of
from tests.samples import chunkings

WEIGHTS = np.random.default_rng(0).exponential(size=(1, 200)) ** 2


@given(chunkings(200))
def test_the_sampled_rows_do_not_depend_on_the_split(chunks):
    edges = np.cumsum([0, *chunks])
    parts = [priority_sample_of(WEIGHTS[:, a:b], WEIGHTS[:, a:b], a, 20, stream(0)) for a, b in pairwise(edges)]
    np.testing.assert_array_equal(
        reduce(merge_priority_samples, parts).drawn(0),
        priority_sample_of(WEIGHTS, WEIGHTS, 0, 20, stream(0)).drawn(0),
    )


def test_copies_estimate_totals_without_bias():
    draws = [priority_sample_of(WEIGHTS, WEIGHTS, 0, 20, stream(seed)).drawn(0) for seed in range(500)]
    assert np.mean([values @ copies for _, values, copies in draws]) == pytest.approx(WEIGHTS.sum(), rel=0.03)
