"""Rows that do not fit in memory are solved on samples, and checked in a few readings."""

from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from rpdask import InputError, LogisticRegression, SamplingSVC, ingest
from rpdask.engine import persist, stateful
from rpdask.engine.stateful import Lost, Shards
from rpdask.runtime import memory
from rpdask.runtime.spill import scratch_parent, scratch_room
from rpdask.solvers.linear import sampling
from rpdask.solvers.linear.losses import Hinge, Logistic, Softmax
from rpdask.solvers.linear.working_set import smooth_newton
from rpdask.store import writer
from tests.samples import blobs, svm_objective, tagged

N_ROWS = 20_000
KINDS = [LogisticRegression, SamplingSVC]


@pytest.fixture(autouse=True)
def little_memory(monkeypatch, small_partitions):
    """Room for about a quarter of the rows with their state, and no solving of them all in one task."""
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
    monkeypatch.setattr(writer, "CHUNK_BYTES", 2**18)  # each small span reads its whole chunk
    monkeypatch.setattr(persist, "spare_memory", lambda: 4e6)
    monkeypatch.setattr(persist, "task_working_set_memory", lambda: int(persist.spare_memory() / 16))


def objectives(model, X, y, weights=1):
    """For each problem."""
    scores = X @ model.coef_.T + model.intercept_
    penalties = np.square(model.coef_).sum(axis=1) / 2
    costs = model.C * weights * np.ones(len(y))
    if scores.shape[1] > 1 and y.ndim == 1 and not isinstance(model, SamplingSVC):
        return penalties.sum() + costs @ (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])
    is_positive = y if y.ndim == 2 else y[:, None] == model.classes_[-scores.shape[1] :]
    margins = np.where(is_positive, scores, -scores)
    return penalties + costs @ (
        np.maximum(0, 1 - margins) if isinstance(model, SamplingSVC) else np.logaddexp(0, -margins)
    )


def in_memory(model, X, y, weights=None):
    """The optimum: scikit-learn's, or that of the solver for rows in memory, which is tested against LIBSVM."""
    if isinstance(model, LogisticRegression) and y.ndim == 1:
        peer = linear_model.LogisticRegression(C=model.C, solver="newton-cholesky", tol=1e-10)
        centre = 0 if sp.issparse(X) else X.mean(axis=0)
        peer.fit(X - centre, y, weights)
        peer.intercept_ -= (peer.coef_ * centre).sum(axis=1)
        return peer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(persist, "spare_memory", lambda: 1e10)
        return type(model)(model.C, tol=1e-6).fit(X, y, weights)


def solvers_of(model):
    return {record["solver"] for record in model.history_}


def awkward(form):
    X, y = blobs(N_ROWS, 30, 2 if form in ("two classes", "sparse") else 4, separation=2)
    weights = np.random.default_rng(0).gamma(1, size=N_ROWS) if form == "weighted" else None
    if form == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    if form == "sparse":
        X = sp.csr_array(X * (np.abs(X) > 0.5))
    if form == "tags":
        X, y = tagged(N_ROWS, 30, 3)
    if form == "far from zero":
        X = X * np.geomspace(0.1, 10, 30) + 1000
    return X, y, weights


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["two classes", "sorted", "weighted", "sparse", "tags", "far from zero"])
@pytest.mark.every(5)
def test_a_few_readings_reach_the_optimum(kind, form, tmp_path, rows_read):
    X, y, weights = awkward(form)
    store = ingest(X, tmp_path / "store")
    model = kind(random_state=0).fit(store.X, y, weights)
    assert solvers_of(model) == {"sampled_admm"}
    assert len(model.history_) <= 8
    assert sum(rows_read) < (len(model.history_) + 2.5) * N_ROWS  # with the profile and the first sample
    least = objectives(in_memory(model, X, y, weights), X, y, 1 if weights is None else weights)
    found = objectives(model, X, y, 1 if weights is None else weights)
    assert np.all(1 - least / found <= model.duality_gap_ + 1e-9)
    assert model.converged_


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_rounds", [1, 2, 3])
@pytest.mark.slow
def test_the_gap_is_a_true_bound_however_coarsely_the_rows_are_held(kind, n_rounds, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_LARGEST_CODE", 2)
    X, y, _ = awkward("plain")
    with pytest.warns(ConvergenceWarning):
        model = kind(max_rounds=n_rounds, tol=1e-9, random_state=0).fit(ingest(X, tmp_path / "store", y=y))
    excess = np.max(1 - objectives(in_memory(model, X, y), X, y) / objectives(model, X, y))
    assert 0 < excess <= model.duality_gap_
    assert model.duality_gap_ < 1 or n_rounds < 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_workers_reach_it_too_and_start_again_if_a_sample_is_lost(kind, tmp_path, on_cluster, monkeypatch):
    X, y, _ = awkward("plain")
    run = Shards.run
    names = []

    def losing_once(shards, job, *arguments, **options):
        names.append(job.name)
        if job.name == "release" and names.count("release") == 2:
            shards.forget()
            raise Lost
        return run(shards, job, *arguments, **options)

    monkeypatch.setattr(Shards, "run", losing_once)
    store = ingest(X, tmp_path / "store", y=y, compression="none")
    with on_cluster():
        model = kind(random_state=0).fit(store)
    assert solvers_of(model) == {"sampled_admm"}
    np.testing.assert_allclose(objectives(model, X, y), objectives(in_memory(model, X, y), X, y), rtol=1e-4)


def test_a_round_that_kills_its_workers_every_time_ends_the_fit(tmp_path, monkeypatch):
    def dying(*_):
        raise Lost

    monkeypatch.setattr(sampling.SampleRound, "visit_samples", dying)
    with pytest.raises(MemoryError, match="kept dying"):
        LogisticRegression().fit(ingest(awkward("plain")[:2], tmp_path / "store"))


def test_rows_that_fit_in_8_bits_are_read_to_hold_them_and_to_prove_the_gap(tmp_path, rows_read, monkeypatch):
    X, y = blobs(6000, 400, 3)
    monkeypatch.setattr(persist, "spare_memory", lambda: X.nbytes / 2)
    model = LogisticRegression(0.01, random_state=0).fit(ingest(X, tmp_path / "store", y=y))
    assert model.converged_
    assert sum(rows_read) <= 4 * len(y)  # with one for the step sizes, since the store has few partitions


def test_a_warm_start_at_the_optimum_takes_one_sample(tmp_path):
    store = ingest(awkward("plain")[:2], tmp_path / "store")
    model = LogisticRegression(warm_start=True, tol=1e-6, random_state=0).fit(store)
    assert len(model.history_) > 2
    assert len(model.set_params(tol=1e-4).fit(store).history_) == 1


@pytest.mark.filterwarnings("ignore:Even on its training rows")
@pytest.mark.slow
def test_an_optimum_that_is_a_constant_is_left_to_admm_and_still_ranks(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 30))
    y = rng.logistic(size=N_ROWS) < 0.7 * X[:, 0] - 3
    model = SamplingSVC(random_state=0).fit(ingest(X, tmp_path / "store", y=y))
    assert "admm" in solvers_of(model)
    assert model.converged_
    assert svm_objective(model.coef_[0], model.intercept_[0], X, 2 * y - 1, 1) == pytest.approx(2 * y.sum(), rel=1e-4)
    assert roc_auc_score(y, model.decision_function(X)) > roc_auc_score(y, X[:, 0]) - 0.01


@pytest.mark.filterwarnings("ignore:Even on its training rows")
@pytest.mark.parametrize("kind", [pytest.param(LogisticRegression, marks=pytest.mark.slow), SamplingSVC])
def test_a_class_that_the_first_sample_misses_is_learnt(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(stateful, "_FEWEST_SPREAD_PARTITIONS", 2)
    X, y = blobs(N_ROWS, 30, 2, separation=2)
    y[-3:] = 2
    X[-3:] += 2
    model = kind(random_state=0).fit(ingest(X, tmp_path / "store", y=y, compression="none"))
    np.testing.assert_allclose(objectives(model, X, y), objectives(in_memory(model, X, y), X, y), rtol=1e-4)


@pytest.mark.parametrize("spare", [0, 4e6])
def test_a_huge_value_is_refused_though_the_profile_skips_its_row(spare, tmp_path, monkeypatch):
    monkeypatch.setattr(stateful, "_FEWEST_SPREAD_PARTITIONS", 2)
    monkeypatch.setattr(persist, "spare_memory", lambda: spare)
    X, y, _ = awkward("plain")
    X[-1, 0] = 1e200
    with pytest.raises(InputError, match="too large to square"):
        LogisticRegression(random_state=0).fit(ingest(X, tmp_path / "store", y=y))


def test_separable_rows_are_left_to_working_sets_after_one_sample(tmp_path):
    X, y = blobs(N_ROWS, 30, separation=12)
    model = SamplingSVC(random_state=0).fit(ingest(X, tmp_path / "store", y=y))
    assert [record["solver"] for record in model.history_].count("sampled_admm") == 1
    assert objectives(model, X, y) == pytest.approx(objectives(in_memory(model, X, y), X, y), rel=1e-4)


def test_the_svm_is_libsvms(tmp_path, monkeypatch):
    X, y = blobs(13_000, 6, separation=3)
    monkeypatch.setattr(persist, "spare_memory", lambda: 1e6)
    model = SamplingSVC(0.1, random_state=0).fit(ingest(X, tmp_path / "store", y=y))
    assert solvers_of(model) == {"sampled_admm"}
    ours, theirs = (
        svm_objective(svm.coef_[0], svm.intercept_[0], X, 2 * y - 1, 0.1)
        for svm in (model, SVC(kernel="linear", C=0.1).fit(X, y))
    )
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_a_dask_array_is_not_computed_for_rounds_on_a_sample():
    X, y, _ = awkward("plain")
    computed = []
    rows = da.from_array(X, chunks=(2000, -1)).map_blocks(
        lambda block: computed.append(len(block)) or block, meta=X[:0]
    )
    model = LogisticRegression(random_state=0).fit(rows, y)
    assert len(model.history_) * N_ROWS < sum(computed) <= (len(model.history_) + 2) * N_ROWS


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=50), st.floats(0.001, 1))
def test_chances_fill_the_room_and_keep_the_order(sensitivities, share):
    chances = sampling.chances_for(np.sort(sensitivities), share)
    assert chances.mean() == pytest.approx(share)
    assert (np.diff(chances) >= 0).all()
    assert 0 < chances[0] <= chances[-1] <= 1


@pytest.mark.parametrize("loss", [Hinge(np.arange(3)), Logistic(np.arange(3)), Softmax(np.arange(3))], ids=type)
def test_clipping_makes_multipliers_feasible_and_leaves_feasible_ones(loss):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=(200, 1))
    costs = rng.gamma(2, size=(200, 3 // loss.columns_per_problem))
    feasible = loss.expected_multipliers(rng.normal(size=(200, 3)), y, costs, np.ones(costs.shape[1]))
    np.testing.assert_allclose(loss.clipped(feasible, y, costs), feasible)
    shares = loss.clipped(3 * rng.normal(size=(200, 3)), y, costs) / costs
    sizes = np.where(y == np.arange(3), shares, -shares)
    assert 0 <= sizes.min() < sizes.max() <= 1 + 1e-15
    assert loss.columns_per_problem == 1 or np.allclose(shares.sum(axis=1), 0)


@pytest.mark.parametrize(("most_spilled", "is_copied"), [("1GB", True), ("1MB", False)])
def test_rows_at_a_url_cross_the_network_once_if_the_disk_has_room(most_spilled, is_copied, rows_read, monkeypatch):
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: [])  # the tests' own folder may lie in memory
    X, y, _ = awkward("two classes")
    store = ingest(X, "memory://distant", y=y, overwrite=True)
    with dask.config.set({"distributed.worker.memory.max-spill": most_spilled}):
        model = LogisticRegression(random_state=0).fit(store)
    assert (sum(rows_read) == N_ROWS) == is_copied
    assert 1 - objectives(in_memory(model, X, y), X, y) / objectives(model, X, y) <= 1e-4


def test_scratch_space_that_is_memory_takes_no_copy(monkeypatch):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)
    assert scratch_room() > 0
    mounts.append(SimpleNamespace(mountpoint=str(scratch_parent().resolve()), fstype="tmpfs"))
    assert scratch_room() == 0


@pytest.mark.parametrize(("loaded", "room"), [(200e6, 2 * 400e6 / 3), (350e6, 2 * 50e6), (450e6, 0)])
def test_workers_that_have_loaded_more_hold_smaller_samples(loaded, room, on_cluster, monkeypatch):
    """Of 700 MB, Dask spills from 490 on. What it manages does not count, since a new sample takes its place."""
    ask = memory.ask

    def as_if_loaded(*arguments, **options):
        answer = ask(*arguments, **options)
        for worker in answer["workers"].values():
            assert worker["metrics"].keys() >= {"memory", "managed_bytes"}
            worker.update(memory_limit=700e6, metrics={"memory": loaded + 30e6, "managed_bytes": 30e6})
        return answer

    monkeypatch.setattr(memory, "ask", as_if_loaded)
    monkeypatch.setattr(persist, "spare_memory", memory.spare_memory)
    with on_cluster():
        assert persist.room_for_samples(0) == pytest.approx(room)
