"""Adding rows to a store, and no file's rows twice."""

import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from rpdask.datasets.dataset import rows_of
from rpdask.datasets.sources import read_into
from rpdask.datasets.stores import as_table, open_dataset, stored_rows
from rpdask.datasets.subsets import PIECE_ROWS, Mask, pieces, subset
from rpdask.engine.outputs import stream
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.models.schemas import alignment, joint_width
from rpdask.readers.names import folded
from rpdask.readers.options import Options
from rpdask.runtime import progress
from rpdask.runtime.scratch import scratch_folder
from rpdask.store.archive import Archive, open_archive
from rpdask.store.atomic import new_folder
from rpdask.store.locations import PathLike
from rpdask.store.provenance import SAMPLED_ROWS, SourceFile, row_hashes
from rpdask.store.reading import files_of
from rpdask.store.writing import write_store

_REMEDY = (
    "To correct the store, ingest all its files anew with --overwrite. To add the rows a second time, ingest them "
    "to a store of their own, and append that."
)


def append_rows(new: Rows, store: PathLike) -> None:
    archive = open_archive(store, "store")
    _write(_aligned(new, stored_rows(archive), store), store, archive, [], files_of(archive))


def append_files(files: dict[Path, SourceFile], store: PathLike, options: Options) -> None:
    archive = open_archive(store, "store")
    old = stored_rows(archive)
    earlier = files_of(archive) or _unrecorded_files(archive, old)
    wanted = _worth_reading(files, archive, earlier, options)
    if not wanted:
        return
    with scratch_folder() as folder:
        read_into(folder / "rows", wanted, options, old.schema | {"appending": True})
        new = _aligned(rows_of(open_dataset(folder / "rows")), old, store)
        read = dict(zip(wanted, files_of(open_archive(folder / "rows")), strict=True))
        held = _held(read, archive)
        for path, file in held.items():
            _check_labels(path, file, new, earlier, old)
        if fresh := {path: file for path, file in read.items() if path not in held and file.n_rows}:
            _check_not_repeated(fresh, new, earlier)
            new = subset(new, _mask_of(list(fresh.values()), new.n_rows)) if held else new
            _write(new, store, archive, list(fresh.values()), earlier)
        elif not held:
            raise InputError("There are no rows.")


def _unrecorded_files(archive: Archive, old: Rows) -> list[SourceFile]:
    """The first release kept only fingerprints. The store's first rows stand for its first file."""
    if not (fingerprints := archive.manifest["sources"]):
        return []
    head = subset(old, _mask_of([SourceFile("", None, min(SAMPLED_ROWS, old.n_rows))], old.n_rows))
    sample = np.concatenate([row_hashes(X, obs) for X, _, obs in stream(head, "compare")])
    return [SourceFile(fingerprints[0], None, head.n_rows, 0, tuple(sample.tolist()))]


def _held(files: dict[Path, SourceFile], archive: Archive) -> dict[Path, SourceFile]:
    """The first release's fingerprint of a folder lacks the last part."""
    held = set(archive.manifest["sources"])
    return {path: own for path, own in files.items() if held & {own.fingerprint, own.fingerprint.rpartition("-")[0]}}


def _worth_reading(
    files: dict[Path, SourceFile], archive: Archive, earlier: list[SourceFile], options: Options
) -> dict[Path, SourceFile]:
    """Those that are new, or whose labels now come from elsewhere. A label file may count the rows of all."""
    usual = (None, folded(archive.manifest["schema"].get("label")))
    recorded = {(file.fingerprint, file.labels) for file in earlier}
    known = {
        path
        for path in _held(files, archive)
        if files[path].labels in usual or (files[path].fingerprint, files[path].labels) in recorded
    }
    if options.label_file and len(known) < len(files):
        return files
    for path in sorted(known):
        progress.note(f"{path} is in the store already, and is skipped")
    return {path: files[path] for path in files if path not in known}


def _mask_of(files: list[SourceFile], n_rows: int) -> Mask:
    edges = np.array([(file.start, file.start + file.n_rows) for file in files]).ravel()
    rows = (np.arange(start, min(start + PIECE_ROWS, n_rows)) for start in range(0, n_rows, PIECE_ROWS))
    return Mask(np.searchsorted(edges, own, "right") % 2 == 1 for own in rows)


def _check_labels(path: Path, file: SourceFile, new: Rows, earlier: list[SourceFile], old: Rows) -> None:
    start = next((own.start for own in earlier if own.fingerprint == file.fingerprint), None)
    if start is None:
        warnings.warn(f"{path} is skipped: the store holds it, though perhaps with other labels.", stacklevel=2)
        return
    if not (new.labels and old.labels) or start + file.n_rows > old.n_rows:
        same = new.labels is old.labels
    else:
        names = [np.append(own.classes.astype(str), "") for own in (new.labels, old.labels)]
        codes = pieces(new.labels.codes, file.start, file.n_rows), pieces(old.labels.codes, start, file.n_rows)
        same = all(np.array_equal(names[0][ours], names[1][theirs]) for ours, theirs in zip(*codes, strict=True))
    if not same:
        raise InputError(f"{path} is in the store already, with other labels. {_REMEDY}")
    progress.note(f"{path} is in the store already, and is skipped")


def _check_not_repeated(fresh: dict[Path, SourceFile], new: Rows, earlier: list[SourceFile]) -> None:
    """One pass over the new rows, which looks for the rows that were sampled from each earlier file."""
    owners = defaultdict[int, list[SourceFile]](list)
    for file in earlier:
        for row in set(file.sample):
            owners[row].append(file)
    sought, paths, stop = np.array(list(owners), np.int64), list(fresh), 0
    starts, stops = np.array([(file.start, file.start + file.n_rows) for file in fresh.values()]).T
    counts, samples = defaultdict[Path, Counter[int]](Counter), defaultdict[Path, list[int]](list)
    for X, _, obs in stream(replace(new, labels=None), "compare") if owners else ():
        start, stop, hashes = stop, stop + X.shape[0], row_hashes(X, obs)
        for path in (paths[i] for i in np.flatnonzero((starts < stop) & (stops > start))):
            file, sampled = fresh[path], fresh[path].sampled_rows
            own = hashes[max(file.start - start, 0) : file.start + file.n_rows - start]
            rows, n_times = np.unique(own[np.isin(own, sought)], return_counts=True)
            counts[path].update(dict(zip(rows.tolist(), n_times.tolist(), strict=True)))
            samples[path] += hashes[sampled[(sampled >= start) & (sampled < stop)] - start].tolist()
    for path, found in counts.items():
        file = fresh[path]._replace(sample=tuple(samples[path]))
        if any(own.is_repeated_by(file, found) for own in {own for row in found for own in owners[row]}):
            raise InputError(f"{path} has changed, but the store holds its rows from before. {_REMEDY}")


def _aligned(new: Rows, old: Rows, store: PathLike) -> Rows:
    if new.schema.get("index_base", 1) < old.schema.get("index_base", 0):
        raise InputError(f"The new rows have the index 0, but those of {store} count from 1.")
    width = joint_width(new.schema, new.n_features, old.schema, old.n_features)
    step, _, lossy = alignment(new.schema, new.n_features, old.schema, width, False)
    if lossy:
        raise InputError(
            f"{store} has no place for the column {lossy[0]!r} or for some of its values. Drop it, or ingest "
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
