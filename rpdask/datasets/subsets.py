"""Some of a data set's rows, without a copy of any: by a mask, by a sample, or those that have a label and a weight."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from rpdask.encoding.tags import as_bits, check_tag_count, count_tags, ordered_tags
from rpdask.encoding.targets import as_weights
from rpdask.engine.outputs import Taken, take
from rpdask.engine.reduce import add_each
from rpdask.engine.rows import Rows
from rpdask.engine.sources import Constant, Converted, InMemory, RowSource, picked, recoded
from rpdask.engine.targets import Classes, Tags, Target
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import rows_between, stack_vectors
from rpdask.runtime.graph import Graph, TaskGraph, call, literal, map_in_order, map_tasks
from rpdask.store.table import ID, TAGS

PIECE_ROWS = 2**20  # a few MB on the driver at a time
_COUNTED_BITS = 2**12  # a mask has a running count for each 512 bytes
_N_RUNS = 8  # of a sample: enough to meet several classes or periods of sorted rows
PART_ROWS = 2**18  # of text, which takes far more memory than codes


class Mask:
    def __init__(self, pieces: Iterable[Array]) -> None:
        """From Booleans."""
        packed = []
        self.length = 0
        rest = np.empty(0, bool)
        for piece in pieces:
            self.length += len(piece)
            bits = np.append(rest, piece)
            whole, rest = np.split(bits, [len(bits) - len(bits) % 8])
            packed.append(np.packbits(whole))
        packed.append(np.packbits(rest))
        self.packed = np.concatenate(packed)
        counts = np.pad(np.bitwise_count(self.packed), (0, -len(self.packed) % (_COUNTED_BITS // 8)))
        self.counted = np.append(0, np.cumsum(counts.reshape(-1, _COUNTED_BITS // 8).sum(axis=1, dtype=np.int64)))

    def __invert__(self) -> "Mask":
        starts = range(0, self.length, PIECE_ROWS)
        return Mask(~self.bits(start, min(start + PIECE_ROWS, self.length)) for start in starts)

    def __and__(self, other: "Mask") -> "Mask":
        partitions = ((start, min(start + PIECE_ROWS, self.length)) for start in range(0, self.length, PIECE_ROWS))
        return Mask(self.bits(*partition) & other.bits(*partition) for partition in partitions)

    def __or__(self, other: "Mask") -> "Mask":
        return ~(~self & ~other)

    @property
    def n_chosen(self) -> int:
        return int(self.counted[-1])

    def bits(self, start: int, stop: int) -> Array:
        return np.unpackbits(self.packed[start // 8 : -(-stop // 8)])[start % 8 :][: stop - start].view(bool)

    def chosen_before(self, row: int) -> int:
        return int(self.counted[row // _COUNTED_BITS] + self.bits(row - row % _COUNTED_BITS, row).sum())

    def row_of(self, number: int) -> int:
        """Return where the chosen row of this number lies."""
        block = int(np.searchsorted(self.counted, number, "right")) - 1
        start = block * _COUNTED_BITS
        return start + int(np.flatnonzero(self.bits(start, start + _COUNTED_BITS))[number - self.counted[block]])


class _Masked(NamedTuple):
    part: Any
    mask: Array

    def blocks(self) -> Iterator[Matrix]:
        return self.pick(np.arange(np.count_nonzero(self.mask)))

    def pick(self, rows: Array) -> Iterator[Matrix]:
        return picked(self.part, np.flatnonzero(self.mask)[rows])


def _select(part: Any, packed: Array, count: int) -> Any:
    mask = np.unpackbits(packed, count=count).view(bool)
    return part[mask] if isinstance(part, np.ndarray) and part.ndim == 1 else _Masked(part, mask)


class Subset(RowSource):
    def __init__(self, column: RowSource, mask: Mask) -> None:
        self.column = column
        self.mask = mask
        self.n_rows = mask.n_chosen
        self.dtype = column.dtype
        self.row_bytes = column.row_bytes
        self.folder = column.folder

    def graph(self) -> Graph:
        return self.column.graph()

    def edges(self, rows: int) -> list[int]:
        return sorted(set(map(self.mask.chosen_before, self.column.edges(rows))))

    def part(self, start: int, stop: int) -> Any:
        first = self.mask.row_of(start)
        last = self.mask.row_of(stop - 1) + 1
        packed = literal(np.packbits(self.mask.bits(first, last)))
        return call(_select, self.column.part(first, last), packed, last - first)


def pieces(column: RowSource, first: int = 0, count: int | None = None) -> Iterator[Array]:
    """A column of one small value a row, on the driver, in pieces that do not depend on how it is chunked."""
    stop = column.n_rows if count is None else first + count
    for start in range(first, stop, PIECE_ROWS):
        part = column.part(start, min(start + PIECE_ROWS, stop))
        yield map_tasks(np.asarray, [(part,)], "labels", column.graph())[0]


def of_each_part(column: RowSource, function: Callable[..., Any], beside: RowSource | None = None) -> Iterator[Any]:
    """Map over the parts of a kept column, and perhaps those of another. Only the results reach the driver."""
    columns = [column, beside] if beside else [column]
    graph = column.graph() | (beside.graph() if beside else {})
    jobs = ([each.part(*rows) for each in columns] for rows in pairwise(column.edges(PART_ROWS)))
    return map_in_order(function, jobs, "choose", graph)


def ids_at(data: Rows, numbers: Array) -> Array:
    """Return the ids of these rows, in this order; or else the numbers themselves."""
    if not (ids := data.obs.get(ID)):
        return numbers
    wanted, indices = np.unique(numbers, return_inverse=True)
    partitions = ((partition, rows_between(wanted, *partition)) for partition in pairwise(ids.edges(PART_ROWS)))
    jobs = ((ids.part(*partition), rows) for partition, rows in partitions if len(rows))
    return stack_vectors(list(map_in_order(getitem, jobs, "ids", ids.graph())))[indices]


def class_counts(labels: Target, mask: Mask) -> Array:
    codes = Subset(labels.codes, mask)
    counts = np.zeros(len(labels.classes), np.int64)
    edges = sorted({*map(mask.chosen_before, range(0, mask.length, PIECE_ROWS)), codes.n_rows})
    for start, stop in pairwise(edges):
        for piece in pieces(codes, start, stop - start):
            counts += np.bincount(piece[piece >= 0], minlength=len(counts))
    return counts


def subset(data: Rows, mask: Mask) -> Rows:
    """Classes that lose all their rows are gone. Tags have to be counted again."""
    if not mask.n_chosen:
        raise InputError("The selection holds no rows.")
    labels = None
    if data.labels and not data.tagged:
        codes = Subset(data.labels.codes, mask)
        counts = class_counts(data.labels, mask)
        if (present := counts > 0).any():
            classes = data.labels.classes[present]
            counts = counts[present]
            labels = Classes(recoded(codes, np.cumsum(present) - 1), classes, counts, counts)
    obs: dict[str, RowSource] = {name: Subset(column, mask) for name, column in data.obs.items()}
    weights = data.weights and Subset(data.weights, mask)
    provenance = data.provenance and replace(data.provenance, masks=(*data.provenance.masks, mask))
    features = Subset(data.features, mask)
    return replace(data, features=features, labels=labels, obs=obs, weights=weights, chosen=None, provenance=provenance)


def sample_in_runs(data: Rows, n_wanted: int) -> Rows:
    """Return about so many rows, in a few runs that are spread evenly. They lie in a few chunks of a store."""
    if data.n_rows <= n_wanted:
        return data
    period = -(-data.n_rows // _N_RUNS)
    numbers = (np.arange(start, min(start + PIECE_ROWS, data.n_rows)) for start in range(0, data.n_rows, PIECE_ROWS))
    return subset(data, Mask(rows % period < n_wanted / _N_RUNS for rows in numbers))


def take_sample(data: Rows, n_wanted: int) -> Taken:
    """Fetch those rows to the driver."""
    sample = sample_in_runs(data, n_wanted)
    return take(sample, np.arange(sample.n_rows), "sample-rows")


def without_kept_columns(data: Rows) -> Rows:
    return replace(data, obs={TAGS: data.obs[TAGS]} if data.tagged else {})


def gathered(data: Rows) -> Rows:
    """Return the same rows, with all their columns in this process's memory. Their steps are yet to be applied."""

    def column(source: RowSource) -> RowSource:
        return InMemory(stack_vectors(list(of_each_part(source, np.asarray))))

    features = data.features
    if not isinstance(features, InMemory):
        features = InMemory(take(replace(data.features_only(), steps=()), np.arange(data.n_rows), "sample-rows").X)
    return replace(
        data,
        features=features,
        trusted=data.trusted or features is not data.features,
        labels=None if data.tagged else data.labels and replace(data.labels, codes=column(data.labels.codes)),
        weights=data.weights and column(data.weights),
        obs={name: column(source) for name, source in data.obs.items()},
    )


def labelled_rows(data: Rows) -> Rows:
    """Return the rows that count for a classifier, with the total weight of each class."""
    warn_of_missing_labels(data)
    return _counted(data, some_lack_labels=data.labelled.counts.sum() < data.n_rows)


def warn_of_missing_labels(data: Rows) -> None:
    if n_missing := data.n_rows - data.labelled.counts.sum():
        warnings.warn(f"{n_missing:,} of {data.n_rows:,} rows have no label and are left out.", stacklevel=2)


def rows_with_targets(data: Rows) -> Rows:
    """For what takes tags as well as classes. A row without tags counts."""
    if not data.tagged:
        return labelled_rows(data)
    data = rows_with_weight(data)
    tags = counted_tags(data)
    return replace(data, labels=tags, known_tags=tags.classes)


def counted_tags(data: Rows) -> Tags:
    counts = Counter[str]()
    masses = Counter[str]()
    mass = 0.0
    for names, part_counts, part_masses, part_mass in of_each_part(data.obs[TAGS], count_tags, data.weights):
        counts.update(dict(zip(names, part_counts.tolist(), strict=True)))
        masses.update(dict(zip(names, part_masses.tolist(), strict=True)))
        mass += part_mass
        check_tag_count(len(counts))
    tags, indices = ordered_tags(data.known_tags, counts)
    of_names = np.array(list(indices.values()), np.intp)
    return Tags(
        codes=Converted(data.obs[TAGS], as_bits, (len(tags), indices), row_bytes=len(tags) / 8),
        classes=tags,
        counts=np.bincount(of_names, [counts[name] for name in indices], len(tags)).astype(np.int64),
        masses=np.bincount(of_names, [masses[name] for name in indices], len(tags)),
        mass=mass,
    )


def rows_with_weight(data: Rows) -> Rows:
    """Return the rows that count for a transformer."""
    return _counted(replace(data, labels=None), some_lack_labels=False)


def counted_rows(data: Rows) -> Rows:
    """Return the rows that a classifier would learn from, without a warning of the others."""
    if data.tagged or not data.labels:
        return rows_with_weight(data)
    return _counted(data, some_lack_labels=data.labels.counts.sum() < data.n_rows)


def _counted(data: Rows, some_lack_labels: bool) -> Rows:
    codes = data.labels.codes if data.labels else Constant(data.n_rows, 0)
    masses = data.labels.counts if data.labels else np.ones(1)
    n_weightless = 0
    if data.weights:
        masses, n_weightless = _weigh(data.weights, codes, len(masses))
    if not masses.any():
        raise InputError("Every row has the weight zero, so none is left.")
    if some_lack_labels or n_weightless:
        both = zip(pieces(codes), pieces(data.weights or Constant(data.n_rows, 1)), strict=True)
        mask = Mask((piece >= 0) & (weights > 0) for piece, weights in both)
        data = replace(subset(data, mask), chosen=mask)
    return replace(data, labels=data.labels and replace(data.labels, masses=masses[masses > 0]))


def _weigh(weights: RowSource, codes: RowSource, n_classes: int) -> tuple[Array, int]:
    """Each class's total weight, and the number of rows that have none. This checks the weights."""
    tasks = TaskGraph("weights", weights.graph() | codes.graph())
    ranges = pairwise([*range(0, weights.n_rows, PIECE_ROWS), weights.n_rows])
    jobs = [(weights.part(start, stop), codes.part(start, stop), n_classes, start) for start, stop in ranges]
    return tasks.compute([tasks.tree(add_each, tasks.map(_weigh_piece, jobs))])[0]


def _weigh_piece(weights: Any, codes: Array, n_classes: int, first_row: int) -> tuple[Array, int]:
    weights = as_weights(weights, first_row)
    return np.bincount(codes.astype(np.intp) + 1, weights, n_classes + 1)[1:], int((weights == 0).sum())
