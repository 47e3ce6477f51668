"""Adding rows to a store."""

from dataclasses import replace
from pathlib import Path

from rpdask.datasets.repeats import Contents, rows_from
from rpdask.datasets.sources import read_into
from rpdask.datasets.stores import as_table, stored_rows
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.models.schemas import alignment, joint_width
from rpdask.readers.options import Options
from rpdask.runtime.scratch import scratch_folder
from rpdask.store.archive import Archive, open_archive
from rpdask.store.atomic import new_folder
from rpdask.store.locations import PathLike
from rpdask.store.provenance import SourceFile
from rpdask.store.reading import files_of
from rpdask.store.writing import write_store


def append_rows(new: Rows, store: PathLike) -> None:
    archive = open_archive(store, "store")
    _write(_aligned(new, stored_rows(archive), store), store, archive, [], files_of(archive))


def append_files(files: dict[Path, SourceFile], store: PathLike, options: Options) -> None:
    """Those that the store holds already are skipped, or refused if they have changed."""
    archive = open_archive(store, "store")
    contents = Contents(archive)
    if not (wanted := contents.worth_reading(files, options)):
        return
    with scratch_folder() as folder:
        read_into(folder / "rows", wanted, options, contents.rows.schema | {"appending": True})
        copy = open_archive(folder / "rows")
        rows = _aligned(stored_rows(copy), contents.rows, store)
        read = dict(zip(wanted, files_of(copy), strict=True))
        if new_files := contents.new_among(read, rows):
            _write(rows_from(new_files, rows), store, archive, new_files, contents.files)


def _aligned(new: Rows, old: Rows, store: PathLike) -> Rows:
    if new.schema.get("index_base", 1) < old.schema.get("index_base", 0):
        raise InputError(f"The new rows have the index 0, but those of {store} count from 1.")
    width = joint_width(new.schema, new.n_features, old.schema, old.n_features)
    step, _, dropped = alignment(new.schema, new.n_features, old.schema, width)
    if dropped:
        raise InputError(
            f"{store} has no place for the column {dropped[0]!r} or for some of its values. Drop it, or ingest "
            f"all files anew."
        )
    new = new.map(step) if step else new
    if new.n_features != width:
        raise InputError(f"The new rows have {new.n_features:,} columns, but {store} has {width:,}.")
    return new


def _write(new: Rows, store: PathLike, archive: Archive, files: list[SourceFile], earlier: list[SourceFile]) -> None:
    """The longer store is built beside the old one, sharing its full chunks, and then takes its place."""
    old = stored_rows(archive)

    def verify() -> None:
        if open_archive(store).checksum != archive.checksum:
            raise InputError(f"{store} was changed by another job meanwhile. Append again.")

    with new_folder(store, True, verify) as draft:
        table = replace(as_table(new), dtype=max(old.dtype, new.dtype), sparse=old.sparse, schema=old.schema)
        try:
            write_store(draft, table, files, archive, earlier)
        except (InputError, FileNotFoundError):
            verify()  # the old chunks may have gone
            raise
