"""The kernel SVM."""

from importlib.util import find_spec

import numpy as np
from sklearn.svm import SVC

from rpdask import SamplingSVC
from workflows import fashion_mnist
from workflows.benchmarks.timing import best_time, report, require


def kernel_svm() -> None:
    """20,000 rows of Fashion-MNIST, RBF, C = 10"""
    (X, y), X_test = fashion_mnist.load(), fashion_mnist.load("t10k")[0][:1000]
    peers = {"SVC": SVC}
    if find_spec("sklearnex"):
        from sklearnex.svm import SVC as IntelSVC

        peers["Intel's SVC"] = IntelSVC
    for task, labels in ("shirts", y[:20_000] == fashion_mnist.SHIRT), ("ten classes", y[:20_000]):
        model = SamplingSVC(10, kernel="rbf", random_state=0)
        ours, _ = best_time(lambda model=model, labels=labels: model.fit(X[:20_000], labels))
        report(f"{task}: rpdask", ours, remark=f"{len(model.history_)} rounds, {len(model.support_):,} support vectors")
        for name, kind in peers.items():
            seconds, peer = best_time(
                lambda kind=kind, labels=labels: kind(C=10, cache_size=2000).fit(X[:20_000], labels)
            )
            agreement = np.mean(peer.predict(X_test) == model.predict(X_test))
            require(agreement >= 0.995, f"{name} predicts {agreement:.1%} alike")
            report(f"{task}: {name}", seconds, ours, f"predicts {agreement:.1%} alike")
