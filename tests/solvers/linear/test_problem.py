"""A penalty that is one class, and which solver each problem gets."""

from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from numba import njit
from sklearn.linear_model import LogisticRegression as PeerLogisticRegression

from rpdask import LogisticRegression, SamplingSVC
from rpdask.datasets.inputs import as_rows
from rpdask.solvers.linear import preconditioner
from rpdask.solvers.linear.fit import LinearModel
from rpdask.solvers.linear.losses import Logistic
from rpdask.solvers.linear.penalties import compiled_penalty
from rpdask.solvers.rounds import Limits
from rpdask.solvers.training import train
from tests.samples import blobs, texts


@compiled_penalty
class HalfLasso(NamedTuple):
    """``|w| / 2 + w^2 / 4``, which is scikit-learn's elastic net at an ``l1_ratio`` of a half."""

    is_quadratic: bool = False

    def values(self, W):
        return (np.abs(W) / 2 + W**2 / 4).sum(axis=0)

    def conjugates(self, U):
        return (np.maximum(np.abs(U) - 0.5, 0) ** 2).sum(axis=0)

    def proximal_step(self, weight, dual_weight, step_size):
        moved = weight + step_size * dual_weight
        new = np.sign(moved) * max(abs(moved) - step_size / 2, 0.0) / (1 + step_size / 2)
        gap = abs(weight) / 2 + weight**2 / 4 + max(abs(dual_weight) - 0.5, 0.0) ** 2 - weight * dual_weight
        return new - weight, gap


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_another_penalty_reaches_the_optimum_of_saga(form, monkeypatch):
    # Other processes could not read a cache of compiled code that names this module's class.
    monkeypatch.setattr(preconditioner, "separable_step", njit(preconditioner.separable_step.py_func))
    X, y = blobs(400, 30)
    C = 0.05
    algorithm = LinearModel(Logistic, penalty=HalfLasso())
    (fitted,) = train(algorithm, as_rows(form(X), y), np.full((1, 2), C), Limits(1e-7, 1000, np.inf), None)
    peer = PeerLogisticRegression(C=C, solver="saga", l1_ratio=0.5, tol=1e-10, max_iter=10**4)
    if "penalty" in peer.get_params():
        peer.set_params(penalty="elasticnet")
    peer.fit(X, y)
    assert fitted.facts["converged"]
    assert (peer.coef_ == 0).any()
    np.testing.assert_allclose(fitted.model.head.scores.weights.T, peer.coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "make", "solvers"),
    [
        (LogisticRegression(), lambda: blobs(500, 5), {"newton"}),
        (LogisticRegression(), lambda: texts(500, 3000), {"newton"}),
        (LogisticRegression(), lambda: texts(500, 3000, n_classes=3), {"admm"}),
        (SamplingSVC(), lambda: blobs(500, 5), {"newton"}),
        (SamplingSVC(), lambda: texts(500, 3000), {"dual_descent"}),
        (SamplingSVC(), lambda: blobs(40_000, 5), {"admm", "newton"}),
        (SamplingSVC(kernel="rbf"), lambda: blobs(500, 5), {"smo"}),
    ],
)
def test_the_history_names_the_solvers_that_ran(model, make, solvers):
    history = model.set_params(random_state=0).fit(*make()).history_
    assert {record["solver"] for record in history} == solvers
