"""The columns of a store, as the engine reads them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.columns import Column
from rpdask.native.jit import Array, Matrix
from rpdask.runtime.graphs import call
from rpdask.store.reading import Store


class _Unread(NamedTuple):
    """Stored features, which a task reads one block at a time."""

    store: Store
    start: int
    stop: int
    small: bool

    def blocks(self) -> Iterator[Matrix]:
        return self.store.blocks(self.start, self.stop, self.small)

    def pick(self, rows: Array) -> Iterator[Matrix]:
        return self.store.pick(self.start + rows)


class StoredFeatures(Column):
    def __init__(self, store: Store, small: bool = False) -> None:
        self.store, self.folder, self.small = store, store.folder, small
        self.n_rows, self.row_bytes = store.shape[0], store.row_bytes

    def part(self, start: int, stop: int) -> Any:
        return call(_Unread, self.store, start, stop, self.small)

    def in_small_blocks(self) -> Column:
        return StoredFeatures(self.store, small=True)


class StoredVector(Column):
    def __init__(self, store: Store, name: str, dtype: np.dtype[Any]) -> None:
        self.store, self.name, self.n_rows = store, name, store.shape[0]
        self.dtype = object if dtype.kind == "O" else dtype

    def part(self, start: int, stop: int) -> Any:
        return call(self.store.read, self.name, start, stop, self.dtype)
