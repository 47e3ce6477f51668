"""Adding rows to a store."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.alignment import aligned, hashes_for, labelled_like, unfilled
from rpdask.datasets.stores import stored_rows
from rpdask.datasets.subsets import of_each_part
from rpdask.encoding.encoder import Column, gives_sparse_rows, laid_out, width_of
from rpdask.encoding.schema import (
    MOST_TERMS,
    Schema,
    alignment,
    glossary_fields,
    glossary_of,
    is_named,
    joined_categories,
    joint_width,
    paired_columns,
    table_schema,
)
from rpdask.encoding.targets import LabelCoder
from rpdask.engine.columns import Constant, Converted
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.ingestion.repeats import Contents, rows_from
from rpdask.ingestion.sources import Sources
from rpdask.ingestion.write import coded_by, design_for, warily, write_rows
from rpdask.native.jit import Array
from rpdask.native.matrices import joint_type, stored_type
from rpdask.runtime import progress
from rpdask.runtime.graph import only_here
from rpdask.store.additions import Additions
from rpdask.store.chunks import Sink
from rpdask.store.commit import check_current, extension, new_archive, recover
from rpdask.store.manifest import Archive, open_archive
from rpdask.store.ownership import remove_archive
from rpdask.store.paths import PathLike, Remote, locate, names_below, remove_files
from rpdask.store.provenance import SourceFile, remember
from rpdask.store.reader import CLASSES, CODES, compression_of, files_of, gaps_of, schema_of
from rpdask.store.table import EXACT_IN_FLOAT, HASHES, ID, kept_names
from rpdask.store.writer import Earlier, StoreWriter


def _as_type(values: Array, dtype: Any) -> Array:
    if (values.dtype.kind in "UO") == (dtype.kind == "O"):
        return values if dtype.kind == "O" else values.astype(dtype)
    if dtype.kind != "O":
        return np.array([cell or "nan" for cell in values.tolist()]).astype(dtype)
    return np.array([str(value).removesuffix(".0").replace("nan", "") for value in values.tolist()], object)


def _narrowest_type(cells: Array) -> Any:
    for dtype in map(np.dtype, (np.int64, np.float64)):
        with suppress(ValueError, OverflowError):
            return _as_type(cells, dtype).dtype
    return np.dtype(object)


def _has_long_numbers(values: Array) -> bool:
    """Whole ones, which float64 would round."""
    wholes = values.tolist() if values.dtype.kind in "iu" else []
    if values.dtype.kind in "UO":
        wholes = [int(cell) for cell in values.tolist() if cell.removeprefix("-").isdecimal()]
    return max(map(abs, wholes), default=0) > EXACT_IN_FLOAT


def common_types(old: Rows, new: Rows) -> dict[str, Any]:
    """A kept column of whole numbers may come to have others, gaps or text. A CSV file gives its numbers as text."""
    types = {}
    for name in old.obs.keys() & kept_names(new.obs):
        known, column = old.obs[name].dtype, new.obs[name]
        spelt = column.dtype is object and known is not object
        with only_here(new.here):
            types[name] = np.result_type(known, *{*of_each_part(column, _narrowest_type)} if spelt else [column.dtype])
            exact = [own for own in (old.obs[name], column) if own.dtype != np.float64]
            if types[name] == np.float64 and any(any(of_each_part(own, _has_long_numbers)) for own in exact):
                types[name] = np.dtype(object)
    return types


def with_types(rows: Rows, types: dict[str, Any]) -> Rows:
    cast = {name: Converted(own, _as_type, types[name], types[name]) for name, own in rows.obs.items() if name in types}
    return replace(rows, obs=rows.obs | cast)


_MOST_INSERTED = 4096  # features, which the manifest lists for readers of the earlier version


def appending_schema(store: PathLike) -> Schema:
    """For a reader whose rows are to join the store."""
    return schema_of(open_archive(store, "store")) | {"appending": True}


def append_rows(new: Rows, store: PathLike) -> None:
    recover(store)
    archive = open_archive(store, "store")
    _append(new, store, archive, [], files_of(archive), archive.marks)


def append_files(sources: Sources, store: PathLike) -> None:
    """Those that the store holds already are skipped, or refused if they have changed."""
    recover(store)
    archive = open_archive(store, "store")
    remember(archive.marks)
    contents = Contents(archive)
    files, marks = sources.described(locate(store))
    if not (wanted := contents.worth_reading(files, sources.options)):
        return
    old = contents.rows
    new, read = sources.read_described(wanted, schema := old.schema | {"appending": True})
    _joint_schema(new, old, store)  # refuses what cannot join
    width = joint_width(new.schema, new.n_features, old.schema, old.n_features)
    if new_files := contents.new_among(read, _like(old, new, schema, width)):
        _append(rows_from(new_files, new), store, archive, new_files, contents.known.files, archive.marks | marks)


def _joint_column(new: Column | None, old: Column) -> Column:
    if new and old.get("empty") and not new.get("empty"):
        return new | {"name": old["name"]}
    if new and old["kind"] == "text" and new["kind"] == "hashed":
        return new | {"name": old["name"]}
    if new and old["kind"] == new["kind"] == "text":
        return joined_categories(old, new)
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
    if "counted_rows" in schema:
        all_counted = all(rows.schema.get("counted_rows") == rows.n_rows for rows in (old, new))
        schema = schema | {"counted_rows": old.n_rows + new.n_rows if all_counted else 0}
    found = alignment(new.schema, new.n_features, schema, width)
    if found.dropped:
        raise InputError(f"{store} has no column {found.dropped[0]!r}. Drop it, or ingest all files anew.")
    if not found.step and new.n_features != width:
        raise InputError(f"The new rows have {new.n_features:,} columns, but {store} has {width:,}.")
    return schema, width


def _like(old: Rows, rows: Rows, schema: Schema, width: int) -> Rows:
    """The rows as a store of this schema holds them, which began with the ``old`` ones."""
    came_as, hashes, held = rows.came_as, hashes_for(rows, schema, width), hashes_for(old, schema, width)
    rows = aligned(unfilled(rows) if "columns" in schema else rows, schema, width)
    rows = labelled_like(rows, old.labels.classes) if old.labels else rows
    obs = {name: own for name, own in rows.obs.items() if not name.startswith(HASHES)}
    if ID not in old.obs and "columns" in schema:  # a frame's index, which the first did not have
        obs.pop(ID, None)
    obs |= {name: hashes[name] for name in held if name in hashes}
    return replace(rows, obs=obs, came_as=came_as, schema=schema)


def _check_alike(old: Rows, new: Rows, labelled: bool) -> None:
    if bool(old.weights) != bool(new.weights):
        raise InputError("Some rows have weights, and the others have none. Give weights to all, or to none.")
    if old.tagged != new.tagged and (labelled or new.labels):
        raise InputError(
            "Some rows have tags, and the others one class each. Read all with `multilabel=True`, or none."
        )
    if old.obs.keys() != new.obs.keys() or labelled != bool(new.labels):
        raise InputError("Some rows have labels, ids or kept columns that the others lack. Give all the same.")


def _inserted(old: Rows, schema: Schema, width: int) -> list[int] | None:
    """The features that the old rows lack, if they keep all theirs, in order."""
    found = alignment(old.schema, old.n_features, schema, width)
    if not (found.step and "columns" in schema):
        return []
    if found.rehashed or width - old.n_features > _MOST_INSERTED:
        return None
    places = found.step(sp.eye_array(old.n_features, format="csr")).indices
    in_order = len(places) == old.n_features and (np.diff(places) > 0).all()
    return np.setdiff1d(np.arange(width), places).tolist() if in_order else None


def _lies_on_one_disk(archive: Archive) -> bool:
    """No chunk can be renamed into an array that is a link to another disk."""
    folder = archive.folder
    if not isinstance(folder, Path):
        return True
    return all((folder / name).stat().st_dev == folder.stat().st_dev for name in archive.manifest["arrays"])


def _append(
    new: Rows,
    store: PathLike,
    archive: Archive,
    files: list[SourceFile],
    earlier: list[SourceFile],
    marks: dict[str, str],
) -> None:
    """Only the new chunks are written, unless the old ones have to change too."""
    before = stored_rows(archive)
    (schema, width), types = _joint_schema(new, before, store), common_types(before, new)
    old, new = (with_types(_like(before, own, schema, width), types) for own in (before, new))
    _check_alike(old, new, labelled := CODES in archive)
    coder = LabelCoder(archive.read(CLASSES), archive.manifest["class_counts"]) if labelled else LabelCoder()
    old, new = coded_by(coder, old, counted=True), coded_by(coder, new)
    if labelled and not old.labels:  # none of its rows has a label
        old = replace(old, labels=replace(new.labelled, codes=Constant(old.n_rows, -1)))
    sparse, inserted = before.sparse or gives_sparse_rows(schema.get("columns", [])), _inserted(before, schema, width)
    now_text = any(own.kind == "O" and before.obs[name].dtype is not object for name, own in types.items())
    unchanged = inserted is not None and not gaps_of(archive).markers and _lies_on_one_disk(archive)
    additions = Additions.of(archive)
    if inserted != []:  # the hashes of rows have lost their meaning
        earlier = [file._replace(sample=()) for file in earlier]

    def attempt(trusting: bool) -> None:
        design = design_for(new, coder, trusting, compression_of(archive))
        dtype = stored_type(joint_type(design.dtype, before.came_as), sparse)
        design = design._replace(dtype=dtype, sparse=sparse, obs={name: design.obs[name] for name in old.obs})
        in_place = unchanged and design.fits_onto(archive)
        readable = sparse == before.sparse and not now_text and old.obs.keys() == before.obs.keys()
        additions.check_can_grow(features_move=not in_place and (inserted != [] or bool(archive.order)))
        if not in_place:
            progress.note(f"{store} is written anew, since its chunks cannot take these rows as they are")
        moves = not in_place and isinstance(archive.folder, Remote)  # to a new version, with the users' files
        with extension(store, archive) if in_place else new_archive(store, True, grown_from=archive) as draft:
            try:
                if moves:
                    additions.copy_to(draft)
                going_on = Earlier(archive, earlier, additions, in_place, inserted if readable else None)
                writer = StoreWriter(Sink(draft), design, files, going_on)
                for rows in [new] if in_place else [old, new]:
                    write_rows(writer, rows, trusting)
                writer.close(marks)
            except (InputError, FileNotFoundError):
                check_current(store, archive)  # the old chunks may have gone
                raise
        if moves and additions.files:
            remove_files(archive.folder, set(additions.files).intersection(names_below(archive.folder)))
            if archive.folder != locate(store):
                remove_archive(archive.folder)

    warily(attempt, coder)
