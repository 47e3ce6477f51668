"""`plan`."""

import shlex
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import rpdask
from rpdask.cli.commands.base import ReadsData
from rpdask.cli.display import Facts, show, show_table
from rpdask.cli.options import WRITTEN, Json, Overwrite, Scale, Seed, option
from rpdask.errors import check_suffix


@dataclass(kw_only=True)
class PlanCommand(ReadsData):
    """Measure which k the data needs, and print the command to run. Without labels, it goes by distances."""

    scale: Scale = None
    max_k: Annotated[int, option("The largest k to try.", "Model")] = 2048
    seed: Seed = 0
    plot: Annotated[str | None, option("Draw the spectrum and the errors: .png, .svg or .pdf.", "Output"), WRITTEN] = (
        None
    )
    json: Json = False
    overwrite: Overwrite = False
    example = "plan train.zarr --scale standard"

    def check(self) -> None:
        from rpdask.estimators.base import check_settings
        from rpdask.reports.figures import new_figure

        check_settings(rpdask.Scaler(self.scale or "standard"))
        if self.plot:
            check_suffix(self.plot, [".png", ".svg", ".pdf"])
            new_figure()  # a missing extra is reported before the work

    def writes(self, output: str) -> Literal["file"]:
        return "file"

    def run(self) -> Facts:
        from rpdask.estimators import planning
        from rpdask.reports.figures import plan_figure
        from rpdask.store.commit import new_file

        with self.opened() as dataset:
            rows = rpdask.Scaler(self.scale).fit_transform(dataset) if self.scale else dataset
            self.plan = rpdask.plan(rows, max_k=self.max_k, random_state=self.seed)
        if self.plot:
            with new_file(self.plot, self.overwrite) as draft:
                plan_figure(self.plan).savefig(draft)
        facts = asdict(self.plan)
        if not isinstance(self.plan, planning.Plan):
            projects = self.plan.recommended_k < self.plan.n_features and not self.scale
            return facts | {
                "command": self.line("project", "STORE", {"k": self.plan.recommended_k}) if projects else None
            }
        for trial in facts["trials"]:
            trial |= {name: trial[name]._asdict() for name in ("theorem_2", "gordon")}
        return facts | {"command": self.line("fit", "MODEL", planning.recommended_choices(self.plan))}

    def line(self, command: str, output: str, choices: Facts) -> str:
        flags = choices | {"scale": self.scale, "seed": self.seed, **asdict(self.reading), **self.cluster_flags}
        words = [word for name, value in flags.items() for word in _words(f"--{name.replace('_', '-')}", value)]
        return shlex.join(["rpdask", command, f"./{self.data}" if self.data[0] == "-" else self.data, output, *words])

    def show(self, facts: Facts) -> None:
        from rpdask.estimators import planning

        if self.json:
            return super().show(facts)
        show(planning.findings_of(self.plan))
        print()
        (_show_errors if isinstance(self.plan, planning.Plan) else _show_distortions)(self.plan)
        if facts["command"]:
            print(f"\n{facts['command']}")


def _show_errors(plan: Any) -> None:
    from rpdask.estimators.planning import advice_of, table_of_trials

    show_table(table_of_trials(plan))
    corollary = f"asks for k = {plan.corollary_1_k:,}" if plan.corollary_1_k else "is met by no k"
    print("\nThe bounds assume Gaussian classes and leave out the error of estimation.")
    print(f"The JL lemma asks for k = {plan.jl_dimension:,} to keep distances within 10%. Corollary 1 {corollary}.")
    print()
    show(advice_of(plan))


def _show_distortions(plan: Any) -> None:
    from rpdask.estimators.distance_planning import table_of_distortions

    print("The data has no labels, so this is how squared distances change. For errors, give --label or --label-file.")
    if plan.trials:
        show_table(table_of_distortions(plan))
    if plan.recommended_k < plan.n_features:
        print(f"\nk = {plan.recommended_k:,} keeps 95% of them within 10%.", end=" ")
    elif not plan.trials:
        print("\nThere are too few columns to project. Keep them all.", end=" ")
    else:
        print("\nNo k that was tried keeps 95% of them within 10%. Keep all columns, or try --projection pca.", end=" ")
    print(f"For all of them, the JL lemma asks for k = {plan.jl_dimension:,}.")


def _words(flag: str, value: Any) -> list[str]:
    if isinstance(value, list):
        return [f"{flag}={item}" for item in value]
    return [flag] if value is True else [flag, str(value)] if value else []
