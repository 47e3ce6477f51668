"""What every reader of tables gives: named columns in parts, each of which a task can read as Arrow arrays."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from rpdask.errors import InputError
from rpdask.store.listed import Source

MAX_COLUMNS = 500_000  # each is described in the manifest, which every worker reads
HEAD_ROWS = 1000  # enough to guess the columns' kinds, which the full read then checks
BATCH_VALUES = 2**21  # converted at a time


class Request(NamedTuple):
    places: Sequence[int]
    as_numbers: Sequence[bool]
    """Where a format has no types, these may be parsed as plain numbers, if they all are."""
    head_only: bool = False


class Part(Protocol):
    def batches(self, request: Request) -> Iterator[list[Any]]:
        """Some rows at a time, with an array for each of the requested places. A missing cell is null or empty."""


class Misjudged(Exception):
    """A file's head misled. The one argument is the parts in which to read that file anew."""


class Frame(NamedTuple):
    """A table that has yet to be read."""

    names: list[str]
    parts: list[tuple[Source | None, Any]]
    """Each `Part` with its file."""
    headless: bool = False
    typed: bool = True
    row_names: Sequence[str] = ()
    """The columns that name the rows."""
    class_names: Mapping[str, list[str]] = {}
    """For columns whose numbers stand for names. Parts give the numbers."""
    sparse: Sequence[str] = ()
    numeric: Container[int] = ()
    """The columns that are known to hold no text."""
    lacking: Mapping[int, Source] = {}
    """For a column that not all files have, one that has not."""


def check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"There are {len(names):,} columns; the limit for a table is {MAX_COLUMNS:,}.")
