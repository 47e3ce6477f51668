"""Shards: who visits what, how often a store is read, and what reaches the driver."""

import pickle

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpdask import LogisticRegression, SamplingSVC, ingest
from rpdask.engine import buffers, persist, stateful
from rpdask.engine.stateful import deal, make_hands
from rpdask.runtime import graph
from rpdask.solvers.linear.working_set import newton
from tests.samples import blobs, svm_objective


@given(n_partitions=st.integers(1, 200), n_shards=st.integers(1, 20), most=st.integers(1, 30), freely=st.booleans())
def test_every_partition_is_dealt_once_and_the_shards_are_even(n_partitions, n_shards, most, freely):
    hands = make_hands(n_partitions, n_shards, most, 0)
    for turn in range(2):
        dealt = [
            [partition for hand in own for partition in hands[hand].partitions]
            for own in deal(hands, n_shards, freely, turn, 0)
        ]
        assert sorted(partition for own in dealt for partition in own) == list(range(n_partitions))
        assert np.ptp(list(map(len, dealt))) <= (most if freely else 1)


def test_between_workers_a_third_of_the_partitions_change_shards():
    hands = make_hands(96, 4, 100, 0)
    assert sum(len(hand.partitions) for hand in hands if len(set(hand.homes)) == 2) == 32


def test_first_blocks_of_partitions_sit_with_second_blocks_of_others():
    partitions = [iter([((partition, block), None, 1) for block in range(2)]) for partition in range(40)]
    order = [found[0] for found in buffers._mixed(partitions, 4, np.uint64(0))]
    assert sorted(order) == [(partition, block) for partition in range(40) for block in range(2)]
    assert sum(len({block for _, block in order[first : first + 4]}) == 2 for first in range(0, 80, 4)) > 10


@pytest.fixture
def rows_read(rows_read, monkeypatch):
    """With no room to keep the store in memory."""
    monkeypatch.setattr(persist, "room", lambda: 0)
    return rows_read


def test_a_round_reads_a_store_at_most_once(tmp_path, small_partitions, rows_read, monkeypatch):
    monkeypatch.setattr(newton, "_MOST_OPERATIONS", 0)
    monkeypatch.setattr(stateful, "room", lambda: 0)
    model = LogisticRegression(random_state=0).fit(ingest(blobs(3000, 20, 3), tmp_path / "store"))
    assert len(model.history_) * 3000 < sum(rows_read) <= (len(model.history_) + 3) * 3000  # a survey and the end


def test_rounds_read_nothing_once_the_awake_rows_fit(tmp_path, small_partitions, rows_read, monkeypatch):
    X, y = blobs(6000, 20, separation=4)
    monkeypatch.setattr(stateful, "room", lambda: X.nbytes)
    model = SamplingSVC(working_set_size=8, random_state=0).fit(ingest(X, tmp_path / "store", y=y))
    assert sum(rows_read) < 6000 * len(model.history_) / 2
    exact = SamplingSVC().fit(X, y)
    objectives = [svm_objective(own.coef_[0], own.intercept_[0], X, 2 * y - 1, 1) for own in (model, exact)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-4)


def test_what_the_driver_sends_and_gets_in_a_round_does_not_grow_with_the_rows(
    on_cluster, tmp_path, small_partitions, monkeypatch
):

    sizes, run_graph, scatter = [], graph.run_graph, graph.scatter

    def watched_run(*arguments):
        results, held = run_graph(*arguments)
        sizes.append(len(pickle.dumps(results)) * (arguments[5] != "survey"))
        return results, held

    def watched_scatter(client, value, direct):
        sizes.append(len(pickle.dumps(value)))
        return scatter(client, value, direct)

    store = ingest(blobs(40_000, 4), tmp_path / "store")
    monkeypatch.setattr(graph, "run_graph", watched_run)
    monkeypatch.setattr(graph, "scatter", watched_scatter)
    with on_cluster():
        model = SamplingSVC(random_state=0).fit(store)
    assert model.converged_
    assert max(sizes) < 5000


def test_the_same_threads_give_the_same_model_exactly(small_partitions):
    X, y = blobs(20_000, 10, 3)
    with dask.config.set(num_workers=3):
        first, second = (SamplingSVC(random_state=0).fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(first.coef_, second.coef_)
