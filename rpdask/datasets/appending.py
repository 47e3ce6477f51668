"""Adding rows to a store."""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.aligning import aligned, hashes_for, labelled_like, unfilled
from rpdask.datasets.kept_types import common_types, with_types
from rpdask.datasets.repeats import Contents, rows_from
from rpdask.datasets.sources import Sources
from rpdask.datasets.stores import stored_rows
from rpdask.datasets.writing import coded_by, design_for, warily, write_rows
from rpdask.engine.columns import Constant
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.encoder import Column, gives_sparse_rows, laid_out, level_places, width_of
from rpdask.models.naming import MOST_TERMS, glossary_fields, glossary_of, table_schema
from rpdask.models.schemas import Schema, alignment, is_named, joint_width, paired_columns
from rpdask.models.widths import category_column
from rpdask.native.matrices import joint_type, stored_type
from rpdask.runtime import progress
from rpdask.store.archive import Archive, open_archive
from rpdask.store.atomic import new_folder
from rpdask.store.extending import check_current, extension, lies_together
from rpdask.store.labels import LabelCoder
from rpdask.store.locations import PathLike, locate
from rpdask.store.provenance import SourceFile
from rpdask.store.reading import CLASSES, CODES, compression_of, files_of, gaps_of, schema_of
from rpdask.store.table import HASHES, ID
from rpdask.store.tidying import finish_killed_append
from rpdask.store.writing import Earlier, StoreWriter

_MOST_INSERTED = 4096  # features, which the manifest lists for readers of the earlier version


def appending_schema(store: PathLike) -> Schema:
    """For a reader whose rows are to join the store."""
    return schema_of(open_archive(store, "store")) | {"appending": True}


def append_rows(new: Rows, store: PathLike) -> None:
    archive = open_archive(store, "store")
    _append(new, store, archive, [], files_of(archive), archive.marks)


def append_files(sources: Sources, store: PathLike) -> None:
    """Those that the store holds already are skipped, or refused if they have changed."""
    archive = open_archive(store, "store")
    if not _append_new_files(sources, store, archive):
        finish_killed_append(locate(store), archive)


def _append_new_files(sources: Sources, store: PathLike, archive: Archive) -> bool:
    """Whether there were any."""
    contents, (files, marks) = Contents(archive), sources.described(archive.marks)
    if not (wanted := contents.worth_reading(files, sources.options)):
        return False
    old = contents.rows
    new, read = sources.read_described(wanted, schema := old.schema | {"appending": True})
    _joint_schema(new, old, store)  # refuses what cannot join
    width = joint_width(new.schema, new.n_features, old.schema, old.n_features)
    if new_files := contents.new_among(read, _like(old, new, schema, width)):
        _append(rows_from(new_files, new), store, archive, new_files, contents.files, archive.marks | marks)
    return bool(new_files)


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
        raise InputError("Some rows have tags, and the others one class each. Read all with --multilabel, or none.")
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
    unchanged = inserted == [] and not gaps_of(archive).markers and lies_together(archive)

    def attempt(trusting: bool) -> None:
        design = design_for(new, coder, trusting, compression_of(archive))
        dtype = stored_type(joint_type(design.dtype, before.came_as), sparse)
        design = design._replace(dtype=dtype, sparse=sparse, obs={name: design.obs[name] for name in old.obs})
        in_place = unchanged and design.fits_onto(archive)
        readable = sparse == before.sparse and not now_text and old.obs.keys() == before.obs.keys()
        if not in_place:
            why = (
                "to make room for new values"
                if inserted != []
                else "since its chunks cannot take these rows as they are"
            )
            progress.note(f"{store} is written anew, {why}")
        verify = partial(check_current, locate(store), archive)
        with extension(locate(store), archive) if in_place else new_folder(store, True, verify) as draft:
            try:
                writer = StoreWriter(
                    draft, design, files, Earlier(archive, earlier, in_place, inserted if readable else None)
                )
                for rows in [new] if in_place else [old, new]:
                    write_rows(writer, rows, trusting)
                writer.close(marks)
            except (InputError, FileNotFoundError):
                verify()  # the old chunks may have gone
                raise

    warily(attempt, coder)
