"""From rows to a kernel SVM: an exact one, or one for each cell."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.engine.persist import persisted
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.models.head import Head
from rpdask.models.model import Fitted, Model
from rpdask.native.jit import Array
from rpdask.solvers.kernel_svm.cell_tree import find_cells
from rpdask.solvers.kernel_svm.cells import ROWS_OF_A_CELL, solve_cells
from rpdask.solvers.kernel_svm.driver import KernelDriver
from rpdask.solvers.preprocessing import KernelChoice
from rpdask.solvers.rounds import Rounds, are_tied, tie_width
from rpdask.transforms.kernels import Kernel, PairVotes
from rpdask.transforms.projections.base import SideBySide, precise
from rpdask.transforms.step import Step

MAX_CLASSES = 500  # 125,000 pairs, and 8 kB of state a row
_LARGEST_FLOAT32_COST_OVER_TOL = 3e5  # rounding a kernel value to float32 moves the gap in proportion to the cost
_SAMPLED_VECTORS = 64  # of each class, in which ties are looked for


@dataclass(frozen=True)
class KernelSVM:
    maps: Sequence[Step]
    kernel: KernelChoice
    gamma_from_input: bool
    """A projection keeps distances, so the scale of its input will do."""
    working_set_size: int | None
    seed: int
    n_cells: int | str | None = None

    def for_scores(self, wanted: Array) -> "KernelSVM":
        """Only a model of two classes has ties to break, and that has one score."""
        return self

    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """Return a model for each line of ``costs``. Each starts from the one with the next smaller costs."""
        if costs.shape[1] > MAX_CLASSES:
            raise InputError(
                f"The kernel SVM learns every pair of classes, and takes at most {MAX_CLASSES}. Use random features."
            )
        target = data.labelled
        mapped = data.map(*map(precise, self.maps))
        kernel = self.kernel.fit(data if self.gamma_from_input else mapped)
        steps = (SideBySide(self.maps),) if self.maps else ()
        largest_costs = (costs * target.masses / target.counts).max(axis=1)
        kernels = [_as_precise_as_needed(kernel, data.dtype, cost / rounds.tol) for cost in largest_costs]
        count = int(round(data.n_rows / ROWS_OF_A_CELL) if self.n_cells == "auto" else self.n_cells or 1)
        cells = find_cells(mapped, min(count, data.n_rows), self.seed) if count > 1 else None
        scores: Any = last and last.model.required_head.scores
        results: dict[int, Fitted] = {}
        with nullcontext(mapped) if cells else persisted(mapped) as rows:
            for number in np.argsort(costs[:, 0], kind="stable").tolist():
                first_round = len(rounds.history)
                share_of_time = 1 / (len(costs) - len(results))
                if cells:
                    scores, gap = solve_cells(rows, cells, kernels[number], costs[number], rounds, share_of_time)
                else:
                    driver = KernelDriver(rows, kernels[number], costs[number], self.working_set_size, self.seed)
                    scores, gap = driver.run(rounds, scores if isinstance(scores, PairVotes) else None, share_of_time)
                    del driver  # with its cache, before the next one fills its own
                model = Model(data.n_features, data.schema, steps, Head(target.classes, scores))
                facts = {"duality_gap": gap, "history": rounds.history[first_round:]}
                tied = not cells and _has_ties(scores, target.counts, max(gap, rounds.tol))
                results[number] = Fitted(model, facts, self.maps, tied=np.array([tied]))
        return [results[number] for number in range(len(costs))]


def _has_ties(votes: PairVotes, n_rows: Array, gap: float) -> bool:
    """Return whether many rows of two classes lie on the other's margin. Any that do are support vectors."""
    if votes.width > 1 or votes.kernel.name == "precomputed":
        return False
    n_tied = np.zeros(2)
    for side, indices in enumerate(np.split(np.arange(len(votes.support)), votes.n_support[:1])):
        sample = indices[:: max(1, len(indices) // _SAMPLED_VECTORS)]
        if len(sample):
            margins = (2 * side - 1) * votes(votes.vectors[sample])
            n_tied[side] = len(indices) * np.mean(np.abs(margins + 1) < tie_width(gap))
    return bool(are_tied(n_rows, n_tied))


def _as_precise_as_needed(kernel: Kernel, dtype: np.dtype[Any], cost_over_tol: float) -> Kernel:
    """Kernels whose values lie between 0 and 1 may have the rows' own type."""
    is_bounded = kernel.name in ("rbf", "laplacian")
    if is_bounded and cost_over_tol <= _LARGEST_FLOAT32_COST_OVER_TOL:
        return kernel._replace(dtype=dtype.name)
    return kernel
