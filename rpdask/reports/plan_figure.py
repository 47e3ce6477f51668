"""The figure that `plan --plot` draws."""

from typing import Any

from rpdask.estimators.distance_planning import DistancePlan
from rpdask.estimators.planning import Plan
from rpdask.reports.figures import new_figure


def plan_figure(plan: Plan | DistancePlan) -> Any:
    figure = new_figure(figsize=(10, 4))
    spectrum, curve = figure.subplots(1, 2)
    spectrum.bar(range(1, len(plan.top_eigenvalues) + 1), plan.top_eigenvalues)
    title = "Within-class spectrum" if isinstance(plan, Plan) else "Spectrum"
    spectrum.set(xlabel="rank", ylabel="eigenvalue", title=f"{title}: effective rank {plan.effective_rank:.1f}")
    if isinstance(plan, Plan):
        _draw_errors(curve, plan)
    else:
        _draw_distortions(curve, plan)
    curve.axvline(plan.recommended_k, color="gray", linestyle=":", label=f"recommended: k = {plan.recommended_k:,}")
    curve.set_xscale("log", base=2)
    curve.set(xlabel="k", ylim=0)
    curve.legend()
    return figure


def _draw_errors(axes: Any, plan: Plan) -> None:
    widths, errors = [trial.k for trial in plan.trials], [trial.error for trial in plan.trials]
    axes.errorbar(widths, errors, [trial.standard_error for trial in plan.trials], marker="o", label="held out")
    axes.plot(widths, [trial.gordon.value for trial in plan.trials], "--", label="bound, by Gordon's inequality")
    axes.set(ylabel="error", title="Compressive FLD")


def _draw_distortions(axes: Any, plan: DistancePlan) -> None:
    widths = [trial.k for trial in plan.trials]
    axes.plot(widths, [trial.most_pairs for trial in plan.trials], "o-", label="95% of pairs")
    axes.plot(widths, [trial.median for trial in plan.trials], "o--", label="median")
    axes.set(ylabel="change of a squared distance", title="Sparse projection")
