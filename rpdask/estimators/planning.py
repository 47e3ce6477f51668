"""Which k does this data need?"""

from dataclasses import dataclass
from math import comb, log, sqrt
from typing import Any

import numpy as np
from scipy.spatial.distance import squareform

from rpdask import bounds
from rpdask.datasets.subsets import labelled_rows, rows_with_weight
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Target
from rpdask.errors import InputError, check_count
from rpdask.estimators.base import opened
from rpdask.estimators.discriminant import AUTO_COMPONENTS
from rpdask.estimators.distance_planning import JL_DISTORTION, DistancePlan, findings_of, plan_distances
from rpdask.ingestion.objects import given_rows, is_path
from rpdask.native.jit import Array
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.native.random import seed_from
from rpdask.presenting import html_facts, html_table
from rpdask.runtime.resources import LIBRARY_BYTES
from rpdask.solvers.fisher.refinement import N_PROBES
from rpdask.solvers.planning import SMALLEST_K, measure

_LARGEST_K = 8192  # five covariances of this size take 2.7 GB in every task
_PAIR_FAILURE = 0.025  # half of what a confidence of 95% allows
_REFINING_PASSES = 10  # the accuracy on text and on genes levels off by then
_LARGEST_ERROR = 0.49  # the bounds are defined only below a half,
_LARGEST_EPS = 0.999  # and below 1
_BLOCKS_HELD = 3  # by a worker, in flight
_SUMMARIES_HELD = 6  # copies, while one is made, merged and sent
_BYTES_BESIDE_A_ROW = 12  # in a store: its label and its id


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

    def _repr_html_(self) -> str:
        return html_facts("Plan", advice_of(self) | findings_of(self)) + html_table(table_of_trials(self))


def table_of_trials(plan: Plan) -> list[dict[str, Any]]:
    def described(bound: bounds.Bound) -> str:
        return f"{bound.value:.3f} " + ("(vacuous)" if bound.vacuous else f"({bound.confidence:.0%} sure)")

    return [
        {
            "k": trial.k,
            "held-out error": f"{trial.error:.4f} +- {trial.standard_error:.4f}",
            "Theorem 2": described(trial.theorem_2),
            "Gordon's bound": described(trial.gordon),
        }
        for trial in plan.trials
    ]


def advice_of(plan: Plan) -> dict[str, Any]:
    return {
        "recommended_k": plan.recommended_k,
        "refine": "yes: the error is still falling at the largest k" if plan.refine else None,
        "memory": f"about {plan.worker_bytes / 1e6:,.0f} MB a worker",
        "scratch": f"about {plan.scratch_bytes / 1e6:,.1f} MB for a file; none for a store",
    }


def recommended_choices(plan: Plan) -> dict[str, Any]:
    """For the FLD, named as the flags are. None and False leave the default."""
    k = None if plan.recommended_k == plan.n_features <= AUTO_COMPONENTS else plan.recommended_k
    return {"method": "fld", "k": k, "refine": plan.refine and _REFINING_PASSES}


def plan(data: Any, y: Any = None, *, max_k: int = 2048, random_state: Any = 0) -> Plan | DistancePlan:
    """Measure the data's spectrum, and the FLD's held-out error at k = 16, 32, ... up to ``max_k``.

    It takes two passes, and up to ten more for the spectrum if the data is wider than ``max_k``. Without labels, it
    measures how much each k changes the distances between sampled rows, and returns a `DistancePlan`.
    """
    rows = given_rows(opened(data, None) if is_path(data) else data, y)
    rows.check_width("Planning")
    if check_count("max_k", max_k, SMALLEST_K) > _LARGEST_K:
        raise InputError(f"Planning takes a max_k of at most {_LARGEST_K:,}.")
    if not rows.tagged and (rows.labels is None or len(rows.labels.classes) == 1):  # svmlight's rows all need a label
        return plan_distances(rows_with_weight(rows), int(max_k), seed_from(random_state))
    return _plan_errors(labelled_rows(rows), max_k, seed_from(random_state))


def _plan_errors(rows: Rows, max_k: int, seed: int) -> Plan:
    if len(rows.labelled.classes) < 2:
        raise InputError("Planning needs at least two classes, or no labels at all.")
    errors, trace, eigenvalues, separations = measure(rows, max_k, seed)
    counts = rows.labelled.counts
    top = min(eigenvalues[0], trace)
    separation = float(squareform(separations).min())
    trials = [_trial(k, error, rows.labelled, separations, trace, top) for k, error in errors.items()]
    best = min(trials, key=lambda trial: trial.error)
    k = next(trial.k for trial in trials if trial.error <= best.error + best.standard_error)
    refine = k == trials[-1].k < rows.n_features
    summary_bytes = 8 * k * k + refine * 8 * rows.n_features * (len(counts) + N_PROBES)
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
        jl_dimension=bounds.jl_dimension(rows.n_rows, JL_DISTORTION),
        corollary_1_k=bounds.fld_dimension(
            len(counts), separation, trace, top, np.clip(best.error, 1 / rows.n_rows, _LARGEST_ERROR)
        ),
        worker_bytes=LIBRARY_BYTES + _BLOCKS_HELD * BLOCK_BYTES + _SUMMARIES_HELD * summary_bytes,
        scratch_bytes=int(rows.n_rows * (rows.source_row_bytes * (1 + rows.source_sparse) + _BYTES_BESIDE_A_ROW)),
    )


def _trial(k: int, error: float, labels: Target, separations: Array, trace: float, top: float) -> Trial:
    """The bounds are taken at a confidence of about 95%, where k is large enough for that."""
    priors = labels.masses / labels.masses.sum()
    eps = min(_LARGEST_EPS, sqrt(4 * log(comb(len(priors), 2) / _PAIR_FAILURE) / k))
    theory = (
        bound(k, separations, trace, top, eps, priors) for bound in (bounds.fld_error_bound, bounds.gordon_error_bound)
    )
    return Trial(k, error, sqrt(error * (1 - error) / labels.counts.sum()), *theory)
