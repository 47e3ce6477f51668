"""What the engine needs to know of a map."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from rpdask.native.jit import Array, Matrix


class Step(ABC):
    """A picklable map that treats each row on its own."""

    width: int
    """The number of columns that it gives."""
    keeps_sparse = False
    """Whether sparse rows come out sparse."""
    makes_sparse = False
    """Whether dense rows do."""
    added_entries = 0
    """How many it may add to a sparse row."""
    linear = False
    """Whether each input reaches the output linearly. Then repeated CSR entries need no summing first, and
    a NaN can be looked for in the output, which is often much smaller."""
    uses_room = False
    """Whether `placed` mostly spares a copy."""

    @abstractmethod
    def __call__(self, X: Matrix) -> Matrix: ...

    def placed(self, X: Matrix, room: Array) -> Matrix:
        """The result, which is ``room`` itself if the step could write it there."""
        return self(X)


def applied(steps: Iterable[Step], X: Matrix) -> Matrix:
    for step in steps:
        X = step(X)
    return X


class DenseStep(Step):
    """A map to dense rows of the input's float type, which can write where its caller wants them."""

    uses_room = True

    @abstractmethod
    def into(self, X: Matrix, out: Array) -> None: ...

    def __call__(self, X: Matrix) -> Array:
        out = np.empty((X.shape[0], self.width), X.dtype)
        self.into(X, out)
        return out

    def placed(self, X: Matrix, room: Array) -> Array:
        if X.dtype != room.dtype:
            return self(X)
        self.into(X, room)
        return room
