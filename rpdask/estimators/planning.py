"""Which k does this data need?"""

from dataclasses import dataclass
from functools import reduce
from itertools import takewhile
from math import comb, log, sqrt
from typing import Any

import numpy as np
from scipy import linalg
from scipy.spatial.distance import pdist, squareform

from rpdask import bounds
from rpdask.algorithms.planning.held_out import Folds, Ladder, fold_moments, held_out_errors, ladder
from rpdask.algorithms.planning.spectrum import top_eigenvalues
from rpdask.datasets.inputs import as_rows
from rpdask.datasets.subsets import with_labels
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.maps.projections.base import Precise
from rpdask.native.jit import Array
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.native.random import seed_from
from rpdask.presenting import html_facts, html_table
from rpdask.runtime.scheduling import LIBRARY_BYTES
from rpdask.summaries.moments import merge_moments

_N_EIGENVALUES, _LARGEST_K = 8, 8192
_PAIR_FAILURE = 0.025


@dataclass(frozen=True)
class Trial:
    """The compressive FLD at one k."""

    k: int
    error: float
    """On held-out rows, in five folds."""
    standard_error: float
    theorem_2: bounds.Bound
    gordon: bounds.Bound


@dataclass(frozen=True)
class Plan:
    """The covariance is the pooled within-class one."""

    n_rows: int
    n_features: int
    n_classes: int
    trace: float
    top_eigenvalue: float
    top_eigenvalues: list[float]
    effective_rank: float
    separation: float
    """The least distance between two class means, less what sampling adds to it."""
    trials: list[Trial]
    recommended_k: int
    """The smallest within one standard error of the best. ``n_features`` means no projection."""
    refine: bool
    """The error still falls at the largest k, so refining is likely to help."""
    jl_dimension: int
    """What the Johnson-Lindenstrauss lemma asks, for distances within 10%."""
    corollary_1_k: int | None
    """What the theory asks for the best error measured, if any k satisfies it."""
    worker_bytes: int
    """An estimate for the recommended fit, for each worker thread."""
    scratch_bytes: int
    """An estimate of the temporary store, if the fit is given a file instead of a store."""

    def _facts(self) -> dict[str, Any]:
        return dict(takewhile(lambda item: item[0] != "trials", vars(self).items()))

    def _table(self) -> list[dict[str, Any]]:
        def described(bound: bounds.Bound) -> str:
            return f"{bound.value:.3f} " + ("(vacuous)" if bound.vacuous else f"({bound.confidence:.0%} sure)")

        return [
            {
                "k": trial.k,
                "held-out error": f"{trial.error:.4f} +- {trial.standard_error:.4f}",
                "Theorem 2": described(trial.theorem_2),
                "Gordon's bound": described(trial.gordon),
            }
            for trial in self.trials
        ]

    def _repr_html_(self) -> str:
        return html_facts("Plan", self._advice() | self._facts()) + html_table(self._table())

    def _advice(self) -> dict[str, Any]:
        return {
            "recommended_k": self.recommended_k,
            "refine": "yes: the error is still falling at the largest k" if self.refine else None,
            "memory": f"about {self.worker_bytes / 1e6:,.0f} MB a worker",
            "scratch": f"about {self.scratch_bytes / 1e6:,.1f} MB for a file; none for a store",
        }


def plan(data: Any, y: Any = None, *, max_k: int = 2048, random_state: Any = 0) -> Plan:
    """Measure the data's spectrum, and the FLD's held-out error at k = 16, 32, ... up to ``max_k``.

    It takes two passes, and up to ten more for the spectrum if the data is wider than ``max_k``.
    """
    rows = with_labels(as_rows(data, y))
    rows.check_width("Planning")
    if len(rows.labelled.classes) < 2 or check_count("max_k", max_k, 16) > _LARGEST_K:
        raise InputError(f"Planning needs at least two classes, and a max_k of at most {_LARGEST_K:,}.")
    steps = ladder(rows.n_features, max_k, seed_from(random_state))
    with kept(rows) as cached:
        folds = fold_moments(cached, steps)
        if len(folds.moments) < 2 or not (trace := float(folds.columns.squares.sum() / rows.n_rows)):
            raise InputError("There is too little to plan with: a few rows, or no variation within any class.")
        errors, eigenvalues = held_out_errors(cached, steps, folds), _spectrum(cached, steps, folds)
    top, counts, separations = min(eigenvalues[0], trace), folds.columns.counts, _separations(folds, trace)
    trials = [
        _trial(k, error, counts, separations, trace, top) for k, error in zip(steps.rungs, errors.tolist(), strict=True)
    ]
    best, separation = min(trials, key=lambda trial: trial.error), float(squareform(separations).min())
    k = next(trial.k for trial in trials if trial.error <= best.error + best.standard_error)
    refine = k == trials[-1].k < rows.n_features
    per_column = 8 * rows.n_features * (len(counts) + 4)
    return Plan(
        n_rows=rows.n_rows,
        n_features=rows.n_features,
        n_classes=len(counts),
        trace=trace,
        top_eigenvalue=top,
        top_eigenvalues=eigenvalues,
        effective_rank=bounds.effective_rank(trace, top),
        separation=separation,
        trials=trials,
        recommended_k=k,
        refine=refine,
        jl_dimension=bounds.jl_dimension(rows.n_rows, 0.1),
        corollary_1_k=bounds.fld_dimension(
            len(counts), separation, trace, top, np.clip(best.error, 1 / rows.n_rows, 0.49)
        ),
        worker_bytes=LIBRARY_BYTES + 3 * BLOCK_BYTES + 6 * (8 * k * k + refine * per_column),
        scratch_bytes=int(rows.n_rows * (rows.source_row_bytes * (1 + rows.source_sparse) + 12)),
    )


def _spectrum(rows: Rows, steps: Ladder, folds: Folds) -> list[float]:
    covariance = reduce(merge_moments, folds.moments.values()).scatter / rows.n_rows
    values, vectors = linalg.eigh(
        covariance, subset_by_index=(max(0, len(covariance) - _N_EIGENVALUES), len(covariance) - 1)
    )
    if isinstance(steps.widest, Precise):  # the projected covariance's axes are a good start
        return top_eigenvalues(rows, folds.columns.means, steps.widest.projection.lift(vectors)).tolist()
    return values[::-1].tolist()


def _separations(folds: Folds, trace: float) -> Array:
    counts, means, _ = folds.columns
    noise = trace * counts.sum() / max(1, counts.sum() - len(counts)) * np.add.outer(1 / counts, 1 / counts)
    return np.sqrt(np.maximum(squareform(pdist(means, "sqeuclidean")) - noise, 0))


def _trial(k: int, error: float, counts: Array, separations: Array, trace: float, top: float) -> Trial:
    """The bounds are taken at a confidence of about 95%, where k is large enough for that."""
    eps, priors = min(0.999, sqrt(4 * log(comb(len(counts), 2) / _PAIR_FAILURE) / k)), counts / counts.sum()
    theory = (
        bound(k, separations, trace, top, eps, priors) for bound in (bounds.fld_error_bound, bounds.gordon_error_bound)
    )
    return Trial(k, error, sqrt(error * (1 - error) / counts.sum()), *theory)
