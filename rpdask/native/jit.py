"""The decorators that compile with numba, and a cache of compiled code that no race or power cut can spoil.

Every compiled function is serial and releases the GIL; Dask's threads supply the parallelism.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeAlias
from uuid import uuid4
from zlib import crc32

import numba
import numpy as np
import numpy.typing as npt
from numba.core.serialize import dumps
from numba.extending import overload

Array: TypeAlias = npt.NDArray[Any]
Matrix: TypeAlias = Any  # a C-ordered NumPy array or a SciPy CSR array; SciPy ships no types to say so

TINY = 1e-300  # stands in for a zero divisor
FEW_ENTRIES = 2**15  # NumPy will do for these, which spares a small job the 0.2 s of a first compiled call
REORDERED_SUMS = {"reassoc", "contract"}  # so that sums vectorise. NaN and infinity keep their meaning.
# For code that runs once a row and makes no array: counting references would take as long as its work.
_ROW_BY_ROW = {"fastmath": REORDERED_SUMS, "_nrt": False}
_CHECKSUM_BYTES = 16


def _checksum(content: bytes) -> bytes:
    return blake2b(content, digest_size=_CHECKSUM_BYTES).digest()


class _CacheFiles:
    """A replacement for numba's ``IndexDataCacheFile``.

    numba numbers a function's compiled versions in an index that it writes without a lock, so two processes can leave
    one's index with the other's code. It also trusts whatever it finds. Here each version has a file that is named
    after its key, and holds the key and a checksum. Any fault is a cache miss, so the code is compiled and saved again.
    """

    def __init__(self, folder: str, stem: str) -> None:
        self.folder = Path(folder)
        self.stem = stem

    def _file_for(self, key: object) -> Path:
        return self.folder / f"{self.stem}.{_checksum(repr((numba.__version__, key)).encode()).hex()}.nbc"

    def load(self, key: object) -> Any:
        with suppress(OSError):
            stored = self._file_for(key).read_bytes()
            content = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(content):
                stored_key, code = pickle.loads(content)  # as numba does: whoever can write here can change the package
                return code if stored_key == key else None
        return None

    def save(self, key: object, code: Any) -> None:
        content = dumps((key, code))
        temporary = self.folder / f".{uuid4().hex}"
        try:
            with suppress(OSError):  # a full disk only costs the next process some time
                temporary.write_bytes(_checksum(content) + content)
                temporary.replace(self._file_for(key))
        finally:
            with suppress(OSError):
                temporary.unlink(missing_ok=True)

    def flush(self) -> None:
        for file in self.folder.glob(f"{self.stem}.*.nbc"):
            file.unlink(missing_ok=True)


@cache
def _fingerprint(folder: Path) -> int:
    return crc32(b"".join(file.read_bytes() for file in sorted(folder.glob("*.py"))))


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        # The cache's files are named after `__qualname__`, so any change to the function invalidates them, as does
        # one to code that it inlines from its folder or from this one.
        folders = {Path(__file__).parent, Path(function.__code__.co_filename).parent}
        function.__qualname__ += f"_{sum(map(_fingerprint, folders)):08x}"
        try:
            dispatcher = numba.njit(function, nogil=True, error_model="numpy", cache=True, **options)
        except RuntimeError:  # no folder is writable, as in a read-only install
            return numba.njit(function, nogil=True, error_model="numpy", **options)
        if not numba.config.DISABLE_JIT:
            code_cache = dispatcher._cache  # noqa: SLF001
            code_cache._cache_file = _CacheFiles(code_cache.cache_path, code_cache._impl.filename_base)  # noqa: SLF001
        return dispatcher

    return decorate


compiled = _compiler()
compiled_sums = _compiler(fastmath=REORDERED_SUMS)
inlined = _compiler(forceinline=True)
row_by_row = _compiler(**_ROW_BY_ROW)
inlined_row_by_row = _compiler(forceinline=True, **_ROW_BY_ROW)


def by_type(function: Callable[..., Any]) -> Any:
    """Make `functools.singledispatch` for compiled code: ``register`` gives a version for each type.

    That is a NamedTuple's class, or `np.ndarray`, or `tuple`.
    """
    versions: dict[type, Callable[..., Any]] = {}

    @overload(function, strict=False, jit_options={"error_model": "numpy", "forceinline": True, **_ROW_BY_ROW})
    def _(*arguments: Any) -> Any:
        first = arguments[0]
        is_array = isinstance(first, numba.types.Array)
        return versions.get(np.ndarray if is_array else getattr(first, "instance_class", tuple))

    function.register = versions.__setitem__  # type: ignore[attr-defined]
    return function
