"""svmlight and LIBSVM files.

The width and the index base are known only at the end, so parts are parsed to scratch files first.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.native.matrices import csr
from rpdask.readers.options import Reading
from rpdask.readers.svmlight_parser import FAULTS, parse
from rpdask.readers.text import Part, head_of, parts
from rpdask.store.table import Batch, Table

_KERNEL_HEAD_BYTES = 2**22  # two rows of the largest kernel that fits on a disk as text
_LINE = re.compile(r"[-+.\deE,]*\d\.?( (qid|\d+):[^\s:,;|]*)?")


def looks_like_svmlight(head: str) -> bool:
    lines = [line for line in (line.partition("#")[0].strip()[:500] for line in head.split("\n")[:200]) if line]
    starts = [_LINE.fullmatch(" ".join(line.split()[:2])) for line in lines]
    with_entries = [bool(start and ":" in start[0]) for start in starts]
    return not lines or with_entries[0] or (sum(map(bool, starts)) > len(lines) / 2 and any(with_entries))


class _Parsed(NamedTuple):
    path: Path
    file: Path
    n_lines: int
    n_rows: int
    fault: str
    lowest: int
    highest: int


def _parse_part(part: Part, file: Path) -> _Parsed:
    all_lines, all_rows, lowest, highest = 0, 0, 1, 0
    with file.open("wb") as out:
        for text in part.pieces():
            characters = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
            most_rows, most_entries = (np.count_nonzero(characters == mark) for mark in b"\n:")
            labels, starts = np.empty(most_rows), np.empty(most_rows + 1, np.int64)
            indices, values = np.empty(most_entries, np.int64), np.empty(most_entries)
            n_rows, n_lines, fault = parse(characters, labels, starts, indices, values)
            all_lines, all_rows = all_lines + n_lines, all_rows + n_rows
            if fault:
                line = text.split(b"\n", n_lines + 1)[n_lines][:60].decode(errors="replace")
                return _Parsed(part.path, file, all_lines, all_rows, f"{FAULTS[fault]} The line begins {line!r}.", 0, 0)
            indices, values = indices[: starts[n_rows]], values[: starts[n_rows]]
            lowest, highest = int(indices.min(initial=lowest)), int(indices.max(initial=highest))
            for array in (
                labels[:n_rows],
                starts[: n_rows + 1],
                indices.astype(np.int32) if highest < 2**31 else indices,
                values,
            ):
                np.save(out, array)
    return _Parsed(part.path, file, all_lines, all_rows, "", lowest, highest)


def _is_kernel(head: str) -> bool:
    """LIBSVM begins each row of a kernel matrix with its number, as feature 0."""
    rows = [line.split()[1:4] for line in head.split("\n", 2)[:2]]
    cells = [[cell.partition(":")[::2] for cell in row] for row in rows]
    if [[index for index, _ in row] for row in cells] != [["0", "1", "2"]] * 2:
        return False
    return (cells[0][0][1], cells[1][0][1], cells[0][2][1]) == ("1", "2", cells[1][1][1])


def read_svmlight(paths: list[Path], reading: Reading) -> Table:
    if _is_kernel(head_of(paths[0], _KERNEL_HEAD_BYTES)):
        raise InputError(
            "It is one of LIBSVM's precomputed kernels, whose feature 0 is a serial number. Save the kernel matrix "
            "as .npy, and use --kernel precomputed."
        )
    jobs = [
        (part, reading.scratch / f"{number}.part")
        for number, part in enumerate(p for path in paths for p in parts(path))
    ]
    parsed, n_lines, n_rows = [], Counter[Path](), Counter[Path]()
    for part in reading.map(_parse_part, jobs):
        n_lines[part.path] += part.n_lines
        n_rows[part.path] += part.n_rows
        if part.fault:
            raise InputError(f"{part.path}, line {n_lines[part.path] + 1}: {part.fault}")
        parsed.append(part)
    base = min((part.lowest for part in parsed), default=1)
    n_features = max(1, max((part.highest for part in parsed), default=0) + 1 - base)

    def batches() -> Iterator[Batch]:
        for part in parsed:
            with part.file.open("rb") as file:
                while file.peek(1):
                    labels, starts, indices, values = (np.load(file) for _ in range(4))
                    whole = (labels == np.rint(labels)).all() and np.abs(labels).max(initial=0) < 2**53
                    indices -= base
                    yield Batch(csr(values, indices, starts, n_features), labels.astype(np.int64) if whole else labels)
            part.file.unlink()

    return Table(n_features, np.dtype(np.float64), True, batches(), {"index_base": base}, n_rows)
