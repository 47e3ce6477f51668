"""What every reader of tables gives: named columns in parts, each with its role."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from rpdask.encoding.names import find_column, folded, match
from rpdask.errors import InputError
from rpdask.readers.options import Options, Reading, folder_keys
from rpdask.store.remote_sources import Source

MAX_COLUMNS = 500_000  # each is described in the manifest, which every worker reads
HEAD_ROWS = 1000  # enough to guess the columns' kinds, which the full read then checks
BATCH_VALUES = 2**21  # converted at a time


class ColumnRequest(NamedTuple):
    places: Sequence[int]
    as_numbers: Sequence[bool]
    """Where a format has no types, these may be parsed as plain numbers, if they all are."""
    head_only: bool = False


class FramePart(Protocol):
    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
        """Some rows at a time, with an array for each of the requested places. A missing cell is null or empty."""


class Misjudged(Exception):
    """A file's head misled. The one argument is the parts in which to read that file anew."""


class Frame(NamedTuple):
    """A table that has yet to be read."""

    names: list[str]
    parts: list[tuple[Source | None, Any]]
    """Each `FramePart` with its file."""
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


class _Placed(NamedTuple):
    part: FramePart
    places: dict[int, int]
    """For the table's columns that the file has, where it has them."""
    constants: dict[int, str | None]

    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
        wanted = [own for own in zip(request.places, request.as_numbers, strict=True) if own[0] in self.places]
        places, as_numbers = [self.places[place] for place, _ in wanted], [number for _, number in wanted]
        try:  # with no column of its own, the first tells the number of rows
            for found in self.part.batches(ColumnRequest(places or [0], as_numbers or [False], request.head_only)):
                columns, n_rows = iter(found), len(found[0])
                yield [next(columns) if p in self.places else self._constant(p, n_rows) for p in request.places]
        except Misjudged as error:
            raise Misjudged([self._replace(part=part) for part in error.args[0]]) from None

    def _constant(self, place: int, n_rows: int) -> Any:
        return pa.nulls(n_rows) if (value := self.constants.get(place)) is None else pa.repeat(value, n_rows)


def joined_frames(files: dict[Source, Frame], reading: Reading, absent_is_null: bool = False) -> Frame:
    names, parts, named = list[str](), list[tuple[Source | None, Any]](), reading.known_names()

    def places_of(own: Sequence[str]) -> list[int]:
        """Names that are new join the table's."""
        found = dict(enumerate(range(len(own)))) if own == names else match(own, names)
        for place, name in enumerate(own):
            if place not in found:
                found[place] = len(names)
                names.append(name)
        return [found[place] for place in range(len(own))]

    present = {}
    for path, frame in files.items():
        places, keys = places_of(frame.names), folder_keys(path, reading.root, named)
        constants = dict(zip(places_of(list(keys)), keys.values(), strict=True))
        own = {place: number for number, place in enumerate(places)}
        parts += [(path, _Placed(part, own, constants)) for _, part in frame.parts]
        present[path] = own.keys() | constants.keys()
    lacking = {place: path for path, own in present.items() for place in set(range(len(names))) - own}
    index = list(dict.fromkeys(name for frame in files.values() for name in frame.row_names))
    first = next(iter(files.values()))
    return first._replace(names=names, parts=parts, row_names=index, lacking={} if absent_is_null else lacking)


NO_ID = "none"  # as the id column: no feature is taken for one
_INDEX_NAMES = ("", "unnamed: 0", "__index_level_0__")  # as pandas and R write row names


class Roles(NamedTuple):
    label: int | None
    id: int | None
    weight: int | None
    keep: list[int]
    features: list[int]
    categorical: list[int]
    words: list[int]
    trained: dict[int, dict[str, Any]]
    """The training file's description of each feature column that it had."""
    finds_ids: bool = False
    """Whether features that only count or name the rows are to be taken out."""

    def remembered(self, names: Sequence[str]) -> dict[str, Any]:
        label, ids = (None if place is None else names[place] for place in (self.label, self.id))
        used = {self.label, self.id, self.weight, *self.keep, *self.features}
        keep, drop = (
            [names[place] for place in self.keep],
            [name for place, name in enumerate(names) if place not in used],
        )
        weight = {} if self.weight is None else {"weight": names[self.weight]}
        return {"label": label, "id": ids, "keep": keep, "drop": drop, "header": list(names)} | weight


def headers_like(trained: dict[str, Any]) -> list[list[str]]:
    """The training file's; the same without its label; and without its weight too."""
    optional = [trained.get("label"), trained.get("weight")]
    return [[name for name in trained.get("header", []) if name not in optional[:count]] for count in range(3)]


def assign_roles(frame: Frame, options: Options, trained: dict[str, Any]) -> Roles:
    names = frame.names
    places = {key: place for spell in (folded, str) for place, key in enumerate(map(spell, names))}

    def remembered(name: str | None) -> int | None:
        return None if name is None else places.get(name, places.get(folded(name)))

    has_no_id = folded(options.id or "") == NO_ID and NO_ID not in places
    label, ids, weight = (
        remembered(trained.get(role)) if given is None else find_column(given, names)
        for role, given in (
            ("label", options.label),
            ("id", None if has_no_id else options.id),
            ("weight", options.weight),
        )
    )
    keep, drop, categorical, words = (
        [find_column(name, names) for name in given]
        for given in (options.keep, options.drop, options.categorical, options.text)
    )
    if weight is not None and weight == label:
        raise InputError(f"The column {names[weight]!r} is both the label and the weight. Choose one.")
    if label is not None and (label in drop or options.label_file):
        raise InputError(f"The label column {names[label]!r} is also dropped, or replaced by a label file. Choose one.")
    if twice := [place for place in words if place in (label, weight, *drop, *categorical)]:
        raise InputError(f"The column {names[twice[0]]!r} is given as text, and for another use. Choose one.")
    keep = keep or [place for place in map(remembered, trained.get("keep", [])) if place is not None]
    if len({names[place] for place in keep}) < len(set(keep)):
        raise InputError("Two kept columns have the same name. Rename one, or keep only one.")
    wanted = trained.get("columns", [])
    asked = {*words, *(remembered(column["name"]) for column in wanted)}  # features whatever else they are
    taken = {label, weight, *drop} | ({ids, *keep} - asked)
    if options.weight is None and (weight in drop or trained.get("predicting")):
        weight = None
    unnamed = [place for place, name in enumerate(names) if folded(name) in _INDEX_NAMES[bool(place) :]]
    if indexes := [
        place for place in (*map(places.get, frame.row_names), *unnamed) if place not in {*taken, *asked, *categorical}
    ]:
        ids, taken = indexes[0] if ids is None else ids, taken | set(indexes)
    features = [place for place in range(len(names)) if place not in taken]
    if (trained.get("headless") or (frame.headless and frame.typed)) and list(names) not in headers_like(trained):
        described = dict(zip(features, wanted, strict=True)) if len(wanted) == len(features) else {}
    else:
        pairs = match((names[place] for place in features), (column["name"] for column in wanted))
        described = {features[place]: wanted[pairs[place]] for place in sorted(pairs, key=pairs.__getitem__)}
        others = [place for place in features if place not in described and names[place] not in trained.get("drop", [])]
        features = [*described, *(others if trained.get("appending") or not described else [])]
    categorical += [place for place, column in described.items() if column["kind"] in ("text", "hashed")]
    words += [place for place, column in described.items() if column["kind"] == "words"]
    for place in frame.lacking.keys() & {label, weight, *keep, *features}:
        advice = " Use `drop`." * (place in features)
        raise InputError(f"{frame.lacking[place]} lacks the column {names[place]!r} of the other files.{advice}")
    return Roles(
        label, ids, weight, keep, features, categorical, words, described, finds_ids=not (trained or has_no_id)
    )
