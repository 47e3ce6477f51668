"""A value means the same as a label, a category, a group, an id or in a condition, wherever it comes from."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from rpdask import CompressiveFLD, InputError, LogisticRegression, encode, evaluate, fit_and_validate, ingest
from tests.samples import dense

Y = np.arange(60) % 3 > 0
X = np.random.default_rng(0).normal(Y * 3)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name="t.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


@pytest.mark.parametrize(
    "pair",
    [(Decimal("0.000000000"), Decimal("1.000000000")), ("0.0", "1.0"), ("FALSE", "TRUE"), (False, True)],
    ids=str,
)
def test_labels_0_and_1_in_any_type_have_1_as_the_positive_class(pair):
    labels = [pair[int(label)] for label in Y]
    for source in saved(x=X, y=labels), pd.DataFrame({"x": X, "y": labels}):
        model = LogisticRegression()
        assert fit_and_validate(model, ingest(source, label="y"), threshold=0.5).positive_class == 1
        assert model.classes_.tolist() == [0, 1]
        assert evaluate(model, pd.DataFrame({"x": X}), labels).accuracy > 0.9


def test_a_class_can_be_named_as_the_file_spells_it(rpdask):
    saved(x=X, y=np.where(Y, "true", "false"))
    rpdask("fit t.csv model --label y --threshold f1[false] --require recall[true]>=0.1")


@pytest.mark.parametrize("as_y", [False, True])
def test_labels_that_differ_in_case_or_normal_form_are_one_class(as_y):
    labels = ["spam", "spam", "Spam", "café", "café", "cafe\u0301", "a", "A"]
    with pytest.warns(UserWarning, match="count as one class"):
        data = ingest(X[:8, None], y=labels) if as_y else ingest(saved(x=X[:8], y=labels), label="y")
    assert data.y.compute().tolist() == ["spam"] * 3 + ["café"] * 3 + ["a", "A"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("0 1 2 NA NULL", [0, 1, 2]),
        ("TRUE FALSE None", [False, True]),
        ("yes no no Yes NA NA NA \\N", ["no", "Yes"]),
        ("spam ham spam ham None", ["ham", "spam"]),
        ("+ - ?", ["+", "-"]),
        ("+ + 0 0 -", ["+", "-", "0"]),
        ("Mild Severe None None", ["Mild", "None", "Severe"]),
        ("EU AS AF NA", ["AF", "AS", "EU", "NA"]),
        ("EU NA", ["EU", "NA"]),
    ],
)
def test_a_mark_among_numeric_or_two_valued_labels_is_no_label(labels, classes):
    with warnings.catch_warnings(action="ignore"):
        assert set(ingest(saved(x=0.5, y=labels.split()), label="y").classes) == set(classes)


@pytest.mark.filterwarnings("ignore:.*counts as no label")
@pytest.mark.parametrize(("first", "second", "n_na"), [("EU AS AF NA", "EU AS NA", 2), ("yes no", "yes NA", None)])
def test_a_second_file_takes_marks_as_the_first_did(first, second, n_na):
    ingest(saved("a.csv", x=0.5, y=first.split()), "store", label="y")
    assert ingest(saved("b.csv", x=1.5, y=second.split()), "store", append=True).classes.get("NA") == n_na


@pytest.mark.parametrize("n_values", [3, 300], ids=["one-hot", "hashed"])
@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{:05}", "5012345678{:03}", "0.{:03}0", "cafe\u0301{}"])
def test_a_model_scores_a_frame_as_it_scores_the_file(spelling, n_values):
    cells = [*map(spelling.format, range(n_values)), ""] * 2
    data = ingest(saved(c=cells, y=np.arange(len(cells)) % 2), label="y", categorical="c", hash_bits=10)
    model = CompressiveFLD().fit(data)
    frame = pd.read_csv("t.csv")
    other = frame.c.str.normalize("NFC") if "caf" in spelling else [Decimal(cell) if cell else None for cell in cells]
    for table in frame, frame.assign(c=other), ingest(frame, categorical="c"):
        np.testing.assert_array_equal(dense(encode(model, table)), dense(data.X))
    np.testing.assert_array_equal(dense(encode(model, frame.to_dict("records")[:3])), dense(data.X)[:3])


def test_spellings_of_a_category_share_an_indicator():
    data = ingest(pd.DataFrame({"c": ["True", "true", "7.0", "7", "Oslo", "OSLO", "Oslo"]}), categorical="c")
    assert data.feature_names.tolist() == ["c=7", "c=Oslo", "c=True"]
    assert dense(data.X).argmax(axis=1).tolist() == [2, 2, 0, 0, 1, 1, 1]


def test_a_named_category_is_not_called_an_id(recwarn):
    ingest(saved(product_id=np.arange(60) % 9, y=Y), label="y", categorical="product_id")
    assert not recwarn


def test_ids_meet_a_label_file_by_value_and_never_by_case():
    table = pd.DataFrame({"id": [Decimal("70.00"), Decimal("80.00")], "x": [0.5, 1.5]})
    data = ingest(table, id="id", label_file=saved(id=[80.0, 70.0], y=["b", "a"]))
    assert (data.row_ids.compute().tolist(), data.y.compute().tolist()) == (["70", "80"], ["a", "b"])
    table = pd.DataFrame({"id": ["aBc", "AbC", "007", "7"], "x": 0.5})
    assert ingest(table, id="id", label_file=saved(id=["aBc", "7"], y=["a", "b"])).y.compute().tolist() == [
        "a",
        None,
        None,
        "b",
    ]
    with pytest.raises(InputError, match="none of the rows' ids"):
        ingest(table, id="id", label_file=saved(id=["p", "q"], y=["a", "b"]))


@pytest.mark.parametrize(
    ("cells", "condition", "n_rows"),
    [
        (["café", "cafe\u0301", "CAFÉ", "tea"], "k==café", 3),
        (["café", "cafe\u0301", "CAFÉ", "tea"], "k=='café'", 2),
        ([Decimal("7.00"), Decimal("8.00")], "k==7", 1),
        ([True, False, True], "k==True", 2),
        (["2024-01-31 23:00:00 UTC", "2024-01-31 23:00:00 -0200"], "k>=2024-02-01", 1),
    ],
)
def test_conditions_go_by_value(cells, condition, n_rows):
    assert len(ingest(pd.DataFrame({"k": cells, "x": 0.5}), keep="k", where=condition)) == n_rows


def test_signs_come_out_of_predict_as_they_went_in_and_formulas_as_text(rpdask):
    labels = ["+", "-", "+/-", "-1e-05", "=1+1", "-A1", "@SUM(1)", "+1+1"]
    saved(c=[f"c{index}" for index in range(8)] * 3, y=labels * 3)
    rpdask("fit t.csv model --label y")
    rpdask("predict model t.csv out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist()[:8] == labels[:4] + [f"'{label}" for label in labels[4:]]


def test_a_model_that_learnt_two_spellings_apart_keeps_them_apart(monkeypatch):
    saved(c=["Male", "male", "x"] * 20, y=Y)
    with monkeypatch.context() as earlier:  # as release 0.2 read it
        earlier.setattr("rpdask.encoding.columns.commonest_spellings", lambda counts: {text: text for text in counts})
        model = CompressiveFLD().fit(ingest("t.csv", label="y"))
    assert dense(encode(model, "t.csv"))[:3].tolist() == np.eye(3).tolist()
    with pytest.raises(InputError, match="Give the file itself"):
        model.predict(ingest("t.csv"))


def test_labels_that_may_be_versions_are_not_merged_silently():
    with pytest.warns(UserWarning, match="count as one class"):
        ingest(saved(x=0.5, y=["3.1", "3.10", "3.11", "other"]), label="y")


def test_a_mark_in_a_vector_of_labels_is_a_class_with_a_warning():
    with pytest.warns(UserWarning, match="'NA' counts as a class"):
        assert len(ingest(X[:3, None], y=["yes", "no", "NA"]).classes) == 3
