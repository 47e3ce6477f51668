"""The JSON record of a run, and what earlier records tell the next one."""

import json
import os
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from rpdask import __version__
from rpdask.cli.display import as_json
from rpdask.presenting import without_secrets
from rpdask.store.commit import new_file
from rpdask.store.fingerprints import remember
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
            draft.write_text(as_json(without_secrets(self.content | {"steps": self.steps})) + "\n")


def earlier_steps(folder: str) -> list[dict[str, Any]]:
    """Return the steps of all runs, the oldest first, and remember their files. A damaged record tells nothing."""
    steps = []
    for file in sorted(file for file in files_in(locate(folder)) if file.suffix == ".json"):
        try:
            record = json.loads(file.read_bytes())
            steps += [without_secrets(step) for step in record["steps"] if {"key", "outputs"} <= step.keys()]
            remember(record.get("marks", {}))
        except (ValueError, KeyError, TypeError, AttributeError):
            continue
    return steps
