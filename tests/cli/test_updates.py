"""``--update`` learns no row twice, and forgets no class."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from rpdask import CompressiveFLD, ingest, load, save
from tests.samples import blobs

pytestmark = pytest.mark.nothing_chosen

X, y = blobs(300, 4, 3)
FRAME = pd.DataFrame(X).add_prefix("x").assign(y=y, hour=np.arange(300) % 4)
FLD, READING = "--method fld --shrinkage 0.1", "--label y --keep hour --keep day"


def add_day(day):
    os.makedirs(f"events/day={day}")
    FRAME[100 * day : 100 * day + 100].to_csv(f"events/day={day}/part.csv", index=False)


def check_has_learnt(model, rows):
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(X[rows], y[rows])
    np.testing.assert_allclose(load(model).predict_proba(X), peer.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("first", [f"events {READING}", "store"])
@pytest.mark.parametrize("later", ["events", "store", "store --last day:2"])
@pytest.mark.every(3)
def test_an_fld_takes_only_the_days_that_it_has_not_learnt(rpdask, first, later):
    for day in range(3):
        add_day(day)
        rpdask(f"ingest events store --append {READING}")
        rpdask(f"fit {later} {day} --update {day - 1}" if day else f"fit {first} 0 {FLD}")
        check_has_learnt(str(day), slice(100 * day + 100))
    rpdask(f"fit {later} again --update 2")
    assert "in the model already" in rpdask.warnings
    check_has_learnt("again", slice(300))


def test_an_fld_knows_which_of_a_files_rows_it_has_learnt(rpdask):
    add_day(0)
    add_day(1)
    rpdask(f"fit events 0 {FLD} {READING} --where hour==0")
    rpdask("fit events 1 --update 0 --where hour<=2 --where day==1")
    rows = np.arange(200)
    check_has_learnt("1", rows[(rows % 4 == 0) | ((rows >= 100) & (rows % 4 <= 2))])
    rpdask("fit events 2 --update 1")
    check_has_learnt("2", rows)


def test_an_fld_from_python_knows_the_arrays_in_a_store(rpdask):
    train, _ = ingest(X[:200], "store", y=y[:200]).split(0.5, random_state=0)
    save(CompressiveFLD(shrinkage=0.1).fit(train), "old")
    ingest(X[200:], "store", y=y[200:], append=True)
    rpdask("fit store new --update old")
    check_has_learnt("new", slice(300))


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
def test_a_file_that_grew_is_refused(rpdask, name):
    FRAME[:100].to_csv("a.csv", index=False)
    rpdask(f"fit a.csv old {FLD} --label y")
    FRAME.to_csv(name, index=False)
    assert f"{name} has changed" in rpdask(f"fit {name} new --update old", status=2)
    assert not Path("new").exists()


@pytest.mark.parametrize("flags", ["--method svm", "--method logistic", "--method logistic --multilabel"])
def test_an_update_that_would_forget_a_class_is_refused(rpdask, flags):
    FRAME.to_csv("all.csv", index=False)
    FRAME[y > 0].to_csv("some.csv", index=False)
    rpdask(f"fit all.csv old {flags} --label y")
    assert "no rows of 0, which the model would forget" in rpdask("fit some.csv new --update old", status=2)
    rpdask(f"fit some.csv fewer {flags} --label y")
    rpdask("fit all.csv new --update fewer")
    assert load("new").classes_.tolist() == [0, 1, 2]
