"""Sources at URLs. Readers seek in their files and map them, so they get copies in scratch space."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rpdask.data.locations import PathLike, Remote, files_in, locate, matches
from rpdask.engine.resources import scratch_folder
from rpdask.engine.scheduling import map_in_order
from rpdask.errors import InputError


def _download(file: Remote, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    file.call("get_file", file.url, str(copy))


@contextmanager
def downloaded(sources: Sequence[PathLike]) -> Iterator[list[list[Path]]]:
    """For each source, the local paths that stand for it. Messages name the URLs."""
    places = list(map(locate, sources))
    if all(isinstance(place, Path) for place in places):
        yield [[place] for place in places if isinstance(place, Path)]
        return
    with scratch_folder() as folder:

        def copy_of(remote: object) -> Path:
            if not (copy := (folder / str(remote).replace("://", "/")).resolve()).is_relative_to(folder.resolve()):
                raise InputError(f"{remote}: a name with '..' in it cannot be read.")
            return copy

        found = {place: matches(place) for place in places if isinstance(place, Remote)}
        if missing := [place for place, own in found.items() if not own]:
            raise FileNotFoundError(f"{missing[0]}: there is no such file or folder.")
        files = {file for own in found.values() for match in own for file in files_in(match) if file.name}
        list(map_in_order(_download, [(file, copy_of(file)) for file in files], "download"))
        try:
            yield [[place] if isinstance(place, Path) else list(map(copy_of, found[place])) for place in places]
        except InputError as error:
            message = str(error)
            for protocol in {place.protocol for place in found}:
                message = message.replace(f"{folder.resolve() / protocol}/", f"{protocol}://")
            raise InputError(message) from error
