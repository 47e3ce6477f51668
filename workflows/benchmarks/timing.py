"""Timing and reporting, the same for every benchmark."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numba.core.event import install_recorder

_ENOUGH_SECONDS, _TOO_SLOW_TO_REPEAT = 3, 12


class Outcome(NamedTuple):
    work: str
    speedup: float
    goal: float


OUTCOMES: list[Outcome] = []


def best_time(call: Callable[[], Any], repeats: int = 5) -> tuple[float, Any]:
    """The shortest of a few runs, and the result. A slow call is repeated less. A run that compiled does not count."""
    times: list[float] = []
    while len(times) < repeats and sum(times[1:]) < _ENOUGH_SECONDS and sum(times) < _TOO_SLOW_TO_REPEAT:
        result = None  # so that two large results are never alive together
        with install_recorder("numba:compile") as compilations:
            started = perf_counter()
            result = call()
            seconds = perf_counter() - started
        times += [] if compilations.buffer else [seconds]
    return min(times), result


def report(name: str, seconds: float, ours: float | None = None, remark: str = "") -> None:
    ratio = f"{seconds / ours:6.2f} x ours" if ours else ""
    print(f"  {name:52}{seconds:10.4g} s {ratio:14} {remark}", flush=True)


def judge(work: str, ours: float, theirs: float, goal: float) -> None:
    """A goal below 1 allows rpdask to be that much slower, as against a physical limit."""
    OUTCOMES.append(outcome := Outcome(work, theirs / ours, goal))
    print(
        f"  => {work}: {outcome.speedup:.3g}, goal {goal:.3g}: {'met' if outcome.speedup >= goal else 'MISSED'}",
        flush=True,
    )


def require(agrees: Any, what: str) -> None:
    if not agrees:
        raise SystemExit(f"The results disagree: {what}")


@cache
def _rates() -> tuple[float, float]:
    """Bytes read and float32 operations a second, on all cores."""
    X, square = np.ones((32_768, 4096), np.float32), np.ones((3000, 3000), np.float32)
    return X.nbytes / best_time(lambda: X @ X[0])[0], 2 * 3000**3 / best_time(lambda: square @ square.copy())[0]


def memory_limit(n_bytes: float, ours: float, what: str = "reading the input once") -> float:
    report(f"limit: {what}", seconds := n_bytes / _rates()[0], ours, f"{_rates()[0] / 1e9:.0f} GB/s")
    return seconds


def product_limit(operations: float, ours: float, what: str) -> None:
    report(f"limit: {what}", operations / _rates()[1], ours, f"{_rates()[1] / 1e9:.0f} GFLOP/s")


def evict(folder: Path) -> None:
    """From the system's file cache (Linux), so that the next read comes from the disk."""
    os.sync()
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
