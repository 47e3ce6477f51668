"""What the readers of plain matrices share."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Any

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, check_shape, float_type, rows_in
from rpdask.readers.options import MAX_DECOMPRESSED_BYTES
from rpdask.store.table import Batch, Table


def dense_blocks(array: Any, transpose: bool = False) -> Iterator[Array]:
    """The rows of anything that can be sliced, or its columns."""
    check_shape(array.shape)
    chunks, (n_rows, width) = (
        getattr(array, "chunksize", getattr(array, "chunks", None)) or (1, 1),
        array.shape[:: -1 if transpose else 1],
    )
    if prod(chunks) * array.dtype.itemsize > MAX_DECOMPRESSED_BYTES:
        raise InputError(f"One of its chunks takes more than {MAX_DECOMPRESSED_BYTES >> 30} GB. Write smaller ones.")
    height = max(rows_in(BLOCK_BYTES, 8 * width), min(chunks[transpose], rows_in(8 * BLOCK_BYTES, 8 * width)))
    return (
        array[:, start : start + height].T if transpose else array[start : start + height]
        for start in range(0, n_rows, height)
    )


def matrix_table(
    blocks: Iterable[Matrix],
    shape: tuple[int, ...],
    dtype: Any,
    sparse: bool,
    labels: Array | None = None,
    obs: Mapping[str, Array] = {},
    weights: Array | None = None,
    **schema: Any,
) -> Table:
    check_shape(shape)
    if labels is not None and labels.shape[:1] != shape[:1]:
        raise InputError(f"There are {shape[0]:,} rows but {labels.size:,} labels.")

    def batches() -> Iterator[Batch]:
        stop = 0
        for block in blocks:
            rows, stop = slice(stop, stop + block.shape[0]), stop + block.shape[0]
            own_labels, own_weights = (None if own is None else own[rows] for own in (labels, weights))
            yield Batch(block, own_labels, {name: values[rows] for name, values in obs.items()}, own_weights)

    return Table(shape[1], float_type(dtype), sparse, batches(), schema, {None: shape[0]})
