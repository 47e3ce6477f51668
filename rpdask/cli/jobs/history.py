"""The JSON record of a run, and what those of earlier runs prove about the outputs that exist now."""

import json
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import takewhile
from typing import Any

from rpdask import __version__
from rpdask.cli.display import as_json
from rpdask.errors import InputError
from rpdask.ingestion.sources import Stamper, archive_stamp
from rpdask.presenting import redacted, without_secrets
from rpdask.store.commit import new_file
from rpdask.store.manifest import open_archive
from rpdask.store.ownership import is_ours
from rpdask.store.paths import Remote, digest, files_in, locate, matches
from rpdask.store.provenance import remember
from rpdask.store.reader import lineage_of

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class RunRecord:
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


Entry = dict[str, Any]
"""A step of a run. Its paths are as the record has them, without the secrets of URLs."""


def _is_append(entry: Entry) -> bool:
    return bool(entry.get("settings", {}).get("append"))


def stamp_in_release_2(path: str) -> str:
    """Return the stamp that the records of release 0.2 have for plain files. It stood on their sizes and times."""
    files = [file for place in matches(path) for file in files_in(place)]
    return digest(
        [
            (file.url, file.call("ukey"))
            if isinstance(file, Remote)
            else (str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns)
            for file in files
        ]
    )


@dataclass
class History:
    entries: list[Entry]
    """The steps of all runs, the oldest first."""
    stamper: Stamper

    def stamp_of_output(self, output: str) -> str | None:
        try:
            return self.stamper(output, with_keys=False) if locate(output).exists() else None
        except InputError:
            return None

    def wrote(self, output: str, at: str | None = None) -> bool:
        """Return whether what lies at the output's place, or ``at`` another, is as a run wrote it."""
        recorded = {entry["outputs"].get(redacted(output)) for entry in self.entries} - {None}
        if not (recorded and locate(at or output).exists()):
            return False
        return self.stamp_of_output(at or output) in recorded or stamp_in_release_2(at or output) in recorded

    def done(self, key: str, stamps: dict[str, str | None]) -> Entry | None:
        """Return the last step with this key that left outputs with these stamps."""
        for number, entry in reversed(list(enumerate(self.entries))):
            alike = entry["key"] == key and entry.get("status") in ("done", "skipped")
            if alike and all(self._holds(number, redacted(output), stamp) for output, stamp in stamps.items()):
                return entry
        return None

    def appended(self, step: Entry, store: str) -> Entry | None:
        """Return an append like ``step`` whose rows the store holds, even of another release or of a killed run."""
        current = self.stamp_of_output(store)
        if not (current and is_ours(store)):
            return None
        ancestors = {archive_stamp("store", checksum) for checksum, _ in lineage_of(open_archive(store))}
        for number, entry in reversed(list(enumerate(self.entries))):
            alike = all(entry.get(part) == step[part] for part in ("command", "settings", "inputs"))
            stamp = entry["outputs"].get(redacted(store))
            if alike and stamp and (stamp in ancestors or self._holds(number, redacted(store), current)):
                return entry
        return None

    def _writes(self, output: str, first: int = 0) -> list[Entry]:
        entries = self.entries[first:]
        return [entry for entry in entries if entry["outputs"].get(output) and entry.get("status") != "skipped"]

    def _holds(self, number: int, output: str, current: str | None) -> bool:
        """Return whether the output is as this entry left it, but for what later steps appended."""
        # An append that began from a version before this entry's, as when this one was killed, does not vouch for it.
        before = {entry.get("appended_to") for entry in self.entries[: number + 1]}
        before -= {None, self.entries[number]["outputs"][output]}
        later = self._writes(output, number + 1)
        appends = takewhile(lambda entry: _is_append(entry) and entry.get("appended_to") not in before, later)
        return bool(current) and current in [entry["outputs"][output] for entry in (self.entries[number], *appends)]

    def appended_to(self, store: str) -> Iterator[tuple[str, str]]:
        """Yield the sources that were appended since it was last written anew, with their stamps at the time."""
        for entry in takewhile(_is_append, reversed(self._writes(redacted(store)))):
            yield from ((source, entry["inputs"][source]) for source in entry["settings"]["sources"])
