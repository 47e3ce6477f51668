"""An object store cannot rename. There each version of a folder is written under a name of its own, and a single
small object, written last, points to the current one."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from rpdask.errors import InputError, already_exists
from rpdask.store.claims import claimed, new_claim
from rpdask.store.locations import hidden_name, names_below, names_in, remove_files
from rpdask.store.ownership import (
    MARKER,
    VERSION,
    Manifest,
    manifest_of,
    own_files,
    remove_archive,
    remove_draft,
    version_in,
)
from rpdask.store.remote import Remote

ABANDONED_SECONDS = 7 * 86_400  # without a write to a draft


def put_whole(file: Path, target: Remote, overwrite: bool) -> None:
    target.parent.mkdir()
    if not overwrite and target.exists():
        raise already_exists(target)
    options = {"mode": "create"} if target.on_s3 and not overwrite else {}
    with _appearing(target, hidden_name(target, f"partial-{uuid4().hex}")) as upload, upload.system() as (system, path):
        system.put_file(str(file), path, **options)


@contextmanager
def _appearing(target: Remote, name: str) -> Iterator[Remote]:
    """Yield a file to write, so that ``target`` appears whole. On a file server it has this name at first."""
    if not target.has_folders:
        yield target
        return
    try:
        yield target.parent / name
        with target.system() as (system, path):
            system.mv(f"{path.rpartition('/')[0]}/{name}", path)
    except BaseException:
        remove_files(target.parent, [name])
        raise


def new_version(target: Remote) -> Remote:
    return target / f"version-{int(time.time())}-{uuid4().hex[:12]}"


@contextmanager
def remote_draft(target: Remote, check: Callable[[], None], claiming: bool) -> Iterator[Remote]:
    """Only ``claiming`` keeps out a job that appends, since that leaves the pointer as it is."""
    draft, pointing = new_version(target), False
    try:
        yield draft
        condition = _unless_changed(target / MARKER)
        with claimed(target) if claiming or not condition else nullcontext():
            check()
            old, pointing = manifest_of(target), True
            _point(target, draft, old, condition)
    except BaseException as error:
        # After any other failure the pointer may have been written, or may still be.
        if not pointing or isinstance(error, InputError):
            remove_draft(draft)
        raise
    with suppress(OSError):
        _tidy(target, old)


def _unless_changed(marker: Remote) -> dict[str, str]:
    """The options of a write that fails if another job wrote first. Empty where there are none."""
    if not marker.on_s3:
        return {}
    if not (info := marker.info()):
        return {"mode": "create"}
    return {"IfMatch": info["ETag"]} if info.get("ETag") else {}


def _point(target: Remote, draft: Remote, old: Manifest, condition: dict[str, str]) -> None:
    marker, pointer = target / MARKER, {"current": draft.name, "replaced": version_in(old)}
    content = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {"rpdask": pointer}}).encode()
    try:
        with _appearing(marker, new_claim()) as upload:  # so named, what a kill leaves is cleared away
            upload.write_bytes(content, **condition)
    except OSError:
        if draft.name in (now := manifest_of(target)).values():  # only the reply was lost
            return
        if now == old and _unless_changed(marker) == condition:
            raise
        raise InputError(f"{target} was written by another job meanwhile, and is left as that wrote it.") from None


def _tidy(target: Remote, old: Manifest) -> None:
    """Remove what the ``old`` marker stood for, and drafts that were given up. None of them can become current."""
    for name in filter(None, (version_in(old), version_in(old, "replaced"))):  # the second if its job was killed
        remove_archive(target / name)
    if old and not version_in(old):  # it was copied here from a file system
        remove_files(target, [name for name in own_files(target, old, names_below(target)) if name != MARKER])
    remove_abandoned(target)


def remove_abandoned(target: Remote) -> None:
    limit = time.time() - ABANDONED_SECONDS
    for version in filter(None, map(VERSION.fullmatch, names_in(target))):
        draft = target / version[0]
        if int(version["began"]) < limit and not (draft / MARKER).exists() and _last_written(draft) < limit:
            remove_draft(draft)


def _last_written(folder: Remote) -> float:
    """Now, where the file system does not tell."""

    def moment(info: dict[str, Any]) -> float:
        value = next((info[key] for key in ("LastModified", "mtime", "last_modified", "created") if key in info), None)
        return value.timestamp() if isinstance(value, datetime) else value if isinstance(value, float) else time.time()

    return max(map(moment, folder.call("find", detail=True).values()), default=0)
