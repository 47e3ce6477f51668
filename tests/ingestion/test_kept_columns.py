"""Ids and kept columns come back as they went in."""

import json

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rpdask import InputError, ingest

LONG = 1234567890123456789


def table(kept, kind=None):
    return pa.table({"x": np.arange(len(kept)) * 1.5, "user": pa.array(kept, kind)})


def users(dataset):
    return list(map(str, dataset.obs["user"].compute()))


def spelt(values):
    return ["" if value is None else str(value) for value in values]


@pytest.mark.parametrize(
    ("values", "kind"), [([LONG, LONG + 1, None], "int64"), ([-LONG, 1], "int64"), ([2**63 + 5, 1], "uint64")]
)
def test_long_whole_numbers_keep_every_digit(values, kind):
    assert users(rows := ingest(table(values, kind), keep="user")) == spelt(values)
    assert len(rows.where(f"user=={values[0]}")) == 1
    obs = pd.DataFrame({"user": pd.array(values, kind.replace("i", "I").replace("u", "U"))})
    cells = anndata.AnnData(np.ones((len(values), 2)), obs.rename(index=str))
    assert users(ingest(cells, keep="user")) == spelt(values)


@pytest.mark.parametrize(("first", "second"), [([LONG, LONG + 1], [5, None]), ([5, None], [LONG, LONG + 1])])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_gap_rounds_no_long_number_of_another_part(first, second, as_text, tmp_path):
    ingest(table(first), tmp_path / "store", keep="user")
    grown = ingest(table(spelt(second) if as_text else second), tmp_path / "store", append=True)
    assert users(grown) == spelt(first + second)


def test_short_numbers_with_a_gap_stay_numbers():
    np.testing.assert_array_equal(ingest(table([2**53, None]), keep="user").obs["user"], [2**53, np.nan])


def test_json_ids_beyond_64_bits_stay_apart(tmp_path):
    ids = [2**63, 2**63 + 1, 2**70]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"id": own, "x": 1.5}) for own in ids))
    assert ingest(path, id="id").row_ids.compute().tolist() == spelt(ids)


def test_two_kept_columns_of_one_name_are_refused(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,k,k,y\n1.5,p,q,a\n2.5,r,s,b\n")
    with pytest.raises(InputError, match="same name"):
        ingest(path, label="y", keep=[1, 2])


def test_a_spreadsheets_missing_cell_meets_no_condition(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,user\n1.5,1\n2.5,#N/A\n3,5\n4,-\n")
    rows = ingest(path, keep="user")
    assert users(rows.where("user!=1")) == users(rows.where("user>2")) == ["5"]
