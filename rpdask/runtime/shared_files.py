"""Which files the workers can see and write."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rpdask.errors import InputError
from rpdask.runtime.workers import ready_workers, run_on
from rpdask.store.locations import Location, matches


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


def all_can_write(client: Any, file: Location) -> bool:
    """Whether every worker finds this file, and may write it. Its content may be lost."""
    return all(own is True for own in run_on(client, ready_workers(client), _is_writable, file.resolve()).values())
