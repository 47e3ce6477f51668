"""svmlight and LIBSVM files.

The width and the index base are known only at the end, so parts are parsed into spools first.
"""

import re
from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr, slice_rows
from rpdask.readers.options import Reading, Spool
from rpdask.readers.svmlight_parser import FAULTS, parse
from rpdask.readers.text import Part, head_of, parts
from rpdask.store.listed import Source, of_each
from rpdask.store.table import Piece, Role, Table

_KERNEL_HEAD_BYTES = 2**22  # two rows of the largest kernel that fits on a disk as text
_LINE = re.compile(r"[-+.\deE,]*\d\.?( (qid|\d+):[^\s:,;|]*)?")
_UNTAGGED = re.compile(r"^(?= \d+:[-+.\deE]+( |$))", re.MULTILINE)  # as scikit-learn writes a row without tags
_TELLING_LINES = 200  # they outnumber any comments and rows without entries


def looks_like_svmlight(head: str) -> bool:
    head = _UNTAGGED.sub("0", head)
    lines = [line for line in (line.partition("#")[0].strip() for line in head.split("\n")[:_TELLING_LINES]) if line]
    starts = [_LINE.fullmatch(" ".join(line.split(maxsplit=2)[:2])) for line in lines]
    with_entries = [bool(start and ":" in start[0]) for start in starts]
    return not lines or with_entries[0] or (sum(map(bool, starts)) > len(lines) / 2 and any(with_entries))


class _Parsed(NamedTuple):
    n_lines: int
    sizes: list[tuple[int, int]]
    """The rows and the entries of each batch."""
    fault: str = ""
    lowest: int = 1
    highest: int = 0


def _labels(numbers: Array) -> Array:
    whole = (numbers == np.rint(numbers)).all() and np.abs(numbers).max(initial=0) < 2**53
    return numbers.astype(np.int64) if whole else numbers


def _tags(text: bytes, places: Array) -> Array:
    return np.fromiter((text[start:stop].decode() for start, stop in places.tolist()), object, len(places))


def _parse_part(spool: Spool, part: Part, tagged: bool) -> _Parsed:
    all_lines, sizes, lowest, highest = 0, [], 1, 0
    for text in part.pieces():
        characters = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
        most_rows, most_entries = (np.count_nonzero(characters == mark) for mark in b"\n:")
        labels, starts = np.empty(most_rows), np.empty(most_rows + 1, np.int64)
        indices, values = np.empty(most_entries, np.int64), np.empty(most_entries)
        tags = np.empty((most_rows * tagged, 2), np.int64)
        n_rows, n_lines, fault = parse(characters, labels, tags, starts, indices, values)
        all_lines += n_lines
        if fault:
            line = text.split(b"\n", n_lines + 1)[n_lines][:60].decode(errors="replace")
            return _Parsed(all_lines, [], f"{FAULTS[fault]} The line begins {line!r}.")
        labels = _tags(text, tags[:n_rows]) if tagged else _labels(labels[:n_rows])
        indices, values = indices[: starts[n_rows]], values[: starts[n_rows]]
        lowest, highest = int(indices.min(initial=lowest)), int(indices.max(initial=highest))
        entries = values, indices.astype(np.int32) if highest < 2**31 else indices, starts[: n_rows + 1]
        spool.add({Role.FEATURES: entries, Role.LABELS: labels})
        sizes.append((n_rows, len(values)))
    return _Parsed(all_lines, sizes, "", lowest, highest)


def _unspooled(base: int, n_features: int, batch: Any, column: Hashable, rows: slice) -> Matrix:
    if column != Role.FEATURES:
        return batch[column][rows]
    values, indices, starts = batch[column]
    indices -= base
    return slice_rows(csr(values, indices, starts, n_features), rows.start, rows.stop)


def _is_kernel(head: str) -> bool:
    """LIBSVM begins each row of a kernel matrix with its number, as feature 0."""
    rows = [line.split()[1:4] for line in head.split("\n", 2)[:2]]
    cells = [[cell.partition(":")[::2] for cell in row] for row in rows]
    if [[index for index, _ in row] for row in cells] != [["0", "1", "2"]] * 2:
        return False
    return (cells[0][0][1], cells[1][0][1], cells[0][2][1]) == ("1", "2", cells[1][1][1])


def read_svmlight(paths: list[Source], reading: Reading) -> Table:
    if _is_kernel(head_of(paths[0], _KERNEL_HEAD_BYTES)):
        raise InputError(
            "It is one of LIBSVM's precomputed kernels, whose feature 0 is a serial number. Save the kernel matrix "
            "as .npy, and use --kernel precomputed."
        )
    jobs = [(part, reading.tagged) for own in of_each(parts, paths).values() for part in own]
    found, n_lines, n_rows, base, highest = (
        list[tuple[Any, tuple[Any, int]]](),
        Counter[Source](),
        Counter[Source](),
        1,
        0,
    )
    for ((path, *_), _), (parsed, places) in zip(jobs, reading.spool(_parse_part, jobs), strict=True):
        if isinstance(parsed, InputError):
            raise parsed
        n_lines[path] += parsed.n_lines
        if parsed.fault:
            raise InputError(f"{path}, line {n_lines[path] + 1}: {parsed.fault}")
        n_rows[path] += sum(height for height, _ in parsed.sizes)
        base, highest = min(base, parsed.lowest), max(highest, parsed.highest)
        found += zip(parsed.sizes, places, strict=True)
    read = partial(_unspooled, base, n_features := max(1, highest + 1 - base))
    pieces = [Piece(height, read, *place, n_entries) for (height, n_entries), place in found]
    return Table(n_features, np.dtype(np.float64), True, pieces, {Role.LABELS: None}, {"index_base": base}, n_rows)
