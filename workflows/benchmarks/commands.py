"""Whole commands, each in a process of its own."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.datasets import dump_svmlight_file

from rpdask import ingest
from workflows.benchmarks.linear import tall_rows
from workflows.benchmarks.timing import best_time, judge, report


def _python(*arguments: object) -> bytes:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True).stdout


def start_up() -> None:
    """--help, and a fit to a file of 270 x 13, the size of heart_scale; and predicting that, as svmlight and as CSV"""
    with tempfile.TemporaryDirectory() as folder:
        X, y = tall_rows(270, 13)
        dump_svmlight_file(X, y, f"{folder}/rows.svm", zero_based=False)
        pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv(f"{folder}/rows.csv", index=False)
        lines = {"--help": ["-m", "rpdask", "--help"], "imports": ["-c", "import dask.array, sklearn.svm"]}
        for kind, flags in ("csv", ["--label", "label"]), ("svm", []):
            rows, model, out = f"{folder}/rows.{kind}", f"{folder}/{kind}", f"{folder}/out.csv"
            lines["fit"] = ["-m", "rpdask", "fit", rows, model, "--overwrite", *flags]
            lines[f"predict {kind}"] = ["-m", "rpdask", "predict", model, rows, out, "--overwrite"]
            _python(*lines["fit"]), _python(*lines[f"predict {kind}"])
        times = {name: min(best_time(partial(_python, *line))[0] for _ in range(2)) for name, line in lines.items()}
    for name, seconds in times.items():
        report(name, seconds)
    judge("--help / importing", times["--help"], times["imports"], 5)
    judge("a small fit / importing", times["fit"], times["imports"], 1 / 1.5)
    for kind in "csv", "svm":
        judge(f"predicting a small {kind} file / importing", times[f"predict {kind}"], times["imports"], 1 / 0.3)


def tuning() -> None:
    """five values of C and the refit beside one fit, on a store of 1,000,000 x 128, without the start-up"""
    with tempfile.TemporaryDirectory() as folder:
        ingest(tall_rows(), store := Path(folder) / "rows")
        fit = [
            "-m",
            "rpdask",
            "fit",
            store,
            f"{folder}/model",
            "--overwrite",
            "--json",
            "--method=svm",
            "--scale=none",
            "--C",
        ]
        one, five = (
            min(json.loads(_python(*fit, costs))["seconds"] for _ in range(2)) for costs in ("1", "0.01,0.1,1,10,100")
        )
    report("one fit", one)
    report("five values", five, one)
    judge("five values of C / one fit", five, one, 1 / 2)


BENCHMARKS = [start_up, tuning]
