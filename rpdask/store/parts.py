"""A folder of Parquet parts. As in Hadoop's and Spark's, it is whole if it holds the file ``_SUCCESS``."""

import re
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from rpdask.errors import InputError
from rpdask.store.disk import fsync
from rpdask.store.journal import Journal
from rpdask.store.locations import Location, names_in
from rpdask.store.remote import Remote

SUCCESS = "_SUCCESS"
_PART = re.compile(r"part-\d{12}(-(?P<write_id>[0-9a-f]{8}))?\.rpdask\.parquet")


def is_part(name: str) -> bool:
    return bool(_PART.fullmatch(name))


class PartWriter(NamedTuple):
    folder: Location
    write_id: str
    """It makes the names new, so that no late request to delete an earlier part can hit one of these."""

    @classmethod
    def begin(cls, folder: Location) -> "PartWriter":
        folder.mkdir()
        return cls(folder, uuid4().hex[:8])

    def write(self, first_row: int, content: Any) -> None:
        """So named, parts sort in the order of their rows."""
        part = self.folder / f"part-{first_row:012d}-{self.write_id}.rpdask.parquet"
        part.write_bytes(content)
        if isinstance(part, Path):
            fsync(part)

    def close(self) -> None:
        (self.folder / SUCCESS).write_bytes(f"{self.write_id}\n".encode())


def committed_parts(folder: Location) -> list[Location] | None:
    """Return the parts of the last commit, where they lie now, if the folder does not hold just those.

    A folder of parts that is not whole is refused.
    """
    names = names_in(folder)
    journal = Journal.pending_in(folder, names)
    if journal and SUCCESS in journal.files:
        waiting = set(names_in(journal.draft))
        return [(journal.draft if name in waiting else folder) / name for name in filter(is_part, journal.files)]
    write_ids = {name: part["write_id"] for name in names if (part := _PART.fullmatch(name))}
    if write_ids and SUCCESS not in names:
        raise InputError(f"{folder} has no {SUCCESS}, so the job that wrote it did not end. Write it again.")
    if isinstance(folder, Remote) and len(set(write_ids.values())) > 1:  # a late request has brought one back
        current = (folder / SUCCESS).read_bytes().decode().strip()
        return [folder / name for name, write_id in write_ids.items() if write_id == current]
    return None
