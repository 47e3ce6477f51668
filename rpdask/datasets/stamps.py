"""Short texts that change when the content of a source, a store or a model does."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rpdask.datasets.identity import keys_of, on_workers_that_see
from rpdask.datasets.listing import expand
from rpdask.datasets.sources import listed_files
from rpdask.store.archive import open_archive
from rpdask.store.fingerprints import fingerprints
from rpdask.store.locations import PathLike, digest
from rpdask.store.ownership import is_ours

_MOST_JOBS_HERE = 8  # a gigabyte, which one machine reads sooner than a cluster starts


@dataclass
class Stamper:
    start_cluster: Callable[[], None] = lambda: None
    """It is called if there is much to read."""
    marks: dict[str, str] = field(default_factory=dict)
    """Of the files that were stamped, for `rpdask.store.fingerprints.remember`."""

    def __call__(self, path: PathLike, with_keys: bool = True) -> str:
        """Return the stamp of the files that a reader would read. That of an output does not depend on its place."""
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
