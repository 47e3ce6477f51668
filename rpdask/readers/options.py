"""What a reader is asked."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast
from urllib.parse import unquote

from rpdask.encoding.names import ColumnName, folded
from rpdask.errors import InputError, check_count
from rpdask.store.paths import Location, spelt

MAX_DECOMPRESSED_BYTES = 4 * 2**30  # of a piece that a library can only read whole
MAX_NGRAMS, MAX_HASH_BITS = 8, 26  # longer runs never recur; and a model's weights must fit in memory


@dataclass
class Options:
    """The user's say in how a file is read."""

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
    hash_bits: int | None = None
    var_names: str | None = None
    multilabel: bool = False

    def __post_init__(self) -> None:
        for name, value, most in ("ngrams", self.ngrams, MAX_NGRAMS), ("hash_bits", self.hash_bits, MAX_HASH_BITS):
            if value is not None:
                check_count(name, value, most=most)

    def columns(self) -> list[str]:
        """Those that are given by name."""
        given = [self.label, self.id, self.weight, *self.keep, *self.drop, *self.categorical, *self.text]
        return [name for name in given if isinstance(name, str)]

    def tagged_with(self, trained: Mapping[str, Any]) -> bool:
        """Whether the labels are tags, in a file that may be a second one."""
        return self.multilabel or "multilabel" in trained

    def check_used(self, used: Iterable[str], by: str, remedy: str = "Leave it out.") -> None:
        if unused := set(self.given()).difference(used):
            raise InputError(f"{by} has no use for `{min(unused)}`. {remedy}")

    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not False and value not in (None, (), [])]


class BatchSink(Protocol):
    """In a task: where parsed rows wait for later tasks."""

    @property
    def folder(self) -> Path:
        """An empty one, for the length of the task."""

    def add(self, batch: Mapping[Hashable, Any]) -> None: ...


Spooler = Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[tuple[Any, list[tuple[Any, int]]]]]


@dataclass
class Reading:
    """The circumstances of one read."""

    options: Options
    trained: dict[str, Any]
    """The schema of the training file, if this is a second one. Its choices stand in for options not given."""
    spool: Spooler
    """Calls a function on a `BatchSink` and each tuple of arguments, in parallel. Yields, in order, each result or
    `InputError`, with the spool and the place of each batch that it added."""
    map: Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[Any]]
    """Calls a function on each tuple of arguments, in parallel, and yields the results in order."""
    note: Callable[[str], None]
    root: Location = Path("/")
    """The folder that holds all that was given."""

    @property
    def tagged(self) -> bool:
        return self.options.tagged_with(self.trained)

    def orientation(self, shape: tuple[int, ...]) -> tuple[bool, dict[str, Any]]:
        """Whether a plain array is transposed, and what its schema remembers of that.

        A second file is, as the first was, unless only its own orientation has the first one's width.
        """
        transpose = self.options.transpose or (self.trained.get("transposed_width"),) == shape[:1]
        return transpose, {"transposed_width": shape[0]} if transpose and shape else {}

    def known_names(self) -> set[str]:
        """Of columns that the user gave or that the training file had, folded."""
        header = [] if self.trained.get("headless") else self.trained.get("header", [])
        return set(map(folded, [*self.options.columns(), *header])) - {""}


_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_keys(path: Location, root: Location, named: set[str]) -> dict[str, str | None]:
    """Of the ``key=value`` folders below the one that was given; and further up, of those that are ``named``."""
    keys, inside = {}, spelt(root).rstrip("/") + "/"
    for folder in cast(list[Location], list(path.parents))[::-1]:
        key, sign, value = map(unquote, folder.name.partition("="))
        if key and sign and (spelt(folder).startswith(inside) or folded(key) in named):
            keys[key] = None if value == _HIVE_NULL else value
    return keys
