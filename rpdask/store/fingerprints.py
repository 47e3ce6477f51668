"""The fingerprint of a source: its size and its CRC32C. Tasks sum a range each, and the driver joins their sums."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

from fastcrc.crc32 import iscsi, iso_hdlc

from rpdask.store.listed import Source, mark_of
from rpdask.store.locations import digest
from rpdask.store.overlapping import is_distant, overlapped

_CRC32C, _CRC32 = 0x82F63B78, 0xEDB88320  # their polynomials, with the lowest power in the highest bit
_JOB_BYTES, _PIECE_BYTES = 128 * 2**20, 2**20
_BYTES_A_FILE = 2**20  # opening one takes about as long as reading so many


class _Range(NamedTuple):
    file: Source
    start: int
    size: int
    in_folder: bool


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


def _sums_of(own: _Range) -> tuple[int, int]:
    crc32c = crc32 = 0
    with own.file.open("rb") as opened:
        opened.seek(own.start)
        for start in range(0, own.size, _PIECE_BYTES):
            crc32c = iscsi(piece := opened.read(min(_PIECE_BYTES, own.size - start)), crc32c)
            crc32 = iso_hdlc(piece, crc32) if own.in_folder else 0
    return crc32c, crc32


def _sums(ranges: list[_Range]) -> list[tuple[int, int]]:
    return overlapped(_sums_of, ranges, is_distant(ranges[0].file))


def _files(path: Source) -> list[Source]:
    below: list[Source] = [*path.rglob("*")] if path.is_dir() else [path]
    below.sort(key=lambda file: str(file).split("/"))
    return [file.absolute() for file in below if file.is_file()]


def _ranges(path: Source, files: list[Source]) -> list[_Range]:
    in_folder, sizes = path.is_dir(), ((file, file.stat().st_size) for file in files)
    return [
        _Range(file, start, min(_JOB_BYTES, size - start), in_folder)
        for file, size in sizes
        for start in range(0, size, _JOB_BYTES)
    ]


def _jobs(ranges: Iterable[_Range]) -> Iterator[tuple[list[_Range]]]:
    job, size = list[_Range](), 0
    for own in ranges:
        job.append(own)
        if (size := size + own.size + _BYTES_A_FILE) >= _JOB_BYTES:
            yield (job,)
            job, size = [], 0
    yield from [(job,)] if job else []


def _spelt(ranges: list[_Range], sums: Iterable[tuple[int, int]], of_folder: bool) -> str:
    """A folder's has a second sum, since zarr's chunks may end in their own CRC32C, which cancels the first."""
    crc32c = crc32 = 0
    for own, (first, second) in zip(ranges, sums, strict=True):
        crc32c, crc32 = _joined(crc32c, first, own.size, _CRC32C), _joined(crc32, second, own.size, _CRC32)
    return f"{sum(own.size for own in ranges)}-{crc32c:08x}" + f"-{crc32:08x}" * of_folder


def fingerprints(
    paths: Sequence[Source], run: Callable[..., Iterable[Any]], known: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """With the marks by which they are ``known`` the next time, without reading. ``run`` maps over jobs."""
    files = list(map(_files, paths))
    marks = [digest(each) if all(each := list(map(mark_of, own))) else "" for own in files]
    ranges = [[] if mark in known else _ranges(path, own) for mark, path, own in zip(marks, paths, files, strict=True)]
    sums = chain.from_iterable(run(_sums, _jobs(chain.from_iterable(ranges))))
    found = [
        known.get(mark) or _spelt(own, islice(sums, len(own)), path.is_dir())
        for path, mark, own in zip(paths, marks, ranges, strict=True)
    ]
    return found, {mark: own for mark, own in zip(marks, found, strict=True) if mark}
