"""Which solver each problem gets."""

import pytest

from rpdask import LogisticRegression, SamplingSVC
from tests.samples import blobs, texts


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
