"""Files of format version 1. They are never written again: every release must read them as they are."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpdask import load, open_dataset

FOLDER = Path(__file__).parent / "v1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
ROWS = pd.read_csv(FOLDER / "rows.csv")
X = ROWS[list("abcdef")]


def test_the_stores_hold_their_rows():
    dense, sparse = open_dataset(FOLDER / "dense.zarr"), open_dataset(FOLDER / "sparse.zarr")
    for found, expected in [
        (dense.X, X),
        (dense.y, ROWS["kind"]),
        (dense.row_ids, ROWS["name"]),
        (dense.obs["day"], ROWS["day"].astype(str)),
        (dense.feature_names, X.columns),
        (sparse.X.compute().todense(), X),
        (sparse.y, np.arange(24) % 3),
    ]:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", EXPECTED)
def test_the_models_predict_as_they_did(name, rpdask):
    model = load(path := FOLDER / f"{name}.model")
    np.testing.assert_allclose(model.decision_function(X[:3]), EXPECTED[name]["scores"], rtol=1e-6, atol=1e-8)
    rpdask(f"predict {path} {FOLDER / 'rows.csv'} out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == EXPECTED[name]["predictions"]
    assert "classes" in rpdask(f"info {path}")
    assert "roc_auc" in rpdask(f"evaluate {path} {FOLDER / 'dense.zarr'}")
