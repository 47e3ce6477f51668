"""An exact kernel SVM for each cell of the rows. A task takes some cells, and solves their pairs of classes in turn.

A kernel is local, so rows in other cells matter little. The time grows in proportion to the rows.

Hsieh, Si and Dhillon (2014), "A divide-and-conquer solver for kernel support vector machines".
Thomann, Blaschzyk, Meister and Steinwart (2017), "Spatial decompositions for large scale SVMs".
"""

from dataclasses import dataclass
from itertools import combinations
from math import ceil, isqrt
from time import monotonic
from typing import NamedTuple

import numpy as np

from rpdask.engine.outputs import Taken, measured_row_bytes
from rpdask.engine.rows import Rows
from rpdask.engine.selections import on_groups, tasks_for_groups
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import check_squarable, stack_rows
from rpdask.runtime.memory import MAX_WORKING_SET, check_memory, task_working_set_memory
from rpdask.solvers.kernel_svm.decomposition import solve_in_chunks
from rpdask.solvers.kernel_svm.smo import MAX_FACTORED, KernelProblem, KernelSolution, solve_kernel_svm
from rpdask.solvers.rounds import Rounds
from rpdask.transforms.cells import Cells, CellVotes, members_of
from rpdask.transforms.kernels import Kernel, model_sign

ROWS_OF_A_CELL = 4000  # On narrow rows, such cells come within 0.1 points of the exact SVM.
_COPIES_OF_A_CELL = 4
_GOAL = 1 / 2  # of the tolerance


class _Solved(NamedTuple):
    """Some cells, laid out as in `CellVotes` but with a line of ``beta`` for each vector."""

    numbers: Array
    vectors: Matrix
    beta: Array
    cells: Array
    n_support: Array
    intercepts: Array
    gaps: Array


@dataclass(frozen=True)
class _Job:
    kernel: Kernel
    class_costs: Array
    tol: float
    seconds: float
    most_whole: int
    """The rows of a problem whose kernel matrix is formed."""


def solve_cells(
    data: Rows, cells: Cells, kernel: Kernel, class_costs: Array, rounds: Rounds, share_of_time: float
) -> tuple[CellVotes, float]:
    """Return the model, and the largest gap of any pair of classes in any cell."""
    cell_bytes = data.n_rows / cells.count * measured_row_bytes(data)
    check_memory("A cell of the rows", "take more cells", 0, on_each_thread=_COPIES_OF_A_CELL * cell_bytes)
    n_tasks, n_in_turn = tasks_for_groups(data, cells.count)
    largest_matrix = isqrt(min(task_working_set_memory(), MAX_WORKING_SET) // np.dtype(kernel.dtype).itemsize)
    most_whole = min(largest_matrix, MAX_FACTORED) if kernel.has_panels(data.n_features) else largest_matrix

    rounds.begin(share_of_time)
    rounds.record("cells", [], 1.0, 0, 0)
    seconds = (rounds.deadline - monotonic()) / n_in_turn
    job = _Job(kernel, class_costs, rounds.tol, seconds, most_whole)
    solved = _joined(on_groups(data, cells, cells.count, n_tasks, _solve_cells, job, "cells"))
    gap = float(solved.gaps.max())
    rounds.record("cells", [], gap, 0, ceil(data.n_rows / cells.count))

    n_support, intercepts = (_for_all(cells, solved.cells, lines) for lines in (solved.n_support, solved.intercepts))
    sign = model_sign(len(class_costs))
    support = data.given_numbers(solved.numbers)
    dual_coef = np.ascontiguousarray(sign * solved.beta.T)
    return CellVotes(cells, kernel, support, solved.vectors, n_support, dual_coef, sign * intercepts), gap


def _for_all(cells: Cells, present: Array, lines: Array) -> Array:
    """Rounding could leave a cell without the rows that the sample had in it."""
    of_all = np.zeros((cells.count, lines.shape[1]), lines.dtype)
    of_all[present] = lines
    return of_all


def _joined(parts: list[_Solved]) -> _Solved:
    return _Solved(*map(stack_rows, zip(*parts, strict=True)))


def _solve_cells(rows: Taken, numbers: Array, cells: Array, job: _Job) -> _Solved:
    end = monotonic() + job.seconds
    check_squarable(rows.X, 0)
    found = []
    of_cells = members_of(cells)
    for index, (cell, members) in enumerate(of_cells):
        members = members[np.argsort(rows.y[members], kind="stable")]
        seconds = (end - monotonic()) / (len(of_cells) - index)
        found.append(_solve_cell(Taken._make(values[members] for values in rows), numbers[members], cell, job, seconds))
    return _joined(found)


def _solve_cell(rows: Taken, numbers: Array, cell: int, job: _Job, seconds: float) -> _Solved:
    """The rows are sorted by class. A class that has none loses to every class that has some."""
    end = monotonic() + seconds
    X, y, weights = rows
    n_classes = len(job.class_costs)
    costs = job.class_costs[y] * weights
    is_present = np.bincount(y, costs, n_classes) > 0
    intercepts = np.subtract.outer(1.0 * is_present, is_present)
    beta = np.zeros((len(y), n_classes - 1))
    gaps = [0.0]
    pairs = list(combinations(np.flatnonzero(is_present).tolist(), 2))
    for index, (first, second) in enumerate(pairs):
        chosen = np.flatnonzero((y == first) | (y == second))
        is_first = y[chosen] == first
        problem = KernelProblem(np.where(is_first, 1.0, -1.0), costs[chosen], np.zeros(len(chosen)), 0.0, True)
        deadline = monotonic() + (end - monotonic()) / (len(pairs) - index)
        solution, gap = _solve_pair(X[chosen], problem, job, deadline)
        beta[chosen, np.where(is_first, second - 1, first)] = solution.beta
        intercepts[first, second] = solution.b
        gaps.append(gap)
    support = np.flatnonzero(beta.any(axis=1))
    return _Solved(
        numbers=numbers[support],
        vectors=X[support],
        beta=beta[support],
        cells=np.array([cell]),
        n_support=np.bincount(y[support], minlength=n_classes)[None],
        intercepts=intercepts[np.triu_indices(n_classes, 1)][None],
        gaps=np.array([max(gaps)]),
    )


def _solve_pair(X: Matrix, problem: KernelProblem, job: _Job, deadline: float) -> tuple[KernelSolution, float]:
    """Also return its relative duality gap."""
    arguments = problem, KernelSolution(np.zeros(X.shape[0]), 0.0), _GOAL * job.tol, deadline
    if X.shape[0] > job.most_whole:
        beta, b = solve_in_chunks(job.kernel, X, *arguments)
    else:
        beta, b = solve_kernel_svm(job.kernel.gram(X, X), *arguments)
    support = np.flatnonzero(beta)
    scores = job.kernel.times(X, X[support], beta[support, None])[:, 0]
    penalty = beta @ scores / 2
    primal = penalty + problem.costs @ np.maximum(1 - problem.signs * (scores + b), 0)
    return KernelSolution(beta, b), float(np.clip(1 - (np.abs(beta).sum() - penalty) / primal, 0, 1))
