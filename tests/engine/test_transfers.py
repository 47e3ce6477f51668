"""Parcels lose nothing, and trees keep both the order of a merge and each link's load."""

import pickle
from collections import Counter
from operator import add

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from rpdask.engine import transfers
from rpdask.engine.transfers import Parcel, handed_on, merged_across, merged_in_place, opened
from rpdask.runtime.graph import TaskGraph, run_numbers


@given(
    dtype=st.sampled_from(["f4", "f8", "i2", "u1", "?", "c16", "M8[s]", "U3"]),
    n_rows=st.integers(0, 3000),
    density=st.sampled_from([0, 0.01, 0.5, 1]),
    order=st.sampled_from("CF"),
)
def test_a_parcel_gives_back_every_bit(dtype, n_rows, density, order):
    rng = np.random.default_rng(n_rows)
    values = (rng.normal(0, 50, (n_rows, 3)) * (rng.random((n_rows, 3)) < density)).astype(np.int64)
    values = np.array(values.astype(dtype), order=order)
    values.flags.writeable = False
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfers, "_LEAST_PACKED_BYTES", 64)
        patch.setattr(transfers, "_ITEMS_AT_ONCE", 1001)
        found = pickle.loads(pickle.dumps(Parcel({"all": values, "some": values[::2]}))).open()
    assert found["all"].dtype == values.dtype
    assert found["all"].tobytes() == values.tobytes()
    assert found["some"].tobytes() == values[::2].tobytes()


@given(heights=st.lists(st.integers(0, 700), min_size=1, max_size=4), dtype=st.sampled_from(["f4", "f8"]))
def test_packed_arrays_come_back_as_one(heights, dtype):
    parts = [np.random.default_rng(height).poisson(1, (3, height)).astype(dtype).T for height in heights]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfers, "_ITEMS_AT_ONCE", 1001)
        found = transfers.unpacked([transfers.PackedArray(part) for part in parts])
    np.testing.assert_array_equal(found, np.concatenate(parts), strict=True)


def test_a_parcel_keeps_special_numbers_and_sparse_matrices():
    values = np.tile([np.nan, -0.0, np.inf, 5e-324, 0], 10_000)
    X = sp.random_array((3000, 500), density=0.05, format="csr", rng=0)
    found, found_X = Parcel((values, X)).open()
    assert found.tobytes() == values.tobytes()
    assert (found_X != X).nnz == 0


def test_zeros_and_rounded_numbers_take_little_room():
    rng = np.random.default_rng(0)
    values = np.rint(rng.normal(0, 8, 10**6)) / 64 * (rng.random(10**6) < 0.2) + 0.0
    assert len(pickle.dumps(Parcel(values))) < 0.4 * len(values)


def loads(tasks):
    """The results that each worker sends or receives."""
    placed = tasks._workers
    edges = [(placed.get(needed), placed[key]) for key in placed for needed in tasks.graph[key].dependencies]
    return Counter(worker for edge in edges if edge[0] != edge[1] for worker in edge)


@pytest.mark.parametrize("n_workers", [1, 2, 3, 8, 100])
def test_merging_across_workers_keeps_the_order_and_loads_no_link_with_more_than_three(n_workers):
    tasks = TaskGraph("make")
    results = {f"w{number}": tasks.add("make", list, (number,), worker=f"w{number}") for number in range(n_workers)}
    _, root = merged_across(tasks, add, results)
    assert opened(*tasks.compute([root])) == list(range(n_workers))
    assert max(loads(tasks).values(), default=0) <= 3


@pytest.mark.parametrize("n_workers", [2, 8, 64])
def test_merging_in_place_gives_the_plain_trees_result_and_loads_links_evenly(n_workers):
    tasks = TaskGraph("make")
    workers = [f"w{number * n_workers // 256}" for number in range(256)]
    leaves = tasks.map(str, [(number,) for number in range(256)], workers)
    nested = "({} {})".format
    placed, plain = tasks.compute([merged_in_place(tasks, nested, leaves, workers, 2), tasks.tree(nested, leaves, 2)])
    assert opened(placed) == plain
    assert max(loads(tasks).values()) <= np.log2(n_workers) + 1


@pytest.mark.parametrize("n_workers", [2, 4, 16])
@pytest.mark.parametrize("n_results", [21, 37, 100])
def test_equal_runs_send_one_result_for_each_further_worker(n_workers, n_results):
    tasks = TaskGraph("make")
    workers = [f"w{run}" for run in run_numbers(n_results, n_workers)]
    leaves = tasks.map(list, [([number],) for number in range(n_results)], workers)
    assert opened(*tasks.compute([merged_in_place(tasks, add, leaves, workers, 2)])) == list(range(n_results))
    assert loads(tasks).total() == 2 * (n_workers - 1)
    assert np.ptp(list(Counter(workers).values())) <= 1


def test_handing_on_reaches_all_workers_and_loads_no_link_with_more_than_four():
    tasks = TaskGraph("make")
    workers = [f"w{number}" for number in range(100)]
    copies = handed_on(tasks, [tasks.add("make", str, 7, worker="owner")], workers)
    assert tasks.compute([copies[worker] for worker in workers]) == [["7"]] * 100
    assert max(loads(tasks).values()) <= 4
