"""How long one solve of a working set may go on."""

from dataclasses import dataclass
from math import inf
from time import monotonic

OPERATIONS_PER_ENTRY = 30  # a dense product or factorisation does so many while a product with a vector reads one entry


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
