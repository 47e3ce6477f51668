"""Compile options, in one place.

Every compiled function is serial and releases the GIL; Dask's threads supply the parallelism.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
# A C-ordered NumPy array or a SciPy CSR array. SciPy ships no types to say so.
Matrix: TypeAlias = Any

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning.
REORDERED_SUMS = {"reassoc", "contract"}


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(function, nogil=True, error_model="numpy", cache=True, **options)
        except RuntimeError:  # no folder is writable, as in a read-only install
            return numba.njit(function, nogil=True, error_model="numpy", **options)

    return decorate


compiled = _compiler()
compiled_sums = _compiler(fastmath=REORDERED_SUMS)
inlined = _compiler(forceinline=True)
