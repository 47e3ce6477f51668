"""The linear SVM, with C = 1. Every peer minimises the hinge loss, and stops at its own default tolerance."""

from functools import partial
from importlib.util import find_spec
from timeit import repeat
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.svm import LinearSVC

from rpdask import RandomProjection, SamplingSVC, Scaler
from workflows import datasets, fashion_mnist
from workflows.benchmarks.objectives import Liblinear, Race, Result, snap
from workflows.benchmarks.places import everywhere
from workflows.benchmarks.timing import judge, memory_limit, report, require


def _race(X: Any, y: Any) -> tuple[float, Race, dict[str, Result]]:
    ours, models = everywhere(lambda *rows: SamplingSVC(random_state=0).fit(*rows), X, y)
    require(all(own.converged_ for own in models), "the SVM did not converge")
    model = models[-1]
    memory_limit(X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes, ours)
    race, peers = Race(model, X, y), {"LinearSVC": LinearSVC(loss="hinge", random_state=0)}
    peers |= {"Snap ML": snap("SupportVectorMachine", 1)} if find_spec("snapml") else {}
    peers |= {"multicore LIBLINEAR": Liblinear(1)} if find_spec("liblinear") else {}
    return ours, race, {name: race.peer(name, peer) for name, peer in peers.items()}


def _dense_race(work: str, X: Any, y: Any) -> None:
    ours, _, peers = _race(X, y)
    judge(f"{work} / LinearSVC", ours, peers.pop("LinearSVC").seconds, 20)
    if peers:
        judge(f"{work} / {min(peers, key=peers.get)}", ours, min(peers.values()).seconds, 5)


def tall_rows(n_rows: int = 1_000_000, n_features: int = 128) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n_rows, n_features), np.float32), rng.integers(2, size=n_rows)
    X += ((2 * y - 1) * n_features**-0.5).astype(np.float32)[:, None]
    X /= n_features**0.5  # without this LinearSVC does not converge
    return X, y


def tall_svm() -> None:
    """1,000,000 x 128 float32, two overlapping Gaussian classes, rows of about unit length"""
    _dense_race("tall SVM", *tall_rows())


def image_svm() -> None:
    """60,000 rows of Fashion-MNIST projected to 256, shirts against the rest"""
    X, y = fashion_mnist.load()
    _dense_race("image SVM", RandomProjection(256, random_state=0).fit_transform(X), (y == fashion_mnist.SHIRT) * 1)


def text_svm() -> None:
    """tf-idf of IMDB bigrams, and of Reuters R8"""
    for name in "imdb_bigram", "reuters_r8":
        X, y, *_ = datasets.text(datasets.folder(), name)
        _, race, peers = _race(Scaler("tfidf").fit_transform(X), y)
        fastest = min(peers, key=peers.get)
        ours = race.as_far_as(peers[fastest], race.X, y)
        judge(f"{name} SVM to its objective / {fastest}", ours, peers[fastest].seconds, 3)


def one_row() -> None:
    """predicting one row of 128 features"""
    X, y = tall_rows(5000)
    models = {"rpdask": SamplingSVC().fit(X, y), "LinearSVC": LinearSVC(loss="hinge", max_iter=10**5).fit(X, y)}
    require(np.mean(np.equal(*(model.predict(X) for model in models.values()))) > 0.99, "the predictions differ")
    times = {name: min(repeat(partial(model.predict, X[:1]), number=1000)) / 1000 for name, model in models.items()}
    for name, seconds in times.items():
        report(name, seconds, times["rpdask"])
    judge("one row / LinearSVC", *times.values(), 1)


BENCHMARKS = [tall_svm, image_svm, text_svm, one_row]
