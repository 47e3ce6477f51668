"""AnnData objects, and what Cell Ranger writes."""

import warnings
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from rpdask import CompressiveFLD, InputError, Scaler, evaluate, ingest
from tests.samples import dense

RNG = np.random.default_rng(0)
KINDS = np.array(["B", "T"])[np.arange(300) % 2]
COUNTS = RNG.poisson(1 + 2 * np.outer(KINDS == "B", np.arange(6) < 2)).astype(np.float32)
IDS, SYMBOLS = [f"ENSG{j}" for j in range(6)], ["CD19", "MS4A1", "TBCE", "TBCE", "NKX2-1", "ACTB"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(form=sp.csr_matrix):
    obs = pd.DataFrame({"kind": pd.Categorical(KINDS)}, [f"cell{i}" for i in range(300)])
    data = anndata.AnnData(form(COUNTS), obs, pd.DataFrame({"symbol": SYMBOLS}, IDS), layers={"log": np.log1p(COUNTS)})
    data.obsm["X_pca"] = COUNTS[:, :3] * 0.5
    return data


def write_10x(prefix, X, kinds=("Gene Expression",) * 6, barcodes=None):
    Path(f"{prefix}x").parent.mkdir(exist_ok=True)
    scipy.io.mmwrite(f"{prefix}matrix.mtx", sp.coo_array(np.transpose(X)).astype(int))
    Path(f"{prefix}barcodes.tsv").write_text("".join(f"AC{i}-1\n" for i in range(len(X))))
    Path(f"{prefix}features.tsv").write_text(
        "".join("\t".join(row) + "\n" for row in zip(IDS, SYMBOLS, kinds, strict=False))
    )


@pytest.mark.parametrize("backed", [None, "r"])
@pytest.mark.parametrize("form", [np.array, sp.csr_matrix, sp.csc_matrix])
def test_an_object_gives_the_model_of_its_file(form, backed):
    cells(form).write_h5ad("cells.h5ad")
    data, expected = anndata.read_h5ad("cells.h5ad", backed), CompressiveFLD().fit(ingest("cells.h5ad", label="kind"))
    for model in CompressiveFLD().fit(data, data.obs.kind), CompressiveFLD().fit(ingest(data, label="kind")):
        np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-4, atol=1e-6)
        assert model.feature_names_in_.tolist() == IDS
    assert expected.predict(data).tolist() == expected.predict(COUNTS).tolist()
    assert expected.predict(data[10:20]).tolist() == expected.predict(COUNTS[10:20]).tolist()
    assert evaluate(expected, cells(form)[:, ::-1], KINDS).accuracy == expected.score(COUNTS, KINDS)


def test_an_embedding_is_a_layer_that_the_model_remembers(rpdask):
    cells().write_h5ad("cells.h5ad")
    for source in "cells.h5ad", cells():
        np.testing.assert_array_equal((store := ingest(source, label="kind", layer="obsm/X_pca")).X, COUNTS[:, :3] / 2)
    model = CompressiveFLD().fit(store)
    np.testing.assert_allclose(model.decision_function(cells()), model.decision_function(store))
    assert "X, log, obsm/X_pca" in rpdask("ingest cells.h5ad store --layer pca", status=2)


def test_genes_go_by_the_chosen_column_and_repeated_names_by_their_order():
    model = CompressiveFLD().fit(store := ingest(cells(), label="kind", var_names="Symbol"))
    assert store.feature_names.tolist() == SYMBOLS
    unique = anndata.AnnData(COUNTS, var=pd.DataFrame(index=[*SYMBOLS[:3], "TBCE-1", *SYMBOLS[4:]]))
    for query in cells(), unique, unique[:, ::-1]:
        np.testing.assert_allclose(model.decision_function(query), model.decision_function(COUNTS), atol=1e-5)


@pytest.mark.parametrize(("trained", "given"), [(None, "log"), ("log", "X")])
def test_counts_and_logs_that_meet_are_refused(trained, given):
    model = CompressiveFLD().fit(ingest(cells(), label="kind", layer=trained))
    with pytest.raises(InputError, match="raw counts"):
        model.predict(ingest(cells(), layer=given))
    with warnings.catch_warnings(action="error"):
        model.predict(cells())


def test_antibodies_are_left_out():
    write_10x("sample/", [[3, 1, 0, 900]], ["Gene Expression"] * 3 + ["Antibody Capture"])
    np.testing.assert_allclose(dense(Scaler("lognorm").fit_transform(ingest("sample")).X), np.log1p([[7500, 2500, 0]]))


def test_samples_with_the_same_barcodes_keep_their_own_labels():
    write_10x("pbmc/pbmc.day0.", COUNTS[:2]), write_10x("pbmc/pbmc.day7.", COUNTS[2:4])
    (
        Path("all").write_text("barcode,kind\nAC0-1,a\nAC1-1,b\nAC0-1,c\nAC1-1,d\n"),
        Path("one").write_text("AC1-1,b\nAC0-1,a"),
    )
    store = ingest("pbmc", label_file="all")
    assert (dense(store.X).tolist(), "".join(store.y.compute())) == (COUNTS[:4].tolist(), "abcd")
    with pytest.raises(InputError, match="Two cells have the id 'AC0-1'"):
        ingest("pbmc", label_file="one")


@pytest.mark.parametrize("version", [2, 3])
def test_cell_rangers_h5(version):
    X, kinds = sp.csc_array(COUNTS.T.astype(np.int32)), ["Gene Expression"] * 5 + ["Antibody Capture"]
    content = {
        "data": X.data,
        "indices": X.indices,
        "indptr": X.indptr,
        "shape": X.shape,
        "barcodes": KINDS.astype("S"),
    }
    lists = {"genes": IDS, "gene_names": SYMBOLS}
    lists = lists if version == 2 else {"features/id": IDS, "features/name": SYMBOLS, "features/feature_type": kinds}
    with h5py.File("filtered.h5", "w") as file:
        for name, values in (content | {name: np.array(texts, "S") for name, texts in lists.items()}).items():
            file[f"{'GRCh38' if version == 2 else 'matrix'}/{name}"] = values
    store, width = ingest("filtered.h5"), 8 - version
    assert (store.feature_names.tolist(), store.row_ids[0].compute()) == (SYMBOLS[:width], "B")
    np.testing.assert_array_equal(dense(store.X), COUNTS[:, :width])
    assert ingest("filtered.h5", var_names="gene_ids").feature_names.tolist() == IDS[:width]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_columns_with_narrow_indices(dtype):
    cells(sp.csc_matrix)[:100].copy().write_h5ad("cells.h5ad")
    with h5py.File("cells.h5ad", "r+") as file:
        indices = file["X"].pop("indices")[:]
        file["X/indices"] = indices.astype(dtype)
    np.testing.assert_array_equal(dense(ingest("cells.h5ad").X), COUNTS[:100])
