"""What the commands choose when they are not told."""

import json
import shlex
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import adjusted_rand_score

from rpdask import AutoClassifier, SamplingSVC, load
from rpdask.cli.options import as_flags, parse_choices
from tests.tables import orders


def facts(rpdask, line):
    return json.loads(rpdask(f"{line} --json"))


@pytest.fixture
def table(rpdask):
    table, y, _ = orders(3000)
    table.assign(y=y).to_csv("orders.csv", index=False)
    return table


def test_the_printed_flags_repeat_the_model_and_python_gives_it_too(rpdask, table, tmp_path):
    found = facts(rpdask, "fit orders.csv first --label y --report page.html")
    assert "--crosses auto" in found["flags"]
    assert found["holdout"]["roc_auc"] > 0.8
    rpdask(f"fit orders.csv second --label y {found['flags']}")
    expected = load("first").predict_proba(table)
    assert np.allclose(load("second").predict_proba(table), expected)
    assert (
        AutoClassifier().fit(table, pd.read_csv("orders.csv").y).choices_ == load("first").choices_ == found["choices"]
    )
    assert "The strongest crosses" in (tmp_path / "page.html").read_text()
    rpdask("predict first orders.csv out.csv --reasons 2")
    assert set(pd.read_csv("out.csv").reason_1) <= set(table)


def test_an_update_keeps_the_choices(rpdask, table):
    old = facts(rpdask, "fit orders.csv old --label y --C 0.1 --cross shop,colour --crosses 3 --threshold f1")
    new = facts(rpdask, "fit orders.csv new --update old --C 0.3")
    assert new["choices"] == old["choices"] | {"C": 0.3}
    assert "--cross shop,colour" in new["flags"]


def test_flags_of_the_svm_still_mean_it_and_the_old_default_has_its_flags(rpdask):
    given = "--method svm --scale auto --C 1 --kernel rbf --gamma 1"
    assert facts(rpdask, "fit rows.npz kernel --kernel rbf --gamma 1 --C 1")["flags"] == given
    rpdask("fit rows.npz old --method svm --scale none --C 1")
    assert repr(load("old")) == repr(SamplingSVC(random_state=0))


@pytest.mark.parametrize("method", ["svm", "logistic"])
def test_c_is_chosen_whatever_the_units(rpdask, method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 5))
    np.savez("tiny.npz", X=X * 1e-4, y=X[:, 0] + rng.normal(0, 0.3, 2500) > 0.8)
    rpdask(f"fit tiny.npz model --method {method} --scale none")
    assert facts(rpdask, "evaluate model tiny.npz")["accuracy"] > 0.9


def test_numbers_that_are_named_as_ids_are_categories_to_a_linear_method(rpdask):
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=2500)
    pd.DataFrame({"row_id": rng.permutation(2500), "shop_id": codes, "y": codes % 2}).to_csv("t.csv", index=False)
    found = facts(rpdask, "fit t.csv model --label y --method logistic --holdout 0.2")
    assert (found["n_features"], found["holdout"]["accuracy"]) == (40, 1)
    for flags, doubts in ("", False), ("--method logistic --scale standard", True):
        with warnings.catch_warnings(record=True, action="always") as caught:
            rpdask(f"fit t.csv model --label y --overwrite --C 1 {flags}")
        said = rpdask.warnings + "".join(str(warning.message) for warning in caught)
        assert ("'shop_id' looks like an id" in said) == doubts


def test_an_fld_that_projects_by_default_refines(rpdask):
    X = sp.random_array((300, 1500), density=0.02, format="csr", rng=0)
    dump_svmlight_file(X, np.arange(300) % 2, "wide.svm")
    assert "--refine 10" in facts(rpdask, "fit wide.svm refined --method fld")["flags"]
    assert "--refine" not in facts(rpdask, "fit wide.svm projected --method fld --k 64")["flags"]
    assert facts(rpdask, "fit rows.npz narrow --method fld")["flags"] == "--method fld --scale none"


def test_a_missed_requirement_saves_nothing_and_a_guessing_model_is_warned_of(rpdask, tmp_path):
    np.savez("noise.npz", X=np.random.default_rng(0).normal(size=(2000, 3)), y=np.arange(2000) % 2)
    assert "The model is not saved" in rpdask("fit noise.npz model --require accuracy>=0.9", status=3)
    assert not (tmp_path / "model").exists()
    rpdask("fit noise.npz model")
    assert "guessing the base rates" in rpdask.warnings


def test_cluster_scales_the_columns(rpdask):
    rng = np.random.default_rng(0)
    kinds = rng.integers(2, size=300)
    metres = {f"length {number}": kinds + rng.normal(0, 0.1, 300) for number in range(3)}
    pd.DataFrame(metres | {"grams": rng.normal(0, 1000, 300)}).to_csv("t.csv", index=False)
    rpdask("cluster t.csv out.csv --clusters 2")
    assert adjusted_rand_score(kinds, pd.read_csv("out.csv").cluster) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method auto --kernel rbf", "--method auto has no use for --kernel"),
        ("--crosses 5 --scale l2", "Leave out --scale"),
        ("--crosses many", "--crosses takes whole numbers"),
        ("--cross 0", "names 2 to 8 columns"),
        ("--report page.txt", ".html"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(rpdask, flags, cause):
    assert cause in rpdask(f"fit rows.npz model {flags}", status=2)


def test_the_names_in_a_cross_survive_the_shell():
    crosses = (("a, b", "it's"), ('say "hi"', "$x"))
    words = shlex.split(as_flags({"cross": crosses}))
    assert parse_choices({"cross": words[1::2]})["cross"] == crosses
