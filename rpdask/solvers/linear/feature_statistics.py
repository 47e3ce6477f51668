"""What the step sizes of sparse rows follow from."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, row_by_row


class FeatureStatistics(NamedTuple):
    """Of sparse rows, in their own precision."""

    counts: Array
    """Of the stored entries."""
    means: Array
    deviations: Array

    @classmethod
    def of(cls, sums: Array, n_rows: int, dtype: Any) -> "FeatureStatistics":
        """``sums`` has for each feature its stored entries, their sum, and the sum of their squares."""
        statistics = cls(np.empty(len(sums), np.float32), np.empty(len(sums), dtype), np.empty(len(sums), dtype))
        _fill_statistics(np.require(sums, requirements="W"), n_rows, *statistics)
        return statistics

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self)


@row_by_row
def _fill_statistics(sums: Array, n_rows: int, counts: Array, means: Array, deviations: Array) -> None:
    for j in range(len(sums)):
        mean = sums[j, 1] / n_rows
        counts[j] = sums[j, 0]
        means[j] = mean
        deviations[j] = np.sqrt(max(sums[j, 2] / n_rows - mean * mean, 0.0))
