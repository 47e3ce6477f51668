"""Timing a whole process."""

import json
import os
import subprocess
import sys
import tempfile
from time import perf_counter, sleep
from typing import Any, NamedTuple

import psutil

_SECONDS_BETWEEN_LOOKS = 0.02


class Run(NamedTuple):
    seconds: float
    facts: Any
    """The JSON that it printed last."""
    peak_bytes: int


def run_module(*words: Any, timeout: float | None = None) -> Run:
    """Run ``python -m`` with these words."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = perf_counter()
        process = psutil.Popen([sys.executable, "-m", *map(str, words)], stdout=output, stderr=errors)
        peak = 0
        while True:
            peak = max(peak, process.memory_info().rss)
            if os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
            if timeout and perf_counter() - started > timeout:
                process.kill()
                process.wait()
                raise subprocess.TimeoutExpired(process.args, timeout)
            sleep(_SECONDS_BETWEEN_LOOKS)
        seconds = perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status := process.wait():
            raise subprocess.SubprocessError(f"{words} ended with status {status}: {errors.read()}")
        printed = "\n" + output.read()
        return Run(seconds, json.loads(printed[printed.rindex("\n{") :]), peak)
