"""A folder of Parquet parts. As in Hadoop's and Spark's, it is whole if it holds the file ``_SUCCESS``.

On a file system it appears in one step. Other programs follow no pointer, so at a URL the parts are drafted in a hidden
folder, and take the old ones' place while that file is absent.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from rpdask.errors import InputError, already_exists
from rpdask.store.atomic import check_place, witness
from rpdask.store.claims import CLAIM, Claim, claimed
from rpdask.store.local_drafts import local_draft
from rpdask.store.locations import Location, PathLike, locate, move, names_below, names_in, remove_files
from rpdask.store.overlapping import is_distant, overlapped
from rpdask.store.remote import Remote
from rpdask.store.remote_drafts import ABANDONED_SECONDS

SUCCESS = "_SUCCESS"
_PART, _DRAFT = re.compile(r"part-\d{12}\.rpdask\.parquet"), re.compile(r"_draft-(?P<began>\d+)-[0-9a-f]{12}")


def part_name(first_row: int) -> str:
    """So named, parts sort in the order of their rows."""
    return f"part-{first_row:012d}.rpdask.parquet"


def check_whole(folder: Location, names: list[str]) -> None:
    if SUCCESS not in names and any(map(_PART.fullmatch, names)):
        raise InputError(f"{folder} has no {SUCCESS}, so the job that wrote it did not end. Write it again.")


def check_parts(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, to destroy anything but earlier parts."""
    names = names_in(target := check_place(path, inputs))
    if not overwrite and (SUCCESS in names or (isinstance(target, Path) and target.exists())):
        raise already_exists(path)
    own = _PART.fullmatch, _DRAFT.fullmatch, CLAIM.fullmatch, SUCCESS.__eq__
    if target.is_file() or any(not any(is_own(name) for is_own in own) for name in names):
        raise InputError(f"{path} is not a folder of only rpdask's parts, so it is not replaced. Choose another.")


@contextmanager
def new_parts(path: PathLike, overwrite: bool) -> Iterator[Location]:
    """Yield a folder that holds `SUCCESS`, and put it at ``path`` if all goes well."""
    (check := partial(check_parts, path, overwrite))()
    local = isinstance(target := locate(path), Path)
    with local_draft(target, overwrite, check) if isinstance(target, Path) else _remote_draft(target, check) as draft:
        draft.mkdir()
        (draft / SUCCESS).write_bytes(b"")
        yield draft
        if local:
            witness()(target, draft)


@contextmanager
def _remote_draft(target: Remote, check: Callable[[], None]) -> Iterator[Remote]:
    draft = target / f"_draft-{int(time.time())}-{uuid4().hex[:12]}"
    try:
        yield draft
        with claimed(target) as claim:
            check()
            new, names = list(filter(_PART.fullmatch, names_in(draft))), names_in(target)
            if SUCCESS in names:
                (target / SUCCESS).unlink()
            overlapped(lambda name: (target / name).unlink(), filter(_PART.fullmatch, names), is_distant(target))
            overlapped(partial(_move_in, claim, draft, target), new, is_distant(target))
            (target / SUCCESS).write_bytes(b"")
    finally:
        _remove_draft(draft)
    for found in filter(None, map(_DRAFT.fullmatch, names)):
        if int(found["began"]) < time.time() - ABANDONED_SECONDS:
            _remove_draft(target / found[0])


def _move_in(claim: Claim, draft: Remote, target: Remote, name: str) -> None:
    claim.renew()
    move(draft / name, target / name)


def _remove_draft(draft: Remote) -> None:
    with suppress(OSError):
        remove_files(draft, [name for name in names_below(draft) if name == SUCCESS or _PART.fullmatch(name)])
        draft.rmdir()
