"""Tables that a program passes. A Dask frame is read on the workers, and any other on this process's threads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from rpdask.datasets.inputs import block_keys, is_dask
from rpdask.datasets.stores import filling
from rpdask.encoding.schema import Schema
from rpdask.engine.columns import SPLITS_OF_A_CHUNK, Chunked, Column, InMemory
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.ingestion.encode import (
    Assembler,
    assembler_for,
    fit_encoding,
    frame_table,
    plain_records,
    warn_of_unseen_records,
)
from rpdask.ingestion.formats import FRAME_OPTIONS
from rpdask.ingestion.infer import Map
from rpdask.models.model import Model
from rpdask.native.jit import Array
from rpdask.native.matrices import stack_rows, stack_vectors
from rpdask.readers.options import Options, Reading
from rpdask.readers.tables.arrow import PandasRows, frame_of, index_levels, pandas_frame
from rpdask.readers.tables.cells import simplified
from rpdask.readers.tables.frames import ColumnRequest, Frame
from rpdask.runtime import progress
from rpdask.runtime.graph import Graph, TaskGraph, call, literal, map_in_order, result_of
from rpdask.runtime.resources import local_threads, map_here
from rpdask.runtime.spill import spooled
from rpdask.store.reader import Gaps
from rpdask.store.table import Table

_FEW_RECORDS = 64  # from here on, Arrow is the faster


def _run_here(function: Callable[..., Any], jobs: Iterable[Sequence[Any]]) -> Iterator[Any]:
    jobs = iter(jobs)
    while window := list(islice(jobs, 2 * local_threads())):
        yield from map_here(lambda job: function(*job), window)


def _opened(X: Any) -> tuple[Frame, Map]:
    """A Dask frame comes as an array of its partitions."""
    if not is_dask(X):
        return frame_of(X), _run_here
    levels = list(index_levels(X._meta).values())
    keys = [key for key, height in zip(block_keys(X), X.chunks[0], strict=True) if height]
    parts: list[tuple[Any, Any]] = [(None, call(PandasRows, result_of(key), levels)) for key in keys]
    return pandas_frame(X._meta)._replace(parts=parts), partial(map_in_order, graph=dict(X.__dask_graph__()))


def _reading(options: Options, trained: Schema, run: Map, graph: Graph | None = None) -> Reading:
    return Reading(options, trained, partial(spooled, graph=graph), run, progress.note)


def table_of(X: Any, options: Options, trained: Schema) -> Table:
    options.check_used(FRAME_OPTIONS, "A table")
    frame, run = _opened(X)
    return frame_table(frame, _reading(options, trained, run, dict(X.__dask_graph__()) if is_dask(X) else None))


def columns_of(X: Any, places: list[int]) -> list[Array]:
    """Of a table in memory, as they are."""
    request = ColumnRequest(places, [False] * len(places), False)
    batches = [own for _, part in frame_of(X).parts for own in part.batches(request)] if places else []
    return [
        stack_vectors([simplified(own).to_numpy(zero_copy_only=False) for own in parts])
        for parts in zip(*batches, strict=True)
    ]


def rows_of_table(X: Any, model: Model | None) -> Rows:
    """As the model's encoder gives them, or else one that is fitted to X."""
    records = [X] if isinstance(X, Mapping) else X if isinstance(X, list | tuple) else []
    if model and 0 < len(records) <= _FEW_RECORDS and (rows := plain_records(model.encoder, records)) is not None:
        warn_of_unseen_records(model.encoder, records)
        return Rows(InMemory(rows), model.n_features, rows.dtype, model.encoder.sparse, schema=model.schema)
    frame, run = _opened(X)
    if not frame.parts:
        raise InputError("There are no rows.")
    if model:
        assembler, schema, gaps = assembler_for(model, frame, run), model.schema, list[int]()
    else:
        assembler, schema, _, _, gaps = fit_encoding(frame, _reading(Options(), {}, run))
    features: Column
    if is_dask(X):
        dtype = assembler.dtype or np.result_type(np.float32, *_number_types(X._meta, assembler))
        features = _lazily(assembler._replace(dtype=dtype), X, frame, gaps)
    else:
        features = InMemory(stack_rows(map_here(partial(assembler.rows, gaps=gaps), [part for _, part in frame.parts])))
        dtype = features.values.dtype
    width = assembler.encoder.width
    steps = filling(Gaps(gaps, []), schema, width)  # as a step, so that a fit to some of the rows can use their means
    return Rows(features, width, dtype, assembler.encoder.sparse, steps=steps, trusted=bool(gaps), schema=schema)


def _number_types(frame: Any, assembler: Assembler) -> list[Any]:
    types = (frame.dtypes.iloc[place] if place < frame.shape[1] else None for place in assembler.plan.numbers)
    return [own if isinstance(own, np.dtype) and own.kind in "biuf" else np.float64 for own in types]


def _lazily(assembler: Assembler, X: Any, frame: Frame, gaps: list[int]) -> Column:
    tasks = TaskGraph("encode", X.__dask_graph__())
    shared = tasks.share(assembler)
    grid = [[node] for node in tasks.map(Assembler.rows, [(shared, part, literal(gaps)) for _, part in frame.parts])]
    splits = 1 if assembler.encoder.sparse else SPLITS_OF_A_CHUNK
    return Chunked([height for height in X.chunks[0] if height], grid, tasks.graph, splits=splits)
