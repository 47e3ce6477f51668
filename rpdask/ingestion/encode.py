"""From a table's cells to features, with a new encoder or with a model's."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.encoding.alignment import columns_missing, remarks_on_unseen_values
from rpdask.encoding.columns import PLAIN, Categorical, Column, Date, Number, OneHot
from rpdask.encoding.encoder import Encoder
from rpdask.encoding.schema import Schema
from rpdask.encoding.text import Strings
from rpdask.errors import InputError
from rpdask.ingestion.infer import Inference, Map, choose_columns, first_plan, glossary_of, infer_types
from rpdask.ingestion.profile import (
    NUMBERS_KEY,
    Cells,
    KeptType,
    ReadPlan,
    TableProfiler,
    in_one_buffer,
    numbers_like,
    side_by_side,
)
from rpdask.models.model import Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import slice_rows, stack_rows
from rpdask.presenting import readable
from rpdask.readers.options import Options, Purpose, Reading, SpillingMap
from rpdask.readers.tables.cells import WeightCells, as_labels, as_strings, as_tags, as_text, is_text, simplified
from rpdask.readers.tables.frames import Frame, FramePart, Roles, assign_roles, check_names
from rpdask.readers.tables.jsonl import Record, as_column
from rpdask.readers.tables.text_formats import DECIMAL_COMMA, TEXT
from rpdask.runtime.memory import larger_tasks
from rpdask.store.table import ID, TEXTS, Piece, Role, Table, gaps_in, hashes_name

_KEPT_TYPES = {
    KeptType.WHOLE: np.dtype(np.int64),
    KeptType.LONG: np.dtype(np.int64),
    KeptType.FLOAT: np.dtype(np.float64),
    KeptType.TEXT: object,
}
_BYTES_PER_COLUMN = 4000  # measured: its name, its arrays and what is noted of them, in Python's objects
_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64}


class FrameEncoder(NamedTuple):
    """An encoder, with the plan by which a frame's cells are read for it."""

    plan: ReadPlan
    encoder: Encoder
    dtype: Any = None
    """By default, that of the numbers."""
    unused: tuple[int, ...] = ()
    """Among the plan's numbers."""
    ids: tuple[int, ...] = ()
    """The plan's columns that turned out to be ids."""

    @property
    def texts(self) -> list[int]:
        """The indices of the encoder's text columns, in its order."""
        return [index for index in self.plan.texts if index not in self.ids]

    def features(self, cells: Cells, impute: bool) -> Matrix:
        encoder = self.encoder
        numbers = np.delete(cells.numbers, self.unused, axis=1) if self.unused else cells.numbers
        if numbers.shape[1] != len(encoder.number_features):
            widths = zip(encoder.numbers, np.maximum(cells.widths, 1), strict=True)
            column, width = next((column, width) for column, width in widths if column.width != width)
            raise InputError(
                f"The column {column.name!r} had {column.width:,} values a row in training, but here has {width:,}."
            )
        numbers = numbers.astype(self.dtype or numbers.dtype, copy=False)
        texts = [column for index, column in zip(self.plan.texts, cells.texts, strict=True) if index not in self.ids]
        offsets = np.empty((len(encoder.categories), numbers.shape[0]), np.int32)
        for index, category in enumerate(encoder.categories):
            offsets[index] = _offsets(category, texts[index])
        return encoder(encoder.imputed(numbers) if impute else numbers, offsets, in_one_buffer(texts[len(offsets) :]))

    def rows(self, part: FramePart, gaps: Sequence[int] = ()) -> Matrix:
        """Return the part's features. Missing cells are imputed, unless ``gaps`` lists the features that have them."""
        blocks = [self.features(cells, impute=not gaps) for cells in self.plan.cells(part)]
        X = stack_rows(blocks) if blocks else np.empty((0, self.encoder.width), self.dtype)
        if gaps:
            gaps_in(X, gaps, 0)  # which refuses other values that are not finite
        return X


def _offsets(column: Categorical, cells: pa.Array) -> Array:
    if column.is_hashed:
        return column.offsets_of_hashes(column.hashes(in_one_buffer([cells])))
    coded = pc.dictionary_encode(cells)
    return np.array(list(map(column.offset_of, coded.dictionary.to_pylist())), np.int32)[coded.indices.to_numpy()]


class Encoding(NamedTuple):
    frame_encoder: FrameEncoder
    schema: Schema
    roles: Roles
    inference: Inference
    gaps: list[int]
    """The features that have missing cells."""


def fit_encoding(frame: Frame, reading: Reading, spill: SpillingMap | None = None) -> Encoding:
    names = frame.names
    check_names(names)
    roles = assign_roles(frame, reading.options)
    if not roles.features:
        raise InputError(f"No column is left as a feature. The columns are: {', '.join(names[:20])}.")
    if reading.trained.headless and roles.trained and not frame.headless:
        pairs = [f"{names[index]} as {column.name}" for index, column in roles.trained.items()]
        reading.note(f"the training file had no header, so columns go by position: {readable(pairs)}")

    ids_are_categories = reading.options.named_ids == "categories" and roles.finds_ids
    plan = replace(first_plan(frame, roles, ids_are_categories), longest_cell=reading.longest_cell)
    with larger_tasks(_BYTES_PER_COLUMN * len(names), f"Reading {len(names):,} columns"):
        inference = infer_types(frame, roles, plan, reading.map, spill)
    pa.default_memory_pool().release_unused()
    plan = inference.plan
    profile = inference.profile
    if inference.ids and roles.id is None:
        roles = roles._replace(id=inference.ids[0])
    columns = choose_columns(frame, roles, inference, reading)
    encoder = Encoder(list(columns.values()))
    if not encoder.width:
        raise InputError("There are no rows, or every feature column is empty.")

    schema = replace(roles._replace(features=list(columns)).schema(frame), counted_rows=profile.n_rows)
    schema = replace(schema, overruled=reading.options.overruled() or None)
    if roles.label in plan.class_names:
        schema = replace(schema, class_names=plan.class_names[roles.label])
    if encoder.words and reading.options.purpose is not Purpose.PREDICTING:
        schema = schema.with_glossary(glossary_of(inference, encoder.words[0]))

    dtype = np.dtype(np.float32 if profile.narrow and (frame.typed or encoder.words) else np.float64)
    firsts = np.cumsum([0, *np.maximum(profile.widths, 1)]).tolist()
    unused = tuple(first for index, first in zip(plan.numbers, firsts, strict=False) if index not in columns)
    incomplete = {index for index, count in zip(plan.numbers, profile.n_present, strict=True) if count < profile.n_rows}
    return Encoding(
        frame_encoder=FrameEncoder(plan, encoder, dtype, unused, tuple(inference.ids)),
        schema=schema.with_columns(encoder.columns),
        roles=roles,
        inference=inference,
        gaps=[column.first for index, column in columns.items() if isinstance(column, Number) and index in incomplete],
    )


def frame_table(frame: Frame, reading: Reading) -> Table:
    """Parse the frame once. Its cells wait in spill files, from which the table's pieces are encoded."""
    frame_encoder, schema, roles, inference, gaps = fit_encoding(frame, reading, reading.spill)
    plan = inference.plan
    profile = inference.profile
    encoder = frame_encoder.encoder
    weights = None
    if roles.weight is not None:
        spellings = zip(map(plan.features.__getitem__, plan.numbers), profile.spelt, strict=True)
        known = {chosen for chosen, spelt in spellings if chosen != PLAIN or DECIMAL_COMMA not in spelt.fitting}
        weights = WeightCells.of(plan.names[roles.weight], profile.weights, known)
    reader = _SpillReader(
        frame_encoder, roles, profile.carried, weights, reading.options.tagged, reading.options.keeps_texts
    )
    starts = accumulate((n_rows for n_rows, _ in inference.batches), initial=0)
    pieces = [
        Piece(n_rows, partial(reader, start), *location)
        for (n_rows, location), start in zip(inference.batches, starts, strict=False)
    ]
    stays_narrow = encoder.numbers and not encoder.sparse and (profile.came_as.kind == "f" or not gaps)
    dtype = profile.came_as if stays_narrow and frame_encoder.dtype == np.float32 else frame_encoder.dtype
    return Table(encoder.width, dtype, encoder.sparse, pieces, reader.vectors(), schema, inference.n_rows, gaps)


@dataclass(frozen=True)
class _SpillReader:
    """Reads some rows of one of the table's columns from a spilled batch of cells."""

    frame_encoder: FrameEncoder
    roles: Roles
    types: dict[int, KeptType]
    weights: WeightCells | None
    tagged: bool
    keeps_texts: bool

    @cached_property
    def _hashed(self) -> dict[str, tuple[Column, int]]:
        """The text columns whose cells' hashes are kept, with their indices."""
        encoder = self.frame_encoder.encoder
        columns: list[Column] = [*encoder.categories, *encoder.words]
        indexed = zip(columns, self.frame_encoder.texts, strict=True)
        return {hashes_name(column.name): (column, index) for column, index in indexed if column.is_hashed}

    @cached_property
    def _kept(self) -> dict[str, tuple[int, Any]]:
        names = self.frame_encoder.plan.names
        kept = {names[index]: (index, _KEPT_TYPES[self.types[index]]) for index in self.roles.keep}
        return kept if self.roles.id is None else kept | {ID: (self.roles.id, object)}

    def vectors(self) -> dict[Hashable, Any]:
        """Return the columns beside the features, with their types."""
        found: dict[Hashable, Any] = {name: dtype for name, (_, dtype) in self._kept.items()}
        found |= {name: np.dtype(np.uint32) for name in self._hashed}
        if self.keeps_texts and self.frame_encoder.encoder.words:
            found[TEXTS] = object
        given = (Role.LABELS, self.roles.label), (Role.WEIGHTS, self.roles.weight)
        return found | {role: None for role, index in given if index is not None}

    def __call__(self, first_row: int, batch: Any, column: Any, rows: slice) -> Any:
        def cells(kind: str, index: int | None) -> Any:
            return batch[kind, index][rows]

        if column == Role.FEATURES:
            numbers, widths = batch[NUMBERS_KEY]
            numbers = slice_rows(numbers, rows.start, rows.stop)
            texts = [cells("text", index) for index in self.frame_encoder.plan.texts]
            return self.frame_encoder.features(Cells(numbers, texts, {}, widths, []), impute=False)
        if column == Role.LABELS:
            return (as_tags if self.tagged else as_labels)(cells("carried", self.roles.label))
        if column == Role.WEIGHTS and self.weights:
            return self.weights(cells("carried", self.roles.weight), first_row + rows.start)
        if column == TEXTS:
            indices = self.frame_encoder.texts[len(self.frame_encoder.encoder.categories) :]
            texts = [cells("text", index).cast(pa.large_string()) for index in indices]
            return as_strings(pc.binary_join_element_wise(*texts, pa.scalar(" ", pa.large_string())))
        if column in self._hashed:
            hashed, index = self._hashed[column]
            return hashed.hashes(in_one_buffer([cells("text", index)]))
        index, dtype = self._kept[column]
        if dtype is object:
            return as_strings(cells("carried", index))
        return cells("carried", index).cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def frame_encoder_for(model: Model, frame: Frame, run: Map) -> FrameEncoder:
    """Return the model's. Only number columns that hold text take a pass, which infers how they are spelt."""
    roles = _roles_for(model, frame)
    plan = first_plan(frame, roles)
    if spelt := {index: PLAIN for index in plan.numbers if index not in frame.numeric}:
        strict = {index: replace(column, empty=False) for index, column in roles.trained.items()}
        inference = infer_types(frame, roles._replace(trained=strict), replace(plan, features=spelt), run)
        plan = replace(plan, features=plan.features | inference.plan.features)
    _warn_of_unseen_values(frame, roles, plan, run)
    return FrameEncoder(plan, model.encoder)


def _roles_for(model: Model, frame: Frame) -> Roles:
    """A model that was trained on an array takes the columns in their order."""
    columns = model.encoder.columns
    is_named = model.schema.is_named
    trained = replace(model.schema, columns=columns, keep=(), headless=model.schema.headless or not is_named)
    roles = assign_roles(frame, Options(trained=trained))
    if len(roles.trained) < len(columns) and not is_named:
        raise InputError(f"X has {len(roles.features)} features, but the model is expecting {len(columns)}.")
    if len(roles.trained) < len(columns):
        found = set(map(id, roles.trained.values()))
        raise columns_missing([column.name for column in columns if id(column) not in found], len(columns))
    return roles._replace(label=None, id=None, weight=None)


def _warn_of_unseen_values(frame: Frame, roles: Roles, plan: ReadPlan, run: Map) -> None:
    """Warn of the columns of which no value is a level. Only those whose head suggests it are read in full."""
    suspects = {index: column for index, column in roles.trained.items() if isinstance(column, OneHot)}
    for head_only, parts in (True, frame.parts[:1]), (False, frame.parts):
        if not suspects:
            return
        of_suspects = replace(plan, features=dict.fromkeys(suspects, TEXT), carried=[])
        profiler = TableProfiler(of_suspects, head_only, sampled_bytes=0)
        results = run(profiler, [(None, part) for _, part in parts])
        profile = reduce(profiler.joined, [result[0] for result in results if isinstance(result, tuple)], None)
        if not profile:
            return
        values = {index: sample.texts.to_pylist() for index, sample in zip(suspects, profile.values, strict=True)}
        suspects = {index: column for index, column in suspects.items() if not column.knows_any(values[index])}
    for index, column in suspects.items():
        _warn_of_values(frame.names[index], values[index], column)


def _warn_of_values(name: str, values: Iterable[str], column: OneHot) -> None:
    for remark in remarks_on_unseen_values(name, sorted(values), column):
        warnings.warn(remark, stacklevel=2)


def plain_records(encoder: Encoder, records: Sequence[Record]) -> Matrix | None:
    """Encode rows with the names, types and spellings of training. A reader would take a millisecond."""
    try:
        numbers = [[record[column.name] for column in encoder.numbers] for record in records]
        values = [[_as_text(record[column.name]) for record in records] for column in encoder.categories]
        texts = Strings.of([_as_text(record[column.name]) for column in encoder.words for record in records])
        if not encoder.has_dates and {type(cell) for row in numbers for cell in row} <= _PLAIN_NUMBERS:
            block = np.array(numbers, float)
        else:
            by_column = zip(encoder.numbers, zip(*numbers, strict=True), strict=True)
            block = side_by_side([_as_trained(*pair) for pair in by_column], len(records)).astype(float)
    except (KeyError, TypeError, ValueError, OverflowError, pa.ArrowException):
        return None
    if block.shape[1] != len(encoder.number_features):
        return None
    offsets = np.empty((len(values), len(records)), np.int32)
    for line, column, cells in zip(offsets, encoder.categories, values, strict=True):
        line[:] = list(map(column.offset_of, cells))
        if len(records) > 1 and isinstance(column, OneHot):
            _warn_of_values(column.name, set(cells), column)
    return encoder(encoder.imputed(block), offsets, texts)


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    return "" if cell is None or cell != cell else as_text(simplified(as_column([cell])))[0].as_py()


def _as_trained(column: Column, cells: Sequence[Any]) -> Matrix:
    if set(map(type, cells)) <= _PLAIN_NUMBERS and not isinstance(column, Date):
        return np.array(cells, float)
    spelling = column.spelling if isinstance(column, Number) else PLAIN
    array = simplified(as_column(cells))
    values, spelt = numbers_like(column, array, spelling)
    if is_text(array) and spelling not in spelt.fitting:
        raise ValueError("The reader of tables must find the format.")
    return values
