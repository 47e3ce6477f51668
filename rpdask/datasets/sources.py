"""From source files to a data set that the workers can read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.downloads import downloaded
from rpdask.datasets.formats import format_of, read_table
from rpdask.datasets.inputs import as_rows
from rpdask.datasets.listing import common_root, expand
from rpdask.datasets.stores import open_dataset
from rpdask.errors import InputError
from rpdask.readers.label_files import read_label_file
from rpdask.readers.options import Options, Reading
from rpdask.runtime import progress
from rpdask.runtime.graphs import new_name
from rpdask.runtime.scheduling import active_client, map_in_order, only_here
from rpdask.runtime.scratch import scratch_folder
from rpdask.runtime.workers import find_unseen
from rpdask.store.locations import Location, PathLike, Remote, locate
from rpdask.store.ownership import is_ours
from rpdask.store.provenance import SourceFile
from rpdask.store.writing import write_store


def check_workers_see(
    places: Sequence[Location], remedy: str = "Put it where every host has it, under this path."
) -> None:
    if (client := active_client()) and (unseen := find_unseen(client, places)):
        raise InputError(f"{unseen}. {remedy}")


@contextmanager
def local_files(sources: Sequence[PathLike], options: Options) -> Iterator[tuple[list[Path], Options, Path]]:
    """The files; the options, with a local label file; and the folder below which ``key=value`` ones are columns."""
    places = [locate(source) for source in (*sources, *filter(None, [options.label_file]))]
    with ExitStack() as stack:
        if any(isinstance(place, Remote) for place in places):
            scratch = stack.enter_context(scratch_folder())
            if (client := active_client()) and find_unseen(client, [scratch]):
                progress.note(
                    "The workers do not see the scratch folder, so this process does the work. To use them, give "
                    "--scratch a folder that all hosts share, or ingest to a store at a URL first."
                )
                stack.enter_context(only_here())
            found = stack.enter_context(downloaded(places, scratch))
        else:
            found = [[Path(str(place))] for place in places]
        label_file = found.pop()[0] if options.label_file else None
        check_workers_see(paths := expand(local := [path for own in found for path in own]))
        yield paths, replace(options, label_file=label_file), common_root(local)


def read_into(
    folder: Location, files: Mapping[Path, SourceFile | None], options: Options, trained: dict[str, Any], root: Path
) -> None:
    """Read the files, and write their rows as a store. It records the files that come with a description."""
    paths = list(files)
    with scratch_folder() as scratch:
        check_workers_see([scratch], "Give --scratch a folder that all hosts share.")
        try:
            table = read_table(
                [path.absolute() for path in paths],
                Reading(options, trained, scratch, map_in_order, progress.note, root),
            )
            counted = [own._replace(n_rows=table.n_rows.get(path.absolute(), 0)) for path, own in files.items() if own]
            write_store(folder, table, counted)
        except InputError as error:
            if any(str(path) in str(error) for path in paths):
                raise
            raise InputError(f"{paths[0]}{' and the rest' * (len(paths) > 1)}: {error}") from error


@contextmanager
def as_dataset(source: PathLike, options: Options, trained: dict[str, Any]) -> Iterator[Dataset]:
    """A store or a zarr array as it is; any other source through a temporary store."""
    if is_ours(source):
        if given := options.given():
            raise InputError(
                f"{source} is a store and has been read already, so --{given[0].replace('_', '-')} would be ignored."
            )
        check_workers_see([locate(source)])
        yield open_dataset(source)
        return
    with local_files([source], options) as (paths, options, root):
        if (
            len(paths) == 1
            and paths[0].is_dir()
            and format_of(paths[0]) == "zarr array"
            and set(options.given()) <= {"label_file"}
        ):
            yield _in_place(paths[0], options.label_file)
            return
        with scratch_folder() as folder:
            read_into(folder / "rows", dict.fromkeys(paths), options, trained, root)
            yield open_dataset(folder / "rows")


def _in_place(array: Path, label_file: Path | None) -> Dataset:
    import dask.array as da

    labels = label_file and read_label_file(label_file).in_order
    if label_file and labels is None:
        raise InputError(f"{label_file} gives labels by id, but the rows have no ids.")
    return Dataset(as_rows(da.from_zarr(str(array.absolute()), name=new_name("read")), labels))
