"""Ingesting files."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pyarrow import csv, parquet
from sklearn.datasets import load_svmlight_file

from rpdask import ingest
from workflows.benchmarks import workloads
from workflows.benchmarks.timing import best_time, report, require

MB = 10**6
RNG = np.random.default_rng(0)
ROWS, LABELS = RNG.normal(size=(2000, 50)).round(6), RNG.integers(2, size=2000)


def _repeat(path: Path, size: int, lines: list[str], head: str = "") -> None:
    body = "".join(lines).encode()
    with path.open("wb") as file:
        file.write(head.format(n=size // len(body) * len(lines)).encode())
        for _ in range(size // len(body)):
            file.write(body)


def _svmlight(path: Path, size: int) -> None:
    entries = (
        " ".join(f"{1000 * j + i % 999 + 1}:{value}" for j, value in enumerate(row)) for i, row in enumerate(ROWS)
    )
    _repeat(path, size, [f"{label} {line}\n" for label, line in zip(LABELS, entries, strict=True)])


def _csv(path: Path, size: int) -> None:
    lines = [f"{','.join(map(str, row))},{label}\n" for row, label in zip(ROWS, LABELS, strict=True)]
    _repeat(path, size, lines, ",".join(f"x{j}" for j in range(50)) + ",y\n")


def _matrix_market(path: Path, size: int) -> None:
    places = RNG.integers(1, 10**6, (50_000, 2))
    lines = [f"{i} {j} {RNG.random()}\n" for i, j in places]
    _repeat(path, size, lines, "%%MatrixMarket matrix coordinate real general\n999999 999999 {n}\n")


def _parquet(path: Path, size: int) -> None:
    table = pa.table({f"x{j}": RNG.normal(size=25_000) for j in range(50)})
    with parquet.ParquetWriter(path, table.schema, use_dictionary=False) as writer:
        for _ in range(size // table.nbytes):
            writer.write_table(table)


def _articles(path: Path, size: int) -> None:
    texts, labels = workloads.articles(2000)
    _repeat(path, size, [json.dumps({"y": int(y), "body": text}) + "\n" for y, text in zip(labels, texts, strict=True)])


def _npy(path: Path, size: int) -> None:
    np.lib.format.open_memmap(path, "w+", np.float32, (size // 4000, 1000))[:] = 1


def _h5ad(path: Path, size: int) -> None:
    block = sp.random_array((500, 20_000), density=0.1, format="csr", dtype=np.float32, rng=0)
    anndata.AnnData(sp.vstack([block] * (size // (8 * block.nnz)), format="csr")).write_h5ad(path)


def write_embeddings(path: Path, X: np.ndarray) -> Path:
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])
    parquet.write_table(pa.table({"vector": vectors, "y": np.arange(len(X)) % 2}), path, row_group_size=4096)
    return path


WRITERS = {"svmlight": _svmlight, "CSV": _csv, "Parquet": _parquet, "Matrix Market": _matrix_market}
WRITERS |= {"npy": _npy, "h5ad": _h5ad, "text in JSONL": _articles}


def text_ingest() -> None:
    """200 MB of svmlight, and of CSV"""
    with tempfile.TemporaryDirectory() as folder:
        file, store = Path(folder) / "file", Path(folder) / "store"
        for name, write, options, peer_name, peer in (
            ("svmlight", _svmlight, {}, "scikit-learn", lambda: load_svmlight_file(file)[0].shape[0]),
            ("CSV", _csv, {"label": "y"}, "pyarrow, reading only", lambda: sum(map(len, csv.open_csv(file)))),
        ):
            write(file, 200 * MB)
            ours, dataset = best_time(
                lambda options=options: (shutil.rmtree(store, True), ingest(file, store, **options))[1]
            )
            seconds, n_rows = best_time(peer)
            require(n_rows == len(dataset), "the numbers of rows differ")
            report(f"{name}: rpdask", ours)
            report(f"{name}: {peer_name}", seconds, ours)


def ingest_memory() -> None:
    """peak memory for files of 200 MB and 2 GB (Linux)"""
    code = "import rpdask, sys; rpdask.ingest(*sys.argv[1:]); "
    code += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    for name, write in WRITERS.items():
        for size in 200, 2000:
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder) / "file", size * MB)
                command = [sys.executable, "-W", "ignore", "-c", code, f"{folder}/file", f"{folder}/store"]
                seconds, peak = best_time(lambda command=command: subprocess.check_output(command), repeats=1)
                report(f"{name}, {size:,} MB", seconds, remark=f"peak {int(peak) / 1000:.0f} MB")


BENCHMARKS = [text_ingest, ingest_memory]
