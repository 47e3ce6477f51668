"""Dask frames whose rows come in another order each time that they are computed."""

from contextlib import nullcontext

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from rpdask import CompressiveFLD, InputError, SamplingSVC, ingest
from tests.samples import blobs

X, y = blobs(1200, 4, separation=2)
COLUMNS = list("abcd")
FRAME = pd.DataFrame(X, columns=COLUMNS).assign(key=np.arange(len(y)) % 37, label=np.array(["no", "yes"])[y])
KEYS = pd.DataFrame({"key": range(37), "other": 1})
SHUFFLES = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "set_index": lambda frame: frame.set_index("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, 8), on="key", broadcast=False),
}
STEADY = {
    "shuffled by tasks": lambda frame: frame.shuffle("key", shuffle_method="tasks"),
    "centred": lambda frame: frame.assign(a=frame.a - frame.a.mean()),
    "imputed and scaled": lambda frame: frame.assign(**scaled_and_restored(frame[COLUMNS])),
    "fewer and then more partitions": lambda frame: frame.repartition(npartitions=2).repartition(npartitions=8),
    "joined by index": lambda frame: frame[COLUMNS].join(frame[["label"]].repartition(npartitions=4)),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(KEYS, 1), on="key"),
    "more partitions": lambda frame: frame.repartition(npartitions=30),
    "fewer partitions": lambda frame: frame.repartition(npartitions=5),
    "filtered": lambda frame: frame[frame.key >= 0],
}


def scaled_and_restored(frame):
    frame = frame.fillna(frame.mean())
    restored = (frame - frame.mean()) / frame.std() * frame.std() + frame.mean()
    return {name: restored[name] for name in frame.columns}


@pytest.fixture(params=["threads", "workers"])
def anywhere(request, on_cluster):
    with on_cluster() if request.param == "workers" else nullcontext():
        yield


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
@pytest.mark.every(4)
def test_a_shuffled_frame_is_refused_until_it_is_persisted(shuffle, anywhere):
    frame = shuffle(dd.from_pandas(FRAME, 12))
    with pytest.raises(InputError, match=r"\.persist\(\)"):
        CompressiveFLD().fit(frame[COLUMNS], frame.label)
    frame = frame.persist()
    model = CompressiveFLD().fit(frame[COLUMNS], frame.label)
    np.testing.assert_allclose(model.coef_, CompressiveFLD().fit(X, y).coef_)


@pytest.mark.parametrize("lengths", [None, True])
def test_the_arrays_of_a_shuffled_frame_are_refused(lengths, anywhere):
    frame = dd.from_pandas(FRAME, 12).shuffle("key")
    with pytest.raises(InputError, match="persist"):
        SamplingSVC().fit(frame[COLUMNS].to_dask_array(lengths), frame.key.to_dask_array(lengths))


def test_a_shuffled_frame_is_not_stored(tmp_path):
    with pytest.raises(InputError, match="persist"):
        ingest(dd.from_pandas(FRAME, 3).shuffle("key"), tmp_path / "store", label="label")


@pytest.mark.parametrize("change", STEADY.values(), ids=STEADY)
def test_a_frame_that_keeps_its_order_needs_no_persisting(change):
    frame = change(dd.from_pandas(FRAME, 12))
    model = CompressiveFLD().fit(frame[COLUMNS], frame.label)
    np.testing.assert_allclose(model.coef_, CompressiveFLD().fit(X, y).coef_)


def test_rechunked_arrays_need_no_persisting():
    rows, labels = (da.from_array(values, 100).rechunk({0: 350}).rechunk({0: 70}) for values in (X, y))
    np.testing.assert_allclose(CompressiveFLD().fit(rows, labels).coef_, CompressiveFLD().fit(X, y).coef_)


def test_arrays_from_a_shuffled_frame_are_refused_however_they_are_chunked(anywhere):
    frame = dd.from_pandas(FRAME, 12).sort_values("key")
    rows = frame[COLUMNS].to_dask_array(lengths=True).rechunk({0: 50})
    with pytest.raises(InputError, match=r"\.persist\(\)"):
        CompressiveFLD().fit(rows, frame.label.compute().to_numpy(str))


@pytest.mark.parametrize("method", ["tasks", "p2p"])
def test_rechunked_arrays_keep_their_order(method, on_cluster):
    with on_cluster():
        rows, labels = (da.from_array(values, 100).rechunk(-1, method=method).rechunk(300) for values in (X, y))
        np.testing.assert_allclose(CompressiveFLD().fit(rows, labels).coef_, CompressiveFLD().fit(X, y).coef_)
