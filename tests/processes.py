"""Running the command as a process of its own, and killing workers."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
from distributed import WorkerPlugin

PATIENCE = 240


def point_s3_at(monkeypatch, port):
    import s3fs

    settings = {
        "ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "EC2_METADATA_DISABLED": "true",
        "DEFAULT_REGION": "us-east-1",
    }
    for name, value in (settings | {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()


@contextmanager
def started(line, module="rpdask", **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    process = psutil.Popen([sys.executable, "-m", module, *line.split()], **pipes | settings)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for own in [*process.children(recursive=True), process]:
                own.kill()
        process.communicate()


def finish(process, status=0):
    """Its messages, which hold no traceback."""
    _, messages = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, messages
    assert "Traceback" not in messages, messages
    return messages


def command(line, status=0, **settings):
    with started(line, **settings) as process:
        return finish(process, status)


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"it ended without printing {text!r}"


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Die(WorkerPlugin):
    """One worker is killed as it starts a task of this name, with earlier results in its memory."""

    def __init__(self, word, marker):
        self.word, self.marker, self.left = word, marker, 5 if word == "violators" else 2

    def transition(self, key, start, finish, **_):
        self.left -= finish == "executing" and str(key[0]).startswith(self.word)
        if not self.left and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
