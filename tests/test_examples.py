"""The three whole jobs in ``workflows/examples``."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

from rpdask import load
from rpdask.ingestion.sources import stamp
from workflows.examples import made_up


@pytest.fixture(autouse=True)
def here(examples, rpdask):
    shutil.copytree(examples, ".", dirs_exist_ok=True)


def test_the_click_job_runs_night_after_night_and_keeps_its_model_when_a_day_goes_wrong(rpdask):
    def night(day, status=0):
        return rpdask(f"run clicks.toml --set day=2026-12-{day}", status)

    assert "guessing" in night(10)
    scored, incoming = pd.read_parquet("scores-2026-12-10.parquet"), pd.read_parquet("incoming/day=2026-12-10")
    assert scored[["id", "user", "campaign"]].values.tolist() == incoming[["event", "user", "campaign"]].values.tolist()
    events = pd.read_parquet("events")
    assert scored["prob_1"].mean() == pytest.approx(np.average(events["clicked"], weights=events["weight"]), rel=0.1)
    assert 0 < scored["prob_1"][scored["prediction"] == 1].min() < 0.4

    made_up.write_clicks(Path(), "2026-12-10")
    made_up.write_clicks(Path(), "2026-12-11", labelled=False)
    Path("events/day=2026-12-03/part.0.parquet").write_text("A day that is too old to be read.")
    first = stamp("clicks.model")
    night(11)
    assert (second := stamp("clicks.model")) != first

    made_up.write_clicks(Path(), "2026-12-11")
    made_up.write_clicks(Path(), "2026-12-12", labelled=False)
    day = pd.read_parquet(path := "events/day=2026-12-11/part.0.parquet", partitioning=None)
    day.assign(campaign="c0", site="s1").to_parquet(path)
    assert "roc_auc>=0.75, but it is" in night(12, status=3)
    assert stamp("clicks.model") == second
    assert not Path("scores-2026-12-12.parquet").exists()


def test_the_notebook_annotates_cells_and_leaves_a_new_type_unassigned():
    names = {}
    with pytest.warns(UserWarning, match="Fit on the shared columns"):
        exec(
            "\n".join(cell.source for cell in nbformat.read("cells.ipynb", 4).cells if cell.cell_type == "code"), names
        )
    obs = names["query"].obs
    known = obs[obs["cell_type"] != "tumour"]
    assert (known["prediction"] == known["cell_type"]).mean() > 0.85
    assert (obs["prediction"].drop(known.index) == "unassigned").mean() > 0.9


def test_tags_are_served_as_they_are_predicted(rpdask, monkeypatch, capsys):
    rpdask("run tags.toml")
    texts = [
        "Why was my payment charged again? Refund it immediately, today!",
        "hello",
        "Hello, my parcel is late, can you help with the courier?",
    ]
    monkeypatch.setattr(sys, "argv", ["serve_tags.py", *texts])
    runpy.run_path("serve_tags.py")
    served, model = list(map(json.loads, capsys.readouterr().out.splitlines())), load("tags.model")
    assert list(map(list, served)) == [["billing", "urgent"], [], ["delivery"]]
    assert served[2]["delivery"] == pytest.approx(model.predict_proba({"body": texts[2]})[0, 1], abs=1e-3)
