"""A compiled parser for svmlight lines: ``label [qid:n] index:value ... [# comment]``."""

import numpy as np
from numba import types

from rpdask.native.jit import Array, compiled, inlined

FAULTS = (
    "",
    "the label is not a number. Is this an svmlight file?",
    "it has several labels. To learn each as a tag, use --multilabel.",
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
