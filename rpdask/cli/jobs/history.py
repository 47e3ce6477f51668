"""The JSON record of a run, and what those of earlier runs prove about the outputs that exist now.

A record has an entry for each step: its settings, the stamps of its inputs and outputs, and a key that hashes all but
the outputs. A stamp is a hash of the content, so an output whose stamp is in a record is as the job wrote it.
"""

import json
import os
import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from typing import Any

from rpdask import __version__
from rpdask.cli.display import as_json
from rpdask.errors import InputError
from rpdask.ingestion.sources import Stamper, archive_stamp
from rpdask.presenting import redacted, without_secrets
from rpdask.store.commit import new_file
from rpdask.store.manifest import open_archive
from rpdask.store.ownership import is_ours
from rpdask.store.paths import Location, digest, files_in, locate, matches
from rpdask.store.provenance import remember
from rpdask.store.reader import lineage_of

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy")

Entry = dict[str, Any]
"""A step of a run. Its paths are as the record has them, without the secrets of URLs."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class RunRecord:
    """The record of this run. It is written again after every change, so a run that is killed leaves one too."""

    def __init__(self, folder: str, **facts: Any) -> None:
        self.path = locate(folder) / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{os.getpid()}.json"
        versions = {"rpdask": __version__, "python": platform.python_version()}
        versions |= {library: version(library) for library in _LIBRARIES}
        self.content = {"status": "running", "started": now(), "host": platform.node(), "versions": versions, **facts}
        self.steps: list[Entry] = []

    def write(self, **changes: Any) -> None:
        self.content |= changes
        with new_file(self.path, overwrite=True) as staging:
            staging.write_text(as_json(without_secrets(self.content | {"steps": self.steps})) + "\n")


class History:
    """The steps of all runs that have a record in a folder, the oldest first."""

    def __init__(self, folder: str, stamper: Stamper) -> None:
        self.stamper = stamper
        self.entries: list[Entry] = []
        for file in sorted(file for file in files_in(locate(folder)) if file.suffix == ".json"):
            try:
                record = json.loads(file.read_bytes())
                self.entries += [without_secrets(step) for step in record["steps"] if {"key", "outputs"} <= step.keys()]
                remember(record.get("marks", {}))  # so that files which have not changed are not hashed again
            except (ValueError, KeyError, TypeError, AttributeError):
                continue  # a damaged record tells nothing

    def stamp_of_output(self, output: str) -> str | None:
        try:
            return self.stamper(output, with_keys=False) if locate(output).exists() else None
        except InputError:
            return None

    def wrote(self, output: str, at: str | None = None) -> bool:
        """Return whether what lies at the output's path, or ``at`` another, is as a run wrote that output."""
        path = at or output
        recorded = {entry["outputs"].get(redacted(output)) for entry in self.entries} - {None}
        if not (recorded and locate(path).exists()):
            return False
        return self.stamp_of_output(path) in recorded or legacy_stamp(path) in recorded

    def find_done(self, key: str, stamps: dict[str, str | None]) -> Entry | None:
        """Return the last step with this key that left outputs with these stamps."""
        for index, entry in reversed(list(enumerate(self.entries))):
            alike = entry["key"] == key and entry.get("status") in ("done", "skipped")
            if alike and all(self._is_intact(index, redacted(output), stamp) for output, stamp in stamps.items()):
                return entry
        return None

    def find_append(self, step: Entry, store: str) -> Entry | None:
        """Return an append like ``step`` whose rows the store holds, even of another release or of a killed run."""
        current = self.stamp_of_output(store)
        if not (current and is_ours(store)):
            return None
        ancestors = {archive_stamp("store", checksum) for checksum, _ in lineage_of(open_archive(store))}
        for index, entry in reversed(list(enumerate(self.entries))):
            alike = all(entry.get(part) == step[part] for part in ("command", "settings", "inputs"))
            stamp = entry["outputs"].get(redacted(store))
            if alike and stamp and (stamp in ancestors or self._is_intact(index, redacted(store), current)):
                return entry
        return None

    def appended_sources(self, store: str) -> Iterator[tuple[str, str]]:
        """Yield the sources that were appended since the store was last written anew, with their stamps at the time."""
        for entry in takewhile(_is_append, reversed(self._writers(redacted(store)))):
            yield from ((source, entry["inputs"][source]) for source in entry["settings"]["sources"])

    def _writers(self, output: str, start: int = 0) -> list[Entry]:
        entries = self.entries[start:]
        return [entry for entry in entries if entry["outputs"].get(output) and entry.get("status") != "skipped"]

    def _is_intact(self, index: int, output: str, current: str | None) -> bool:
        """Return whether the output is as the entry at ``index`` left it, but for what later steps appended."""
        written = self.entries[index]["outputs"][output]
        # An append that began from a version before this entry's, as when this one was killed, does not vouch for it.
        older = {entry.get("appended_to") for entry in self.entries[: index + 1]} - {None, written}
        later = self._writers(output, index + 1)
        appends = takewhile(lambda entry: _is_append(entry) and entry.get("appended_to") not in older, later)
        return bool(current) and current in [written, *(entry["outputs"][output] for entry in appends)]


def _is_append(entry: Entry) -> bool:
    return bool(entry.get("settings", {}).get("append"))


def legacy_stamp(path: str) -> str:
    """Return the stamp that the records of release 0.2 have for plain files. It stood on their sizes and times."""

    def metadata(file: Location) -> tuple[Any, ...]:
        if isinstance(file, Path):
            return str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns
        return file.url, file.call("ukey")

    return digest([metadata(file) for match in matches(path) for file in files_in(match)])
