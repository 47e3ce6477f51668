"""svmlight and LIBSVM files, whose lines are ``label [qid:n] index:value ... [# comment]``.

svmlight and LIBSVM files.

The width and the index base are known only at the end, so parts are parsed into spools first.
"""

import re
from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.matrices import csr, slice_rows
from rpdask.readers.options import BatchSink, Reading
from rpdask.readers.text import TextRange, head_of, parts
from rpdask.store.remote_sources import Source, of_each
from rpdask.store.table import Piece, Role, Table

FAULTS = (
    "",
    "the label is not a number. Is this an svmlight file?",
    "it has several labels. To learn each as a tag, use `multilabel=True`.",
    "an entry is not of the form index:value, with a whole index from 0 to 2^63 - 2.",
    "a value is not a finite number.",
)
_BAD_LABEL, _MANY_LABELS, _BAD_ENTRY, _BAD_VALUE = 1, 2, 3, 4
_NEWLINE, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _COLON, _E, _Q, _I, _D = b"\n #+,-.0:eqid"
_POWERS = 10.0 ** np.arange(23)
_MAX_DIGITS = 40  # more than twice what float64 holds
_MAX_INDEX = 2**63 - 2
_strtod = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))


@inlined
def _byte(text: Array, at: int) -> int:
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@inlined
def _is_blank(byte: int) -> bool:
    return byte == _SPACE or byte == 9 or byte == 13


@inlined
def _ends_field(byte: int) -> bool:
    return _is_blank(byte) | (byte == _NEWLINE) | (byte == _HASH)


@compiled
def _rounded(text: Array, start: int, stop: int, exponent: int, buffer: Array) -> float:
    """The digits from start to stop, times 10^exponent. C is given no decimal point, so locale cannot matter."""
    size = 0
    for at in range(start, stop):
        if text[at] == _DOT or (size == 0 and text[at] == _ZERO):
            continue
        if size < _MAX_DIGITS:
            buffer[size] = text[at]
            size += 1
        else:
            exponent += 1
    buffer[size], buffer[size + 1] = _E, _MINUS if exponent < 0 else _PLUS
    exponent = min(abs(exponent), 9999)
    for place in range(4):
        buffer[size + 5 - place], exponent = _ZERO + exponent % 10, exponent // 10
    buffer[size + 6] = 0
    return _strtod(np.uintp(buffer.ctypes.data), np.uintp(0))


@inlined
def _number(text: Array, at: int, buffer: Array) -> tuple[float, int]:
    """The number at ``at``, or NaN, and the position after it."""
    sign = -1.0 if _byte(text, at) == _MINUS else 1.0
    at += _byte(text, at) == _MINUS or _byte(text, at) == _PLUS
    start, mantissa, n_digits, exponent = at, 0, 0, 0
    while _is_digit(_byte(text, at)):
        mantissa, n_digits, at = mantissa * 10 + _byte(text, at) - _ZERO, n_digits + 1, at + 1
    if _byte(text, at) == _DOT:
        at += 1
        while _is_digit(_byte(text, at)):
            mantissa, n_digits, at = mantissa * 10 + _byte(text, at) - _ZERO, n_digits + 1, at + 1
            exponent -= 1
    stop = at
    if _byte(text, at) | 32 == _E:
        power, direction = 0, -1 if _byte(text, at + 1) == _MINUS else 1
        at += 1 + (_byte(text, at + 1) == _MINUS or _byte(text, at + 1) == _PLUS)
        n_digits *= _is_digit(_byte(text, at))
        while _is_digit(_byte(text, at)):
            power, at = min(power * 10 + _byte(text, at) - _ZERO, 10**12), at + 1
        exponent += direction * power
    if n_digits == 0:
        return np.nan, at
    if n_digits > 18 or mantissa > 2**53 or abs(exponent) > 22:
        return sign * _rounded(text, start, stop, exponent, buffer), at
    # Both factors are exact, so the one operation rounds correctly.
    return sign * (mantissa / _POWERS[-exponent] if exponent < 0 else mantissa * _POWERS[exponent]), at


@inlined
def _after_tags(text: Array, at: int) -> int:
    """They are numbers with commas between them. A row that has none begins with an entry."""
    stop = at
    while _is_digit(_byte(text, at)) or _PLUS <= _byte(text, at) <= _DOT or _is_blank(_byte(text, at)):
        at += 1
        if _ends_field(_byte(text, at)):
            stop = at
    return stop


@compiled
def parse(
    text: Array, labels: Array, tags: Array, starts: Array, indices: Array, values: Array
) -> tuple[int, int, int]:
    """Fill the arrays from text that ends in a line feed. Returns the rows read, the lines read, and a fault.

    Unless ``tags`` is empty, it gets where each row's tags begin and end, and ``labels`` gets nothing.
    """
    buffer = np.empty(_MAX_DIGITS + 8, np.uint8)
    at = n_lines = n_rows = n_entries = starts[0] = 0
    while at < len(text):
        labelled = False
        while True:
            while _is_blank(_byte(text, at)):
                at += 1
            if _ends_field(_byte(text, at)):
                break
            if not labelled and len(tags):
                tags[n_rows, 0], at = at, _after_tags(text, at)
                tags[n_rows, 1], labelled = at, True
            elif not labelled:
                labels[n_rows], at = _number(text, at, buffer)
                if not np.isfinite(labels[n_rows]) or not _ends_field(_byte(text, at)):
                    several = _byte(text, at) == _COMMA and np.isfinite(labels[n_rows])
                    return n_rows, n_lines, _MANY_LABELS if several else _BAD_LABEL
                labelled = True
            elif text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON:
                while not _ends_field(_byte(text, at)):
                    at += 1
            else:
                index, first = 0, at
                while _is_digit(_byte(text, at)):
                    digit = _byte(text, at) - _ZERO
                    if at - first >= 18 and index > (_MAX_INDEX - digit) // 10:
                        break
                    index, at = index * 10 + digit, at + 1
                if at == first or _byte(text, at) != _COLON:
                    return n_rows, n_lines, _BAD_ENTRY
                value, at = _number(text, at + 1, buffer)
                if not np.isfinite(value) or not _ends_field(_byte(text, at)):
                    return n_rows, n_lines, _BAD_VALUE
                indices[n_entries], values[n_entries] = index, value
                n_entries += 1
        while _byte(text, at) != _NEWLINE:
            at += 1
        at, n_lines, n_rows = at + 1, n_lines + 1, n_rows + labelled
        starts[n_rows] = n_entries
    return n_rows, n_lines, 0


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


def _parse_part(spool: BatchSink, part: TextRange, tagged: bool) -> _Parsed:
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
            "as .npy, and use `kernel='precomputed'`."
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
