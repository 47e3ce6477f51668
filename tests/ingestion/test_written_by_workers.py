"""Sources of every kind, on disk and at URLs, become the same store, whose chunks the workers write."""

import gzip
import os
from collections import Counter
from pathlib import Path

import anndata
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr
from sklearn.datasets import dump_svmlight_file

from rpdask import InputError, ingest
from rpdask.ingestion import sources
from rpdask.readers import text
from rpdask.readers.matrices import arrays
from rpdask.readers.matrices import arrays as compressed
from rpdask.runtime import spill
from rpdask.store import chunks, remote_sources
from tests.samples import blobs, dense
from tests.servers import serving_http

pytestmark = pytest.mark.filterwarnings("ignore:.*(Transforming to str index|Consolidated metadata|zarr v2)")
X, y = blobs(700, 5, 3)
X = np.where(np.abs(X) < 0.5, 0, X).round(3)
FRAME = pd.DataFrame(X).add_prefix("x").assign(y=y)
BY_COLUMN, BY_FILE = {"label": "y"}, {"label_file": "y.npy"}
FORMATS = {
    "rows.csv": (lambda path: FRAME.to_csv(path, index=False), BY_COLUMN),
    "rows.csv.gz": (lambda path: path.write_bytes(gzip.compress(FRAME.to_csv(index=False).encode())), BY_COLUMN),
    "rows.jsonl": (lambda path: FRAME.to_json(path, orient="records", lines=True), BY_COLUMN),
    "parts": (lambda path: dd.from_pandas(FRAME, 3).to_parquet(path, write_index=False), BY_COLUMN),
    "rows.svm": (lambda path: dump_svmlight_file(X, y, str(path)), {}),
    "rows.npy": (lambda path: np.save(path, X), BY_FILE),
    "columns.npy": (lambda path: np.save(path, np.asfortranarray(X)), BY_FILE),
    "rows.npz": (lambda path: sp.save_npz(path, sp.csc_array(X)), BY_FILE),
    "rows.mtx": (lambda path: scipy.io.mmwrite(path, sp.coo_array(X)), BY_FILE),
    "rows.zarr": (lambda path: zarr.create_array(path, data=X, chunks=(300, 3)), BY_FILE),
    "dense.h5ad": (lambda path: anndata.AnnData(X, FRAME[["y"]]).write_h5ad(path), BY_COLUMN),
    "csr.h5ad": (lambda path: anndata.AnnData(sp.csr_matrix(X), FRAME[["y"]]).write_h5ad(path), BY_COLUMN),
    "csr.zarr": (lambda path: anndata.AnnData(sp.csr_matrix(X), FRAME[["y"]]).write_zarr(path), BY_COLUMN),
}


@pytest.fixture(autouse=True)
def small_parts(tmp_path, monkeypatch, small_chunks):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", y)
    for module, name, value in [
        (text, "PART_BYTES", 5000),
        (arrays, "BLOCK_BYTES", 5000),
        (compressed, "BIN_ENTRIES", 500),
        (remote_sources, "_HEAD_BYTES", 9000),
        (remote_sources, "_MIN_READ_AHEAD", 5000),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def written_here(monkeypatch):
    """The chunks that this process writes."""
    files, write = [], chunks._write
    monkeypatch.setattr(chunks, "_write", lambda file, *rest: files.append(file) or write(file, *rest))
    return lambda: [file for file in files if file.name.startswith("c.")]


def check(store):
    np.testing.assert_array_equal(dense(store.X), X)
    np.testing.assert_array_equal(store.y, y)


@pytest.mark.parametrize("name", [*FORMATS, "dask array", "sparse dask array", "dask frame", "store"])
@pytest.mark.every(3)
def test_the_driver_writes_only_the_chunks_at_an_arrays_ends(name, on_cluster, written_here):
    if name in FORMATS:
        FORMATS[name][0](source := Path(name).absolute())
        options = FORMATS[name][1]
    else:
        rows = da.from_array(X, (90, -1))
        source, options = {
            "dask array": lambda: (rows, {"y": da.from_array(y, 200)}),
            "sparse dask array": lambda: (rows.map_blocks(sp.csr_array), {"y": y}),
            "dask frame": lambda: (dd.from_pandas(FRAME, 4), BY_COLUMN),
            "store": lambda: (ingest(sp.csr_array(X), y=y)[np.arange(700)], {}),
        }[name]()
    before = len(written_here())
    with on_cluster():
        store = ingest(source, "store", **options)
    check(store)
    arrays_written = [file.parent for file in written_here()[before:]]
    assert max(Counter(arrays_written).values()) <= 2
    assert len(arrays_written) < len(list(Path("store").rglob("c.*"))) / 4


def test_the_driver_writes_what_the_workers_cannot(on_cluster, written_here):
    FRAME.to_csv("rows.csv", index=False)
    with on_cluster():
        store = ingest("rows.csv", "memory://only-here", label="y", overwrite=True)
    check(store)
    assert len(written_here()) > 50
    fsspec.filesystem("memory").store.clear()


def test_a_large_spool_is_split_among_the_workers(on_cluster, monkeypatch):
    monkeypatch.setattr(spill, "_MOVABLE_BYTES", 0)
    FORMATS["rows.npz"][0](Path("rows.npz"))
    with on_cluster():
        store = ingest("rows.npz", "store", **BY_FILE)
    check(store)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.every(3)
def test_a_source_at_a_url_is_read_where_it_is(root, name, monkeypatch):
    if not (root.startswith("ftp") and name.endswith(".zarr")):
        monkeypatch.setattr(sources, "_download", None)
    save, options = FORMATS[name]
    save(Path(name))
    system, path = fsspec.url_to_fs(root)
    for file in (own for own in (Path("y.npy"), Path(name), *Path(name).rglob("*")) if own.is_file()):
        system.makedirs(os.path.dirname(f"{path}/{file}"), exist_ok=True)
        system.pipe_file(f"{path}/{file}", file.read_bytes())
    options = {"label_file": f"{root}/y.npy"} if options is BY_FILE else options
    check(ingest(f"{root}/{name}", "store", **options))
    assert len(ingest(name, "store", append=True, **FORMATS[name][1])) == 700  # it has the same fingerprint


def test_a_web_server_that_serves_ranges_is_asked_for_them(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_download", None)
    FRAME.to_csv("rows.csv", index=False)
    with serving_http(tmp_path) as server:
        server.ranges = []
        check(ingest(f"{server.url}/rows.csv", label="y"))
    assert len(server.ranges) > 4


@pytest.mark.parametrize("size", [50, 20_000])
def test_a_source_that_is_replaced_after_it_was_listed_is_refused(s3, size):
    bucket = fsspec.filesystem("s3", skip_instance_cache=True)
    bucket.pipe("bucket/rows", b"a" * size)
    file = remote_sources.Listed.of(remote_sources.Remote("s3://bucket/rows"))
    bucket.pipe("bucket/rows", b"b" * 30_000)
    with pytest.raises(InputError, match="changed while it was read"), file.open("rb") as opened:
        opened.read(size)
