import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from rpdask import load, open_dataset

pytestmark = pytest.mark.nothing_chosen

X, PLANTED = make_blobs(90, 4, centers=3, random_state=1)
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(name=[f"r{i}" for i in range(90)], site=PLANTED)


@pytest.mark.parametrize("scale", ["", "--scale standard"])
def test_neighbours_go_by_column_names_and_carry_ids(rpdask, scale):
    TABLE[20:].to_csv("data.csv", index=False)
    TABLE[:20].iloc[:, ::-1].to_parquet("queries.parquet")
    rpdask(f"neighbours data.csv queries.parquet out.csv --top 3 --id name --drop site {scale}")
    found, true = pd.read_csv("out.csv"), cdist(*np.split(X / (X[20:].std(axis=0) if scale else 1), [20]))
    assert found["query"].tolist() == TABLE.name[:20].repeat(3).tolist()
    assert found["rank"].tolist() == [1, 2, 3] * 20
    assert found["neighbour"].tolist() == TABLE.name[20 + np.argsort(true)[:, :3].ravel()].tolist()
    np.testing.assert_allclose(found["distance"], np.sort(true)[:, :3].ravel(), rtol=1e-5)


def test_rows_without_ids_go_by_their_number(rpdask):
    rpdask("ingest rows.npz store")
    facts = json.loads(rpdask("neighbours store rows.npz out.parquet --top 1 --metric cosine --json"))
    assert pd.read_parquet("out.parquet")["neighbour"].tolist() == list(range(200))
    assert 0 < facts["share_measured_in_full"] < 0.1
    assert "only 200 rows" in rpdask("neighbours store store more.csv --top 201", 2)
    assert not Path("more.csv").exists()


def test_a_job_clusters_a_table(rpdask):
    TABLE.to_csv("data.csv", index=False)
    step = 'data = "data.csv"\nout = "out.csv"\nclusters = 3\nid = "name"\nkeep = ["site"]\nsave = "model"\n'
    Path("job.toml").write_text(f'[[step]]\ncommand = "cluster"\n{step}scale = "standard"')
    rpdask("run job.toml")
    found = pd.read_csv("out.csv")
    assert list(found) == ["id", "cluster", "distance", "site"]
    assert adjusted_rand_score(found["cluster"], found["site"]) == 1
    assert np.square(found["distance"]).sum() == pytest.approx(load("model")[-1].inertia_, rel=1e-5)
    assert load("model").predict(TABLE).tolist() == found["cluster"].tolist()
    rpdask("predict model data.csv again.csv --id name --keep site")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), found)
    assert "does not classify" in rpdask("evaluate model data.csv", 2)


def test_chosen_rows_need_ids_to_be_neighbours(rpdask):
    TABLE.to_csv("data.csv", index=False)
    assert "Give --id" in rpdask("neighbours data.csv data.csv out.csv --where site=1 --keep site --drop name", 2)


def test_scaled_projections_append_only_to_their_own_kind(rpdask):
    TABLE[list("abcd")].to_csv("data.csv", index=False)
    TABLE[list("abcd")][:50].to_csv("half.csv", index=False)
    rpdask("project data.csv small --k 2 --projection pca --scale standard --save map")
    np.testing.assert_allclose(open_dataset("small").X, PCA(2).fit_transform(X / X.std(axis=0)), atol=1e-5)
    rpdask("project half.csv same --using map")
    rpdask("project half.csv other --k 2 --projection pca --scale standard")
    rpdask("ingest same small --append")
    assert "Project both alike" in rpdask("ingest other small --append", 2)
    assert len(open_dataset("small")) == 140


def test_rows_of_one_class_are_planned_as_unlabelled(rpdask):
    Path("rows.svm").write_text("0 1:1 2:3\n0 1:2 3:1\n0 2:5\n")
    assert "too few columns" in rpdask("plan rows.svm")


def test_project_and_fit_take_pca(rpdask):
    rpdask("project rows.npz small --k 2 --projection pca")
    np.testing.assert_allclose(open_dataset("small").X, PCA(2).fit_transform(np.load("rows.npz")["X"]), atol=1e-9)
    rpdask("fit rows.npz model --k 2 --projection pca")
    assert load("model").projection_.kind_ == "pca"


def test_plan_without_labels_prints_a_projection_that_keeps_distances(rpdask):
    rows = np.random.default_rng(0).normal(size=(60, 3000))
    np.save("wide.npy", rows)
    printed = rpdask("plan wide.npy --plot plan.png")
    assert "no labels" in printed
    rpdask(printed.splitlines()[-1].removeprefix("rpdask "))
    small, pairs = open_dataset("STORE").X.compute(), np.triu_indices(60, 1)
    assert small.shape[1] == 1024  # 1.96 sqrt(2 / k) is 0.12 at 512, and 0.087 at 1,024
    assert np.mean(np.abs((cdist(small, small)[pairs] / cdist(rows, rows)[pairs]) ** 2 - 1) <= 0.1) > 0.95
    facts = json.loads(rpdask("plan wide.npy --max-k 64 --json"))
    assert (facts["recommended_k"], facts["command"]) == (3000, None)
    assert facts["trace"] == pytest.approx(rows.var(axis=0, ddof=1).sum())
    np.testing.assert_allclose(
        facts["top_eigenvalues"], PCA(8, svd_solver="full").fit(rows).explained_variance_, rtol=0.02
    )
