"""When an iterative fit must stop, and the record of its rounds."""

from time import monotonic
from typing import Any

import numpy as np

from rpdask.engine import progress
from rpdask.errors import InputError

_PATIENCE = 40


def not_separable(n_rounds: int | None = None) -> InputError:
    """Proven, or else not disproven in ``n_rounds``."""
    finding = (
        "No hyperplane separates"
        if n_rounds is None
        else f"In {n_rounds} rounds, no hyperplane was found that separates"
    )
    return InputError(f"{finding} the classes, so there is no hard margin. Give C a finite value.")


class Rounds:
    def __init__(self, tol: float, max_rounds: int, max_time: float | None) -> None:
        self.tol, self.max_rounds, self.started = tol, max_rounds, monotonic()
        self.deadline = self.started + (float("inf") if max_time is None else max_time)
        self.history: list[dict[str, Any]] = []

    def spent(self, n_rounds: int) -> bool:
        return n_rounds >= self.max_rounds or monotonic() >= self.deadline

    def over(self, bounds: list[Any]) -> bool:
        """Given the objective's bounds before each round: whether rounds or time are spent, or they have stalled."""
        stalled = len(bounds) > _PATIENCE and np.allclose(bounds[-1], bounds[-_PATIENCE], 0.01 * self.tol, 0)
        return stalled or self.spent(len(bounds) - 1)

    def record(self, gap: float, n_violators: int, working_set: int) -> None:
        number = len(self.history) + 1
        self.history.append(
            {
                "round": number,
                "duality_gap": float(gap),
                "n_violators": int(n_violators),
                "working_set": int(working_set),
                "seconds": monotonic() - self.started,
            }
        )
        progress.note(f"round {number}: duality gap {gap:.1e}, {n_violators:,.0f} violators")
