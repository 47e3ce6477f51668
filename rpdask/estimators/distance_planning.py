"""Which k keeps the distances between rows that have no labels?"""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from rpdask import bounds
from rpdask.engine.rows import Rows
from rpdask.presenting import html_facts, html_table
from rpdask.solvers.planning import Distortion, measure_spread

JL_DISTORTION = 0.1  # scikit-learn's default


@dataclass(frozen=True)
class DistancePlan:
    """For data without labels. The covariance is that of all rows."""

    n_rows: int
    n_features: int
    trace: float
    top_eigenvalue: float
    top_eigenvalues: list[float]
    effective_rank: float
    trials: list[Distortion]
    recommended_k: int
    """The smallest that kept 95% of the squared distances within 10%. ``n_features`` means that none did."""
    jl_dimension: int
    """What the Johnson-Lindenstrauss lemma asks, to keep all of them so."""

    def _repr_html_(self) -> str:
        facts = {"recommended_k": self.recommended_k} | findings_of(self)
        return html_facts("Plan", facts) + html_table(table_of_distortions(self))


def table_of_distortions(plan: DistancePlan) -> list[dict[str, Any]]:
    return [
        {
            "k": trial.k,
            "median change": f"{trial.median:.1%}",
            "95% of pairs": f"{trial.most_pairs:.1%}",
            "worst": f"{trial.worst:.1%}",
        }
        for trial in plan.trials
    ]


def findings_of(plan: Any) -> dict[str, Any]:
    """Return what either kind of plan measured before any k was tried."""
    return dict(takewhile(lambda item: item[0] != "trials", vars(plan).items()))


def plan_distances(rows: Rows, max_k: int, seed: int) -> DistancePlan:
    trace, eigenvalues, trials = measure_spread(rows, max_k, seed)
    top = min(eigenvalues[0], trace)
    return DistancePlan(
        n_rows=rows.n_rows,
        n_features=rows.n_features,
        trace=trace,
        top_eigenvalue=top,
        top_eigenvalues=eigenvalues,
        effective_rank=bounds.effective_rank(trace, top),
        trials=trials,
        recommended_k=next((trial.k for trial in trials if trial.most_pairs <= JL_DISTORTION), rows.n_features),
        jl_dimension=bounds.jl_dimension(rows.n_rows, JL_DISTORTION),
    )
