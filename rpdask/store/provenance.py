"""Which files rows came from, and the one rule that tells whether a file is one of those.

A file is known by its bytes, the values of its ``key=value`` folders, and its path.

- Under another value of a key, such as a new day, it is new whatever its bytes.
- Else, with the bytes of a known file, it is that file, wherever it lies now.
- Else, at a known file's path or beginning with a known file's bytes, it has changed, and is refused.

The fingerprint of the bytes is ``SIZE-CRC32C-CRC32``, and for a single file also the CRC32C of its head. One checksum
would not do: a file may end in its own, as zarr's chunks do, which cancels it. Each task sums a range, and the driver
combines their sums as polynomials over GF(2), as zlib's ``crc32_combine`` does:

    crc(A + B) = crc(A) * x^(8 * len(B)) + crc(B)    modulo the CRC's polynomial
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from fastcrc.crc32 import iscsi, iso_hdlc

from rpdask.store.paths import digest, is_distant, is_litter, overlapped
from rpdask.store.remote_sources import Source, marks_of

Map = Callable[..., Iterable[Any]]
"""Calls a function with the arguments of each job, perhaps on a cluster."""
UNKNOWN_ROWS = -1
# The polynomials, with the lowest power in the highest bit.
_CRC32C = 0x82F63B78
_CRC32 = 0xEDB88320
_JOB_BYTES = 128 * 2**20  # so that a task's overhead does not count
_READ_BYTES = 2**20  # both checksums are taken while these are in the processor's cache
_OPENING_COST_BYTES = 2**20  # opening a file takes about as long as reading so many
_MAX_HEAD_BYTES = 2**16  # past most header lines, and within what the readers fetch anyway
_by_mark: dict[str, str] = {}  # the fingerprints that this process knows


class _ByteRange(NamedTuple):
    file: Source
    start: int
    size: int


class _Checksums(NamedTuple):
    crc32c: int
    crc32: int
    head: int


def _multiply(a: int, b: int, polynomial: int) -> int:
    """Return a * b over GF(2), modulo the polynomial."""
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = (b >> 1) ^ polynomial if b & 1 else b >> 1
    return product


@cache
def _power_of_x(n_bytes: int, polynomial: int) -> int:
    """Return x^(8 * n_bytes), by repeated squaring."""
    if n_bytes <= 1:
        return 1 << (31 - 8 * n_bytes)
    half = _power_of_x(n_bytes // 2, polynomial)
    return _multiply(_multiply(half, half, polynomial), _power_of_x(n_bytes % 2, polynomial), polynomial)


def _combine(first: int, second: int, size_of_second: int, polynomial: int) -> int:
    return _multiply(first, _power_of_x(size_of_second, polynomial), polynomial) ^ second if first else second


def _head_sizes(size: int) -> list[int]:
    """Return the powers of 2 up to the size of a file's head. So the file had one of few heads when it was shorter."""
    return [2**power for power in range(min(size, _MAX_HEAD_BYTES).bit_length())]


def _sums_of(part: _ByteRange) -> _Checksums:
    crc32c = crc32 = head = 0
    with part.file.open("rb") as opened:
        opened.seek(part.start)
        for start in range(0, part.size, _READ_BYTES):
            piece = opened.read(min(_READ_BYTES, part.size - start))
            crc32c = iscsi(piece, crc32c)
            crc32 = iso_hdlc(piece, crc32)
            if start == 0:
                head = iscsi(piece[: _head_sizes(part.size)[-1]])
    return _Checksums(crc32c, crc32, head)


def _sums(ranges: list[_ByteRange]) -> list[_Checksums]:
    return overlapped(_sums_of, ranges, is_distant(ranges[0].file))


def _files(path: Source) -> list[Source]:
    """Return a file itself, or the files below a folder. Links are followed, as the readers follow them."""
    if not path.is_dir():
        return [path.absolute()]
    below: list[Source] = [*path.rglob("*")]
    linked = [folder for folder in below if isinstance(folder, Path) and folder.is_dir() and folder.is_symlink()]
    files = [file.absolute() for file in below if file.is_file() and not is_litter(file.name)]
    return sorted([*files, *chain.from_iterable(map(_files, linked))], key=lambda file: str(file).split("/"))


def _ranges(files: list[Source]) -> list[_ByteRange]:
    sizes = ((file, file.stat().st_size) for file in files)
    return [
        _ByteRange(file, start, min(_JOB_BYTES, size - start))
        for file, size in sizes
        for start in range(0, size, _JOB_BYTES)
    ]


def _jobs(ranges: Iterable[_ByteRange]) -> Iterator[tuple[list[_ByteRange]]]:
    job: list[_ByteRange] = []
    size = 0
    for part in ranges:
        job.append(part)
        size += part.size + _OPENING_COST_BYTES
        if size >= _JOB_BYTES:
            yield (job,)
            job = []
            size = 0
    if job:
        yield (job,)


def _fingerprint(ranges: list[_ByteRange], sums: list[_Checksums], of_folder: bool) -> str:
    crc32c = crc32 = 0
    for part, of_part in zip(ranges, sums, strict=True):
        crc32c = _combine(crc32c, of_part.crc32c, part.size, _CRC32C)
        crc32 = _combine(crc32, of_part.crc32, part.size, _CRC32)
    whole = f"{sum(part.size for part in ranges)}-{crc32c:08x}-{crc32:08x}"
    return whole if of_folder or not sums else f"{whole}-{sums[0].head:08x}"


def remember(marks: Mapping[str, str]) -> None:
    """Take the fingerprints of these marks on trust, from an earlier call of `fingerprints` in any process."""
    _by_mark.update(marks)


def fingerprints(paths: Sequence[Source], run: Map) -> tuple[list[str], dict[str, str]]:
    """Return the fingerprints of files or folders, and the marks by which they are known again without reading."""
    files = list(map(_files, paths))
    file_marks = iter(marks_of(list(chain.from_iterable(files))))
    marks_by_path = [list(islice(file_marks, len(below))) for below in files]
    marks = [digest(below) if all(below) else "" for below in marks_by_path]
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


def _size_and_checksum(fingerprint: str) -> tuple[int, int]:
    size, crc32c, *_ = fingerprint.split("-")
    return int(size), int(crc32c, 16)


def _head_of(fingerprint: str) -> tuple[int, int] | None:
    """Return the size and the checksum of a file's head. The fingerprint of a folder or an old store has none."""
    size, *checksums = fingerprint.split("-")
    return (_head_sizes(int(size))[-1], int(checksums[2], 16)) if len(checksums) > 2 else None


def beginnings(file: Source, sizes: Collection[int]) -> set[tuple[int, int]]:
    """Return each of the ``sizes`` with the CRC32C of so many of the file's first bytes."""
    found = set()
    checksum = position = 0
    with file.open("rb") as opened:
        for size in sorted(sizes):
            for start in range(position, size, _READ_BYTES):
                checksum = iscsi(opened.read(min(_READ_BYTES, size - start)), checksum)
            position = size
            found.add((size, checksum))
    return found


def possible_heads(file: Source) -> set[tuple[int, int]]:
    """Return the heads that this file may have had when it was shorter."""
    return beginnings(file, _head_sizes(file.stat().st_size))


class SourceFile(NamedTuple):
    """The record of a file. Paths and keys are kept as digests, so that a store or a model does not give them away."""

    fingerprint: str
    labels: str | None = None
    """The label file's fingerprint, or the label column as it was given."""
    n_rows: int = 0
    start: int = 0
    paths: tuple[str, ...] = ()
    """From the root, and from the store's folder, which may move with it. A record from an old store has none."""
    keys: tuple[str, ...] = ()
    """Each as ``key=value``."""
    choice: str = ""
    """Stands for the ``where`` and ``last`` that chose its rows."""
    sample: tuple[int, ...] = ()
    """The hashes of some rows, which a record from an old store may have instead of a path."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SourceFile":
        fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        return cls(**fields)

    @classmethod
    def standing_for(cls, checksum: int, start: int, stop: int) -> "SourceFile":
        """Return a record for rows that came from no file, such as an array's, in the store with this checksum."""
        return cls(f"0-{checksum:08x}-{start:016x}", n_rows=stop - start, start=start)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults.get(name, ...)}

    @property
    def is_empty(self) -> bool:
        return self.n_rows == 0

    def has_other_keys_than(self, other: "SourceFile") -> bool:
        values = dict(pair.split("=") for pair in self.keys)
        return any(values.get(key, value) != value for key, value in (pair.split("=") for pair in other.keys))

    def has_bytes_of(self, other: "SourceFile") -> bool:
        """Return whether the fingerprints agree, as far as both go. One from an old store is shorter."""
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
        self._by_bytes[_size_and_checksum(file.fingerprint)].append(number)
        self._by_head[_head_of(file.fingerprint)].append(number)
        for path in file.paths:
            self._by_path[path].append(number)

    def _under_keys_of(self, file: SourceFile, numbers: Iterable[int]) -> list[int]:
        return [number for number in numbers if not file.has_other_keys_than(self.files[number])]

    def find(self, file: SourceFile) -> int | None:
        """Return the number of the known file that this one is. If that has no path yet, it gets this one's."""
        alike = self._under_keys_of(file, self._by_bytes.get(_size_and_checksum(file.fingerprint), ()))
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
        found = {_size_and_checksum(known.fingerprint) for known in earlier if not known.is_empty}
        return {(size, checksum) for size, checksum in found if 0 < size < _size_and_checksum(file.fingerprint)[0]}
