"""Text files as pieces of whole lines, whatever their compression."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from xopen import xopen

from rpdask.errors import InputError

PIECE_BYTES = 8 * 2**20
MAX_LINE_BYTES = 256 * 2**20


def pieces(path: Path) -> Iterator[bytes]:
    """The file as UTF-8, cut after line feeds."""
    try:
        with xopen(path, "rb", threads=0) as file:
            utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with xopen(path, "rb", threads=0) as file:
            text = io.TextIOWrapper(file, "utf-16" if utf16 else "utf-8-sig", errors="replace")
            while piece := text.read(PIECE_BYTES):
                rest = text.readline(MAX_LINE_BYTES)
                if len(rest) == MAX_LINE_BYTES:
                    raise InputError(f"{path}: a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
                yield (piece + rest).encode()
    except (FileNotFoundError, PermissionError, InputError):
        raise
    except Exception as error:  # each decompressor has an exception of its own
        raise InputError(f"{path} is cut off or damaged ({error}). Copy or download it again.") from error
