"""Arrow's types and files, as warehouses and libraries write them."""

import json
import subprocess
import sys
from datetime import datetime, time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from pyarrow import feather, parquet

from rpdask import InputError, LogisticRegression, ingest
from rpdask.readers.tables import arrow
from tests.samples import dense

RECORDS = [
    {"user": {"age": 30, "home": {"town": "Oslo"}}, "x": 0.5},
    {"user": None, "x": 1.5},
    {"user": {"age": 50, "home": None}, "x": 2.5},
]
FORMS = {
    "table": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "data set": pa.dataset.dataset,
    "parquet": lambda table: parquet.write_table(table, "t") or "t",
    "feather": lambda table: feather.write_feather(table, "t") or "t",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_structs_fields_are_columns(form):
    source = form(pa.Table.from_pylist(RECORDS))
    data = ingest(source)
    assert data.feature_names.tolist() == ["user.age", "user.home.town=Oslo", "x"]
    assert dense(data.X).tolist() == [[30, 1, 0.5], [40, 0, 1.5], [50, 0, 2.5]]
    assert ingest(source, drop="user").feature_names.tolist() == ["x"]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_dropped_columns_type_never_matters(form):
    odd = {"blob": [b"\xff", b"\xfe"], "pairs": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8()))}
    source = form(pa.table({"x": [1.5, 2.5], "ragged": [[{"a": 1}], []], **odd}))
    assert dense(ingest(source, drop=["blob", "pairs", "ragged"]).X).tolist() == [[1.5], [2.5]]
    with pytest.raises(InputError, match="'blob' cannot be read"):
        ingest(source, drop=["pairs", "ragged"])


def test_nor_does_it_in_polars_or_jsonl(tmp_path):
    frame = pl.DataFrame({"x": [1.5, 2.5], "key": pl.Series([2**100, 1], dtype=pl.Int128), "o": [object(), object()]})
    assert ingest(frame, id="key", drop="o").row_ids.compute().tolist() == [str(2**100), "1"]
    (tmp_path / "t").write_text("".join(json.dumps({"x": 1.5, "odd": odd}) + "\n" for odd in ([[1], "a"], 3, {"k": 1})))
    assert ingest("t", drop="odd").shape == (3, 1)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_bytes_times_and_lists_with_nulls(form):
    columns = {"c": [b"red", b"blue"], "t": [time(6), None], "w": [["red", None, "car"], None], "y": [b"a", b"b"]}
    data = ingest(form(pa.table(columns)), text="w", label="y", hash_bits=4)
    assert (data.feature_names[:3].tolist(), data.classes) == (["c=blue", "c=red", "t"], {"a": 1, "b": 1})
    assert (dense(data.X)[:, 2].tolist(), dense(data.X)[:, 3:].sum(axis=1).tolist()) == ([0.25, 0.25], [2, 0])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_categorical_type_is_a_category(form):
    codes = pd.Categorical(["3", "5", "3"] if form is pl.from_arrow else [3, 5, 3])
    assert ingest(form(pa.Table.from_pandas(pd.DataFrame({"c": codes})))).feature_names.tolist() == ["c=3", "c=5"]


def test_far_dates_in_int96():
    moments = [datetime(9999, 12, 31), datetime(1, 1, 1)]
    parquet.write_table(pa.table({"t": moments}), "t", use_deprecated_int96_timestamps=True, store_schema=False)
    assert dense(ingest("t").X)[:, 0].tolist() == [(moment - datetime(1970, 1, 1)).days for moment in moments]


def test_periods_in_a_process_that_has_not_used_pandas():
    pd.DataFrame({"p": pd.PeriodIndex(["1970-02", None, "1970-03"], freq="M")}).to_parquet("t")
    program = "import rpdask; print(rpdask.ingest('t').X.compute().ravel().tolist())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[31.0, 45.0, 59.0]"


def test_a_filtered_data_set_has_only_its_rows():
    for number in range(3):
        parquet.write_table(pa.table({"x": np.arange(4) + 4 * number + 0.5}), f"{number}.parquet")
    chosen = pa.dataset.dataset(".").filter(pa.dataset.field("x") > 6)
    assert dense(ingest(chosen).X).ravel().tolist() == [6.5, 7.5, 8.5, 9.5, 10.5, 11.5]


def test_an_arrow_file_is_split_among_tasks_and_refused_if_cut_off(monkeypatch, tmp_path):
    monkeypatch.setattr(arrow, "_PART_BYTES", 2000)
    x = np.random.default_rng(0).normal(size=1000)
    feather.write_feather(pa.table({"x": x, "y": x > 0}), "t", chunksize=70)
    np.testing.assert_array_equal(dense(ingest("t", label="y").X)[:, 0], x)
    assert LogisticRegression().fit(ingest("t", label="y")).score("t") > 0.95
    (tmp_path / "t").write_bytes((tmp_path / "t").read_bytes()[:-100])
    with pytest.raises(InputError, match="cut off"):
        ingest("t")
