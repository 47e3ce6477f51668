"""Keeping mapped rows for an algorithm that reads them many times."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from rpdask.engine.blocks import Span
from rpdask.engine.columns import Chunked, InMemory
from rpdask.engine.outputs import mapped
from rpdask.engine.passes import returning_refusals, unless_refused
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.runtime.resources import scratch_folder, task_memory
from rpdask.runtime.scheduling import active_client, compute, new_name

_SMALL_SHARE, _LARGEST_SHARE = 0.04, 0.25


@contextmanager
def kept(data: Rows) -> Iterator[Rows]:
    """The same rows, cheap to read again.

    Rows that the maps made smaller go to disk unless they are few. Others are held in memory if they fit, and
    are otherwise mapped anew in every pass. Workers on other hosts move what they hold to disk by themselves.
    """
    client = active_client()
    if not (data.steps or (client and isinstance(data.features, InMemory))):
        yield data
        return
    share, smaller = data.n_rows * data.row_bytes / task_memory(), data.row_bytes < data.source_row_bytes
    one_host = not client or type(client.cluster).__name__ == "LocalCluster"
    if smaller and one_host and share > _SMALL_SHARE:
        with scratch_folder() as folder:
            yield _keep(data, folder)
    else:
        yield _keep(data, None) if smaller or share <= _LARGEST_SHARE else data


def _keep(data: Rows, folder: Path | None) -> Rows:
    shrinkage = max(1.0, data.source_row_bytes / data.row_bytes)
    source = replace(data, labels=None, largest_span=min(data.largest_span, int(BLOCK_BYTES * shrinkage)))
    (graph, nodes), prefix = source.tasks(), new_name("project")
    keys = [(prefix, i) for i in range(len(nodes))]
    verdicts = [(f"check-{prefix}", i) for i in range(len(nodes))]
    for key, verdict, node in zip(keys, verdicts, nodes, strict=True):
        graph[key] = Task(key, _mapped_or_saved, node, folder and folder / f"{key[1]}.npy")
        graph[verdict] = Task(verdict, _refusal, TaskRef(key))
    refusals, held = compute(graph, verdicts, hold=keys, name="project", parts=keys)
    for refusal in refusals:
        unless_refused(refusal)
    grid = [[Task(None, np.load, part) if folder else part] for part in held]
    column = Chunked([stop - start for start, stop in source.spans], grid, {})
    column.row_bytes = data.row_bytes
    return replace(
        data,
        features=column,
        source_width=data.n_features,
        source_sparse=data.sparse,
        steps=(),
        trusted=True,
        largest_span=BLOCK_BYTES,
    )


@returning_refusals
def _mapped_or_saved(span: Span, file: Path | None) -> Any:
    if file is None:
        return mapped(span)
    np.save(file, mapped(span))
    return file


def _refusal(result: Any) -> InputError | None:
    return result if isinstance(result, InputError) else None
