"""Which column is the label, the id, the weight, kept, dropped or a feature."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rpdask.errors import InputError
from rpdask.readers.frames import Frame
from rpdask.readers.names import find_column, folded, match
from rpdask.readers.options import Options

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
        advice = " Use --drop." * (place in features)
        raise InputError(f"{frame.lacking[place]} lacks the column {names[place]!r} of the other files.{advice}")
    return Roles(
        label, ids, weight, keep, features, categorical, words, described, finds_ids=not (trained or has_no_id)
    )
