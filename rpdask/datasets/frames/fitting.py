"""Fitting the encoder to a table."""

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from rpdask.datasets.frames.assembly import Assembler
from rpdask.datasets.frames.describing import describe, glossary
from rpdask.datasets.frames.settling import Settled, first_plan, settle
from rpdask.datasets.frames.spooling import Unspooler
from rpdask.errors import InputError
from rpdask.maps.encoder import Encoder
from rpdask.models.naming import table_schema
from rpdask.models.schemas import Schema
from rpdask.presenting import readable
from rpdask.readers.cells import NUMBERS, PLAIN
from rpdask.readers.frames import Frame, check_names
from rpdask.readers.options import Reading, Spooler
from rpdask.readers.roles import Roles, assign_roles
from rpdask.readers.weight_cells import WeightCells
from rpdask.store.table import Piece, Table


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
    plan, survey = settled.plan, settled.survey
    dtype = np.dtype(np.float32 if survey.narrow and (frame.typed or encoder.words) else np.float64)
    firsts = np.cumsum([0, *np.maximum(survey.widths, 1)]).tolist()
    unused = tuple(first for place, first in zip(plan.numbers, firsts, strict=False) if place not in columns)
    described = {"headless": frame.headless, **roles._replace(features=list(columns)).remembered(names)}
    described |= {"class_names": plan.class_names[roles.label]} if roles.label in plan.class_names else {}
    described |= {} if reading.trained.get("predicting") else glossary(settled, columns)
    described["counted_rows"] = survey.n_rows
    n_present = dict(zip(plan.numbers, survey.n_present, strict=True))
    gaps = [
        column["first"] for place, column in columns.items() if "fill" in column and n_present[place] < survey.n_rows
    ]
    schema = table_schema(list(columns.values()), described)
    return Encoding(Assembler(plan, encoder, dtype, unused, tuple(settled.ids)), schema, roles, settled, gaps)


def frame_table(frame: Frame, reading: Reading) -> Table:
    """The frame is parsed only once."""
    assembler, schema, roles, settled, gaps = fit_encoding(frame, reading, reading.spool)
    plan, survey, encoder = settled.plan, settled.survey, assembler.encoder
    spellings = zip(map(plan.features.__getitem__, plan.numbers), survey.spelt, strict=True)
    known = {how for how, spelt in spellings if how != PLAIN or NUMBERS[1] not in spelt.fitting}
    weights = None if roles.weight is None else WeightCells.of(plan.names[roles.weight], survey.weights, known)
    unspool = Unspooler(assembler, roles, survey.carried, weights, reading.tagged)
    starts = accumulate((n_rows for n_rows, _ in settled.spooled), initial=0)
    pieces = [
        Piece(n_rows, partial(unspool, start), *place)
        for (n_rows, place), start in zip(settled.spooled, starts, strict=False)
    ]
    narrow = encoder.numbers and not encoder.sparse and (survey.came_as.kind == "f" or not gaps)
    dtype = survey.came_as if narrow and assembler.dtype == np.float32 else assembler.dtype
    return Table(encoder.width, dtype, encoder.sparse, pieces, unspool.vectors(), schema, settled.n_rows, gaps)
