"""Several tags a row."""

from functools import partial
from typing import Any

import pandas as pd
from dask.system import CPU_COUNT
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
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


def text_tags() -> None:
    """GoEmotions' 43,410 comments in memory to an SVM for 28 tags, on tf-idf of words and pairs"""
    train, test = _comments("train"), _comments("test")
    Y, Y_test = (MultiLabelBinarizer().fit_transform(own["tags"].str.split(",")) for own in (train, test))
    held_out = ingest(test, label="tags", multilabel=True, text="body", ngrams=2)
    theirs, peer = min((best_time(partial(_theirs, n, train, Y), 2) for n in (1, CPU_COUNT)), key=lambda own: own[0])
    wanted = f1_score(Y_test, peer.predict(test["body"]), average="micro")
    report("scikit-learn's LinearSVC, with no thresholds", theirs, remark=f"micro F1 {wanted:.4f}")
    for threshold in None, "f1", "f1_micro":
        ours, model = best_time(partial(_ours, threshold, train), 3)
        found = evaluate(model, held_out).f1_micro
        report(work := f"rpdask, with threshold={threshold}", ours, remark=f"micro F1 {found:.4f}")
        require(found > wanted - 0.01, "the micro F1")
        judge(f"{work} / scikit-learn", ours, theirs, 5)


BENCHMARKS = [text_tags]
