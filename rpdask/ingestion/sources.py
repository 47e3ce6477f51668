"""From source files to rows that the workers can read."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from rpdask.datasets.alignment import unfilled
from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.selection import Choice, chosen_files, chosen_rows
from rpdask.datasets.stores import open_dataset
from rpdask.encoding.names import folded, natural_order
from rpdask.engine.pieces import spilled_rows
from rpdask.engine.rows import Provenance, Rows
from rpdask.errors import InputError, not_found
from rpdask.ingestion.formats import common_root, expand, format_of, listed, read_table
from rpdask.ingestion.identity import Files, keys_of, locations_to_try, on_workers_that_see, paths_of
from rpdask.ingestion.tables import Origin, rows_from_table
from rpdask.ingestion.write import write_store
from rpdask.presenting import readable, redacted
from rpdask.readers.options import MAX_LINE_BYTES, Options, Reading
from rpdask.runtime import progress
from rpdask.runtime.graph import active_client, map_in_order, only_here, workers_can_write
from rpdask.runtime.memory import longest_cell
from rpdask.runtime.spill import map_spilling, scratch_folder
from rpdask.runtime.workers import find_unseen
from rpdask.store.manifest import open_archive
from rpdask.store.ownership import check_marker, is_ours
from rpdask.store.paths import Location, PathLike, Remote, digest, files_in, locate, matches
from rpdask.store.provenance import SourceFile, fingerprints
from rpdask.store.remote_sources import Source, serves_ranges
from rpdask.store.table import TEXTS

_MOST_JOBS_HERE = 8  # a gigabyte, which one machine reads sooner than a cluster starts


def _download(file: Remote, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    file.call("get_file", str(copy))


@contextmanager
def downloaded(locations: Sequence[Remote], folder: Path) -> Iterator[tuple[list[list[Path]], dict[Path, Remote]]]:
    """Yield the local paths that stand for each source, and each copy's URL. Messages name the URLs."""
    folder = folder.resolve()
    urls = {}
    originals: dict[Path, Remote] = {}

    def copy_of(remote: Remote) -> Path:
        path, rest = Remote(remote.without_user).split()
        scheme = remote.url.partition("://")[0]
        root = folder / (f"{remote.protocol}-{digest(rest)}" if rest else remote.protocol)  # a query tells files apart
        if not (copy := Path(f"{root}/{path.partition('://')[2]}").resolve()).is_relative_to(root):
            raise InputError(f"{remote}: a name with '..' in it cannot be read.")
        urls[f"{root}/"] = f"{scheme}://"
        originals[copy] = remote
        return copy

    found: dict[Location, Any] = {location: matches(location) for location in locations}
    if missing := [location for location, matched in found.items() if not matched]:
        raise not_found(missing[0])
    files: list[Any] = []
    for match in (match for matched in found.values() for match in matched):
        if (inside := files_in(match)) != [match]:
            check_marker(match)  # before a whole store is fetched in vain
        files += inside
    list(map_in_order(_download, [(file, copy_of(file)) for file in sorted(set(files))], "download"))
    try:
        yield [list(map(copy_of, found[location])) for location in locations], originals
    except InputError as error:
        message = str(error)
        for root, scheme in urls.items():
            message = message.replace(root, scheme)
        raise InputError(message) from error


class Sources(NamedTuple):
    paths: list[Source]
    options: Options
    root: Location
    """The folder below which ``key=value`` ones are columns."""
    choices: Sequence[Choice]
    """Those that the folders' names have not settled."""
    originals: Mapping[Path, Remote]
    """The URLs of the files that had to be downloaded."""

    def read(self, paths: Sequence[Source]) -> tuple[Rows, list[int]]:
        """Return all rows of some of the paths, and the first row of each, with the end after the last."""
        reading = Reading(
            self.options, map_spilling, map_in_order, progress.note, self.root, longest_cell(MAX_LINE_BYTES)
        )
        origin = Origin.of(paths)
        with origin.in_messages():
            table = read_table([path.absolute() for path in paths], reading)
            edges = list(accumulate((table.n_rows.get(path.absolute(), 0) for path in paths), initial=0))
            _warn_of_empty_folders(paths, edges)
            return rows_from_table(table, self.options, origin), edges

    def described(self, store: Location | None = None) -> tuple[Files, dict[str, str]]:
        """Return a record of each file for the ``store``, and the marks by which they are known again."""
        label_file = self.options.label_file
        every = [*self.paths, *filter(None, [label_file])]
        found, marks = fingerprints(every, on_workers_that_see(every))
        labels = None if self.options.label is None else folded(self.options.label)
        labels = found.pop() if label_file else labels
        choice = digest(list(map(tuple, self.choices))) if self.choices else ""
        files = {}
        for path, fingerprint in zip(self.paths, found, strict=True):
            location = self.originals.get(path, path) if isinstance(path, Path) else path
            files[path] = SourceFile(
                fingerprint, labels, paths=paths_of(location, store), keys=keys_of(location), choice=choice
            )
        return files, marks

    def read_described(self, files: Files) -> tuple[Rows, Files]:
        """Return the chosen rows. Each file's record now tells where its rows lie."""
        rows, edges = self.read(list(files))
        with Origin.of(list(files)).in_messages():
            rows, kept = chosen_rows(rows, self.choices, edges)
        return rows, dict(zip(files, _placed(files.values(), kept), strict=True))

    def read_all(self, with_provenance: bool) -> Rows:
        """Return the chosen rows of all paths."""
        files = [file._replace(choice="") for file in self.described()[0].values()] if with_provenance else []
        rows, edges = self.read(self.paths)
        if with_provenance:
            rows = replace(rows, provenance=Provenance(_placed(files, edges), self.paths))
        with Origin.of(self.paths).in_messages():
            return chosen_rows(rows, self.choices)[0]


def _placed(files: Iterable[SourceFile], edges: Sequence[int]) -> list[SourceFile]:
    ranges = zip(files, pairwise(edges), strict=True)
    return [file._replace(start=start, n_rows=stop - start) for file, (start, stop) in ranges]


def _warn_of_empty_folders(paths: Sequence[Source], edges: Sequence[int]) -> None:
    """An empty part is usual, but an empty day is a fault upstream, and ``last`` counts it."""
    n_rows = Counter[str]()
    for path, (start, stop) in zip(paths, pairwise(edges), strict=True):
        n_rows[path.parent.name] += stop - start
    if empty := [name for name, count in n_rows.items() if "=" in name and not count]:
        warnings.warn(f"The files in {readable(empty)} hold no rows.", stacklevel=2)


def check_workers_see(locations: Sequence[Location]) -> None:
    client = active_client()
    if client and (unseen := find_unseen(client, locations_to_try(locations))):
        raise InputError(f"{unseen}. Put it where every host has it, under this path.")


@contextmanager
def listed_files(sources: Sequence[PathLike]) -> Iterator[tuple[list[Sequence[Source]], dict[Path, Remote]]]:
    """Yield the paths that stand for each source, and the URLs of those that had to be downloaded."""
    locations = list(map(locate, sources))
    with ExitStack() as stack:
        copies: dict[Location, list[Path]] = {}
        originals: dict[Path, Remote] = {}
        if whole_only := [
            location for location in locations if isinstance(location, Remote) and not serves_ranges(location)
        ]:
            scratch = stack.enter_context(scratch_folder())
            if not workers_can_write(scratch):
                progress.note(
                    f"{whole_only[0]} has to be downloaded, and the workers do not see the scratch folder, so this "
                    "process does the work. To use them, give Dask's `temporary-directory` a folder that "
                    "all hosts share."
                )
                stack.enter_context(only_here())
            local_paths, originals = stack.enter_context(downloaded(whole_only, scratch))
            copies = dict(zip(whole_only, local_paths, strict=True))
        yield [copies.get(location) or listed(location) for location in locations], originals


@contextmanager
def opened_sources(sources: Sequence[PathLike], options: Options, choices: Sequence[Choice]) -> Iterator[Sources]:
    with listed_files([*sources, *filter(None, [options.label_file])]) as (found, originals):
        label_file = found.pop()[0] if options.label_file else None
        given = [path for of_source in found for path in of_source]
        paths, left = chosen_files(expand(given), choices)
        were_sorted = len(sources) > 1 and given != sorted(given, key=natural_order)
        options = replace(options, label_file=label_file, files_were_sorted=were_sorted)
        check_workers_see([*paths, *filter(None, [label_file])])
        yield Sources(paths, options, common_root(given), left, originals)


@contextmanager
def as_dataset(
    source: PathLike,
    options: Options,
    choices: Sequence[Choice] = (),
    many_passes: bool = False,
    with_provenance: bool = False,
    choose_terms: Callable[[Rows], dict[str, int]] | None = None,
) -> Iterator[Dataset]:
    """For ``many_passes``, files are copied to a temporary store, if the workers share one.

    ``choose_terms`` gets rows with their texts, and returns further options with which to read them.
    """
    if is_ours(source):
        if given := options.given():
            raise InputError(f"{source} is a store and has been read already, so `{given[0]}` would be ignored.")
        check_workers_see([locate(source)])
        yield Dataset(chosen_rows(rows_of(open_dataset(source)), choices)[0])
        return
    options = replace(options, keeps_texts=bool(choose_terms))
    with opened_sources([source], options, choices) as sources, scratch_folder() as folder:
        rows = sources.read_all(with_provenance)
        if choose_terms and TEXTS in rows.obs and (terms := choose_terms(rows)):
            with progress.without_notes(), warnings.catch_warnings(action="ignore"):  # they have been given
                rows = sources._replace(options=replace(sources.options, **terms)).read_all(with_provenance)  # type: ignore[arg-type]
        rows = replace(rows, obs={name: column for name, column in rows.obs.items() if name != TEXTS})
        provenance = rows.provenance
        first = sources.paths[0]
        if many_passes and not (first.is_dir() and format_of(first) == "zarr array") and workers_can_write(folder):
            write_store(folder / "rows", rows, temporary=True)
            rows = rows_of(open_dataset(folder / "rows"))
        elif many_passes and rows.sparse and rows.features.row_bytes is None:  # passes are planned by the size
            rows = replace(spilled_rows(unfilled(rows)), steps=rows.steps)
        yield Dataset(replace(rows, name=redacted(str(source)), provenance=provenance))


@dataclass
class Stamper:
    start_cluster: Callable[[], None] = lambda: None
    """It is called if there is much to read."""
    marks: dict[str, str] = field(default_factory=dict)
    """Of the files that were stamped, for `rpdask.store.provenance.remember`."""

    def __call__(self, path: PathLike, with_keys: bool = True) -> str:
        """Return the stamp of the files that a reader would read. An output's does not depend on where it lies."""
        if is_ours(path):
            archive = open_archive(path)
            return archive_stamp(archive.manifest["kind"], archive.checksum)
        with listed_files([path]) as (found, _):
            files = expand(found[0])

            def run(function: Callable[..., Any], jobs: Iterable[Sequence[Any]]) -> Iterable[Any]:
                jobs = list(jobs)
                if len(jobs) > _MOST_JOBS_HERE:
                    self.start_cluster()
                return on_workers_that_see(files)(function, jobs)

            contents, marks = fingerprints(files, run)
        self.marks |= marks
        return digest((contents, list(map(keys_of, files)) if with_keys else None))


def archive_stamp(kind: str, checksum: int) -> str:
    return f"{kind}-{checksum:08x}"


def stamp(path: PathLike) -> str:
    return Stamper()(path)
