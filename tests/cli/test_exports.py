"""What predict and project write for other programs."""

import json
import os
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from rpdask import RandomProjection, Scaler, ingest, load, open_dataset, save
from tests.samples import blobs

pytestmark = pytest.mark.nothing_chosen

X, y = blobs(400, 6, 3)
FRAME = pd.DataFrame(X).add_prefix("x").assign(y=np.array(list("abc"))[y], name=[f"r{n}" for n in range(400)], w=2.0)


@pytest.fixture(autouse=True)
def store(rpdask, small_chunks):
    FRAME.to_parquet("rows.parquet")
    return ingest("rows.parquet", "store", label="y", id="name", weight="w")


@pytest.fixture(params=["threads", "workers"])
def cluster(request):
    if request.param == "threads":
        return ""
    return f"--scheduler {request.getfixturevalue('two_workers').scheduler.address}"


@pytest.mark.every(2)
def test_parts_hold_what_the_one_file_holds(rpdask, cluster):
    rpdask("fit store model --method fld")
    for out in "one.csv", "one.parquet", "parts", "named.parquet/":
        rpdask(f"predict model store {out} --probability {cluster}")
        found = pd.read_csv(out) if out == "one.csv" else pd.read_parquet(out)
        assert found["id"].tolist() == FRAME["name"].tolist()
        np.testing.assert_allclose(found.filter(like="prob_"), load("model").predict_proba(X))
    assert len(os.listdir("parts")) > 4


def test_parts_replace_only_parts(rpdask, root, monkeypatch):
    rpdask("fit store model --method fld")
    rpdask(f"predict model store {root}/out/")
    assert "exists" in rpdask(f"predict model store {root}/out", status=2)
    monkeypatch.setattr("rpdask.engine.partitions._SMALLEST_PARTITION", 10**6)
    rpdask(f"predict model store {root}/out --scores --overwrite")
    system, path = fsspec.url_to_fs(f"{root}/out", skip_instance_cache=True)
    assert [name.rpartition("/")[2][:17] for name in system.find(path)] == ["_SUCCESS", "part-000000000000"]
    assert ingest(f"{root}/out", id="id", label="prediction").shape == (400, 3)
    system.rm(f"{path}/_SUCCESS")
    assert "did not end" in rpdask(f"ingest {root}/out copy", status=2)
    system.pipe_file(f"{path}/part-0.parquet", b"theirs")
    assert "not replaced" in rpdask(f"predict model store {root}/out --overwrite", status=2)
    assert "not replaced" in rpdask("predict model rows.parquet store --overwrite", status=2)


@pytest.mark.slow
def test_a_projection_is_written_in_the_form_that_its_name_asks_for(rpdask, cluster):
    expected = RandomProjection(4, random_state=3).fit_transform(X)
    for out in "out.npy", "out.parquet", "parts.parquet/", "small/":
        rpdask(f"project store {out} --k 4 --seed 3 {cluster}")
    np.testing.assert_allclose(np.load("out.npy"), expected)
    np.testing.assert_allclose(open_dataset("small").X, expected)
    for out in "out.parquet", "parts.parquet":
        found = pd.read_parquet(out)
        np.testing.assert_allclose(np.stack(found["features"]), expected)
        assert found[["id", "label", "weight"]].values.tolist() == FRAME[["name", "y", "w"]].values.tolist()


def test_a_saved_projection_maps_a_second_file_alike(rpdask):
    rpdask("project store first --kernel rbf --random-features 16 --save map")
    second = FRAME[:50].iloc[:, ::-1]
    second.to_csv("second.csv", index=False)
    rpdask("project second.csv second --using map")
    np.testing.assert_allclose(open_dataset("second").X, open_dataset("first").X[:50], atol=1e-12)
    rpdask("fit first model --method fld")
    assert json.loads(rpdask("evaluate model second --json"))["total_weight"] == second["w"].sum()
    assert "--k has no effect" in rpdask("project store other --using map --k 3", status=2)
    assert "lies inside the output" in rpdask("project store both --k 3 --save both --overwrite", status=2)
    rpdask("fit store classifier --method fld")
    assert "no projection" in rpdask("project store other --using classifier", status=2)


def test_a_saved_pipeline_of_transformers_is_a_projection(rpdask, store):
    pipeline = make_pipeline(Scaler(), RandomProjection(3, random_state=0)).fit(store)
    save(pipeline, "map")
    rpdask("project rows.parquet out.npy --using map")
    np.testing.assert_allclose(np.load("out.npy"), pipeline.transform(store).X)


def test_a_job_writes_its_parts_once(rpdask, capsys):
    steps = '{command="fit", data="store", model="m", method="fld"}, '
    steps += '{command="predict", model="m", data="store", out="out.parquet/"}'
    Path("job.toml").write_text(f"step = [{steps}]")
    rpdask("run job.toml")
    written = Path("out.parquet/_SUCCESS").stat().st_mtime_ns
    rpdask("run job.toml")
    assert Path("out.parquet/_SUCCESS").stat().st_mtime_ns == written
    Path("job.toml").write_text(f"step = [{steps.replace('fld', 'logistic')}]")
    rpdask("run job.toml")
    assert pd.read_parquet("out.parquet")["prediction"].tolist() == load("m").predict(X).tolist()


@pytest.mark.filterwarnings("default")
def test_a_projection_that_is_named_like_another_kind_of_file_draws_a_warning(rpdask):
    rpdask("project rows.npz small.csv --k 4")
    assert "small.csv will be a store" in rpdask.warnings
