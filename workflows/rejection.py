"""How much of a class that training never saw comes out unassigned, beside a plain cut.

python -m workflows.rejection FOLDER    (see datasets.py for the folder's layout)

Each class is withheld in turn; of CLINC150, the queries that are out of scope.
The cut rejects as many test rows of the known classes as `reject=0.05` does.
It is on the top score or on the top probability, whichever finds more on that set.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from rpdask import LogisticRegression, SamplingSVC, Scaler, fit_and_validate
from workflows import datasets, fashion_mnist

SHARE = 0.05


def _sets(folder: Path) -> Iterator[tuple[str, float, datasets.Split, Iterable[Any]]]:
    """With a C that suits logistic regression, of which the SVM gets a tenth, and with the classes to withhold."""
    yield "Fashion-MNIST", 0.1, (*fashion_mnist.load(), *fashion_mnist.load("t10k")), range(10)
    X, y, X_test, y_test = datasets.text(folder, "reuters_r8")
    scaler = Scaler("tfidf").fit(X)
    yield "Reuters R8", 10, (scaler.transform(X), y, scaler.transform(X_test), y_test), np.unique(y)
    news = pd.read_csv(folder / "text/ag_news.csv.gz", header=None)
    X, y = TfidfVectorizer(sublinear_tf=True).fit_transform(news[1] + " " + news[2]), news[0].to_numpy()
    yield "AG News", 10, (X[:6000], y[:6000], X[6000:], y[6000:]), np.unique(y)
    train, test = (pd.read_csv(folder / f"text/clinc150.{part}.csv.gz") for part in ("train", "test"))
    words = TfidfVectorizer(sublinear_tf=True)
    topics = make_pipeline(clone(words), TruncatedSVD(200, random_state=0), Normalizer())
    for name, encoder in ("CLINC150", words), ("CLINC150, LSA", topics):
        X = encoder.fit_transform(train["text"])
        yield (
            name,
            10,
            (X, train["intent"].to_numpy(str), encoder.transform(test["text"]), test["intent"].to_numpy(str)),
            ["oos"],
        )


def _shares(model: Any, split: datasets.Split, new: Any) -> list[float]:
    """Return the rejected share of the other classes, and of the new one: ours, and by each plain cut."""
    X, y, X_test, y_test = split
    fit_and_validate(model, X[y != new], y[y != new], reject=SHARE)
    rejected = model.predict(X_test) == "unassigned"
    is_new = y_test == new
    cost = rejected[~is_new].mean()
    tops = model.decision_function(X_test).max(axis=1), model.predict_proba(X_test).max(axis=1)
    return [cost, rejected[is_new].mean(), *(np.mean(top[is_new] < np.quantile(top[~is_new], cost)) for top in tops)]


if __name__ == "__main__":
    print(f"{'data':15}{'method':20}{'of the others':>15}{'of the new class':>18}{'by the cut':>12}")
    for name, C, split, withheld in _sets(Path(sys.argv[1])):
        for model in LogisticRegression(C, random_state=0), SamplingSVC(C / 10, probability=True, random_state=0):
            cost, found, *by_cuts = np.mean([_shares(model, split, new) for new in withheld], axis=0)
            print(f"{name:15}{type(model).__name__:20}{cost:15.3f}{found:18.3f}{max(by_cuts):12.3f}", flush=True)
