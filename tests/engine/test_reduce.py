"""A reduction's sizes shape the blocks, and change nothing in the result."""

from operator import add
from types import SimpleNamespace
from weakref import WeakSet

import numpy as np
import pytest

from rpdask import ingest
from rpdask.datasets.inputs import as_rows
from rpdask.engine.partitions import Partition, Recipe
from rpdask.engine.reduce import Reduction, _fold
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.runtime.graph import thread_workers
from rpdask.transforms.projections.base import Precise
from rpdask.transforms.projections.sparse import KaneNelson

X = np.arange(3000.0).reshape(1000, 3)


def place_of(block):
    assert (block.X[0] == X[block.start]).all()
    return [(block.start, len(block.X))]


@pytest.mark.parametrize("working_bytes", [0, BLOCK_BYTES // 16])
@pytest.mark.parametrize("summary_bytes", [0, 2 * BLOCK_BYTES])
def test_every_row_is_seen_once_and_in_order_within_the_size_of_a_block(working_bytes, summary_bytes, small_partitions):
    starts, heights = np.array(Reduction("places", place_of, add, working_bytes, summary_bytes).over(as_rows(X))).T
    assert [*starts, len(X)] == [0, *np.cumsum(heights)]
    assert heights.max() * working_bytes <= BLOCK_BYTES
    assert (len(starts) == 1) == (summary_bytes > 0 and working_bytes == 0)


@pytest.mark.parametrize("heights", [[4, 4, 4], [4, 4, 3], [3, 5, 4], [5, 2, 2, 3], [8, 4]], ids=str)
@pytest.mark.parametrize("offset", [0, 1e6], ids=["float32", "one part in float64"])
def test_projected_blocks_are_joined_whatever_their_heights_and_types(heights, offset):
    rows = np.random.default_rng(0).normal(size=(sum(heights), 30)).astype(np.float32)
    parts = np.split(rows, np.cumsum(heights)[:-1])
    parts[1] += offset
    recipe = Recipe(30, rows.dtype, (Precise(projection := KaneNelson(0, 9, 30)),), False, most_rows=8)
    partition = Partition(recipe, 0, len(rows), SimpleNamespace(blocks=parts.__iter__), np.empty(0))
    blocks = [block.X for block in partition.blocks()]
    assert len(blocks) == 2
    np.testing.assert_allclose(np.vstack(blocks), rows.astype(float) @ projection.matrix().T, atol=1e-5, rtol=0)


def test_a_task_holds_one_summary_while_it_makes_the_next():
    class Summary:
        def __init__(self, *_):
            others.append(len(alive))
            alive.add(self)

    alive = WeakSet()
    others = []
    _fold(iter(range(4)), Reduction("count", Summary, Summary), ())
    assert others == [0, 1, 2, 1, 2, 1, 2]


def test_large_summaries_are_made_in_one_run_on_each_worker_and_merged_in_order(
    on_cluster, tmp_path, small_chunks, monkeypatch
):
    monkeypatch.setattr("rpdask.engine.reduce._WORTH_PLACING", 0)
    rows = as_rows(ingest(X, tmp_path / "store"))
    reduction = Reduction("places", place_of, add, summary_bytes=1)
    partitioning = SimpleNamespace(data=rows, partitions=[None] * 1000)
    assert reduction._choose_workers(partitioning) is None
    with on_cluster():
        first, second = sorted(thread_workers())
        assert reduction._choose_workers(partitioning) == [first] * 500 + [second] * 500
        assert Reduction("small", place_of, add)._choose_workers(partitioning) is None
        starts, heights = np.transpose(reduction.over(rows))
    assert len(starts) > 2
    assert np.cumsum([0, *heights]).tolist() == [*starts, len(X)]
