"""The files of numba's cache, in a form that no race and no power cut can spoil for good.

numba numbers a function's compiled versions in an index that it writes without a lock, so two processes can leave one's
index with the other's code. It also trusts whatever it finds. Here each version has a file that is named after its key,
and that holds the key and a checksum. Any fault makes a miss, so the code is compiled and written again.
"""

import pickle
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core.serialize import dumps

_CHECKSUM_BYTES = 16


def _checksum(content: bytes) -> bytes:
    return blake2b(content, digest_size=_CHECKSUM_BYTES).digest()


class CacheFiles:
    """It has the interface of numba's ``IndexDataCacheFile``."""

    def __init__(self, folder: str, stem: str) -> None:
        self.folder = Path(folder)
        self.stem = stem

    def _file_for(self, key: Any) -> Path:
        return self.folder / f"{self.stem}.{_checksum(repr((numba.__version__, key)).encode()).hex()}.nbc"

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._file_for(key).read_bytes()
            content = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(content):
                stored_key, code = pickle.loads(content)  # as numba does: whoever can write here can change the package
                return code if stored_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        content = dumps((key, code))
        draft = self.folder / f".{uuid4().hex}"
        try:
            with suppress(OSError):  # a full disk only costs the next process some time
                draft.write_bytes(_checksum(content) + content)
                draft.replace(self._file_for(key))
        finally:
            with suppress(OSError):
                draft.unlink(missing_ok=True)

    def flush(self) -> None:
        for file in self.folder.glob(f"{self.stem}.*.nbc"):
            file.unlink(missing_ok=True)


def use_safe_files(dispatcher: Any) -> None:
    """Make a function that numba caches keep its code in `CacheFiles`."""
    cache = dispatcher._cache  # noqa: SLF001
    cache._cache_file = CacheFiles(cache.cache_path, cache._impl.filename_base)  # noqa: SLF001
