"""A working set whose kernel matrix is never formed: it is too large, or its values are quick to compute again.

    until the duality gap is below tol:
        choose a *chunk*: the free rows that have just moved, the run of near rows that violate most, and the
            worst violators on each side
        solve the chunk roughly, by SMO on its own kernel matrix
        add its changes to all rows' gradients, on all cores

Joachims (1999), "Making large-scale SVM learning practical".
Wen, Shi, Li, He and Chen (2018), "ThunderSVM: a fast SVM library on GPUs and CPUs".
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from time import monotonic

import numpy as np

from rpdask.native.jit import Array, Matrix
from rpdask.runtime.resources import threads_here
from rpdask.solvers.kernel_svm.smo import Dual, KernelProblem, KernelSolution
from rpdask.transforms.kernels import Kernel
from rpdask.transforms.panels import Panels, as_dense, spatial_order

_CHUNK_PER_ROOT = 5  # times the root of the rows, so that its kernel matrix costs less than its changes
_CHUNK_RANGE = 256, 2048
# Shares of a chunk, at most. Near rows help a narrow kernel, and the worst violators a wide one.
_KEPT = 0.3
_LOCAL = 0.4
_TIGHTENING = 0.1  # of the largest violation
_STEPS_PER_ROW = 4  # of a chunk
_TURNS_PER_ROW = 1000  # in chunks. A well-conditioned problem needs a few tens.
_ROWS_WORTH_A_THREAD = 4000
_ROWS_IN_TURN = 512  # Sorted rows differ in their work, so threads take turns.

Product = Callable[[Matrix, Array], Array]


def solve_in_chunks(
    kernel: Kernel,
    X: Matrix,
    problem: KernelProblem,
    start: KernelSolution,
    tol: float,
    deadline: float,
    n_threads: int = 1,
) -> KernelSolution:
    """Bring these rows' share of the relative duality gap down to ``tol``."""
    order = np.arange(X.shape[0])
    if kernel.has_panels(X.shape[1]):
        X = as_dense(X, kernel.precision(X))
        order = spatial_order(X)
        X = X[order]
    in_order = problem._replace(signs=problem.signs[order], costs=problem.costs[order], scores=problem.scores[order])
    dual = Dual(in_order, start._replace(beta=start.beta[order]))
    size = int(np.clip(_CHUNK_PER_ROOT * len(order) ** 0.5, *_CHUNK_RANGE))
    last_moved = order[:0]
    with _products_with(kernel, X, n_threads) as product:
        for _ in range(_TURNS_PER_ROW * len(order) // size):
            if dual.is_solved(tol):
                break
            chunk = _choose(dual.gradient - dual.b, dual.beta < dual.high, dual.beta > dual.low, last_moved, size)
            rows = X[chunk]
            eps = _TIGHTENING * dual.violation
            moved, changes, _ = dual.descend(kernel.gram(rows, rows), chunk, eps, _STEPS_PER_ROW * size)
            if not len(moved):
                break
            dual.gradient -= product(rows[moved], changes[:, None])
            last_moved = chunk[moved]
            if monotonic() > deadline:
                break
    beta, b = dual.solution()
    return KernelSolution(beta[np.argsort(order)], b)


def _choose(offsets: Array, can_rise: Array, can_fall: Array, last_moved: Array, size: int) -> Array:
    """Return the chunk's sorted rows, from their gradients' ``offsets`` from the intercept."""
    is_free = can_rise & can_fall
    is_chosen = np.zeros(len(offsets), bool)
    kept = last_moved[is_free[last_moved]]
    is_chosen[_largest(kept, np.abs(offsets[kept]), int(_KEPT * size))] = True

    violations = np.maximum(offsets * can_rise, -offsets * can_fall)
    rows = np.flatnonzero((violations > 0) | is_free)
    length = int(_LOCAL * size)
    sums = np.cumsum(np.square(violations[rows]))
    first = (sums[length:] - sums[:-length]).argmax() + 1 if len(rows) > length else 0
    is_chosen[rows[first : first + length]] = True

    count = (size - int(np.count_nonzero(is_chosen))) // 2
    for can_move, sign in (can_rise, 1), (can_fall, -1):
        rows = np.flatnonzero(can_move & ~is_chosen)
        is_chosen[_largest(rows, sign * offsets[rows], count)] = True
    return np.flatnonzero(is_chosen)


def _largest(rows: Array, keys: Array, count: int) -> Array:
    return rows[np.argpartition(keys, -count)[-count:]] if len(rows) > count else rows


@contextmanager
def _products_with(kernel: Kernel, X: Matrix, n_threads: int) -> Iterator[Product]:
    """Yield a function from landmarks and a column of coefficients to each row's sum."""
    n_threads = min(n_threads, 1 + X.shape[0] // _ROWS_WORTH_A_THREAD)
    threads = np.arange(X.shape[0]) // _ROWS_IN_TURN % n_threads
    parts = [np.flatnonzero(threads == thread) for thread in range(n_threads)]
    has_panels = kernel.has_panels(X.shape[1])
    products = [Panels(X[rows], kernel.gamma).times if has_panels else partial(kernel.times, X[rows]) for rows in parts]
    mapping: Callable[..., Iterable[Array]]

    def product(landmarks: Matrix, coefficients: Array) -> Array:
        sums = np.empty(X.shape[0])
        for rows, of_part in zip(parts, mapping(lambda times: times(landmarks, coefficients), products), strict=True):
            sums[rows] = of_part[:, 0]
        return sums

    with threads_here(n_threads) if n_threads > 1 else nullcontext(map) as mapping:
        yield product
