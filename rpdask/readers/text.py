"""Text files as pieces of whole lines, whatever their compression and encoding."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, AnyStr, NamedTuple

from xopen import xopen

from rpdask.errors import InputError, is_failed_transfer
from rpdask.store.remote_sources import Source

PIECE_BYTES, PART_BYTES = 8 * 2**20, 32 * 2**20  # parsed at a time; and about a block for each task
MAX_LINE_BYTES = 256 * 2**20  # a line must be held whole
_FEWEST_PARTS = 32  # of a file that has so many pieces, to keep the cores of one machine evenly busy
_HEAD_BYTES = 2**18  # enough lines to tell the format, the encoding and the layout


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

    found = chardet.detect(
        head, include_encodings=["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
    )["encoding"]
    return codecs.lookup(found or "utf-8").name.removesuffix("-sig")


def _whole_lines(path: Source, file: IO[AnyStr], size: int) -> AnyStr:
    piece, rest = file.read(size), file.readline(MAX_LINE_BYTES)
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
        """As UTF-8, cut after line feeds."""
        if self.stop is not None:
            with self.path.open("rb") as file:
                if self.start:
                    file.seek(self.start - 1)
                    _whole_lines(self.path, file, 0)
                while (left := self.stop - file.tell()) > 0:
                    if not (piece := _whole_lines(self.path, file, min(size or PIECE_BYTES, left - 1))):
                        raise InputError(f"{self.path} became shorter while it was read. Try again.")
                    yield (
                        piece.removeprefix(codecs.BOM_UTF8)
                        if self.encoding == "utf-8"
                        else piece.decode(self.encoding, "replace").encode()
                    )
            return
        with _opened(self.path) as file:
            text = io.TextIOWrapper(file, self.encoding, errors="surrogateescape")
            while lines := _whole_lines(self.path, text, size or PIECE_BYTES):
                yield lines.removeprefix("\ufeff").encode(errors="surrogateescape")

    def lines_before(self) -> int:
        """For a message."""
        return sum(piece.count(b"\n") for piece in self._replace(start=0, stop=self.start).pieces())


def whole(path: Source) -> TextRange:
    return TextRange(path, _encoding(_head(path)))


def parts(path: Source) -> list[TextRange]:
    head, size = _head(path), path.stat().st_size
    encoding = _encoding(head)
    with path.open("rb") as file:
        if file.read(len(head)) != head or encoding.startswith("utf-16") or b"\n" not in head:
            return [TextRange(path, encoding)]
    edges = [*range(0, size, min(PART_BYTES, max(size // _FEWEST_PARTS, PIECE_BYTES))), size]
    return [TextRange(path, encoding, start, stop) for start, stop in pairwise(edges)]


def head_of(path: Source, size: int = _HEAD_BYTES) -> str:
    """The first lines."""
    return next(whole(path).pieces(size), b"").decode(errors="replace")
