"""Columns of words and of many values: their widths, their names, second stores and appending."""

import json
import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from rpdask import CompressiveFLD, InputError, SamplingSVC, Scaler, ingest, load, top_features
from tests.samples import dense, shared

RNG = np.random.default_rng(0)
TOPICS = {"en": ["football", "senate"], "ru": ["футбол", "сенат"], "zh": ["足球", "议会"]}


def sentences(n_rows, words):
    y = RNG.integers(len(words), size=n_rows)
    fillers = RNG.integers(300, size=(n_rows, 6))
    return pd.DataFrame(
        {
            "body": [f"w{' w'.join(map(str, own))}, {words[k].upper()}!" for own, k in zip(fillers, y, strict=True)],
            "y": y,
        }
    )


def sites(n_rows, n_values, first=0):
    values = first + RNG.integers(n_values, size=n_rows)
    return pd.DataFrame({"site": [f"s{value}" for value in values], "x": RNG.normal(size=n_rows), "y": values % 2})


def rows(store):
    return store.X.compute().tocsr() if "sparse" in repr(store) else store.X.compute()


@pytest.mark.parametrize("words", TOPICS.values(), ids=TOPICS)
@pytest.mark.every(2)
def test_text_from_the_command_line(rpdask, words):
    (
        sentences(400, words).to_csv("train.csv", index=False),
        (test := sentences(50, words)).to_json("test.jsonl", orient="records", lines=True),
    )
    rpdask("fit train.csv model --label y --text body --ngrams 2 --hash-bits 17 --scale tfidf --method svm --C 1")
    assert json.loads(rpdask("evaluate model test.jsonl --json"))["accuracy"] == 1
    assert json.loads(rpdask("info model --json"))["n_features"] == 2**17
    assert load("model").predict(test[:3].to_dict("records")).tolist() == test.y[:3].tolist()
    top = json.loads(rpdask("info model --json"))["top_features"]
    assert all(words[k] in [name for name, _ in top[str(k)][:3]] for k in range(2))
    rpdask("evaluate model test.jsonl --report report.html")
    assert words[0] in open("report.html", encoding="utf-8").read()  # noqa: SIM115


def test_sentences_that_were_not_named_are_words_and_long_names_are_not():
    frame = sentences(600, [f"topic{k}" for k in range(20)]).assign(school=["Some college, no degree", "None"] * 300)
    with pytest.warns(UserWarning, match="'body' holds sentences"):
        model = SamplingSVC().fit(frame[:500].drop(columns="y"), frame.y[:500])
    assert model.coef_.shape[1] == 2 + 2**18
    assert model.score(frame[500:], frame.y[500:]) > 0.95
    assert top_features(model, 1)[3][0][0] == "topic3"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ngrams": 2, "categorical": "body"}, "without a column of words"),
        ({"text": "body", "ngrams": 0}, "at least 1"),
        ({"text": "body", "hash_bits": 40}, "at most 26"),
        ({"text": "y", "label": "y"}, "another use"),
        ({"text": "bdoy"}, "nearest names: 'body'"),
    ],
)
def test_bad_text_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        ingest(sentences(9, ["a"]), **options)


def test_a_second_store_of_words_folds_or_is_refused():
    frame = sentences(200, TOPICS["en"]).assign(title="a b")
    read = lambda **options: ingest(frame, label="y", **{"text": "body", "hash_bits": 10} | options)  # noqa: E731
    model = CompressiveFLD().fit(store := read())
    np.testing.assert_array_equal(dense(read(hash_bits=14).align(model).X), dense(store.X))
    for options, cause in ({"hash_bits": 8}, "hash_bits=10"), ({"ngrams": 2}, "ngrams=1"):
        with pytest.raises(InputError, match=cause):
            model.predict(read(**options))
    with pytest.raises(InputError, match="'title' was not read as words"):
        model.predict(read(text=["body", "title"]))


def test_ag_news_is_as_accurate_as_with_scikit_learn():
    frame = pd.read_csv(path := shared("text/ag_news.csv.gz"), header=None)
    store, texts, ours, theirs = ingest(path, label=0, text=[1, 2]), frame[1] + " " + frame[2], [], []
    for train, test in StratifiedKFold(5).split(texts, frame[0]):
        ours.append(make_pipeline(Scaler("tfidf"), SamplingSVC()).fit(store[train]).score(store[test]))
        peer = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC()).fit(texts[train], frame[0][train])
        theirs.append(peer.score(texts[test], frame[0][test]))
    assert np.mean(ours) > np.mean(theirs) - 0.005


def test_many_values_get_a_width_that_suits_them(tmp_path):
    frame = sites(60_000, 5000)
    store = ingest(frame[:50_000], tmp_path / "store", label="y")
    assert store.shape[1] == 2**17 + 1
    assert SamplingSVC().fit(store).score(frame[50_000:], frame.y[50_000:]) > 0.98
    assert zarr.open_array(tmp_path / "store/var/_index", mode="r").dtype == np.int64  # no names
    assert (store.feature_names[5], store.feature_names[-1], list(store.obs)) == ("site#5", "x", [])
    assert anndata.read_zarr(tmp_path / "store").shape == store.shape


@pytest.mark.parametrize("in_training", [20, 300, 3000])
@pytest.mark.parametrize("later", [10, 400, 20_000])
def test_a_second_store_meets_a_model_whatever_the_widths(in_training, later):
    model = CompressiveFLD(32, random_state=0).fit(ingest(sites(4000, in_training), label="y"))
    second = sites(3000, later).astype({"site": object})
    second.loc[::7, ["site", "x"]] = None
    chosen = np.arange(len(second)) % 3 > 0
    np.testing.assert_allclose(model.decision_function(ingest(second)[chosen]), model.decision_function(second[chosen]))


@pytest.mark.parametrize(("before", "after"), [(3, 5), (200, 200), (3, 900), (900, 3), (900, 900)])
def test_new_values_are_appended(before, after, tmp_path):
    parts = [sites(3000, before), sites(3000, after, first=before), sites(50, 2)]
    for number, part in enumerate(parts):
        part.loc[::9, "x"] = np.nan
        part.assign(day=number if number != 1 else None).to_parquet(tmp_path / f"{number}")
        store = ingest(tmp_path / f"{number}", tmp_path / "store", label="y", keep="day", append=True)
    frame, model = pd.concat(parts), CompressiveFLD(16, random_state=0).fit(store)
    assert abs(rows(store)[:, :-1].sum(axis=1) - 1).max() == 0
    np.testing.assert_allclose(model.decision_function(store), model.decision_function(frame))
    other = CompressiveFLD(16, random_state=0).fit(ingest(sites(9000, 9000), label="y"))
    np.testing.assert_allclose(other.decision_function(store), other.decision_function(frame))
    parts[0].assign(y=0, day=0).to_parquet(tmp_path / "0")
    with pytest.raises(InputError, match="has changed"):
        ingest(tmp_path / "0", tmp_path / "store", append=True)


def test_a_column_that_was_empty_takes_values_and_a_kept_one_gaps(tmp_path):
    ingest([{"a": 1, "b": None, "k": 1}], tmp_path / "store", keep="k")
    store = ingest([{"a": 2, "b": "x", "k": 0.5}, {"a": None, "b": "z", "k": None}], tmp_path / "store", append=True)
    assert store.X.compute().tolist() == [[1, 0, 0], [2, 1, 0], [1, 0, 1]]
    np.testing.assert_array_equal(store.obs["k"], [1, 0.5, np.nan])
    store = ingest({"a": 3, "b": "x", "k": "many"}, tmp_path / "store", append=True)
    assert store.obs["k"].compute().tolist() == ["1", "0.5", "", "many"]


def test_appended_words_join_the_glossary(tmp_path):
    ingest(sentences(100, ["old"]), tmp_path / "store", label="y", text="body")
    store = ingest(sentences(100, ["new"]).assign(y=1), tmp_path / "store", append=True)
    assert [own[0][0] for own in top_features(SamplingSVC().fit(store), 1).values()] == ["old", "new"]


def test_a_real_click_log():
    frame = pd.read_csv(path := shared("wild/criteo_tiny.csv.gz"), dtype={f"C{j}": str for j in range(1, 27)})
    with warnings.catch_warnings(action="error"):
        store = ingest(path, label="Label", id="Id")
    model = make_pipeline(Scaler("log"), SamplingSVC(0.01)).fit(store)
    np.testing.assert_allclose(model.decision_function(store), model.decision_function(frame))
    assert rows(store)[:, 13:].sum() == frame.filter(like="C").notna().sum().sum()


def test_one_bare_text_is_refused_with_advice(tmp_path):
    model = SamplingSVC().fit(ingest(sentences(40, TOPICS["en"]), tmp_path / "store", label="y", text=["body"]))
    with pytest.raises(InputError, match="put it in a list"):
        model.predict("football")
