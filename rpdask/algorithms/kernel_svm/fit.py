"""The kernel SVM from rows to a model. Classes are learnt one against one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.algorithms.kernel_svm.loop import Loop
from rpdask.algorithms.preparing.kernels import KernelChoice
from rpdask.algorithms.rounds import Rounds, are_tied, tie_width
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.compression import SideBySide, precise
from rpdask.maps.kernels import Kernel
from rpdask.maps.step import Step
from rpdask.maps.votes import PairVotes
from rpdask.models.heads import Head
from rpdask.models.model import Fitted, Model
from rpdask.native.jit import Array

MAX_CLASSES = 500  # 125,000 pairs, and 8 kB of state a row
_SAMPLED_VECTORS = 64  # of each class, in which ties are looked for
# Rounding a kernel value to float32 moves the gap in proportion to the cost.
_LARGEST_FLOAT32_COST_OVER_TOL = 3e5


@dataclass(frozen=True)
class KernelSVM:
    maps: Sequence[Step]
    kernel: KernelChoice
    gamma_from_input: bool
    """A projection keeps distances, so the scale of its input will do."""
    working_set: int | None
    seed: int

    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """Each model starts from the one with the next smaller costs."""
        if costs.shape[1] > MAX_CLASSES:
            raise InputError(
                f"The kernel SVM learns every pair of classes, and takes at most {MAX_CLASSES}. Use random features."
            )
        mapped = data.map(*map(precise, self.maps))
        kernel = self.kernel.fit(data if self.gamma_from_input else mapped)
        steps = (SideBySide(self.maps),) if self.maps else ()
        votes, results = _votes_of(last), dict[int, Fitted]()
        with kept(mapped) as rows:
            for number in np.argsort(costs[:, 0], kind="stable").tolist():
                largest_cost = (costs[number] * data.labelled.masses / data.labelled.counts).max()
                precise_enough = _as_precise_as_needed(kernel, data.dtype, largest_cost / rounds.tol)
                loop = Loop(rows, precise_enough, costs[number], self.working_set, self.seed)
                first_round = len(rounds.history)
                votes, gap = loop.run(rounds, votes, share_of_time=1 / (len(costs) - len(results)))
                model = Model(data.n_features, data.schema, steps, Head(data.labelled.classes, votes))
                facts = {"duality_gap": gap, "history": rounds.history[first_round:]}
                tied = _has_ties(votes, data.labelled.counts, max(gap, rounds.tol))
                results[number] = Fitted(model, facts, self.maps, tied=np.array([tied]))
                del loop  # with its cache, before the next one fills its own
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


def _votes_of(last: Fitted | None) -> PairVotes | None:
    scores = last and last.model.required_head.scores
    return scores if isinstance(scores, PairVotes) else None


def _as_precise_as_needed(kernel: Kernel, dtype: np.dtype[Any], cost_over_tol: float) -> Kernel:
    """Kernels whose values lie between 0 and 1 may have the rows' own type."""
    bounded = kernel.name in ("rbf", "laplacian")
    return kernel._replace(dtype=dtype.name) if bounded and cost_over_tol <= _LARGEST_FLOAT32_COST_OVER_TOL else kernel
