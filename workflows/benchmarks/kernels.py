"""The kernel SVM on Fashion-MNIST: RBF, C = 10."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.svm import SVC

from rpdask import SamplingSVC
from workflows import fashion_mnist
from workflows.benchmarks.timing import best_time, judge, product_limit, report, require


def _race(n_rows: int) -> None:
    (X, y), X_test = (own[:n_rows] for own in fashion_mnist.load()), fashion_mnist.load("t10k")[0][:1000]
    peers = {"SVC": SVC}  # ten times slower, so it stands in only where Intel's is missing
    if find_spec("sklearnex"):
        from sklearnex.svm import SVC as IntelSVC

        peers = {"Intel's SVC": IntelSVC}
    for task, labels in ("shirts", y == fashion_mnist.SHIRT), ("ten classes", y):
        ours, model = best_time(partial(SamplingSVC(10, kernel="rbf", random_state=0).fit, X, labels))
        report(f"{task}: rpdask", ours, remark=f"{len(model.history_)} rounds, {len(model.support_):,} support vectors")
        for name, kind in peers.items():
            seconds, peer = best_time(partial(kind(C=10, cache_size=4000).fit, X, labels))
            agreement = np.mean(peer.predict(X_test) == model.predict(X_test))
            require(agreement >= 0.995, f"{name} predicts {agreement:.1%} alike")
            report(f"{task}: {name}", seconds, ours, f"predicts {agreement:.1%} alike")
            if kind is not SVC:
                judge(f"RBF SVM, {n_rows:,} rows, {task} / Intel", ours, seconds, 1.5)
        if task == "shirts":
            product_limit(2 * X.size * len(model.support_), ours, "all rows times the support vectors")


def kernel_svm() -> None:
    """20,000 rows"""
    _race(20_000)


def large_kernel_svm() -> None:
    """60,000 rows"""
    _race(60_000)


BENCHMARKS = [kernel_svm, large_kernel_svm]
