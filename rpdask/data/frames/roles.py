"""Which column is the label, the id, kept, dropped or a feature."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rpdask.data.schemas import keyed
from rpdask.data.table import Reading, find_column, folded
from rpdask.errors import InputError

_INDEX_NAMES = ("", "unnamed: 0", "__index_level_0__")  # as pandas and R write row names


class Roles(NamedTuple):
    label: int | None
    id: int | None
    keep: list[int]
    features: list[int]
    categorical: list[int]
    trained: dict[int, dict[str, Any]]
    """The training file's description of each feature column that it had."""

    def remembered(self, names: Sequence[str]) -> dict[str, Any]:
        label, ids = (None if place is None else names[place] for place in (self.label, self.id))
        return {"label": label, "id": ids, "keep": [names[place] for place in self.keep], "header": list(names)}


def assign_roles(names: Sequence[str], reading: Reading) -> Roles:
    options, trained = reading.options, reading.trained
    places = {folded(name): place for place, name in enumerate(names)} | {
        name: place for place, name in enumerate(names)
    }

    def remembered(name: str | None) -> int | None:
        return None if name is None else places.get(name, places.get(folded(name)))

    label = remembered(trained.get("label")) if options.label is None else find_column(options.label, names)
    ids = remembered(trained.get("id")) if options.id is None else find_column(options.id, names)
    keep, drop, categorical = (
        [find_column(name, names) for name in given] for given in (options.keep, options.drop, options.categorical)
    )
    keep = keep or [place for place in map(remembered, trained.get("keep", [])) if place is not None]
    taken = {label, ids, *keep, *drop}
    if indexes := [
        place for place, name in enumerate(names) if place not in taken and folded(name) in _INDEX_NAMES[bool(place) :]
    ]:
        ids, taken = indexes[0] if ids is None else ids, taken | set(indexes)
    if label is not None and (label in drop or options.label_file):
        raise InputError(f"The label column {names[label]!r} is also dropped, or replaced by a label file. Choose one.")
    features, described = [place for place in range(len(names)) if place not in taken], {}
    if "columns" in trained and not trained.get("headless"):
        wanted = dict(zip(keyed(column["name"] for column in trained["columns"]), trained["columns"], strict=True))
        described = {
            place: wanted[key]
            for place, key in zip(features, keyed(names[p] for p in features), strict=True)
            if key in wanted
        }
        features = features if trained.get("appending") else list(described) or features
    elif len(trained.get("columns", [])) == len(features):
        described = dict(zip(features, trained.get("columns", []), strict=True))
    categorical += [place for place, column in described.items() if column["kind"] in ("text", "hashed")]
    return Roles(label, ids, keep, features, categorical, described)
