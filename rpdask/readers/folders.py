"""Several files as one table. Their columns go by name, and each ``key=value`` folder is one more."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from rpdask.readers.frames import Frame, Misjudged, Part, Request
from rpdask.readers.names import folder_keys, match
from rpdask.readers.options import Reading
from rpdask.store.listed import Source


class _Placed(NamedTuple):
    part: Part
    places: dict[int, int]
    """For the table's columns that the file has, where it has them."""
    constants: dict[int, str | None]

    def batches(self, request: Request) -> Iterator[list[Any]]:
        wanted = [own for own in zip(request.places, request.as_numbers, strict=True) if own[0] in self.places]
        places, as_numbers = [self.places[place] for place, _ in wanted], [number for _, number in wanted]
        try:  # with no column of its own, the first tells the number of rows
            for found in self.part.batches(Request(places or [0], as_numbers or [False], request.head_only)):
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
