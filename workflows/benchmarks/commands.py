"""Whole commands, each in a process of its own."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from sklearn.datasets import dump_svmlight_file

from rpdask import ingest
from workflows.benchmarks.linear import tall_rows
from workflows.benchmarks.timing import best_time, judge, report


def _python(*arguments: object) -> bytes:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True).stdout


def start_up() -> None:
    """--help, and a fit to an svmlight file of 270 x 13, the size of heart_scale"""
    with tempfile.TemporaryDirectory() as folder:
        dump_svmlight_file(*tall_rows(270, 13), f"{folder}/rows", zero_based=False)
        _python(*(fit := ["-m", "rpdask", "fit", f"{folder}/rows", f"{folder}/model", "--overwrite"]))
        lines = {"--help": ["-m", "rpdask", "--help"], "fit": fit, "imports": ["-c", "import dask.array, sklearn.svm"]}
        times = {name: min(best_time(partial(_python, *line))[0] for _ in range(2)) for name, line in lines.items()}
    for name, seconds in times.items():
        report(name, seconds)
    judge("--help / importing", times["--help"], times["imports"], 5)
    judge("a small fit / importing", times["fit"], times["imports"], 1 / 1.5)


def tuning() -> None:
    """five values of C and the refit beside one fit, on a store of 1,000,000 x 128, without the start-up"""
    with tempfile.TemporaryDirectory() as folder:
        ingest(tall_rows(), store := Path(folder) / "rows")
        fit = ["-m", "rpdask", "fit", store, f"{folder}/model", "--overwrite", "--json", "--C"]
        one, five = (
            min(json.loads(_python(*fit, costs))["seconds"] for _ in range(2)) for costs in ("1", "0.01,0.1,1,10,100")
        )
    report("one fit", one)
    report("five values", five, one)
    judge("five values of C / one fit", five, one, 1 / 3)


BENCHMARKS = [start_up, tuning]
