"""When an iterative fit must stop, and the record of its rounds."""

from time import monotonic
from typing import Any

from rpdask.engine import progress


class Rounds:
    def __init__(self, tol: float, max_rounds: int, max_time: float | None) -> None:
        self.tol, self.max_rounds, self.started = tol, max_rounds, monotonic()
        self.deadline = self.started + (float("inf") if max_time is None else max_time)
        self.history: list[dict[str, Any]] = []

    def spent(self, n_rounds: int) -> bool:
        return n_rounds >= self.max_rounds or monotonic() >= self.deadline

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
        progress.note(f"round {number}: duality gap {gap:.1e}, {n_violators:,} violators")
