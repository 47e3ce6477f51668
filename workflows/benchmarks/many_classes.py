"""Text with many classes or tags, as whole commands beside the peers' scripts; and the elastic net."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from rpdask import LogisticRegression
from workflows import datasets
from workflows.benchmarks import workloads
from workflows.benchmarks.processes import Run, run_module
from workflows.benchmarks.timing import best_time, judge, report

_SVM = "--method", "svm", "--scale", "auto"
_LIBLINEARS_TOL = 0.01  # its own default, which is far quicker than scikit-learn's
_TOLERANCES = 0.1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5


def glosses(fewest_rows: int) -> list[pd.DataFrame]:
    table = pd.read_csv(datasets.folder() / "text/wordnet_glosses.csv.gz", dtype=str).dropna(subset="hypernym")
    table = pd.DataFrame({"text": table["words"].fillna("") + " " + table["gloss"], "label": table["hypernym"]})
    is_common = table.groupby("label")["label"].transform("size") >= fewest_rows
    return train_test_split(table[is_common], test_size=0.1, random_state=0)


def messages() -> list[pd.DataFrame]:
    table = pd.read_parquet(datasets.folder() / "text/language_id.parquet").rename(columns={"language": "label"})
    return train_test_split(table[["text", "label"]].astype(str), test_size=0.1, random_state=0)


def packages() -> list[pd.DataFrame]:
    table = pd.read_csv(datasets.folder() / "text/debian_tags.csv.gz", dtype=str, keep_default_na=False)
    parts = next(GroupShuffleSplit(1, test_size=0.2, random_state=0).split(table, groups=table["source"]))
    table = pd.DataFrame({"text": table["summary"] + " " + table["description"], "label": table["tags"]})
    return [table.iloc[rows] for rows in parts]


def _remark(run: Run, precision: float) -> str:
    sizes = f"{run.peak_bytes / 1e6:.0f} MB; model {run.facts['model_bytes'] / 1e6:.1f} MB"
    return f"first choice right {precision:.4f}; {sizes}"


def _compare(work: str, parts: list[pd.DataFrame], peers: list[str], flags: tuple[Any, ...], *always: str) -> None:
    """Time the peers, ``fit`` with flags that give their accuracy, and ``fit`` with no such flags."""
    with tempfile.TemporaryDirectory() as folder:
        train, test = Path(folder, "train.parquet"), Path(folder, "test.parquet")
        for part, path in zip(parts, (train, test), strict=True):
            part.to_parquet(path, index=False)
        times = []
        for peer in peers:
            run = run_module("workflows.benchmarks.class_peers", peer, train, test, Path(folder, peer))
            times.append(run.seconds - run.facts["seconds_to_score"])
            report(peer, times[-1], remark=_remark(run, run.facts["precision"]))
        fit = (
            "rpdask",
            "fit",
            train,
            Path(folder, "ours"),
            "--label",
            "label",
            "--text",
            "text",
            "--overwrite",
            "--json",
        )
        for chosen in (*_SVM, *flags), ():
            run = min((run_module(*fit, *always, *chosen) for _ in range(2)), key=lambda run: run.seconds)
            found = run_module("rpdask", "evaluate", Path(folder, "ours"), test, "--top", 1, "--json").facts
            name = " ".join(map(str, flags)) if chosen else "no flags"
            report(name, run.seconds, remark=_remark(run, found["top_k_accuracy"]))
            judge(f"{work}, {name} / the fastest peer", run.seconds, min(times), 2)


def hypernyms() -> None:
    """WordNet's glosses to the 1,901 hypernyms that have ten or more"""
    _compare("1,901 classes", glosses(10), ["napkinxc"], ("--C", 3, "--tol", 0.03))


def all_hypernyms() -> None:
    """the same to all 20,206, under a limit of 2 GB"""
    _compare("20,206 classes", glosses(1), ["napkinxc"], ("--C", 3, "--tol", 0.03), "--memory-limit", "2GB")


def languages() -> None:
    """710,000 messages of programs to their 109 languages"""
    _compare("109 languages", messages(), ["fasttext"], ("--char-ngrams", 4, "--C", 1, "--tol", 0.1))


def package_tags() -> None:
    """the descriptions of Debian's packages to 598 tags"""
    _compare("598 tags", packages(), ["napkinxc", "omikuji"], ("--C", 1, "--tol", 0.03), "--multilabel")


def _objective(model: Any, X: Any, signs: Any, C: float, l1_ratio: float) -> float:
    w = np.ravel(model.coef_).astype(float)
    losses = np.logaddexp(0, -signs * (X @ w + np.ravel(model.intercept_)[0]))
    return C * losses.sum() + l1_ratio * np.abs(w).sum() + (1 - l1_ratio) * w @ w / 2


def _elastic_peers(n_rows: int, C: float, l1_ratio: float) -> dict[str, Any]:
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    penalty = penalties.L1_plus_L2(1 / (C * n_rows), l1_ratio)
    newton = solvers.ProxNewton(tol=0.01 / (C * n_rows), fit_intercept=True)
    peers = {"skglm": GeneralizedLinearEstimator(datafits.Logistic(), penalty, newton)}
    if l1_ratio == 1:
        peers["LIBLINEAR"] = linear_model.LogisticRegression(C=C, l1_ratio=1, solver="liblinear", tol=_LIBLINEARS_TOL)
    return peers


def _to_the_peers_objective(work: str, X: Any, y: Any, C: float, l1_ratio: float) -> None:
    signs = np.where(y > 0, 1.0, -1.0)
    objective = partial(_objective, X=X, signs=signs, C=C, l1_ratio=l1_ratio)
    results = []
    for name, peer in _elastic_peers(len(y), C, l1_ratio).items():
        with warnings.catch_warnings(action="ignore"):
            seconds, model = best_time(partial(peer.fit, X.tocsc() if name == "skglm" else X, signs), 2)
        results.append((seconds, objective(model)))
        report(f"{work}: {name}", seconds, remark=f"objective {results[-1][1]:.2f}")
    theirs, wanted = min(results)
    for tol in _TOLERANCES:
        ours, model = best_time(partial(LogisticRegression(C, l1_ratio=l1_ratio, tol=tol).fit, X, signs), 2)
        if objective(model) <= wanted * (1 + _TOLERANCES[-1]):
            break
    report(f"{work}: rpdask, tol={tol:g}", ours, remark=f"objective {objective(model):.2f}")
    judge(f"{work} / the faster peer", ours, theirs, 3)


def elastic_net() -> None:
    """logistic regression on tf-idf of IMDB's words and pairs, and on 500,000 clicks, to the faster peer's objective"""
    counts, sentiments, _, _ = datasets.text(datasets.folder(), "imdb_bigram")
    reviews = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    clicks, clicked = workloads.clicks(500_000)
    for l1_ratio in 0.5, 1.0:
        _to_the_peers_objective(f"IMDB, l1_ratio={l1_ratio:g}", reviews, sentiments, 10, l1_ratio)
        _to_the_peers_objective(f"clicks, l1_ratio={l1_ratio:g}", clicks.astype(float), clicked, 0.1, l1_ratio)


BENCHMARKS = [hypernyms, all_hypernyms, languages, package_tags, elastic_net]
