"""The step of `RandomBins`. It makes its wide rows a block at a time, from the few codes of each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.matrices import csr
from rpdask.transforms.auto_scaling import AutoScaling
from rpdask.transforms.bins.fields import Field, FieldReader, as_sparse
from rpdask.transforms.bins.terms import TILE_ROWS, FilledBuckets, Terms, cell_of, write_buckets
from rpdask.transforms.step import Step


@dataclass
class Bins(Step):
    """Its features are the scaled input without the runs ``left_out``, and then an indicator for each filled bucket."""

    scaling: AutoScaling
    left_out: Array
    """A line for each run: its first feature, and the one after its last."""
    fields: Sequence[Field]
    terms: Terms
    bitmap: Array
    """Of the filled buckets, the lowest bit first."""
    typical_codes: Array
    """A column for each of some made-up rows, from which effects are measured. Their fields are independent."""
    keeps_sparse = True
    makes_sparse = True

    def __post_init__(self) -> None:
        self.terms = Terms._make(map(np.array, self.terms))  # compiled code takes one type of array
        self.read_codes = FieldReader(self.fields)
        self.filled = FilledBuckets.of(self.terms, self.bitmap)
        self._bounds = np.append(self.left_out, np.iinfo(np.int64).max)
        self.n_passed = int(self.scaling.width - np.diff(self.left_out).sum())
        self.width = max(1, self.n_passed + self.filled.bitmap.size)
        self.added_entries = self.scaling.added_entries + len(self.terms.bits)

    @property
    def passed_features(self) -> Array:
        """The input's features that it keeps."""
        runs = np.concatenate([[0], self.left_out.ravel(), [self.scaling.width]]).reshape(-1, 2)
        return np.concatenate([np.arange(*run) for run in runs])

    def __call__(self, X: Matrix) -> Matrix:
        X = as_sparse(X)
        scaled = self.scaling(X)
        scaled = scaled if scaled.has_sorted_indices else scaled.sorted_indices()
        passed = scaled.data, scaled.indices, scaled.indptr
        codes = self.read_codes(X)
        values, features, starts = _expand(passed, self._bounds, self.n_passed, self.terms, self.filled, codes)
        return csr(values, features, starts, self.width)


@compiled
def _expand(
    scaled: tuple[Array, Array, Array], bounds: Array, n_passed: int, terms: Terms, filled: FilledBuckets, codes: Array
) -> tuple[Array, Array, Array]:
    given_values, given_features, given_starts = scaled
    n_rows = codes.shape[1]
    n_terms = len(terms.bits)
    values = np.empty(len(given_values) + n_rows * n_terms + 1, given_values.dtype)
    features = np.empty(len(values), np.int32)
    starts = np.zeros(n_rows + 1, np.int64)
    buckets = np.empty(min(n_rows, TILE_ROWS), np.uint32)
    cells = np.empty((len(buckets), n_terms), np.int32)
    count = np.uint64(0)
    for first in range(0, n_rows, TILE_ROWS):
        height = min(TILE_ROWS, n_rows - first)
        for term in range(n_terms):
            write_buckets(terms, term, codes, first, buckets[:height])
            for row in range(height):
                cells[row, term] = cell_of(filled, term, buckets[row])
        for row in range(height):
            run = n_skipped = 0
            for entry in range(given_starts[first + row], given_starts[first + row + 1]):
                while given_features[entry] >= bounds[run] and given_features[entry] >= bounds[run + 1]:
                    n_skipped += bounds[run + 1] - bounds[run]
                    run += 2
                values[count] = given_values[entry]
                features[count] = given_features[entry] - n_skipped
                count += np.uint64(given_features[entry] < bounds[run])
            for term in range(n_terms):
                values[count] = terms.values[term]
                features[count] = n_passed + cells[row, term]
                count += np.uint64(cells[row, term] >= 0)
            starts[first + row + 1] = count
    return values[:count], features[:count], starts
