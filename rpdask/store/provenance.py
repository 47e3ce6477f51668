"""Which files rows came from, and the one rule that tells whether a file is one of those.

A file is known by its bytes, the values of its ``key=value`` folders, and its path.

- Under another value of a key, such as a new day, it is new whatever its bytes.
- Else, with the bytes of a known file, it is that file, wherever it lies now.
- Else, at a known file's path or beginning with a known file's bytes, it has changed, and is refused.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from rpdask.store.fingerprints import head_in, size_and_checksum

UNKNOWN_ROWS = -1


class SourceFile(NamedTuple):
    """Paths and keys are kept as digests, so that a store or a model does not give them away."""

    fingerprint: str
    labels: str | None = None
    """The label file's fingerprint, or the label column as it was given."""
    n_rows: int = 0
    start: int = 0
    paths: tuple[str, ...] = ()
    """From the root, and from the store's folder, which may move with it. Formats 1 and 2 did not record any."""
    keys: tuple[str, ...] = ()
    """Each as ``key=value``."""
    choice: str = ""
    """Stands for the ``--where`` and ``--last`` that chose its rows."""
    sample: tuple[int, ...] = ()
    """Format 2 recorded the hashes of some rows instead of a path."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SourceFile":
        fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        fingerprint, _, choice = fields.pop("fingerprint").partition(" ")  # formats 1 and 2 joined these
        return cls(fingerprint, **{"choice": choice} | fields)

    @classmethod
    def standing_for(cls, checksum: int, start: int, stop: int) -> "SourceFile":
        """Return a record for rows that came from no file, such as an array's, in the store with this checksum."""
        return cls(f"0-{checksum:08x}-{start:016x}", None, stop - start, start)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults.get(name, ...)}

    @property
    def is_empty(self) -> bool:
        return self.n_rows == 0

    def has_other_keys_than(self, other: "SourceFile") -> bool:
        values = dict(pair.split("=") for pair in self.keys)
        return any(values.get(key, value) != value for key, value in (pair.split("=") for pair in other.keys))

    def has_bytes_of(self, other: "SourceFile") -> bool:
        """The fingerprints of formats 1 and 2 lack the last checksum."""
        shorter, longer = sorted([self.fingerprint, other.fingerprint], key=len)
        return longer.startswith(shorter)


class KnownFiles:
    """The files that a store holds, or that a model has learnt."""

    def __init__(self, files: Iterable[SourceFile]) -> None:
        self.files: list[SourceFile] = []
        self._by_bytes = defaultdict[tuple[int, int], list[int]](list)
        self._by_path = defaultdict[str, list[int]](list)
        self._by_head = defaultdict[tuple[int, int] | None, list[int]](list)
        for file in files:
            self.add(file)

    def add(self, file: SourceFile) -> None:
        number = len(self.files)
        self.files.append(file)
        self._by_bytes[size_and_checksum(file.fingerprint)].append(number)
        self._by_head[head_in(file.fingerprint)].append(number)
        for path in file.paths:
            self._by_path[path].append(number)

    def _under_keys_of(self, file: SourceFile, numbers: Iterable[int]) -> list[int]:
        return [number for number in numbers if not file.has_other_keys_than(self.files[number])]

    def find(self, file: SourceFile) -> int | None:
        """Return the number of the known file that this one is. If that has no path yet, it gets this one's."""
        alike = self._under_keys_of(file, self._by_bytes.get(size_and_checksum(file.fingerprint), ()))
        alike = [number for number in alike if file.has_bytes_of(self.files[number])]
        if not alike:
            return None
        at_its_path = [number for number in alike if set(self.files[number].paths) & set(file.paths)]
        without_path = [number for number in alike if not self.files[number].paths]
        number = (at_its_path or without_path or alike)[0]
        if not self.files[number].paths:
            self.files[number] = self.files[number]._replace(
                fingerprint=file.fingerprint, paths=file.paths, keys=file.keys, sample=()
            )
        return number

    def has_rows_from_path_of(self, file: SourceFile) -> bool:
        numbers = (number for path in file.paths for number in self._by_path.get(path, ()))
        return any(not self.files[number].is_empty for number in self._under_keys_of(file, numbers))

    def possible_beginnings(self, file: SourceFile, heads: Collection[tuple[int, int]]) -> set[tuple[int, int]]:
        """Return the sizes and checksums of the known files that this one, with these ``heads``, may begin with."""
        numbers = (number for head in (*heads, None) for number in self._by_head.get(head, ()))
        earlier = (self.files[number] for number in self._under_keys_of(file, numbers))
        found = {size_and_checksum(known.fingerprint) for known in earlier if not known.is_empty}
        return {(size, checksum) for size, checksum in found if 0 < size < size_and_checksum(file.fingerprint)[0]}
