"""Compile options, in one place.

Every compiled function is serial and releases the GIL; Dask's threads supply the parallelism.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias
from zlib import crc32

import numba
import numpy.typing as npt
from numba.extending import overload

from rpdask.native.cache import use_safe_files

Array: TypeAlias = npt.NDArray[Any]
# A C-ordered NumPy array or a SciPy CSR array. SciPy ships no types to say so.
Matrix: TypeAlias = Any

TINY = 1e-300  # stands in for zero where that would be divided by
FEW_ENTRIES = 2**15  # NumPy will do for these. A small job is then spared the 0.2 s of a first compiled call.

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning.
REORDERED_SUMS = {"reassoc", "contract"}
# For code that runs once a row and makes no array: counting references would take as long as its work.
_ROW_BY_ROW = {"fastmath": REORDERED_SUMS, "_nrt": False}


@cache
def _fingerprint(folder: Path) -> int:
    return crc32(b"".join(file.read_bytes() for file in sorted(folder.glob("*.py"))))


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        # The cache's files are named after this. So they follow any change to the function, or to code that it
        # inlines from its own folder or from this one.
        folders = {Path(__file__).parent, Path(function.__code__.co_filename).parent}
        function.__qualname__ += f"_{sum(map(_fingerprint, folders)):08x}"
        try:
            dispatcher = numba.njit(function, nogil=True, error_model="numpy", cache=True, **options)
        except RuntimeError:  # no folder is writable, as in a read-only install
            return numba.njit(function, nogil=True, error_model="numpy", **options)
        if not numba.config.DISABLE_JIT:
            use_safe_files(dispatcher)
        return dispatcher

    return decorate


compiled = _compiler()
compiled_sums = _compiler(fastmath=REORDERED_SUMS)
inlined = _compiler(forceinline=True)
row_by_row = _compiler(**_ROW_BY_ROW)


def by_type(function: Callable[..., Any]) -> Any:
    """In compiled code, call what was given to its ``register`` for the NamedTuple that comes first."""
    versions: dict[type, Callable[..., Any]] = {}

    @overload(function, strict=False, jit_options={"error_model": "numpy", "forceinline": True, **_ROW_BY_ROW})
    def _(*arguments: Any) -> Any:
        return versions.get(arguments[0].instance_class)

    function.register = versions.__setitem__  # type: ignore[attr-defined]
    return function
