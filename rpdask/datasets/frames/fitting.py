"""Fitting the encoder to a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rpdask.datasets.frames.assembly import Assembler, Batcher
from rpdask.datasets.frames.describing import describe, glossary
from rpdask.datasets.frames.settling import Settled, first_plan, settle
from rpdask.errors import InputError
from rpdask.maps.encoder import Encoder
from rpdask.models.naming import table_schema
from rpdask.models.schemas import Schema
from rpdask.readers.cells import NUMBERS, PLAIN
from rpdask.readers.frames import Frame, check_names
from rpdask.readers.options import Reading
from rpdask.readers.roles import Roles, assign_roles
from rpdask.readers.weight_cells import WeightCells
from rpdask.store.table import Batch, Table


class Encoding(NamedTuple):
    assembler: Assembler
    schema: Schema
    roles: Roles
    settled: Settled


def fit_encoding(frame: Frame, reading: Reading, scratch: Path | None = None) -> Encoding:
    check_names(names := frame.names)
    if not (roles := assign_roles(frame, reading.options, reading.trained)).features:
        raise InputError(f"No column is left as a feature. The columns are: {', '.join(names[:20])}.")
    settled = settle(frame, roles, first_plan(frame, roles), reading.map, scratch)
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
    schema = table_schema(list(columns.values()), described)
    return Encoding(Assembler(plan, encoder, dtype, unused), schema, roles, settled)


def frame_table(frame: Frame, reading: Reading, scratch: Path | None = None) -> Table:
    """Missing cells are NaN. With ``scratch``, the frame is parsed only once."""
    assembler, schema, roles, settled = fit_encoding(frame, reading, scratch)
    plan, survey = settled.plan, settled.survey

    def batches() -> Iterator[Batch]:
        sources = settled.spooled if scratch else [part for _, part in frame.parts]
        spellings = zip(map(plan.features.__getitem__, plan.numbers), survey.spelt, strict=True)
        known = {how for how, spelt in spellings if how != PLAIN or NUMBERS[1] not in spelt.fitting}
        read_weights = None if roles.weight is None else WeightCells(plan.names[roles.weight], known)
        for found in reading.map(Batcher(assembler, roles, survey.carried), [(source,) for source in sources]):
            for batch in found:
                yield batch._replace(weights=read_weights(batch.weights)) if read_weights else batch

    return Table(assembler.encoder.width, assembler.dtype, assembler.encoder.sparse, batches(), schema, settled.n_rows)
