"""Tables that a program passes. A Dask frame is read on the workers, and any other on this process's threads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from rpdask.datasets.inputs import block_keys, is_dask
from rpdask.datasets.stores import imputing_steps
from rpdask.engine.rows import Rows
from rpdask.engine.sources import SPLITS_OF_A_CHUNK, Chunked, InMemory, RowSource
from rpdask.errors import InputError
from rpdask.ingestion.encode import FrameEncoder, fit_encoding, frame_encoder_for, frame_table, plain_records
from rpdask.ingestion.formats import FRAME_OPTIONS
from rpdask.ingestion.infer import Map
from rpdask.models.model import Model
from rpdask.native.jit import Array
from rpdask.native.matrices import stack_rows, stack_vectors
from rpdask.readers.options import Options, Reading
from rpdask.readers.tables.cells import simplified
from rpdask.readers.tables.dataframes import PandasRows, frame_of, index_levels, pandas_frame
from rpdask.readers.tables.frames import ColumnRequest, Frame
from rpdask.runtime import progress
from rpdask.runtime.graph import Graph, TaskGraph, call, literal, map_in_order, result_of
from rpdask.runtime.resources import local_threads, map_here
from rpdask.runtime.spill import map_spilling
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


def _reading(options: Options, run: Map, graph: Graph | None = None) -> Reading:
    return Reading(options, partial(map_spilling, graph=graph), run, progress.note)


def table_of(X: Any, options: Options) -> Table:
    options.check_used(FRAME_OPTIONS, "A table")
    frame, run = _opened(X)
    return frame_table(frame, _reading(options, run, dict(X.__dask_graph__()) if is_dask(X) else None))


def columns_of(X: Any, indices: list[int]) -> list[Array]:
    """Return these columns of a table in memory, as they are."""
    request = ColumnRequest(indices, [False] * len(indices), False)
    batches = [batch for _, part in frame_of(X).parts for batch in part.batches(request)] if indices else []
    return [
        stack_vectors([simplified(batch).to_numpy(zero_copy_only=False) for batch in parts])
        for parts in zip(*batches, strict=True)
    ]


def rows_of_table(X: Any, model: Model | None, options: Options) -> Rows:
    """Encode a table with the model's encoder, or else with one that is fitted to it by these ``options``."""
    records = [X] if isinstance(X, Mapping) else X if isinstance(X, list | tuple) else []
    if model and 0 < len(records) <= _FEW_RECORDS:
        rows = plain_records(model.encoder, records)
        if rows is not None:
            return Rows(InMemory(rows), model.n_features, rows.dtype, model.encoder.sparse, schema=model.schema)
    frame, run = _opened(X)
    if not frame.parts:
        raise InputError("There are no rows.")
    if model:
        frame_encoder = frame_encoder_for(model, frame, run)
        schema = model.schema
        gaps = list[int]()
    else:
        frame_encoder, schema, _, _, gaps = fit_encoding(frame, _reading(options, run))
    features: RowSource
    if is_dask(X):
        dtype = frame_encoder.dtype or np.result_type(np.float32, *_number_types(X._meta, frame_encoder))
        features = _lazily(frame_encoder._replace(dtype=dtype), X, frame, gaps)
    else:
        features = InMemory(
            stack_rows(map_here(partial(frame_encoder.rows, gaps=gaps), [part for _, part in frame.parts]))
        )
        dtype = features.values.dtype
    width = frame_encoder.encoder.width
    # As a step, so that a fit to some of the rows can use their means.
    steps = imputing_steps(Gaps(gaps, []), schema, width)
    return Rows(features, width, dtype, frame_encoder.encoder.sparse, steps=steps, trusted=bool(gaps), schema=schema)


def _number_types(frame: Any, frame_encoder: FrameEncoder) -> list[Any]:
    types = (frame.dtypes.iloc[index] if index < frame.shape[1] else None for index in frame_encoder.plan.numbers)
    return [dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else np.float64 for dtype in types]


def _lazily(frame_encoder: FrameEncoder, X: Any, frame: Frame, gaps: list[int]) -> RowSource:
    tasks = TaskGraph("encode", X.__dask_graph__())
    shared = tasks.share(frame_encoder)
    grid = [[node] for node in tasks.map(FrameEncoder.rows, [(shared, part, literal(gaps)) for _, part in frame.parts])]
    splits = 1 if frame_encoder.encoder.sparse else SPLITS_OF_A_CHUNK
    return Chunked([height for height in X.chunks[0] if height], grid, tasks.graph, splits=splits)
