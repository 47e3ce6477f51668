"""Adding rows to a store."""

from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.datasets.aligning import aligned, hashes_for, labelled_like, unfilled
from rpdask.datasets.repeats import Contents, rows_from
from rpdask.datasets.sources import read_into
from rpdask.datasets.stores import as_table, stored_rows
from rpdask.engine.columns import Converted
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.encoder import Column, gives_sparse_rows, laid_out, level_places, width_of
from rpdask.models.naming import MOST_TERMS, glossary_fields, glossary_of, table_schema
from rpdask.models.schemas import Schema, alignment, is_named, joint_width, paired_columns
from rpdask.models.widths import category_column
from rpdask.native.jit import Array
from rpdask.readers.options import Options
from rpdask.runtime import progress
from rpdask.runtime.scratch import scratch_folder
from rpdask.store.archive import Archive, open_archive
from rpdask.store.atomic import new_folder
from rpdask.store.locations import PathLike
from rpdask.store.provenance import SourceFile
from rpdask.store.reading import files_of, gaps_of, schema_of
from rpdask.store.table import HASHES, ID, kept_names
from rpdask.store.writing import Earlier, write_store


def appending_schema(store: PathLike) -> Schema:
    """For a reader whose rows are to join the store."""
    return schema_of(open_archive(store, "store")) | {"appending": True}


def append_rows(new: Rows, store: PathLike) -> None:
    archive = open_archive(store, "store")
    _write(new, store, archive, [], files_of(archive))


def append_files(files: dict[Path, SourceFile], store: PathLike, options: Options, root: Path) -> None:
    """Those that the store holds already are skipped, or refused if they have changed."""
    archive = open_archive(store, "store")
    contents = Contents(archive)
    if not (wanted := contents.worth_reading(files, options)):
        return
    with scratch_folder() as folder:
        read_into(folder / "rows", wanted, options, schema := contents.rows.schema | {"appending": True}, root)
        new, old = stored_rows(copy := open_archive(folder / "rows")), contents.rows
        _joint_schema(new, old, store)  # refuses what cannot join
        read = dict(zip(wanted, files_of(copy), strict=True))
        width = joint_width(new.schema, new.n_features, old.schema, old.n_features)
        if new_files := contents.new_among(read, _like(old, new, schema, width)):
            _write(rows_from(new_files, new), store, archive, new_files, contents.files)


def _joint_column(new: Column | None, old: Column) -> Column:
    if new and old.get("empty") and not new.get("empty"):
        return new | {"name": old["name"]}
    if new and old["kind"] == "text" and new["kind"] == "hashed":
        return new | {"name": old["name"]}
    if new and old["kind"] == new["kind"] == "text" and (added := new["levels"] - level_places(old).keys()):
        return category_column(old["name"], {*old["levels"], *added})
    return old


def _joint_schema(new: Rows, old: Rows, store: PathLike) -> tuple[Schema, int]:
    """With room for the new rows' values, and its width."""
    if new.schema.get("index_base", 1) < old.schema.get("index_base", 0):
        raise InputError(f"The new rows have the index 0, but those of {store} count from 1.")
    schema, width = old.schema, joint_width(new.schema, new.n_features, old.schema, old.n_features)
    if "columns" in schema and is_named(new.schema):
        pairs = paired_columns(new.schema, new.n_features, schema, width)
        columns = laid_out([_joint_column(own, column) for own, column in pairs if column])
        terms = glossary_of(schema) | glossary_of(new.schema) | glossary_of(schema)
        schema = table_schema(columns, schema | glossary_fields(dict(islice(terms.items(), MOST_TERMS))))
        width = width_of(columns)
    found = alignment(new.schema, new.n_features, schema, width)
    if found.dropped:
        raise InputError(f"{store} has no column {found.dropped[0]!r}. Drop it, or ingest all files anew.")
    if not found.step and new.n_features != width:
        raise InputError(f"The new rows have {new.n_features:,} columns, but {store} has {width:,}.")
    return schema, width


def _like(old: Rows, rows: Rows, schema: Schema, width: int) -> Rows:
    """The rows as a store of this schema holds them, which began with the ``old`` ones."""
    hashes, held = hashes_for(rows, schema, width), hashes_for(old, schema, width)
    rows = aligned(unfilled(rows) if "columns" in schema else rows, schema, width)
    rows = labelled_like(rows, old.labels.classes) if old.labels else rows
    obs = {name: own for name, own in rows.obs.items() if not name.startswith(HASHES)}
    if ID not in old.obs and "columns" in schema:  # a frame's index, which the first did not have
        obs.pop(ID, None)
    return replace(rows, obs=obs | {name: hashes[name] for name in held.keys() & hashes.keys()})


def _common_types(old: Rows, new: Rows) -> dict[str, Any]:
    """A kept column of whole numbers may come to have others, gaps or text."""
    shared = old.obs.keys() & kept_names(new.obs)
    return {name: np.result_type(old.obs[name].dtype, new.obs[name].dtype) for name in shared}


def _as_type(values: Array, dtype: Any) -> Array:
    if dtype.kind != "O":
        return values.astype(dtype)
    if values.dtype.kind in "UO":
        return values
    return np.array([str(value).removesuffix(".0").replace("nan", "") for value in values.tolist()], object)


def _cast(rows: Rows, types: dict[str, Any]) -> Rows:
    cast = {name: Converted(own, _as_type, types[name]) for name, own in rows.obs.items() if name in types}
    return replace(rows, obs=rows.obs | cast)


def _write(new: Rows, store: PathLike, archive: Archive, files: list[SourceFile], earlier: list[SourceFile]) -> None:
    """The longer store is built beside the old one, sharing its full chunks if it can, and then takes its place."""
    old = stored_rows(archive)
    schema, width = _joint_schema(new, old, store)
    types = _common_types(old, new)
    table = replace(
        as_table(_cast(_like(old, new, schema, width), types)), dtype=max(old.dtype, new.dtype), schema=schema
    )
    table.sparse = old.sparse or gives_sparse_rows(schema.get("columns", []))
    moved = "columns" in schema and alignment(old.schema, old.n_features, schema, width).step
    now_text = any(own.kind == "O" and old.obs[name].dtype is not object for name, own in types.items())
    if rewritten := bool(moved or now_text or gaps_of(archive).markers):
        progress.note(f"{store} is written anew{', to make room for new values' * bool(moved)}")
        table.batches = chain(as_table(_cast(_like(old, old, schema, width), types)).batches, table.batches)

    def verify() -> None:
        if open_archive(store).checksum != archive.checksum:
            raise InputError(f"{store} was changed by another job meanwhile. Append again.")

    with new_folder(store, True, verify) as draft:
        try:
            write_store(draft, table, files, Earlier(archive, earlier, rewritten))
        except (InputError, FileNotFoundError):
            verify()  # the old chunks may have gone
            raise
