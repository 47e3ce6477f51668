"""When an iterative fit or one of its solves must stop, the record of its rounds, and their checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import Any

import numpy as np

from rpdask.engine.checkpoint import Checkpoint
from rpdask.errors import InputError
from rpdask.runtime import progress

VIOLATION = 1e-3  # of the margin. A smaller one is not counted; it is LIBSVM's default tolerance.
_NOISE = 30  # times the gap: the solver's noise in a score is far smaller
_WIDEST_TIE = 0.1
_FEWEST_TIED = 3
_TIED_SHARE = 0.1  # of a side's rows. By chance, a few per cent lie so near the other margin.
_PATIENCE = 40  # rounds without progress: sampled working sets may miss the rows that matter for a while
_PROGRESS = 0.01  # of the tolerance: at that pace, the rounds would not end

OPERATIONS_PER_ENTRY = 30  # a dense product or factorisation does so many while a product with a vector reads one entry


def tie_width(gap: float) -> float:
    """Return how near a margin the rows lie that only the solver's noise tells apart."""
    return min(_NOISE * gap, _WIDEST_TIE)


def are_tied(n_rows: Any, n_tied: Any) -> Any:
    """Return whether many of either side's rows lie on the other side's margin. The sides are the last axis."""
    return (n_tied >= np.maximum(_TIED_SHARE * n_rows, _FEWEST_TIED)).any(axis=-1)


def not_separable(n_rounds: int | None = None) -> InputError:
    """Return the error: that is proven, or else not disproven in ``n_rounds``."""
    finding = "No hyperplane separates"
    if n_rounds is not None:
        finding = f"In {n_rounds} rounds, no hyperplane was found that separates"
    return InputError(f"{finding} the classes, so there is no hard margin. Give C a finite value.")


@dataclass(frozen=True)
class Limits:
    tol: float
    max_rounds: int
    seconds: float
    started: float = field(default_factory=lambda: monotonic())


class Rounds:
    """One fit may run several loops, one after the other."""

    def __init__(self, limits: Limits) -> None:
        self.tol = limits.tol
        self.max_rounds = limits.max_rounds
        self.started = limits.started
        self.end = limits.started + limits.seconds
        self.history: list[dict[str, Any]] = []
        # Of the loop under way:
        self.checkpoint = Checkpoint(None)
        self.bounds: list[Any] = []
        self.loop_end = self.end
        self.scan_began = self.started
        self.scan_seconds = 0.0

    def begin(self, share: float) -> Any:
        """Start a loop that may use ``share`` of the time that is left. Return what it last saved, if anything."""
        self.checkpoint = Checkpoint.claim()
        self.bounds = []
        self.scan_began = monotonic()
        self.loop_end = self.scan_began + share * (self.end - self.scan_began)
        if (saved := self.checkpoint.load()) is None:
            return None
        values, self.history, self.bounds = saved
        self.started = monotonic() - (self.history[-1]["seconds"] if self.history else 0)
        progress.note(f"resuming from the checkpoint of round {len(self.history) + 1}")
        return values

    @property
    def number(self) -> int:
        """Of the round under way. Round 0 changes nothing."""
        return len(self.bounds)

    def save(self, values: Callable[[], Any]) -> None:
        """``values`` gives all that the loop needs to go on."""
        self.checkpoint.save(lambda: [values(), self.history, self.bounds])

    def start_clock(self) -> None:
        """What follows until the next record must be left time for, when a solve nears the deadline."""
        self.scan_began = monotonic()

    def amend(self, gap: float) -> None:
        """Note that a gap pass has certified what the last round did."""
        if self.number > 1:
            self.history[-1]["duality_gap"] = float(gap)

    def record(
        self, solver: str, bounds: Any, gap: float, n_violators: int, working_set: int, estimate: float | None = None
    ) -> None:
        """Note a round, with the bounds on the objectives. If those are of an earlier one, ``estimate`` is shown."""
        now = monotonic()
        self.scan_seconds = now - self.scan_began
        self.bounds.append(np.asarray(bounds).tolist())
        if self.number > 1:
            self.history.append(
                {
                    "round": len(self.history) + 1,
                    "solver": solver,
                    "duality_gap": float(gap),
                    "n_violators": int(n_violators),
                    "working_set": int(working_set),
                    "seconds": now - self.started,
                }
            )
            shown = f"{gap:.1e}" if estimate is None else f"about {estimate:.0e}"
            progress.note(f"round {len(self.history)}: duality gap {shown}")

    @property
    def deadline(self) -> float:
        """When solving must stop, to leave time for the scan that certifies it."""
        return self.loop_end - self.scan_seconds

    def _spent(self) -> bool:
        """Fetching a working set can take as long as a scan. The first round is always run."""
        return self.number > self.max_rounds or (self.number > 1 and monotonic() + self.scan_seconds >= self.deadline)

    def should_stop(self, patience: int = _PATIENCE) -> bool:
        """Return whether rounds or time are spent, or the bounds have stalled for so many rounds."""
        bounds = self.bounds
        return self._spent() or (
            len(bounds) > patience and np.allclose(bounds[-1], bounds[-patience], _PROGRESS * self.tol, 0)
        )


@dataclass
class Budget:
    """When it is spent, a solver returns what it has. Work is counted, so that a fit without a deadline repeats."""

    deadline: float = inf
    """On the monotonic clock."""
    n_entries: float = inf
    """That may be read."""
    n_spent: float = 0.0

    def spend(self, n_entries: float) -> None:
        self.n_spent += n_entries

    @property
    def is_spent(self) -> bool:
        return self.n_spent > self.n_entries or monotonic() > self.deadline
