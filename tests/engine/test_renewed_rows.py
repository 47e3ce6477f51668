"""Rows that are fetched or sent again are the right ones, whatever is held of earlier rounds."""

import numpy as np
import pytest
import scipy.sparse as sp

from rpdask.datasets.inputs import as_rows
from rpdask.engine import renewed_rows
from rpdask.engine.renewed_rows import FetchedRows, SentRows
from rpdask.runtime.graph import TaskGraph, thread_workers


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("most_held", [1, 45, 100])
def test_each_round_gets_its_own_rows(form, most_held, on_cluster, monkeypatch):
    monkeypatch.setattr(renewed_rows, "max_rows_to_sample", lambda _: most_held)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = rng.integers(0, 2, 100)
    data = as_rows(form(X), y)
    rounds = [np.sort(rng.choice(100, size, replace=False)) for size in (20, 30, 1, 60)]
    with on_cluster():
        fetched = FetchedRows(data)
        sent = SentRows(data)
        for rows in [*rounds, rounds[-1][::2]]:
            taken = fetched.take(rows)
            assert np.array_equal(taken.y, y[rows])
            tasks = TaskGraph("use")
            copies = sent.renewed(rows, taken.X).on(tasks, thread_workers())
            for copy in tasks.compute([tasks.add("use", sp.csr_array, node) for node in copies.values()]):
                assert np.array_equal(copy.toarray(), X[rows])
