"""Taking turns to replace a folder, on any file system.

Locks may hold on one host only, and few protocols can write on a condition. So a job puts a claim in the folder and
then looks for others. Of two jobs, at least the later one sees the other's claim, withdraws, and tries again.
"""

import os
import random
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from uuid import uuid4

from rpdask.errors import InputError
from rpdask.store.locations import Location, digest, names_in

CLAIM = re.compile(r"_claim-(?P<host>[0-9a-f]{24})-(?P<process>\d{1,9})-(?P<made>\d+)-[0-9a-f]{8}")
_PATIENCE_SECONDS = 30  # a turn takes a few requests
_EXPIRY_SECONDS = 3600  # of another host's claim: far longer than a turn, and than clocks differ
_PAUSE_SECONDS = 0.01, 0.3  # at random between these, so that two jobs soon stop meeting


def _this_host() -> str:
    """Containers may share a host's name, but not its processes."""
    namespace = "/proc/self/ns/pid"
    return digest((socket.gethostname(), os.path.exists(namespace) and os.stat(namespace).st_ino))


def _is_abandoned(claim: re.Match[str]) -> bool:
    if claim["host"] == _this_host():
        try:
            os.kill(int(claim["process"]), 0)  # only asks whether it lives
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return int(claim["made"]) < time.time() - _EXPIRY_SECONDS


def _live_claims(folder: Location) -> list[str]:
    live = []
    for claim in filter(None, map(CLAIM.fullmatch, names_in(folder))):
        if _is_abandoned(claim):
            (folder / claim[0]).unlink(missing_ok=True)
        else:
            live.append(claim[0])
    return live


def new_claim() -> str:
    return f"_claim-{_this_host()}-{os.getpid()}-{int(time.time())}-{uuid4().hex[:8]}"


class Claim:
    def __init__(self, folder: Location) -> None:
        self.file, self.made, self._renewing = folder / new_claim(), time.time(), Lock()

    def write(self) -> None:
        self.file.write_bytes(b"A job is about to change this folder.\n")

    def renew(self) -> None:
        """Before each step of a long turn. It fails if another job may have taken this claim for abandoned."""
        with self._renewing:
            if (age := time.time() - self.made) > _EXPIRY_SECONDS / 2:
                raise InputError(
                    f"This job stood still for so long that it lost its turn at {self.file.parent}. Try again."
                )
            if age > _EXPIRY_SECONDS / 10:
                (newer := Claim(self.file.parent)).write()
                older, self.file, self.made = self.file, newer.file, newer.made
                older.unlink(missing_ok=True)


@contextmanager
def claimed(folder: Location) -> Iterator[Claim]:
    """No other job is inside this context for the same folder."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        own = Claim(folder)
        try:
            own.write()
            if (claims := _live_claims(folder)) == [own.file.name]:  # ours is gone if the folder was replaced just now
                yield own
                return
        finally:
            with suppress(OSError):
                own.file.unlink(missing_ok=True)
        if time.monotonic() > deadline:
            other = next((name for name in claims if name != own.file.name), None)
            if other is None:
                raise InputError(f"{folder} cannot be written safely, since its listing does not show new files.")
            raise InputError(f"Another job is writing {folder}. If none is, remove {folder / other}.")
        time.sleep(random.SystemRandom().uniform(*_PAUSE_SECONDS))  # jobs may share a seed
