"""svmlight and LIBSVM files, whose lines are ``label [qid:n] index:value ... [# comment]``.

The width and the index base are known only at the end, so tasks parse their ranges into spill files first.
"""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numba import types

from rpdask.encoding.schema import Schema
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.matrices import csr, slice_rows
from rpdask.readers.options import BatchSink, Reading
from rpdask.readers.text import TextRange, head_of, split_file
from rpdask.store.remote_sources import Source, of_each
from rpdask.store.table import Piece, Role, Table

_FAULTS = (
    "",
    "the label is not a number. Is this an svmlight file?",
    "it has several labels. To learn each as a tag, use `multilabel=True`.",
    "an entry is not of the form index:value, with a whole index from 0 to 2^63 - 2.",
    "a value is not a finite number.",
)
_BAD_LABEL, _MANY_LABELS, _BAD_ENTRY, _BAD_VALUE = 1, 2, 3, 4
_NEWLINE, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _COLON, _E, _Q, _I, _D = b"\n #+,-.0:eqid"
_POWERS = 10.0 ** np.arange(23)  # those that float64 holds exactly
_MAX_DIGITS = 40  # more than twice what float64 holds
_MAX_INDEX = 2**63 - 2  # so that the width fits in an int64
_KERNEL_HEAD_BYTES = 2**22  # two rows of the largest kernel that fits on a disk as text
_SNIFFED_LINES = 200  # they outnumber any comments and rows without entries
_LINE_START = re.compile(r"[-+.\deE,]*\d\.?( (qid|\d+):[^\s:,;|]*)?")
_UNTAGGED = re.compile(r"^(?= \d+:[-+.\deE]+( |$))", re.MULTILINE)  # as scikit-learn writes a row without tags
_strtod = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))


@inlined
def _byte(text: Array, at: int) -> int:
    """Return ``text[at]``. An unsigned index spares numba the test for a negative one."""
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
    """Return the digits from start to stop, times 10^exponent. C gets no decimal point, so locale cannot matter."""
    size = 0
    for at in range(start, stop):
        if text[at] == _DOT or (size == 0 and text[at] == _ZERO):
            continue
        if size < _MAX_DIGITS:
            buffer[size] = text[at]
            size += 1
        else:
            exponent += 1
    buffer[size] = _E
    buffer[size + 1] = _MINUS if exponent < 0 else _PLUS
    exponent = min(abs(exponent), 9999)
    for digit in range(4):
        buffer[size + 5 - digit] = _ZERO + exponent % 10
        exponent //= 10
    buffer[size + 6] = 0
    return _strtod(np.uintp(buffer.ctypes.data), np.uintp(0))


@inlined
def _number(text: Array, at: int, buffer: Array) -> tuple[float, int]:
    """Return the number at ``at``, or NaN, and the position after it."""
    sign = -1.0 if _byte(text, at) == _MINUS else 1.0
    at += _byte(text, at) == _MINUS or _byte(text, at) == _PLUS
    start = at
    mantissa = n_digits = exponent = 0
    while _is_digit(_byte(text, at)):
        mantissa = mantissa * 10 + _byte(text, at) - _ZERO
        n_digits += 1
        at += 1
    if _byte(text, at) == _DOT:
        at += 1
        while _is_digit(_byte(text, at)):
            mantissa = mantissa * 10 + _byte(text, at) - _ZERO
            n_digits += 1
            at += 1
            exponent -= 1
    stop = at
    if _byte(text, at) | 32 == _E:  # in either case
        power = 0
        direction = -1 if _byte(text, at + 1) == _MINUS else 1
        at += 1 + (_byte(text, at + 1) == _MINUS or _byte(text, at + 1) == _PLUS)
        n_digits *= _is_digit(_byte(text, at))  # an exponent without digits makes it no number
        while _is_digit(_byte(text, at)):
            power = min(power * 10 + _byte(text, at) - _ZERO, 10**12)
            at += 1
        exponent += direction * power
    if n_digits == 0:
        return np.nan, at
    if n_digits > 18 or mantissa > 2**53 or abs(exponent) > 22:
        return sign * _rounded(text, start, stop, exponent, buffer), at
    # Both factors are exact, so the one operation rounds correctly.
    return sign * (mantissa / _POWERS[-exponent] if exponent < 0 else mantissa * _POWERS[exponent]), at


@inlined
def _after_tags(text: Array, at: int) -> int:
    """Return where a row's tags end. They are numbers with commas between; a row with none begins with an entry."""
    stop = at
    while _is_digit(_byte(text, at)) or _PLUS <= _byte(text, at) <= _DOT or _is_blank(_byte(text, at)):
        at += 1
        if _ends_field(_byte(text, at)):
            stop = at
    return stop


@compiled
def _parse(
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
                tags[n_rows, 0] = at
                tags[n_rows, 1] = at = _after_tags(text, at)
                labelled = True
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
                index = 0
                first = at
                while _is_digit(_byte(text, at)):
                    digit = _byte(text, at) - _ZERO
                    if at - first >= 18 and index > (_MAX_INDEX - digit) // 10:
                        break
                    index = index * 10 + digit
                    at += 1
                if at == first or _byte(text, at) != _COLON:
                    return n_rows, n_lines, _BAD_ENTRY
                value, at = _number(text, at + 1, buffer)
                if not np.isfinite(value) or not _ends_field(_byte(text, at)):
                    return n_rows, n_lines, _BAD_VALUE
                indices[n_entries], values[n_entries] = index, value
                n_entries += 1
        while _byte(text, at) != _NEWLINE:
            at += 1
        at += 1
        n_lines += 1
        n_rows += labelled
        starts[n_rows] = n_entries
    return n_rows, n_lines, 0


def looks_like_svmlight(head: str) -> bool:
    """Return whether the first line begins with a label and an entry, or most have a label and some an entry."""
    uncommented = (line.partition("#")[0] for line in _UNTAGGED.sub("0", head).split("\n")[:_SNIFFED_LINES])
    starts = [_LINE_START.fullmatch(" ".join(line.split(maxsplit=2)[:2])) for line in uncommented if line.strip()]
    with_entries = [bool(start and ":" in start[0]) for start in starts]
    return not starts or with_entries[0] or (sum(map(bool, starts)) > len(starts) / 2 and any(with_entries))


@dataclass
class _ParsedRange:
    n_lines: int = 0
    """Up to the fault, if there is one."""
    sizes: list[tuple[int, int]] = field(default_factory=list)
    """The rows and the entries of each batch."""
    fault: str = ""
    min_index: int = 1
    max_index: int = 0


def _labels(numbers: Array) -> Array:
    whole = (numbers == np.rint(numbers)).all() and np.abs(numbers).max(initial=0) < 2**53
    return numbers.astype(np.int64) if whole else numbers


def _tags(text: bytes, bounds: Array) -> Array:
    return np.fromiter((text[start:stop].decode() for start, stop in bounds.tolist()), object, len(bounds))


def _parse_range(sink: BatchSink, text_range: TextRange, tagged: bool) -> _ParsedRange:
    parsed = _ParsedRange()
    for text in text_range.pieces():
        characters = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
        max_rows = np.count_nonzero(characters == _NEWLINE)
        max_entries = np.count_nonzero(characters == _COLON)
        labels = np.empty(max_rows)
        tags = np.empty((max_rows if tagged else 0, 2), np.int64)
        starts = np.empty(max_rows + 1, np.int64)
        indices, values = np.empty(max_entries, np.int64), np.empty(max_entries)
        n_rows, n_lines, fault = _parse(characters, labels, tags, starts, indices, values)
        parsed.n_lines += n_lines
        if fault:
            line = text.split(b"\n", n_lines + 1)[n_lines][:60].decode(errors="replace")
            return _ParsedRange(parsed.n_lines, fault=f"{_FAULTS[fault]} The line begins {line!r}.")
        labels = _tags(text, tags[:n_rows]) if tagged else _labels(labels[:n_rows])
        indices, values = indices[: starts[n_rows]], values[: starts[n_rows]]
        parsed.min_index = int(indices.min(initial=parsed.min_index))
        parsed.max_index = int(indices.max(initial=parsed.max_index))
        entries = values, indices.astype(np.int32) if parsed.max_index < 2**31 else indices, starts[: n_rows + 1]
        sink.add({Role.FEATURES: entries, Role.LABELS: labels})
        parsed.sizes.append((n_rows, len(values)))
    return parsed


def _read_batch(index_base: int, n_features: int, batch: Any, column: Hashable, rows: slice) -> Matrix:
    if column != Role.FEATURES:
        return batch[column][rows]
    values, indices, starts = batch[column]
    indices -= index_base
    return slice_rows(csr(values, indices, starts, n_features), rows.start, rows.stop)


def _is_kernel(head: str) -> bool:
    """Return whether two rows have their serial numbers as feature 0, and are symmetric, as LIBSVM's kernels are."""
    rows = [dict(entry.partition(":")[::2] for entry in line.split()[1:4]) for line in head.split("\n", 2)[:2]]
    if [list(row) for row in rows] != [["0", "1", "2"]] * 2:
        return False
    first, second = rows
    return first["0"] == "1" and second["0"] == "2" and first["2"] == second["1"]


def read_svmlight(paths: list[Source], reading: Reading) -> Table:
    """Parse the files. Their indices count from 1, unless some row has an index 0."""
    if _is_kernel(head_of(paths[0], _KERNEL_HEAD_BYTES)):
        raise InputError(
            "It is one of LIBSVM's precomputed kernels, whose feature 0 is a serial number. Save the kernel matrix "
            "as .npy, and use `kernel='precomputed'`."
        )
    ranges = list(chain.from_iterable(of_each(lambda path: split_file(path, reading), paths).values()))
    results = reading.spill(_parse_range, [(text_range, reading.options.tagged) for text_range in ranges])
    n_lines, n_rows = Counter[Source](), Counter[Source]()
    index_base, max_index = 1, 0
    batches: list[tuple[tuple[int, int], tuple[Any, int]]] = []
    for (path, *_), (parsed, spilled) in zip(ranges, results, strict=True):
        if isinstance(parsed, InputError):
            raise parsed
        n_lines[path] += parsed.n_lines
        if parsed.fault:
            raise InputError(f"{path}, line {n_lines[path] + 1}: {parsed.fault}")
        n_rows[path] += sum(height for height, _ in parsed.sizes)
        index_base = min(index_base, parsed.min_index)
        max_index = max(max_index, parsed.max_index)
        batches += zip(parsed.sizes, spilled, strict=True)
    n_features = max(1, max_index + 1 - index_base)
    read = partial(_read_batch, index_base, n_features)
    pieces = [Piece(height, read, file, index, n_entries) for (height, n_entries), (file, index) in batches]
    schema = Schema(index_base=index_base)
    return Table(n_features, np.dtype(np.float64), True, pieces, {Role.LABELS: None}, schema, n_rows)
