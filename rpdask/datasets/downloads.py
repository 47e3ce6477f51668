"""Sources at URLs that can only be fetched whole. They get copies in scratch space."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rpdask.errors import InputError, not_found
from rpdask.runtime.scheduling import map_in_order
from rpdask.store.locations import Location, digest, files_in, matches
from rpdask.store.ownership import check_marker
from rpdask.store.remote import Remote


def _download(file: Remote, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    file.call("get_file", str(copy))


@contextmanager
def downloaded(places: Sequence[Remote], folder: Path) -> Iterator[tuple[list[list[Path]], dict[Path, Remote]]]:
    """Yield the local paths that stand for each source, and each copy's URL. Messages name the URLs."""
    folder, urls = folder.resolve(), {}
    originals: dict[Path, Remote] = {}

    def copy_of(remote: Remote) -> Path:
        path, rest = Remote(remote.without_user).split()
        scheme = remote.url.partition("://")[0]
        root = folder / (f"{remote.protocol}-{digest(rest)}" if rest else remote.protocol)  # a query tells files apart
        if not (copy := Path(f"{root}/{path.partition('://')[2]}").resolve()).is_relative_to(root):
            raise InputError(f"{remote}: a name with '..' in it cannot be read.")
        urls[f"{root}/"] = f"{scheme}://"
        originals[copy] = remote
        return copy

    found: dict[Location, Any] = {place: matches(place) for place in places}
    if missing := [place for place, own in found.items() if not own]:
        raise not_found(missing[0])
    files: list[Any] = []
    for match in (match for own in found.values() for match in own):
        if (inside := files_in(match)) != [match]:
            check_marker(match)  # before a whole store is fetched in vain
        files += inside
    list(map_in_order(_download, [(file, copy_of(file)) for file in sorted(set(files))], "download"))
    try:
        yield [list(map(copy_of, found[place])) for place in places], originals
    except InputError as error:
        message = str(error)
        for root, scheme in urls.items():
            message = message.replace(root, scheme)
        raise InputError(message) from error
