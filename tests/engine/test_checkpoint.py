"""Fits that are stopped, or run out of time or memory."""

import itertools
from pathlib import Path

import dask
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from rpdask import SamplingSVC, load
from rpdask.cli import display
from rpdask.engine import stateful
from rpdask.runtime.spill import Spilled
from rpdask.solvers import rounds
from rpdask.solvers.kernel_svm import smo
from rpdask.solvers.linear import driver as linear_svm
from rpdask.solvers.linear.working_set import solve
from rpdask.store.manifest import FORMAT_VERSIONS
from tests.samples import blobs, svm_objective, texts

pytestmark = pytest.mark.nothing_chosen

FITS = {
    "tall": (lambda: blobs(30_000, 5, 3), ""),
    "logistic": (lambda: blobs(30_000, 100, 3), "--method logistic --tol 1e-8"),
    "refined": (lambda: blobs(30_000, 12), "--k 4 --refine 20"),
    "kernel": (lambda: blobs(3000, 5, 3), "--kernel rbf"),
    "fld": (lambda: blobs(500, 40, 3), "--method fld --k 4 --refine 6"),
}


@pytest.fixture
def notes(monkeypatch):
    """What is reported. If it holds a "stop", the second round is interrupted."""
    seen = []

    def note(_, text):
        seen.append(text)
        if text.startswith("round 2") and "stop" in seen:
            seen.clear()
            raise KeyboardInterrupt

    monkeypatch.setattr(display._LogLines, "note", note)
    monkeypatch.setattr("rpdask.engine.checkpoint._WORK_PER_SAVE", 0)
    return seen


def interrupt(rpdask, notes, name):
    (X, y), flags = FITS[name][0](), FITS[name][1]
    np.savez("big.npz", X=X, y=y)
    notes.append("stop")
    rpdask(f"fit big.npz model {flags}", status=130)
    assert not Path("model").exists()
    return X, y, flags


def resumed(notes):
    return any(text.startswith("resuming") for text in notes)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.every(2)
def test_an_interrupted_fit_resumes_to_the_same_model(rpdask, notes, name):
    X, _, flags = interrupt(rpdask, notes, name)
    rpdask(f"fit big.npz model {flags}")
    assert resumed(notes)
    assert name == "fld" or not any(text.startswith("round 1:") for text in notes)
    rpdask(f"fit big.npz whole {flags}")
    resumed_scores, scores = (load(own).decision_function(X) for own in ("model", "whole"))
    if name != "fld":  # row state is rebuilt, so the rounds go another way
        assert load("model").converged_
        np.testing.assert_allclose(resumed_scores, scores, atol=0.05)
    else:
        np.testing.assert_array_equal(resumed_scores, scores)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("change", ["settings", "data", "damage"])
def test_a_checkpoint_that_does_not_fit_is_not_used(rpdask, notes, change, recwarn):
    X, y, _ = interrupt(rpdask, notes, "tall")
    flags = "--C 2" if change == "settings" else ""
    if change == "data":
        np.savez("big.npz", X=X, y=y[::-1])
    if change == "damage":
        next(Path().glob(".model.checkpoint/*/0/values*/**/c.*")).write_bytes(b"")
    rpdask(f"fit big.npz model {flags}")
    assert not resumed(notes)
    rpdask(f"fit big.npz whole {flags}")
    np.testing.assert_array_equal(load("model").coef_, load("whole").coef_)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(("kernel", "make"), [("linear", blobs), ("linear", texts), ("rbf", blobs)])
@pytest.mark.every(2)
def test_max_time_ends_a_fit_in_time_with_a_useful_model(monkeypatch, kernel, make):
    """The clock advances by a second whenever it is read, which every step of a solver does."""
    clock, (X, y) = itertools.count(), make(3000)
    for module in rounds, linear_svm, solve, smo:
        monkeypatch.setattr(module, "monotonic", lambda: next(clock))
    with pytest.warns(ConvergenceWarning):
        model = SamplingSVC(100, kernel=kernel, tol=1e-12, max_time=25, working_set_size=1000, random_state=0).fit(X, y)
    assert model.history_[-1]["seconds"] <= 30
    assert (model.converged_, model.score(X, y) > 0.65) == (False, True)
    if kernel == "linear":
        assert svm_objective(model.coef_[0], model.intercept_[0], X, 2 * y - 1, 100) < 100 * len(y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_with_little_memory_threads_keep_multipliers_in_scratch(monkeypatch, tmp_path, small_partitions, kernel):
    (X, y), folders, spill = blobs(1500, 4, 3), set(), Spilled.__init__
    model = SamplingSVC(kernel=kernel, working_set_size=500, random_state=0)
    expected = model.fit(X, y).decision_function(X)
    monkeypatch.setattr(stateful, "task_memory", lambda: 1000)
    monkeypatch.setattr(Spilled, "__init__", lambda own, value: spill(own, value) or folders.add(own.file.parents[1]))
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        np.testing.assert_array_equal(model.fit(X, y).decision_function(X), expected)
    assert (folders, list(tmp_path.iterdir())) == ({tmp_path}, [])


def test_a_checkpoint_of_another_format_version_means_a_fresh_start(rpdask, notes, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(FORMAT_VERSIONS, "checkpoint", 1)
        interrupt(rpdask, notes, "tall")
    rpdask("fit big.npz model")
    assert (resumed(notes), load("model").converged_, list(Path().glob(".*"))) == (False, True, [])
