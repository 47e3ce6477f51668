"""Holding out, tuning, updating, requiring and inspecting, from the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpdask import CompressiveFLD, KernelFLD, SamplingSVC, evaluate, load, open_dataset
from tests.samples import blobs

pytestmark = pytest.mark.nothing_chosen

X, Y = blobs(600, 12, 3)


@pytest.fixture(autouse=True)
def files(rpdask):
    frame = pd.DataFrame(X).add_prefix("x").assign(y=np.array(list("abc"))[Y], day=np.arange(600) // 60)
    frame.to_csv("all.csv", index=False)
    frame[Y < 2].to_csv("old.csv", index=False)
    frame[Y == 2].iloc[:, ::-1].to_csv("new.csv", index=False)
    rpdask("ingest all.csv store --label y --keep day")


@pytest.mark.parametrize(
    ("flags", "build", "metric"),
    [
        ("--C 0.0001,0.01,1 --k 2,8", lambda C, k: SamplingSVC(C, n_components=k), "accuracy"),
        ("--kernel rbf --C 1,0.1 --gamma 0.01,scale", lambda C, gamma: SamplingSVC(C, kernel="rbf", gamma=gamma), "f1"),
        ("--method fld --k 2,8 --shrinkage 0.9,auto", lambda k, **rest: CompressiveFLD(k, **rest), "log_loss"),
        ("--method kfld --k 20 --shrinkage 0.9,0.01", lambda **rest: KernelFLD(20, **rest), "roc_auc"),
    ],
)
def test_each_trial_is_a_fit_without_the_held_out_rows_and_the_best_is_refitted(rpdask, flags, build, metric):
    facts, data = json.loads(rpdask(f"fit store model {flags} --metric {metric} --json")), open_dataset("store")
    train, test = data.split(0.2, random_state=0)
    for trial in facts["trials"]:
        model = build(**{name: trial[name] for name in facts["best"]}).set_params(random_state=0)
        assert trial[metric] == pytest.approx(getattr(evaluate(model.fit(train), test), metric), abs=0.01)
    best = (min if metric == "log_loss" else max)(facts["trials"], key=lambda trial: trial[metric])
    assert facts["best"].items() <= best.items()
    refitted = build(**facts["best"]).set_params(random_state=0).fit(data)
    np.testing.assert_allclose(load("model").decision_function(data), refitted.decision_function(data), atol=0.02)


def test_holding_out_by_a_column_of_a_file(rpdask):
    printed = rpdask("fit all.csv model --label y --holdout 0.3 --holdout-by day --scale standard --C 0.1,1")
    assert ["held-out", "n_rows", "180"] in [line.split() for line in printed.splitlines()]
    assert load("model")[0].n_features_in_ == 12


def test_an_update_with_a_new_class_gives_the_model_of_one_fit(rpdask):
    rpdask("fit old.csv old --label y --drop day --method fld --k 5 --seed 3")
    rpdask("fit new.csv new --update old --k 5")
    np.testing.assert_allclose(load("new").coef_, CompressiveFLD(5, random_state=3).fit(X, Y).coef_)
    assert "cannot become 6" in rpdask("fit new.csv other --update old --k 6", status=2)
    assert "has none" in rpdask("fit new.csv other --update old --method svm", status=2)


def test_an_updated_svm_keeps_its_settings_but_for_those_given(rpdask):
    rpdask("fit store old --scale standard --balanced")
    rpdask("fit store new --update old --C 0.5")
    rpdask("fit store cold --scale standard --balanced --C 0.5")
    np.testing.assert_allclose(load("new")[-1].coef_, load("cold")[-1].coef_, atol=1e-3)


def test_requirements_set_the_exit_status(rpdask):
    rpdask("fit store model --probability")
    assert "true \\ predicted" in rpdask("evaluate model store --require accuracy>=50% --require log_loss<2")
    assert "recall[a]>0.99, but it is" in rpdask("evaluate model store --require recall[a]>0.99", status=3)
    rpdask("predict model store out.csv --probability")
    np.testing.assert_allclose(pd.read_csv("out.csv").filter(like="prob_"), load("model").predict_proba(X))


def test_info_names_the_strongest_features(rpdask):
    rpdask("fit store model")
    name = f"x{load('model').coef_[1].argmax()}"
    assert json.loads(rpdask("info model --json"))["top_features"]["b"][0][0] == name
    assert f"\nb  {name}, " in rpdask("info model")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit store new --C 1,,2", "numbers"),
        ("fit store new --k 2.5", "whole"),
        ("fit store new --holdout 20", "below 1"),
        ("fit store new --metric f1", "Give a list"),
        ("fit store new --C 1,2 --metric log_loss", "--probability"),
        ("fit store new --holdout-by donor", "not a kept column"),
        ("fit store new --update model --holdout 0.1", "cannot hold out"),
        ("evaluate model store --require accuracy", "in quotes"),
        ("evaluate model store --require acuracy>1", "nearest is 'accuracy'"),
        ("evaluate model store --require f1[z]>0", "no 'z'"),
        ("evaluate model store --require log_loss<1", "no probabilities"),
    ],
)
def test_mistakes(rpdask, line, cause):
    rpdask("fit store model")
    assert cause in rpdask(line, status=2)


def test_an_update_obeys_flags_that_name_the_default(rpdask):
    rpdask("fit rows.npz old --C 10 --scale maxabs")
    rpdask("fit rows.npz new --update old --C 1")
    assert load("new")[-1].C == 1
    assert "cannot become" in rpdask("fit rows.npz other --update old --scale standard", status=2)


def test_stores_that_were_projected_differently_do_not_go_together(rpdask):
    frame = pd.DataFrame(np.load("rows.npz")["X"]).add_prefix("x").assign(y=np.arange(200) % 2)
    for name, rows, seed in ("a", frame, 0), ("b", frame[:50], 0), ("c", frame.iloc[:, ::-1], 0), ("d", frame, 1):
        rows.to_csv(f"{name}.csv", index=False)
        rpdask(f"project {name}.csv {name} --k 4 --label y --seed {seed}")
    rpdask("fit a model")
    assert "accuracy" in rpdask("evaluate model b")
    for name in "cd":
        assert "Project both alike" in rpdask(f"evaluate model {name}", status=2)


def test_an_output_that_cannot_be_written_is_refused_before_the_work(rpdask, s3):
    Path("empty.csv").touch()
    assert "not a writable folder" in rpdask("fit rows.npz empty.csv/model", status=2)
    assert "no bucket" in rpdask("fit empty.csv s3://other/model", status=2)
