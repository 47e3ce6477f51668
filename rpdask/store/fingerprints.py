"""The fingerprint of a source's bytes: ``SIZE-CRC32C-CRC32``, and for a file also the CRC32C of its head.

Tasks sum a range each, and the driver joins their sums. One checksum would not do: a file may end in its own, as zarr's
chunks do, which cancels it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

from fastcrc.crc32 import iscsi, iso_hdlc

from rpdask.store.listed import Source, marks_of
from rpdask.store.locations import digest, is_litter
from rpdask.store.overlapping import is_distant, overlapped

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
