"""Outputs that appear whole or not at all, and destroy nothing that rpdask did not write."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from os import W_OK, X_OK, access
from pathlib import Path
from tempfile import gettempdir

from rpdask.errors import InputError, already_exists
from rpdask.store.claims import CLAIM
from rpdask.store.local_drafts import local_draft
from rpdask.store.locations import Location, PathLike, locate, matches, names_below, names_in
from rpdask.store.ownership import VERSION, check_marker, is_ours
from rpdask.store.remote import Remote
from rpdask.store.remote_drafts import put_whole, remote_draft
from rpdask.store.temporary import locked_folder

Witness = Callable[[Location, Location], None]
_witness: ContextVar[Witness] = ContextVar("witness", default=lambda target, draft: None)


@contextmanager
def witnessed_by(witness: Witness) -> Iterator[None]:
    """``witness`` is shown each output's place and its finished draft, just before the one takes the other."""
    token = _witness.set(witness)
    try:
        yield
    finally:
        _witness.reset(token)


def witness() -> Witness:
    return _witness.get()


def overlap(a: PathLike, b: PathLike) -> bool:
    """Whether one is, holds or lies inside the other."""
    first, second = (f"{locate(path).resolve()}".rstrip("/") + "/" for path in (a, b))
    return first.startswith(second) or second.startswith(first)


def check_place(path: PathLike, inputs: Iterable[PathLike]) -> Location:
    """Refuse an output that cannot be written, or that overlaps an input. Inputs may be patterns."""
    for source in (own for pattern in inputs for own in (pattern, *matches(pattern))):
        if overlap(path, source):
            raise InputError(f"{path}: this output is, holds or lies inside the input {source}. Choose another.")
    _check_writable(target := locate(path))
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


def _check_writable(target: Location) -> None:
    if isinstance(target, Path):
        folder = next(own for own in target.resolve().parents or [target] if own.exists())
        if not (folder.is_dir() and access(folder, W_OK | X_OK)):
            raise InputError(f"{target} cannot be written, since {folder} is not a writable folder. Choose another.")
    elif target.on_the_web:
        raise InputError(f"{target} cannot be written, since a web server is only read. Choose another.")
    elif target.on_s3:
        with suppress(OSError):  # credentials may allow only a part of the bucket
            if not (bucket := Remote("/".join(target.url.split("/")[:3]))).exists():
                raise InputError(f"{target} cannot be written, since there is no bucket {bucket}.")


def _holds_files(folder: Location) -> bool:
    """Other than what jobs write on their way to making it an output."""
    if isinstance(folder, Path):
        return bool(names_in(folder))
    others = (folder / name for name in names_in(folder) if not (VERSION.fullmatch(name) or CLAIM.match(name)))
    return any(own.is_file() or names_below(own) for own in others)


@contextmanager
def new_file(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a local file to write, and put it at ``path`` if all goes well."""
    check_output(path, overwrite, folder=False)
    if isinstance(target := locate(path), Path):
        with local_draft(target, overwrite, lambda: check_output(path, overwrite, folder=False)) as draft:
            yield draft
            witness()(target, draft)
        return
    with locked_folder(Path(gettempdir()), "rpdask-") as folder:
        yield folder / target.name
        put_whole(folder / target.name, target, overwrite)


@contextmanager
def new_folder(path: PathLike, overwrite: bool, verify: Callable[[], None] | None = None) -> Iterator[Location]:
    """Yield a folder to make, and put it at ``path`` if all goes well. No job comes between ``verify`` and that."""

    def check() -> None:
        if verify:
            verify()
        check_output(path, overwrite, folder=True)

    check_output(path, overwrite, folder=True)
    target = locate(path)
    drafting = (
        local_draft(target, overwrite, check)
        if isinstance(target, Path)
        else remote_draft(target, check, claiming=bool(verify))
    )
    with drafting as draft:
        yield draft
        witness()(target, draft)
