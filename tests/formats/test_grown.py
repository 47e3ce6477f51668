"""Stores that a release appended to, as ``write_samples.py`` made them then."""

import json
import tarfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

from rpdask import InputError, ingest, open_dataset
from rpdask.store.paths import digest
from tests.formats.write_samples import STORES, shop_rows
from tests.samples import dense

ARCHIVES = sorted(Path(__file__).parent.glob("v*/grown.tar.xz"))
pytestmark = pytest.mark.filterwarnings("ignore:Transforming to str index")


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda archive: archive.parent.name)
def unpacked(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(request.param) as opened:
        opened.extractall(filter="data")


@pytest.mark.parametrize("name", ["dense", "sparse", "text"])
def test_a_store_holds_the_rows_of_both_files_and_skips_them(name):
    suffix, options = STORES[name]
    files = [f"{name}-first{suffix}", f"{name}-second{suffix}"]
    fresh = ingest(files, **options)
    for store in open_dataset(f"{name}.zarr"), ingest(files, f"{name}.zarr", append=True, **options):
        np.testing.assert_array_equal(dense(store.X), dense(fresh.X))
        np.testing.assert_array_equal(store.y, fresh.y)
        assert store.classes == fresh.classes
    if name == "text":
        np.testing.assert_array_equal(store.weights, np.r_[1 + np.arange(48) % 4, 1 + np.arange(24) % 4])


@pytest.mark.parametrize("store", ["shops.zarr", "objects/shops.zarr"])
def test_a_store_that_gained_a_category_gains_another(store):
    third = shop_rows(3).replace("east", "middle")
    third.to_csv("shops-3.csv", index=False)
    grown = ingest("shops-*.csv", store, append=True)
    frame = pd.concat([shop_rows(1), shop_rows(2), third], ignore_index=True)
    expected = pd.get_dummies(frame.drop(columns="kind"), prefix_sep="=").astype(float)
    np.testing.assert_array_equal(grown.X, expected[grown.feature_names])
    np.testing.assert_array_equal(grown.y, frame["kind"])
    table = anndata.read_zarr(next(Path(store).glob("version-*"), store))
    np.testing.assert_array_equal(table.X, expected[table.var_names])


@pytest.mark.parametrize("edit", [lambda rows: rows.assign(kind=0), lambda rows: pd.concat([rows, rows[:1]])])
@pytest.mark.parametrize("seen_since", [False, True])
def test_a_store_refuses_its_file_after_a_change(edit, seen_since):
    if seen_since:
        shop_rows(3).replace("east", "middle").to_csv("shops-3.csv", index=False)
        ingest("shops-*.csv", "shops.zarr", append=True)
    edit(shop_rows(2)).to_csv("shops-2.csv", index=False)
    with pytest.raises(InputError, match=r"shops-2\.csv has changed"):
        ingest("shops-*.csv", "shops.zarr", append=True)


def test_a_job_goes_on_from_its_records(rpdask):
    """It repeats no append, and still knows its outputs."""
    predictions = Path("nights.csv").resolve()
    file_stamp = digest([(str(predictions), predictions.stat().st_size, predictions.stat().st_mtime_ns)])
    for file in Path("job.runs").iterdir():
        record = json.loads(file.read_text().replace("FOLDER", str(Path.cwd())))
        record["steps"][-1]["outputs"] = {str(predictions): file_stamp}  # an archive keeps no exact time
        file.write_text(json.dumps(record))
    for night in 2, 1:
        rpdask(f"run job.toml --set night={night}")
        assert len(open_dataset("nights.zarr")) == 72
