"""How much of a class that training never saw comes out unassigned, beside a plain cut on the probability.

python -m workflows.rejection FOLDER    (see datasets.py for the folder's layout)

Each class is withheld in turn. Both ways are set on the same held-out rows, to reject 5% of those.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer

from rpdask import LogisticRegression, SamplingSVC, Scaler, fit_and_validate
from workflows import datasets, fashion_mnist

SHARE = 0.05


def _sets(folder: Path) -> Iterator[tuple[str, float, datasets.Split]]:
    """With a C that suits logistic regression. The SVM gets a tenth of it."""
    yield "Fashion-MNIST", 0.1, (*fashion_mnist.load(), *fashion_mnist.load("t10k"))
    X, y, X_test, y_test = datasets.text(folder, "reuters_r8")
    scaler = Scaler("tfidf").fit(X)
    yield "Reuters R8", 10, (scaler.transform(X), y, scaler.transform(X_test), y_test)
    news = pd.read_csv(folder / "text/ag_news.csv.gz", header=None)
    X, y = TfidfVectorizer(sublinear_tf=True).fit_transform(news[1] + " " + news[2]), news[0].to_numpy()
    yield "AG News", 10, (X[:6000], y[:6000], X[6000:], y[6000:])


def _rejected(model: Any, X: Any, y: np.ndarray, X_test: Any) -> np.ndarray:
    """The test rows that each way rejects."""
    held, plain, own = np.arange(len(y)) % 5 == 0, clone(model), clone(model)
    cut = np.quantile(plain.fit(X[~held], y[~held]).predict_proba(X[held]).max(axis=1), SHARE)
    fit_and_validate(own, X, y, last=held, reject=SHARE)
    return np.array([own.predict(X_test) == "unassigned", own.predict_proba(X_test).max(axis=1) < cut])


if __name__ == "__main__":
    print(f"{'data':15}{'method':20}{'of the new class':>18}{'by the cut':>12}{'of the others':>15}{'by the cut':>12}")
    for name, C, (X, y, X_test, y_test) in _sets(Path(sys.argv[1])):
        for model in LogisticRegression(C, random_state=0), SamplingSVC(C / 10, probability=True, random_state=0):
            shares = []
            for new in np.unique(y):
                rejected = _rejected(model, X[y != new], y[y != new], X_test)
                shares.append([*rejected[:, y_test == new].mean(axis=1), *rejected[:, y_test != new].mean(axis=1)])
            cells = "{:18.3f}{:12.3f}{:15.3f}{:12.3f}".format(*np.mean(shares, axis=0))
            print(f"{name:15}{type(model).__name__:20}{cells}", flush=True)
