"""Accuracy beside CellTypist's, on the 700 blood cells in ten types that come with scanpy. They are 10x Genomics' data.

python -m workflows.cell_types    (after: pip install celltypist scanpy "scikit-learn<1.8")

All methods get the same five folds, for each of three seeds. CellTypist gives each gene unit variance by itself.
"""

import logging

import anndata
import celltypist
import numpy as np
import scanpy
from sklearn.base import clone
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline

from rpdask import AutoClassifier, LogisticRegression, SamplingSVC, Scaler

MODELS = {
    "lognorm, SVM": make_pipeline(Scaler("lognorm"), SamplingSVC(random_state=0)),
    "lognorm, logistic": make_pipeline(Scaler("lognorm"), LogisticRegression(random_state=0)),
    "lognorm,standard, SVM": make_pipeline(Scaler("lognorm"), Scaler("standard"), SamplingSVC(random_state=0)),
    "lognorm,standard, logistic": make_pipeline(
        Scaler("lognorm"), Scaler("standard"), LogisticRegression(random_state=0)
    ),
}

if __name__ == "__main__":
    logging.disable(logging.INFO)
    cells = scanpy.datasets.pbmc68k_reduced().raw.to_adata()
    counts, types = cells.X.expm1(), cells.obs["bulk_labels"].to_numpy(str)
    cells.X = Scaler("lognorm").fit_transform(counts).toarray()
    right: dict[str, list[bool]] = {name: [] for name in ("CellTypist", "no settings", *MODELS)}
    for train, test in RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0).split(counts, types):
        found = celltypist.annotate(cells[test].copy(), celltypist.train(cells[train].copy(), types[train]))
        right["CellTypist"] += list(found.predicted_labels["predicted_labels"].to_numpy(str) == types[test])
        automatic = AutoClassifier().fit(anndata.AnnData(counts[train]), types[train])
        right["no settings"] += list(automatic.predict(counts[test]) == types[test])
        for name, model in MODELS.items():
            right[name] += list(clone(model).fit(counts[train], types[train]).predict(counts[test]) == types[test])
    for name, own in right.items():
        print(f"{name:28}{np.mean(own):.3f}")
