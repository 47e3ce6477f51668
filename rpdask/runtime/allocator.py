"""The C library's allocator on a worker.

Dask starts workers so that they hand all freed memory back to the system at once. Every block of rows is then mapped
anew, page by page, which takes a third of the time of an ingest.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's
_LARGEST_REUSED, _KEPT_FREE = 32 * 2**20, 64 * 2**20  # what glibc comes to by itself
_LEAST_MEMORY = 10**9  # for each thread. With less, what is kept could make the worker pause.


def reuse_freed_blocks(memory_of_a_thread: float) -> None:
    if platform.libc_ver()[0] == "glibc" and memory_of_a_thread >= _LEAST_MEMORY:
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        library.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)
