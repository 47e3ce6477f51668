"""Accuracy, passes and time of each method beside scikit-learn's.

python -m workflows.accuracy FOLDER [text] [dense] [kernel]    (see datasets.py for the folder's layout)
"""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from rpdask import CompressiveFLD, KernelFLD, SamplingSVC, Scaler
from rpdask.runtime.progress import reporting_to
from workflows import datasets


class _PassCounter:
    def __init__(self) -> None:
        self.passes = 0

    def update(self, name: str, done: int, total: int) -> None:
        self.passes += done == 0 and name != "labels"

    def note(self, text: str) -> None:
        pass


class _ShrinkageLDA(LinearDiscriminantAnalysis):
    """scikit-learn's, with Ledoit and Wolf's shrinkage. It takes minutes on wide data, so there its covariance,
    a diagonal plus a low rank, is inverted by Woodbury's identity instead. The times shown are then too kind."""

    def __init__(self) -> None:
        super().__init__(solver="lsqr", shrinkage="auto")

    def _solve_lstsq(self, X: np.ndarray, y: np.ndarray, **settings: Any) -> None:
        if X.shape[1] <= 1024:
            return super()._solve_lstsq(X, y, **settings)
        diagonal, factors, means = 0, [], []
        for label, prior in zip(self.classes_, self.priors_, strict=True):
            scaled = (scaler := StandardScaler()).fit_transform(X[y == label])
            shrinkage = ledoit_wolf_shrinkage(scaled)
            diagonal = diagonal + prior * shrinkage * np.mean(scaled**2) * scaler.scale_**2
            factors.append(np.sqrt(prior * (1 - shrinkage) / len(scaled)) * scaled * scaler.scale_)
            means.append(scaler.mean_)
        U, targets = np.vstack(factors), np.array(means) / diagonal
        self.coef_ = targets - targets @ U.T @ np.linalg.solve(np.eye(len(U)) + U / diagonal @ U.T, U / diagonal)
        self.intercept_ = np.log(self.priors_) - (self.coef_ * means).sum(axis=1) / 2


def compare(sets: Iterable[tuple[str, list[datasets.Split]]], methods: dict[str, Any]) -> None:
    print(f"{'data':15}{'method':34}{'accuracy':>9}{'passes':>8}{'seconds':>9}")
    accuracies: dict[str, list[float]] = {method: [] for method in methods}
    for name, splits in sets:
        for method, model in methods.items():
            rows = []
            for X, y, X_test, y_test in splits:
                with reporting_to(counter := _PassCounter()):
                    started, fitted = perf_counter(), clone(model).fit(X, y)
                rows.append((perf_counter() - started, counter.passes, fitted.score(X_test, y_test)))
            seconds, passes, accuracy = np.mean(rows, axis=0)
            accuracies[method].append(accuracy)
            print(
                f"{name:15}{method:34}{accuracy:9.4f}{f'{passes:.0f}' if passes else '-':>8}{seconds:9.2f}", flush=True
            )
    for method, values in accuracies.items():
        print(f"{'mean':15}{method:34}{np.mean(values):9.4f}")


def _tfidf(X: Any, y: Any, X_test: Any, y_test: Any) -> datasets.Split:
    scaler = Scaler("tfidf").fit(X)
    return scaler.transform(X), y, scaler.transform(X_test), y_test


LINEAR = {
    "FLD": CompressiveFLD(random_state=0),
    "FLD, 16 projections": CompressiveFLD(n_projections=16, random_state=0),
    "FLD, refine 10": CompressiveFLD(refine=10, random_state=0),
    "SVM": SamplingSVC(random_state=0),
    "SVM, k = 512, refine 10": SamplingSVC(n_components=512, refine=10, random_state=0),
    "scikit-learn LinearSVC": LinearSVC(dual=True, random_state=0),  # the primal solver takes minutes on some sets
}
KERNEL = {
    "kernel FLD, full": KernelFLD(None, gamma="auto"),
    "kernel FLD, Nystrom, k = 50": KernelFLD(50, gamma="auto", random_state=0),
    "kernel FLD, Gram, k = 50": KernelFLD(50, gamma="auto", compression="gram", random_state=0),
    "kernel SVM": SamplingSVC(kernel="rbf", gamma="auto", random_state=0),
    "scikit-learn SVC": SVC(gamma="auto"),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    folder, groups = Path(sys.argv[1]), sys.argv[2:] or ["text", "dense", "kernel"]
    if "text" in groups:
        compare(((name, [_tfidf(*datasets.text(folder, name))]) for name in ("imdb", "reuters_r8")), LINEAR)
    if "dense" in groups:
        compare(datasets.dense(folder), LINEAR | {"scikit-learn shrinkage LDA": _ShrinkageLDA()})
    if "kernel" in groups:
        compare(datasets.raetsch(folder), KERNEL)
