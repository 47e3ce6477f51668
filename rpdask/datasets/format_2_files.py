"""Recognising an edit of a file that a store took in format 1 or 2, and that no append has seen since.

Those formats recorded no path. Format 2 has the hashes of up to 32 of the file's rows, without their labels. In format
1 the store's first rows stand for its first file. An edited file still has most of those rows.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import issparse

from rpdask.datasets.aligning import unfilled
from rpdask.datasets.identity import Files
from rpdask.datasets.subsets import Mask, subset
from rpdask.engine.outputs import in_order
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, compiled
from rpdask.native.matrices import float_type
from rpdask.native.random import bits, stream
from rpdask.store.listed import Source
from rpdask.store.provenance import UNKNOWN_ROWS, SourceFile
from rpdask.store.table import ID, Batch, kept_names

_SAMPLED_ROWS = 32
# An unrelated file holds a given row exactly once with a chance of at most 1 / e. So it passes for the old file with
# a chance of at most 0.002 given 16 different rows, and of 0.00001 given 32.
_FEWEST_TELLING_ROWS, _SHARE_FOUND = 16, 0.75


def check_not_edited(files: Files, rows: Rows, known: Sequence[SourceFile], stored: Rows, consequence: str) -> None:
    """Refuse any of the ``files``, which were read into ``rows``, that has the sampled rows of a ``known`` one."""
    samples = [Counter(sample) for sample in _samples(known, stored) if len(set(sample)) >= _FEWEST_TELLING_ROWS]
    if not samples:
        return
    sampled_in = defaultdict[int, set[int]](set)
    for number, sample in enumerate(samples):
        for row_hash in sample:
            sampled_in[row_hash].add(number)
    for path, found in _counts(files, rows, np.array(list(sampled_in))).items():
        for sample in (samples[number] for number in set().union(*map(sampled_in.__getitem__, found))):
            if sum(found[row_hash] == count for row_hash, count in sample.items()) >= _SHARE_FOUND * len(sample):
                raise InputError(f"{path} has changed, and its rows from before {consequence}")


def _samples(known: Sequence[SourceFile], stored: Rows) -> list[Sequence[int]]:
    samples: list[Sequence[int]] = [file.sample for file in known if not file.paths]
    if any(file.n_rows == UNKNOWN_ROWS and not file.paths for file in known):
        first_rows = subset(unfilled(stored), Mask([np.arange(stored.n_rows) < _SAMPLED_ROWS]))
        samples.append(np.concatenate([hashes for _, hashes in in_order(first_rows, "compare", _hashes)]).tolist())
    return samples


def _counts(files: Files, rows: Rows, sought: Array) -> Mapping[Source, Counter[int]]:
    """Return how often each file has each of the ``sought`` hashes."""
    counts = defaultdict[Source, Counter[int]](Counter)
    paths = list(files)
    starts = [file.start for file in files.values()]
    for first_row, hashes in in_order(rows.features_only(), "compare", _hashes):
        found = np.flatnonzero(np.isin(hashes, sought))
        for row, number in zip(found, np.searchsorted(starts, first_row + found, "right") - 1, strict=True):
            if number >= 0 and first_row + row < starts[number] + files[paths[number]].n_rows:
                counts[paths[number]][int(hashes[row])] += 1
    return counts


def _hashes(batch: Batch) -> tuple[int, Array]:
    """Return the batch's first row, and a hash of each row's features, id and kept columns."""
    hashes = np.zeros(batch.X.shape[0], np.uint64)
    kept = {name: batch.obs[name] for name in (ID, *kept_names(batch.obs)) if name in batch.obs}
    for name, values in {"": batch.X, **kept}.items():
        if issparse(values):
            columns = values.indices.astype(np.int64)
            starts = values.indptr.astype(np.int64)
            values = values.data
        else:
            if values.dtype.kind not in "biuf":
                values = np.array([zlib.crc32(text.encode()) for text in values.tolist()])
            columns = np.empty(0, np.int64)
            starts = np.arange(len(hashes) + 1) * (values.size // len(hashes))
        values = np.ascontiguousarray(values, float_type(values.dtype)).reshape(-1)
        _add_hashes(stream(0, "rows", name), values, columns, starts, hashes)
    return batch.start, (hashes >> np.uint64(11)).astype(np.int64)  # as many bits as every reader of JSON keeps


@compiled
def _add_hashes(key: np.uint64, values: Array, columns: Array, starts: Array, hashes: Array) -> None:
    """With no ``columns``, the rows are dense."""
    for i in range(len(hashes)):
        row = values[starts[i] : starts[i + 1]]
        features = columns[starts[i] :]
        for j in range(len(row)):
            if row[j]:
                pattern = np.float64(np.nan if np.isnan(row[j]) else row[j]).view(np.uint64)
                hashes[i] += bits(key ^ pattern, features[j] if len(features) else j)
