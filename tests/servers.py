"""Servers on loopback."""

import re
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from threading import Event, Thread

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer
from werkzeug import Request


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.server.status:
            return self.send_error(self.server.status)
        if self.server.ranges is not None and (
            wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        ):
            content, first = Path(self.translate_path(self.path)).read_bytes(), int(wanted[1])
            self.server.ranges.append(piece := content[first : int(wanted[2]) + 1])
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(piece) - 1}/{len(content)}")
            self.send_header("Content-Length", len(piece))
            self.end_headers()
            return BytesIO(piece)
        return super().send_head()

    def log_message(self, *_):
        pass


@contextmanager
def serving_http(folder):
    """Yields the server, which has a ``url``. Set its ``status`` to make every request fail, or its ``ranges``
    to a list, which gets each range that it serves."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.url, server.status, server.ranges = f"http://127.0.0.1:{server.server_port}", None, None
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serving_ftp(folder):
    """Yields a URL, with a user and a port, of a folder that may be written."""
    users, stop = DummyAuthorizer(), Event()
    users.add_user("user", "dummy", str(folder), "elradfmw")
    server = FTPServer(("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": users}), IOLoop())

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := Thread(target=serve)).start()
    try:
        yield f"ftp://user:dummy@127.0.0.1:{server.address[1]}/work"
    finally:
        stop.set()
        thread.join()


def interfere(s3, status_for):
    """``status_for(method, path)`` may give a status with which moto's request fails: "500" before it is carried
    out, or "500 after"."""
    app = s3._server.app

    def interfering(environ, start_response):
        if not (status := status_for(environ["REQUEST_METHOD"], environ["PATH_INFO"])):
            return app(environ, start_response)
        if status.endswith("after"):
            list(app(environ, lambda *_: None))
        else:
            Request(environ).get_data()
        start_response(f"{status[:3]} Failed", [("Content-Type", "application/xml")])
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [b"<Error><Code>InternalError</Code></Error>"]

    s3._server.app = interfering
