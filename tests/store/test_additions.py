"""A store is an AnnData that users may add to."""

import anndata
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from anndata.io import write_elem

from rpdask import InputError, ingest, open_dataset
from tests.samples import blobs

pytestmark = pytest.mark.filterwarnings("ignore:.*(Transforming to str index|onsolidated metadata|Another program)")
X, y = blobs(10, 3)


def inner(store):
    system, path = fsspec.url_to_fs(store)
    return "".join(f"{store}/{name.rpartition('/')[2]}" for name in system.glob(f"{path}/version-*")) or store


def opened(store):
    return zarr.open_group(inner(store), mode="a", use_consolidated=False)


@pytest.mark.parametrize("rows", [X, sp.csr_array(X), sp.csr_array((2, 2**30))], ids=["dense", "sparse", "wide"])
def test_a_store_without_names_has_a_var(rows, tmp_path):
    ingest(rows, tmp_path / "store")
    var = zarr.open_group(tmp_path / "store", mode="r")["var"]
    assert (var.attrs["encoding-type"], var[var.attrs["_index"]].shape) == ("dataframe", rows.shape[1:])


@pytest.mark.parametrize("first_type", [np.float64, np.int8], ids=["in place", "written anew"])
@pytest.mark.parametrize("root", ["folder", "memory"], indirect=True)
def test_an_append_keeps_what_was_added_and_gives_it_missing_values(root, first_type):
    ingest(X.astype(first_type), store := f"{root}/store", y=y)
    group = opened(store)
    group.attrs["licence"], group["X"].attrs["unit"] = "CC-BY", "mm"
    columns = {"score": X[:, 0], "cluster": pd.Categorical(list("ab" * 5)), "count": pd.array(range(10), "Int64")}
    for name, values in columns.items():
        write_elem(group, f"obs/{name}", values, dataset_kwargs={"chunks": (4,)})
    group["obs"].attrs["column-order"] = ["label", *columns]
    write_elem(group, "uns", {"note": "mine"})
    write_elem(group, "obsm", {"umap": X[:, :2]})
    write_elem(group, "obsp", {"near": sp.csr_matrix(np.eye(10))})
    write_elem(group, "var", pd.DataFrame({"mean": X.mean(axis=0)}, index=list("pqr")))
    for _ in range(2):
        with pytest.warns(UserWarning, match="Another program added .*obsm/umap"):
            ingest(X[:3], store, y=y[:3], append=True)
    table = anndata.read_zarr(inner(store))
    assert (opened(store).attrs["licence"], opened(store)["X"].attrs["unit"]) == ("CC-BY", "mm")
    assert (table.uns, list(table.var_names), table.obs["label"].tolist()) == (
        {"note": "mine"},
        list("pqr"),
        [*y, *y[:3], *y[:3]],
    )
    pd.testing.assert_frame_equal(
        table.obs[list(columns)].reset_index(drop=True), pd.DataFrame(columns).reindex(range(16))
    )
    np.testing.assert_array_equal(table.obsm["umap"], np.vstack([X[:, :2], np.full((6, 2), np.nan)]))
    np.testing.assert_array_equal(table.obsp["near"].toarray(), np.diag([1] * 10 + [0] * 6))


def test_what_was_added_for_each_feature_stays_with_its_feature(tmp_path):
    ingest(pd.DataFrame({"shop": list("bd"), "size": [1.5, 2.5]}), store := f"{tmp_path}/store")
    write_elem(opened(store), "varm", {"weights": np.array([[1.0], [2], [3]])})
    ingest(pd.DataFrame({"shop": list("ac"), "size": [1.5, 2.5]}), store, append=True)
    table = anndata.read_zarr(store)
    weights = pd.Series(table.varm["weights"].ravel(), table.var_names)
    assert weights.dropna().to_dict() == {"shop=b": 1, "shop=d": 2, "size": 3}
    with pytest.raises(InputError, match="varm/weights was added by another program"):
        ingest(pd.DataFrame({"shop": [f"s{n}" for n in range(300)], "size": 1.5}), store, append=True)
    assert len(open_dataset(store)) == 4
