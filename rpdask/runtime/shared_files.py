"""Which files the workers can see and write."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rpdask.errors import InputError
from rpdask.runtime.workers import ready_workers, run_on
from rpdask.store.locations import Location, matches, new_draft_name


def _unseen(places: Sequence[Location]) -> str:
    try:
        return next((str(place) for place in places if not matches(place)), "")
    except (OSError, InputError) as error:
        return str(error)


def find_unseen(client: Any, places: Sequence[Location]) -> str:
    """Says which worker cannot see which of them. Empty if all see all."""
    answers = run_on(client, ready_workers(client), _unseen, [own.resolve() for own in places])
    return next((f"The worker {address} cannot see {unseen}" for address, unseen in answers.items() if unseen), "")


def _is_writable(file: Location) -> bool:
    with suppress(OSError, InputError):
        file.write_bytes(file.read_bytes())
        return True
    return False


def all_can_write(client: Any, folder: Location) -> bool:
    """Return whether every worker finds a new file in this folder, and may write it."""
    probe = folder.resolve() / new_draft_name()
    probe.write_bytes(b"")
    try:
        return all(answer is True for answer in run_on(client, ready_workers(client), _is_writable, probe).values())
    finally:
        probe.unlink(missing_ok=True)
