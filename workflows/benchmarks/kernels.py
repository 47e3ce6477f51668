"""The kernel SVM on Fashion-MNIST: RBF, C = 10."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.svm import SVC

from rpdask import SamplingSVC
from workflows import fashion_mnist
from workflows.benchmarks.places import everywhere
from workflows.benchmarks.timing import best_time, judge, product_limit, report, require


def _tied(libsvm: SVC, X: np.ndarray) -> np.ndarray:
    """The rows for which several classes get the most votes. LIBSVM then takes the first."""
    if len(libsvm.classes_) == 2:
        return np.zeros(len(X), bool)
    votes = np.rint(libsvm.decision_function(X))
    return (votes == votes.max(axis=1, keepdims=True)).sum(axis=1) > 1


def _race(n_rows: int) -> None:
    """LIBSVM gives the answer to check against, and Intel's version of it the time to beat."""
    (X, y), X_test = (own[:n_rows] for own in fashion_mnist.load()), fashion_mnist.load("t10k")[0][:1000]
    for task, labels in ("shirts", y == fashion_mnist.SHIRT), ("ten classes", y):
        print(f" {task}")
        ours, models = everywhere(lambda *rows: SamplingSVC(10, kernel="rbf", random_state=0).fit(*rows), X, labels)
        model = models[-1]
        print(f"  {len(model.history_)} rounds, {len(model.support_):,} support vectors")
        seconds, libsvm = best_time(partial(SVC(C=10, cache_size=4000).fit, X, labels), 1)
        right = libsvm.predict(X_test)
        agreement = min(np.mean(own.predict(X_test) == right) for own in models)
        require(agreement >= 0.995, f"LIBSVM predicts {agreement:.1%} alike")
        report("SVC", seconds, ours, f"predicts {agreement:.1%} alike")
        if find_spec("sklearnex"):
            from sklearnex.svm import SVC as IntelSVC

            seconds, intel = best_time(partial(IntelSVC(C=10, cache_size=4000).fit, X, labels))
            tied = _tied(libsvm, X_test)[intel.predict(X_test) != right]
            remark = f"{len(tied)} of {len(right):,} rows differ from SVC's, {tied.sum()} of them at tied votes"
            report("Intel's SVC", seconds, ours, remark)
            judge(f"RBF SVM, {n_rows:,} rows, {task} / Intel", ours, seconds, 3)
        if task == "shirts":
            product_limit(2 * X.size * len(model.support_), ours, "all rows times the support vectors")


def kernel_svm() -> None:
    """20,000 rows"""
    _race(20_000)


def large_kernel_svm() -> None:
    """60,000 rows"""
    _race(60_000)


BENCHMARKS = [kernel_svm, large_kernel_svm]
