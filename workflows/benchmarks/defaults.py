"""The command with only the label given: beside LightGBM and an explainable boosting machine, and beside our flags."""

import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.model_selection import train_test_split

from workflows import datasets
from workflows.benchmarks import workloads
from workflows.benchmarks.processes import run_module
from workflows.benchmarks.timing import judge, report
from workflows.real_sets import REAL_SETS

_TUNED_ON = "adult", "credit_default", "hotel_bookings", "amazon_access", "talkingdata_clicks", "magic", "covertype_15k"
_HELD_OUT = "bank_marketing", "telco_churn", "weather_aus", "frappe", "diamonds"
_LARGE = "grocery_transactions"
_TIMED_ROWS = 80_000  # that train, of a table of 100,000
_EBM_SECONDS = 600
_MEMORY_LIMIT = "1500MB"
_SETS = {real_set.name: real_set for real_set in REAL_SETS}


def _fit_and_evaluate(train: Path, test: Path, *flags: Any) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        seconds, facts, _ = run_module("rpdask", "fit", train, model, "--json", *flags)
        return seconds, run_module("rpdask", "evaluate", model, test, "--json").facts | {"flags": facts["flags"]}


def _table(name: str) -> pd.DataFrame:
    """Return it without its leaks, and with its label in the column "label"."""
    file, options, _ = _SETS[name]
    path = datasets.folder() / file
    if path.suffix == ".parquet":
        table = pd.read_parquet(path)
    else:
        table = pd.read_csv(path, sep=";" if name == "bank_marketing" else ",", dtype=str, keep_default_na=False)
    return table.drop(columns=options.get("drop", [])).rename(columns={options["label"]: "label"})


def _split(table: pd.DataFrame, folder: str) -> tuple[Path, Path]:
    paths = Path(folder, "train.csv"), Path(folder, "test.csv")
    for part, path in zip(train_test_split(table, test_size=0.2, random_state=0), paths, strict=True):
        part.to_csv(path, index=False)
    return paths


def _peer(name: str, train: Path, test: Path, timeout: float | None = None) -> tuple[float, float]:
    """Return its seconds up to the end of its fit, and its log loss."""
    seconds, found, _ = run_module("workflows.benchmarks.table_peers", name, train, test, timeout=timeout)
    return seconds - found["seconds_to_score"], found["log_loss"]


def _beside_lightgbm(name: str, peers: tuple[str, ...]) -> float:
    """Return our log loss over its best."""
    table = _table(name)
    with tempfile.TemporaryDirectory() as folder:
        train, test = _split(table, folder)
        ours, facts = _fit_and_evaluate(train, test, "--label", "label")
        results = {peer: _peer(peer, train, test) for peer in peers}
    best = min(loss for _, loss in results.values())
    report(name, ours, remark=f"log loss {facts['log_loss']:.4f}; {facts['flags']}")
    report("  LightGBM, stopping early", results["early"][0], ours, f"log loss {best:.4f} at best")
    if 0.8 * len(table) >= _TIMED_ROWS:
        judge(f"{name} / LightGBM", ours, results["early"][0], 1)
    return facts["log_loss"] / best


def no_flags_on_tables() -> None:
    """whole commands on four fifths of twelve tables, and the log loss on the rest"""
    peers = "default", "early", "codes"
    ratios = {name: _beside_lightgbm(name, peers) for name in (*_TUNED_ON, *_HELD_OUT)}
    for kind, names in ("tuned on", _TUNED_ON), ("held out", _HELD_OUT), ("all", tuple(ratios)):
        of_kind = [ratios[name] for name in names]
        print(f"  => {kind}: log loss over LightGBM's best {gmean(of_kind):.3f}, and at worst {max(of_kind):.3f}")


def no_flags_on_a_large_table() -> None:
    """the same on 1.5 million grocery transactions"""
    _beside_lightgbm(_LARGE, ("early",))


def no_flags_beyond_memory() -> None:
    """the peak memory on the grocery transactions, and on ten years of them with other households (Linux)"""
    code = "import atexit; from rpdask.cli.app import main; from workflows.benchmarks.probes import peak_bytes; "
    code += "atexit.register(lambda: print(peak_bytes())); main()"
    table = _table(_LARGE)
    for n_years in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            (years := Path(folder, "years")).mkdir()
            for year in range(n_years):
                households = table["household_id"] + year * (table["household_id"].max() + 1)
                moments = table["transaction_timestamp"] + pd.Timedelta(weeks=52 * year)
                of_year = table.assign(household_id=households, transaction_timestamp=moments)
                of_year.to_parquet(years / f"{year}.parquet")
            words = ["fit", years, Path(folder, "model"), "--label", "label", "--memory-limit", _MEMORY_LIMIT]
            started = perf_counter()
            peak = int(subprocess.check_output([sys.executable, "-c", code, *words]).split()[-1])
            report(f"{n_years * len(table):,} rows", perf_counter() - started, remark=f"peak {peak / 1e6:.0f} MB")


def no_flags_beside_ebm() -> None:
    """InterpretML's explainable boosting machine at its defaults, on the smaller tables of two classes"""
    for name in "telco_churn", "magic", "adult", "bank_marketing":
        with tempfile.TemporaryDirectory() as folder:
            train, test = _split(_table(name), folder)
            ours, facts = _fit_and_evaluate(train, test, "--label", "label")
            report(name, ours, remark=f"log loss {facts['log_loss']:.4f}")
            seconds, loss = _peer("ebm", train, test, _EBM_SECONDS)
            report("  EBM", seconds, ours, f"log loss {loss:.4f}")


def _arrays(folder: str, X: Any, y: Any) -> tuple[Path, Path]:
    paths = Path(folder, "train.npz"), Path(folder, "test.npz")
    for rows, path in zip(train_test_split(np.arange(len(y)), test_size=0.2, random_state=0), paths, strict=True):
        np.savez(path, X=X[rows], y=y[rows])
    return paths


def no_flags_beyond_tables() -> None:
    """the accuracy with no flags, and with the best of both linear methods, some scalers and three values of C"""
    sparse = datasets.folder() / "sparse"
    with np.load(datasets.folder() / "dense" / "isolet.npz") as arrays:
        speech = arrays["X"], arrays["y"]
    kinds = {
        "IMDB": (lambda _: (sparse / "imdb.train.svm.gz", sparse / "imdb.test.svm.gz"), "tfidf", "0.3,3,30"),
        "R8": (lambda _: (sparse / "reuters_r8.train.svm.gz", sparse / "reuters_r8.test.svm.gz"), "tfidf", "1,10,100"),
        "embeddings": (lambda folder: _arrays(folder, *workloads.embeddings(20_000, 384, 10)), "l2", "0.1,1,10"),
        "pixels": (lambda folder: _arrays(folder, *workloads.images(20_000)), "maxabs", "0.01,0.1,1"),
        "speech": (lambda folder: _arrays(folder, *speech), "standard", "0.01,0.1,1"),
    }
    for name, (files, scale, costs) in kinds.items():
        with tempfile.TemporaryDirectory() as folder:
            train, test = files(folder)
            seconds, facts = _fit_and_evaluate(train, test)
            settings = [("--method", method, "--scale", scale, "--C", costs) for method in ("svm", "logistic")]
            best = max(_fit_and_evaluate(train, test, *flags)[1]["accuracy"] for flags in settings)
        report(name, seconds, remark=f"accuracy {facts['accuracy']:.4f}, at best {best:.4f}; {facts['flags']}")


BENCHMARKS = [
    no_flags_on_tables,
    no_flags_on_a_large_table,
    no_flags_beyond_memory,
    no_flags_beside_ebm,
    no_flags_beyond_tables,
]
