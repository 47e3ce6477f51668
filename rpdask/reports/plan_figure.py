"""The figure that `plan --plot` draws."""

from typing import Any

from rpdask.estimators.planning import Plan
from rpdask.reports.figures import new_figure


def plan_figure(plan: Plan) -> Any:
    figure = new_figure(figsize=(10, 4))
    spectrum, curve = figure.subplots(1, 2)
    spectrum.bar(range(1, len(plan.top_eigenvalues) + 1), plan.top_eigenvalues)
    spectrum.set(
        xlabel="rank", ylabel="eigenvalue", title=f"Within-class spectrum: effective rank {plan.effective_rank:.1f}"
    )
    widths = [trial.k for trial in plan.trials]
    curve.errorbar(
        widths, [t.error for t in plan.trials], [t.standard_error for t in plan.trials], marker="o", label="held out"
    )
    curve.plot(widths, [trial.gordon.value for trial in plan.trials], "--", label="bound, by Gordon's inequality")
    curve.axvline(plan.recommended_k, color="gray", linestyle=":", label=f"recommended: k = {plan.recommended_k:,}")
    curve.set_xscale("log", base=2)
    curve.set(xlabel="k", ylabel="error", ylim=0, title="Compressive FLD")
    curve.legend()
    return figure
