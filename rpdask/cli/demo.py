"""The main job from start to end, on real data."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn.datasets import load_digits

from rpdask import CompressiveFLD, Dataset, SamplingSVC, evaluate
from rpdask.cli.options import ClusterOptions, ReadOptions, opened
from rpdask.engine.resources import scratch_folder


def run_demo(data: Path | None, reading: ReadOptions, cluster: ClusterOptions) -> None:
    if not (cluster.scheduler or cluster.scheduler_file or cluster.workers is not None):
        cluster = replace(cluster, workers=2)
    with scratch_folder() as folder:
        if data is None:
            print("Handwritten digits (Alpaydin and Kaynak), as shipped with scikit-learn")
            data = folder / "digits.npz"
            np.savez(data, **dict(zip("Xy", load_digits(return_X_y=True), strict=True)))
        with opened(data, reading, cluster) as dataset:
            print(dataset)
            _compare(*dataset.split(0.25, random_state=0))


def _compare(train: Dataset, test: Dataset) -> None:
    k = min(1024, -(-3 * train.shape[1] // 4))
    print(f"Training on {len(train):,} rows and testing on {len(test):,}. The first run also compiles.")
    print(f"{'':24}{'accuracy':>9}{'seconds':>9}{'duality gap':>13}")
    for name, model in (f"FLD, projected to {k}", CompressiveFLD(k)), ("SVM, exact", SamplingSVC(0.01)):
        started = perf_counter()
        model.set_params(random_state=0).fit(train)
        seconds, gap = perf_counter() - started, getattr(model, "duality_gap_", None)
        print(f"{name:24}{evaluate(model, test).accuracy:9.4f}{seconds:9.2f}{'-' if gap is None else f'{gap:.1e}':>13}")
