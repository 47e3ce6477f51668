"""`predict_table`, beside the command and the estimators' own methods."""

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

from rpdask import CompressiveFLD, InputError, LogisticRegression, SamplingSVC, ingest, load, predict_table
from tests.samples import blobs

X, Y = blobs(200, 3, 4, separation=3)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(name=[f"row {n}" for n in range(200)], shop=np.arange(200) % 3, y=Y)


def test_every_form_of_a_table_gives_what_the_command_writes(rpdask):
    FRAME.to_parquet("rows.parquet")
    rpdask("fit rows.parquet model --label y --id name --drop shop --method logistic --reject 0.1")
    rpdask("predict model rows.parquet out.parquet --probability --scores --top 2 --keep shop")
    written, stored = pd.read_parquet("out.parquet"), ingest(FRAME, label="y", id="name", keep="shop")
    assert "unassigned" in set(written["prediction"])
    for data in FRAME, pl.from_pandas(FRAME), FRAME.to_dict("records"), dd.from_pandas(FRAME, 3), stored:
        found = predict_table(load("model"), data, probability=True, scores=True, top=2, keep="SHOP")
        pd.testing.assert_frame_equal(found, written, check_dtype=False)


@pytest.mark.parametrize(("model", "word"), [(LogisticRegression(), "prob"), (SamplingSVC(), "score")])
def test_the_top_classes_are_the_likeliest(model, word):
    found = predict_table(model.fit(X, 10 * Y), X, top=2)
    values = model.predict_proba(X) if word == "prob" else model.decision_function(X)
    np.testing.assert_array_equal(found[["top_1", "top_2"]], 10 * np.argsort(-values)[:, :2])
    np.testing.assert_allclose(found[[f"top_1_{word}", f"top_2_{word}"]], -np.sort(-values)[:, :2])
    with pytest.raises(InputError, match="at most 4"):
        predict_table(model, X, top=5)


def test_cells_with_other_genes_join_their_obs():
    cells = anndata.AnnData(X, obs=FRAME.set_index("name")[["shop", "y"]], var=pd.DataFrame(index=list("abc")))
    model, query = SamplingSVC().fit(cells, Y), cells[::-1, ["c", "a"]].copy()
    with pytest.warns(UserWarning, match="2 of 3"):
        joined = query.obs.join(predict_table(model, query, missing="zero"))
    np.testing.assert_array_equal(joined["prediction"], model.predict(X * [1, 0, 1])[::-1])
    with pytest.raises(InputError, match="missing"):
        predict_table(model, query)


def test_the_type_of_a_transform_does_not_depend_on_the_number_of_rows(small_partitions):
    X, y = blobs(3000, n_classes=3)
    model = CompressiveFLD().fit(X := X.astype(np.float32), y)
    assert model.transform(X).dtype == model.transform(X[:2]).dtype
