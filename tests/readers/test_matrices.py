"""Matrix Market, 10x, AnnData and zarr; and appending."""

import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr
from hypothesis import given
from hypothesis import strategies as st

from rpdask import CompressiveFLD, InputError, ingest, open_dataset, predict_table
from rpdask.readers.matrices import arrays
from rpdask.store import writer
from tests.samples import shared

X = sp.random_array((30, 7), density=0.3, format="csr", rng=0)
LABELS, GENES, CELLS = np.array(["b", "NK", "t"] * 10), [f"g{j}" for j in range(7)], [f"c{i}" for i in range(30)]


@pytest.fixture(autouse=True)
def small_bins(monkeypatch):
    monkeypatch.setattr(arrays, "BIN_ENTRIES", 11)


def values(dataset):
    rows = dataset.X.compute()
    return rows if isinstance(rows, np.ndarray) else rows.todense()


def annotated(matrix):
    table = anndata.AnnData(
        matrix, pd.DataFrame({"type": pd.Categorical(LABELS), "donor": np.arange(30)}, CELLS), pd.DataFrame(index=GENES)
    )
    table.layers["double"], table.raw = 2 * matrix, table[:, :3].copy()
    return table


WRITERS = {
    "mtx": lambda path, M: scipy.io.mmwrite(path.open("wb", 0), M.tocsc().tocoo()),
    "dense mtx": lambda path, M: scipy.io.mmwrite(path.open("wb", 0), M.toarray()),
    "csc npz": lambda path, M: sp.save_npz(path.open("wb", 0), M.tocsc()),
    "npy": lambda path, M: np.save(path.open("wb", 0), M.toarray()),
    "zarr 2": lambda path, M: zarr.create_array(path, data=M.toarray(), chunks=(4, 3), zarr_format=2),
    "zarr 3": lambda path, M: zarr.create_array(path, data=M.toarray(), chunks=(9, 2)),
}


@given(st.sampled_from(list(WRITERS)), st.integers(1, 90), st.integers(1, 90), st.booleans())
def test_random_matrices_come_back(tmp_path_factory, form, n, d, transpose):
    folder, M = tmp_path_factory.mktemp("matrix"), sp.random_array((n, d), density=0.6, format="csr", rng=n)
    WRITERS[form](folder / "file", M)
    np.testing.assert_allclose(
        values(ingest(folder / "file", folder / "store", transpose=transpose)), (M.T if transpose else M).toarray()
    )


def test_matrix_market_patterns_and_faults(tmp_path):
    head = "%%MatrixMarket matrix coordinate pattern symmetric\n% note\n2 2 2\n"
    (tmp_path / "file").write_text(head + "2  1\n1\t1\n")
    assert values(ingest(tmp_path / "file", tmp_path / "store")).tolist() == [[1, 1], [1, 0]]
    for body, cause in ("2 1\n", "cut off"), ("2 1\n3 1\n", "outside"), ("2 1\n1 x\n", "line 5"):
        (tmp_path / "file").write_text(head + body)
        with pytest.raises(InputError, match=cause):
            ingest(tmp_path / "file", tmp_path / "other")


def test_a_10x_folder_with_labels_by_barcode(tmp_path):
    (folder := tmp_path / "cells").mkdir()
    with gzip.open(folder / "matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, X.T)
    (folder / "barcodes.tsv").write_text("\n".join(CELLS))
    (folder / "features.tsv").write_text("".join(f"E{name}\t{name}\tGene Expression\n" for name in GENES))
    pd.DataFrame({"barcode": CELLS, "type": LABELS})[::-1].to_csv(tmp_path / "types.csv", index=False)
    dataset = ingest(folder, tmp_path / "store", label_file=tmp_path / "types.csv")
    np.testing.assert_allclose(values(dataset), X.toarray())
    assert (dataset.feature_names.tolist(), dataset.row_ids.compute().tolist(), dataset.y.compute().tolist()) == (
        GENES,
        CELLS,
        LABELS.tolist(),
    )


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("matrix", [X.toarray(), X, X.tocsc()], ids=["dense", "csr", "csc"])
@pytest.mark.parametrize("write", ["write_h5ad", "write_zarr"])
def test_anndata(tmp_path, matrix, write):
    getattr(annotated(matrix), write)(tmp_path / "file")
    for layer, expected in (None, X), ("double", 2 * X), ("raw", X[:, :3]):
        dataset = ingest(tmp_path / "file", tmp_path / "store", label="Type", keep="donor", layer=layer, overwrite=True)
        np.testing.assert_array_equal(values(dataset), expected.toarray())
        assert dataset.feature_names.tolist() == GENES[: expected.shape[1]]
    assert dataset.y.compute().tolist() == LABELS.tolist()
    assert dataset.row_ids.compute().tolist() == CELLS
    assert dataset.obs["donor"].compute().tolist() == list(range(30))


def test_the_layout_from_before_anndata_0_7(tmp_path):
    classes, codes = np.unique(LABELS, return_inverse=True)
    with h5py.File(tmp_path / "file", "w") as file:
        file["obs"] = np.rec.fromarrays([np.array(CELLS, "S"), codes], names="index,type")
        file["var"], file["uns/type_categories"] = (
            np.rec.fromarrays([np.array(GENES, "S")], names="index"),
            classes.astype("S"),
        )
        file["X/data"], file["X/indices"], file["X/indptr"] = X.data, X.indices, X.indptr
        file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=X.shape)
    dataset = ingest(tmp_path / "file", tmp_path / "store", label="type")
    np.testing.assert_array_equal(values(dataset), X.toarray())
    assert dataset.y.compute().tolist() == LABELS.tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["pbmc-small", "pbmc-small-x-csr", "pbmc-small-x-csc"])
def test_real_cells_match_anndata(tmp_path, name):
    table, dataset = (
        anndata.read_h5ad(shared(f"wild/{name}.h5ad")),
        ingest(shared(f"wild/{name}.h5ad"), tmp_path / "store", label="groups"),
    )
    np.testing.assert_array_equal(values(dataset), table.to_df())
    assert dataset.y.compute().tolist() == table.obs["groups"].tolist()


def test_real_news_match_scipy(tmp_path):
    dataset = ingest(shared("wild/bbc.mtx"), tmp_path / "store", label_file=shared("wild/bbc.classes"), transpose=True)
    assert (dataset.X.compute().tocsr() != scipy.io.mmread(shared("wild/bbc.mtx")).T).nnz == 0
    np.testing.assert_array_equal(dataset.y, np.loadtxt(shared("wild/bbc.classes"), comments="%")[:, 1])


def test_appending_adds_new_classes_and_columns_once_and_atomically(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_PER_ROW_CHUNK", 16)
    for name, content in {"a": "5 0:1\n" * 9, "b": "2 3:7\n5 1:2\n", "c": "1 1:1\n1 x\n"}.items():
        (tmp_path / name).write_text(content)
    for name in "abab":
        ingest(tmp_path / name, tmp_path / "store", append=True)
    with pytest.raises(InputError, match="line 2"):
        ingest(tmp_path / "c", tmp_path / "store", append=True)
    monkeypatch.setattr(writer.StoreWriter, "close", lambda *_: pytest.fail("interrupted"))
    with pytest.raises(pytest.fail.Exception):
        ingest(np.eye(4), tmp_path / "store", y=np.arange(4), append=True)
    dataset = open_dataset(tmp_path / "store")
    assert values(dataset).tolist() == [[1, 0, 0, 0]] * 9 + [[0, 0, 0, 7], [0, 2, 0, 0]]
    assert dataset.y.compute().tolist() == [5] * 9 + [2, 5]


def test_appending_a_table_reads_it_as_the_first_and_loses_nothing(tmp_path):
    for name, content in {
        "a": "n,x,t,y\nr1,1,p,a\nr2,3,q,b\n",
        "b": "y,t,x,n\nc,q,,r3\n",
        "c": "n,x,t,y\nr4,1,new,a\n",
    }.items():
        (tmp_path / name).write_text(content)
    ingest(tmp_path / "a", tmp_path / "store", label="y", id="n")
    dataset = ingest(tmp_path / "b", tmp_path / "store", append=True)
    np.testing.assert_allclose(dataset.X, [[1, 1, 0], [3, 0, 1], [2, 0, 1]])
    assert (dataset.row_ids.compute().tolist(), list(dataset.classes)) == (["r1", "r2", "r3"], ["a", "b", "c"])
    dataset = ingest(tmp_path / "c", tmp_path / "store", append=True)
    np.testing.assert_allclose(dataset.X, [[1, 0, 1, 0], [3, 0, 0, 1], [2, 0, 0, 1], [1, 1, 0, 0]])
    with pytest.raises(InputError, match="has no column 'u'"):
        ingest([{"n": "r5", "x": 1, "t": "p", "y": "a", "u": 1}], tmp_path / "store", append=True)


def test_obsm_from_before_anndata_0_7(tmp_path):
    components = np.zeros(len(CELLS), [("X_pca", "f4", (3,)), ("X_umap", "f4", (2,))])
    components["X_pca"] = X.toarray()[:, :3]
    with h5py.File(tmp_path / "file", "w") as file:
        file["obs"] = np.rec.fromarrays([np.array(CELLS, "S")], names="index")
        file["obsm"] = components
    np.testing.assert_array_equal(values(ingest(tmp_path / "file", layer="obsm/X_pca")), components["X_pca"])


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("matrix", [X.toarray(), X, X.tocsc()], ids=["dense", "csr", "csc"])
@pytest.mark.parametrize("write", ["write_h5ad", "write_zarr"])
def test_a_lazy_anndata_is_read_as_its_file(tmp_path, matrix, write):
    getattr(annotated(matrix), write)(path := tmp_path / write.replace("_", "."))
    lazy = anndata.experimental.read_lazy(path)
    np.testing.assert_array_equal(values(ingest(lazy, layer="double")), 2 * X.toarray())
    data = ingest(lazy, label="Type", keep="donor")
    assert (data.y.compute().tolist(), data.row_ids.compute().tolist()) == (LABELS.tolist(), CELLS)
    expected = CompressiveFLD().fit(X, LABELS).predict(X).tolist()
    model = CompressiveFLD().fit(lazy, lazy.obs["type"])
    assert predict_table(model, lazy, keep="donor")["prediction"].tolist() == model.predict(lazy).tolist() == expected
