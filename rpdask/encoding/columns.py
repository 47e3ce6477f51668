"""The kinds of a table's columns. Each is one class, which knows its features and what follows from them.

To add a kind, subclass the family whose cells are read alike (`Numeric`, `Categorical` or `Words`), and have
`rpdask.ingestion.infer` choose it. A class's ``kind`` and its fields are part of the store and model formats.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol
from unicodedata import normalize

import numpy as np

from rpdask.encoding.text import Strings, crc32s
from rpdask.encoding.values import ValueIndex, canonical, canonical_hashes, commonest_spellings, identity, plainly_spelt
from rpdask.errors import InputError
from rpdask.native.jit import Array

HIDDEN_LEVEL = ""  # stands for one that a model must not give away. Its feature is always zero.
MAX_LEVELS = 256  # a column with more values is hashed, so that its description has a limit
PLAIN = "decimal point"
_WORD_BITS = 18  # a vocabulary seldom passes 100,000 words that matter,
_NGRAM_BITS = 20  # but has many more pairs
_BUCKETS_PER_VALUE = 16  # then one value in 16 shares its bucket
_GENEROUS_WIDTH = 2**20  # past it, weights cost more memory than that gains
_LEAST_BUCKETS_PER_VALUE = 2
_MOST_BUCKETS = 2**22
_DENSE_INDICATORS = 512  # with more, and more than numbers, sparse rows are the smaller
_KINDS: dict[str, type["Column"]] = {}


class Move(NamedTuple):
    """Features that go to other positions together. If there are fewer of those, the features fold onto them."""

    first: int
    width: int
    target: int
    target_width: int


class OnnxBuilder(Protocol):
    hashes: dict[str, str]

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str: ...

    def column_input(self, name: str, dtype: Any, about: str, width: int | None = None) -> str: ...

    def cast(self, value: Any) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Column:
    """It fills ``width`` features, from number ``first`` on."""

    kind: ClassVar[str]
    is_hashed: ClassVar[bool] = False
    """Its features do not tell its values, so a store also keeps each cell's hash."""
    name: str
    width: int = 1
    first: int = 0
    sparse: bool = False
    """It makes the table's rows sparse."""
    empty: bool = False
    """No cell had a value, so its kind is only a guess."""
    canonical: bool = False
    """Up to model format 2, values were hashed as they were spelt, words had only lower case, and text no time zone."""
    respelt: bool = False
    """It is canonical, and that made a difference to some of its cells."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    @staticmethod
    def from_plain(plain: Mapping[str, Any]) -> "Column":
        kind = _KINDS[plain["kind"]]
        return kind(**{field.name: plain[field.name] for field in fields(kind) if field.name in plain})

    def as_plain(self) -> dict[str, Any]:
        return {"kind": self.kind} | {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def features(self) -> slice:
        return slice(self.first, self.first + self.width)

    @property
    def settings(self) -> str:
        """What must be the same in a second table, for a message."""
        return f"{self.kind} (width {self.width})"

    @property
    def summary(self) -> str:
        """What became of it, if the user needs to be told."""
        return ""

    def feature_name(self, offset: int, glossary: Mapping[int, str]) -> str:
        return self.name

    def named_features(self, glossary: Mapping[int, str]) -> Array:
        """Return the offsets of the features whose names mean something."""
        return np.arange(self.width)

    def union(self, other: "Column") -> "Column":
        """Return a column of this name that can hold the values of both, as far as there is one."""
        if self.empty and not other.empty:
            return replace(other, name=self.name)
        return replace(self, respelt=True) if other.respelt and self.canonical else self

    def hashes(self, cells: Strings) -> Array:
        """Return the CRC-32 of each cell, which is zero if it is missing."""
        return crc32s(*cells)

    @property
    def tells_spellings_apart(self) -> bool:
        """Whether two spellings of one value may have different features."""
        return self.is_hashed and not self.canonical

    def check_read_like(self, trained: "Column") -> None:
        """Refuse features that an older or a newer rule has made otherwise than the ``trained`` column's."""
        is_too_new = self.respelt and trained.tells_spellings_apart
        is_too_old = self.is_hashed and not self.canonical and trained.is_hashed and trained.respelt
        if is_too_new or is_too_old:
            raise InputError(
                f"The column {self.name!r} has words or values that rpdask 0.2 read otherwise than later releases, "
                "and one side was made by each. Give the file itself instead of a store, or make the older side anew."
            )

    def needs_hashes_for(self, trained: "Column") -> bool:
        """Return whether the ``trained`` column's features follow only from the hashes of this one's cells."""
        is_finer = type(self) is type(trained) and self.width >= trained.width
        return self.is_hashed and isinstance(trained, Categorical) and not is_finer

    def moves_to(self, trained: "Column") -> list[Move]:
        """Return how its features become those of the ``trained`` column."""
        if self._folds_onto(trained):
            return [Move(self.first, self.width, trained.first, trained.width)]
        if self.empty or trained.empty:
            return []
        raise InputError(
            f"The column {self.name!r} was {trained.settings} before, but is {self.settings} here. Check its "
            "values. If this is a store, give the file that it was made from."
        )

    def _folds_onto(self, trained: "Column") -> bool:
        return type(self) is type(trained) and self.width == trained.width

    def onnx_entries(self, graph: OnnxBuilder) -> tuple[str, str]:
        """Add its input to the graph. Return each row's values, and the features that they belong to."""
        raise InputError(
            f"The column {self.name!r} holds {self.summary}, which ONNX's operators cannot make. Export with "
            "`inputs='features'`, and give that graph the rows of rpdask.encode(model, table)."
        )


@dataclass(frozen=True, kw_only=True)
class Numeric(Column):
    """Its cells are read as numbers, one for each feature."""

    def _with_features(self, graph: OnnxBuilder, values: str) -> tuple[str, str]:
        return values, graph("Expand", self.first + np.arange(self.width), graph("Shape", values))


@dataclass(frozen=True, kw_only=True)
class Number(Numeric):
    kind = "number"
    onnx_hint: ClassVar[str] = "NaN if missing"
    spelling: str = PLAIN
    """The format of its cells, if they are text."""
    fill: float = np.nan
    """The training mean, which is imputed in missing cells. A column of a matrix has none."""
    unit: str = ""
    """The currency or unit that its cells had."""

    @property
    def settings(self) -> str:
        return f"a {self.kind}" + f" in {self.unit}" * bool(self.unit)

    @property
    def summary(self) -> str:
        remarks = [self.spelling] * (self.spelling != PLAIN) + [f"in {self.unit}"] * bool(self.unit)
        return ", ".join(remarks)

    def _folds_onto(self, trained: Column) -> bool:
        if not isinstance(trained, Number):
            return False
        have_one_unit = self.unit == trained.unit or not (self.unit and trained.unit)
        return self.empty or (super()._folds_onto(trained) and have_one_unit)

    def onnx_entries(self, graph: OnnxBuilder) -> tuple[str, str]:
        values = graph.column_input(self.name, float, self.onnx_hint)
        return self._with_features(graph, graph("Where", graph("IsNaN", values), float(self.fill), values))


@dataclass(frozen=True, kw_only=True)
class Date(Number):
    kind = "date"
    onnx_hint = "days since 1970; NaN if missing"

    @property
    def summary(self) -> str:
        return f"{self.spelling}, as days since 1970"


@dataclass(frozen=True, kw_only=True)
class NumberList(Numeric):
    kind = "list"

    @property
    def summary(self) -> str:
        return f"lists, as {self.width:,} features"

    def feature_name(self, offset: int, glossary: Mapping[int, str]) -> str:
        return f"{self.name}[{offset}]"

    def onnx_entries(self, graph: OnnxBuilder) -> tuple[str, str]:
        return self._with_features(graph, graph.column_input(self.name, float, "", self.width))


@dataclass(frozen=True, kw_only=True)
class Categorical(Column):
    """Its cells are read as text, and each sets at most one feature to 1."""

    def offset_of(self, value: str) -> int:
        """Return that of the value's feature, or -1."""
        raise NotImplementedError

    def offsets_of_hashes(self, hashes: Array) -> Array:
        """Return the same for the values with these CRC-32s."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class OneHot(Categorical):
    kind = "text"
    levels: Sequence[str]
    rare: Sequence[int] = ()
    """The offsets of the levels that only one row has."""

    @staticmethod
    def for_counts(name: str, counts: Mapping[str, int], trained: Column | None) -> Categorical:
        """Return the column for values that so many rows have. Too many are hashed."""
        if trained and trained.tells_spellings_apart:
            return OneHot._of_levels(name, counts, respelt=False)
        merged = Counter[str]()
        for text, level in commonest_spellings(counts).items():
            merged[plainly_spelt(level)] += counts[text]
        return OneHot._of_levels(name, merged, respelt=merged.keys() != counts.keys())

    @staticmethod
    def _of_levels(name: str, counts: Mapping[str, int], respelt: bool) -> Categorical:
        if len(counts) > MAX_LEVELS:
            return Hashed.for_values(name, len(counts), list(counts))
        levels = sorted(counts)
        rare = [offset for offset, level in enumerate(levels) if counts[level] < 2]
        return OneHot(name=name, width=len(levels), levels=levels, rare=rare, canonical=True, respelt=respelt)

    @cached_property
    def _index(self) -> ValueIndex:
        return ValueIndex(self.levels)

    @cached_property
    def _usual_spellings(self) -> dict[str, int]:
        """With their offsets, for where a cell can only be compared as it is."""
        spellings = {spelling for level in self.levels for spelling in _usual_spellings(level)}
        return {spelling: offset for spelling in sorted(spellings) if (offset := self.offset_of(spelling)) >= 0}

    @property
    def summary(self) -> str:
        return f"text, as {self.width} indicators"

    def offset_of(self, value: str) -> int:
        return -1 if value == HIDDEN_LEVEL else self._index.index_of(value)

    def offsets_of_hashes(self, hashes: Array) -> Array:
        known = np.append(crc32s(*Strings.of(self._usual_spellings)), 2**32)
        offsets = np.array([*self._usual_spellings.values(), -1])
        order = np.argsort(known)
        nearest = order[np.searchsorted(known[order], hashes)]
        return np.where(known[nearest] == hashes, offsets[nearest], -1)

    def feature_name(self, offset: int, glossary: Mapping[int, str]) -> str:
        level = self.levels[offset]
        return f"{self.name}#{offset}" if level == HIDDEN_LEVEL else f"{self.name}={level}"

    def named_features(self, glossary: Mapping[int, str]) -> Array:
        return np.flatnonzero([level != HIDDEN_LEVEL for level in self.levels])

    @property
    def tells_spellings_apart(self) -> bool:
        named = [level for level in self.levels if level != HIDDEN_LEVEL]
        return len(set(map(identity, named))) < len(named)

    def knows_any(self, values: Iterable[str]) -> bool:
        return any(self.offset_of(value) >= 0 for value in values)

    def hiding(self, offsets: Iterable[int]) -> "OneHot":
        """Return it without the names of these levels."""
        levels = list(self.levels)
        for offset in offsets:
            levels[offset] = HIDDEN_LEVEL
        return replace(self, levels=levels, rare=())

    def union(self, other: Column) -> Column:
        """The levels that this column has keep their spelling."""
        if isinstance(other, Hashed):
            return replace(other, name=self.name)
        if not isinstance(other, OneHot):
            return self
        counts = Counter[str]()
        for column in self, other:
            for offset, level in enumerate(column.levels):
                known = self._index.index_of_same(level)
                counts[level if known < 0 else self.levels[known]] += 1 if offset in column.rare else 2
        return OneHot._of_levels(self.name, counts, self.respelt or other.respelt)

    def moves_to(self, trained: Column) -> list[Move]:
        if not isinstance(trained, Categorical):
            return super().moves_to(trained)
        targets = enumerate(map(trained.offset_of, self.levels), self.first)
        return [Move(feature, 1, trained.first + target, 1) for feature, target in targets if target >= 0]

    def onnx_entries(self, graph: OnnxBuilder) -> tuple[str, str]:
        offsets = self._usual_spellings or {"": -1}  # the operator needs a key
        cells = graph.column_input(self.name, str, "trimmed; empty if missing")
        table = {"keys_strings": list(offsets), "values_int64s": list(offsets.values()), "default_int64": -1}
        found = graph("LabelEncoder", cells, domain="ai.onnx.ml", **table)
        return graph.cast(graph("GreaterOrEqual", found, 0)), graph("Add", graph("Max", found, 0), self.first)


@dataclass(frozen=True, kw_only=True)
class Hashed(Categorical):
    """A value's feature is the low bits of its canonical text's CRC-32, so more buckets fold onto fewer."""

    kind = "hashed"
    is_hashed = True

    @staticmethod
    def for_values(name: str, n_values: int, sample: Iterable[str], bits: int | None = None) -> "Hashed":
        affordable = max(_GENEROUS_WIDTH, _LEAST_BUCKETS_PER_VALUE * n_values)
        wanted = min(_BUCKETS_PER_VALUE * n_values, affordable, _MOST_BUCKETS)
        respelt = any(canonical(value) != value for value in sample)
        return Hashed(name=name, width=1 << (bits or (wanted - 1).bit_length()), canonical=True, respelt=respelt)

    @property
    def summary(self) -> str:
        return f"text with more than {MAX_LEVELS} values, hashed to {self.width:,} indicators"

    def offset_of(self, value: str) -> int:
        text = canonical(value) if self.canonical else value
        return zlib.crc32(text.encode(errors="replace")) % self.width if text else -1

    def hashes(self, cells: Strings) -> Array:
        return canonical_hashes(cells) if self.canonical else super().hashes(cells)

    def offsets_of_hashes(self, hashes: Array) -> Array:
        return np.where(hashes != 0, hashes.astype(np.int64) & self.width - 1, -1)

    def feature_name(self, offset: int, glossary: Mapping[int, str]) -> str:
        return f"{self.name}#{offset}"

    def named_features(self, glossary: Mapping[int, str]) -> Array:
        return np.empty(0, int)

    def _folds_onto(self, trained: Column) -> bool:
        return isinstance(trained, Hashed) and self.width >= trained.width

    def onnx_entries(self, graph: OnnxBuilder) -> tuple[str, str]:
        hashes = graph.hashes[self.name]
        return graph.cast(graph("Greater", hashes, 0)), graph("Add", graph("Mod", hashes, self.width), self.first)


@dataclass(frozen=True, kw_only=True)
class Words(Column):
    """Counts of hashed terms. All such columns of a table share its last features."""

    kind = "words"
    is_hashed = True
    ngrams: int = 1
    char_ngrams: int = 0

    @classmethod
    def with_terms(cls, ngrams: int = 1, char_ngrams: int = 0, hash_bits: int | None = None) -> "Words":
        bits = hash_bits or (_NGRAM_BITS if ngrams > 1 or char_ngrams else _WORD_BITS)
        return cls(name="", width=1 << bits, ngrams=ngrams, char_ngrams=char_ngrams, canonical=True)

    @property
    def hash_bits(self) -> int:
        return self.width.bit_length() - 1

    @property
    def settings(self) -> str:
        characters = f", `char_ngrams={self.char_ngrams}`" if self.char_ngrams else ""
        return f"`text` with `ngrams={self.ngrams}`{characters} and `hash_bits={self.hash_bits}`"

    @property
    def summary(self) -> str:
        runs = f" and runs of up to {self.ngrams}" if self.ngrams > 1 else ""
        characters = f", and runs of up to {self.char_ngrams} characters" if self.char_ngrams else ""
        return f"words{runs}{characters}, hashed to {self.width:,} shared counts"

    def feature_name(self, offset: int, glossary: Mapping[int, str]) -> str:
        return glossary.get(offset, f"#{offset}")

    def named_features(self, glossary: Mapping[int, str]) -> Array:
        return np.fromiter(glossary, int)

    def _folds_onto(self, trained: Column) -> bool:
        if not isinstance(trained, Words):
            return False
        return (self.ngrams, self.char_ngrams) == (trained.ngrams, trained.char_ngrams) and self.width >= trained.width


def _usual_spellings(level: str) -> set[str]:
    """pandas writes 7 as 7.0 in a column with gaps, and macOS writes accents apart from their letters."""
    value = canonical(level)
    texts = {level, value, f"{value}.0", normalize("NFC", level), normalize("NFD", level)}
    return {cased for text in texts for cased in (text, text.lower(), text.upper(), text.title())}


def laid_out(columns: Sequence[Column]) -> list[Column]:
    """Return the columns in their order, each with its ``first`` feature."""
    n_unshared = sum(column.width for column in columns if not isinstance(column, Words))
    placed: list[Column] = []
    first = 0
    for column in columns:
        if isinstance(column, Words):
            placed.append(replace(column, first=n_unshared))
        else:
            placed.append(replace(column, first=first))
            first += column.width
    return placed


def width_of(columns: Sequence[Column]) -> int:
    return max((column.first + column.width for column in columns), default=0)


def gives_sparse_rows(columns: Sequence[Column]) -> bool:
    if any(column.sparse or isinstance(column, Words) for column in columns):
        return True
    n_numbers = sum(column.width for column in columns if isinstance(column, Numeric))
    return width_of(columns) - n_numbers > max(_DENSE_INDICATORS, n_numbers)
