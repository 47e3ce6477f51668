"""Making the C library's allocator reuse freed blocks of rows.

Otherwise every block is mapped anew, page by page. That takes a third of the time of an ingest on Dask's workers,
which are started so that they hand all freed memory back at once, and a sixth of a pass in a new process.
"""

import ctypes
import platform
from functools import cache
from mmap import PAGESIZE

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's
_LARGEST_REUSED, _KEPT_FREE = 32 * 2**20, 64 * 2**20  # what glibc comes to by itself
_LEAST_MEMORY = 10**9  # for each thread. With less, what is kept could make a worker pause.


def reuse_freed_blocks(memory_of_a_thread: float) -> None:
    """On a worker."""
    if platform.libc_ver()[0] == "glibc" and memory_of_a_thread >= _LEAST_MEMORY:
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        library.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)


@cache
def expect_large_blocks(memory_of_a_thread: float) -> None:
    """In the user's process, whose settings stay: glibc reuses blocks up to the largest that it has seen freed."""
    if memory_of_a_thread >= _LEAST_MEMORY:
        bytes(_LARGEST_REUSED - 2 * PAGESIZE)  # mapped and freed, but never touched
