"""Weights on their way from files to stores, fits and metrics."""

import json
from pathlib import Path

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from rpdask import CompressiveFLD, InputError, LogisticRegression, Scaler, evaluate, ingest, load, open_dataset
from tests.samples import blobs

X, y = blobs(300, 3)
WEIGHTS = np.random.default_rng(0).integers(0, 40, len(y)) / 8
FRAME = pd.DataFrame(X.round(4), columns=list("abc")).assign(w=WEIGHTS, y=y)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "decimal comma": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "parquet": lambda frame, path: frame.astype(dict.fromkeys("abc", "float32")).to_parquet(path),
    "h5ad": lambda frame, path: anndata.AnnData(X, frame[["w", "y"]].rename(index=str)).write_h5ad(path),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_column_becomes_the_weights_and_is_no_feature(write, tmp_path):
    write(FRAME, tmp_path / "file")
    data = ingest(tmp_path / "file", tmp_path / "store", label="y", weight="W")
    assert (data.shape, data.obs) == (X.shape, {})
    np.testing.assert_array_equal(data.weights, WEIGHTS)
    np.testing.assert_array_equal(data[y == 1].weights, WEIGHTS[y == 1])
    np.testing.assert_array_equal(ingest(Scaler().fit_transform(data), tmp_path / "scaled").weights, WEIGHTS)
    np.testing.assert_array_equal(anndata.read_zarr(tmp_path / "store").obs["_weight"], WEIGHTS)


@pytest.mark.parametrize("write", [WRITERS["csv"], WRITERS["parquet"]], ids=["csv", "parquet"])
@pytest.mark.parametrize(("cell", "shown"), [(-2, "-2"), (None, "missing"), (np.inf, "inf"), ("heavy", "'heavy'")])
def test_a_bad_cell_is_refused_with_its_row(write, cell, shown, tmp_path):
    weights = pd.Series([*WEIGHTS[:77], cell, *WEIGHTS[78:]])
    write(FRAME.assign(w=weights.astype(str) if cell == "heavy" else weights), tmp_path / "file")
    with pytest.raises(InputError, match=f"file: The weight of row 77 .* is {shown}"):
        ingest(tmp_path / "file", tmp_path / "store", label="y", weight="w")
    assert not (tmp_path / "store").exists()


def test_other_columns_decide_how_a_weight_is_spelt(tmp_path):
    for number, (cell, expected) in enumerate([("0.5", 1500), ("0,5", 1.5), ("1", None)]):
        (file := tmp_path / f"{number}.csv").write_text(f"a;w;y\n{cell};1,500;p\n2;3;q\n")
        if expected:
            assert ingest(file, tmp_path / str(number), label="y", weight="w").weights[0].compute() == expected
    with pytest.raises(InputError, match="two ways"):
        ingest(file, tmp_path / "store", label="y", weight="w")


def test_appended_rows_bring_their_weights_or_are_refused(tmp_path):
    parts = FRAME[:100], FRAME[100:200], FRAME[200:].drop(columns="w")
    for number, part in enumerate(parts):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    ingest(tmp_path / "0.csv", tmp_path / "store", label="y", weight="w")
    ingest(tmp_path / "1.csv", tmp_path / "store", append=True)
    with pytest.raises(InputError, match="Some rows have weights"):
        ingest(tmp_path / "2.csv", tmp_path / "store", append=True)
    np.testing.assert_array_equal(open_dataset(tmp_path / "store").weights, WEIGHTS[:200])


def test_given_weights_replace_those_of_a_dataset(tmp_path):
    plain, data = ingest(X, tmp_path / "plain", y=y), ingest((X, y), tmp_path / "store", weight=WEIGHTS)
    assert plain.weights is None
    np.testing.assert_allclose(CompressiveFLD().fit(data, sample_weight=1).coef_, CompressiveFLD().fit(plain).coef_)
    np.testing.assert_array_equal(ingest(tmp_path / "plain", tmp_path / "copy", weight=WEIGHTS).weights, WEIGHTS)


def test_weights_stay_with_their_rows_in_a_shuffled_dask_frame():
    frame = dd.from_pandas(FRAME.assign(key=np.arange(len(y)) % 37), 5).shuffle("key").persist()
    found, expected = (CompressiveFLD().fit(own[list("abc")], own.y, own.w).coef_ for own in (frame, FRAME))
    np.testing.assert_allclose(found, expected)


def test_a_job_from_file_to_report(rpdask):
    FRAME.to_csv("train.csv", index=False)
    FRAME.drop(columns="w").to_csv("plain.csv", index=False)
    FRAME.assign(w="unknown").to_csv("new.csv", index=False)
    flags = "--label y --weight w --method logistic --scale standard --C 0.1,1 --metric log_loss --json"
    facts = json.loads(rpdask(f"fit train.csv model {flags}"))
    assert facts["holdout"]["total_weight"] > facts["holdout"]["n_rows"]
    expected = make_pipeline(Scaler(), LogisticRegression(facts["best"]["C"]))
    expected.fit(rows := X.round(4), y, scaler__sample_weight=WEIGHTS, logisticregression__sample_weight=WEIGHTS)
    np.testing.assert_allclose(load("model")[-1].coef_, expected[-1].coef_, atol=1e-6)
    for file, weights in ("train.csv", WEIGHTS), ("plain.csv", None):
        found = json.loads(rpdask(f"evaluate model {file} --json"))["log_loss"]
        assert found == pytest.approx(evaluate(expected, rows, y, sample_weight=weights).log_loss)
    assert "total weight" in rpdask("evaluate model train.csv --report page.html").replace("_", " ")
    assert f"They weigh {WEIGHTS.sum():,.0f} in all" in Path("page.html").read_text()
    rpdask("predict model new.csv out.csv")
    np.testing.assert_array_equal(pd.read_csv("out.csv").prediction, expected.predict(rows))
    assert "both the label and the weight" in rpdask("ingest train.csv store --label y --weight y", status=2)
    assert "no use for --weight" in rpdask("ingest rows.npz store --weight w", status=2)
