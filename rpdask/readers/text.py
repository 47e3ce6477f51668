"""Reading text files, whatever their compression and encoding.

A file is split into byte ranges, one for each task, and a task gets its range in pieces of whole lines, as UTF-8.
"""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, AnyStr, NamedTuple

from xopen import xopen

from rpdask.errors import InputError, is_failed_transfer
from rpdask.store.remote_sources import Source

PIECE_BYTES = 8 * 2**20  # parsed at a time
PART_BYTES = 32 * 2**20  # about a block for each task
MAX_LINE_BYTES = 256 * 2**20  # a line must be held whole
_MIN_PARTS = 32  # of a file that has so many pieces, to keep the cores of one machine evenly busy
_HEAD_BYTES = 2**18  # enough lines to tell the format, the encoding and the layout
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"


@contextmanager
def _opened(path: Source) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as raw, xopen(raw, "rb", threads=0) as file:
            yield file
    except (FileNotFoundError, PermissionError, InputError):
        raise
    except Exception as error:  # each decompressor has an exception of its own
        if is_failed_transfer(error):
            raise
        raise InputError(f"{path} is cut off or damaged ({error}). Copy or download it again.") from error


def _head(path: Source) -> bytes:
    with _opened(path) as file:
        return file.read(_HEAD_BYTES)


def _encoding(head: bytes) -> str:
    if head.isascii() and b"\0" not in head:
        return "utf-8"
    import chardet

    found = chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
    return codecs.lookup(found or "utf-8").name.removesuffix("-sig")


def _whole_lines(path: Source, file: IO[AnyStr], size: int) -> AnyStr:
    piece = file.read(size)
    rest = file.readline(MAX_LINE_BYTES)
    if len(rest) == MAX_LINE_BYTES:
        raise InputError(f"{path}: a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
    return piece + rest


class TextRange(NamedTuple):
    """What one task reads: a whole file, or the lines that begin between two offsets of a plain one."""

    path: Source
    encoding: str
    start: int = 0
    stop: int | None = None

    def pieces(self, size: int | None = None) -> Iterator[bytes]:
        """Yield about ``size`` bytes at a time, as UTF-8, cut after line feeds."""
        size = size or PIECE_BYTES
        if self.stop is None:
            with _opened(self.path) as file:
                text = io.TextIOWrapper(file, self.encoding, errors="surrogateescape")
                while lines := _whole_lines(self.path, text, size):
                    yield lines.removeprefix("\ufeff").encode(errors="surrogateescape")
            return
        with self.path.open("rb") as file:
            if self.start:  # a line that began earlier belongs to the range before
                file.seek(self.start - 1)
                _whole_lines(self.path, file, 0)
            while (n_left := self.stop - file.tell()) > 0:
                piece = _whole_lines(self.path, file, min(size, n_left - 1))
                if not piece:
                    raise InputError(f"{self.path} became shorter while it was read. Try again.")
                if self.encoding == "utf-8":
                    yield piece.removeprefix(codecs.BOM_UTF8)
                else:
                    yield piece.decode(self.encoding, "replace").encode()

    def lines_before(self) -> int:
        """Count the lines before this range. That reads them, so it is only for messages."""
        return sum(piece.count(b"\n") for piece in self._replace(start=0, stop=self.start).pieces())


def whole_file(path: Source) -> TextRange:
    return TextRange(path, _encoding(_head(path)))


def split_file(path: Source) -> list[TextRange]:
    """Return a range for each task. A file that is compressed, in UTF-16 or without line feeds is one range."""
    head = _head(path)
    encoding = _encoding(head)
    with path.open("rb") as file:
        if file.read(len(head)) != head or encoding.startswith("utf-16") or b"\n" not in head:
            return [TextRange(path, encoding)]
    size = path.stat().st_size
    edges = [*range(0, size, min(PART_BYTES, max(size // _MIN_PARTS, PIECE_BYTES))), size]
    return [TextRange(path, encoding, start, stop) for start, stop in pairwise(edges)]


def read_all(path: Source) -> bytes:
    """Return the whole text, as UTF-8."""
    return b"".join(whole_file(path).pieces())


def head_of(path: Source, size: int = _HEAD_BYTES) -> str:
    """Return the first lines, about ``size`` bytes of them."""
    return next(whole_file(path).pieces(size), b"").decode(errors="replace")
