"""What every reader is given: the user's options, the training file's schema, and the means to run tasks."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast
from urllib.parse import unquote

from rpdask.encoding.names import ColumnName, folded
from rpdask.errors import InputError, check_count
from rpdask.store.paths import Location, spelt

_MAX_NGRAMS = 8  # longer runs of words never recur
_MAX_HASH_BITS = 26  # a model's weights must fit in memory
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class Options:
    """How the user wants a file read. `rpdask.ingest` describes each field."""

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
        if self.ngrams is not None:
            check_count("ngrams", self.ngrams, most=_MAX_NGRAMS)
        if self.hash_bits is not None:
            check_count("hash_bits", self.hash_bits, most=_MAX_HASH_BITS)

    def columns(self) -> list[str]:
        """Return the columns that are given by name, not by position."""
        given = [self.label, self.id, self.weight, *self.keep, *self.drop, *self.categorical, *self.text]
        return [name for name in given if isinstance(name, str)]

    def tagged_with(self, trained: Mapping[str, Any]) -> bool:
        """Return whether the labels are tags, by these options or by the training file's schema."""
        return self.multilabel or "multilabel" in trained

    def check_used(self, used: Iterable[str], by: str, remedy: str = "Leave it out.") -> None:
        if unused := set(self.given()).difference(used):
            raise InputError(f"{by} has no use for `{min(unused)}`. {remedy}")

    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not False and value not in (None, (), [])]


class BatchSink(Protocol):
    """A task's spill file, where parsed rows wait for later tasks."""

    @property
    def folder(self) -> Path:
        """An empty scratch folder that lasts as long as the task."""

    def add(self, batch: Mapping[Hashable, Any]) -> None: ...


Spooler = Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[tuple[Any, list[tuple[Any, int]]]]]


@dataclass
class Reading:
    """The context of one read."""

    options: Options
    trained: dict[str, Any]
    """The schema of the training file, if this is a second one. Its choices stand in for options not given."""
    spool: Spooler
    """Calls a function on a `BatchSink` and each tuple of arguments, in parallel. Yields, in order, each result or
    `InputError`, with the spill file and the index of each batch that it added."""
    map: Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[Any]]
    """Calls a function on each tuple of arguments, in parallel, and yields the results in order."""
    note: Callable[[str], None]
    root: Location = Path("/")
    """The folder that holds all that was given."""

    @property
    def tagged(self) -> bool:
        return self.options.tagged_with(self.trained)

    def orientation(self, shape: tuple[int, ...]) -> tuple[bool, dict[str, Any]]:
        """Return whether to transpose a plain array, and the schema's fields that record it.

        If the training array was transposed, so is a second one, provided that this gives it the same width.
        """
        transpose = self.options.transpose or (self.trained.get("transposed_width"),) == shape[:1]
        return transpose, {"transposed_width": shape[0]} if transpose and shape else {}

    def known_names(self) -> set[str]:
        """Return the folded names of the columns that the user gave or that the training file had."""
        header = [] if self.trained.get("headless") else self.trained.get("header", [])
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
