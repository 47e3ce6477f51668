"""From source files to rows that the workers can read."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from rpdask.datasets.aligning import unfilled
from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.downloads import downloaded
from rpdask.datasets.formats import format_of, read_table
from rpdask.datasets.listing import common_root, expand, listed
from rpdask.datasets.selecting import Choice, chosen_files, chosen_rows
from rpdask.datasets.stores import open_dataset
from rpdask.datasets.tabled import Origin, rows_from_table
from rpdask.datasets.writing import write_store
from rpdask.engine.pieces import staged
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.presenting import readable
from rpdask.readers.names import folded, natural_order
from rpdask.readers.options import Options, Reading
from rpdask.runtime import progress
from rpdask.runtime.scheduling import active_client, map_in_order, only_here, workers_can_write
from rpdask.runtime.scratch import scratch_folder
from rpdask.runtime.shared_files import find_unseen
from rpdask.runtime.spools import spooled
from rpdask.store.fingerprints import fingerprints
from rpdask.store.listed import Source, serves_ranges
from rpdask.store.locations import Location, PathLike, digest, locate
from rpdask.store.ownership import is_ours
from rpdask.store.provenance import SourceFile
from rpdask.store.remote import Remote

Files = dict[Source, SourceFile]


class Sources(NamedTuple):
    paths: list[Source]
    options: Options
    root: Location
    """The folder below which ``key=value`` ones are columns."""
    choices: Sequence[Choice]
    """Those that the folders' names have not settled."""

    def read(self, paths: Sequence[Source], trained: dict[str, Any]) -> tuple[Rows, list[int]]:
        """The rows of some of the paths, and how many come from each."""
        reading, origin = (
            Reading(self.options, trained, spooled, map_in_order, progress.note, self.root),
            Origin.of(paths),
        )
        with origin.in_messages():
            table = read_table([path.absolute() for path in paths], reading)
            edges = list(accumulate((table.n_rows.get(path.absolute(), 0) for path in paths), initial=0))
            _warn_of_empty_folders(paths, edges)
            rows = rows_from_table(table, origin, self.options.label_file, reading.tagged)
            rows, kept = chosen_rows(rows, self.choices, edges)
        return rows, [stop - start for start, stop in pairwise(kept)]

    def described(self, known: Mapping[str, str]) -> tuple[Files, dict[str, str]]:
        """With the marks by which their fingerprints are ``known`` the next time."""
        label_file, label = self.options.label_file, self.options.label
        found, marks = fingerprints([*self.paths, *filter(None, [label_file])], map_in_order, known)
        labels = found.pop() if label_file else None if label is None else folded(label)
        part = f" {digest(list(map(tuple, self.choices)))}" * bool(self.choices)  # some rows are not the whole file
        return {path: SourceFile(own + part, labels) for path, own in zip(self.paths, found, strict=True)}, marks

    def read_described(self, files: Files, trained: dict[str, Any]) -> tuple[Rows, Files]:
        """Now each file tells where its rows lie."""
        rows, counts = self.read(list(files), trained)
        places = zip(files.items(), counts, accumulate(counts, initial=0), strict=False)
        return rows, {path: file._replace(n_rows=count, start=start) for (path, file), count, start in places}


def _warn_of_empty_folders(paths: Sequence[Source], edges: Sequence[int]) -> None:
    """An empty part is usual, but an empty day is a fault upstream, and --last counts it."""
    n_rows = Counter[str]()
    for path, (start, stop) in zip(paths, pairwise(edges), strict=True):
        n_rows[path.parent.name] += stop - start
    if empty := [name for name, count in n_rows.items() if "=" in name and not count]:
        warnings.warn(f"The files in {readable(empty)} hold no rows.", stacklevel=2)


def check_workers_see(places: Sequence[Location]) -> None:
    """One file stands for all at a URL."""
    tried = [own for own in places if isinstance(own, Path)] + [
        Remote(own.url) for own in places if isinstance(own, Remote)
    ][:1]
    if (client := active_client()) and (unseen := find_unseen(client, tried)):
        raise InputError(f"{unseen}. Put it where every host has it, under this path.")


def _workers_share(folder: Path) -> bool:
    (probe := folder / "probe").touch()
    return workers_can_write(probe)


@contextmanager
def opened_sources(sources: Sequence[PathLike], options: Options, choices: Sequence[Choice]) -> Iterator[Sources]:
    places = [locate(source) for source in (*sources, *filter(None, [options.label_file]))]
    with ExitStack() as stack:
        copies: dict[Location, list[Path]] = {}
        if whole_only := [own for own in places if isinstance(own, Remote) and not serves_ranges(own)]:
            if not _workers_share(scratch := stack.enter_context(scratch_folder())):
                progress.note(
                    f"{whole_only[0]} has to be downloaded, and the workers do not see the scratch folder, so this "
                    "process does the work. To use them, give --scratch a folder that all hosts share."
                )
                stack.enter_context(only_here())
            copies = dict(zip(whole_only, stack.enter_context(downloaded(whole_only, scratch)), strict=True))
        found = [copies.get(place) or listed(place) for place in places]
        label_file = found.pop()[0] if options.label_file else None
        paths, left = chosen_files(expand(given := [path for own in found for path in own]), choices)
        if label_file and len(sources) > 1 and given != sorted(given, key=natural_order):
            warnings.warn(
                f"The files are read in the order of their names, and {label_file} must follow that.", stacklevel=2
            )
        check_workers_see([*paths, *filter(None, [label_file])])
        yield Sources(paths, replace(options, label_file=label_file), common_root(given), left)


@contextmanager
def as_dataset(
    source: PathLike,
    options: Options,
    trained: dict[str, Any],
    choices: Sequence[Choice] = (),
    many_passes: bool = False,
) -> Iterator[Dataset]:
    """For ``many_passes``, files are copied to a temporary store, if the workers share one."""
    if is_ours(source):
        if given := options.given():
            raise InputError(
                f"{source} is a store and has been read already, so --{given[0].replace('_', '-')} would be ignored."
            )
        check_workers_see([locate(source)])
        yield Dataset(chosen_rows(rows_of(open_dataset(source)), choices)[0])
        return
    with opened_sources([source], options, choices) as sources, scratch_folder() as folder:
        rows, first = sources.read(sources.paths, trained)[0], sources.paths[0]
        if many_passes and not (first.is_dir() and format_of(first) == "zarr array") and _workers_share(folder):
            write_store(folder / "rows", rows)
            rows = rows_of(open_dataset(folder / "rows"))
        elif many_passes and rows.sparse and rows.features.row_bytes is None:  # passes are planned by the size
            rows = replace(staged(unfilled(rows)), steps=rows.steps)
        yield Dataset(replace(rows, name=str(source)))
