"""The linear models at full scale. Ours read a store, to a gap of 1e-4; peers get the rows in memory."""

import warnings
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

import dask.array as da
import numpy as np
from sklearn import linear_model

from rpdask import Dataset, LogisticRegression, SamplingSVC, fit_and_validate
from rpdask.datasets.dataset import rows_of
from rpdask.estimators.search import Decisions, Validation
from rpdask.validation.splits import Holdout
from workflows import datasets
from workflows.benchmarks import workloads
from workflows.benchmarks.objectives import Liblinear, Race, snap
from workflows.benchmarks.places import ROOMY, on_workers, stored, workers
from workflows.benchmarks.timing import best_time, judge, report, require

_WARMING_ROWS = 50_000
_SMALLER_SETS = {"clicks": (1_000_000, 0.1), "embeddings": (150_000, 1), "images": (150_000, 1)}  # rows and C
_MOST_SECONDS = 120  # for a fit at a large cost, which is then compared at the gap that it reached


def _ours(kind: type, store: Dataset, C: float, max_time: float | None = None) -> tuple[float, Any]:
    with warnings.catch_warnings(action="ignore"):  # a few rounds on some rows, so that compiling is left out
        kind(C, max_rounds=12).fit(store[np.arange(0, len(store), 1 + len(store) // _WARMING_ROWS)])
        seconds, model = best_time(partial(kind(C, max_time=max_time, random_state=0).fit, store), 2)
    require(model.converged_ or max_time, f"{kind.__name__} did not converge")
    report(f"rpdask's {kind.__name__}", seconds, remark=f"{len(model.history_)} rounds, gap {model.duality_gap_:.0e}")
    return seconds, model


def _ours_in_both_ways(kind: type, store: Dataset, C: float) -> tuple[float, Any]:
    """Peers use threads, so that is the time to compare."""
    seconds, model = _ours(kind, store, C)
    there, other = on_workers(partial(kind(C, random_state=0).fit, store))
    require(other.converged_, f"{kind.__name__} did not converge on workers")
    report("the same on workers", there, seconds)
    return seconds, model


def train_clicks() -> None:
    """6,000,000 rows of 30 hashed fields in 2^22 columns, C = 0.1"""
    X, y = workloads.clicks()
    with stored(X, y) as store:
        seconds, svm = _ours_in_both_ways(SamplingSVC, store, 0.1)
        race, peers = Race(svm, X, y), {"Snap ML": snap("SupportVectorMachine", 0.1), "LIBLINEAR": Liblinear(0.1)}
        results = {name: race.peer(f"{name}'s SVM", peer) for name, peer in peers.items()}
        judge("clicks, SVM / Snap ML", seconds, results["Snap ML"].seconds, 4)
        for name, theirs in results.items():
            judge(f"clicks, SVM to its objective / {name}", race.as_far_as(theirs, store), theirs.seconds, 15)
        seconds, model = _ours_in_both_ways(LogisticRegression, store, 0.1)
        theirs = Race(model, X, y).peer("Snap ML's logistic regression", snap("LogisticRegression", 0.1))
        judge("clicks, logistic / Snap ML", seconds, theirs.seconds, 5)


def train_embeddings() -> None:
    """500,000 x 1,024 float32 in 20 classes"""
    X, y = workloads.embeddings()
    with stored(X, y) as store:
        seconds, svm = _ours_in_both_ways(SamplingSVC, store, 1)
        theirs = Race(svm, X, y).peer("Snap ML's SVM", snap("SupportVectorMachine", 1))
        judge("embeddings, SVM / Snap ML", seconds, theirs.seconds, 8)
        seconds, model = _ours_in_both_ways(LogisticRegression, store, 1)
        theirs = Race(model, X, y).peer("scikit-learn's softmax", linear_model.LogisticRegression())
        judge("embeddings, softmax / scikit-learn", seconds, theirs.seconds, 25)


def train_images() -> None:
    """500,000 shifted images of Fashion-MNIST"""
    X, y = workloads.images()
    with stored(X, y) as store:
        seconds, model = _ours_in_both_ways(LogisticRegression, store, 1)
        theirs = Race(model, X, y).peer("scikit-learn's softmax", linear_model.LogisticRegression())
        judge("images, softmax / scikit-learn", seconds, theirs.seconds, 5)
        seconds, _ = _ours_in_both_ways(SamplingSVC, store, 1)
        judge("images, SVM / scikit-learn's softmax", seconds, theirs.seconds, 3)


def _best_of_three(fit: Callable[[], Any]) -> tuple[float, float, int]:
    """The seconds, the share of them that this process was busy, and the rounds."""
    runs = []
    for _ in range(3):
        began = process_time()
        seconds, model = best_time(fit, 1)
        require(model.converged_, "the SVM did not converge")
        runs.append((seconds, (process_time() - began) / seconds, len(model.history_)))
    return min(runs)


def train_on_workers() -> None:
    """the SVM on threads, and on one and two workers with room for the rows"""
    for make, C in (workloads.clicks, 0.1), (workloads.embeddings, 1):
        with stored(*make()) as store:
            fit, times = partial(SamplingSVC(C, random_state=0).fit, store), {}
            report("threads", on_threads := _best_of_three(fit)[0])
            for count in 2, 1:
                with workers(count, ROOMY):
                    times[count], share, n_rounds = _best_of_three(fit)
                remark = f"{n_rounds} rounds; driver and scheduler busy {share:.0%} of the time"
                report(f"{count} worker(s)", times[count], on_threads, remark)
            judge(f"{make.__name__}, two workers / one", times[2], times[1], 1.8)
            judge(f"{make.__name__}, two workers / two threads", times[2], on_threads, 1 / 1.1)


def train_beyond_memory() -> None:
    """the embeddings on two workers of 700 MB, to the same accuracy on 50,000 other rows"""
    from dask_ml.wrappers import Incremental

    X, y = workloads.embeddings(550_000)
    X_test, y_test, y = X[500_000:], y[500_000:], y[:500_000]
    with stored(X[:500_000], y) as store, workers(2, "700MB"), warnings.catch_warnings(action="ignore"):
        LogisticRegression(max_rounds=12).fit(store[np.arange(_WARMING_ROWS)])

        def timed(name: str, fit: Callable[[], Any]) -> tuple[float, float]:
            seconds, model = best_time(fit, 2)
            accuracy = np.mean(np.asarray(model.predict(X_test)) == y_test)
            report(name, seconds, remark=f"accuracy {accuracy:.4f}")
            return seconds, accuracy

        _, best = timed("rpdask, to a gap of 1e-4", partial(LogisticRegression(random_state=0).fit, store))
        # Its own logistic regression is for two classes only. Of these, one pass is the least that each can take.
        rows, labels, theirs = store.X, da.from_array(y, store.X.chunks[:1]), []
        for rate in 0.1, 1.0:
            peer = linear_model.SGDClassifier("log_loss", alpha=1 / len(y), learning_rate="constant", eta0=rate)
            fit = partial(Incremental(peer.set_params(average=True)).fit, rows, labels, classes=np.unique(y))
            theirs.append(timed(f"dask-ml, one pass of averaged SGD at a rate of {rate}", fit))
        seconds, accuracy = min(seconds for seconds, _ in theirs), max(accuracy for _, accuracy in theirs)
        for n_rounds in range(1, 10):
            fit = partial(LogisticRegression(max_rounds=n_rounds, random_state=0).fit, store)
            ours, reached = timed(f"rpdask, {n_rounds} round(s)", fit)
            if reached >= min(accuracy, best):
                judge("embeddings beyond memory, softmax / dask-ml", ours, seconds, 10)
                break


def _tune(kind: Any, store: Dataset) -> None:
    models = [kind(C, random_state=0) for C in (0.01, 0.03, 0.1, 0.3, 1)]
    result = Validation(Holdout(), Decisions()).search(models, rows_of(store), seed=0)
    result.refit(models[result.best], rows_of(store))


def validate_on_clicks() -> None:
    """five folds, or five values of C, and the refit, beside one fit at C = 0.1; on a store of 3,000,000 clicks"""
    with stored(*workloads.clicks(3_000_000)) as store, warnings.catch_warnings(action="ignore"):
        for kind in LogisticRegression, SamplingSVC:
            model = kind(0.1, random_state=0)
            one, _ = best_time(partial(model.fit, store), 3)
            report(f"{kind.__name__}, one fit", one)
            jobs = {"folds": partial(fit_and_validate, model, store, folds=5), "values": partial(_tune, kind, store)}
            for name, job in jobs.items():
                seconds, _ = best_time(job, 2)
                report(f"five {name} and the refit", seconds, one)
                judge(f"{kind.__name__}, five {name} / one fit", seconds, one, 1 / 2)


def train_awkwardly() -> None:
    """both models on 1,000,000 clicks, 150,000 embeddings and 150,000 images, with one thing changed at a time"""
    for name, (n_rows, usual_cost) in _SMALLER_SETS.items():
        X, y = getattr(workloads, name)(n_rows)
        order = np.argsort(y, kind="stable")
        changes = {"as it is": (X, y), "sorted by class": (X[order], y[order]), "float64": (X.astype(float), y)}
        changes |= {"200 classes": workloads.embeddings(n_rows, n_classes=200)} if name == "embeddings" else {}
        for change, rows in changes.items():
            with stored(*rows) as store:
                for C in [usual_cost, 0.001] if change == "as it is" else [usual_cost]:
                    print(f" {name}, {change}, C = {C}")
                    _ours(SamplingSVC, store, C), _ours(LogisticRegression, store, C)
    counts, y, *_ = datasets.text(datasets.folder(), "imdb_bigram")
    with stored(counts, y) as store:
        print(" raw counts of IMDB's bigrams, C = 1")
        _ours(SamplingSVC, store, 1), _ours(LogisticRegression, store, 1)


def train_at_a_large_cost() -> None:
    """the same smaller sets at C = 100, to a gap of 1e-4 and to the peer's objective"""
    for name, (n_rows, _) in _SMALLER_SETS.items():
        X, y = getattr(workloads, name)(n_rows)
        logistic = snap("LogisticRegression", 100) if name == "clicks" else linear_model.LogisticRegression(C=100)
        with stored(X, y) as store:
            for kind, peer in (SamplingSVC, snap("SupportVectorMachine", 100)), (LogisticRegression, logistic):
                race = Race(_ours(kind, store, 100, _MOST_SECONDS)[1], X, y)
                theirs = race.peer(type(peer).__module__.partition(".")[0], peer)
                work = f"{name}, {kind.__name__} at C = 100, to the peer's objective"
                judge(work, race.as_far_as(theirs, store), theirs.seconds, 1)


BENCHMARKS = [
    train_clicks,
    train_embeddings,
    train_images,
    train_on_workers,
    train_beyond_memory,
    validate_on_clicks,
    train_awkwardly,
    train_at_a_large_cost,
]
