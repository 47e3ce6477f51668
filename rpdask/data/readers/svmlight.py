"""svmlight and LIBSVM files.

The width and the index base are known only at the end, so pieces are parsed to scratch files first.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rpdask.data.matrices import csr
from rpdask.data.readers.svmlight_parser import FAULTS, parse
from rpdask.data.readers.text import pieces
from rpdask.data.table import Batch, Reading, Table
from rpdask.errors import InputError


class _Piece(NamedTuple):
    file: Path
    n_lines: int
    fault: str
    lowest: int
    highest: int


def _parse_piece(text: bytes, file: Path) -> _Piece:
    text += b"" if text.endswith(b"\n") else b"\n"
    characters = np.frombuffer(text, np.uint8)
    most_rows, most_entries = (np.count_nonzero(characters == mark) for mark in b"\n:")
    labels, starts = np.empty(most_rows), np.empty(most_rows + 1, np.int64)
    indices, values = np.empty(most_entries, np.int64), np.empty(most_entries)
    n_rows, n_lines, fault = parse(characters, labels, starts, indices, values)
    if fault:
        line = text.split(b"\n", n_lines + 1)[n_lines][:60].decode(errors="replace")
        return _Piece(file, n_lines, f"{FAULTS[fault]} The line begins {line!r}.", 0, 0)
    indices, values = indices[: starts[n_rows]], values[: starts[n_rows]]
    lowest, highest = int(indices.min(initial=1)), int(indices.max(initial=0))
    with file.open("wb") as out:
        for array in (
            labels[:n_rows],
            starts[: n_rows + 1],
            indices.astype(np.int32) if highest < 2**31 else indices,
            values,
        ):
            np.save(out, array)
    return _Piece(file, n_lines, "", lowest, highest)


def read_svmlight(path: Path, reading: Reading) -> Table:
    if reading.label_file:
        raise InputError(f"{path} is an svmlight file and holds its own labels. Leave out the label file.")
    jobs = ((text, reading.scratch / f"{number}.piece") for number, text in enumerate(pieces(path)))
    parsed, n_lines = [], 0
    for piece in reading.map(_parse_piece, jobs):
        n_lines += piece.n_lines
        if piece.fault:
            raise InputError(f"{path}, line {n_lines + 1}: {piece.fault}")
        parsed.append(piece)
    base = min((piece.lowest for piece in parsed), default=1)
    n_features = max(1, max((piece.highest for piece in parsed), default=0) + 1 - base)

    def batches() -> Iterator[Batch]:
        for piece in parsed:
            with piece.file.open("rb") as file:
                labels, starts, indices, values = (np.load(file) for _ in range(4))
            piece.file.unlink()
            whole = (labels == np.rint(labels)).all() and np.abs(labels).max(initial=0) < 2**53
            yield Batch(csr(values, indices - base, starts, n_features), labels.astype(np.int64) if whole else labels)

    return Table(n_features, np.dtype(np.float64), True, batches(), {"index_base": base})
