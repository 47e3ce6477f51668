"""A machine within the machine: its network leads nowhere, and all its processes end with it."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import rpdask
from tests.samples import blobs

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"])
HOST = "node"

_NAMESPACES = ["--net", "--mount", "--uts", "--pid"]
_BOOT = f"""
hostname {HOST}
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with only 127.0.0.1, getaddrinfo's AI_ADDRCONFIG finds no IPv4
mount -t tmpfs tmpfs /run
echo "127.0.0.1 localhost {HOST}" > /run/hosts
mount --bind /run/hosts /etc/hosts
echo ready
read  # until the tests close the pipe, or die
"""


def require(*programs):
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("namespaces need root on Linux")
    if missing := [name for name in programs if not shutil.which(name, path=PATH)]:
        pytest.skip(f"not installed: {', '.join(missing)}")


def wait_until(condition, explain, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


def write_rows(folder):
    folder.mkdir(exist_ok=True)
    X, y = blobs(300, 6, 3, separation=4)
    header = ",".join(["name", "kind", *(f"x{column}" for column in range(X.shape[1]))])
    lines = [",".join([f"row{row}", "abc"[y[row]], *map(str, X[row])]) for row in range(len(y))]
    (folder / "train.csv").write_text("\n".join([header, *lines[:240], ""]))
    (folder / "test.csv").write_text("\n".join([header, *lines[240:], ""]))


def assert_same_model(path, expected):
    model, expected = rpdask.load(path), rpdask.load(expected)
    for name in "classes_", "coef_", "intercept_":
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name))


class Sandbox:
    def __init__(self, folder):
        self.folder, self._started = folder, []
        kept = {name: os.environ[name] for name in ("PYTHONPATH", "NUMBA_CACHE_DIR") if name in os.environ}
        self.environment = kept | {"PATH": PATH, "HOME": str(folder), "TMPDIR": str(folder), "LANG": "C.UTF-8"}

    def __enter__(self):
        unshare = ["unshare", *_NAMESPACES, "--kill-child", "--mount-proc"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self._init = subprocess.Popen([*unshare, "bash", "-ec", _BOOT], env=self.environment, **pipes)
        if (said := self._init.stdout.readline()) != "ready\n":
            self.__exit__()
            pytest.skip(f"namespaces cannot be made here: {said}")
        return self

    def __exit__(self, *_):
        self._init.communicate(timeout=60)
        for process in self._started:
            process.wait(timeout=60)

    def start(self, line, log, folder=None):
        """Start a shell line in the background, with its output in the file ``log``."""
        spaces = f"/proc/{self._init.pid}/ns"
        enter = [f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--uts={spaces}/uts"]
        command = ["nsenter", *enter, f"--pid={spaces}/pid_for_children", "bash", "-ec", f'cd "$0"\n{line}']
        with open(self.folder / log, "w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._started.append(subprocess.Popen([*command, folder or self.folder], env=self.environment, **streams))
        return self._started[-1]

    def run(self, line, folder=None, status=0, seconds=180):
        """The output of a shell line, which must end in time and with this status."""
        log = f"command-{len(self._started)}.log"
        ended = self.start(line, log, folder).wait(timeout=seconds)
        assert ended == status, self.read(log)
        return self.read(log)

    def read(self, log):
        return (self.folder / log).read_text()

    def processes(self):
        """The command line of each living process, by its id."""
        rows = (line.split(maxsplit=2) for line in self.run("exec ps -eww -o pid=,stat=,args=").splitlines())
        return {int(pid): line for pid, state, line in rows if state[0] != "Z" and not line.startswith("ps ")}
