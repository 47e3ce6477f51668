import json

import anndata
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from rpdask import CompressiveFLD, InputError, ingest, open_dataset
from rpdask.store import chunks
from rpdask.store.manifest import open_archive
from rpdask.store.reader import Store
from tests.samples import DAMAGE, blobs, dense


@pytest.fixture(params=["dense", "csr"])
def written(request, tmp_path, small_chunks):
    X, y = blobs(333, 5, 3)
    X[np.abs(X) < 0.5] = X[100:200] = 0
    y = np.array(["naïve", "b", "NA"])[y]
    ingest(X if request.param == "dense" else sp.csr_array(X), tmp_path / "store", y=y)
    return tmp_path / "store", X, y


def test_a_store_gives_back_its_rows(written):
    path, X, y = written
    dataset = open_dataset(path)
    np.testing.assert_array_equal(dense(dataset.X), X)
    np.testing.assert_array_equal(dataset.y.compute(), y)
    assert dataset.X.chunks[0] == dataset.y.chunks[0]
    assert dataset.classes == dict(zip(*np.unique(y, return_counts=True), strict=True))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("compression", ["auto", "none"])
def test_small_sparse_blocks_are_the_rows_and_no_chunk_is_read_twice(
    dtype, compression, tmp_path, small_chunks, monkeypatch
):
    rng = np.random.default_rng(0)
    shares = rng.choice([0, 0.01, 0.05, 1], (150, 1), p=[0.3, 0.3, 0.35, 0.05])  # a full row spans several chunks
    X = (rng.integers(1, 99, (150, 400)) * (rng.random((150, 400)) < shares)).astype(dtype)
    ingest(sp.csr_array(X), tmp_path / "store", compression=compression)
    store, read, read_chunk = Store.of(open_archive(tmp_path / "store", "store")), [], chunks._read_chunk
    monkeypatch.setattr(chunks, "_read_chunk", lambda *chunk: read.append((*chunk[0], chunk[2])) or read_chunk(*chunk))
    assert len(list(store.blocks(0, 150, small=True))) > 10
    for start, stop in (0, 150), *np.sort(rng.choice(151, (20, 2), replace=False)).tolist():
        read.clear()
        np.testing.assert_array_equal(sp.vstack(list(store.blocks(start, stop, small=True))).toarray(), X[start:stop])
        assert len(read) == len(set(read))


@pytest.mark.filterwarnings("ignore:Transforming to str index")
def test_anndata_opens_a_store(written):
    path, X, y = written
    table = anndata.read_zarr(path)
    np.testing.assert_array_equal(dense(table.X), X)
    assert table.obs["label"].tolist() == y.tolist()
    assert zarr.open_group(path, mode="r").metadata.zarr_format == 3


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("array", ["X", "obs/label/codes"])
def test_a_damaged_chunk_is_named(written, damage, array):
    first, second, *_ = sorted((written[0] / array).rglob("c.*"))
    damage(first, second)
    with pytest.raises(InputError, match=str(first)):
        CompressiveFLD().fit(open_dataset(written[0]))


@pytest.mark.parametrize(("key", "value", "message"), [("shape", [332, 5], "damaged"), ("format_version", 99, "newer")])
def test_a_changed_manifest_is_refused(written, key, value, message):
    marker = written[0] / "zarr.json"
    content = json.loads(marker.read_text())
    content["attributes"]["rpdask"][key] = value
    marker.write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        open_dataset(written[0])


def test_an_open_dataset_never_reads_a_rewritten_store(written):
    path, X, y = written
    old = open_dataset(path)
    ingest(X + 1, path, y=y, overwrite=True)
    with pytest.raises(InputError):
        old.X.compute()
    np.testing.assert_array_equal(open_dataset(path).X.compute(), X + 1)


def test_a_failed_ingest_loses_nothing(written):
    path, X, y = written
    with pytest.raises(FileExistsError):
        ingest(X, path, y=y)
    with pytest.raises(InputError, match="Row 300"):
        ingest(np.where(np.arange(333)[:, None] >= 300, np.nan, X), path, y=y, overwrite=True)
    with pytest.raises(InputError, match="input"):
        ingest(open_dataset(path), path, overwrite=True)
    assert [child.name for child in path.parent.iterdir()] == ["store"]
    np.testing.assert_array_equal(dense(open_dataset(path).X), X)


def test_a_folder_of_other_files_is_never_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(InputError, match="did not write"):
        ingest(np.eye(3), tmp_path, overwrite=True)
    assert (tmp_path / "thesis.txt").exists()


def test_a_mistyped_path_is_not_created(tmp_path):
    with pytest.raises(FileNotFoundError):
        open_dataset(tmp_path / "typo")
    assert not list(tmp_path.iterdir())
