"""Choosing rows and files by a column's values. pandas says which those are."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from rpdask import CompressiveFLD, InputError, ingest, load, open_dataset
from tests.samples import blobs, dense

X, y = blobs(240, 4)
X = X.round(4)
DAYS = pd.Timestamp("2026-11-25") + pd.to_timedelta(np.arange(240) // 20, "D")
FRAME = pd.DataFrame(X).add_prefix("x").assign(y=y, day=DAYS, hour=np.arange(240) % 24, site=["n", "s 9", "s 10"] * 80)
KEPT = {"label": "y", "keep": ["day", "hour", "site"]}
SAVERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "unpadded": lambda path: FRAME.assign(day=[f"{d.year}/{d.month}/{d.day}" for d in DAYS]).to_csv(path, index=False),
    "parquet": FRAME.to_parquet,
    "dates": FRAME.assign(day=DAYS.date).to_parquet,
    "zoned": FRAME.assign(day=DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")).to_parquet,
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_conditions_choose_the_rows_that_pandas_does(save, tmp_path):
    save(tmp_path / "file")
    store = ingest(tmp_path / "file", **KEPT)
    for chosen, mask in [
        (store.where("day>=2026-12-01"), FRAME.day >= "2026-12-01"),
        (store.where(" Day == 2026-12-1 "), FRAME.day == "2026-12-01"),
        (store.where("hour<10").where("hour!=3"), (FRAME.hour < 10) & (FRAME.hour != 3)),
        (store.where("site='s 9'"), FRAME.site == "s 9"),
        (store.last(7, by="day"), FRAME.day >= "2026-11-30"),
        (store.last(15, by="hour").last(99, by="day"), FRAME.hour >= 9),
        (store.where("site!=n").last(1, by="site"), FRAME.site == "s 10"),
    ]:
        np.testing.assert_array_equal(chosen.X, X[mask])
        assert chosen.classes == FRAME.y[mask].value_counts().to_dict()


@pytest.mark.parametrize("cells", [[1, None, 3.0], ["1", "", "3"], ["1", "NA", "3"]])
def test_a_missing_cell_meets_no_condition(cells):
    store = ingest(pd.DataFrame({"x": [0.5, 1.5, 2.5], "n": cells}), keep="n")
    assert [len(own) for own in (store.where("n!=3"), store.where("n>0"), store.last(9, by="n"))] == [1, 2, 2]


@pytest.mark.parametrize(
    ("cells", "choose", "cause"),
    [
        (["1", "2"], "m>1", "not a kept column"),
        (["1", "2"], "n", "A condition is"),
        (["1", "2"], "n=>1", "A condition is"),
        (["1", "2"], "n>0 and n<2", "several conditions"),
        (["1", "2"], "n>2", "No row has n>2"),
        (["1", "two"], "n>0", "'two'"),
        ([20261201, 20261202], "n>=2026-12-01", "holds numbers"),
        (["2026-12-01", "2026-12-02"], "n>=12/01/2026", "Write dates as"),
        (["12/01/2026", "01/02/2027"], "n==2026-12-01", "Write dates as"),
        (["2026-12-01", "2026-12-02"], "n!=01/12/2026", "which is a date"),
        (["2026-12-01", "2026-12-02"], "n!=20261201", "which is a date"),
        (["12/01/2026", "01/02/2027"], 1, "Write dates as"),
        (["1 Dec 2026", "1 Feb 2027"], 1, "Write dates as"),
        (["1", "two"], 1, "'two'"),
        (["1", "2"], 0, "at least 1"),
    ],
)
def test_what_could_choose_the_wrong_rows_is_refused(cells, choose, cause):
    store = ingest(pd.DataFrame({"x": [0.5, 1.5], "n": cells}), keep="n")
    with pytest.raises(InputError, match=cause):
        store.where(choose) if isinstance(choose, str) else store.last(choose, by="n")


@pytest.mark.parametrize("sparse", [False, True])
def test_chunks_without_a_chosen_row_are_not_read(sparse, tmp_path, small_chunks, monkeypatch):
    anndata = pytest.importorskip("anndata")
    monkeypatch.setattr("rpdask.engine.partitions._SMALLEST_PARTITION", 10**6)
    obs = pd.DataFrame({"y": y, "late": (np.arange(240) + 32) // 32 % 7}, map(str, range(240)))
    store = ingest(anndata.AnnData(sp.csr_matrix(X) if sparse else X, obs), tmp_path / "store", label="y", keep="late")
    values = tmp_path / "store" / ("X/data" if sparse else "X")
    for index in range(2, 14) if sparse else range(1, 7):
        (values / (f"c.{index}" if sparse else f"c.{index}.0")).unlink()
    chosen, mask = store.where("late==1"), obs.late == 1
    np.testing.assert_array_equal(dense(chosen.X), X[mask])
    np.testing.assert_allclose(CompressiveFLD().fit(chosen).coef_, CompressiveFLD().fit(X[mask], y[mask]).coef_)
    assert len(dense(chosen.split(0.5, random_state=0)[0].X)) == 24


@pytest.fixture
def partitions(rpdask):
    FRAME.drop(columns="site").assign(day=DAYS.date).to_parquet("t", partition_cols=["day"])
    for file in Path("t").glob("day=2026-11-*/*"):
        file.write_bytes(b"PAR1 never read")


def test_folders_that_are_not_chosen_are_not_read(rpdask, partitions):
    late = (FRAME.day >= "2026-12-03") & (FRAME.day < "2026-12-06") & (FRAME.hour > 4)
    choice = "--last day:3 --where day<2026-12-06 --where hour>4"
    facts = json.loads(rpdask(f"fit t model --label y --keep hour --drop day --method fld --json {choice}"))
    assert facts["n_rows"] == late.sum()
    np.testing.assert_allclose(load("model").coef_, CompressiveFLD().fit(X[late], y[late]).coef_)
    rpdask(f"predict model t out.csv {choice}")
    assert pd.read_csv("out.csv")["prediction"].tolist() == load("model").predict(X[late]).tolist()
    assert "No folder has day>2027-01-01" in rpdask("fit t other --label y --where day>2027-01-01", status=2)
    assert "day:7" in rpdask("fit t other --label y --last day", status=2)


def test_a_nightly_job_trains_on_the_last_days_of_a_growing_store(rpdask):
    steps = '{command="ingest", sources=["raw"], store="all", append=true, label="y", keep=["day"]}, '
    steps += '{command="fit", data="all", model="m", method="fld", last="day:2"}'
    Path("job.toml").write_text(f"step = [{steps}]")
    Path("raw").mkdir()
    for day in range(3):
        FRAME.drop(columns=["hour", "site"])[20 * day :][:20].to_csv(f"raw/{day}.csv", index=False)
        rpdask("run job.toml")
    assert len(open_dataset("all")) == 60
    np.testing.assert_allclose(load("m").coef_, CompressiveFLD().fit(X[20:60], y[20:60]).coef_)


@pytest.mark.parametrize("choice", [{"last": "day:1"}, {"where": "day>=2026-12-06"}])
def test_the_chosen_rows_of_files_are_appended_once(tmp_path, choice):
    for number in range(3):
        FRAME[80 * number :][:80].to_csv(tmp_path / f"{number}.csv", index=False)
    ingest(tmp_path / "0.csv", tmp_path / "store", **KEPT)
    for _ in range(2):
        store = ingest(tmp_path / "*.csv", tmp_path / "store", append=True, **choice)
        np.testing.assert_array_equal(store.X, np.vstack([X[:80], X[220:]]))
    for other in {}, {"where": "day>=2026-12-05"}:
        with pytest.raises(InputError, match="another `where` or `last`"):
            ingest(tmp_path / "2.csv", tmp_path / "store", append=True, **other)


@pytest.mark.parametrize(
    ("cells", "choose", "rows"),
    [
        (np.float32([0.1, 0.2, 0.3]), "n<=0.2", [0, 1]),
        (np.float32([0.1, 0.2, 0.3]), "n==0.1", [0]),
        (["7", "007", "8"], "n==7", [0, 1]),
        (["7", "007", "8"], 'n=="007"', [1]),
        (["12e345", "99e999", "ab"], "n==12e345", [0]),
        (["market2", "market10", "market1"], 1, [1]),
    ],
)
def test_cells_that_look_alike_are_told_apart(cells, choose, rows):
    store = ingest(pd.DataFrame({"x": [0.0, 1.0, 2.0], "n": cells}), keep="n")
    chosen = store.where(choose) if isinstance(choose, str) else store.last(choose, by="n")
    assert chosen.X.compute().ravel().tolist() == rows
