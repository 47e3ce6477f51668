"""What every reader of tables gives, a `Frame`; joining the frames of several files; and giving columns their roles.

A column goes by its index among the frame's names.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from rpdask.encoding.columns import Categorical, Column, Words
from rpdask.encoding.names import ColumnName, find_column, folded, match
from rpdask.encoding.schema import Schema
from rpdask.errors import InputError
from rpdask.readers.options import Options, Purpose, Reading, folder_keys
from rpdask.store.remote_sources import Source

HEAD_ROWS = 1000  # enough to guess the columns' kinds, which the full read then checks
BATCH_VALUES = 2**21  # converted at a time
_MAX_COLUMNS = 500_000  # each is described in the manifest, which every worker reads
_NO_ID = "none"  # as the id column: no feature is taken for one
_INDEX_NAMES = "unnamed: 0", "__index_level_0__"  # as pandas writes row names; R leaves their column unnamed


class ColumnRequest(NamedTuple):
    columns: Sequence[int]
    as_numbers: Sequence[bool]
    """Where a format has no types, these may be parsed as plain numbers, if they all are."""
    head_only: bool = False


class FramePart(Protocol):
    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        """Yield some rows at a time, as an array for each requested column. A missing cell is null or empty."""


class Misjudged(Exception):
    """A file cannot be split as it was. The one argument is the parts in which to read it anew."""


class Frame(NamedTuple):
    """A table that has yet to be read."""

    names: list[str]
    parts: list[tuple[Source | None, Any]]
    """Each `FramePart`, or a Dask task that gives one, with its file."""
    headless: bool = False
    typed: bool = True
    """False if the format holds only text."""
    row_names: Sequence[str] = ()
    """The columns that name the rows."""
    class_names: Mapping[str, list[str]] = {}
    """For columns whose numbers stand for names. Parts give the numbers."""
    categorical: Sequence[str] = ()
    """The columns whose type says that they hold categories."""
    sparse: Sequence[str] = ()
    numeric: Container[int] = ()
    """The columns that are known to hold no text."""
    lacking: Mapping[int, Source] = {}
    """For a column that not all files have, one that has not."""


def check_names(names: Sequence[str]) -> None:
    if len(names) > _MAX_COLUMNS:
        raise InputError(f"There are {len(names):,} columns; the limit for a table is {_MAX_COLUMNS:,}.")


class _AlignedPart(NamedTuple):
    """A part of one file, with the columns of the joined table."""

    part: FramePart
    in_file: dict[int, int]
    """For the table's columns that the file has, its own indices."""
    constants: dict[int, str | None]
    """The values that its ``key=value`` folders give."""

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        columns = [self.in_file[index] for index in request.columns if index in self.in_file]
        as_numbers = list(compress(request.as_numbers, (index in self.in_file for index in request.columns)))
        try:  # if the file has none of the columns, its first tells the number of rows
            for batch in self.part.batches(ColumnRequest(columns or [0], as_numbers or [False], request.head_only)):
                arrays = iter(batch)
                n_rows = len(batch[0])
                yield [next(arrays) if j in self.in_file else self._constant(j, n_rows) for j in request.columns]
        except Misjudged as error:
            raise Misjudged([self._replace(part=part) for part in error.args[0]]) from None

    def _constant(self, index: int, n_rows: int) -> pa.Array:
        value = self.constants.get(index)
        return pa.nulls(n_rows) if value is None else pa.repeat(value, n_rows)


def join_frames(files: dict[Source, Frame], reading: Reading, absent_is_null: bool = False) -> Frame:
    """Stack the files' frames, matching their columns by name. Hive partitions become columns too."""
    names: list[str] = []

    def add_columns(new_names: list[str]) -> list[int]:
        found = {index: index for index in range(len(names))} if new_names == names else match(new_names, names)
        for index, name in enumerate(new_names):
            if index not in found:
                found[index] = len(names)
                names.append(name)
        return [found[index] for index in range(len(new_names))]

    known = reading.known_names()
    parts: list[tuple[Source | None, FramePart]] = []
    present = {}
    for path, frame in files.items():
        in_file = {column: index for index, column in enumerate(add_columns(frame.names))}
        keys = folder_keys(path, reading.root, known)
        constants = dict(zip(add_columns(list(keys)), keys.values(), strict=True))
        parts += [(path, _AlignedPart(part, in_file, constants)) for _, part in frame.parts]
        present[path] = in_file.keys() | constants.keys()
    lacking = {index: path for path, columns in present.items() for index in set(range(len(names))) - columns}
    row_names = list(dict.fromkeys(name for frame in files.values() for name in frame.row_names))
    first = next(iter(files.values()))
    return first._replace(names=names, parts=parts, row_names=row_names, lacking={} if absent_is_null else lacking)


class Roles(NamedTuple):
    """What each column is used for."""

    label: int | None
    id: int | None
    weight: int | None
    keep: list[int]
    features: list[int]
    categorical: list[int]
    words: list[int]
    trained: dict[int, Column]
    """For each feature, the training file's column, if it had one."""
    finds_ids: bool = False
    """Whether features that only count or name the rows are to be taken out."""

    def schema(self, frame: Frame) -> Schema:
        """Return a schema by which a second file gets the same roles."""
        names = frame.names
        used = {self.label, self.id, self.weight, *self.keep, *self.features}
        return Schema(
            header=list(names),
            headless=frame.headless,
            label=None if self.label is None else names[self.label],
            id=None if self.id is None else names[self.id],
            weight=None if self.weight is None else names[self.weight],
            keep=[names[index] for index in self.keep],
            drop=[name for index, name in enumerate(names) if index not in used],
        )


def headers_like(trained: Schema) -> list[list[str]]:
    """Return the training file's header; the same without its label; and without its weight too."""
    optional = [trained.label, trained.weight]
    return [[name for name in trained.header if name not in optional[:count]] for count in range(3)]


def assign_roles(frame: Frame, options: Options) -> Roles:
    """Give each column the role that the options say, or else the one that it had in training."""
    names = frame.names
    trained = options.trained
    indices = {key: index for normalise in (folded, str) for index, key in enumerate(map(normalise, names))}

    def find(given: ColumnName | None, in_training: str | None) -> int | None:
        if given is not None:
            return find_column(given, names)
        return None if in_training is None else indices.get(in_training, indices.get(folded(in_training)))

    def find_trained(trained_names: Iterable[str]) -> list[int]:
        return [index for index in (find(None, name) for name in trained_names) if index is not None]

    has_no_id = folded(options.id or "") == _NO_ID and _NO_ID not in indices
    label = find(options.label, trained.label)
    ids = find(None if has_no_id else options.id, trained.id)
    weight = find(options.weight, trained.weight)
    keep = [find_column(name, names) for name in options.keep] or find_trained(trained.keep)
    drop = [index for name in options.drop for index in _fields_of(name, frame) or [find_column(name, names)]]
    categorical = [find_column(name, names) for name in options.categorical]
    words = [find_column(name, names) for name in options.text]
    if weight is not None and weight == label:
        raise InputError(f"The column {names[weight]!r} is both the label and the weight. Choose one.")
    if label is not None and (label in drop or options.label_file):
        raise InputError(f"The label column {names[label]!r} is also dropped, or replaced by a label file. Choose one.")
    if twice := [index for index in words if index in (label, weight, *drop, *categorical)]:
        raise InputError(f"The column {names[twice[0]]!r} is given as text, and for another use. Choose one.")
    if len({names[index] for index in keep}) < len(set(keep)):
        raise InputError("Two kept columns have the same name. Rename one, or keep only one.")

    # These are features even if they are also the id or kept.
    required = {*words, *find_trained(column.name for column in trained.columns)}
    excluded = {label, weight, *drop} | ({ids, *keep} - required)
    if options.weight is None and (weight in drop or options.purpose is Purpose.PREDICTING):
        weight = None
    unnamed = [j for j, name in enumerate(map(folded, names)) if name in _INDEX_NAMES or (j == 0 and not name)]
    assigned = {*excluded, *required, *categorical}
    row_names = [index for index in (*map(indices.get, frame.row_names), *unnamed) if index not in assigned]
    excluded.update(row_names)
    if ids is None and row_names:
        ids = row_names[0]
    features, described = _match_features(frame, [j for j in range(len(names)) if j not in excluded], options)
    if lacking := frame.lacking.keys() & {label, weight, *keep, *features}:
        index = next(iter(lacking))
        advice = " Use `drop`." if index in features else ""
        raise InputError(f"{frame.lacking[index]} lacks the column {names[index]!r} of the other files.{advice}")
    typed = {indices[name] for name in (*frame.categorical, *frame.class_names) if name in indices}
    categorical += [index for index in features if index in typed and index not in described and index not in words]
    return Roles(
        label=label,
        id=ids,
        weight=weight,
        keep=keep,
        features=features,
        categorical=categorical + [j for j, column in described.items() if isinstance(column, Categorical)],
        words=words + [j for j, column in described.items() if isinstance(column, Words)],
        trained=described,
        finds_ids=not (trained or has_no_id),
    )


def _fields_of(record: ColumnName, frame: Frame) -> list[int]:
    """Return the columns that came from the nested records of this name, and the one for its cells that are none.

    Beside a column of that name, a CSV file's ``name.x`` and pandas' ``name.1`` are no such fields.
    """
    name = folded(record)
    names = list(map(folded, frame.names))
    fields = [index for index, other in enumerate(names) if other.startswith(f"{name}.")]
    if name not in names:
        return fields
    fields = [index for index in fields if frame.typed and not names[index].rpartition(".")[2].isdecimal()]
    return [find_column(record, frame.names), *fields] if fields else []


def _match_features(frame: Frame, features: list[int], options: Options) -> tuple[list[int], dict[int, Column]]:
    """Return the features in the training file's order, and its descriptions. Without names, they go by position."""
    names = frame.names
    trained = options.trained
    wanted = trained.columns
    if (trained.headless or (frame.headless and frame.typed)) and list(names) not in headers_like(trained):
        return features, dict(zip(features, wanted, strict=True)) if len(wanted) == len(features) else {}
    pairs = match((names[index] for index in features), (column.name for column in wanted))
    described = {features[number]: wanted[pairs[number]] for number in sorted(pairs, key=pairs.__getitem__)}
    if described and options.purpose is not Purpose.APPENDING:
        return list(described), described
    dropped = {*described, *(index for name in trained.drop for index in _fields_of(name, frame))}
    new = [index for index in features if index not in dropped and names[index] not in trained.drop]
    return [*described, *new], described
