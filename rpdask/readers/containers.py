"""Opening HDF5 files and zarr folders, on a disk or at a URL."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rpdask.errors import InputError, extra, is_failed_transfer
from rpdask.native.jit import Array
from rpdask.store.listed import Source


@contextmanager
def opened_hdf5(path: Source) -> Iterator[Any]:
    with ExitStack() as stack:
        try:
            source = path if isinstance(path, Path) else stack.enter_context(path.open("rb"))
            yield stack.enter_context(extra("h5py", "anndata").File(source, "r"))
        except (OSError, KeyError) as error:
            if is_failed_transfer(error):
                raise
            raise InputError(f"It is cut off, damaged or not AnnData ({error}).") from error


@dataclass(frozen=True)
class Hdf5Array:
    """Its file is opened anew for each slice, so it can go to any task."""

    path: Source
    name: str
    shape: tuple[int, ...]
    dtype: Any
    chunks: tuple[int, ...] | None

    @classmethod
    def of(cls, path: Source, array: Any) -> "Hdf5Array":
        return cls(path, array.name, array.shape, array.dtype, array.chunks)

    def __getitem__(self, key: Any) -> Array:
        with opened_hdf5(self.path) as file:
            return file[self.name][key]
