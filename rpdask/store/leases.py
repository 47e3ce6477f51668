"""A lease: the exclusive right to change a folder, on any file system or server.

File locks do not reach a URL and may hold on one host only, and few protocols can write on a condition. So a job puts a
lease file into the folder and then looks for others. Of two jobs, at least the later one sees the other's lease,
withdraws, and tries again.

The holder rewrites its file as a heartbeat. Others break a lease that has stopped changing, and the holder gives up
before they would. No two hosts need agree on the time for this.
"""

import os
import random
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Event, Thread
from uuid import uuid4

from rpdask.errors import InputError
from rpdask.store.paths import Location, digest, names_in

LEASE = re.compile(r"_claim-(?P<host>[0-9a-f]{24})-(?P<process>\d{1,9})-(?P<made>\d+)-[0-9a-f]{8}")
_HEARTBEAT_SECONDS = 2.0  # many may fail before the holder has to give up
_GIVE_UP_SECONDS = 30.0  # without a heartbeat: longer than a request to S3 with its retries
_BREAK_SECONDS = 40.0  # the rest is for a step that the holder began just before it had to give up
_EXPIRY_SECONDS = 86_400  # longer than any commit, and than clocks differ
_PATIENCE_SECONDS = 600.0  # for a live holder, which may be moving thousands of chunks
_BACKOFF_SECONDS = 0.01, 0.3  # at random between these, so that two jobs soon stop meeting
_held: set[str] = set()  # the names of this process's lease files


@cache
def _this_host() -> str:
    """Identify the processes that this one can see. Hosts and containers may share a name."""
    namespace = Path("/proc/self/ns/pid")
    boot = Path("/proc/sys/kernel/random/boot_id")
    on_linux = namespace.exists() and boot.exists()
    return digest((socket.gethostname(), on_linux and (namespace.stat().st_ino, boot.read_text())))


def _is_orphaned(lease: re.Match[str]) -> bool:
    if lease["host"] != _this_host():
        return int(lease["made"]) < time.time() - _EXPIRY_SECONDS
    if int(lease["process"]) == os.getpid():
        return lease[0] not in _held
    try:
        os.kill(int(lease["process"]), 0)  # only asks whether it lives
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


class _OtherLeases:
    """The other jobs' leases in a folder, watched for their heartbeats."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.first_seen: dict[tuple[str, bytes], float] = {}

    def alive_among(self, names: list[str]) -> list[str]:
        """Return the live leases, and break the others."""
        alive = []
        for lease in filter(None, map(LEASE.fullmatch, names)):
            if _is_orphaned(lease) or self._seconds_unchanged(lease[0]) > _BREAK_SECONDS:
                (self.folder / lease[0]).unlink(missing_ok=True)
            else:
                alive.append(lease[0])
        return alive

    def _seconds_unchanged(self, name: str) -> float:
        heartbeat = b""
        with suppress(FileNotFoundError, PermissionError):
            heartbeat = (self.folder / name).read_bytes()
        return time.monotonic() - self.first_seen.setdefault((name, heartbeat), time.monotonic())


class Lease:
    """This job's lease file."""

    def __init__(self, folder: Location) -> None:
        self.file = folder / f"_claim-{_this_host()}-{os.getpid()}-{int(time.time())}-{uuid4().hex[:8]}"
        self.renewed = time.time()  # unlike the monotonic clock, this one runs while a laptop sleeps

    def check(self) -> None:
        """Refuse to go on if another job may have broken this lease. Call it before each change."""
        if time.time() - self.renewed > _GIVE_UP_SECONDS:
            raise InputError(
                f"This job stood still for so long that it lost its turn at {self.file.parent}. Try again."
            )

    def renew(self) -> None:
        began = time.time()
        self.check()
        self.file.write_bytes(f"A job is changing this folder. It was alive at {began}.\n".encode())
        self.check()
        self.renewed = began

    @contextmanager
    def written(self) -> Iterator[None]:
        _held.add(self.file.name)
        try:
            self.renew()
            yield
        finally:
            _held.remove(self.file.name)
            with suppress(OSError):
                self.file.unlink(missing_ok=True)

    @contextmanager
    def beating(self) -> Iterator[None]:
        released = Event()

        def beat() -> None:
            while not released.wait(_HEARTBEAT_SECONDS):
                with suppress(OSError, InputError):  # `check` reports it
                    self.renew()

        heartbeat = Thread(target=beat, name="rpdask-lease", daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            released.set()
            heartbeat.join()


@contextmanager
def leased(folder: Location) -> Iterator[Lease]:
    """Wait for the folder's lease, and hold it. No other job is inside this context for the same folder."""
    other_leases = _OtherLeases(folder)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        lease = Lease(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with lease.written():
            names = names_in(folder)
            others = other_leases.alive_among([name for name in names if name != lease.file.name])
            is_listed = lease.file.name in names
            is_there = lease.file.exists()  # not if the whole folder was exchanged just now
            if is_listed and is_there and not others:
                with lease.beating():
                    yield lease
                return
        if is_there and not is_listed:
            raise InputError(f"{folder} cannot be written safely, since its listing does not show new files.")
        if time.monotonic() > deadline:
            raise InputError(f"Another job is writing {folder}. Try again when it has ended.")
        time.sleep(random.SystemRandom().uniform(*_BACKOFF_SECONDS))  # jobs may share a seed
