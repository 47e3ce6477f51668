"""Several tags a row."""

from functools import partial
from typing import Any

import pandas as pd
from dask.system import CPU_COUNT
from joblib.externals.loky import get_reusable_executor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from rpdask import SamplingSVC, Scaler, evaluate, fit_and_validate, ingest
from workflows.benchmarks.timing import best_time, judge, report, require
from workflows.datasets import folder


def _comments(part: str) -> pd.DataFrame:
    return pd.read_csv(folder() / f"text/goemotions.{part}.tsv.gz", sep="\t", names=["body", "tags"], usecols=[0, 1])


def _ours(threshold: str | None, train: pd.DataFrame) -> Any:
    data = ingest(train, label="tags", multilabel=True, text="body", ngrams=2)
    model = make_pipeline(Scaler("tfidf"), SamplingSVC(random_state=0))
    if threshold is None:
        return model.fit(data)
    fit_and_validate(model, data, threshold=threshold)
    return model


def _theirs(n_jobs: int, train: pd.DataFrame, Y: Any) -> Any:
    words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2))
    return make_pipeline(words, OneVsRestClassifier(LinearSVC(), n_jobs=n_jobs)).fit(train["body"], Y)


def _theirs_with_a_threshold(n_jobs: int, train: pd.DataFrame, Y: Any) -> tuple[Any, float]:
    """One for all tags, from a held-out fifth. The last model is fitted to all rows, as ours is."""
    rest, held, Y_rest, Y_held = train_test_split(train, Y, test_size=0.2, random_state=0)
    scores = _theirs(n_jobs, rest, Y_rest).decision_function(held["body"])
    precision, recall, cuts = precision_recall_curve(Y_held.ravel(), scores.ravel())
    return _theirs(n_jobs, train, Y), cuts[(precision * recall / (precision + recall + 1e-9))[:-1].argmax()]


def text_tags() -> None:
    """GoEmotions' 43,410 comments in memory to an SVM for 28 tags, on tf-idf of words and pairs"""
    train, test = _comments("train"), _comments("test")
    Y, Y_test = (MultiLabelBinarizer().fit_transform(own["tags"].str.split(",")) for own in (train, test))
    held_out = ingest(test, label="tags", multilabel=True, text="body", ngrams=2)
    one_fit, n_jobs = min((best_time(partial(_theirs, n, train, Y), 2)[0], n) for n in (1, CPU_COUNT))
    whole_job, (peer, cut) = best_time(partial(_theirs_with_a_threshold, n_jobs, train, Y), 2)
    get_reusable_executor(reuse=True).shutdown()  # or this process would wait five minutes for the peer's idle workers
    plain, tuned = (f1_score(Y_test, peer.decision_function(test["body"]) > own, average="micro") for own in (0, cut))
    report("scikit-learn's LinearSVC, one fit", one_fit, remark=f"micro F1 {plain:.4f}")
    report("the same with a threshold", whole_job, remark=f"micro F1 {tuned:.4f}")

    ours, model = best_time(partial(_ours, None, train), 5)
    report("rpdask, one fit", ours, remark=f"micro F1 {evaluate(model, held_out).f1_micro:.4f}")
    judge("one fit / scikit-learn's", ours, one_fit, 5)
    ours, model = best_time(partial(_ours, "f1_micro", train), 5)
    report("rpdask with thresholds", ours, remark=f"micro F1 {(found := evaluate(model, held_out).f1_micro):.4f}")
    require(found > tuned - 0.005, "the micro F1")
    judge("with thresholds / scikit-learn with one", ours, whole_job, 5)
    judge("with thresholds / one fit of scikit-learn's", ours, one_fit, 5)


BENCHMARKS = [text_tags]
