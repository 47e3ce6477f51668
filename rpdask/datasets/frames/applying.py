"""Reading a table with a model's encoder."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from rpdask.datasets.frames.assembly import Assembler
from rpdask.datasets.frames.cells import Plan, side_by_side
from rpdask.datasets.frames.settling import Map, first_plan, settle
from rpdask.datasets.frames.survey import Surveyor
from rpdask.errors import InputError
from rpdask.maps.encoder import Encoder
from rpdask.maps.strings import Strings
from rpdask.models.model import Model
from rpdask.models.schemas import columns_missing, of_unseen_values
from rpdask.native.jit import Matrix
from rpdask.readers.cells import PLAIN, TEXT, read_cells
from rpdask.readers.frames import Frame
from rpdask.readers.options import Options
from rpdask.readers.records import Record, as_column
from rpdask.readers.roles import Roles, assign_roles
from rpdask.readers.typed import as_numbers, as_text, is_text

_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64}


def assembler_for(model: Model, frame: Frame, run: Map) -> Assembler:
    """Only number columns that hold text take a pass, which settles how they are spelt."""
    plan = first_plan(frame, roles := _roles(model, frame))
    if spelt := {place: PLAIN for place in plan.numbers if place not in frame.numeric}:
        settled = settle(frame, roles._replace(trained=_strict(roles)), replace(plan, features=spelt), run)
        plan = replace(plan, features=plan.features | settled.plan.features)
    _warn_of_unseen_values(frame, roles, plan, run)
    return Assembler(plan, model.encoder)


def _warn_of_unseen_values(frame: Frame, roles: Roles, plan: Plan, run: Map) -> None:
    """Warn of the columns of which no value is a level. Only those whose head suggests it are read in full."""
    suspects = {place: column for place, column in roles.trained.items() if "levels" in column}
    for head_only, parts in (True, frame.parts[:1]), (False, frame.parts):
        if not suspects:
            return
        of_suspects = replace(plan, features=dict.fromkeys(suspects, TEXT), carried=[])
        surveyor = Surveyor(of_suspects, head_only, sampled_bytes=0)
        surveys = [found[0] for found in run(surveyor, [(None, part) for _, part in parts]) if isinstance(found, tuple)]
        survey = reduce(surveyor.joined, surveys, None)
        values = dict(zip(suspects, (own.texts.to_pylist() for own in survey.values), strict=True)) if survey else {}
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
