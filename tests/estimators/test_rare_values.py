"""No category or word that only one training row has can be read in a model, or in what is made from it."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression as PeerLogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from rpdask import PCA, CompressiveFLD, LogisticRegression, Scaler, ingest, load, save, top_features

pytestmark = pytest.mark.filterwarnings("ignore:.*(looks like an id|have no label)")
y = np.arange(200) % 2
FRAME = pd.DataFrame(
    {
        "email": [f"secret{row}@example.org" for row in range(200)],
        "town": ["secret-hamlet", "village", "village", *np.resize(["north", "south", "east"], 197)],
        "x": y + np.random.default_rng(0).normal(size=200),
        "half": np.arange(200) // 100,
        "y": y,
    }
)
TEXTS = FRAME.drop(columns="email").assign(
    body=[f"{['my parcel', 'charged twice'][row % 2]} order {row}" for row in range(200)], title="help"
)
TEXTS.loc[17, ["body", "title"]] = "my secret is secret4111, yes secret4111", "secret"


def everything_in(*paths):
    files = [file for path in map(Path, paths) for file in (path, *path.rglob("*")) if file.is_file()]
    return "".join(file.read_bytes().decode("latin-1") for file in files)


@pytest.mark.parametrize("flags", ["--method logistic", "--method fld --scale standard --holdout 0.2"])
def test_no_file_and_no_output_of_a_command_holds_one(rpdask, flags):
    FRAME.to_csv("rows.csv", index=False)
    rpdask(f"fit rows.csv model --label y --id none {flags}")
    rpdask("evaluate model rows.csv --report report.html"), rpdask("export model model.onnx")
    held = everything_in("model", "report.html", "model.onnx") + rpdask("info model --json")
    assert ("secret" in held, "village" in held) == (False, True)
    inputs = {name: FRAME[name].to_numpy(object if name in ("email", "town") else float) for name in FRAME.columns[:4]}
    probabilities = onnxruntime.InferenceSession("model.onnx").run(None, inputs)[1]
    np.testing.assert_allclose(probabilities, load("model").predict_proba(FRAME), atol=1e-5)


def test_such_a_category_counts_as_missing():
    model = LogisticRegression(tol=1e-10).fit(FRAME[["email", "town", "x"]], y)
    towns = OneHotEncoder(categories=[["east", "north", "south", "village"]], handle_unknown="ignore")
    X = np.column_stack([towns.fit_transform(FRAME[["town"]]).toarray(), FRAME["x"]])
    expected = PeerLogisticRegression(tol=1e-10).fit(X, y).predict_proba(X)
    for rows in FRAME, ingest(FRAME, label="y"):
        np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-4)


@pytest.mark.parametrize("model", [CompressiveFLD(8), PCA(2), make_pipeline(Scaler("maxabs"), LogisticRegression())])
def test_no_model_names_such_a_word(model, tmp_path):
    save(model.fit(ingest(TEXTS, label="y", text=["body", "title"], ngrams=2, hash_bits=16)), tmp_path / "model")
    held = everything_in(tmp_path / "model")
    assert ("secret" in held, "my parcel" in held) == (False, True)


def test_only_the_training_rows_count(tmp_path):
    """Both halves have the rare values."""
    both = pd.concat([TEXTS.assign(half=half) for half in (0, 1)], ignore_index=True)
    options = {"label": "y", "keep": "half", "text": "body", "drop": "title"}
    for number, rows in enumerate(
        [
            ingest(both, **options).where("half==0"),
            ingest(both, where="half==0", **options),
            ingest(both.assign(y=both["y"].where(both["half"] == 0)), **options),
            ingest(both, weight=1.0 - both["half"].to_numpy(), **options),
        ]
    ):
        save(model := LogisticRegression().fit(rows), tmp_path / str(number))
        assert "secret" not in everything_in(tmp_path / str(number))
        assert "parcel" in dict(top_features(model, 20)[0])


def test_appends_keep_count_without_a_pass(tmp_path, rows_read):
    for towns in ["a", "b", "b", "secret-1"], ["a", "c", "c", "secret-2"]:
        store = ingest(pd.DataFrame({"town": towns, "y": y[:4]}), tmp_path / "store", label="y", append=True)
    rows_read.clear()
    save(CompressiveFLD().fit(store), tmp_path / "model")
    assert sum(rows_read) == 8
    assert load(tmp_path / "model")._fitted.model.schema.columns[0].levels == ["a", "b", "c", "", ""]
