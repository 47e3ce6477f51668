"""What the linear models minimise, the peers that minimise it too, and the time to get as far as they do."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.system import CPU_COUNT
from scipy.special import logsumexp
from sklearn.base import clone

from rpdask import SamplingSVC
from workflows.benchmarks.timing import best_time, report, require

_BATCH = 50_000
_LOOSEST = 0.5  # a gap is less than 1 from the start
_LOOSENESS = 8, 4, 2, 1  # a gap bounds the distance from the optimum, and is some times as large


class Liblinear:
    """The multicore SVM or logistic regression, with a scikit-learn model's attributes."""

    def __init__(self, C: float, tol: float | None = None, is_logistic: bool = False) -> None:
        """Without a tolerance it takes its own default."""
        self.options = f"-s {0 if is_logistic else 3} -c {C}" + (f" -e {tol}" if tol else "")

    def fit(self, X: Any, y: np.ndarray) -> "Liblinear":
        from liblinear.liblinearutil import train

        model = train(y.astype(float), X, f"{self.options} -B 1 -m {CPU_COUNT} -q")
        order, width = np.argsort(model.get_labels()), X.shape[1] + 1
        W = np.ctypeslib.as_array(model.w, (width, len(order) if len(order) > 2 else 1)).T
        W = W[order] if len(order) > 2 else W * (1 if order[0] else -1)
        self.coef_, self.intercept_ = W[:, :-1], W[:, -1]
        return self


def snap(name: str, C: float) -> Any:
    import snapml

    return getattr(snapml, name)(regularizer=1 / C, fit_intercept=True, n_jobs=CPU_COUNT)


class Result(NamedTuple):
    seconds: float
    excess: float
    """How far the objective lies above that of our converged model."""


class Race:
    """Of fits to these rows, beside ``ours``, which has converged on them."""

    def __init__(self, ours: Any, X: Any, y: np.ndarray) -> None:
        self.ours, self.X, self.y = ours, X, y
        self.least = self._objective(ours)

    def _objective(self, model: Any) -> float:
        X, (classes, y) = self.X, np.unique(self.y, return_inverse=True)
        W, total = np.asarray(model.coef_, float).reshape(-1, X.shape[1]), 0.0
        for start in range(0, len(y), _BATCH):
            scores, own = X[start : start + _BATCH] @ W.T + np.ravel(model.intercept_), y[start : start + _BATCH]
            if isinstance(self.ours, SamplingSVC):
                signs = np.where(own[:, None] == np.arange(len(classes))[-len(W) :], 1, -1)
                total += np.maximum(0, 1 - signs * scores).sum()
            else:
                scores = np.hstack([0 * scores, scores]) if len(W) == 1 else scores
                total += (logsumexp(scores, axis=1) - scores[np.arange(len(own)), own]).sum()
        return np.square(W).sum() / 2 + self.ours.C * total

    def timed(self, name: str, fit: Callable[[], Any]) -> Result:
        with warnings.catch_warnings(action="ignore"):
            seconds, model = best_time(fit)
        excess = self._objective(model) / self.least - 1
        require(excess >= -self.ours.duality_gap_, f"{name} found an objective below our lower bound")
        report(name, seconds, remark=f"objective {excess:+.3%}")
        return Result(seconds, excess)

    def peer(self, name: str, model: Any) -> Result:
        """Each gets the rows in the form that it reads fastest."""
        X = self.X
        rows = (
            sp.csr_matrix(X, dtype=float) if isinstance(model, Liblinear) else sp.csr_matrix(X) if sp.issparse(X) else X
        )
        return self.timed(name, partial(model.fit, rows, self.y))

    def as_far_as(self, peer: Result, *data: Any) -> float:
        """Our time with the loosest of a few tolerances at which the objective is no worse than the peer's."""
        for factor in _LOOSENESS:
            model = clone(self.ours).set_params(tol=np.clip(factor * peer.excess, self.ours.tol, _LOOSEST))
            ours = self.timed(f"rpdask with tol={model.tol:.1e}", partial(model.fit, *data))
            if ours.excess <= max(peer.excess, 0):
                return ours.seconds
        raise SystemExit("No tolerance reached the peer's objective.")
