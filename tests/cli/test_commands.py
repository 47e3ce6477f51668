import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn import linear_model
from typer.main import get_command

from rpdask import CompressiveFLD, RandomProjection, load, open_dataset
from rpdask.cli.app import app
from rpdask.cli.commands import COMMANDS
from tests.samples import DAMAGE, blobs, shared

pytestmark = pytest.mark.nothing_chosen


def test_from_file_to_predictions(rpdask):
    X, y = np.load("rows.npz").values()
    rpdask("ingest rows.npz store")
    facts = json.loads(rpdask("info store --json"))
    assert (facts["n_rows"], facts["n_features"], facts["classes"]["b, c"]) == (200, 12, (y == "b, c").sum())
    rpdask("fit store model --method fld --k 8 --balanced")
    assert json.loads(rpdask("info model --json"))["k"] == 8
    assert json.loads(rpdask("evaluate model rows.npz --json"))["accuracy"] == np.mean(load("model").predict(X) == y)
    rpdask("predict model store out.csv --probability --scores")
    table = pd.read_csv("out.csv", dtype={"prediction": str})
    assert table["prediction"].tolist() == [label.replace("=", "'=") for label in load("model").predict(X)]
    np.testing.assert_allclose(table.filter(like="prob_"), load("model").predict_proba(X))
    np.testing.assert_allclose(table.filter(like="score_"), load("model").decision_function(X))


def test_project_writes_what_the_estimator_gives(rpdask):
    X, y = np.load("rows.npz").values()
    rpdask("project rows.npz small --k 4 --projection gaussian --seed 7")
    np.testing.assert_allclose(
        open_dataset("small").X, RandomProjection(4, kind="gaussian", random_state=7).fit_transform(X)
    )
    np.testing.assert_array_equal(open_dataset("small").y, y)


@pytest.mark.parametrize("method", ["svm", "fld"])
def test_random_features_are_saved_with_the_classifier(rpdask, method):
    rpdask(f"fit rows.npz model --method {method} --kernel rbf --gamma 0.01 --random-features 100")
    rpdask("project rows.npz features --gamma 0.01 --random-features 100")
    assert json.loads(rpdask("evaluate model rows.npz --json"))["accuracy"] > 0.95
    np.testing.assert_allclose(open_dataset("features").X, load("model")[0].transform(np.load("rows.npz")["X"]))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit missing.svm new", "missing.svm"),
        ("fit rows.npz model", "already exists"),
        ("fit rows.npz rows.npz --overwrite", "input"),
        ("fit rows.npz new --method fld --C 2", "no use for --C"),
        ("fit rows.npz new --projection gaussian", "without --k"),
        ("fit rows.npz new --random-features 9 --degree 2", "rbf kernel has no use for --degree"),
        ("fit rows.npz new --method fld --kernel rbf", "--random-features"),
        ("project rows.npz new", "either --k"),
        ("fit rows.npz new --C 0", "positive"),
        ("fit rows.npz new --k 4 --projection nearest", "one of sparse"),
        ("fit rows.npz new --workers 2 --scheduler tcp://127.0.0.1:1", "only one"),
        ("fit rows.npz new --memory-limit plenty", "size such as"),
        ("evaluate rows.npz model", "not a complete rpdask model"),
        ("evaluate model model", "is a model"),
        ("predict model rows.npz new.csv --probability", "no probabilities"),
        ("predict model rows.npz new.xlsx", "suffix"),
    ],
)
def test_a_mistake_gives_status_2_and_writes_nothing(rpdask, tmp_path, line, cause):
    rpdask("fit rows.npz model")
    assert cause in rpdask(line, status=2)
    assert sorted(child.name for child in tmp_path.iterdir()) == ["model", "rows.npz"]


@pytest.mark.slow
def test_a_running_scheduler_is_used(rpdask, two_workers):
    before = two_workers.run(lambda dask_worker: dask_worker.state.executed_count)
    rpdask(f"fit rows.npz model --scheduler {two_workers.scheduler.address}")
    assert two_workers.run(lambda dask_worker: dask_worker.state.executed_count) != before


@pytest.mark.slow
def test_the_demo_runs_on_workers_of_its_own(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "rpdask", "demo"], capture_output=True, text=True, cwd=tmp_path, check=True
    )
    gaps, areas = np.array([line.split()[-2:] for line in done.stdout.splitlines()[-4:-2]], float).T
    assert gaps.max() <= 1e-4
    assert areas[1] > 0.75
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_examples_in_the_help_run(rpdask, monkeypatch):
    monkeypatch.setattr("tests.conftest.flags_against_choosing", lambda _: [])
    X, y = blobs(200, 20, separation=6)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=y, name=range(len(y)))
    frame.to_csv("train.csv", index=False)
    frame[:50].to_csv("test.csv", index=False)
    for name in COMMANDS:
        line = " ".join(rpdask(f"{name} --help").partition("Example:")[2].split()).removeprefix("rpdask ")
        assert line.startswith(name)
        assert name == "demo" or rpdask(line.replace('"', ""))


def test_every_flag_stands_under_a_heading():
    flags = [flag for name in COMMANDS for flag in get_command(app).commands[name].params]
    assert [flag.name for flag in flags if flag.param_type_name == "option" and not flag.rich_help_panel] == []


def test_help_loads_no_heavy_library():
    line = [sys.executable, "-X", "importtime", "-m", "rpdask", "--help"]
    imported = subprocess.run(line, check=True, capture_output=True, text=True).stderr.split()
    assert "rpdask.cli.app" in imported
    assert not {"numpy", "dask", "sklearn", "numba"} & set(imported)


def test_predict_loads_neither_scikit_learn_nor_a_cluster(rpdask):
    rpdask("fit rows.npz model --method fld --scale standard")
    line = [sys.executable, "-X", "importtime", "-m", "rpdask", "predict", "model", "rows.npz", "out.csv"]
    imported = subprocess.run(line, check=True, capture_output=True, text=True).stderr.split()
    assert "rpdask.datasets.export" in imported
    assert not {"sklearn", "sklearn.base", "distributed", "distributed.client", "dask.array"} & set(imported)


@pytest.mark.parametrize(
    ("name", "flags", "accuracy"),
    [
        pytest.param("imdb", "--method fld --k 1024", 0.795, marks=pytest.mark.slow),
        ("imdb", "--C 0.01", 0.885),
        ("imdb", "--scale tfidf --method fld --refine 10", 0.885),
        pytest.param("imdb", "--scale tfidf --k 512 --refine 5", 0.89, marks=pytest.mark.slow),
        pytest.param("reuters_r8", "--scale tfidf --method fld --n-projections 16", 0.96, marks=pytest.mark.slow),
    ],
)
def test_accuracy_on_real_text(rpdask, name, flags, accuracy):
    rpdask(f"fit {shared(f'sparse/{name}.train.svm.gz')} model {flags}")
    assert json.loads(rpdask(f"evaluate model {shared(f'sparse/{name}.test.svm.gz')} --json"))["accuracy"] >= accuracy


@pytest.mark.parametrize(
    "flags", ["--method kfld --k 50 --scale standard", "--kernel poly --degree 2 --coef0 1 --scale l2"]
)
@pytest.mark.every(2)
def test_kernel_models_from_the_command_line(rpdask, flags):
    rpdask(f"fit rows.npz model {flags}")
    assert json.loads(rpdask("evaluate model rows.npz --json"))["accuracy"] > 0.95


def test_plan_ends_with_a_fit_that_runs(rpdask, tmp_path):
    printed = rpdask("plan rows.npz --scale standard --plot plan.png")
    rpdask(printed.splitlines()[-1].removeprefix("rpdask "))
    facts = json.loads(rpdask("plan rows.npz --json"))
    assert facts["effective_rank"] == pytest.approx(facts["trace"] / facts["top_eigenvalue"])
    assert (facts["recommended_k"], load("MODEL")[0].kind) == (12, "standard")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_a_second_table_needs_no_options_and_may_be_reordered(rpdask):
    X, y = np.load("rows.npz").values()
    frame = pd.DataFrame(X[:, :3], columns=list("abc")).assign(
        code=np.arange(200) % 3, who=[f"@{i}" for i in range(200)], y=y
    )
    frame.to_csv("train.csv", index=False)
    frame.iloc[:50, -2::-1].assign(junk="01/02/2024").to_csv("test.csv", index=False, sep=";", decimal=",")
    rpdask("fit train.csv model --label y --id who --categorical code --method fld")
    rpdask("predict model train.csv all.parquet --scores")
    rpdask("predict model test.csv some.csv --scores")
    everything, some = pd.read_parquet("all.parquet"), pd.read_csv("some.csv")
    np.testing.assert_allclose(some.filter(like="score_"), everything.filter(like="score_")[:50])
    assert (everything["id"][7], some["id"][7]) == ("@7", "'@7")
    assert json.loads(rpdask("evaluate model train.csv --json"))["accuracy"] == np.mean(everything["prediction"] == y)


def test_a_table_without_a_header_may_lose_its_label(rpdask):
    X, y = np.load("rows.npz").values()
    np.savetxt("train.csv", np.column_stack([y == y[0], X]), "%g", ",")
    np.savetxt("test.csv", X, "%g", ",")
    rpdask("fit train.csv model --label 0")
    rpdask("predict model test.csv out.csv")
    assert np.mean(pd.read_csv("out.csv")["prediction"] == (y == y[0])) > 0.95


def test_a_zarr_array_is_used_in_place(rpdask):
    X, y = np.load("rows.npz").values()
    zarr.create_array("X.zarr", data=X, chunks=(64, 5))
    np.save("y.npy", y)
    rpdask("fit X.zarr model --label-file y.npy --method fld")
    np.testing.assert_allclose(load("model").coef_, CompressiveFLD().fit(X, y).coef_)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("folder", ["store", "model"])
def test_damage_gives_status_2_and_names_the_file(rpdask, tmp_path, damage, folder):
    rpdask("ingest rows.npz store")
    rpdask("fit store model")
    first, second, *_ = sorted((tmp_path / folder).glob("*/c.*")) + sorted((tmp_path / folder).glob("*/*/c.*"))
    damage(first, second)
    assert str(first) in rpdask("evaluate model store", status=2)


def test_logistic_regression_is_tuned_reported_and_updated(rpdask):
    rpdask("fit rows.npz model --method logistic --C 0.1,10 --metric log_loss")
    rpdask("evaluate model rows.npz --report report.html")
    rpdask("fit rows.npz newer --update model --C 3")
    rows, model = np.load("rows.npz"), load("newer")
    peer = linear_model.LogisticRegression(C=3, tol=1e-10, max_iter=10_000).fit(rows["X"], rows["y"])
    np.testing.assert_allclose(model.predict_proba(rows["X"]), peer.predict_proba(rows["X"]), atol=1e-4)
    assert "has no use for --probability" in rpdask("fit rows.npz other --method logistic --probability", status=2)
