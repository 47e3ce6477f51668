"""Reading text files, whatever their compression and encoding.

A file is split into byte ranges, one for each task, and a task gets its range in pieces of whole lines, as UTF-8.
"""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, AnyStr, NamedTuple

from xopen import xopen

from rpdask.errors import InputError, is_failed_transfer
from rpdask.readers.options import MAX_LINE_BYTES, Reading, too_long
from rpdask.store.remote_sources import Source

PIECE_BYTES = 8 * 2**20  # parsed at a time
PART_BYTES = 32 * 2**20  # about a block for each task
_MIN_PARTS = 32  # of a file that has so many pieces, to keep the cores of one machine evenly busy
_HEAD_BYTES = 2**18  # enough lines to tell the format, the encoding and the layout
_UNICODE = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
_USUAL_CODE_PAGE = "cp1252"
_MOST_ACCENTS_IN_A_ROW = 3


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


def _encoding(head: bytes, code_page: str = _USUAL_CODE_PAGE) -> str:
    """Return the form of Unicode that the bytes have, or else the ``code_page``. Those cannot be told apart."""
    if head.isascii() and b"\0" not in head:
        return "utf-8"
    import chardet

    found = chardet.detect(head, include_encodings=[*_UNICODE, _USUAL_CODE_PAGE])["encoding"]
    name = codecs.lookup(found or "utf-8").name
    return code_page if name == _USUAL_CODE_PAGE else name.removesuffix("-sig")


class TextRange(NamedTuple):
    """What one task reads: a whole file, or the lines that begin between two offsets of a plain one."""

    path: Source
    encoding: str
    start: int = 0
    stop: int | None = None
    longest_line: int = MAX_LINE_BYTES

    def pieces(self, size: int | None = None) -> Iterator[bytes]:
        """Yield about ``size`` bytes at a time, as UTF-8, cut after line feeds."""
        size = size or PIECE_BYTES
        if self.stop is None:
            with _opened(self.path) as file:
                text = io.TextIOWrapper(file, self.encoding, errors="surrogateescape")
                while lines := self._whole_lines(text, size):
                    yield lines.removeprefix("\ufeff").encode(errors="surrogateescape")
            return
        with self.path.open("rb") as file:
            if self.start:  # a line that began earlier belongs to the range before
                file.seek(self.start - 1)
                self._whole_lines(file, 0)
            while (n_left := self.stop - file.tell()) > 0:
                piece = self._whole_lines(file, min(size, n_left - 1))
                if not piece:
                    raise InputError(f"{self.path} became shorter while it was read. Try again.")
                if self.encoding == "utf-8":
                    yield piece.removeprefix(codecs.BOM_UTF8)
                else:
                    yield piece.decode(self.encoding, "surrogateescape").encode(errors="surrogateescape")

    def _whole_lines(self, file: IO[AnyStr], size: int) -> AnyStr:
        piece = file.read(size)
        rest = file.readline(self.longest_line)
        if len(rest) == self.longest_line:
            raise InputError(f"{self.path}: {too_long('a line', self.longest_line)}")
        return piece + rest

    def head(self, size: int = _HEAD_BYTES) -> str:
        """Return the file's first lines, about ``size`` bytes of them."""
        return next(self._replace(stop=None).pieces(size), b"").decode(errors="replace")

    def check_utf8(self, piece: bytes, first_line: int) -> None:
        """Refuse a piece that has bytes which are no text in the file's encoding."""
        try:
            if not piece.isascii():
                piece.decode()
        except UnicodeDecodeError as error:
            line = first_line + 1 + piece.count(b"\n", 0, error.start)
            cause = f"it is not text in {self.encoding}. Give its `encoding`, or save the whole file as UTF-8."
            raise self.error(line, cause) from None

    def error(self, line: int, cause: str) -> InputError:
        """Return the error for a line of this range. The earlier lines are read, to count them."""
        n_earlier = sum(piece.count(b"\n") for piece in self._replace(start=0, stop=self.start).pieces())
        return InputError(f"{self.path}, line {n_earlier + line}: {cause}")


def whole_file(path: Source) -> TextRange:
    return TextRange(path, _encoding(_head(path)))


def split_file(path: Source, reading: Reading) -> list[TextRange]:
    """Return a range for each task. A file that is compressed, in UTF-16 or without line feeds is one range."""
    head = _head(path)
    whole = TextRange(path, _encoding_for(head, reading), longest_line=reading.longest_cell)
    with path.open("rb") as file:
        if file.read(len(head)) != head or "\n".encode(whole.encoding) != b"\n" or b"\n" not in head:
            return [whole]
    size = path.stat().st_size
    edges = [*range(0, size, min(PART_BYTES, max(size // _MIN_PARTS, PIECE_BYTES))), size]
    return [whole._replace(start=start, stop=stop) for start, stop in pairwise(edges)]


def _encoding_for(head: bytes, reading: Reading) -> str:
    """Return the one that the user gave, or else a guess."""
    if reading.options.encoding:
        return reading.options.encoding
    remembered = (reading.trained.overruled or {}).get("encoding", "utf")
    if not remembered.startswith("utf"):
        return remembered if head.isascii() else _encoding(head, remembered)
    encoding = _encoding(head)
    if encoding == _USUAL_CODE_PAGE and _is_mostly_accents(head):
        raise InputError("It is not UTF-8, and its letters are not those of cp1252. Give its `encoding`.")
    return encoding


def _is_mostly_accents(head: bytes) -> bool:
    """Return whether bytes beyond ASCII mostly come in runs, as they do in other scripts and never in Latin ones."""
    runs = re.findall(rb"[\x80-\xff]+", head)
    return sum(len(run) for run in runs if len(run) > _MOST_ACCENTS_IN_A_ROW) > sum(map(len, runs)) / 2


def read_all(path: Source) -> bytes:
    """Return the whole text, as UTF-8."""
    whole = whole_file(path)
    text = b"".join(whole.pieces())
    whole.check_utf8(text, 0)
    return text


def head_of(path: Source, size: int = _HEAD_BYTES) -> str:
    """Return about ``size`` bytes of the first lines, to tell the format. Only a very long one is cut off."""
    with _opened(path) as file:
        text = io.TextIOWrapper(file, _encoding(_head(path)), errors="replace")
        return (text.read(size) + text.readline(PIECE_BYTES)).removeprefix("\ufeff")
