"""What every reader is given: the user's options, the training file's schema, and the means to run tasks."""

import codecs
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from enum import Enum
from pathlib import Path
from typing import Any, Protocol, cast
from urllib.parse import unquote

from rpdask.encoding.names import ColumnName, folded
from rpdask.encoding.schema import NO_SCHEMA, Schema
from rpdask.errors import InputError, check_count
from rpdask.store.paths import Location, spelt

MAX_LINE_BYTES = 256 * 2**20  # a line or a cell must be held whole
OVERRULING = "separator", "header", "encoding"
_SEPARATORS_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_MAX_NGRAMS = 8  # longer runs of words never recur, and longer runs of characters are words
_MAX_HASH_BITS = 26  # a model's weights must fit in memory
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Purpose(Enum):
    LEARNING = "for a new store, a fit or an evaluation"
    PREDICTING = "weights and the names of words are not needed"
    APPENDING = "columns that the store lacks are read too, so that they can be refused"


@dataclass
class Options:
    """How a file is to be read. `rpdask.ingest` describes the user's options."""

    label: ColumnName | None = None
    label_file: Any = None
    id: ColumnName | None = None
    keep: Sequence[ColumnName] = ()
    drop: Sequence[ColumnName] = ()
    categorical: Sequence[ColumnName] = ()
    layer: str | None = None
    transpose: bool = False
    weight: ColumnName | None = None
    text: Sequence[ColumnName] = ()
    ngrams: int | None = None
    char_ngrams: int | None = None
    hash_bits: int | None = None
    var_names: str | None = None
    multilabel: bool = False
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    _: KW_ONLY
    trained: Schema = NO_SCHEMA
    """That of the training file, if this is a second one. Its choices stand in for options not given."""
    purpose: Purpose = Purpose.LEARNING
    files_were_sorted: bool = False
    """They were given in another order than they are read in."""
    keeps_texts: bool = False
    """Whether each row's text lies beside it, so that other terms can be tried."""
    named_ids: str = "doubtful"
    """A feature that is named like an id draws a warning, unless it is read as "categories" or is to be "binned"."""

    def __post_init__(self) -> None:
        if self.ngrams is not None:
            check_count("ngrams", self.ngrams, most=_MAX_NGRAMS)
        if self.char_ngrams is not None:
            check_count("char_ngrams", self.char_ngrams, most=_MAX_NGRAMS)
        if self.hash_bits is not None:
            check_count("hash_bits", self.hash_bits, most=_MAX_HASH_BITS)
        if self.separator is not None:
            self.separator = _as_separator(self.separator)
        if self.header not in (None, True, False) or type(self.header) is int:
            raise InputError(f"`header` must be True, False or None; got {self.header!r}.")
        if self.encoding is not None:
            self.encoding = _as_encoding(self.encoding)

    def columns(self) -> list[str]:
        """Return the columns that are given by name, not by position."""
        given = [self.label, self.id, self.weight, *self.keep, *self.drop, *self.categorical, *self.text]
        return [name for name in given if isinstance(name, str)]

    @property
    def tagged(self) -> bool:
        return self.multilabel or self.trained.multilabel

    def check_used(self, used: Iterable[str], by: str, remedy: str = "Leave it out.") -> None:
        if unused := set(self.given()).difference(used):
            raise InputError(f"{by} has no use for `{min(unused)}`. {remedy}")

    def given(self) -> list[str]:
        values = {option.name: getattr(self, option.name) for option in fields(self) if not option.kw_only}
        names = [name for name, value in values.items() if value is not False and value not in (None, (), [])]
        return names + ["header"] * (self.header is False)

    def overruled(self) -> dict[str, Any]:
        """Return what the user has said of how the text is written."""
        return {name: getattr(self, name) for name in OVERRULING if getattr(self, name) is not None}


def _as_separator(given: str) -> str:
    separator = _SEPARATORS_BY_NAME.get(str(given).lower(), str(given))
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InputError(f"`separator` must be one ASCII character, tab or space; got {given!r}.")
    return separator


def _as_encoding(given: str) -> str:
    try:
        "a".encode(given)
    except (LookupError, TypeError, UnicodeError):
        raise InputError(f"`encoding` must be one that Python knows, such as cp1251; got {given!r}.") from None
    return codecs.lookup(given).name.removesuffix("-sig")


def too_long(what: str, limit: int) -> str:
    remedy = "" if limit == MAX_LINE_BYTES else " A larger `memory_limit` allows more."
    return f"{what} is longer than the limit of {limit >> 20} MB.{remedy}"


class BatchSink(Protocol):
    """A task's spill file, where parsed rows wait for later tasks."""

    @property
    def folder(self) -> Path:
        """An empty scratch folder that lasts as long as the task."""

    def add(self, batch: Mapping[Hashable, Any]) -> None: ...


SpillingMap = Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[tuple[Any, list[tuple[Any, int]]]]]


@dataclass
class Reading:
    """The context of one read."""

    options: Options
    spill: SpillingMap
    """Calls a function on a `BatchSink` and each tuple of arguments, in parallel. Yields, in order, each result or
    `InputError`, with the spill file and the index of each batch that it added."""
    map: Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[Any]]
    """Calls a function on each tuple of arguments, in parallel, and yields the results in order."""
    note: Callable[[str], None]
    root: Location = Path("/")
    """The folder that holds all that was given."""
    longest_cell: int = MAX_LINE_BYTES
    """In bytes, of a cell or a line: as much as a task has the memory for."""

    @property
    def trained(self) -> Schema:
        return self.options.trained

    def orientation(self, shape: tuple[int, ...]) -> tuple[bool, Schema]:
        """Return whether to transpose a plain array, and a schema that records it.

        If the training array was transposed, so is a second one, provided that this gives it the same width.
        """
        transpose = self.options.transpose or (self.trained.transposed_width,) == shape[:1]
        return transpose, Schema(transposed_width=shape[0]) if transpose and shape else NO_SCHEMA

    def known_names(self) -> set[str]:
        """Return the folded names of the columns that the user gave or that the training file had."""
        header = () if self.trained.headless else self.trained.header
        return set(map(folded, [*self.options.columns(), *header])) - {""}


def folder_keys(path: Location, root: Location, named: set[str]) -> dict[str, str | None]:
    """Return the Hive partitions of a path: its ``key=value`` folders below ``root``, and any that are ``named``."""
    keys = {}
    inside = spelt(root).rstrip("/") + "/"
    for folder in cast(list[Location], list(path.parents))[::-1]:
        key, sign, value = map(unquote, folder.name.partition("="))
        if key and sign and (spelt(folder).startswith(inside) or folded(key) in named):
            keys[key] = None if value == _HIVE_NULL else value
    return keys
