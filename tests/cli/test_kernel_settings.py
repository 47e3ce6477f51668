"""The command finds a kernel's gamma and C, and takes cells for many rows."""

import json

import numpy as np
import pytest
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from rpdask import RandomFeatures, load
from rpdask.cli import fitting
from rpdask.estimators.kernel_tuning import KernelTuning
from tests.samples import checkerboard

X, y = checkerboard(4000)


def test_it_is_as_accurate_as_a_grid_and_its_flags_repeat_it(rpdask):
    np.savez("train.npz", X=X[:1200], y=y[:1200])
    flags = json.loads(rpdask("fit train.npz model --kernel rbf --json"))["flags"]
    assert "on 1,200 rows: accuracy" in rpdask.warnings
    grid = [SVC(C=C, gamma=gamma).fit(X[:1200], y[:1200]) for C in (1, 10) for gamma in (1 / 3, 1, 3, 10)]
    accuracies = [peer.score(X[1200:], y[1200:]) for peer in grid]
    assert load("model").score(X[1200:], y[1200:]) > max(accuracies) - 0.02 > accuracies[0]
    rpdask(f"fit train.npz again {flags}")
    assert "rows: accuracy" not in rpdask.warnings
    np.testing.assert_array_equal(load("again").predict(X), load("model").predict(X))


def test_held_out_rows_take_no_part_and_what_is_given_stays(rpdask, monkeypatch):
    np.savez("train.npz", X=X[:200], y=y[:200])
    run, sizes = KernelTuning.run, []
    monkeypatch.setattr(KernelTuning, "run", lambda tuning, data: sizes.append(data.n_rows) or run(tuning, data))
    facts = json.loads(rpdask("fit train.npz model --kernel rbf --gamma 2 --holdout 0.25 --json"))
    assert sizes == [200 - facts["holdout"]["n_rows"]]
    assert "--gamma 2 " in facts["flags"]


def test_folds_of_few_rows_judge_the_choice_too(rpdask):
    np.savez("train.npz", X=X[:100], y=y[:100])
    facts = json.loads(rpdask("fit train.npz model --method kfld --folds 2 --json"))
    assert len({trial["gamma"] for trial in facts["trials"]}) == 6


def test_many_rows_get_cells_unless_told(rpdask, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_EXACT_ROWS", 100)
    line = "fit rows.npz model --kernel rbf --C 1 --gamma 0.1 --json --overwrite"
    assert "--cells auto" in json.loads(rpdask(line))["flags"]
    assert "taking cells" in rpdask.warnings
    assert "cells" not in json.loads(rpdask(line + " --cells 1"))
    assert "its own SVM" in json.loads(rpdask(line + " --cells 3"))["cells"]


@pytest.mark.parametrize("method", ["svm", "logistic"])
def test_nystrom_features_come_near_the_exact_svm(method, rpdask):
    np.savez("train.npz", X=X[:2000], y=y[:2000])
    flags = "--random-features 400 --feature-kind nystrom --gamma 1 --C 30 --scale none --tol 0.01"
    rpdask(f"fit train.npz model --method {method} {flags}")
    exact = SVC(C=30, gamma=1).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
    assert load("model").score(X[2000:], y[2000:]) > exact - 0.05


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nystrom_features_approximate_the_kernel_as_well_as_scikit_learns(dtype):
    rows = X[:1000].astype(dtype)
    maps = RandomFeatures(200, gamma=0.3, kind="nystrom", random_state=0), Nystroem(gamma=0.3, n_components=200)
    features = [step.fit_transform(rows) for step in maps]
    ours, theirs = (np.linalg.norm(Z @ Z.T - rbf_kernel(rows, gamma=0.3)) for Z in features)
    assert ours < 1.2 * theirs
    assert features[0].dtype == dtype
