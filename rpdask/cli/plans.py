"""What `plan` prints."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rpdask.bounds import Bound
from rpdask.cli.display import show
from rpdask.estimators.fld import AUTO_COMPONENTS
from rpdask.estimators.planning import Plan

_REFINING_PASSES = 10


def fit_command(plan: Plan, data: Path, flags: dict[str, Any]) -> str:
    unprojected = plan.recommended_k == plan.n_features <= AUTO_COMPONENTS
    flags = {
        "method": "fld",
        "k": not unprojected and plan.recommended_k,
        "refine": plan.refine and _REFINING_PASSES,
        **flags,
    }
    words = []
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        words += (
            [flag]
            if value is True
            else [f"{flag}={item}" for item in value]
            if isinstance(value, list)
            else [flag, str(value)]
            if value
            else []
        )
    return shlex.join(["rpdask", "fit", f"./{data}" if str(data).startswith("-") else str(data), "MODEL", *words])


def _bound(bound: Bound) -> str:
    return f"{bound.value:.3f} " + ("(vacuous)" if bound.vacuous else f"({bound.confidence:.0%} sure)")


def show_plan(plan: Plan, command: str, as_json: bool) -> None:
    facts = asdict(plan)
    if as_json:
        for trial in facts["trials"]:
            trial |= {name: trial[name]._asdict() for name in ("theorem_2", "gordon")}
        show(facts | {"command": command}, as_json)
        return
    show({name: facts[name] for name in list(facts)[: list(facts).index("trials")]})
    print(f"\n{'k':>6}  {'held-out error':19}{'Theorem 2':19}Gordon's bound")
    for trial in plan.trials:
        measured = f"{trial.error:.4f} +- {trial.standard_error:.4f}"
        print(f"{trial.k:>6}  {measured:19}{_bound(trial.theorem_2):19}{_bound(trial.gordon)}")
    corollary = f"asks for k = {plan.corollary_1_k:,}" if plan.corollary_1_k else "is met by no k"
    print("\nThe bounds assume Gaussian classes and leave out the error of estimation.")
    print(f"The JL lemma asks for k = {plan.jl_dimension:,} to keep distances within 10%. Corollary 1 {corollary}.\n")
    sizes = {
        "memory": f"about {plan.worker_bytes / 1e6:,.0f} MB a worker",
        "scratch": f"about {plan.scratch_bytes / 1e6:,.1f} MB for a file; none for a store",
    }
    show({"recommended_k": plan.recommended_k, **sizes})
    if plan.refine:
        print("The error is still falling at the largest k, so refine on the uncompressed rows.")
    print(f"\n{command}")
