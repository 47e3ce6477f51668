"""The JSON record of a run, and what earlier records tell the next one."""

import json
import os
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from rpdask import __version__
from rpdask.cli.display import as_json
from rpdask.store.atomic import new_file
from rpdask.store.locations import files_in, locate

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Record:
    """It is written again after every change, so a run that is killed leaves one too."""

    def __init__(self, folder: str, **facts: Any) -> None:
        self.path = locate(folder) / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{os.getpid()}.json"
        versions = {"rpdask": __version__, "python": platform.python_version()} | {
            own: version(own) for own in _LIBRARIES
        }
        self.content = {"status": "running", "started": now(), "host": platform.node(), "versions": versions, **facts}
        self.steps: list[dict[str, Any]] = []

    def write(self, **changes: Any) -> None:
        self.content |= changes
        with new_file(self.path, overwrite=True) as draft:
            draft.write_text(as_json(self.content | {"steps": self.steps}) + "\n")


def earlier_steps(folder: str) -> list[dict[str, Any]]:
    """Of all runs, the oldest first. A record that cannot be read tells nothing."""
    steps = []
    for file in sorted(own for own in files_in(locate(folder)) if own.suffix == ".json"):
        try:
            steps += [step for step in json.loads(file.read_bytes())["steps"] if {"key", "outputs"} <= step.keys()]
        except (ValueError, KeyError, TypeError, AttributeError):
            continue
    return steps
