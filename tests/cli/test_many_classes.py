"""Text of many classes or tags, from the file to the served model."""

import json

import dask
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import rpdask as library
from rpdask import AutoClassifier, CompressiveFLD, InputError, LogisticRegression, SamplingSVC, evaluate
from tests.samples import topics


def table_of_topics(n_classes=70):
    X, y = topics(2800, n_classes)
    texts = [" ".join(f"w{word}" for word in row) for row in np.split(X.indices, X.indptr[1:-1])]
    return pd.DataFrame({"text": texts, "label": [f"c{code}" for code in y]})


def table_of_languages(n=600):
    """No word comes twice, so only its letters tell the language."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n)
    alphabets = list("abcdeklm"), list("cdefgklm"), list("жщюяklm")
    texts = [" ".join("".join(rng.choice(alphabets[code], 9)) for _ in range(4)) for code in y]
    return pd.DataFrame({"text": texts, "label": y})


def test_many_classes_get_a_small_calibrated_svm_with_reasons(rpdask):
    table = table_of_topics()
    table[:2100].to_csv("train.csv", index=False)
    table[2100:].to_csv("test.csv", index=False)
    facts = json.loads(rpdask("fit train.csv model --label label --text text --json"))
    assert "--method svm" in facts["flags"]
    assert facts["model_bytes"] < 1e6
    rpdask("predict model test.csv out.csv --top 2 --reasons 1")
    found = pd.read_csv("out.csv")
    accuracy = np.mean(found["prediction"].to_numpy() == table["label"][2100:])
    peer = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(table["text"][:2100], table["label"][:2100])
    assert accuracy > peer.score(table["text"][2100:], table["label"][2100:]) - 0.02
    assert found["top_1_prob"].mean() == pytest.approx(accuracy, abs=0.05)
    assert set(found["reason_1"]) == {"text"}
    again = json.loads(rpdask(f"fit train.csv again --label label --text text --json {facts['flags']}"))
    assert again["model_bytes"] < 1e6


def test_many_tags_get_thresholds_and_probabilities():
    table = table_of_topics()
    tags = [[label, f"group {int(label[1:]) % 3}"] for label in table["label"]]
    model = AutoClassifier().fit(table["text"][:2100], tags[:2100])
    found = evaluate(model, table["text"][2100:], tags[2100:])
    assert model.choices_["method"] == "svm"
    assert found.f1_micro == pytest.approx(model.validation_.f1_micro, abs=0.05)
    indicators = MultiLabelBinarizer().fit_transform(tags)
    peer = make_pipeline(TfidfVectorizer(), OneVsRestClassifier(LinearSVC())).fit(
        table["text"][:2100], indicators[:2100]
    )
    assert found.f1_micro > metrics.f1_score(indicators[2100:], peer.predict(table["text"][2100:]), average="micro")
    assert model.predict_proba(table["text"][2100:]).sum(axis=1).mean() == pytest.approx(2, abs=0.2)


@pytest.mark.slow
def test_characters_are_chosen_where_words_tell_nothing(rpdask):
    table = table_of_languages()
    table[:400].to_csv("train.csv", index=False)
    assert "--char-ngrams" in json.loads(rpdask("fit train.csv model --label label --text text --json"))["flags"]
    in_python = AutoClassifier().fit(table["text"][:400], table["label"][:400])
    assert "char_ngrams" in in_python.choices_
    for model in library.load("model"), in_python:
        assert np.mean(model.predict(table["text"][400:]) == table["label"][400:]) > 0.95


def test_a_softmax_too_large_for_the_memory_is_refused_with_its_size():
    X, y = topics(8000, 2000, d=100_000)
    with dask.config.set({"rpdask.memory-limit": "1GB"}), pytest.raises(InputError, match=r"would need about [\d,]+MB"):
        LogisticRegression().fit(X, y)


@pytest.mark.slow
def test_an_fld_refines_by_default_only_if_that_fits(rpdask):
    X, y = topics(1200, 300, d=100_000)
    dump_svmlight_file(X, y, "rows.svm")
    assert "--refine" not in json.loads(rpdask("fit rows.svm model --method fld --json"))["flags"]
    with dask.config.set({"rpdask.memory-limit": "1GB"}), pytest.raises(InputError, match="would need about"):
        CompressiveFLD(64, refine=3).fit(X, y)


@pytest.mark.parametrize("inputs", ["sparse", "dense"])
def test_sparse_weights_export_to_onnx(inputs, tmp_path):
    X, y = topics()
    model = SamplingSVC(tol=0.05).fit(X, y)
    library.export(model, tmp_path / "model.onnx", inputs=inputs)
    assert (tmp_path / "model.onnx").stat().st_size < 0.2 * 8 * model.coef_.size
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows = sp.vstack([X[:20], sp.csr_array((1, X.shape[1]))], "csr").astype(np.float32)
    for some in rows, rows[-1:], rows[:0]:
        feed = {"X": some.toarray()}
        if inputs == "sparse":
            indices = np.argsort(-feed["X"], axis=1)[:, :12]
            feed = {"indices": indices, "values": np.take_along_axis(feed["X"], indices, 1)}
        (scores,) = session.run(["scores"], feed)
        np.testing.assert_allclose(scores, some @ model.coef_.T + model.intercept_, atol=1e-5)


def test_the_metrics_of_a_thousand_classes_are_near_scikit_learns():
    X, y = topics(8000, 1000, d=10_000)
    model = SamplingSVC(tol=0.1).fit(X[:6000], y[:6000])
    X, y = X[6000:], y[6000:]
    found, scores = evaluate(model, X, y, top=3), model.decision_function(X)
    assert found.accuracy == pytest.approx(np.mean(scores.argmax(axis=1) == y))
    assert found.top_k_accuracy == pytest.approx(metrics.top_k_accuracy_score(y, scores, k=3, labels=model.classes_))
    expected = np.mean([metrics.roc_auc_score(y == label, scores[:, label]) for label in np.unique(y)])
    assert found.roc_auc == pytest.approx(expected, abs=0.01)
