"""From a table's cells to features, with a new encoder or with a model's."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rpdask.encoding.encoder import Encoder
from rpdask.encoding.schema import Schema, columns_missing, of_unseen_values, table_schema
from rpdask.encoding.text import Strings, crc32s
from rpdask.errors import InputError
from rpdask.ingestion.infer import Map, Settled, describe, first_plan, glossary, settle
from rpdask.ingestion.profile import NUMBERS_KEY, Carried, Cells, ReadPlan, TableProfiler, in_one_buffer, side_by_side
from rpdask.models.model import Model
from rpdask.native.jit import Matrix
from rpdask.native.matrices import slice_rows, stack_rows
from rpdask.presenting import readable
from rpdask.readers.options import Options, Reading, Spooler
from rpdask.readers.tables.cells import (
    NUMBERS,
    PLAIN,
    TEXT,
    WeightCells,
    as_labels,
    as_numbers,
    as_strings,
    as_tags,
    as_text,
    is_text,
    read_cells,
)
from rpdask.readers.tables.frames import Frame, FramePart, Roles, assign_roles, check_names
from rpdask.readers.tables.jsonl import Record, as_column
from rpdask.store.table import ID, Piece, Role, Table, gaps_in, hashes_name


class Assembler(NamedTuple):
    plan: ReadPlan
    encoder: Encoder
    dtype: Any = None
    """By default, that of the numbers."""
    unused: tuple[int, ...] = ()
    """Among the plan's numbers."""
    ids: tuple[int, ...] = ()
    """The places of the plan's columns that turned out to be ids."""

    @property
    def texts(self) -> list[int]:
        """The places of the encoder's text columns, in its order."""
        return [place for place in self.plan.texts if place not in self.ids]

    def features(self, cells: Cells, fill: bool) -> Matrix:
        numbers, encoder = cells.numbers, self.encoder
        if self.unused:
            numbers = np.delete(numbers, self.unused, axis=1)
        if numbers.shape[1] != len(encoder.places):
            name, had, has = next(
                (column["name"], column["width"], width)
                for column, width in zip(encoder.numbers, cells.widths, strict=True)
                if column["width"] != max(1, width)
            )
            raise InputError(f"The column {name!r} had {had:,} values a row in training, but here has {max(1, has):,}.")
        numbers = numbers.astype(self.dtype or numbers.dtype, copy=False)
        texts = [own for place, own in zip(self.plan.texts, cells.texts, strict=True) if place not in self.ids]
        return encoder(encoder.filled(numbers) if fill else numbers, in_one_buffer(texts))

    def rows(self, part: FramePart, gaps: Sequence[int] = ()) -> Matrix:
        """Return the part's features. Missing cells are filled, unless ``gaps`` lists the features that have them."""
        found = [self.features(cells, fill=not gaps) for cells in self.plan.cells(part)]
        X = stack_rows(found) if found else np.empty((0, self.encoder.width), self.dtype)
        if gaps:
            gaps_in(X, gaps, 0)  # which refuses other values that are not finite
        return X


_KEPT_TYPES = {
    Carried.WHOLE: np.dtype(np.int64),
    Carried.LONG: np.dtype(np.int64),
    Carried.FLOAT: np.dtype(np.float64),
    Carried.TEXT: object,
}


@dataclass(frozen=True)
class Unspooler:
    assembler: Assembler
    roles: Roles
    types: dict[int, Carried]
    weights: WeightCells | None
    tagged: bool

    @cached_property
    def _hashed(self) -> dict[str, int]:
        """The places of the text columns whose cells' hashes are kept."""
        encoder = self.assembler.encoder
        columns = zip([*encoder.categories, *encoder.words], self.assembler.texts, strict=True)
        return {hashes_name(column["name"]): place for column, place in columns if column["kind"] != "text"}

    @cached_property
    def _kept(self) -> dict[str, tuple[int, Any]]:
        names, roles = self.assembler.plan.names, self.roles
        kept = {names[place]: (place, _KEPT_TYPES[self.types[place]]) for place in roles.keep}
        return kept | ({} if roles.id is None else {ID: (roles.id, object)})

    def vectors(self) -> dict[Hashable, Any]:
        """With their types."""
        found: dict[Hashable, Any] = {name: dtype for name, (_, dtype) in self._kept.items()}
        found |= {name: np.dtype(np.uint32) for name in self._hashed}
        given = (Role.LABELS, self.roles.label), (Role.WEIGHTS, self.roles.weight)
        return found | {role: None for role, place in given if place is not None}

    def __call__(self, first_row: int, batch: Any, column: Any, rows: slice) -> Any:
        def cells(kind: str, place: int | None) -> Any:
            return batch[kind, place][rows]

        if column == Role.FEATURES:
            (numbers, widths), texts = batch[NUMBERS_KEY], [cells("text", own) for own in self.assembler.plan.texts]
            numbers = slice_rows(numbers, rows.start, rows.stop)
            return self.assembler.features(Cells(numbers, texts, {}, widths, []), fill=False)
        if column == Role.LABELS:
            return (as_tags if self.tagged else as_labels)(cells("carried", self.roles.label))
        if column == Role.WEIGHTS and self.weights:
            return self.weights(cells("carried", self.roles.weight), first_row + rows.start)
        if column in self._hashed:
            return crc32s(*in_one_buffer([cells("text", self._hashed[column])]))
        place, dtype = self._kept[column]
        if dtype is object:
            return as_strings(cells("carried", place))
        return cells("carried", place).cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


class Encoding(NamedTuple):
    assembler: Assembler
    schema: Schema
    roles: Roles
    settled: Settled
    gaps: list[int]
    """The features that have missing cells."""


def fit_encoding(frame: Frame, reading: Reading, spool: Spooler | None = None) -> Encoding:
    check_names(names := frame.names)
    if not (roles := assign_roles(frame, reading.options, reading.trained)).features:
        raise InputError(f"No column is left as a feature. The columns are: {', '.join(names[:20])}.")
    if reading.trained.get("headless") and roles.trained and not frame.headless:
        pairs = [f"{names[place]} as {column['name']}" for place, column in roles.trained.items()]
        reading.note(f"the training file had no header, so columns go by position: {readable(pairs)}")
    settled = settle(frame, roles, first_plan(frame, roles), reading.map, spool)
    if settled.ids and roles.id is None:
        roles = roles._replace(id=settled.ids[0])
    columns = describe(frame, roles, settled, reading)
    if not (encoder := Encoder(list(columns.values()))).width:
        raise InputError("There are no rows, or every feature column is empty.")
    plan, profile = settled.plan, settled.profile
    dtype = np.dtype(np.float32 if profile.narrow and (frame.typed or encoder.words) else np.float64)
    firsts = np.cumsum([0, *np.maximum(profile.widths, 1)]).tolist()
    unused = tuple(first for place, first in zip(plan.numbers, firsts, strict=False) if place not in columns)
    described = {"headless": frame.headless, **roles._replace(features=list(columns)).remembered(names)}
    described |= {"class_names": plan.class_names[roles.label]} if roles.label in plan.class_names else {}
    described |= {} if reading.trained.get("predicting") else glossary(settled, columns)
    described["counted_rows"] = profile.n_rows
    n_present = dict(zip(plan.numbers, profile.n_present, strict=True))
    gaps = [
        column["first"] for place, column in columns.items() if "fill" in column and n_present[place] < profile.n_rows
    ]
    schema = table_schema(list(columns.values()), described)
    return Encoding(Assembler(plan, encoder, dtype, unused, tuple(settled.ids)), schema, roles, settled, gaps)


def frame_table(frame: Frame, reading: Reading) -> Table:
    """The frame is parsed only once."""
    assembler, schema, roles, settled, gaps = fit_encoding(frame, reading, reading.spool)
    plan, profile, encoder = settled.plan, settled.profile, assembler.encoder
    spellings = zip(map(plan.features.__getitem__, plan.numbers), profile.spelt, strict=True)
    known = {how for how, spelt in spellings if how != PLAIN or NUMBERS[1] not in spelt.fitting}
    weights = None if roles.weight is None else WeightCells.of(plan.names[roles.weight], profile.weights, known)
    unspool = Unspooler(assembler, roles, profile.carried, weights, reading.tagged)
    starts = accumulate((n_rows for n_rows, _ in settled.spooled), initial=0)
    pieces = [
        Piece(n_rows, partial(unspool, start), *place)
        for (n_rows, place), start in zip(settled.spooled, starts, strict=False)
    ]
    narrow = encoder.numbers and not encoder.sparse and (profile.came_as.kind == "f" or not gaps)
    dtype = profile.came_as if narrow and assembler.dtype == np.float32 else assembler.dtype
    return Table(encoder.width, dtype, encoder.sparse, pieces, unspool.vectors(), schema, settled.n_rows, gaps)


_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64}


def assembler_for(model: Model, frame: Frame, run: Map) -> Assembler:
    """Only number columns that hold text take a pass, which settles how they are spelt."""
    plan = first_plan(frame, roles := _roles(model, frame))
    if spelt := {place: PLAIN for place in plan.numbers if place not in frame.numeric}:
        settled = settle(frame, roles._replace(trained=_strict(roles)), replace(plan, features=spelt), run)
        plan = replace(plan, features=plan.features | settled.plan.features)
    _warn_of_unseen_values(frame, roles, plan, run)
    return Assembler(plan, model.encoder)


def _warn_of_unseen_values(frame: Frame, roles: Roles, plan: ReadPlan, run: Map) -> None:
    """Warn of the columns of which no value is a level. Only those whose head suggests it are read in full."""
    suspects = {place: column for place, column in roles.trained.items() if "levels" in column}
    for head_only, parts in (True, frame.parts[:1]), (False, frame.parts):
        if not suspects:
            return
        of_suspects = replace(plan, features=dict.fromkeys(suspects, TEXT), carried=[])
        profiler = TableProfiler(of_suspects, head_only, sampled_bytes=0)
        profiles = [
            found[0] for found in run(profiler, [(None, part) for _, part in parts]) if isinstance(found, tuple)
        ]
        profile = reduce(profiler.joined, profiles, None)
        values = dict(zip(suspects, (own.texts.to_pylist() for own in profile.values), strict=True)) if profile else {}
        suspects = {place: suspects[place] for place, own in values.items() if _are_all_new(own, suspects[place])}
    for place, column in suspects.items():
        _warn_of_values(frame.names[place], values[place], column)


def _are_all_new(values: Iterable[str], column: dict[str, Any]) -> bool:
    return set(values).isdisjoint(column["levels"])


def _warn_of_values(name: str, values: Iterable[str], column: dict[str, Any]) -> None:
    if remark := of_unseen_values(name, sorted(values), column):
        warnings.warn(remark, stacklevel=2)


def warn_of_unseen_records(encoder: Encoder, records: Sequence[Record]) -> None:
    """Do the same for `plain_records`."""
    for column in encoder.categories if len(records) > 1 else ():
        values = {_as_text(record[column["name"]]) for record in records} - {""}
        if "levels" in column and _are_all_new(values, column):
            _warn_of_values(column["name"], values, column)


def _strict(roles: Roles) -> dict[int, dict[str, Any]]:
    return {place: column | {"empty": False} for place, column in roles.trained.items()}


def _roles(model: Model, frame: Frame) -> Roles:
    """A model that was trained on an array takes the columns in their order."""
    columns, named = model.encoder.columns, model.schema.keys() & {"columns", "feature_names"}
    trained = model.schema | {"columns": columns, "keep": []} | ({} if named else {"headless": True})
    roles = assign_roles(frame, Options(), trained)
    if len(roles.trained) < len(columns) and not named:
        raise InputError(f"X has {len(roles.features)} features, but the model is expecting {len(columns)}.")
    if len(roles.trained) < len(columns):
        found = {id(column) for column in roles.trained.values()}
        raise columns_missing([column["name"] for column in columns if id(column) not in found], len(columns))
    return roles._replace(label=None, id=None, weight=None)


def plain_records(encoder: Encoder, records: Sequence[Record]) -> Matrix | None:
    """Rows with the names, types and spellings of training need no reader, which would take a millisecond."""
    try:
        numbers = [[record[column["name"]] for column in encoder.numbers] for record in records]
        texts = [record[column["name"]] for column in (*encoder.categories, *encoder.words) for record in records]
        strings = Strings.of(map(_as_text, texts))
        if {type(cell) for row in numbers for cell in row} <= _PLAIN_NUMBERS:
            block = np.array(numbers, float)
        else:
            by_column = zip(encoder.numbers, zip(*numbers, strict=True), strict=True)
            block = side_by_side([_as_trained(*own) for own in by_column], len(records)).astype(float)
    except (KeyError, TypeError, ValueError, OverflowError, pa.ArrowException):
        return None
    return encoder(encoder.filled(block), strings) if block.shape[1] == len(encoder.places) else None


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    return "" if cell is None or cell != cell else as_text(as_column([cell]))[0].as_py()


def _as_trained(column: dict[str, Any], cells: Sequence[Any]) -> Matrix:
    if set(map(type, cells)) <= _PLAIN_NUMBERS:
        return np.array(cells, float)
    spelling, array = column.get("spelling", PLAIN), as_column(cells)
    return read_cells(array, [spelling])[0][spelling] if is_text(array) else as_numbers(array, spelling)[0]
