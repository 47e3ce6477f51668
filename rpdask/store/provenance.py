"""Which files a store's rows came from, so that none is added twice, not even after an edit.

A fingerprint tells the same bytes. Hashes of a few rows, without their labels, tell a file that was edited, grew or
was sorted since.
"""

import zlib
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.matrices import float_type
from rpdask.native.random import bits, stream
from rpdask.store.table import ID, kept_names

SAMPLED_ROWS = 32  # see below for what so many can tell
# An unrelated file holds a given row exactly once with a chance of at most 1 / e. So it passes for the old file with
# a chance of at most 0.002 given 16 different rows, and of 0.00001 given 32.
_FEWEST_TELLING_ROWS, _SHARE_FOUND = 16, 0.75


class SourceFile(NamedTuple):
    fingerprint: str
    labels: str | None
    """The label file's fingerprint, or the label column as it was given."""
    n_rows: int = 0
    start: int = 0
    sample: tuple[int, ...] = ()
    """The hashes of its `sampled_rows`."""

    @property
    def sampled_rows(self) -> Array:
        count = min(SAMPLED_ROWS, self.n_rows)
        return self.start + np.arange(count) * self.n_rows // max(count, 1)

    def is_repeated_by(self, new: "SourceFile", counts: Mapping[int, int]) -> bool:
        """``counts`` tell how many of the new file's rows have each of this sample's hashes."""
        own = Counter(self.sample)
        if self.n_rows == new.n_rows and tuple(self.sample) == tuple(new.sample) and len(own) > 1:
            return True
        n_found = sum(counts.get(row) == count for row, count in own.items())
        return len(own) >= _FEWEST_TELLING_ROWS and n_found >= _SHARE_FOUND * len(own)


@compiled
def _add_hashes(key: np.uint64, values: Array, columns: Array, starts: Array, hashes: Array) -> None:
    """With no ``columns``, the rows are dense."""
    for i in range(len(hashes)):
        row, places, total = values[starts[i] : starts[i + 1]], columns[starts[i] :], np.uint64(0)
        for j in range(len(row)):
            pattern = np.float64(np.nan if np.isnan(row[j]) else row[j]).view(np.uint64)
            total += bits(key ^ pattern, places[j] if len(places) else j) if row[j] else np.uint64(0)
        hashes[i] += total


def row_hashes(X: Matrix, obs: Mapping[str, Array]) -> Array:
    """Of each row's features, id and kept columns. They depend on neither the type nor the sparsity of X."""
    hashes = np.zeros(X.shape[0], np.uint64)
    for name, values in {"": X, **{name: obs[name] for name in (ID, *kept_names(obs)) if name in obs}}.items():
        if issparse(values):
            values, columns, starts = values.data, values.indices.astype(np.int64), values.indptr.astype(np.int64)
        else:
            if values.dtype.kind not in "biuf":
                values = np.array([zlib.crc32(text.encode()) for text in values.tolist()])
            columns, starts = np.empty(0, np.int64), np.arange(len(hashes) + 1) * (values.size // len(hashes))
        values = np.ascontiguousarray(values, float_type(values.dtype)).reshape(-1)
        _add_hashes(stream(0, "rows", name), values, columns, starts, hashes)
    return (hashes >> np.uint64(11)).astype(np.int64)  # as many bits as every reader of JSON keeps
