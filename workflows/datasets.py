"""Benchmark data sets in a folder of this layout. None is distributed with rpdask.

sparse/NAME.train.svm.gz, sparse/NAME.test.svm.gz    word counts
dense/NAME.npz                                       X and y
raetsch/NAME.npz                                     X, y, n_train, and optionally row numbers: train and test
text/ag_news.csv.gz                                  class, title and description, with no header
text/goemotions.{train,test}.tsv.gz                  text, tags and id, with no header
text/wordnet_glosses.csv.gz, text/debian_tags.csv.gz, text/language_id.parquet    as `many_classes` reads them
wild/titanic.csv, wild/criteo_tiny.csv.gz            tables
tables/, logs/, kernel/ and others                   the files that `real_sets` lists
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_files
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

Split = tuple  # X_train, y_train, X_test, y_test


class MissingData(SystemExit):
    pass


def folder() -> Path:
    if "DATA" not in os.environ:
        raise MissingData("Set DATA to a folder laid out as workflows/datasets.py describes.")
    return Path(os.environ["DATA"])


def _standardised(X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> Split:
    scaler = StandardScaler().fit(X[train].astype(float))
    return scaler.transform(X[train].astype(float)), y[train], scaler.transform(X[test].astype(float)), y[test]


def text(folder: Path, name: str) -> Split:
    X, y, X_test, y_test = load_svmlight_files(
        [folder / "sparse" / f"{name}.{part}.svm.gz" for part in ("train", "test")]
    )
    for rows in X, X_test:  # scikit-learn's SVMs take only 32-bit indices
        rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return X, y, X_test, y_test


def dense(folder: Path) -> Iterator[tuple[str, list[Split]]]:
    """Five stratified folds of each set, standardised."""
    for file in sorted(folder.glob("dense/*.npz")):
        X, y = (np.load(file)[key] for key in "Xy")
        yield (
            file.stem,
            [_standardised(X, y, *fold) for fold in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)],
        )


def raetsch(folder: Path) -> Iterator[tuple[str, list[Split]]]:
    """The published realisations of each set, or else ten random ones, standardised."""
    for file in sorted(folder.glob("raetsch/*.npz")):
        arrays = dict(np.load(file))
        orders = (np.random.default_rng(seed).permutation(len(arrays["y"])) for seed in range(10))
        splits = (
            zip(arrays["train"], arrays["test"], strict=True)
            if "train" in arrays
            else (np.split(order, [int(arrays["n_train"])]) for order in orders)
        )
        yield file.stem, [_standardised(arrays["X"], arrays["y"], *split) for split in splits]
