"""The linear solver on separate hosts: its bytes, time, memory and rounds, and the cost model's."""

import os
import signal
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from distributed import get_client

from rpdask import LogisticRegression, SamplingSVC, ingest, open_dataset
from rpdask.runtime.progress import reporting_to
from workflows.benchmarks import cost_model, workloads
from workflows.benchmarks.hosts import GIGABIT, Network, Traffic, on_hosts
from workflows.benchmarks.probes import peak_bytes
from workflows.benchmarks.timing import judge, report, require

_N_ROWS = 3_000_000
_C = 0.1
_KINDS = LogisticRegression, SamplingSVC
_REPEATS = 3
_RATES = GIGABIT / 10, GIGABIT, 10 * GIGABIT
_HASH_BITS = 22, 24


@contextmanager
def _clicks(n_rows: int = _N_ROWS, hash_bits: int = 22) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        X, y = workloads.click_log(n_rows, hash_bits)
        ingest(X, Path(folder, "store"), y=y)
        del X
        yield Path(folder, "store")


def _fit(kind: Any, store: Path) -> int:
    """Return the rounds."""
    with warnings.catch_warnings(action="ignore"):
        model = kind(_C, random_state=0).fit(open_dataset(store))
    require(model.converged_, "the fit did not converge")
    return len(model.history_)


def _measure(store: Path, n_repeats: int, network: Network) -> list[tuple[int, Traffic]]:
    """Return the rounds and the traffic of each kind's median run."""
    results = []
    for kind in _KINDS:
        runs = [network.measure(partial(_fit, kind, store)) for _ in range(n_repeats)]
        results.append(sorted(runs, key=lambda run: run[1].seconds)[n_repeats // 2])
    return results


def _seconds_on_threads(store: Path) -> list[float]:
    def timed(kind: Any) -> float:
        started = perf_counter()
        _fit(kind, store)
        return perf_counter() - started

    return [median(timed(kind) for _ in range(_REPEATS)) for kind in _KINDS]


def _in_a_new_process(job: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def train_on_hosts() -> None:
    """3,000,000 clicks at 1 Gbit/s: MB in all / through the driver's link / through the busiest worker's"""
    with _clicks() as store:
        on_threads = _in_a_new_process(_seconds_on_threads, store)
        for n_hosts, n_threads in (2, 1), (8, 1), (16, 1), (2, 4):
            is_timed = n_hosts * n_threads <= 2
            results = on_hosts(partial(_measure, store, _REPEATS if is_timed else 1), n_hosts, n_threads)
            for kind, (n_rounds, traffic), seconds in zip(_KINDS, results, on_threads, strict=True):
                name = f"{kind.__name__}, {n_hosts} hosts of {n_threads}"
                report(name, traffic.seconds, seconds if is_timed else None, f"{n_rounds} rounds, {traffic}")
                if is_timed:
                    judge(f"{kind.__name__}, two hosts / two threads", traffic.seconds, seconds, 1 / 1.15)


class _Killer:
    """It ends a worker after a round. Dask starts another."""

    def __init__(self, round_number: int) -> None:
        self.prefix = f"round {round_number}:"
        self.process = min(get_client().run(os.getpid).values())

    def update(self, name: str, done: int, total: int) -> None:
        pass

    def note(self, text: str) -> None:
        if text.startswith(self.prefix):
            os.kill(self.process, signal.SIGKILL)


def _rounds_with_kills(store: Path, network: Network) -> None:
    for kind in _KINDS:
        undisturbed = _fit(kind, store)
        rounds = {}
        for round_number in 2, undisturbed // 2, undisturbed - 1:
            get_client().wait_for_workers(network.n_hosts - 1)
            with reporting_to(_Killer(round_number)):
                rounds[round_number] = _fit(kind, store)
        print(f"  {kind.__name__}: {undisturbed} rounds; by the round of the kill: {rounds}", flush=True)


def train_with_a_killed_host() -> None:
    """the rounds of a fit to 3,000,000 clicks on two hosts"""
    with _clicks() as store:
        on_hosts(partial(_rounds_with_kills, store), 2)


def _peaks(store: Path, network: Network | None = None) -> list[int]:
    for kind in _KINDS:
        _fit(kind, store)
    return [peak_bytes(), *([max(get_client().run(peak_bytes).values())] if network else [])]


def memory_for_each_weight() -> None:
    """by how many bytes a process's peak grows for each further weight, from 4 to 17 million"""
    peaks = []
    for hash_bits in _HASH_BITS:
        with _clicks(_N_ROWS // 3, hash_bits) as store:
            peaks.append([*on_hosts(partial(_peaks, store), 2), *_in_a_new_process(_peaks, store)])
    n_weights = 2 ** _HASH_BITS[1] - 2 ** _HASH_BITS[0]
    for name, narrow, wide in zip(("the driver", "one of two workers", "two threads"), *peaks, strict=True):
        print(f"  {name}: {(wide - narrow) / n_weights:.0f} bytes; peaks of {narrow / 1e6:.0f} and {wide / 1e6:.0f} MB")


def _at_each_rate(store: Path, network: Network) -> None:
    _fit(LogisticRegression, store)  # in which the workers import
    job = cost_model.clicks(_N_ROWS, read_bytes=0)  # the store is on each host's own disk
    for rate in _RATES:
        network.set_rate(rate)
        _, traffic = network.measure(partial(_fit, LogisticRegression, store))
        predicted = sum(cost_model.seconds(job, 2, rate).values())
        report(f"{rate / 1e6:,.0f} Mbit/s", traffic.seconds, remark=f"the model gives {predicted:.1f} s")


def check_cost_model() -> None:
    """logistic regression on 3,000,000 clicks on two hosts; then the model's seconds for a billion rows at 10 Gbit/s"""
    with _clicks() as store:
        on_hosts(partial(_at_each_rate, store), 2)
    for rows in cost_model.clicks, cost_model.embeddings:
        for n_workers in 100, 1000:
            parts = cost_model.seconds(rows(1e9), n_workers, 10 * GIGABIT)
            remark = ", ".join(f"{name} {seconds:.0f}" for name, seconds in parts.items())
            report(f"{rows.__name__} on {n_workers} workers, estimated", sum(parts.values()), remark=remark)


BENCHMARKS = [check_cost_model, train_on_hosts, train_with_a_killed_host, memory_for_each_weight]
