"""The hashing trick for text in any script: hashes of whole strings, and counts of hashed words and n-grams.

Text is folded, as by Unicode's NFKC_Casefold, and split into words. Each word is hashed with FNV-1a. A *term* is a word
or an n-gram: a polynomial in its words' hashes, which Fibonacci hashing sends to a *bucket*, the number of its feature.
A character n-gram is such a polynomial in the code points of a word, with a space at each of its ends.
The hashes are part of the model format. Columns that are not *canonical*, as all were up to format 2, only have NFKC
and lower case, and a word for each symbol. Casts to ``np.uint64`` spare numba's test for a negative index.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.matrices import csr

_FNV_START = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_CRC_POLYNOMIAL = 0xEDB88320  # zlib's
_CRC_STRIDE = 8  # bytes whose tables are looked up side by side
_LONGEST_NAMED = 80  # bytes of a term that can name its bucket
_PAGE = 256  # code points that are classified at a time: all of them would take a second
_BREAK, _LETTER, _MARK, _SYMBOL, _UNSPACED, _FLAG, _IGNORED, _JOINER, _MODIFIER, _KEYCAP = range(10)
_CLASSES = np.zeros((2, 0x110000), np.uint8)  # of each code point, once its page is classified; [1] if canonical
_CANONICAL_CLASSES = {
    _JOINER: re.compile("\u200d"),
    _KEYCAP: re.compile("\u20e3"),
    _FLAG: re.compile("[\U0001f1e6-\U0001f1ff]"),
    _MODIFIER: re.compile("[\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]"),  # skin tones, and the tags of regions
    _IGNORED: re.compile(  # Unicode's Default_Ignorable_Code_Point
        "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
        "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
    ),
    # Emoji that are newer than Python's tables, or that count as mathematical signs or punctuation:
    _SYMBOL: re.compile("[\U0001f000-\U0001faff\u2194\u25fb-\u25fe\u2934\u2935\u3030\u303d]"),
}
_HASH_SIGN, _ASTERISK, _SPACE = b"#* "
_KEYCAPS = re.compile("([0-9#*])\ufe0f?\u20e3")
# Thai and Lao, Myanmar, Khmer, kana and Han. No spaces mark their words, so characters and their pairs stand in.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff]"
)


class Strings(NamedTuple):
    """Strings end to end in one buffer, as Arrow keeps them."""

    utf8: Array
    """Read-only, so that compiled code is needed for one type only."""
    offsets: Array
    """Where each string begins, and where the last ends."""

    @classmethod
    def over(cls, buffer: Any, offsets: ArrayLike) -> "Strings":
        utf8 = np.frombuffer(buffer, np.uint8)
        utf8.flags.writeable = False
        return cls(utf8, np.array(offsets, np.int64))

    @classmethod
    def of(cls, values: Iterable[str]) -> "Strings":
        encoded = [value.encode(errors="replace") for value in values]
        return cls.over(b"".join(encoded), list(accumulate(map(len, encoded), initial=0)))

    def texts_at(self, indices: Array) -> Iterator[str]:
        view = self.utf8.data
        ranges = zip(self.offsets[indices].tolist(), self.offsets[indices + 1].tolist(), strict=True)
        return (str(view[start:stop], "utf-8", "replace") for start, stop in ranges)


@inlined
def _fnv_step(hashed: np.uint64, byte: np.uint8) -> np.uint64:
    return (hashed ^ np.uint64(byte)) * _FNV_PRIME


def _crc_tables() -> Array:
    """Return a table whose row k has what a byte adds to the checksum when k more bytes follow it."""
    remainders = np.arange(256, dtype=np.uint32)
    tables = np.empty((_CRC_STRIDE, 256), np.uint32)
    for table in tables:
        for _ in range(8):
            remainders = remainders >> 1 ^ (remainders & 1) * np.uint32(_CRC_POLYNOMIAL)
        table[:] = remainders
    return tables


_CRC_TABLES = _crc_tables()


@inlined
def crc32(utf8: Array, start: int, stop: int) -> int:
    """Return what ``zlib.crc32`` does, without a call from Python for each string."""
    crc: Any = 0xFFFFFFFF
    i = start
    while i + _CRC_STRIDE <= stop:
        earlier, crc = crc, 0
        for k in range(_CRC_STRIDE):
            crc ^= np.int64(_CRC_TABLES[_CRC_STRIDE - 1 - k, (earlier >> 8 * k ^ utf8[np.uint64(i + k)]) & 0xFF])
        i += _CRC_STRIDE
    for rest in range(i, stop):
        crc = crc >> 8 ^ np.int64(_CRC_TABLES[0, (crc ^ utf8[rest]) & 0xFF])
    return crc ^ 0xFFFFFFFF


@compiled
def crc32s(utf8: Array, offsets: Array) -> Array:
    """Return each string's CRC-32, which is zero for an empty one."""
    checksums = np.empty(len(offsets) - 1, np.uint32)
    for i in range(len(checksums)):
        checksums[i] = crc32(utf8, offsets[i], offsets[i + 1])
    return checksums


def _class_of(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] in "LN" or character == "_":
        return _UNSPACED if UNSPACED.match(character) else _LETTER
    if category[0] == "M":
        return _MARK
    return _SYMBOL if category == "So" else _BREAK


def _canonical_class_of(character: str) -> int:
    special = (kind for kind, characters in _CANONICAL_CLASSES.items() if characters.match(character))
    return next(special, _class_of(character))


# For a byte that is a letter by itself, its lower case; else zero.
_ASCII_LETTERS = np.zeros(256, np.uint8)
_ASCII_LETTERS[:128] = [ord(letter.lower()) if _class_of(letter) == _LETTER else 0 for letter in map(chr, range(128))]
# For `bytes.translate`: lower-cases ASCII letters, and turns the rest of ASCII into spaces.
_TO_NAME = _ASCII_LETTERS[:128].tobytes().replace(b"\0", b" ") + bytes(range(128, 256))


@cache
def _classify(page: int) -> None:
    points = range(page * _PAGE, (page + 1) * _PAGE)
    for classes, class_of in zip(_CLASSES, (_class_of, _canonical_class_of), strict=True):
        classes[points.start : points.stop] = [class_of(chr(point)) for point in points]


def _lowered(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _folded(text: str) -> str:
    """Return it in NFKC and without case, with spaces around any keycap. Ignorable characters are skipped later."""
    caseless = text.casefold()
    folded = unicodedata.normalize("NFKC", caseless)
    if folded != caseless:  # which may have brought new capitals, or put marks in another order
        folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return _KEYCAPS.sub(" \\1\u20e3 ", folded) if "\u20e3" in folded else folded


def _normalised(cells: Strings, canonical: bool) -> Strings:
    """Fold the cells that go beyond ASCII, and enter all characters in `_CLASSES`."""
    _classify(0)
    non_ascii = _beyond_ascii(*cells)
    if not len(non_ascii):
        return cells
    fold = _folded if canonical else _lowered
    view = cells.utf8.data
    copied = int(cells.offsets[0])
    pieces: list[bytes | memoryview] = []  # in turn, unchanged cells and a normalised one
    for start, stop in zip(cells.offsets[non_ascii].tolist(), cells.offsets[non_ascii + 1].tolist(), strict=True):
        pieces += view[copied:start], fold(str(view[start:stop], "utf-8", "replace")).encode()
        copied = stop
    lengths = np.diff(cells.offsets)
    lengths[non_ascii] = list(map(len, pieces[1::2]))
    cells = Strings.over(b"".join([*pieces, view[copied : cells.offsets[-1]]]), np.append(0, np.cumsum(lengths)))
    for page in np.flatnonzero(_pages_in(cells.utf8)).tolist():
        _classify(page)
    return cells


@compiled
def _beyond_ascii(utf8: Array, offsets: Array) -> Array:
    cells = np.empty(len(offsets) - 1, np.int64)
    count = 0
    for i in range(len(cells)):
        bits = np.uint8(0)
        for byte in utf8[offsets[i] : offsets[i + 1]]:
            bits |= byte
        cells[count] = i
        count += 1 if bits >= 0x80 else 0
    return cells[:count]


@inlined
def _character_at(utf8: Array, i: int) -> tuple[Any, Any]:
    """Decode a character beyond ASCII: return its code point and its size in bytes."""
    lead = np.int64(utf8[i])
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead & 0x7F >> size
    for k in range(1, size):
        point = point << 6 | utf8[i + k] & 0x3F
    return point, size


@compiled
def _pages_in(utf8: Array) -> Array:
    used = np.zeros(0x110000 // _PAGE, np.bool_)
    for i in range(len(utf8)):
        if utf8[i] >= 0xC0:
            used[_character_at(utf8, i)[0] // _PAGE] = True
    return used


class _Words(NamedTuple):
    hashes: Array
    starts: Array
    stops: Array
    paired: Array
    """Whether it and the word before it are neighbours in an unspaced script."""
    firsts: Array
    """Each cell's first word, and then the number of words."""


@compiled
def _tokenise(utf8: Array, offsets: Array, classes: Array) -> _Words:
    most = (offsets[-1] - offsets[0]) * 2 // 3 + len(offsets)  # a letter and a symbol are two words in three bytes
    hashes = np.empty(most, np.uint64)
    starts, stops = np.empty(most, np.int64), np.empty(most, np.int64)
    paired = np.empty(most, np.bool_)
    firsts = np.zeros(len(offsets), np.int64)
    count = 0
    for cell in range(len(offsets) - 1):
        i, end = offsets[cell], offsets[cell + 1]
        word_kind = _BREAK
        is_joined = False  # a symbol that comes now belongs to the emoji before
        while i < end:
            point, size = (np.int64(utf8[i]), 1) if utf8[i] < 0x80 else _character_at(utf8, i)
            kind = classes[point]
            if kind >= _FLAG:
                if kind == _MODIFIER and word_kind == _SYMBOL:
                    kind = _MARK
                elif kind == _FLAG:  # a pair of these letters is a country's flag
                    kind, word_kind = (_MARK, _SYMBOL) if word_kind == _FLAG else (_FLAG, word_kind)
                elif kind == _KEYCAP:
                    kind = _MARK
                    if word_kind == _BREAK and i > offsets[cell] and utf8[i - 1] in (_HASH_SIGN, _ASTERISK):
                        hashes[count], starts[count] = _fnv_step(_FNV_START, utf8[i - 1]), i - 1
                        paired[count] = False
                        count += 1
                        word_kind = _SYMBOL
                else:
                    is_joined |= kind == _JOINER and word_kind == _SYMBOL
                    i += size
                    continue
            goes_on = kind == _MARK or (kind == word_kind and (kind == _LETTER or is_joined))
            is_joined = False
            if kind == _BREAK or (kind == _MARK and word_kind == _BREAK):
                i += size
                word_kind = _BREAK
                continue
            if not goes_on:
                hashes[count], starts[count] = _FNV_START, i
                paired[count] = kind == _UNSPACED and word_kind == _UNSPACED
                count += 1
                word_kind = kind
            hashed = hashes[count - 1]
            if size > 1:
                for k in range(size):
                    hashed = _fnv_step(hashed, utf8[i + k])
                i += size
            while word_kind == _LETTER and i < end and _ASCII_LETTERS[utf8[np.uint64(i)]]:
                hashed = _fnv_step(hashed, _ASCII_LETTERS[utf8[np.uint64(i)]])
                i += 1
            hashes[count - 1], stops[count - 1] = hashed, i
        firsts[cell + 1] = count
    return _Words(hashes, starts, stops, paired, firsts)


@inlined
def _bucket(term: np.uint64, width: int) -> np.int64:
    return np.int64((term ^ term >> np.uint64(32)) * _GOLDEN >> np.uint64(32)) & width - 1


@inlined
def _longest_term(words: _Words, first: int, last: int, ngrams: int) -> int:
    """Count the words of the longest term that ends with the word ``last``, in a cell that begins with ``first``."""
    return min(max(ngrams, 1 + words.paired[last]), last - first + 1)


def _words_of(cells: Strings, canonical: bool) -> tuple[Strings, _Words]:
    cells = _normalised(cells, canonical)
    return cells, _tokenise(*cells, _CLASSES[int(canonical)])


def were_other_words(cells: Strings) -> bool:
    """Return whether the cells have other words now than in a column that is not canonical."""
    cells = Strings.of(cells.texts_at(_beyond_ascii(*cells)))
    old, new = (_words_of(cells, canonical)[1] for canonical in (False, True))
    return not np.array_equal(old.hashes[: old.firsts[-1]], new.hashes[: new.firsts[-1]])


def count_terms(
    cells: Strings, n_rows: int, ngrams: int, width: int, canonical: bool = True, char_ngrams: int = 0
) -> Matrix:
    """Count each row's terms in ``width`` buckets, a power of 2. ``cells`` are one column after the other."""
    cells, words = _words_of(cells, canonical)
    characters = _Characters(cells.utf8, _CLASSES[int(canonical)], np.zeros(char_ngrams, np.uint64))
    counts, buckets, indptr = _count(words, characters, n_rows, ngrams, width)
    return csr(counts, buckets, indptr, width)


class _Characters(NamedTuple):
    utf8: Array
    classes: Array
    terms: Array
    """The n-grams that end with the last character, the shortest first. Zero is none."""


@inlined
def _add_character(terms: Array, point: int, width: int, buckets: Array, n_buckets: int) -> int:
    """Write the buckets of the n-grams that it ends, and return how many there now are."""
    for length in range(len(terms) - 1, -1, -1):
        earlier = terms[length - 1] if length else _FNV_START
        terms[length] = (earlier * _GOLDEN + np.uint64(point)) * np.uint64(earlier != 0)
        buckets[np.uint64(n_buckets)] = _bucket(terms[length], width)
        n_buckets += terms[length] != 0 and (length > 0 or point != _SPACE)
    return n_buckets


@inlined
def _add_characters(words: _Words, word: int, is_last: bool, characters: Any, width: int, out: Any) -> int:
    """Neighbours in an unspaced script count as one word."""
    utf8, classes, terms = characters
    buckets, n_buckets = out
    if not words.paired[word]:
        terms[:] = 0
        n_buckets = _add_character(terms, _SPACE, width, buckets, n_buckets)
    i = words.starts[word]
    while i < words.stops[word]:
        point, size = (np.int64(_ASCII_LETTERS[utf8[i]] or utf8[i]), 1) if utf8[i] < 0x80 else _character_at(utf8, i)
        if classes[point] != _IGNORED and classes[point] != _JOINER:
            n_buckets = _add_character(terms, point, width, buckets, n_buckets)
        i += size
    if is_last or not words.paired[word + 1]:
        n_buckets = _add_character(terms, _SPACE, width, buckets, n_buckets)
    return n_buckets


@compiled
def _count(words: _Words, characters: _Characters, n_rows: int, ngrams: int, width: int) -> tuple[Array, Array, Array]:
    n_cells = len(words.firsts) - 1
    char_ngrams = len(characters.terms)
    longest = most = 0
    for row in range(n_rows):
        n_terms = 0
        for cell in range(row, n_cells, n_rows):
            first, stop = words.firsts[cell], words.firsts[cell + 1]
            n_bytes = words.stops[stop - 1] - words.starts[first] if stop > first else 0
            n_terms += max(2, ngrams) * (stop - first) + char_ngrams * (n_bytes + 2 * (stop - first))
        longest = max(longest, n_terms)
        most += n_terms
    unordered, ordered = np.empty(longest, np.int32), np.empty(longest, np.int32)
    bins = np.empty(2 * longest + 2, np.int32)
    counts = np.empty(most, np.float32)
    buckets = np.empty(len(counts), np.int32)
    indptr = np.zeros(n_rows + 1, np.int64)
    n_entries = 0
    for row in range(n_rows):
        n_terms = 0
        for cell in range(row, n_cells, n_rows):
            for last in range(words.firsts[cell], words.firsts[cell + 1]):
                term = np.uint64(0)
                for back in range(_longest_term(words, words.firsts[cell], last, ngrams)):
                    term = term * _GOLDEN + words.hashes[np.uint64(last - back)]
                    unordered[np.uint64(n_terms)] = _bucket(term, width)
                    n_terms += 1
                if char_ngrams:
                    is_last = last + 1 == words.firsts[cell + 1]
                    n_terms = _add_characters(words, last, is_last, characters, width, (unordered, n_terms))
        _sort_buckets(unordered[:n_terms], width, bins, ordered)
        previous, run_length = -1, 0
        for bucket in ordered[:n_terms]:  # without a branch, since repeats cannot be predicted
            n_entries += bucket != previous
            run_length = 1 + run_length * (bucket == previous)
            previous = bucket
            buckets[np.uint64(n_entries - 1)], counts[np.uint64(n_entries - 1)] = bucket, run_length
        indptr[row + 1] = n_entries
    return counts[:n_entries], buckets[:n_entries], indptr


@inlined
def _sort_buckets(buckets: Array, width: int, counts: Array, out: Array) -> None:
    """Do a counting sort on the top bits, which nearly sorts evenly spread buckets, and then an insertion sort."""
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
        bucket = out[np.uint64(k)]
        i = k
        while i and out[np.uint64(i - 1)] > bucket:
            out[np.uint64(i)] = out[np.uint64(i - 1)]
            i -= 1
        out[np.uint64(i)] = bucket


def commonest_terms(
    cells: Strings, n_rows: Sequence[Array], ngrams: int, width: int, most: int, canonical: bool = True
) -> dict[int, str]:
    """Return the commonest term of each of the buckets that are used most, among the terms that two rows have.

    ``cells`` are the different texts of one column after the other, and ``n_rows`` tell how many rows have each.
    """
    cells, words = _words_of(cells, canonical)
    terms, extents = _all_terms(words, ngrams)
    if not len(terms):
        return {}
    order = np.argsort(terms)
    run_starts = np.flatnonzero(np.diff(terms[order], prepend=~terms[order[:1]], append=~terms[order[-1:]]))
    cell_of_word = np.repeat(np.arange(len(words.firsts) - 1), np.diff(words.firsts))
    columns = np.repeat(np.arange(len(n_rows)), list(map(len, n_rows)))
    shared = _are_shared(order, run_starts, cell_of_word[extents[:, 0]], columns, np.concatenate(n_rows))
    by_count = order[run_starts[:-1][shared][np.argsort(-np.diff(run_starts)[shared], kind="stable")]]
    commonest, buckets = _first_in_buckets(terms[by_count], np.zeros(width, bool), most)
    last_words, n_words = extents[by_count[commonest]].T
    starts, stops = words.starts[last_words - n_words + 1], words.stops[last_words]
    short = stops - starts <= _LONGEST_NAMED
    return dict(zip(buckets[short].tolist(), _term_names(cells.utf8, starts[short], stops[short]), strict=True))


@compiled
def _all_terms(words: _Words, ngrams: int) -> tuple[Array, Array]:
    """Return each term's hash, and its extent: its last word and its number of words."""
    terms = np.empty(max(2, ngrams) * words.firsts[-1], np.uint64)
    extents = np.empty((len(terms), 2), np.int64)
    count = 0
    for cell in range(len(words.firsts) - 1):
        for last in range(words.firsts[cell], words.firsts[cell + 1]):
            term = np.uint64(0)
            for back in range(_longest_term(words, words.firsts[cell], last, ngrams)):
                term = term * _GOLDEN + words.hashes[last - back]
                terms[count] = term
                extents[count, 0], extents[count, 1] = last, back + 1
                count += 1
    return terms[:count], extents[:count]


@compiled
def _are_shared(order: Array, run_starts: Array, cells: Array, columns: Array, n_rows: Array) -> Array:
    """Return for each run of equal terms in ``order`` whether two rows have the term in one column."""
    shared = np.zeros(len(run_starts) - 1, np.bool_)
    seen_in = np.full((columns[-1] + 1, 2), -1)  # for each column: the last term seen there, and its cell
    for term in range(len(shared)):
        for occurrence in order[run_starts[term] : run_starts[term + 1]]:
            cell = cells[occurrence]
            seen = seen_in[columns[cell]]
            if n_rows[cell] > 1 or (seen[0] == term and seen[1] != cell):
                shared[term] = True
                break
            seen[0] = term
            seen[1] = cell
    return shared


@compiled
def _first_in_buckets(terms: Array, taken: Array, most: int) -> tuple[Array, Array]:
    """Return the index of the first term in each of up to ``most`` buckets, and those buckets."""
    indices, buckets = np.empty(most, np.int64), np.empty(most, np.int64)
    count = 0
    for i, term in enumerate(terms):
        bucket = _bucket(term, len(taken))
        if count < most and not taken[bucket]:
            indices[count], buckets[count] = i, bucket
            taken[bucket] = True
            count += 1
    return indices[:count], buckets[:count]


def _term_names(utf8: Array, starts: Array, stops: Array) -> list[str]:
    """Return the terms in lower case, with one space between words. They are cleaned as one text, for speed."""
    text = utf8.tobytes().translate(_TO_NAME)
    terms = [text[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    return " ".join(b"|".join(terms).decode().split()).split("|") if terms else []
