"""Tables as other programs write them."""

import json
import tracemalloc
from glob import glob
from pathlib import Path
from uuid import UUID
from zipfile import ZipFile

import dask.dataframe as dd
import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from rpdask import CompressiveFLD, InputError, evaluate, ingest, load
from tests.samples import dense

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.normal(size=120), "site": np.repeat(["x/1", "y z"], 60), "y": np.arange(120) // 40})
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


@pytest.mark.parametrize(
    "save",
    [
        lambda frame: dd.from_pandas(frame, 12).to_parquet("t"),
        lambda frame: frame.rename_axis("row").to_parquet("t", row_group_size=50),
        lambda frame: frame.set_index(pd.Index(range(120), dtype="int16", name="row")).to_parquet("t"),
    ],
)
def test_an_index_is_the_id_and_parts_come_in_natural_order(save):
    save(FRAME)
    store = ingest("t", label_file=write("labels", "\n".join(map(str, FRAME.y))), drop=["site", "y"])
    assert store.feature_names.tolist() == ["a"]
    assert store.row_ids.compute().tolist() == list(map(str, range(120)))
    np.testing.assert_array_equal(np.column_stack([store.X, store.y]), FRAME[["a", "y"]])


@pytest.mark.parametrize("source", ["t", "t/*", "t/**/*.parquet"])
def test_partitions_are_columns(source):
    FRAME.to_parquet("t", partition_cols=["site", "y"])
    for given in source, glob(source, recursive=True):
        store = ingest(given, label="y")
        assert store.feature_names.tolist() == ["a", "site=x/1", "site=y z"]
        np.testing.assert_array_equal(np.column_stack([store.X[:, ::2], store.y]), FRAME.assign(site=FRAME.site > "y"))


def test_a_folder_above_the_source_is_a_column_only_if_it_is_named(rpdask):
    FRAME.to_parquet("t", partition_cols=["site"])
    assert ingest("t/site=y%20z", label="y").feature_names.tolist() == ["a"]
    rpdask("fit t model --label y --method fld")
    rpdask("predict model t/site=y%20z out.csv --keep site")
    found = pd.read_csv("out.csv")
    assert (found.prediction.tolist(), set(found.site)) == (load("model").predict(FRAME[60:]).tolist(), {"y z"})


def test_a_delta_table_is_refused_as_files_and_read_through_its_library():
    for _ in range(2):
        deltalake.write_deltalake("t", FRAME, mode="overwrite", partition_by="y")
    for source in "t", "t/*/*.parquet":
        with pytest.raises(InputError, match="Delta"):
            ingest(source)
    assert ingest(deltalake.DeltaTable("t").to_pyarrow_dataset(), label="y").classes == {0: 40, 1: 40, 2: 40}


def test_hugging_faces_class_labels_have_names():
    noted = {"info": {"features": {"y": {"names": ["neg", "pos", "mixed"], "_type": "ClassLabel"}}}}
    table = pa.table({"a": [0.0, 0.1, 5, 5.1, 9], "y": [0, 0, 1, 1, -1]})
    parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(noted)}), "t")
    store = ingest("t", label="y")
    assert store.y.compute().tolist() == ["neg", "neg", "pos", "pos", None]
    numbered = ingest(table[:4], "numbered", label="y")  # as the first release read it
    with pytest.warns(UserWarning, match="no label"):
        assert evaluate(CompressiveFLD().fit(numbered), store).accuracy == 1
    assert ingest("t", "numbered", append=True).classes == {0: 4, 1: 4}


@pytest.mark.parametrize(
    "column",
    [
        pa.array([{"type": 1, "values": [1, 0, 0, 2]}, {"type": 1, "values": [0, 3, 0, 0]}], SPARK_VECTOR),
        pa.array(
            [{"type": 1, "values": [1, 0, 0, 2]}, {"type": 0, "size": 4, "indices": [1], "values": [3]}], SPARK_VECTOR
        ),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[[1, 0], [0, 2]], [[0, 3], [0, 0]]], np.float16)),
        pa.array([[[1, 0], [0, 2]], [[0, 3], [0, 0]]]),
    ],
)
def test_columns_of_vectors(column):
    text = pa.array(["p", "q"], pa.string_view())
    parquet.write_table(table := pa.table({"x": [4, None], "t": text, "v": column}), "t")
    for source in "t", table:
        assert dense(ingest(source).X).tolist() == [[4, 1, 0, 1, 0, 0, 2], [4, 0, 1, 0, 3, 0, 0]]


def test_what_lies_beside_parts_is_no_data():
    dd.from_pandas(FRAME, 3).to_parquet("t", write_metadata_file=True)
    write("t/part.0.parquet.crc", "crc")
    write("t/_SUCCESS", "")
    assert [len(ingest(source)) for source in ("t", "t/*", glob("t/*"))] == [120] * 3


def test_parts_may_differ_in_a_column_that_is_not_used():
    FRAME[:60].to_parquet("0"), FRAME.iloc[[70, 61, 65]].assign(debug="x").to_parquet("1")
    assert ingest(["0", "1"], label="y", drop="debug").shape == (63, 3)
    with pytest.raises(InputError, match="0 lacks the column 'debug'"):
        ingest(["0", "1"], label="y")


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        ("0 1", "1.0 +1", {0: 1, 1: 3}),
        ("True False", "TRUE true", {False: 1, True: 3}),
        ("1.0 01", "1.0 x", {"01": 1, "1.0": 2, "x": 1}),
    ],
)
def test_one_label_written_two_ways_is_one_class(first, second, classes):
    files = [
        write(f"{n}.csv", "x,y\n" + "".join(f"1,{y}\n" for y in ys.split())) for n, ys in enumerate([first, second])
    ]
    assert ingest(files, label="y").classes == classes


@pytest.mark.parametrize("comments", ["# ", "#", "# made by a script, today\n# "])
def test_a_header_behind_a_comment_sign(comments):
    store = ingest(write("t", f"{comments}a,b,y\n1,2,0\n3,4,1\n"), label="y")
    assert (store.feature_names.tolist(), len(store)) == (["a", "b"], 2)


def test_jsonl_as_people_write_it():
    lines = [
        {"id": "2024-01-31", "n": 1, "user": {"age": 30}, "v": [1, 2]},
        {"id": "2024-02-01", "n": "2.5", "user": None, "v": [3, 4], "late": "x"},
    ]
    for count in 1, 2:  # the second has numbers as text, which Arrow does not read
        store = ingest(write("t", "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines[:count]))), id="id")
        assert store.row_ids.compute().tolist() == ["2024-01-31", "2024-02-01"][:count]
    found = dict(zip(store.feature_names, store.X.compute().T.tolist(), strict=True))
    assert found == {"n": [1, 2.5], "user.age": [30, 30], "v[0]": [1, 3], "v[1]": [2, 4], "late=x": [0, 1]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1}\n{"a": 2\n{"a": 3}\n', "line 2: it is not one JSON object"),
        ('[{"a": 1},\n {"a": 2}]', "one JSON array"),
        ('{"a": 1}\n[1]\n', "line 2"),
        ('// made today\n{"a": 1, "b": 2}\n', "line 1"),
        ('{"a": ' * 100_000 + "1" + "}" * 100_000, "line 1"),
        ('{"a": ' + '[{"b": ' * 50_000 + "1" + "}]" * 50_000 + "}", "line 1"),
        ('{"a": [1]}\n{"a": [1, 2]}\n', "'a' cannot be read"),
        ("1 0:1 1:4 2:6\n-1 0:2 1:6 2:18\n", "precomputed"),
        ('{"a": ' * 30 + "1" + "}" * 30, "at most 20 levels"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        ingest(write("t", content))


def test_kept_columns_are_written_with_the_predictions(rpdask):
    FRAME.assign(camp=2**60 + np.arange(120), prediction="=1").to_parquet("t")
    rpdask("ingest t store --label y --keep camp --keep prediction")
    rpdask("fit store model --method fld")
    for data in "t", "store":
        rpdask(f"predict model {data} out.csv --keep CAMP --keep prediction --overwrite")
        found = pd.read_csv("out.csv")
        assert list(found) == ["prediction", "camp", "kept_prediction"]
        assert (found.camp[1], found.kept_prediction[0]) == (2**60 + 1, "'=1")
    assert "those are ['camp', 'prediction']" in rpdask("predict model store other.csv --keep site", status=2)


@pytest.mark.parametrize("column", ["id", "y"])
def test_one_long_cell_does_not_pad_the_others(rpdask, column):
    frame = pd.DataFrame({"id": np.arange(20_000).astype(str), "x": RNG.normal(size=20_000), "y": ["a", "b"] * 10_000})
    frame.loc[5, [column, "x"]] = "long" * 5000, 50
    frame.to_csv("t", index=False)
    tracemalloc.start()
    try:
        rpdask("fit t model --label y --id id --method fld")
        rpdask("predict model t out.csv")
        assert tracemalloc.get_traced_memory()[1] < 400e6  # padded, the column alone takes 1.6 GB
    finally:
        tracemalloc.stop()
    assert "long" * 5000 in pd.read_csv("out.csv").iloc[5].tolist()


@pytest.mark.parametrize(("trained", "given"), [(["7.0", "8.0"], [7, 8]), (["7", "8"], ["7.0", "8.0"])])
def test_a_category_matches_however_pandas_spells_a_whole_number(rpdask, trained, given):
    pd.DataFrame({"zip": trained * 5, "y": ["a", "b"] * 5}).to_csv("train.csv", index=False)
    (frame := pd.DataFrame({"zip": given})).to_parquet("test.parquet")
    rpdask("fit train.csv model --label y --categorical zip")
    rpdask("predict model test.parquet out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == load("model").predict(frame).tolist() == ["a", "b"]


def test_an_accent_is_one_category_however_it_is_encoded():
    ingest(pd.DataFrame({"word": ["caf\u00e9", "cafe\u0301", "tea"]}), "store")
    store = ingest(pd.DataFrame({"word": ["cafe\u0301"]}), "store", append=True)
    np.testing.assert_array_equal(store.X, [[1, 0], [1, 0], [0, 1], [1, 0]])


def test_a_column_with_no_known_value_is_warned_of():
    model = CompressiveFLD().fit(ingest(FRAME, label="y"))
    with pytest.warns(UserWarning, match="No value of the column 'site'"):
        model.predict(ingest(FRAME.assign(site=np.arange(120) % 2), label="y", categorical="site"))


def test_a_row_that_may_sum_up_the_others_is_warned_of():
    pd.DataFrame({"x": 1.5, "y": ["a"] * 59 + ["Total"]}).to_csv("t.csv", index=False)
    with pytest.warns(UserWarning, match="sums up"):
        ingest("t.csv", label="y")


def test_sparks_escaped_quotes_are_quotes():
    text = 'x,note\n1,"He said \\"yes, sir\\" to me"\n2,"a 15\\" screen"\n3,"C:\\\\ is 15\\""\n'
    found = ingest(write("t.csv", text), keep="note").obs["note"].compute()
    assert found.tolist() == ['He said "yes, sir" to me', 'a 15" screen', 'C:\\ is 15"']


def test_a_backslash_before_a_doubled_quote_stays():
    (frame := pd.DataFrame({"x": [1, 2], "note": ['a \\" b', "c, d\\"]})).to_csv("t.csv", index=False)
    assert ingest("t.csv", keep="note").obs["note"].compute().tolist() == frame["note"].tolist()


def write_zip(name, member):
    with ZipFile(name, "w") as archive:
        archive.writestr(member, "<x/>")


@pytest.mark.parametrize(
    "text", ["1 | 0.5 | a\n0 | 1.5 | b\n", "1|so good\n0|so so\n", "__label__1,a b\n__label__2,c\n"]
)
def test_a_table_that_resembles_such_a_form_is_read(text):
    assert len(ingest(write("t", text), label=0, header=False).classes) == 2


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda: write_zip("t", "xl/workbook.xml"), "Excel"),
        (lambda: write_zip("t", "content.xml"), "spreadsheet"),
        (lambda: write("t", "% iris\n@RELATION r\n@attribute a real\n@data\n1,a\n2,b\n"), "ARFF"),
        (lambda: write("t", "__label__a so, so\n__label__b __label__c good, very\n"), "fastText"),
        (lambda: write("t", "1 |f a:1 b:2\n-1 2.0 'tag|f a:3 |g c\n"), "Vowpal Wabbit"),
        (lambda: write("t", "1 | 1:0.5 2:1\n-1 | 1:2\n"), "Vowpal Wabbit"),
        (lambda: write("t", "1 | good film\n-1 |text dull one\n"), "Vowpal Wabbit"),
        (lambda: write("t", '{"v": {"type": 0, "size": 6, "indices": [1], "values": [1.0]}}\n'), "sparse vectors"),
    ],
)
def test_a_form_that_is_not_read_is_named(save, cause):
    save()
    with pytest.raises(InputError, match=cause):
        ingest("t")


@pytest.mark.parametrize("cells", [["p", "q"], [0.5, 1.5]])
def test_files_that_were_joined_with_their_headers_give_all_their_rows(cells):
    Path("joined.csv").write_text(2 * pd.DataFrame({"v": cells, "y": ["a", "b"]}).to_csv(index=False))
    assert ingest("joined.csv", label="y").y.compute().tolist() == ["a", "b", "a", "b"]


def test_uuids_are_ids_in_their_usual_spelling():
    ids = [UUID(int=2**127 + number) for number in range(4)]
    column = pa.array([each.bytes for each in ids], pa.uuid())
    parquet.write_table(pa.table({"u": column, "x": [0.5] * 4, "y": [0, 1] * 2}), "t.parquet")
    assert ingest("t.parquet", label="y", id="u").row_ids.compute().tolist() == list(map(str, ids))
