"""CSV and Parquet."""

import gzip
from datetime import date

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from rpdask import CompressiveFLD, InputError, ingest
from rpdask.ingestion.sources import as_dataset
from rpdask.readers import text
from rpdask.readers.options import Options
from tests.samples import dense, shared

CLEAN = "key,size,town,day,kind\n007,1.5,Köln,2024-01-31,NA\n8,,Malmö,2024-02-01,None\n9,1200.25,Köln,2024-02-02,NA\n"
DAY = (date(2024, 1, 31) - date(1970, 1, 1)).days
GERMAN = CLEAN.replace(",", ";").replace("1.5", "1,5").replace("1200.25", "1.200,25")
for iso in "2024-01-31", "2024-02-01", "2024-02-02":
    GERMAN = GERMAN.replace(iso, ".".join(iso.split("-")[::-1]))
VARIANTS = {
    "clean": CLEAN.encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs in utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "german": GERMAN.encode("cp1252"),
    "title and empty rows": ("Survey,,,,\n\n" + CLEAN.replace("\n8", "\n,,,,\n \n8")).encode(),
    "quoted": CLEAN.replace("Köln", '" Köln"').replace("1200.25", '"1,200.25"').replace("8,,", "8,NA,").encode(),
    "two header rows and trailing commas": ("Ids,Values,,,\n" + CLEAN).replace("\n", ",\n").encode(),
    "bars, compressed": gzip.compress(CLEAN.replace(",", "|").encode(), mtime=0),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(content, **options):
        folder = tmp_path_factory.mktemp("read")
        (folder / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return ingest(folder / "file", folder / "store", **options)

    return read


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(text, "PART_BYTES", 30_000)
    monkeypatch.setattr(text, "PIECE_BYTES", 7000)


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_variants_of_a_file_agree(read, content):
    dataset = read(content, label=" KIND", id=0)
    np.testing.assert_allclose(dataset.X, [[1.5, 1, 0, DAY], [600.875, 0, 1, DAY + 1], [1200.25, 1, 0, DAY + 2]])
    assert dataset.feature_names.tolist() == ["size", "town=Köln", "town=Malmö", "day"]
    assert (dataset.y.compute().tolist(), dataset.row_ids.compute().tolist()) == (
        ["NA", "None", "NA"],
        ["007", "8", "9"],
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,y\n1,2,x\n\n3,4\n5,6,x\n", "line 4: it has 2 cells"),
        ("a;y\n1,234;x\n5,678;z\n", "'1,234' can be read two ways"),
        ("a,y\n01/02/2024,x\n03/04/2024,z\n", "day first"),
        ("a,y\n1,x\ninf,z\n", "Row 1"),
        ("a,why\n1,x\n", "nearest names: 'why'"),
        ("a,y\n", "no rows"),
        ("a,y\n1.5,x\n2.5,z\n3.5,x\nTotal,\n", "'Total' does not read"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(read, content, cause):
    with pytest.raises(InputError, match=f"file.*{cause}"):
        read(content, label="y")


def test_late_rows_change_how_a_column_is_read(read, small_parts):
    rows = "".join(f"{i % 7},{i % 3},01/02/2024,a\n" for i in range(9000))
    with pytest.warns(UserWarning, match="text because of 'é'"):
        dataset = read(f"p,q,r,y\n{rows}0.5,é,01/13/2024,b\n", label=-1)
    assert dataset.feature_names.tolist() == ["p", "q=0", "q=1", "q=2", "q=é", "r"]
    assert dataset.X[-2:].compute().tolist() == [[4, 0, 0, 1, 0, DAY - 29], [0.5, 0, 0, 0, 1, DAY - 18]]
    with pytest.raises(InputError, match="line 9002"):
        read(f"p,q,r,y\n{rows}1,2\n", label=-1)


def test_cells_with_line_feeds_survive_splitting(read, small_parts):
    dataset = read(
        "x,note,y\n" + "".join(f'{i},"{i}\n,\n,\n""",{i % 2}\n' for i in range(0, 18_000, 3)), label="y", keep="note"
    )
    assert dataset.obs["note"].compute().tolist() == [f'{i}\n,\n,\n"' for i in range(0, 18_000, 3)]


@pytest.mark.filterwarnings("ignore:.*looks like an id")
@given(st.integers(0, 999), st.sampled_from([",", ";", "\t", "parquet"]), st.integers(1, 3))
def test_random_tables_in_several_files_come_back(tmp_path_factory, seed, form, n_files):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("tables")
    frame = pd.DataFrame(rng.normal(size=(30, 3)) * 10.0 ** rng.integers(-9, 9, 3), columns=list("abc")).mask(
        rng.random((30, 3)) < 0.1
    )
    frame["t"], frame["y"] = rng.choice(["x, y", 'q"', "ß"], 30), rng.choice(["01", "b;", "nil"], 30)
    (folder / "parts").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(30), n_files)):
        part, file = frame.iloc[rows, rng.permutation(5) if number else np.arange(5)], folder / "parts" / str(number)
        part.to_parquet(file, index=False) if form == "parquet" else part.to_csv(
            file, sep=form, decimal="," if form == ";" else ".", index=False
        )
    dataset, numbers = ingest(folder / "parts", folder / "store", label="y"), frame[list("abc")]
    np.testing.assert_allclose(dataset.X, np.hstack([numbers.fillna(numbers.mean()), pd.get_dummies(frame["t"])]))
    assert dataset.y.compute().tolist() == frame["y"].tolist()


def test_parquet_embeddings(tmp_path):
    vectors = pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32()))
    parquet.write_table(pa.table({"v": vectors, "y": [1, None, 0]}), tmp_path / "good")
    parquet.write_table(pa.table({"v": [[1.0], [2.0, 3.0]]}), tmp_path / "bad")
    dataset = ingest(tmp_path / "good", tmp_path / "store", label="y")
    assert (dataset.X.dtype, dataset.X.compute().tolist(), dataset.classes) == ("f4", vectors.to_pylist(), {0: 1, 1: 1})
    with pytest.warns(UserWarning, match="1 of 3 rows have no label"):
        assert CompressiveFLD().fit(dataset).predict(dataset).compute()[[0, 2]].tolist() == [1, 0]
    with pytest.raises(InputError, match="unequal length"):
        ingest(tmp_path / "bad", tmp_path / "other")


def test_text_with_many_values_is_hashed(read):
    dataset = read("name,x,y\n" + "".join(f"n{i},{i % 5},a\n" for i in range(600)), label="y", id="none")
    assert (dataset.shape[1], dense(dataset.X)[:, :-1].sum()) == (2**14 + 1, 600)


def test_a_second_store_is_matched_by_name_and_filled_with_the_training_mean(read):
    model = CompressiveFLD().fit(read("a,t,y\n1,p,0\n2,q,0\n6,q,1\n7,r,1\n4,r,1\n", label="y"))
    second = read("extra,T,a\n5,r,100\n5,new,\n")
    np.testing.assert_allclose(second.align(model).X, [[100, 0, 0, 1], [4, 0, 0, 0]])
    with pytest.raises(InputError, match="missing: t"):
        model.predict(read("a,b\n1,2\n"))
    with pytest.warns(UserWarning, match="1 of 2"):
        assert read("a,b\n1,2\n").align(model, missing="zero").X.compute().tolist() == [[1, 0, 0, 0]]


def test_anndata_opens_a_store_with_names_ids_and_kept_columns(read):
    dataset = read(CLEAN.replace("day", "../day"), label="kind", id="key", keep=["town", "../day"])
    table = anndata.read_zarr(dataset._rows.features.folder)
    assert (table.obs_names.tolist(), table.var_names.tolist(), table.obs["town"].iloc[1]) == (
        ["007", "8", "9"],
        ["size"],
        "Malmö",
    )
    assert dataset[dataset.obs["../day"] != "2024-01-31"].row_ids.compute().tolist() == ["8", "9"]


@pytest.mark.filterwarnings("ignore:.*names the rows")
@pytest.mark.parametrize(
    ("name", "label"), [("penguins", "species"), ("titanic", "alive"), ("wisc_bc_data", "diagnosis")]
)
def test_real_tables_match_pandas(tmp_path, name, label):
    frame = pd.read_csv(shared(f"wild/{name}.csv"))
    dataset, labels = ingest(shared(f"wild/{name}.csv"), tmp_path / "store", label=label), frame.pop(label)
    frame = frame.drop(columns="id", errors="ignore")
    expected = pd.get_dummies(frame.fillna(frame.mean(numeric_only=True)), prefix_sep="=").astype(float)
    found = pd.DataFrame(dataset.X.compute(), columns=dataset.feature_names).drop(columns="sex=NA", errors="ignore")
    pd.testing.assert_frame_equal(found, expected, check_like=True)
    assert dataset.y.compute().tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("content", "label", "rows", "labels"),
    [
        ("y,a,b\np,1,2,\nq,3,4,\np,5,6,\n", "y", [[1, 2], [3, 4], [5, 6]], "pqp"),
        ("a,y\nr1,1,p\nr2,3,q\n", "y", [[1], [3]], "pq"),
        ("1.5,N/A,p\n2.5,3,q\n3.5,5,p\n", -1, [[1.5, 4], [2.5, 3], [3.5, 5]], "pqp"),
        ("0.5,0,1,2,p\n1,1,1,1,p\n", -1, [[0.5, 0, 1, 2], [1, 1, 1, 1]], "pp"),
        ("400,402,class\n1,2,p\n3,4,q\n", -1, [[1, 2], [3, 4]], "pq"),
        ("x,tags,y\n" + "1,a|b,p\n" * 30, -1, [[1, 1]] * 30, "p" * 30),
        ("when,y\n1970-01-02 12:00,p\n1970-01-03 6:00,q\n", "y", [[1.5], [2.25]], "pq"),
        ('a,b,y\n1,5" nail,p\n2,5" nail,q\n3,5" nail,q\n', "y", [[1, 1], [2, 1], [3, 1]], "pqq"),
    ],
)
def test_layouts_that_invite_a_misreading(read, content, label, rows, labels):
    dataset = read(content, label=label)
    np.testing.assert_allclose(dataset.X, rows)
    assert "".join(dataset.y.compute()) == labels


def test_an_unclosed_quote_swallows_no_rows(read):
    with pytest.raises(InputError, match="line 3: a quote"):
        read('x,y\n1,a\n2,"b\n3,a\n4,b\n', label="y")


def test_decimal_commas_after_many_whole_numbers(read, small_parts):
    assert read("a;y\n" + "1;p\n" * 30_000 + "1,5;q\n", label="y").X[-2:].compute().tolist() == [[1], [1.5]]


def test_a_label_file_goes_by_id_before_row_number(read, tmp_path):
    (tmp_path / "labels").write_text("id,label\n1,a\n2,b\n3,c\n")
    assert "".join(read("id,x\n3,7\n1,8\n2,9\n", id="id", label_file=tmp_path / "labels").y.compute()) == "cab"


@pytest.mark.parametrize(
    ("training", "options", "second", "rows"),
    [
        ("400,402,y\n1,2,p\n3,4,q\n", {}, "402,400\n5,6\n", [[6, 5]]),
        ("a,b,y\n1,2,p\n3,4,q\n", {}, "who,a,b\nBob,,\nAl,NA,NA\n,,\n", [[2, 3], [2, 3]]),
        ("T,p,y\n1,2,p\n3,4,q\n", {}, "t,T,P\n7,8,9\n", [[8, 9]]),
        ("d,x,y\n13/01/1970,2,p\n14/01/1970,4,q\n", {}, "d,x\n01/02/1970,1.5\n", [[31, 1.5]]),
        ("7,1.5,2.5,p\n8,3.5,4.5,q\n", {"drop": 0}, "9,5,6\n9,7,8\n", [[5, 6], [7, 8]]),
    ],
)
def test_a_second_file_is_read_as_the_first(read, tmp_path, training, options, second, rows):
    model = CompressiveFLD().fit(read(training, label="y" if "y" in training else -1, **options))
    (tmp_path / "second").write_text(second)
    with as_dataset(tmp_path / "second", Options(trained=model._fitted.model.schema)) as dataset:
        np.testing.assert_allclose(dataset.align(model).X, rows)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("seed", range(5))
def test_random_bytes_give_one_clean_error(read, seed):
    with pytest.raises(InputError):
        read(np.random.default_rng(seed).bytes(5000))
