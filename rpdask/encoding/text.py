"""From text in any script to hashes: of whole strings, and of words and their n-grams.

The hashes are part of the model format.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.matrices import csr

FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_CRC_POLYNOMIAL = 0xEDB88320  # zlib's
_CRC_STRIDE = 8  # bytes whose tables are looked up side by side


class Strings(NamedTuple):
    utf8: Array
    """Read-only, so that compiled code is needed for one type only."""
    offsets: Array
    """Where each string begins, and where the last ends."""

    @classmethod
    def over(cls, buffer: Any, offsets: Any) -> "Strings":
        utf8 = np.frombuffer(buffer, np.uint8)
        utf8.flags.writeable = False
        return cls(utf8, np.array(offsets, np.int64))

    @classmethod
    def of(cls, values: Iterable[str]) -> "Strings":
        encoded = [value.encode(errors="replace") for value in values]
        return cls.over(b"".join(encoded), list(accumulate(map(len, encoded), initial=0)))

    def between(self, start: int, stop: int) -> "Strings":
        return Strings(self.utf8, self.offsets[start : stop + 1])


@inlined
def fnv_step(hashed: np.uint64, byte: np.uint8) -> np.uint64:
    return (hashed ^ np.uint64(byte)) * _FNV_PRIME


@inlined
def fnv(utf8: Array, start: int, stop: int) -> np.uint64:
    hashed = FNV_START
    for place in range(start, stop):
        hashed = fnv_step(hashed, utf8[place])
    return hashed


def _crc_tables() -> Array:
    """Row k has what a byte adds to the sum when k more bytes follow it."""
    remainders, rows = np.arange(256, dtype=np.uint32), []
    for _ in range(_CRC_STRIDE):
        for _ in range(8):
            remainders = remainders >> 1 ^ (remainders & 1) * np.uint32(_CRC_POLYNOMIAL)
        rows.append(remainders)
    return np.array(rows)


_CRC_TABLES = _crc_tables()


@inlined
def crc32(utf8: Array, start: int, stop: int) -> int:
    """As ``zlib.crc32`` gives it, without a call from Python for each string."""
    crc: Any = 0xFFFFFFFF
    place = start
    while place + _CRC_STRIDE <= stop:
        earlier, crc = crc, 0
        for k in range(_CRC_STRIDE):
            crc ^= np.int64(_CRC_TABLES[_CRC_STRIDE - 1 - k, (earlier >> 8 * k ^ utf8[np.uint64(place + k)]) & 0xFF])
        place += _CRC_STRIDE
    for rest in range(place, stop):
        crc = crc >> 8 ^ np.int64(_CRC_TABLES[0, (crc ^ utf8[rest]) & 0xFF])
    return crc ^ 0xFFFFFFFF


@compiled
def crc32s(utf8: Array, offsets: Array) -> Array:
    """Zero for an empty string."""
    found = np.empty(len(offsets) - 1, np.uint32)
    for i in range(len(found)):
        found[i] = crc32(utf8, offsets[i], offsets[i + 1])
    return found


# Thai and Lao, Myanmar, Khmer, kana and Han. No spaces mark their words, so characters and their pairs stand in.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff]"
)
_BREAK, _LETTER, _MARK, _SYMBOL, _UNSPACED = range(5)
_PAGE = 256  # code points that are classified at a time: all of them would take a second
_CLASSES = np.zeros(0x110000, np.uint8)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LONGEST_NAMED = 80  # bytes of a term that a glossary spells out


def _class_of(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] in "LN" or character == "_":
        return _UNSPACED if UNSPACED.match(character) else _LETTER
    return _MARK if category[0] == "M" else _SYMBOL if category == "So" else _BREAK


@cache
def _classify(page: int) -> None:
    points = range(page * _PAGE, (page + 1) * _PAGE)
    _CLASSES[points.start : points.stop] = [_class_of(chr(point)) for point in points]


def _prepared(cells: Strings) -> Strings:
    """Cells beyond ASCII in lower case and in one Unicode form. Their characters are then in `_CLASSES`."""
    _classify(0)
    if not len(foreign := _beyond_ascii(*cells)):
        return cells
    view, pieces, lengths = cells.utf8.data, list[bytes | memoryview](), np.diff(cells.offsets)
    copied, new_lengths = int(cells.offsets[0]), []
    for start, stop in zip(cells.offsets[foreign].tolist(), cells.offsets[foreign + 1].tolist(), strict=True):
        lowered = unicodedata.normalize("NFKC", str(view[start:stop], "utf-8", "replace")).lower().encode()
        pieces += view[copied:start], lowered
        new_lengths.append(len(lowered))
        copied = stop
    lengths[foreign] = new_lengths
    cells = Strings.over(b"".join([*pieces, view[copied : cells.offsets[-1]]]), np.append(0, np.cumsum(lengths)))
    for page in np.flatnonzero(_pages_in(cells.utf8)).tolist():
        _classify(page)
    return cells


@compiled
def _beyond_ascii(utf8: Array, offsets: Array) -> Array:
    found, count = np.empty(len(offsets) - 1, np.int64), 0
    for i in range(len(found)):
        bits = np.uint8(0)
        for byte in utf8[offsets[i] : offsets[i + 1]]:
            bits |= byte
        found[count] = i
        count += 1 if bits >= 0x80 else 0
    return found[:count]


@inlined
def _character_at(utf8: Array, place: int) -> tuple[Any, Any]:
    """Its code point and its size, if it is beyond ASCII."""
    lead = np.int64(utf8[place])
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead & 0x7F >> size
    for k in range(1, size):
        point = point << 6 | utf8[place + k] & 0x3F
    return point, size


@compiled
def _pages_in(utf8: Array) -> Array:
    found = np.zeros(0x110000 // _PAGE, np.bool_)
    for place in range(len(utf8)):
        if utf8[place] >= 0xC0:
            found[_character_at(utf8, place)[0] // _PAGE] = True
    return found


_ASCII_LETTERS = np.array([ord(chr(c).lower()) * (c < 128 and _class_of(chr(c)) == _LETTER) for c in range(256)], "u1")
"""For a byte that is part of a word by itself, its lower case; else zero."""


class _Words(NamedTuple):
    hashes: Array
    starts: Array
    stops: Array
    paired: Array
    """It and the word before it are neighbours in an unspaced script."""
    firsts: Array
    """Each cell's first word, and the number of all."""


@compiled
def _split(utf8: Array, offsets: Array, classes: Array) -> _Words:
    most = (offsets[-1] - offsets[0]) * 2 // 3 + len(offsets)  # a letter and a symbol are two words in three bytes
    hashes, starts, stops = np.empty(most, np.uint64), np.empty(most, np.int64), np.empty(most, np.int64)
    paired, firsts, count = np.empty(most, np.bool_), np.zeros(len(offsets), np.int64), 0
    for cell in range(len(offsets) - 1):
        place, end, last = offsets[cell], offsets[cell + 1], _BREAK
        while place < end:
            point, size = (np.int64(utf8[place]), 1) if utf8[place] < 0x80 else _character_at(utf8, place)
            kind = classes[point]
            if kind == _BREAK or (kind == _MARK and last == _BREAK):
                place, last = place + size, _BREAK
                continue
            if kind != _MARK and not (kind == _LETTER and last == _LETTER):
                hashes[count], starts[count], paired[count] = FNV_START, place, kind == _UNSPACED and last == _UNSPACED
                count, last = count + 1, kind
            hashed = hashes[count - 1]
            if size > 1:
                for k in range(size):
                    hashed = fnv_step(hashed, utf8[place + k])
                place += size
            while last == _LETTER and place < end and _ASCII_LETTERS[utf8[np.uint64(place)]]:
                hashed = fnv_step(hashed, _ASCII_LETTERS[utf8[np.uint64(place)]])
                place += 1
            hashes[count - 1], stops[count - 1] = hashed, place
        firsts[cell + 1] = count
    return _Words(hashes, starts, stops, paired, firsts)


@inlined
def _bucket(term: np.uint64, width: int) -> np.int64:
    return np.int64((term ^ term >> np.uint64(32)) * _GOLDEN >> np.uint64(32)) & width - 1


@inlined
def _longest_term(words: _Words, first: int, last: int, ngrams: int) -> int:
    """The words in the longest term that ends with the word ``last``, in a cell that begins with ``first``."""
    return min(max(ngrams, 1 + words.paired[last]), last - first + 1)


@inlined
def _sort_buckets(buckets: Array, width: int, counts: Array, out: Array) -> None:
    """They are spread evenly, so their top bits nearly sort them."""
    shift = 0
    while width >> shift > 2 * len(buckets):
        shift += 1
    n_bins = max(1, width >> shift)
    counts[: n_bins + 1] = 0
    for bucket in buckets:
        counts[np.uint64((bucket >> shift) + 1)] += 1
    for k in range(1, n_bins):
        counts[np.uint64(k)] += counts[np.uint64(k - 1)]
    for bucket in buckets:
        out[np.uint64(counts[np.uint64(bucket >> shift)])] = bucket
        counts[np.uint64(bucket >> shift)] += 1
    for k in range(1, len(buckets)):
        bucket, place = out[np.uint64(k)], k
        while place and out[np.uint64(place - 1)] > bucket:
            out[np.uint64(place)] = out[np.uint64(place - 1)]
            place -= 1
        out[np.uint64(place)] = bucket


@compiled
def _count(words: _Words, n_rows: int, ngrams: int, width: int) -> tuple[Array, Array, Array]:
    n_cells, most_terms, longest = len(words.firsts) - 1, max(2, ngrams), 0
    for row in range(n_rows):
        n_words = 0
        for cell in range(row, n_cells, n_rows):
            n_words += words.firsts[cell + 1] - words.firsts[cell]
        longest = max(longest, most_terms * n_words)
    found, ordered, bins = np.empty(longest, np.int32), np.empty(longest, np.int32), np.empty(2 * longest + 2, np.int32)
    counts, buckets = np.empty(most_terms * words.firsts[-1], np.float32), np.empty(most_terms * words.firsts[-1], "i4")
    row_starts, n_entries = np.zeros(n_rows + 1, np.int64), 0
    for row in range(n_rows):
        n_terms = 0
        for cell in range(row, n_cells, n_rows):
            for last in range(words.firsts[cell], words.firsts[cell + 1]):
                term = np.uint64(0)
                for back in range(_longest_term(words, words.firsts[cell], last, ngrams)):
                    term = term * _GOLDEN + words.hashes[np.uint64(last - back)]
                    found[np.uint64(n_terms)] = _bucket(term, width)
                    n_terms += 1
        _sort_buckets(found[:n_terms], width, bins, ordered)
        previous, times = -1, 0
        for bucket in ordered[:n_terms]:
            n_entries, times, previous = n_entries + (bucket != previous), 1 + times * (bucket == previous), bucket
            buckets[np.uint64(n_entries - 1)], counts[np.uint64(n_entries - 1)] = bucket, times
        row_starts[row + 1] = n_entries
    return counts[:n_entries], buckets[:n_entries], row_starts


def count_terms(cells: Strings, n_rows: int, ngrams: int, width: int) -> Matrix:
    """``cells`` are one column after the other. A row counts the terms of all its cells; ``width`` is a power of 2."""
    counts, buckets, starts = _count(_split(*_prepared(cells), _CLASSES), n_rows, ngrams, width)
    return csr(counts, buckets, starts, width)


@compiled
def _all_terms(words: _Words, ngrams: int) -> tuple[Array, Array]:
    """Each term's hash; and its last word and its number of words."""
    most, count = max(2, ngrams) * words.firsts[-1], 0
    terms, places = np.empty(most, np.uint64), np.empty((most, 2), np.int64)
    for cell in range(len(words.firsts) - 1):
        for last in range(words.firsts[cell], words.firsts[cell + 1]):
            term = np.uint64(0)
            for back in range(_longest_term(words, words.firsts[cell], last, ngrams)):
                term = term * _GOLDEN + words.hashes[last - back]
                terms[count], places[count, 0], places[count, 1] = term, last, back + 1
                count += 1
    return terms[:count], places[:count]


@compiled
def _first_in_buckets(terms: Array, taken: Array, most: int) -> tuple[Array, Array]:
    """For up to ``most`` buckets, the place of the first term that falls in each; and those buckets."""
    places, buckets, count = np.empty(most, np.int64), np.empty(most, np.int64), 0
    for place, term in enumerate(terms):
        bucket = _bucket(term, len(taken))
        if count < most and not taken[bucket]:
            places[count], buckets[count], taken[bucket] = place, bucket, True
            count += 1
    return places[:count], buckets[:count]


@compiled
def _are_shared(order: Array, firsts: Array, cells: Array, columns: Array, n_rows: Array) -> Array:
    """Return for each run of equal terms in ``order`` whether two rows have the term in one column."""
    shared = np.zeros(len(firsts) - 1, np.bool_)
    seen_in = np.full((columns[-1] + 1, 2), -1)  # for each column: the last term seen there, and its cell
    for term in range(len(shared)):
        for occurrence in order[firsts[term] : firsts[term + 1]]:
            cell = cells[occurrence]
            seen = seen_in[columns[cell]]
            if n_rows[cell] > 1 or (seen[0] == term and seen[1] != cell):
                shared[term] = True
                break
            seen[0] = term
            seen[1] = cell
    return shared


def commonest_terms(cells: Strings, n_rows: Sequence[Array], ngrams: int, width: int, most: int) -> dict[int, str]:
    """Return the commonest term of each of the buckets that are used most, among the terms that two rows have.

    ``cells`` are the different texts of one column after the other, and ``n_rows`` tell how many rows have each.
    """
    cells = _prepared(cells)
    words = _split(*cells, _CLASSES)
    terms, places = _all_terms(words, ngrams)
    if not len(terms):
        return {}
    order = np.argsort(terms)
    firsts = np.flatnonzero(np.diff(terms[order], prepend=~terms[order[:1]], append=~terms[order[-1:]]))
    cell_of_word = np.repeat(np.arange(len(words.firsts) - 1), np.diff(words.firsts))
    columns = np.repeat(np.arange(len(n_rows)), list(map(len, n_rows)))
    shared = _are_shared(order, firsts, cell_of_word[places[:, 0]], columns, np.concatenate(n_rows))
    by_count = order[firsts[:-1][shared][np.argsort(-np.diff(firsts)[shared], kind="stable")]]
    winners, buckets = _first_in_buckets(terms[by_count], np.zeros(width, bool), most)
    lasts, sizes = places[by_count[winners]].T
    starts, stops = words.starts[lasts - sizes + 1], words.stops[lasts]
    short = stops - starts <= _LONGEST_NAMED
    return dict(zip(buckets[short].tolist(), _spelt(cells.utf8, starts[short], stops[short]), strict=True))


_AS_SPELT = bytes(byte if byte >= 128 else int(_ASCII_LETTERS[byte]) or ord(" ") for byte in range(256))


def _spelt(utf8: Array, starts: Array, stops: Array) -> list[str]:
    """In lower case, with one space between words. All are tidied as one text, since each by itself is slow."""
    text = utf8.tobytes().translate(_AS_SPELT)
    terms = [text[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    return " ".join(b"|".join(terms).decode().split()).split("|") if terms else []
