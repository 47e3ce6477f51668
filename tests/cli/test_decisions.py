"""Folds, gates, thresholds and variables, from the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpdask import load
from rpdask.cli.jobs.runner import run_job
from rpdask.ingestion.sources import stamp
from tests.samples import blobs

pytestmark = pytest.mark.nothing_chosen

X, Y = blobs(600, 4, separation=2)
JOB = """
[variables]
cost = 1

[[step]]
command = "fit"
data = "rows.csv"
model = "model"
label = "${label}"
drop = ["day"]
C = "${cost}"
k = "${k}"
scale = "none"
"""


@pytest.fixture(autouse=True)
def rows(rpdask):
    frame = pd.DataFrame(X).add_prefix("x").assign(y=np.array(["rare", "usual"])[Y], day=np.arange(600) // 60)
    frame.to_csv("rows.csv", index=False)
    return frame


def test_the_newest_day_is_held_out_and_is_no_feature(rpdask):
    facts = json.loads(rpdask("fit rows.csv model --label y --holdout-last day --method logistic --json"))
    assert (facts["holdout"]["n_rows"], facts["n_rows"], load("model").n_features_in_) == (60, 600, 4)
    expected = load("model").fit(X[:540], Y[:540]).score(X[540:], Y[540:])
    assert facts["holdout"]["accuracy"] == pytest.approx(expected)


def test_a_day_with_no_rows_or_one_class_draws_a_warning(rows, rpdask):
    rows = rows[(rows["day"] != 8) | (rows["y"] == "usual")]
    for day, group in rows.groupby("day"):
        Path(f"days/day={day}").mkdir(parents=True)
        kept = group[:0] if day == 9 else group
        kept.drop(columns="day").to_csv(f"days/day={day}/rows.csv", index=False)
    assert "held-out class" in rpdask("fit days model --label y --last day:7 --holdout-last day --folds 2")
    assert "The files in day=9 hold no rows" in rpdask.warnings
    assert "A fold has rows of only one class" in rpdask.warnings


def test_grouped_folds_score_every_row_once_and_choose_a_setting(rpdask):
    facts = json.loads(rpdask("fit rows.csv model --label y --folds 3 --holdout-by day --C 1e-6,1 --json"))
    assert sorted(fold["n_rows"] for fold in facts["folds"]) == [180, 180, 240]
    assert (facts["holdout"]["n_rows"], facts["best"]) == (600, {"C": 1})


def test_a_fit_that_misses_its_requirement_leaves_the_old_model(rpdask):
    rpdask("fit rows.csv model --label y --drop day --require recall[rare]>=0.5")
    old = stamp("model")
    message = rpdask("fit rows.csv model --label y --drop day --C 1e-6 --require recall[rare]>=0.5 --overwrite", 3)
    assert "but it is 0" in message
    assert stamp("model") == old


def test_a_model_that_only_guesses_is_called_so_by_every_command(rpdask):
    rpdask("fit rows.csv model --label y --drop day --C 1e-6")
    assert "Even on its training rows" in rpdask.warnings
    assert "no better" in rpdask("fit rows.csv other --label y --drop day --C 1e-6 --holdout 0.5")
    assert "no better" in rpdask("evaluate model rows.csv --report page.html")
    assert "no better" in Path("page.html").read_text()
    assert "no better" not in rpdask("fit rows.csv cut --label y --drop day --C 1e-6 --threshold f1 --holdout 0.5")


def test_a_threshold_is_saved_shown_and_kept_by_an_update(rpdask):
    rpdask("fit rows.csv model --label y --drop day --method logistic --threshold 0.1")
    assert "probability[rare]>=0.1" in rpdask("info model")
    rpdask("fit rows.csv new --update model")
    assert "keeps the old one's --threshold" in rpdask.warnings
    rpdask("predict new rows.csv out.csv --probability")
    found = pd.read_csv("out.csv")
    assert ((found["prediction"] == "rare") == (found["prob_rare"] > 0.1)).all()


@pytest.mark.parametrize("name", ['y"\ncommand = "x', "$(touch)", "${cost}", "[1,2]", "true", "a=b\\"])
def test_a_variables_value_stays_text(name, rows, rpdask):
    rows.rename(columns={"y": name}).to_parquet("rows.csv")
    Path("job.toml").write_text(JOB)
    run_job("job.toml", False, False, [f"label={name}", "k=3"])
    assert (load("model").C, load("model").n_components, load("model").n_features_in_) == (1, 3, 4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--set label=y", "--set k=VALUE"),
        ("--set label= --set k=5", "--set label=VALUE"),
        ("--set label=y --set k=many", "whole number"),
        ("--set label=y --set k=5 --set dya=1", "no ${dya}"),
        ("--set label", "NAME=VALUE"),
    ],
)
def test_mistakes_with_variables(flags, cause, rpdask):
    Path("job.toml").write_text(JOB)
    assert cause in rpdask(f"run job.toml {flags}", status=2)
