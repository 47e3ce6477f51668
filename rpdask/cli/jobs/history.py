"""What the records of earlier runs prove about the outputs that exist now."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from rpdask.errors import InputError
from rpdask.store.locations import locate
from rpdask.store.stamps import stamp

Entry = dict[str, Any]


def stamp_of_output(output: str) -> str | None:
    try:
        return stamp(output) if locate(output).exists() else None
    except InputError:
        return None


def _is_append(entry: Entry) -> bool:
    return bool(entry.get("settings", {}).get("append"))


@dataclass
class History:
    entries: list[Entry]
    """The steps of all runs, the oldest first."""

    def wrote(self, output: str, at: str | None = None) -> bool:
        """Whether what lies at the output's place, or ``at`` another, is as a run wrote it."""
        current = stamp_of_output(at or output)
        return bool(current) and any(entry["outputs"].get(output) == current for entry in self.entries)

    def done(self, key: str, stamps: dict[str, str | None]) -> Entry | None:
        """The last step with this key that left outputs with these stamps."""
        for place, own in reversed(list(enumerate(self.entries))):
            alike = own["key"] == key and own.get("status") in ("done", "skipped")
            if alike and all(self._holds(place, output, current) for output, current in stamps.items()):
                return own
        return None

    def _writes(self, output: str, first: int = 0) -> list[Entry]:
        return [own for own in self.entries[first:] if own["outputs"].get(output) and own.get("status") != "skipped"]

    def _holds(self, place: int, output: str, current: str | None) -> bool:
        """Whether the output is as this entry left it, but for what later steps appended."""
        # An append that began from a version before this entry's, as after a power cut, does not vouch for it.
        before = {own.get("appended_to") for own in self.entries[: place + 1]}
        before -= {None, self.entries[place]["outputs"][output]}
        later = self._writes(output, place + 1)
        appends = takewhile(lambda own: _is_append(own) and own.get("appended_to") not in before, later)
        return bool(current) and current in [own["outputs"][output] for own in (self.entries[place], *appends)]

    def appended_to(self, store: str) -> Iterator[tuple[str, str]]:
        """The sources that were appended since it was last written anew, with their stamps at the time."""
        for entry in takewhile(_is_append, reversed(self._writes(store))):
            yield from ((own, entry["inputs"][own]) for own in entry["settings"]["sources"])
