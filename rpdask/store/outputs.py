"""Refusing, before any work, an output that cannot be written or that would destroy something."""

from collections.abc import Iterable
from contextlib import suppress
from os import W_OK, X_OK, access
from pathlib import Path

from rpdask.errors import InputError, already_exists
from rpdask.store.disk import is_mount_point
from rpdask.store.journal import committed_draft
from rpdask.store.locations import Location, PathLike, is_litter, locate, matches, names_below, names_in
from rpdask.store.ownership import VERSION, check_marker, is_ours, is_transient
from rpdask.store.parts import SUCCESS, is_part
from rpdask.store.remote import Remote

_LONGEST_NAME = 255  # bytes, on all common file systems


def overlap(a: PathLike, b: PathLike) -> bool:
    """Return whether one is, holds or lies inside the other."""
    first = locate(a).resolve()
    second = locate(b).resolve()
    return _holds(first, second) or _holds(second, first)


def _holds(outer: Location, inner: Location) -> bool:
    if isinstance(outer, Path) and isinstance(inner, Path):
        # Two paths can be one file: in another letter case, or through a bind mount.
        folders = filter(Path.exists, (inner, *inner.parents)) if outer.exists() else ()
        return inner.is_relative_to(outer) or any(map(outer.samefile, folders))
    if isinstance(outer, Remote) and isinstance(inner, Remote):
        return f"{inner.url}/".startswith(outer.url.rstrip("/") + "/")
    return False


def check_place(path: PathLike, inputs: Iterable[PathLike]) -> Location:
    """Refuse an output that cannot be written, or that overlaps an input. Inputs may be patterns."""
    target = locate(path)
    _check_writable(target)
    for source in (match for pattern in inputs for match in (pattern, *matches(pattern))):
        if overlap(path, source):
            raise InputError(f"{path}: this output is, holds or lies inside the input {source}. Choose another.")
    return target


def check_output(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = (), *, folder: bool) -> None:
    """Refuse, before any work, a file or a ``folder`` that would destroy something."""
    target = check_place(path, inputs)
    if not target.exists():
        return
    is_file = target.is_file()
    ours = not is_file and is_ours(target)
    holds_files = not is_file and (ours or _holds_files(target))
    if not overwrite and (is_file or holds_files or isinstance(target, Path)):
        raise already_exists(path)
    if holds_files and not ours:
        check_marker(target)
        raise InputError(f"{path} is a folder that rpdask did not write, so it is not replaced. Choose another.")
    if holds_files and not folder:
        raise InputError(f"{path} is a store or a model, so a file does not replace it. Choose another name.")
    if is_file and folder and (target.stat().st_size if isinstance(target, Path) else target.info().get("size")):
        raise InputError(f"{path} is a file, so a store or a model does not replace it. Check the order of the paths.")


def check_parts(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a folder of parts that would destroy anything but earlier parts."""
    target = check_place(path, inputs)
    names = names_in(target)
    exists = SUCCESS in names or committed_draft(target, names) or (isinstance(target, Path) and target.exists())
    if exists and not overwrite:
        raise already_exists(path)
    others = [name for name in names if not (is_part(name) or name == SUCCESS or is_transient(name) or is_litter(name))]
    if others or target.is_file():
        raise InputError(f"{path} is not a folder of only rpdask's parts, so it is not replaced. Choose another.")


def _check_local(target: Path) -> None:
    if any(len(bytes(Path(name))) > _LONGEST_NAME for name in target.parts):
        raise InputError(f"{target} cannot be written, since a name may have at most {_LONGEST_NAME} bytes.")
    target = target.resolve()
    if target.is_file() and is_mount_point(target):
        raise InputError(f"{target} is mounted as a single file, so it cannot be replaced. Mount its folder instead.")
    folder = target if target.is_dir() else next(filter(Path.exists, target.parents))
    if not (folder.is_dir() and access(folder, W_OK | X_OK)):
        raise InputError(f"{target} cannot be written, since {folder} is not a writable folder. Choose another.")


def _check_writable(target: Location) -> None:
    if isinstance(target, Path):
        _check_local(target)
    elif target.on_the_web:
        raise InputError(f"{target} cannot be written, since a web server is only read. Choose another.")
    elif target.on_s3:
        with suppress(OSError):  # credentials may allow only a part of the bucket
            if not (bucket := Remote("/".join(target.url.split("/")[:3]))).exists():
                raise InputError(f"{target} cannot be written, since there is no bucket {bucket}.")


def _holds_files(folder: Location) -> bool:
    """Other than what jobs write on their way to making it an output."""
    names = [name for name in names_in(folder) if not (is_transient(name) or is_litter(name))]
    if isinstance(folder, Path):
        return bool(names)
    others = (folder / name for name in names if not VERSION.fullmatch(name))
    return any(other.is_file() or names_below(other) for other in others)
