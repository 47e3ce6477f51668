"""Narrow types and compression: what they save, and that they change no value."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import zarr
from pyarrow import parquet

from rpdask import CompressiveFLD, InputError, SamplingSVC, ingest
from rpdask.native.matrices import widened
from tests.samples import dense

pytestmark = pytest.mark.filterwarnings("ignore:Transforming to str index")
RNG = np.random.default_rng(0)
NARROW = [np.float16, np.int8, np.uint8, np.int16, np.uint16]


def extremes(dtype, shape=(70, 6)):
    if dtype is np.float16:
        return RNG.normal(size=shape).astype(dtype)
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def saved(X, form, folder):
    if form in ("array", "dask"):
        return X if form == "array" else da.from_array(X, (13, 4))
    lists = pa.table({"v": pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])})
    savers = {
        "npy": lambda path: np.save(path, np.asfortranarray(X)),
        "npz": lambda path: np.savez(path, X=X),
        "zarr": lambda path: zarr.create_array(path, data=X),
        "h5ad": anndata.AnnData(X).write_h5ad,
        "lists": lambda path: parquet.write_table(lists, path),
        "columns": pd.DataFrame(X).add_prefix("x").to_parquet,
        "store": lambda path: ingest(X, path),
    }
    savers[form](path := folder / f"source.{form}")
    return path


def test_every_float16_is_widened_as_numpy_does_it():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(widened(halves), halves.astype(np.float32), strict=True)
    assert np.signbit(widened(halves)).sum() == 2**15


@pytest.mark.parametrize("form", ["array", "dask", "npy", "npz", "zarr", "h5ad", "lists", "columns", "store"])
@pytest.mark.parametrize("dtype", NARROW)
def test_a_narrow_type_is_stored_as_it_came_and_read_as_float32(dtype, form, tmp_path, small_chunks):
    store = ingest(saved(X := extremes(dtype), form, tmp_path), tmp_path / "store")
    np.testing.assert_array_equal(store.X.compute(), X.astype(np.float32), strict=True)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "store/X", mode="r")[:], X, strict=True)


@pytest.mark.parametrize("model", [CompressiveFLD(3, random_state=0), SamplingSVC(random_state=0)], ids=["fld", "svm"])
def test_a_narrow_store_gives_the_model_of_the_wide_one(model):
    X, y = extremes(np.float16, (300, 6)), np.arange(300) % 2
    narrow, wide = (model.fit(ingest(rows, y=y)[np.arange(5, 280)]).coef_ for rows in (X, X.astype(np.float32)))
    np.testing.assert_array_equal(narrow, wide)


def test_values_that_the_stated_type_does_not_hold_are_kept(tmp_path):
    X = extremes(np.uint8)
    misstated = da.from_array(X, 20).map_blocks(lambda block: block / 4, dtype=np.uint8)
    np.testing.assert_array_equal(ingest(misstated).X, X / 4)
    repeated = sp.csr_array((np.array([200, 200, 7], np.uint8), [1, 1, 0], [0, 2, 3]), (2, 2))
    assert dense(ingest(repeated).X).tolist() == [[0, 400], [7, 0]]
    gap = pa.table({"x": pa.array([1, None, 4], pa.int8())})
    assert ingest(gap).X.compute().ravel().tolist() == [1, 2.5, 4]
    ingest(X, tmp_path / "store")
    np.testing.assert_array_equal(ingest(misstated, tmp_path / "store", append=True).X, np.vstack([X, X / 4]))


def test_infinity_in_a_narrow_type_is_refused():
    (X := extremes(np.float16))[31, 2] = np.inf
    with pytest.raises(InputError, match="Row 31"):
        ingest(X)


@pytest.mark.slow
def test_float16_takes_its_own_bytes_and_ones_take_nearly_none(tmp_path):
    ingest(X := extremes(np.float16, (9000, 512)), tmp_path / "dense", y=np.arange(9000) % 3)
    assert size_of(tmp_path / "dense") < 1.02 * X.nbytes
    columns = np.sort(RNG.integers(2**22, size=(40_000, 30)), axis=1)
    ones = sp.csr_array((np.ones(columns.size), columns.ravel(), 30 * np.arange(40_001)), (40_000, 2**22))
    store = ingest(ones, tmp_path / "sparse")
    assert size_of(tmp_path / "sparse/X") < 3 * ones.nnz
    assert store.X.dtype == np.float64
    assert (ones != anndata.read_zarr(tmp_path / "sparse").X).nnz == 0


def test_each_compression_gives_the_same_rows(rpdask, tmp_path):
    np.save("counts.npy", X := RNG.poisson(0.2, (4096, 512)).astype(np.float32))
    for choice in "none", "auto", "zstd":
        rpdask(f"ingest counts.npy {choice} --compression {choice}")
        np.testing.assert_array_equal(anndata.read_zarr(choice).X, X)
        np.testing.assert_array_equal(ingest(X[:3], choice, append=True).X, np.vstack([X, X[:3]]))
    assert size_of(tmp_path / "zstd") < size_of(tmp_path / "auto") < X.nbytes / 4 < size_of(tmp_path / "none")
    assert "auto" in rpdask("ingest counts.npy other --compression gzip", status=2)
