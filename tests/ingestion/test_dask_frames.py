"""Dask frames whose rows come in another order each time that they are computed."""

from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from rpdask import CompressiveFLD, SamplingSVC, ingest
from tests.samples import blobs

X, y = blobs(1200, 4, separation=2)
COLUMNS = list("abcd")
FRAME = pd.DataFrame(X, columns=COLUMNS).assign(key=np.arange(len(y)) % 37, label=np.array(["no", "yes"])[y])
KEYS = pd.DataFrame({"key": range(37), "other": 1})
SHUFFLES = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "tasks": lambda frame: frame.shuffle("key", shuffle_method="tasks"),
    "set_index": lambda frame: frame.set_index("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, 8), on="key", broadcast=False),
}


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
@pytest.mark.parametrize(
    "model",
    [CompressiveFLD(), pytest.param(SamplingSVC(working_set_size=200, tol=1e-8), marks=pytest.mark.slow)],
    ids=["fld", "svm"],
)
def test_a_shuffled_frame_gives_the_model_of_the_pandas_frame(shuffle, model):
    expected, frame = model.fit(FRAME[COLUMNS], FRAME.label).coef_, shuffle(dd.from_pandas(FRAME, 12))
    np.testing.assert_allclose(model.fit(frame[COLUMNS], frame.label).coef_, expected, atol=1e-3)
    assert model.score(frame[COLUMNS], frame[["label"]]) == model.score(FRAME[COLUMNS], FRAME.label)


@pytest.mark.parametrize("place", ["threads", "workers"])
def test_a_shuffled_frame_is_stored_with_each_rows_own_label(on_cluster, place, tmp_path):
    with on_cluster() if place == "workers" else nullcontext():
        frame = dd.from_pandas(FRAME, 12).shuffle("key")
        store = ingest(frame[COLUMNS], tmp_path / "store", y=frame.label)
    order = np.argsort(store.X[:, 0].compute())
    np.testing.assert_array_equal(store.y.compute()[order], FRAME.sort_values("a").label)


def test_arrays_that_were_shuffled_apart_are_a_warning():
    frame = dd.from_pandas(FRAME, 12).shuffle("key")
    with pytest.warns(UserWarning, match="rows may not match"):
        CompressiveFLD().fit(frame[COLUMNS].to_dask_array(), frame.label.to_dask_array())
