"""Running task graphs on a cluster: checking its workers, and waiting in a way that cannot hang."""

import os
import signal
import time
from asyncio import run_coroutine_threadsafe
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent import futures
from concurrent.futures import CancelledError
from contextlib import nullcontext, suppress
from multiprocessing import parent_process
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from rpdask import __version__
from rpdask.errors import InputError
from rpdask.runtime import progress
from rpdask.runtime.resources import scheduler_timeout, worker_timeout
from rpdask.store.paths import Location, matches, new_staging_name

ANY_PORT = "127.0.0.1:0"
CONNECT_SECONDS = 10  # a scheduler that is up answers at once
ON_DISK = "on disk"
"""Ends the key of a result that lies on its worker's disk. Dask takes that for small, and would move it freely."""
_POLL_SECONDS = 0.5  # as often as progress is worth showing; results do not wait for it
_PAUSED_SECONDS = 30  # Dask spills and collects garbage within seconds; a worker that is paused for longer stays so
_WATCHED_PARTS = 100  # enough to tell progress in per cent
_UNFINISHED = ("waiting", "no-worker", "queued", "processing")
_checked: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


class Lost(ConnectionError):
    """Results went with a worker, and cannot be computed again."""

    def __init__(self, message: str = "Results on the cluster were lost or cancelled. Run the same again.") -> None:
        super().__init__(message)


def kept_dying() -> MemoryError:
    return MemoryError("Workers kept dying in the fit, most likely out of memory. Give them more.")


class _Submitted(dict[Any, Any]):
    """A graph that is like no other. Dask would pickle and hash every task to find out."""


def _lost(client: Any) -> ConnectionError:
    address = getattr(client.scheduler, "address", "its address")
    return ConnectionError(f"The scheduler at {address} was lost. Start it again, then run the same command.")


def close(closable: Any) -> None:
    """A cluster that is gone cannot answer, and that must not hide the first error."""
    with suppress(OSError, RuntimeError):
        closable.close(timeout=CONNECT_SECONDS)


def ask(client: Any, question: str, **arguments: Any) -> Any:
    """A call to the scheduler, which fails if that is gone or frozen."""
    try:
        call = getattr(client.scheduler, question)
        return client.sync(call, callback_timeout=scheduler_timeout(), **arguments)
    except (OSError, RuntimeError, AttributeError, CancelledError) as error:
        raise _lost(client) from error


def _await_workers(client: Any) -> dict[str, int]:
    from dask.utils import format_time

    patience = worker_timeout()
    started = time.monotonic()
    progress.note("Waiting for a worker to join.")
    demand = client.submit(int, pure=False)  # an adaptive cluster grows only for tasks that wait
    try:
        while not (workers := ask(client, "ncores")):
            if time.monotonic() - started > patience:
                raise ConnectionError(
                    f"No worker joined in {format_time(patience)}. Start some, or raise `rpdask.worker-timeout`."
                )
            time.sleep(_POLL_SECONDS)
    finally:
        demand.release()
    return workers


def ready_workers(client: Any) -> dict[str, int]:
    """Return each worker's threads. Waits for at least one worker, and refuses any that has another rpdask."""
    workers = ask(client, "ncores") or _await_workers(client)
    if new := workers.keys() - _checked.setdefault(client, set()):
        # A built-in function, since a worker may have no rpdask at all.
        for address, version in run_on(client, new, eval, "__import__('rpdask').__version__").items():
            if version != __version__:
                has = f"has rpdask {version}" if isinstance(version, str) else f"cannot import rpdask ({version})"
                raise InputError(f"The worker {address} {has}. Install rpdask {__version__} there, as here.")
            _checked[client].add(address)
        run_on(client, new, _ignore_interrupts_of, os.getpid())
    return workers


def _ignore_interrupts_of(driver: int) -> None:
    """Ctrl-C and a notebook's interrupt reach the whole process group, and would end a local cluster's workers."""
    if (parent := parent_process()) and parent.pid == driver:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def run_on(client: Any, workers: Any, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """The answers of the workers that are still there."""
    answers: dict[str, Any] = {}
    with suppress(OSError, KeyError):
        patience = scheduler_timeout()
        answers = client.run(function, *arguments, workers=list(workers), on_error="return", callback_timeout=patience)
    return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}


def _near_their_files(client: Any, graph: dict[Any, Any]) -> dict[Hashable, str]:
    """Return for each task that needs results on a worker's disk the worker that has most of them."""

    def is_file(key: Hashable) -> bool:
        return isinstance(key, tuple) and key[-1] == ON_DISK and key not in graph

    files = {key: list(filter(is_file, getattr(node, "dependencies", ()))) for key, node in graph.items()}
    wanted = set().union(*files.values())
    if not wanted:
        return {}
    holders = ask(client, "who_has", keys=list(wanted))
    counts = {key: Counter(worker for file in needed for worker in holders[file]) for key, needed in files.items()}
    return {key: workers.most_common(1)[0][0] for key, workers in counts.items() if workers}


def _stalled_workers(client: Any) -> dict[str, Any]:
    """Return each worker's numbers of tasks, if some are paused for want of memory and none runs a task."""
    workers = ask(client, "identity", n_workers=-1)["workers"]
    tasks = {address: worker["metrics"].get("task_counts", {}) for address, worker in workers.items()}
    is_paused = any(worker["status"] == "paused" for worker in workers.values())
    return tasks if is_paused and not any(counts.get("executing") for counts in tasks.values()) else {}


def _paused() -> MemoryError:
    return MemoryError(
        "The workers have paused, since they use most of their memory, and cannot free any. Give each more, as with "
        "`memory_limit` or fewer `workers`."
    )


class _StallWatch:
    """Dask pauses a worker at 80% of its memory and restarts it only at 95%. In between, it would wait for ever."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.state: dict[str, Any] = {}
        self.since = time.monotonic()

    def check(self) -> None:
        patience = min(_PAUSED_SECONDS, worker_timeout())
        waited = time.monotonic() - self.since
        if waited < patience / 4:  # asking costs the scheduler some time for each worker
            return
        state = _stalled_workers(self.client)
        if not state or state != self.state:
            self.state = state
            self.since = time.monotonic()
        elif waited > patience:
            raise _paused()


def scatter(client: Any, value: Any, direct: bool, worker: str | None) -> Any:
    """Only workers on this host are sure to be reached ``direct``ly."""
    try:
        return client.scatter([value], hash=False, direct=direct, workers=worker, timeout=scheduler_timeout())[0]
    except (OSError, RuntimeError, KeyError, CancelledError) as error:
        ready_workers(client)
        raise _paused() if _stalled_workers(client) else Lost() from error


def run_graph(
    client: Any,
    graph: Any,
    keys: Sequence[Hashable],
    hold: Sequence[Hashable],
    parts: Sequence[Hashable],
    name: str,
    workers: Mapping[Hashable, str | None],
    direct: bool,
) -> tuple[list[Any], list[Any]]:
    """Return the values of ``keys`` and the futures of ``hold``. Values come ``direct``ly or through the scheduler."""
    import dask
    from dask.tokenize import normalize_token
    from distributed import KilledWorker, span, wait

    normalize_token.register(_Submitted, lambda _: uuid4().hex)
    ready_workers(client)
    workers = {**_near_their_files(client, graph), **workers}
    where = defaultdict(list, {key: [worker] for key, worker in workers.items()})
    placing = dask.annotate(workers=where.__getitem__, allow_other_workers=True) if workers else nullcontext()
    # What goes in the graph can be used again when a worker is lost.
    with span(name), placing, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        wanted, held = map(list, client.get(_Submitted(graph), [list(keys), list(hold)], sync=False))
    watched = list(parts[:: 1 + len(parts) // _WATCHED_PARTS])

    async def finished() -> None:
        await wait(wanted + held)

    # A wait that times out would leave the futures in a cycle, and their results on the workers until it is collected.
    waiting = run_coroutine_threadsafe(finished(), client.loop.asyncio_loop)
    stall_watch = _StallWatch(client)
    try:
        while True:
            if futures.wait([waiting], _POLL_SECONDS).done:
                waiting.result()
                with suppress(TimeoutError):
                    if not any(future.status == "error" for future in held):
                        # A result is lost if its worker dies just now, so even gathering has a limit.
                        patience = scheduler_timeout()
                        return client.sync(client.gather, wanted, direct=direct, callback_timeout=patience), held
            for future in wanted + held:
                if future.status == "error":
                    future.result()  # raises, and a task's TimeoutError is no reason to go on waiting
            ready_workers(client)
            stall_watch.check()
            states = list(ask(client, "get_task_status", keys=watched).values())
            if any(states):
                progress.update(name, sum(state not in _UNFINISHED for state in states), len(states))
    except KilledWorker as error:
        raise MemoryError(
            f"Workers kept dying in the pass {name!r}, most likely out of memory. Give them more, or lower k."
        ) from error
    except CancelledError as error:
        ask(client, "ncores")
        raise Lost from error
    except BaseException:
        for future in wanted + held:  # a notebook's traceback would keep the tasks running
            future.release()
        raise
    finally:
        waiting.cancel()


def _unseen(paths: Sequence[Location]) -> str:
    try:
        return next((str(path) for path in paths if not matches(path)), "")
    except (OSError, InputError) as error:
        return str(error)


def find_unseen(client: Any, paths: Sequence[Location]) -> str:
    """Say which worker cannot see which of them. Empty if all see all."""
    answers = run_on(client, ready_workers(client), _unseen, [path.resolve() for path in paths])
    return next((f"The worker {address} cannot see {unseen}" for address, unseen in answers.items() if unseen), "")


def _is_writable(file: Location) -> bool:
    with suppress(OSError, InputError):
        file.write_bytes(file.read_bytes())
        return True
    return False


def all_can_write(client: Any, folder: Location) -> bool:
    """Return whether every worker finds a new file in this folder, and may write it."""
    probe = folder.resolve() / new_staging_name()
    probe.write_bytes(b"")
    try:
        return all(answer is True for answer in run_on(client, ready_workers(client), _is_writable, probe).values())
    finally:
        probe.unlink(missing_ok=True)
