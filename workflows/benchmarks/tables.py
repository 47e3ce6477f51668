"""Tables and raw text."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.system import CPU_COUNT
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from rpdask import LogisticRegression, SamplingSVC, Scaler, ingest
from workflows.benchmarks import workloads
from workflows.benchmarks.timing import best_time, judge, report, require
from workflows.datasets import folder as data_folder

_ROWS_IN_100_MB = 400_000


def _text_model() -> Any:
    return make_pipeline(Scaler("tfidf"), SamplingSVC(random_state=0))


def _peer(ngrams: int) -> Any:
    return make_pipeline(TfidfVectorizer(sublinear_tf=True, ngram_range=(1, ngrams)), LinearSVC())


def text_accuracy() -> None:
    """five folds of AG News, title and description"""
    frame = pd.read_csv(path := data_folder() / "text/ag_news.csv.gz", header=None)
    texts, y = frame[1] + " " + frame[2], frame[0]
    for ngrams in 1, 2:
        store, folds = ingest(path, label=0, text=[1, 2], ngrams=ngrams), list(StratifiedKFold(5).split(texts, y))
        ours = np.mean([_text_model().fit(store[train]).score(store[test]) for train, test in folds])
        theirs = np.mean(
            [_peer(ngrams).fit(texts[train], y[train]).score(texts[test], y[test]) for train, test in folds]
        )
        print(f"  runs of up to {ngrams} words: rpdask {ours:.4f}, scikit-learn {theirs:.4f}")


def text_hashing() -> None:
    """100 MB of text in memory to counts of words and pairs, in 2^20 columns"""
    texts, _ = workloads.articles(_ROWS_IN_100_MB)
    table, megabytes = pa.table({"body": texts}), sum(map(len, texts)) / 1e6
    unchanged = Scaler("maxabs").fit(ingest([{"body": "a"}], text="body", ngrams=2))  # a model with that encoder
    ours, X = best_time(partial(unchanged.transform, table))
    report("rpdask, in memory", ours, remark=f"{megabytes / ours:.0f} MB/s")
    stored, _ = best_time(partial(ingest, table, text="body", ngrams=2))
    report("rpdask, into a store", stored, remark=f"{megabytes / stored:.0f} MB/s")
    theirs, Z = best_time(
        partial(HashingVectorizer(ngram_range=(1, 2), alternate_sign=False, norm=None).transform, texts)
    )
    report("HashingVectorizer", theirs, ours, f"{megabytes / theirs:.1f} MB/s")
    require(np.array_equal(X.sum(axis=1), np.ravel(Z.sum(axis=1))), "the numbers of terms")
    judge("hashing words and pairs / scikit-learn", ours, theirs, 20)


def text_to_model() -> None:
    """a CSV file of 100 MB to a model on tf-idf of words and pairs, in four classes"""
    import fasttext

    (texts, y), (test, y_test) = workloads.articles(_ROWS_IN_100_MB), workloads.articles(20_000, seed=2)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"y": y, "body": texts}).to_csv(csv := Path(folder, "train.csv"), index=False)
        plain = str.maketrans(",.", "  ")
        lines = (f"__label__{own} {text.lower().translate(plain)}\n" for own, text in zip(y, texts, strict=True))
        (prepared := Path(folder, "train.txt")).write_text("".join(lines))
        _text_model().fit(ingest(pa.table({"body": texts[:100_000]}), y=y[:100_000], text="body", ngrams=2))  # compiles

        ours, model = best_time(lambda: _text_model().fit(ingest(csv, label="y", text="body", ngrams=2)), 2)
        report("rpdask", ours, remark=f"accuracy {(accuracy := model.score(pa.table({'body': test}), y_test)):.4f}")
        theirs, peer = best_time(lambda: _peer(2).fit((frame := pd.read_csv(csv)).body, frame.y), 1)
        report("scikit-learn", theirs, ours, f"accuracy {(wanted := peer.score(test, y_test)):.4f}")
        require(accuracy > wanted - 0.005, "the accuracy")
        judge("text file to model / scikit-learn", ours, theirs, 10)
        train = partial(fasttext.train_supervised, str(prepared), wordNgrams=2, dim=10, thread=CPU_COUNT, verbose=0)
        theirs, peer = best_time(train, 1)
        found = [int(own[0][-1]) for own in peer.predict([text.lower().translate(plain) for text in test])[0]]
        report("fastText, from a file that is prepared", theirs, ours, f"accuracy {np.mean(found == y_test):.4f}")
        judge("text file to model / fastText", ours, theirs, 1)


def one_record() -> None:
    """predicting one dict"""
    cases = {"wild/titanic.csv": {"label": "alive"}, "wild/criteo_tiny.csv.gz": {"label": "Label", "id": "Id"}}
    for name, options in cases.items():
        with warnings.catch_warnings(action="ignore"):
            store, record = ingest(data_folder() / name, **options), pd.read_csv(data_folder() / name).iloc[1].to_dict()
        for model in LogisticRegression(0.01), make_pipeline(Scaler("log"), LogisticRegression(0.01)):
            with warnings.catch_warnings(action="ignore"):
                model.fit(store)
            seconds, found = best_time(partial(model.predict, record), 1000)
            require(found[0] == model.predict(store)[1].compute(), "the prediction")
            judge(f"one record of {len(record)} cells, {type(model).__name__} / 0.3 ms", seconds, 0.0003, 1)


def wide_csv() -> None:
    """a CSV file of 10 rows and 5,000 columns"""
    with tempfile.TemporaryDirectory() as folder:
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(10, 5000))).add_prefix("x")
        frame.to_csv(path := Path(folder, "wide.csv"), index=False)
        ours, store = best_time(partial(ingest, path))
        require(np.allclose(store.X.compute(), frame), "the values")
        report("rpdask, into a store", ours)
        report("pandas", best_time(partial(pd.read_csv, path))[0], ours)


BENCHMARKS = [text_accuracy, text_hashing, text_to_model, one_record, wide_csv]
