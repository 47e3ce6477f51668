"""Which column is the label, the id, the weight, kept, dropped or a feature."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rpdask.errors import InputError
from rpdask.readers.names import find_column, folded, match
from rpdask.readers.options import Reading

_INDEX_NAMES = ("", "unnamed: 0", "__index_level_0__")  # as pandas and R write row names


class Roles(NamedTuple):
    label: int | None
    id: int | None
    weight: int | None
    keep: list[int]
    features: list[int]
    categorical: list[int]
    trained: dict[int, dict[str, Any]]
    """The training file's description of each feature column that it had."""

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


def assign_roles(names: Sequence[str], reading: Reading) -> Roles:
    options, trained = reading.options, reading.trained
    places = {folded(name): place for place, name in enumerate(names)} | {
        name: place for place, name in enumerate(names)
    }

    def remembered(name: str | None) -> int | None:
        return None if name is None else places.get(name, places.get(folded(name)))

    label = remembered(trained.get("label")) if options.label is None else find_column(options.label, names)
    ids = remembered(trained.get("id")) if options.id is None else find_column(options.id, names)
    weight = remembered(trained.get("weight")) if options.weight is None else find_column(options.weight, names)
    if weight is not None and weight == label:
        raise InputError(f"The column {names[weight]!r} is both the label and the weight. Choose one.")
    keep, drop, categorical = (
        [find_column(name, names) for name in given] for given in (options.keep, options.drop, options.categorical)
    )
    keep = keep or [place for place in map(remembered, trained.get("keep", [])) if place is not None]
    taken = {label, ids, weight, *keep, *drop}
    if options.weight is None and (weight in drop or trained.get("predicting")):
        weight = None
    if indexes := [
        place for place, name in enumerate(names) if place not in taken and folded(name) in _INDEX_NAMES[bool(place) :]
    ]:
        ids, taken = indexes[0] if ids is None else ids, taken | set(indexes)
    if label is not None and (label in drop or options.label_file):
        raise InputError(f"The label column {names[label]!r} is also dropped, or replaced by a label file. Choose one.")
    features, described = [place for place in range(len(names)) if place not in taken], {}
    wanted = trained.get("columns", [])
    if pairs := match((names[place] for place in features), (column["name"] for column in wanted)):
        described = {features[place]: wanted[other] for place, other in pairs.items()}
    if trained.get("headless") and list(names) not in headers_like(trained):
        described = dict(zip(features, wanted, strict=True)) if len(wanted) == len(features) else {}
    elif described and not trained.get("appending"):
        features = list(described)
    else:
        features = [place for place in features if names[place] not in trained.get("drop", [])]
    categorical += [place for place, column in described.items() if column["kind"] in ("text", "hashed")]
    return Roles(label, ids, weight, keep, features, categorical, described)
