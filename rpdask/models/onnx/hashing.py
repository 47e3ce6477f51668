"""The CRC-32 of text in ONNX, as a hashed column takes it: of the canonical text, where a number has only one spelling.

No standard operator takes a string apart, so this uses onnxruntime's ``Tokenizer``. A text is then a row of bytes, in
which zeros count as nothing.
"""

import zlib
from itertools import chain, product

import numpy as np

from rpdask.encoding.values import BOOLEANS, canonical
from rpdask.models.onnx.graph import Graph
from rpdask.models.onnx.tensors import Tensor

_CHARACTERS = range(1, 0xD800), range(0xE000, 0x33480), range(0xE0000, 0xE0200)  # all but planes for private use
_ALL_ONES = 2**32 - 1
_MOST_EXPONENT_DIGITS = 3
_FAR = 2**40  # beyond any position in a text
_ZERO, _NINE, _POINT, _MINUS, _PLUS, _SMALL_E, _CAPITAL_E = b"09.-+eE"


def hashes_of(cells: Tensor, are_canonical: bool) -> Tensor:
    """Return a matrix of hashes for one of text. An empty cell's is zero."""
    texts = cells.new("Concat", ["0"], cells.then("Reshape", [-1]), axis=0)  # so that no tensor below is empty
    text_bytes = _bytes_of(texts)
    hashes = _crc32(text_bytes)
    if are_canonical:
        hashes = _with_canonical_booleans(texts, _with_canonical_numbers(text_bytes, hashes))
    return hashes.then("Slice", [1], [_FAR]).then("Reshape", cells.then("Shape"), allowzero=1)


def _bytes_of(texts: Tensor) -> Tensor:
    """ASCII has no zeros between its bytes."""
    characters = [chr(code).encode() for code in chain(*_CHARACTERS)]
    tokens = texts.then("Tokenizer", domain="com.microsoft", mark=0, mincharnum=1, pad_value="", separators=[""])
    packed = [int.from_bytes(character, "little") for character in characters]
    words = tokens.then(
        "LabelEncoder", domain="ai.onnx.ml", keys_strings=characters, values_int64s=packed, default_int64=0
    )
    shifts = 256 ** np.arange(4)
    n_bytes = (words.then("ReduceMax") >= shifts[None]).count().then("Reshape", [1])
    of_characters = words.then("Unsqueeze", [2]) / words.new("Slice", shifts, [0], n_bytes) % 256
    return of_characters.then("Flatten")


def _crc32(text_bytes: Tensor) -> Tensor:
    body = Graph(next(text_bytes.graph.names))
    state, byte = (Tensor(body, body.input(next(body.names), np.int64, [None])) for _ in range(2))
    table = np.array([zlib.crc32(bytes([value]), _ALL_ONES) ^ _ALL_ONES for value in range(256)])
    renewed = ((state ^ byte) % 256).index_into(table) ^ state / 256
    body.output((byte > 0).choose(renewed, state).name, next(body.names), np.int64, [None])
    start = text_bytes.new("Expand", _ALL_ONES, text_bytes.then("Shape", end=1))
    return start.then("Scan", text_bytes.then("Transpose"), body=body.finished(), num_scan_inputs=1) ^ _ALL_ONES


def _with_canonical_booleans(texts: Tensor, hashes: Tensor) -> Tensor:
    spellings = ["".join(letters) for word in BOOLEANS for letters in product(*zip(word, word.upper(), strict=True))]
    table = {"keys_strings": spellings, "values_int64s": [zlib.crc32(canonical(word).encode()) for word in spellings]}
    found = texts.then("LabelEncoder", domain="ai.onnx.ml", default_int64=0, **table)
    return (found > 0).choose(found, hashes)


class _Numbers:
    """Texts, read as a sign, a mantissa and an exponent. Each property is a column, or has one for each byte."""

    def __init__(self, text_bytes: Tensor) -> None:
        self.bytes = text_bytes
        # Beside a wider character, zeros stand between the bytes of ASCII.
        self.positions = (text_bytes > 0).astype(np.int64).then("CumSum", 1) - 1
        self.length = (text_bytes > 0).count()
        is_digit = (text_bytes >= _ZERO) & (text_bytes <= _NINE)
        self.end = self.first(text_bytes.equals(_SMALL_E) | text_bytes.equals(_CAPITAL_E), self.length)
        self.point = self.first(text_bytes.equals(_POINT), self.end).at_most(self.end)
        self.in_mantissa = is_digit & (self.positions < self.end)
        self.in_exponent = is_digit & (self.positions > self.end)

    def first(self, is_wanted: Tensor, default: Tensor) -> Tensor:
        return is_wanted.choose(self.positions, default).then("ReduceMin", [1])

    def count_at(self, position: Tensor | int, *wanted: int) -> Tensor:
        is_wanted = self.bytes.index_into(np.isin(np.arange(256), wanted))
        return (is_wanted & self.positions.equals(position)).count()

    @property
    def are_valid(self) -> Tensor:
        n_digits = self.in_mantissa.count()
        n_points = (self.point < self.end).astype(np.int64)
        has_mantissa = (n_digits > 0) & (self.count_at(0, _MINUS, _PLUS) + n_digits + n_points).equals(self.end)
        n_digits = self.in_exponent.count()
        stop = self.end + 1 + self.count_at(self.end + 1, _MINUS, _PLUS) + n_digits
        has_exponent = (n_digits > 0) & (n_digits <= _MOST_EXPONENT_DIGITS) & stop.equals(self.length)
        return has_mantissa & (self.end.equals(self.length) | has_exponent)

    @property
    def places(self) -> Tensor:
        """For each digit of the mantissa, its power of ten."""
        powers = (self.length - 1 - self.positions).at_most(_MOST_EXPONENT_DIGITS).index_into(10 ** np.arange(4))
        exponent = self.in_exponent.choose((self.bytes - _ZERO) * powers, 0).then("ReduceSum", [1])
        exponent = exponent * (1 - 2 * self.count_at(self.end + 1, _MINUS))
        return self.point - self.positions - (self.positions < self.point).astype(np.int64) + exponent

    def spelt(self) -> Tensor:
        """Return their bytes without an exponent, a plus or needless zeros."""
        counts = self.in_mantissa & (self.bytes > _ZERO)
        places = counts.choose(self.places, 0)
        highest = places.then("ReduceMax", [1]).at_least(0)
        lowest = places.then("ReduceMin", [1]).at_most(0)
        n_digits = highest - lowest + 1
        slots = self.bytes.new("Range", 0, n_digits.then("ReduceMax", keepdims=0), 1)
        zeros = (n_digits > slots).choose(_ZERO, 0)
        values = counts.choose(self.bytes - _ZERO, 0)
        digits = zeros.then("ScatterElements", highest - places, values, axis=1, reduction="add")
        is_whole = highest >= slots
        sign = (counts.count() > 0).choose(self.count_at(0, _MINUS) * _MINUS, 0)
        return sign.beside(is_whole.choose(digits, 0), (lowest < 0).choose(_POINT, 0), is_whole.choose(0, digits))


def _with_canonical_numbers(text_bytes: Tensor, hashes: Tensor) -> Tensor:
    rows = _Numbers(text_bytes).are_valid.then("Reshape", [-1]).then("NonZero").then("Reshape", [-1])
    return hashes.then("ScatterElements", rows, _crc32(_Numbers(text_bytes.then("Gather", rows)).spelt()))
