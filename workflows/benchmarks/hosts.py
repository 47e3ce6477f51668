"""A cluster of separate hosts on this machine: network namespaces on one switch, with no way out. It takes root."""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

GIGABIT = 10**9
SCHEDULER = "tcp://192.168.200.1:8786"
_WORKER_MEMORY = "4GB"
_SECONDS_TO_START = 300  # sixteen workers on two cores


def _ip(namespace: str, *words: str) -> str:
    return subprocess.run(["ip", "-netns", namespace, *words], check=True, capture_output=True, text=True).stdout


class Traffic(NamedTuple):
    seconds: float
    sent: np.ndarray
    """By each host, in bytes. The first has the driver and the scheduler."""
    received: np.ndarray

    @property
    def total(self) -> int:
        return int(self.sent.sum())

    @property
    def through_driver(self) -> int:
        return int(self.sent[0] + self.received[0])

    @property
    def through_busiest_worker(self) -> int:
        return int((self.sent + self.received)[1:].max())

    def __str__(self) -> str:
        megabytes = np.array([self.total, self.through_driver, self.through_busiest_worker]) / 1e6
        return "{:.1f} / {:.1f} / {:.1f}".format(*megabytes)


@dataclass(frozen=True)
class Network:
    switch: str
    n_hosts: int

    @property
    def hosts(self) -> list[str]:
        return [f"{self.switch}.{number}" for number in range(self.n_hosts)]

    def set_rate(self, bits_a_second: float) -> None:
        """Of every link, in each direction."""
        bucket = ["root", "tbf", "rate", f"{bits_a_second:.0f}bit", "burst", "1mb", "latency", "100ms"]
        for number, host in enumerate(self.hosts):
            for namespace, device in (host, "uplink"), (self.switch, f"to{number}"):
                subprocess.run(["tc", "-netns", namespace, "qdisc", "replace", "dev", device, *bucket], check=True)

    def measure(self, work: Callable[[], Any]) -> tuple[Any, Traffic]:
        before = self._counters()
        started = perf_counter()
        result = work()
        seconds = perf_counter() - started
        return result, Traffic(seconds, *(self._counters() - before))

    def _counters(self) -> np.ndarray:
        links = json.loads(_ip(self.switch, "-json", "-statistics", "link"))
        ports = {link["ifname"]: link["stats64"] for link in links}
        return np.array([[ports[f"to{n}"][way]["bytes"] for n in range(self.n_hosts)] for way in ("rx", "tx")])


@contextmanager
def _network(n_hosts: int) -> Iterator[Network]:
    network = Network(f"rpdask{os.getpid()}", n_hosts)
    with ExitStack() as stack:
        for namespace in network.switch, *network.hosts:
            subprocess.run(["ip", "netns", "add", namespace], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
        _ip(network.switch, "link", "add", "name", "switch", "up", "type", "bridge")
        for number, host in enumerate(network.hosts):
            port = ["name", f"to{number}", "master", "switch", "up"]
            _ip(network.switch, "link", "add", *port, "type", "veth", "peer", "name", "uplink", "netns", host)
            _ip(host, "address", "add", f"192.168.200.{number + 1}/24", "dev", "uplink")
            for device in "lo", "uplink":
                _ip(host, "link", "set", device, "up")
        network.set_rate(GIGABIT)
        yield network


@contextmanager
def _dask_on(host: str, *words: str) -> Iterator[None]:
    command = ["ip", "netns", "exec", host, sys.executable, "-m", "dask", *words, "--interface", "uplink"]
    with subprocess.Popen([*command, "--no-dashboard"], stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def _drive(job: Callable[[Network], Any], network: Network) -> Any:
    with Path("/run/netns", network.hosts[0]).open() as namespace:
        if ctypes.CDLL(None).setns(namespace.fileno(), 0):
            raise OSError("The driver could not enter its host.")
    from distributed import Client

    with Client(SCHEDULER, timeout=_SECONDS_TO_START) as client:
        client.wait_for_workers(network.n_hosts - 1, _SECONDS_TO_START)
        return job(network)


def on_hosts(job: Callable[[Network], Any], n_workers: int, n_threads: int = 1) -> Any:
    """Run ``job`` with a Client of plain Dask workers, each on a host of its own."""
    with _network(1 + n_workers) as network, ExitStack() as stack:
        driver, *workers = network.hosts
        stack.enter_context(_dask_on(driver, "scheduler"))
        for host in workers:
            settings = "--nthreads", str(n_threads), "--memory-limit", _WORKER_MEMORY
            stack.enter_context(_dask_on(host, "worker", SCHEDULER, *settings))
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_drive, job, network).result()
