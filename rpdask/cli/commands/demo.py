"""`demo`: the main job from start to end, on real data."""

from dataclasses import dataclass
from time import perf_counter
from typing import Annotated

from typer import Argument

import rpdask
from rpdask.cli.commands.base import ReadsData
from rpdask.cli.display import Facts, show_table
from rpdask.cli.fields import READ


@dataclass(kw_only=True)
class Demo(ReadsData):
    """Fit and test both classifiers on two workers."""

    data: Annotated[
        str, Argument(metavar="[DATA]", help="By default, handwritten digits.", show_default=False), READ
    ] = ""

    def run(self) -> Facts:
        import numpy as np
        from sklearn.datasets import load_digits

        from rpdask.runtime.scratch import scratch_folder

        with scratch_folder() as folder:
            if not self.data:
                print("Handwritten digits (Alpaydin and Kaynak), as shipped with scikit-learn")
                self.data = str(folder / "digits.npz")
                np.savez(self.data, **dict(zip("Xy", load_digits(return_X_y=True), strict=True)))
            with self.opened(labelled=True) as dataset:
                print(dataset)
                return {"models": _compare(*dataset.split(0.25, random_state=0))}

    def show(self, facts: Facts) -> None:
        show_table(facts["models"])


def _compare(train: "rpdask.Dataset", test: "rpdask.Dataset") -> list[Facts]:
    k, rows = min(1024, -(-3 * train.shape[1] // 4)), []
    print(f"Training on {len(train):,} rows and testing on {len(test):,}. The first run also compiles.")
    for name, model in (f"FLD, projected to {k}", rpdask.CompressiveFLD(k)), ("SVM, exact", rpdask.SamplingSVC(0.01)):
        started = perf_counter()
        model.set_params(random_state=0).fit(train)
        seconds, gap = perf_counter() - started, getattr(model, "duality_gap_", None)
        rows.append({"model": name, "accuracy": model.score(test), "seconds": seconds, "duality_gap": gap})
    return rows
