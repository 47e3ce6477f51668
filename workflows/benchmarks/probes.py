"""What a process has used, on Linux. Workers import this, so it loads no large library."""

import re
from pathlib import Path

import psutil


def bytes_read() -> int:
    """From any file, so spills count too."""
    return psutil.Process().io_counters().read_chars


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
