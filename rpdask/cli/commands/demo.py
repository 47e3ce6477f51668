"""`demo`: the main job from start to end, on a made-up click log."""

import warnings
from dataclasses import dataclass
from time import perf_counter
from typing import Annotated

from typer import Argument

import rpdask
from rpdask.cli.commands.base import DataCommand
from rpdask.cli.display import Facts, show_table
from rpdask.cli.options import READ

_N_ROWS = 1_000_000  # with the first run's compiling, this takes under a minute on two cores
_HASH_BITS = 20
_C = 0.1
_TEST_SHARE = 0.1


@dataclass(kw_only=True)
class DemoCommand(DataCommand):
    """Train and test an SVM and logistic regression on a million rows, with two workers."""

    data: Annotated[
        str, Argument(metavar="[DATA]", help="By default, a made-up click log.", show_default=False), READ
    ] = ""
    example = "demo"

    def run(self) -> Facts:
        from rpdask.cli.click_log import click_log
        from rpdask.runtime.spill import scratch_folder

        with scratch_folder() as folder:
            if not self.data:
                print("Writing a store with a made-up click log of 30 hashed fields.")
                X, y = click_log(_N_ROWS, _HASH_BITS)
                self.data = str(folder / "clicks.zarr")
                rpdask.ingest(X, self.data, y=y)
            with self.open_data(labelled=True) as dataset:
                print(dataset)
                return {"models": _compare(*dataset.split(_TEST_SHARE, random_state=0))}

    def show_text(self, facts: Facts) -> None:
        show_table(facts["models"])
        print("\nThe duality gap is a proof: each model's objective is within that share of the best possible one.")


def _compare(train: "rpdask.Dataset", test: "rpdask.Dataset") -> list[Facts]:
    models = {"SVM": rpdask.SamplingSVC(_C), "logistic regression": rpdask.LogisticRegression(_C)}
    print("Warming up the workers. The first run also compiles, and later ones use a cache.")
    with warnings.catch_warnings(action="ignore"):
        for model in models.values():
            type(model)(_C, max_rounds=1).fit(train)
    print(f"Training on {len(train):,} rows, and testing on {len(test):,}.\n")
    rows = []
    for name, model in models.items():
        started = perf_counter()
        model.set_params(random_state=0).fit(train)
        seconds = perf_counter() - started
        roc_auc = rpdask.evaluate(model, test).roc_auc
        rows.append({"model": name, "seconds": seconds, "duality_gap": model.duality_gap_, "roc_auc": roc_auc})
    return rows
