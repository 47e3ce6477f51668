"""Newton's linear system ``(D + A' U A) step = target``, for rows A with a column of ones and their curvatures U.

Real tables have a few columns that are large, far from zero or correlated, among very many rare ones. Conjugate
gradients stall on those few. So the *head*, the columns with the most curvature and the intercept, is preconditioned by
its exact block, and only the other columns by their diagonal. Then the columns' units no longer matter.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, issparse

from rpdask.native.jit import Array, Matrix, row_by_row
from rpdask.native.matrices import csr
from rpdask.native.products import Operand, operand
from rpdask.solvers.rounds import Budget
from rpdask.stats.columns import column_moments

NO_OUTERS = np.empty((0, 0))
THIN = 0.2  # of the entries. A product of two sparse ones takes as long as 25 in a dense tile.
_FAR_FROM_ZERO = 10  # a squared mean over its variance. At most a tenth of such a column is zero.
_MOST_PRODUCTS = 500  # a step is useful long before it is exact, and the next one goes on from it
_RIDGES = 1e-14 * 100.0 ** np.arange(8)  # from rounding up to the size of the diagonal
_TILE_BYTES = 4 * 2**20  # are weighted at a time,
_LEAST_TILE_ROWS = 1024  # but still enough for an efficient product


def dense(X: Matrix) -> Array:
    return X.toarray() if issparse(X) else X


def sparse_if_thin(X: Matrix) -> Matrix:
    """Return the rows in the form whose products are quicker. One-hot columns often come as dense rows."""
    n_entries = X.nnz if issparse(X) else np.count_nonzero(X != 0)
    if n_entries > THIN * X.shape[0] * X.shape[1]:
        return dense(X)
    if issparse(X):
        return X
    values = np.empty(n_entries + 1)
    columns = np.empty(n_entries + 1, np.int32)
    starts = np.zeros(len(X) + 1, np.int32)
    _list_entries(X, values, columns, starts)
    return csr(values[:-1], columns[:-1], starts, X.shape[1])


@row_by_row
def _list_entries(X: Array, values: Array, columns: Array, starts: Array) -> None:
    filled = np.uint64(0)
    for i in range(len(X)):
        for j in range(X.shape[1]):  # with no branch, since none could be predicted
            values[filled] = X[i, j]
            columns[filled] = j
            filled += np.uint64(X[i, j] != 0)
        starts[i + 1] = filled


def offsets(X: Matrix) -> Array:
    """Return the means of those sparse columns that lie far from zero, and zero for the others."""
    _, (means,), squares = column_moments(X, np.zeros(X.shape[0]), 1)
    return np.where(np.square(means) > _FAR_FROM_ZERO * squares / X.shape[0], means, 0)


def less_offsets(X: Matrix, centre: Array) -> Matrix:
    """Return sparse rows less a centre from `offsets`, in float64."""
    if not centre.any():
        return X.astype(np.float64)
    return X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(centre[None])


def column_loads(X: Matrix, curvatures: Array) -> Array:
    """Return the diagonal of ``X' U X`` for each column of ``curvatures``."""
    if not issparse(X):
        return np.square(X).T @ curvatures
    return csr(np.square(X.data), X.indices, X.indptr, X.shape[1]).T @ curvatures


def curvature_times(X: Matrix, curvatures: Array, outers: Array, V: Array) -> Array:
    """Return ``A' U A V``. A row's U is the diagonal of its ``curvatures``, less the square of any ``outers``."""
    out = np.zeros_like(V)
    if not issparse(X):
        factors = X @ V[:-1]
        _weigh_rows(V, curvatures, outers, factors, out)
        out[:-1] = (factors.T @ X).T
    elif V.shape[1] == 1:
        _add_sparse_vector(operand(X), curvatures[:, 0], V[:, 0], out[:, 0])
    else:
        _add_sparse_matrix(operand(X), curvatures, outers, V, np.empty(V.shape[1]), out)
    return out


@row_by_row
def _weigh(V: Array, curvatures: Array, outers: Array, i: int, scores: Array, out: Array) -> None:
    """Add the intercepts to a row's ``scores``, multiply them by its U, and add the result to the intercepts' sums."""
    shared = 0.0
    for c in range(len(scores)):
        scores[c] += V[-1, c]
    for c in range(outers.shape[1]):
        shared += outers[i, c] * scores[c]
    for c in range(len(scores)):
        scores[c] *= curvatures[i, c]
    for c in range(outers.shape[1]):
        scores[c] -= shared * outers[i, c]
    for c in range(len(scores)):
        out[-1, c] += scores[c]


@row_by_row
def _weigh_rows(V: Array, curvatures: Array, outers: Array, scores: Array, out: Array) -> None:
    for i in range(len(scores)):
        _weigh(V, curvatures, outers, i, scores[i], out)


@row_by_row
def _add_sparse_vector(X: Operand, curvatures: Array, v: Array, out: Array) -> None:
    values, columns, starts = X
    total = 0.0
    for i in range(len(curvatures)):
        score = v[-1]
        for entry in range(starts[i], starts[i + 1]):
            score += values[entry] * v[columns[entry]]
        factor = curvatures[i] * score
        total += factor
        for entry in range(starts[i], starts[i + 1]):
            out[columns[entry]] += factor * values[entry]
    out[-1] = total


@row_by_row
def _add_sparse_matrix(X: Operand, curvatures: Array, outers: Array, V: Array, scores: Array, out: Array) -> None:
    values, columns, starts = X
    for i in range(len(curvatures)):
        for c in range(len(scores)):
            scores[c] = 0
        for entry in range(starts[i], starts[i + 1]):
            value = values[entry]
            weights = V[columns[entry]]
            for c in range(len(scores)):
                scores[c] += value * weights[c]
        _weigh(V, curvatures, outers, i, scores, out)
        for entry in range(starts[i], starts[i + 1]):
            value = values[entry]
            sums = out[columns[entry]]
            for c in range(len(scores)):
                sums[c] += value * scores[c]


def heaviest(loads: Array, count: int) -> Array:
    """Return at most so many columns, from the largest load down. None is empty."""
    used = np.flatnonzero(loads)
    if len(used) > count:
        used = used[np.argpartition(-loads[used], count)[:count]]
    return used[np.argsort(-loads[used], kind="stable")]


def add_products(X: Matrix, centre: Array, rows: Array, curvatures: Array, total: Array) -> None:
    """Add ``A' U A`` of some rows to the upper triangle, with the intercept last. A negative curvature takes a row out.

    Sparse rows are made dense only if they have a centre.
    """
    if issparse(X) and not centre.any():
        _add_sparse_products(operand(X), rows, curvatures, total)
        return
    height = max(_LEAST_TILE_ROWS, _TILE_BYTES // (8 * len(total)))
    for combine, chosen in (np.add, np.flatnonzero(curvatures > 0)), (np.subtract, np.flatnonzero(curvatures < 0)):
        for start in range(0, len(chosen), height):
            of_tile = chosen[start : start + height]
            roots = np.sqrt(np.abs(curvatures[of_tile]))
            source, places = (dense(X[rows[of_tile]]), np.arange(len(roots))) if issparse(X) else (X, rows[of_tile])
            tile = np.empty((len(roots), len(total)))
            _fill_tile(source, places, centre, roots, tile)
            combine(total, tile.T @ tile, out=total)


@row_by_row
def _fill_tile(X: Array, rows: Array, centre: Array, roots: Array, tile: Array) -> None:
    for position, i in enumerate(rows):
        root = roots[position]
        for j in range(X.shape[1]):
            tile[position, j] = (X[i, j] - centre[j]) * root
        tile[position, -1] = root


@row_by_row
def _add_sparse_products(X: Operand, rows: Array, curvatures: Array, total: Array) -> None:
    values, columns, starts = X
    for position, i in enumerate(rows):
        for entry in range(starts[i], starts[i + 1]):
            factor = curvatures[position] * values[entry]
            column = columns[entry]
            total[column, -1] += factor
            for later in range(entry, starts[i + 1]):
                other = columns[later]
                total[min(column, other), max(column, other)] += factor * values[later]
        total[-1, -1] += curvatures[position]


def factored(matrix: Array) -> Array:
    """Return the upper Cholesky factor, from the upper triangle.

    Rounding can make the matrix indefinite. It then gets a slightly larger diagonal, which still gives a way downhill.
    """
    diagonal = np.abs(matrix.diagonal())
    for ridge in _RIDGES:
        try:
            return np.linalg.cholesky(matrix.T).T
        except np.linalg.LinAlgError:
            matrix[np.diag_indices(len(matrix))] = diagonal * (1 + ridge)
    return np.diag(np.sqrt(diagonal))


def solve_factored(factor: Array, target: Array) -> Array:
    return linalg.blas.dtrsv(factor, linalg.blas.dtrsv(factor, target, trans=1), overwrite_x=True)


class HeadPreconditioner:
    """It treats each column of the unknowns by itself."""

    def __init__(self, head: Array, blocks: Array, diagonals: Array) -> None:
        """``blocks`` are the system's for the unknowns ``head``, and ``diagonals`` are in the shape of all unknowns."""
        self.head = head
        self.factors = [factored(block) for block in blocks]
        self.inverse_diagonals = 1 / diagonals

    def solve(self, target: Array) -> Array:
        solution = target * self.inverse_diagonals
        solution[self.head] = self.solve_head(target)
        return solution

    def solve_head(self, target: Array) -> Array:
        return np.column_stack(list(map(solve_factored, self.factors, target[self.head].T)))


def conjugate_gradients(
    product: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    target: Array,
    accuracy: float,
    budget: Budget,
) -> tuple[Array, Array]:
    """Return a solution and its residual.

    It stops once an iteration gains less than ``accuracy`` times their average (Nash and Sofer, 1990). Unlike the
    residual's length, that does not depend on the units.
    """
    solution = np.zeros(target.shape)
    residual = np.array(target, order="C")
    direction = precondition(residual)
    size = np.vdot(residual, direction)
    total_gain = 0.0
    for n_products in range(1, _MOST_PRODUCTS + 1):
        image = product(direction)
        curvature = np.vdot(direction, image)
        if not (curvature > 0 and size > 0):
            break
        length = size / curvature
        solution += length * direction
        residual -= length * image
        gain = length * size
        total_gain += gain
        if n_products * gain < accuracy * total_gain or budget.is_spent:
            break
        preconditioned = precondition(residual)
        last_size = size
        size = np.vdot(residual, preconditioned)
        direction *= size / last_size
        direction += preconditioned
    return solution, residual
