"""Compile options, in one place.

Every compiled function is serial and releases the GIL; Dask's threads supply the parallelism.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias
from zlib import crc32

import numba
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
# A C-ordered NumPy array or a SciPy CSR array. SciPy ships no types to say so.
Matrix: TypeAlias = Any

TINY = 1e-300  # stands in for zero where that would be divided by

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning.
REORDERED_SUMS = {"reassoc", "contract"}


# numba notices a change to a function's own file, but not to this folder's, whose code it inlines.
_SOURCES = f"{crc32(b''.join(file.read_bytes() for file in sorted(Path(__file__).parent.glob('*.py')))):08x}"


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_SOURCES}"  # numba names its cache after this
        try:
            return numba.njit(function, nogil=True, error_model="numpy", cache=True, **options)
        except RuntimeError:  # no folder is writable, as in a read-only install
            return numba.njit(function, nogil=True, error_model="numpy", **options)

    return decorate


compiled = _compiler()
compiled_sums = _compiler(fastmath=REORDERED_SUMS)
inlined = _compiler(forceinline=True)
