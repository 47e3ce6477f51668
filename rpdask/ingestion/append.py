"""Adding rows to a store. Only the new chunks are written, unless the old ones have to change too."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.alignment import aligned, hashes_for, labelled_like, unfilled, without_hashes
from rpdask.datasets.stores import stored_rows
from rpdask.datasets.subsets import of_each_part
from rpdask.encoding.alignment import alignment, joint_width, paired_columns
from rpdask.encoding.columns import gives_sparse_rows, laid_out, width_of
from rpdask.encoding.schema import MOST_TERMS, Schema
from rpdask.encoding.targets import LabelCoder
from rpdask.engine.rows import Rows
from rpdask.engine.sources import Constant, Converted, RowSource
from rpdask.errors import InputError
from rpdask.ingestion.identity import Contents, rows_from
from rpdask.ingestion.sources import Sources
from rpdask.ingestion.write import coded_by, design_for, write_rows, write_with_retry
from rpdask.native.jit import Array
from rpdask.native.matrices import joint_type, stored_type
from rpdask.readers.options import Options, Purpose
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
from rpdask.store.table import EXACT_IN_FLOAT, ID, kept_names
from rpdask.store.writer import Earlier, StoreWriter

_MOST_INSERTED = 4096  # features, which the manifest lists for readers of the earlier version


def for_appending(options: Options, archive: Archive) -> Options:
    """Return the options of a reader whose rows are to join this store."""
    return replace(options, trained=schema_of(archive), purpose=Purpose.APPENDING)


def append_rows(new: Rows, store: PathLike) -> None:
    recover(store)
    archive = open_archive(store, "store")
    _append(new, store, archive, [], files_of(archive), archive.marks)


def append_files(sources: Sources, store: PathLike) -> None:
    """Add these files' rows. Files that the store holds already are skipped, or refused if they have changed."""
    recover(store)
    archive = open_archive(store, "store")
    remember(archive.marks)
    contents = Contents(archive)
    files, marks = sources.described(locate(store))
    wanted = contents.worth_reading(files, sources.options)
    if not wanted:
        return
    old = contents.rows
    new, read = sources._replace(options=for_appending(sources.options, archive)).read_described(wanted)
    _joint_schema(new, old, store)  # refuses what cannot join
    width = joint_width(new.schema, new.n_features, old.schema, old.n_features)
    if new_files := contents.new_among(read, _as_stored(old, new, old.schema, width)):
        _append(rows_from(new_files, new), store, archive, new_files, contents.known.files, archive.marks | marks)


def _append(
    new: Rows,
    store: PathLike,
    archive: Archive,
    files: list[SourceFile],
    earlier_files: list[SourceFile],
    marks: dict[str, str],
) -> None:
    before = stored_rows(archive)
    schema, width = _joint_schema(new, before, store)
    types = _common_types(before, new)
    old, new = (_with_types(_as_stored(before, rows, schema, width), types) for rows in (before, new))
    labelled = CODES in archive
    _check_alike(old, new, labelled)

    coder = LabelCoder(archive.read(CLASSES), archive.manifest["class_counts"]) if labelled else LabelCoder()
    old = coded_by(coder, old, counted=True)
    new = coded_by(coder, new)
    if labelled and not old.labels:  # none of its rows has a label
        old = replace(old, labels=replace(new.labelled, codes=Constant(old.n_rows, -1)))

    sparse = before.sparse or gives_sparse_rows(schema.columns)
    inserted = _inserted_features(before, schema, width)
    if inserted != []:  # the hashes of rows have lost their meaning
        earlier_files = [file._replace(sample=()) for file in earlier_files]
    chunks_can_stay = inserted is not None and not gaps_of(archive).markers and _lies_on_one_disk(archive)
    became_text = any(dtype.kind == "O" and before.obs[name].dtype is not object for name, dtype in types.items())
    old_readers_go_on = sparse == before.sparse and not became_text and old.obs.keys() == before.obs.keys()
    additions = Additions.of(archive)

    def attempt(trusting: bool) -> None:
        design = design_for(new, coder, trusting, compression_of(archive))
        dtype = stored_type(joint_type(design.dtype, before.came_as), sparse)
        design = design._replace(dtype=dtype, sparse=sparse, obs={name: design.obs[name] for name in old.obs})
        in_place = chunks_can_stay and design.fits_onto(archive)
        additions.check_can_grow(features_move=not in_place and (inserted != [] or bool(archive.order)))
        if not in_place:
            progress.note(f"{store} is written anew, since its chunks cannot take these rows as they are")
        moves = not in_place and isinstance(archive.folder, Remote)  # to a new version, with the users' files
        with extension(store, archive) if in_place else new_archive(store, True, grown_from=archive) as staging:
            try:
                if moves:
                    additions.copy_to(staging)
                earlier = Earlier(archive, earlier_files, additions, in_place, inserted if old_readers_go_on else None)
                writer = StoreWriter(Sink(staging), design, files, earlier)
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

    write_with_retry(attempt, coder)


def _joint_schema(new: Rows, old: Rows, store: PathLike) -> tuple[Schema, int]:
    """Return the store's schema with room for the new rows' values, and its width."""
    schema = old.schema
    if new.schema.index_base == 0 and schema.index_base == 1:
        raise InputError(f"The new rows have the index 0, but those of {store} count from 1.")
    width = joint_width(new.schema, new.n_features, schema, old.n_features)
    if schema.columns and new.schema.is_named:
        pairs, _ = paired_columns(new.schema, new.n_features, schema, width)
        columns = laid_out([stored.union(column) if column else stored for column, stored in pairs])
        glossary = schema.glossary | new.schema.glossary | schema.glossary  # the old terms come first, and stay
        schema = schema.with_glossary(dict(islice(glossary.items(), MOST_TERMS))).with_columns(columns)
        width = width_of(columns)
    if schema.counted_rows is not None:
        all_counted = all(rows.schema.counted_rows == rows.n_rows for rows in (old, new))
        schema = replace(schema, counted_rows=old.n_rows + new.n_rows if all_counted else 0)
    found = alignment(new.schema, new.n_features, schema, width)
    if found.dropped:
        raise InputError(f"{store} has no column {found.dropped[0]!r}. Drop it, or ingest all files anew.")
    if not found.step and new.n_features != width:
        raise InputError(f"The new rows have {new.n_features:,} columns, but {store} has {width:,}.")
    return schema, width


def _as_stored(old: Rows, rows: Rows, schema: Schema, width: int) -> Rows:
    """Return the rows as a store of this schema holds them, which began with the ``old`` ones."""
    stored = aligned(unfilled(rows) if schema.columns else rows, schema, width, expects_new_levels=True)
    if old.labels:
        stored = labelled_like(stored, old.labels.classes)
    obs = without_hashes(stored)
    if ID not in old.obs and schema.columns:  # a frame's index, which the first did not have
        obs.pop(ID, None)
    hashes = hashes_for(rows, schema, width)
    obs |= {name: hashes[name] for name in hashes_for(old, schema, width) if name in hashes}
    return replace(stored, obs=obs, came_as=rows.came_as, schema=schema)


def _check_alike(old: Rows, new: Rows, labelled: bool) -> None:
    if bool(old.weights) != bool(new.weights):
        raise InputError("Some rows have weights, and the others have none. Give weights to all, or to none.")
    if old.tagged != new.tagged and (labelled or new.labels):
        raise InputError(
            "Some rows have tags, and the others one class each. Read all with `multilabel=True`, or none."
        )
    if old.obs.keys() != new.obs.keys() or labelled != bool(new.labels):
        raise InputError("Some rows have labels, ids or kept columns that the others lack. Give all the same.")


def _inserted_features(old: Rows, schema: Schema, width: int) -> list[int] | None:
    """Return the features that the old rows lack, if they keep all theirs, in order."""
    found = alignment(old.schema, old.n_features, schema, width)
    if not (found.step and schema.columns):
        return []
    if found.rehashed or width - old.n_features > _MOST_INSERTED:
        return None
    targets = found.step(sp.eye_array(old.n_features, format="csr")).indices
    in_order = len(targets) == old.n_features and (np.diff(targets) > 0).all()
    return np.setdiff1d(np.arange(width), targets).tolist() if in_order else None


def _lies_on_one_disk(archive: Archive) -> bool:
    """No chunk can be renamed into an array that is a link to another disk."""
    folder = archive.folder
    if not isinstance(folder, Path):
        return True
    return all((folder / name).stat().st_dev == folder.stat().st_dev for name in archive.manifest["arrays"])


def _common_types(old: Rows, new: Rows) -> dict[str, Any]:
    """Return each kept column's type for all rows. One of whole numbers may come to have others, gaps or text."""
    with only_here(new.here):
        return {name: _common_type(old.obs[name], new.obs[name]) for name in old.obs.keys() & kept_names(new.obs)}


def _common_type(old: RowSource, new: RowSource) -> np.dtype[Any]:
    may_be_numbers = new.dtype is object and old.dtype is not object  # a CSV file gives its numbers as text
    new_types = set(of_each_part(new, _narrowest_type)) if may_be_numbers else {new.dtype}
    dtype = np.result_type(old.dtype, *new_types)
    exact = [source for source in (old, new) if source.dtype != np.float64]
    if dtype == np.float64 and any(any(of_each_part(source, _has_long_numbers)) for source in exact):
        return np.dtype(object)
    return dtype


def _with_types(rows: Rows, types: dict[str, Any]) -> Rows:
    cast = {
        name: Converted(rows.obs[name], _as_type, dtype, dtype) for name, dtype in types.items() if name in rows.obs
    }
    return replace(rows, obs=rows.obs | cast)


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
    """Return whether there are whole numbers that float64 would round."""
    wholes = values.tolist() if values.dtype.kind in "iu" else []
    if values.dtype.kind in "UO":
        wholes = [int(cell) for cell in values.tolist() if cell.removeprefix("-").isdecimal()]
    return max(map(abs, wholes), default=0) > EXACT_IN_FLOAT
