"""Tags, as people write them."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from rpdask import InputError, ingest, load, open_dataset
from rpdask.encoding.tags import items_in, spelt
from tests.samples import dense, tagged

X, Y = tagged(120, 3, 5)
NUMBERS = [np.flatnonzero(row).tolist() for row in Y]
NAMES = np.array(["art", "bad news", "café", "dogs", "etc."])
LISTS = [NAMES[tags].tolist() for tags in NUMBERS]
FORMATS = {
    "commas": ",".join,
    "commas and spaces": lambda tags: " , ".join(tags[::-1]) + "," * bool(tags),
    "semicolons": "; ".join,
    "bars": "|".join,
    "twice": lambda tags: ",".join(2 * tags),
    "JSON": json.dumps,
    "Python": str,
    "tuples": lambda tags: str(tuple(tags)),
    "sets": lambda tags: str(set(tags)),
    "NumPy": lambda tags: str(np.array(tags)),
    "PostgreSQL": lambda tags: "{" + ",".join(f'"{tag}"' if " " in tag else tag for tag in tags) + "}",
    "R": lambda tags: f"c({json.dumps(tags, ensure_ascii=False)[1:-1]})" if tags else "character(0)",
    "angles": lambda tags: "".join(f"<{tag}>" for tag in tags),
    "Scala": lambda tags: f"WrappedArray({', '.join(tags)})",
    "NumPy's repr": lambda tags: repr(np.array(tags, object)),
    "frozen sets": lambda tags: str(frozenset(tags)),
    "quoted, with nulls": lambda tags: ",".join(map(repr, tags)) or "\\N",
    "Spark": lambda tags: f"[{', '.join(tags)}]",
}


def table(cells):
    return pd.DataFrame(X, columns=list("abc")).assign(tags=cells)


def check(data, classes):
    assert data.classes == dict(zip(classes, Y.sum(axis=0).tolist(), strict=True))
    np.testing.assert_array_equal(data.y.compute(), Y)
    np.testing.assert_allclose(dense(data.X), X)


@pytest.mark.parametrize("as_cell", FORMATS.values(), ids=FORMATS)
def test_cells_of_a_csv_file(as_cell, tmp_path):
    table(list(map(as_cell, LISTS))).to_csv(tmp_path / "rows.csv", index=False)
    check(ingest(tmp_path / "rows.csv", label="tags", multilabel=True), NAMES.tolist())


@pytest.mark.parametrize(
    "as_cell", [str, np.array, lambda tags: ",".join(map(str, tags)), lambda tags: np.isin(range(5), tags) * 1.0]
)
def test_numbered_tags_in_a_csv_file(as_cell, tmp_path):
    table([str(as_cell(tags)) for tags in NUMBERS]).to_csv(tmp_path / "rows.csv", index=False)
    check(ingest(tmp_path / "rows.csv", label="tags", multilabel=True), range(5))


@pytest.mark.parametrize(("cells", "classes"), [(LISTS, NAMES.tolist()), (NUMBERS, range(5)), (Y.tolist(), range(5))])
def test_list_columns(cells, classes, tmp_path, small_chunks):
    table(cells).to_parquet(tmp_path / "rows.parquet", row_group_size=50)
    table(cells).to_json(tmp_path / "rows.jsonl", orient="records", lines=True, double_precision=15)
    for source in table(cells), tmp_path / "rows.parquet", tmp_path / "rows.jsonl":
        check(ingest(source, label="tags", multilabel=True), classes)


def test_matrix_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    order = np.argsort(Y.any(axis=1))
    dump_svmlight_file(X[order], Y[order], "untagged first.svm", multilabel=True)
    assert len(ingest("untagged first.svm", multilabel=True)) == len(Y)
    dump_svmlight_file(X, Y, "rows.svm", multilabel=True)
    Path("spaced.svm").write_text(Path("rows.svm").read_text().replace(",", ", "))
    np.savez("rows.npz", X=X, y=Y)
    np.save("X.npy", X)
    np.save("Y.npy", Y)
    Path("tags.txt").write_text("".join(",".join(map(str, tags)) + "\r\n" for tags in NUMBERS))
    for source, labels in (
        ("rows.svm", None),
        ("spaced.svm", None),
        ("rows.npz", None),
        ("X.npy", "Y.npy"),
        ("X.npy", "tags.txt"),
    ):
        check(ingest(source, label_file=labels, multilabel=True), range(5))
    cells = anndata.AnnData(
        X, obs=pd.DataFrame({"tags": list(map(",".join, LISTS))}, index=list(map(str, range(len(X)))))
    )
    check(ingest(cells, label="tags", multilabel=True), NAMES.tolist())
    check(ingest(X, y=cells.obs["tags"], multilabel=True), NAMES.tolist())


def test_a_store_takes_new_tags_and_opens_in_anndata(rpdask):
    order = np.argsort(Y[:, 0], kind="stable")
    frame = table(list(map(",".join, LISTS))).iloc[order]
    frame[:40].to_csv("old.csv", index=False), frame[40:].to_csv("new.csv", index=False)
    rpdask("ingest old.csv store --label tags --multilabel")
    assert "art" not in open_dataset("store").classes
    rpdask("ingest old.csv new.csv store --append")
    np.testing.assert_array_equal(open_dataset("store").y.compute(), Y[order])
    assert anndata.read_zarr("store").obs["_tags"].tolist() == ["\t".join(LISTS[row]) for row in order]
    rpdask("project store narrow --k 2")
    np.testing.assert_array_equal(open_dataset("narrow").y.compute(), Y[order])


def test_from_a_file_to_predictions_that_read_back(rpdask):
    table(list(map(",".join, LISTS))).to_csv("rows.csv", index=False)
    assert "f1_micro" in rpdask("fit rows.csv model --label tags --multilabel --C 0.1,1 --threshold f1")
    assert "bad news" in rpdask("evaluate model rows.csv --top 2 --require precision_at_k>0.1 --report page.html")
    rpdask("predict model rows.csv out.csv --scores")
    written = ingest("out.csv", label="prediction", multilabel=True)
    predicted = load("model").predict(X)
    np.testing.assert_array_equal(written.y.compute(), predicted[:, predicted.any(axis=0)])


@pytest.mark.parametrize(
    "cells", [LISTS, list(map(",".join, LISTS)), list(map(str, LISTS)), list(map("|".join, LISTS))]
)
def test_tags_that_are_read_as_classes_draw_a_warning(cells):
    with pytest.warns(UserWarning, match="multilabel=True"):
        ingest(table(cells), label="tags")


def test_a_nul_is_no_part_of_a_tag():
    assert ingest(table([["a"], ["a\0"], ["b"]] * 40), label="tags", multilabel=True).classes == {"a": 80, "b": 40}


def test_classes_with_commas_in_their_names_draw_none(recwarn):
    ingest(table(["CD4+, alpha-beta T cell", "CD8+, alpha-beta T cell", "B cell"] * 40), label="tags")
    assert not recwarn


def test_a_cell_with_two_separators_is_refused():
    with pytest.raises(InputError, match="both ',' and"):
        ingest(table(["Arts, crafts|Music"] * len(X)), label="tags", multilabel=True)


@given(st.sets(st.text("ab,|; []'\"\\é", min_size=1).map(lambda tag: " ".join(tag.split())).filter(bool), min_size=1))
def test_predicted_tags_read_back_whatever_their_names(names):
    assert sorted(items_in(spelt(np.ones((1, len(names))), np.array(list(names)))[0])) == sorted(names)


@pytest.mark.parametrize("n_tags", [2, 3])
@pytest.mark.parametrize("as_cell", [list, json.dumps, lambda row: json.dumps([bool(bit) for bit in row])])
def test_multi_hot_lists_of_any_length(n_tags, as_cell):
    cells = list(map(as_cell, Y[:, :n_tags].tolist()))
    for data in ingest(table(cells), label="tags", multilabel=True), ingest(X, y=pd.Series(cells), multilabel=True):
        np.testing.assert_array_equal(data.y.compute(), Y[:, :n_tags])


def test_lists_of_the_tags_0_and_1_are_not_multi_hot():
    data = ingest(table([[0, 1], [1], [], [0]] * 30), label="tags", multilabel=True)
    assert data.y.compute()[:4].tolist() == [[1, 1], [0, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["rust scab", "rust", "scab"], "one tag or several"),
        (["#rust #scab", "#rust", "#scab"], "one tag or several"),
        (["rust/scab", "rust", "scab"], "one tag or several"),
        (["[{'id': 1, 'name': 'rust'}]"], "no plain list"),
        (['{"rust": 1, "scab": 0}'], "no plain list"),
        (["[['rust'], ['scab']]"], "no plain list"),
        (["['rust', 'scab'"], "no plain list"),
        (["Bag(rust, scab)"], "no plain list"),
        (["[1, 0, 0]", "[1, 1]"], "zeros and ones"),
    ],
)
def test_other_spellings_are_refused(cells, cause):
    with pytest.raises(InputError, match=cause):
        ingest(table(cells * (len(X) // len(cells))), label="tags", multilabel=True)


def test_names_with_spaces_and_brackets_stay_whole():
    names = ["rust", "scab", "rust scab", "Python (language)", "C++"]
    data = ingest(
        table([json.dumps([name]) for name in names[:3]] * 20 + names[3:] * 30), label="tags", multilabel=True
    )
    assert set(data.classes) == set(names)


def test_spellings_of_a_tag_are_one_tag():
    cells = ["café,7", "cafe\u0301,7.0", "Café,café", "428.20"] * 30
    assert ingest(table(cells), label="tags", multilabel=True).classes == {"428.20": 30, "7": 60, "café": 90}
