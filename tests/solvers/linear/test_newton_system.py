"""Newton's linear system, against dense algebra."""

import numpy as np
import pytest
import scipy.sparse as sp

from rpdask.solvers.linear.working_set.newton_system import (
    NO_OUTERS,
    HeadPreconditioner,
    add_products,
    conjugate_gradients,
    curvature_times,
)
from rpdask.solvers.rounds import Budget

FORMS = [np.asarray, sp.csr_array]


def rows_and_ones(n_rows=60, width=12):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, width)) * (rng.random((n_rows, width)) < 0.4)
    return X, np.column_stack([X, np.ones(n_rows)])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_columns", [1, 3])
def test_the_product_is_that_of_each_rows_hessian(form, n_columns):
    rng = np.random.default_rng(1)
    X, A = rows_and_ones()
    curvatures, outers = rng.random((2, len(X), n_columns))
    V = rng.normal(size=(A.shape[1], n_columns))
    expected = 0
    for row, diagonal, outer in zip(A, curvatures, outers, strict=True):
        hessian = np.diag(diagonal) - (n_columns > 1) * np.outer(outer, outer)
        expected += np.outer(row, row) @ V @ hessian
    np.testing.assert_allclose(
        curvature_times(form(X), curvatures, outers if n_columns > 1 else NO_OUTERS, V), expected
    )


@pytest.mark.parametrize("form", FORMS)
def test_rows_are_added_to_the_products_and_taken_out_whatever_the_order_of_their_entries(form):
    X, A = rows_and_ones()
    order = np.random.default_rng(1).permutation(X.shape[1])
    A = A[:, [*order, -1]]
    rows = np.arange(0, len(X), 2)
    curvatures = np.linspace(-1, 2, len(rows))
    total = np.zeros((A.shape[1], A.shape[1]))
    add_products(form(X)[:, order], np.zeros(X.shape[1]), rows, curvatures, total)
    np.testing.assert_allclose(np.triu(total), np.triu(A[rows].T * curvatures @ A[rows]), atol=1e-12)


def solved(A, budget):
    """Return the share of the Newton decrement that the solution has. The first three columns are the head."""
    matrix = np.eye(A.shape[1]) + A.T @ A
    target = A.T @ np.random.default_rng(2).normal(size=(len(A), 1))
    head = np.arange(3)
    preconditioner = HeadPreconditioner(head, matrix[None, :3, :3].copy(), matrix.diagonal()[:, None])

    def product(z):
        budget.spend(1)
        return matrix @ z

    solution, _ = conjugate_gradients(product, preconditioner.solve, target, 1e-4, budget)
    return np.vdot(target, solution) / np.vdot(target, np.linalg.solve(matrix, target))


def test_large_correlated_columns_in_the_head_take_no_more_iterations():
    _, A = rows_and_ones(200, 80)
    awkward = A.copy()
    awkward[:, :3] = 1e3 * A[:, :3] + 1e6 * A[:, :1]
    budgets = Budget(), Budget()
    assert solved(A, budgets[0]) > 0.999
    assert solved(awkward, budgets[1]) > 0.999
    assert budgets[1].n_spent <= budgets[0].n_spent + 1


def test_past_its_deadline_it_takes_one_step_downhill():
    budget = Budget(deadline=0)
    assert 0 < solved(rows_and_ones(200, 80)[1], budget) < 0.999
    assert budget.n_spent == 1
