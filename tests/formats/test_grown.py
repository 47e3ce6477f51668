"""Stores that a release appended to, as ``write_samples.py`` made them then."""

import tarfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

from rpdask import ingest, open_dataset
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
