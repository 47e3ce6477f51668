"""Writing stores: on workers, their sizes, appending, and reading them back."""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import dask.array as da
import numpy as np
import zarr

from rpdask import ingest
from rpdask.store.manifest import CHUNK_BYTES, open_archive
from rpdask.store.reader import Store
from workflows.benchmarks import reading, workloads
from workflows.benchmarks.places import workers
from workflows.benchmarks.timing import best_time, evict, judge, report, require

_FILE_BYTES = 1000 * reading.MB
_CHUNKS = 10_000


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _best_run(call: Callable[[], Any], clear: Path) -> tuple[float, float, Any]:
    """The seconds, the share of them that this process was busy, and the result. The first run may compile."""
    runs = []
    for _ in range(3):
        shutil.rmtree(clear, ignore_errors=True)
        began, busy, result = perf_counter(), process_time(), call()
        runs.append((seconds := perf_counter() - began, (process_time() - busy) / seconds, result))
    return min(runs, key=lambda run: run[0])


def ingest_on_workers() -> None:
    """a file of 1 GB on threads, and on one and two workers"""
    for name, options in ("Parquet", {}), ("CSV", {"label": "y"}), ("svmlight", {}), ("h5ad", {}):
        with tempfile.TemporaryDirectory() as folder:
            reading.WRITERS[name](file := Path(folder, "file"), _FILE_BYTES)
            call, times = partial(ingest, file, store := Path(folder, "store"), **options), {}
            seconds, _, rows = _best_run(call, store)
            report(f"{name}, threads", seconds, remark=f"a store of {_size(store) / reading.MB:.0f} MB")
            expected = open_archive(store).manifest["arrays"]
            for count in 1, 2:
                with workers(count, "4GB"):
                    times[count], share, _ = _best_run(call, store)
                require(open_archive(store).manifest["arrays"] == expected, f"the stores of {len(rows):,} rows")
                report(f"{name}, {count} worker(s)", times[count], remark=f"driver and scheduler busy {share:.0%}")
            judge(f"ingesting {name}, two workers / one", times[2], times[1], 1.9)


def _read_all(store: Path) -> None:
    opened = Store.of(open_archive(store))
    for _ in opened.blocks(0, opened.shape[0]):
        pass


def _read_by_zarr(store: Path) -> None:
    group = zarr.open_group(store, mode="r")
    for array in [group["X"]] if isinstance(group["X"], zarr.Array) else [group["X/data"], group["X/indices"]]:
        for start in range(0, array.shape[0], 4 * array.chunks[0]):
            array[start : start + 4 * array.chunks[0]]


def store_sizes() -> None:
    """clicks, float16 embeddings and 8-bit images in each compression; and reading them on one thread"""
    clicks, (embeddings, y), (images, classes) = workloads.clicks(), workloads.embeddings(), workloads.images()
    sets = {"clicks": clicks, "embeddings": (embeddings.astype(np.float16), y)}
    sets["images"] = np.rint(255 * images).astype(np.uint8), classes
    for name, (X, y) in sets.items():
        for compression in "auto", "zstd", "none":
            with tempfile.TemporaryDirectory() as folder:
                write = partial(ingest, X, store := Path(folder, "store"), y=y, compression=compression)
                seconds, _, _ = _best_run(write, store)
                report(f"{name}, {compression}: writing", seconds, remark=f"{_size(store) / X.size:.3f} bytes a value")
                evict(store)
                report("  reading from the disk", best_time(partial(_read_all, store), 1)[0])
                report("  reading from the cache", ours := best_time(partial(_read_all, store))[0])
                with zarr.config.set({"threading.max_workers": 1}):
                    report("  the zarr library, from the cache", best_time(partial(_read_by_zarr, store))[0], ours)


def appending() -> None:
    """1% more rows for a store of 10,000 chunks, beside ingesting those rows alone"""
    height = CHUNK_BYTES // 4096
    # Ones take 84 GB in memory, but little on the disk. No append reads them.
    old = da.ones((_CHUNKS * height - height // 3, 1024), dtype=np.float32, chunks=(4 * height, -1))
    with tempfile.TemporaryDirectory() as folder:
        ingest(old, store := Path(folder, "store"), y=np.arange(len(old)) % 2)
        for form in "an array", "a Parquet file":
            alone, appended = [], []
            for seed in range(4):
                X = np.random.default_rng(seed).random((_CHUNKS * height // 100, 1024), np.float32)
                source, options = X, {"y": np.arange(len(X)) % 2}
                if form != "an array":
                    source, options = reading.write_embeddings(Path(folder, f"{seed}.parquet"), X), {"label": "y"}
                os.sync()  # or both would share the disk with earlier files
                alone.append(_best_run(partial(ingest, source, new := Path(folder, "new"), **options), new)[0])
                # So both write into memory that was just freed. A virtual machine is five times slower with other.
                shutil.rmtree(new)
                began, grown = perf_counter(), ingest(source, store, append=True, **options)
                appended.append(perf_counter() - began)
                require(np.array_equal(grown[np.array([len(grown) - 1])].X.compute(), X[-1:]), "the last row")
            report(f"{form} alone", min(alone))
            report(f"{form} appended", min(appended))


BENCHMARKS = [ingest_on_workers, store_sizes, appending]
