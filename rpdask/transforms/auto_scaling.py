"""The map of ``Scaler("auto")`` for rows whose features are of several kinds."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.matrices import csr, stored_values
from rpdask.transforms.scalers import negative_counts
from rpdask.transforms.step import Step

LINEAR_RANGE = 4.0  # deviations. Beyond it a value grows as its logarithm, so that no outlier outweighs a row.
_NUMBER, _COUNT = 1, 2


@dataclass
class AutoScaling(Step):
    """Standardises the features ``numbers``, takes the tf-idf of the features ``counts``, and leaves the others."""

    width: int
    numbers: Array
    centres: Array
    spreads: Array
    counts: Array
    count_weights: Array
    """The inverse document frequencies."""
    common_features: Array
    typical_values: Array
    """With ``common_features``: a typical row after this step, from which effects are measured."""
    keeps_sparse = True

    def __post_init__(self) -> None:
        self.centred = self.numbers[self.centres != 0]
        self.added_entries = len(self.centred)
        self.means = np.zeros(self.width)
        self.means[self.numbers] = self.centres
        self._roles = np.zeros(self.width, np.uint8)
        self._roles[self.numbers] = _NUMBER
        self._roles[self.counts] = _COUNT
        self._factors = np.zeros(self.width)
        self._factors[self.numbers] = 1 / self.spreads
        self._factors[self.counts] = self.count_weights

    @property
    def scales(self) -> Array:
        scales = np.ones(self.width)
        scales[self.numbers] = self.spreads
        return scales

    def __call__(self, X: Matrix) -> Matrix:
        if not (len(self.numbers) or len(self.counts)):
            return X
        if issparse(X):
            X = X if X.has_sorted_indices else X.sorted_indices()
            values, features, starts = _with_entries(X.data, X.indices, X.indptr, self.centred)
            X = csr(values, features, starts, self.width)
        else:
            X = np.array(X, order="C")
            features, starts = None, np.arange(len(X) + 1) * self.width
        if not _scale(stored_values(X).reshape(-1), features, starts, self._roles, self.means, self._factors):
            raise negative_counts("tfidf")
        return X


@inlined
def _tamed(z: float) -> float:
    return z if abs(z) <= LINEAR_RANGE else np.copysign(LINEAR_RANGE + np.log1p(abs(z) - LINEAR_RANGE), z)


@compiled
def _scale(values: Array, features: Array | None, starts: Array, roles: Array, means: Array, factors: Array) -> bool:
    """Dense rows have no ``features``. Return whether all counts are valid."""
    for row in range(len(starts) - 1):
        squares = 0.0
        for entry in range(starts[row], starts[row + 1]):
            feature = entry - starts[row] if features is None else features[entry]
            if roles[feature] == _NUMBER:
                values[entry] = _tamed((values[entry] - means[feature]) * factors[feature])
            elif roles[feature] == _COUNT and values[entry]:
                if values[entry] < 0:
                    return False
                values[entry] = (1 + np.log(values[entry])) * factors[feature]
                squares += np.float64(values[entry]) ** 2
        if squares:
            length = np.sqrt(squares)
            for entry in range(starts[row], starts[row + 1]):
                if roles[entry - starts[row] if features is None else features[entry]] == _COUNT:
                    values[entry] /= length
    return True


@compiled
def _with_entries(values: Array, features: Array, starts: Array, wanted: Array) -> tuple[Array, Array, Array]:
    """Return a copy of sparse rows, with a stored zero for each ``wanted`` feature that they lack."""
    size = len(values) + (len(starts) - 1) * len(wanted)
    new_values = np.zeros(size, values.dtype)
    new_features = np.empty(size, features.dtype)
    new_starts = np.zeros(len(starts), np.int64)
    count = 0
    for row in range(len(starts) - 1):
        entry = starts[row]
        k = 0
        while entry < starts[row + 1] or k < len(wanted):
            if entry < starts[row + 1] and (k == len(wanted) or features[entry] <= wanted[k]):
                new_features[count] = features[entry]
                new_values[count] = values[entry]
                entry += 1
            else:
                new_features[count] = wanted[k]
            k += k < len(wanted) and wanted[k] == new_features[count]
            count += 1
        new_starts[row + 1] = count
    return new_values[:count], new_features[:count], new_starts
