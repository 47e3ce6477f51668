"""Making the C library's allocator reuse freed blocks of rows.

Otherwise every block is mapped anew, page by page. That takes a third of the time of an ingest on Dask's workers,
which are started so that they hand all freed memory back at once, and a sixth of a pass in a new process.
"""

import ctypes
import math
import platform
from functools import cache
from mmap import PAGESIZE
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's
_LARGEST_REUSED, _KEPT_FREE = 32 * 2**20, 64 * 2**20  # what glibc comes to by itself
_LEAST_MEMORY = 10**9  # for each thread. With less, what is kept could make a worker pause.
_TIGHT_SHARE, _MILLISECONDS_BETWEEN_LOOKS = 0.5, 100  # Dask looks as often, and spills from 0.6 of the limit on


def reuse_freed_blocks(worker: Any) -> None:
    """On a worker's event loop. Freed blocks amid used ones stay too, so all are handed back while memory is tight."""
    from tornado.ioloop import PeriodicCallback

    limit = worker.memory_manager.memory_limit or math.inf
    is_roomy = limit / worker.state.nthreads >= _LEAST_MEMORY
    if platform.libc_ver()[0] != "glibc" or not is_roomy or __name__ in worker.periodic_callbacks:
        return
    library = ctypes.CDLL(None)
    library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
    library.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)

    def trim() -> None:
        if worker.monitor.get_process_memory() > _TIGHT_SHARE * limit:
            library.malloc_trim(0)

    worker.periodic_callbacks[__name__] = callback = PeriodicCallback(trim, _MILLISECONDS_BETWEEN_LOOKS)
    callback.start()


@cache
def expect_large_blocks(memory_of_a_thread: float) -> None:
    """In the user's process, whose settings stay: glibc reuses blocks up to the largest that it has seen freed."""
    if memory_of_a_thread >= _LEAST_MEMORY:
        bytes(_LARGEST_REUSED - 2 * PAGESIZE)  # mapped and freed, but never touched
