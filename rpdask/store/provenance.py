"""Which files rows came from, and the one rule that tells whether a file is one of those.

The fingerprint of a source's bytes: ``SIZE-CRC32C-CRC32``, and for a file also the CRC32C of its head.

Tasks sum a range each, and the driver joins their sums. One checksum would not do: a file may end in its own, as zarr's
chunks do, which cancels it.

A file is known by its bytes, the values of its ``key=value`` folders, and its path.

- Under another value of a key, such as a new day, it is new whatever its bytes.
- Else, with the bytes of a known file, it is that file, wherever it lies now.
- Else, at a known file's path or beginning with a known file's bytes, it has changed, and is refused.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

from fastcrc.crc32 import iscsi, iso_hdlc

from rpdask.store.paths import digest, is_distant, is_litter, overlapped
from rpdask.store.remote_sources import Source, marks_of

Map = Callable[..., Iterable[Any]]
"""Calls a function with the arguments of each job, perhaps on a cluster."""
_CRC32C, _CRC32 = 0x82F63B78, 0xEDB88320  # their polynomials, with the lowest power in the highest bit
_JOB_BYTES, _PIECE_BYTES = 128 * 2**20, 2**20
_BYTES_A_FILE = 2**20  # opening one takes about as long as reading so many
_LONGEST_HEAD = 2**16  # past most header lines, and within what the readers fetch anyway
_by_mark: dict[str, str] = {}


class _Range(NamedTuple):
    file: Source
    start: int
    size: int


class _Sums(NamedTuple):
    crc32c: int
    crc32: int
    head: int


def _product(a: int, b: int, polynomial: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ polynomial * (b & 1)
    return product


@cache
def _shift(n_bytes: int, polynomial: int) -> int:
    """x to the power of so many bytes' bits."""
    if n_bytes <= 1:
        return 1 << 31 - 8 * n_bytes
    half = _shift(n_bytes // 2, polynomial)
    return _product(_product(half, half, polynomial), _shift(n_bytes % 2, polynomial), polynomial)


def _joined(first: int, second: int, size_of_second: int, polynomial: int) -> int:
    return _product(first, _shift(size_of_second, polynomial), polynomial) ^ second if first else second


def _head_sizes(size: int) -> list[int]:
    """A file's head is the last of these. So a longer file has few heads that its beginning might have had."""
    return [2**power for power in range(min(size, _LONGEST_HEAD).bit_length())]


def _sums_of(part: _Range) -> _Sums:
    crc32c = crc32 = head = 0
    with part.file.open("rb") as opened:
        opened.seek(part.start)
        for start in range(0, part.size, _PIECE_BYTES):
            piece = opened.read(min(_PIECE_BYTES, part.size - start))
            crc32c = iscsi(piece, crc32c)
            crc32 = iso_hdlc(piece, crc32)
            if start == 0:
                head = iscsi(piece[: _head_sizes(part.size)[-1]])
    return _Sums(crc32c, crc32, head)


def _sums(ranges: list[_Range]) -> list[_Sums]:
    return overlapped(_sums_of, ranges, is_distant(ranges[0].file))


def _files(path: Source) -> list[Source]:
    """Links are followed, as the readers follow them."""
    if not path.is_dir():
        return [path.absolute()]
    below: list[Source] = [*path.rglob("*")]
    linked = [folder for folder in below if folder.is_dir() and getattr(folder, "is_symlink", bool)()]
    files = [file.absolute() for file in below if file.is_file() and not is_litter(file.name)]
    return sorted([*files, *chain.from_iterable(map(_files, linked))], key=lambda file: str(file).split("/"))


def _ranges(files: list[Source]) -> list[_Range]:
    sizes = ((file, file.stat().st_size) for file in files)
    return [
        _Range(file, start, min(_JOB_BYTES, size - start))
        for file, size in sizes
        for start in range(0, size, _JOB_BYTES)
    ]


def _jobs(ranges: Iterable[_Range]) -> Iterator[tuple[list[_Range]]]:
    job: list[_Range] = []
    size = 0
    for part in ranges:
        job.append(part)
        size += part.size + _BYTES_A_FILE
        if size >= _JOB_BYTES:
            yield (job,)
            job = []
            size = 0
    if job:
        yield (job,)


def _fingerprint(ranges: list[_Range], sums: list[_Sums], of_folder: bool) -> str:
    crc32c = crc32 = 0
    for part, of_part in zip(ranges, sums, strict=True):
        crc32c = _joined(crc32c, of_part.crc32c, part.size, _CRC32C)
        crc32 = _joined(crc32, of_part.crc32, part.size, _CRC32)
    whole = f"{sum(part.size for part in ranges)}-{crc32c:08x}-{crc32:08x}"
    return whole if of_folder or not sums else f"{whole}-{sums[0].head:08x}"


def remember(marks: Mapping[str, str]) -> None:
    """Take the fingerprints of these marks on trust, from an earlier call of `fingerprints` in any process."""
    _by_mark.update(marks)


def fingerprints(paths: Sequence[Source], run: Map) -> tuple[list[str], dict[str, str]]:
    """Return the fingerprints of files or folders, and the marks by which they are known again without reading."""
    files = list(map(_files, paths))
    of_files = iter(marks_of(list(chain.from_iterable(files))))
    of_paths = [list(islice(of_files, len(below))) for below in files]
    marks = [digest(found) if all(found) else "" for found in of_paths]
    known = list(map(_by_mark.get, marks))
    ranges = [[] if fingerprint else _ranges(below) for fingerprint, below in zip(known, files, strict=True)]
    sums = chain.from_iterable(run(_sums, _jobs(chain.from_iterable(ranges))))
    found = [
        fingerprint or _fingerprint(parts, list(islice(sums, len(parts))), path.is_dir())
        for path, fingerprint, parts in zip(paths, known, ranges, strict=True)
    ]
    by_mark = {mark: fingerprint for mark, fingerprint in zip(marks, found, strict=True) if mark}
    remember(by_mark)
    return found, by_mark


def size_and_checksum(fingerprint: str) -> tuple[int, int]:
    size, crc32c, *_ = fingerprint.split("-")
    return int(size), int(crc32c, 16)


def head_in(fingerprint: str) -> tuple[int, int] | None:
    """Return the size and the checksum of a file's head. Folders have none, nor have fingerprints up to format 2."""
    size, *checksums = fingerprint.split("-")
    return (_head_sizes(int(size))[-1], int(checksums[2], 16)) if len(checksums) > 2 else None


def beginnings(file: Source, sizes: Collection[int]) -> set[tuple[int, int]]:
    """Return each of the ``sizes`` with the CRC32C of so many of the file's first bytes."""
    found = set()
    checksum = position = 0
    with file.open("rb") as opened:
        for size in sorted(sizes):
            for start in range(position, size, _PIECE_BYTES):
                checksum = iscsi(opened.read(min(_PIECE_BYTES, size - start)), checksum)
            position = size
            found.add((size, checksum))
    return found


def possible_heads(file: Source) -> set[tuple[int, int]]:
    """Return the heads that this file may have had when it was shorter."""
    return beginnings(file, _head_sizes(file.stat().st_size))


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
    """Stands for the ``where`` and ``last`` that chose its rows."""
    sample: tuple[int, ...] = ()
    """Format 2 recorded the hashes of some rows instead of a path."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SourceFile":
        fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        return cls(**fields)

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
