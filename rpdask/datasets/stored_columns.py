"""The columns of a store, as the engine reads them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dask.task_spec import Task

from rpdask.engine.columns import Column
from rpdask.native.jit import Array, Matrix
from rpdask.store.reading import Store


class _Unread(NamedTuple):
    """Stored features, which a task reads one block at a time."""

    store: Store
    start: int
    stop: int

    def blocks(self) -> Iterator[Matrix]:
        return self.store.blocks(self.start, self.stop)

    def pick(self, rows: Array) -> Iterator[Matrix]:
        return self.store.pick(self.start + rows)


class StoredFeatures(Column):
    store: Store

    def __init__(self, store: Store) -> None:
        self.store, self.n_rows, self.row_bytes = store, store.archive.manifest["shape"][0], store.row_bytes

    def part(self, start: int, stop: int) -> Any:
        return Task(None, _Unread, self.store, start, stop)


class StoredVector(Column):
    store: Store

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name, self.n_rows = store, name, store.archive.manifest["shape"][0]
        self.dtype = object if (dtype := store.archive.layout(name)["dtype"]) == "str" else dtype

    def part(self, start: int, stop: int) -> Any:
        return Task(None, self.store.read, self.name, start, stop)
