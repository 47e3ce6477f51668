"""Timing and reporting, the same for every benchmark."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

_ENOUGH_SECONDS = 4


def best_time(call: Callable[[], Any], repeats: int = 4) -> tuple[float, Any]:
    """The shortest of a few runs, and the result. A slow call is repeated less."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < _ENOUGH_SECONDS:
        result = None  # so that two large results are never alive together
        started = perf_counter()
        result = call()
        times.append(perf_counter() - started)
    return min(times), result


def report(name: str, seconds: float, ours: float | None = None, remark: str = "") -> None:
    ratio = f"{seconds / ours:6.1f} x ours" if ours else ""
    print(f"  {name:44}{seconds:8.2f} s {ratio:14} {remark}", flush=True)


def require(agrees: Any, what: str) -> None:
    if not agrees:
        raise SystemExit(f"The results disagree: {what}")
