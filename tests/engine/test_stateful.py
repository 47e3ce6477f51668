"""Shards: who visits what, how often a store is read, and what reaches the driver."""

import os
import pickle
from itertools import chain
from operator import add

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpdask import LogisticRegression, SamplingSVC, ingest
from rpdask.datasets.inputs import as_rows
from rpdask.engine import buffers, persist, stateful
from rpdask.engine.stateful import ShardPass, Shards, assign_groups, group_partitions, spread_partitions
from rpdask.native.matrices import size_of
from rpdask.runtime import graph
from rpdask.solvers.linear.working_set import smooth_newton
from tests.samples import blobs, svm_objective, texts


@given(
    n_partitions=st.integers(1, 200),
    n_shards=st.integers(1, 20),
    group_size=st.integers(1, 30),
    shared_memory=st.booleans(),
)
def test_every_partition_is_assigned_once_and_the_shards_are_even(n_partitions, n_shards, group_size, shared_memory):
    groups = group_partitions(spread_partitions(n_partitions, n_shards, seed=0), group_size)
    for epoch in range(2):
        assignment = assign_groups(groups, n_shards, shared_memory, epoch, seed=0)
        by_shard = [[index for group in shard for index in groups[group].partitions] for shard in assignment]
        assert sorted(chain(*by_shard)) == list(range(n_partitions))
        assert np.ptp(list(map(len, by_shard))) <= (group_size if shared_memory else 1)


def test_between_workers_a_third_of_the_partitions_change_shards():
    groups = group_partitions(spread_partitions(96, 4, seed=0), 100)
    assert sum(len(group.partitions) for group in groups if len(set(group.shards)) == 2) == 32


def test_first_blocks_of_partitions_share_buffers_with_second_blocks_of_others():
    streams = [iter([buffers._Loaded((partition, block), None, 1) for block in range(2)]) for partition in range(40)]
    order = [loaded.block for loaded in buffers._interleaved(streams, 4, np.uint64(0))]
    assert sorted(order) == [(partition, block) for partition in range(40) for block in range(2)]
    assert sum(len({block for _, block in order[first : first + 4]}) == 2 for first in range(0, 80, 4)) > 10


def test_each_pass_takes_the_partitions_in_another_order():
    def last_of(key):
        streams = [iter([buffers._Loaded(partition, None, 1)]) for partition in range(40)]
        return [loaded.block for loaded in buffers._interleaved(streams, 2, np.uint64(key))][-1]

    assert len({last_of(key) for key in range(20)}) > 10


class Accumulate(ShardPass):
    """It adds each row's first value to the row's state, and an entry to each block's cache."""

    name = "accumulate"

    def begin(self, shard, *_):
        return []

    def visit(self, work, blocks):
        for block, _, state, cache in blocks:
            state["total"] = state.get("total", 0) + block.X[:, 0]
            cache.append(np.ones(1000))
            work.append((state["total"].sum(), len(cache), os.getpid()))


def test_state_lasts_from_pass_to_pass_until_it_is_forgotten(small_partitions):
    X = np.arange(3000.0).reshape(1000, 3)
    shards = Shards(as_rows(X), 8, seed=0, exchanged=["total"])

    def total():
        return sum(of_block for of_block, _, _ in shards.run(Accumulate(), add))

    once = X[:, 0].sum()
    assert [total(), total(), total()] == [once, 2 * once, 3 * once]
    shards.forget()
    assert total() == once


def test_caches_stay_with_their_workers(small_partitions, on_cluster):
    with on_cluster():
        shards = Shards(as_rows(np.arange(3000.0).reshape(1000, 3)), 8, seed=0)
        first, _, last = (shards.run(Accumulate(), add) for _ in range(3))
        assert not shards.caches_here()
        fetched = [slot for state in shards._states.nodes for slots in state.result().values() for slot in slots]
    assert not any(slot.cache for slot in fetched), "a cache travelled"
    assert {n_entries for _, n_entries, _ in first} == {1}
    assert {n_entries for _, n_entries, _ in last} == {3}
    assert len({process for _, _, process in first}) == 2


def test_the_records_of_old_passes_are_dropped_and_the_state_is_kept(small_partitions, on_cluster, monkeypatch):
    monkeypatch.setattr(stateful, "_PASSES_ON_RECORD", 3)
    X = np.arange(3000.0).reshape(1000, 3)
    with on_cluster():
        shards = Shards(as_rows(X), 8, seed=0)
        for _ in range(14):
            last = shards.run(Accumulate(), add)
        keys = graph.active_client().run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
    assert sum(of_block for of_block, _, _ in last) == 14 * X[:, 0].sum()
    assert {n_entries for _, n_entries, _ in last} == {14}, "the state travelled"
    assert len({key[0] for key in keys if key[0].startswith("accumulate")}) <= 3


@pytest.fixture
def rows_read(rows_read, monkeypatch):
    """With no room to keep the store in memory."""
    monkeypatch.setattr(persist, "room", lambda: 0)
    return rows_read


@pytest.mark.slow
def test_a_round_reads_a_store_at_most_once(tmp_path, small_partitions, rows_read, monkeypatch):
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
    monkeypatch.setattr(stateful, "room", lambda: 0)
    model = LogisticRegression(random_state=0).fit(ingest(blobs(3000, 20, 3), tmp_path / "store"))
    assert len(model.history_) * 3000 < sum(rows_read) <= (len(model.history_) + 3) * 3000  # a profile and the end


@pytest.mark.slow
def test_rounds_read_nothing_once_the_active_rows_fit(tmp_path, small_partitions, rows_read, monkeypatch):
    X, y = blobs(6000, 20, separation=4)
    monkeypatch.setattr(stateful, "room", lambda: X.nbytes)
    monkeypatch.setattr(persist, "spare_memory", lambda: 0)  # for a sample
    model = SamplingSVC(working_set_size=8, random_state=0).fit(ingest(X, tmp_path / "store", y=y))
    assert sum(rows_read) < 6000 * len(model.history_) / 2
    exact = SamplingSVC().fit(X, y)
    objectives = [svm_objective(svm.coef_[0], svm.intercept_[0], X, 2 * y - 1, 1) for svm in (model, exact)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-4)


def test_what_the_driver_sends_and_gets_in_a_round_does_not_grow_with_the_rows(
    on_cluster, tmp_path, small_partitions, monkeypatch, no_baseline_check
):
    sizes = []
    run_graph = graph.run_graph
    scatter = graph.scatter

    def watched_run(*arguments):
        results, held = run_graph(*arguments)
        sizes.append(len(pickle.dumps(results)) * (arguments[5] != "profile"))
        return results, held

    def watched_scatter(client, value, *where):
        sizes.append(len(pickle.dumps(value)))
        return scatter(client, value, *where)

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


@pytest.mark.slow
def test_readings_fall_gently_with_more_room_for_rows_too_wide_to_sample(
    tmp_path, small_chunks, rows_read, monkeypatch
):
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
    monkeypatch.setattr(persist, "task_working_set_memory", lambda: 0)
    monkeypatch.setattr(persist, "spare_memory", lambda: 4 * size_of(X))
    X, y = texts(8000, 1000)
    store = ingest(X, tmp_path / "store", y=y)
    readings = []
    for share in 0, 0.5, 0.9:
        monkeypatch.setattr(persist, "room", lambda share=share: share * size_of(X))
        rows_read.clear()
        n_passes = len(LogisticRegression(random_state=0).fit(store).history_) + 2
        readings.append(sum(rows_read) / len(y) / n_passes)
    assert readings[0] >= 1
    assert 0.4 < readings[1] < 0.7
    assert readings[2] < 0.35
