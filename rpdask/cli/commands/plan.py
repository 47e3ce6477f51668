"""`plan`: measure how narrow a projection the data allows."""

import shlex
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import rpdask
from rpdask.cli.commands.base import DataCommand
from rpdask.cli.display import Facts, show_facts, show_table
from rpdask.cli.options import WRITTEN, Json, Overwrite, Scale, Seed, flag_of, option
from rpdask.errors import check_suffix

if TYPE_CHECKING:
    from rpdask.estimators.distance_planning import DistancePlan
    from rpdask.estimators.planning import Plan

PlotPath = Annotated[str | None, option("Draw the spectrum and the errors: .png, .svg or .pdf.", "Output"), WRITTEN]


@dataclass(kw_only=True)
class PlanCommand(DataCommand):
    """Measure which k the data needs, and print the command to run. Without labels, it goes by distances."""

    scale: Scale = None
    max_k: Annotated[int, option("The largest k to try.", "Model")] = 2048
    seed: Seed = 0
    plot: PlotPath = None
    json: Json = False
    overwrite: Overwrite = False
    example = "plan train.zarr --scale standard"

    def check(self) -> None:
        from rpdask.cli.choices import NO_SCALER
        from rpdask.estimators.base import check_settings
        from rpdask.reports.figures import new_figure

        if self.scale == NO_SCALER:
            self.scale = None
        check_settings(rpdask.Scaler(self.scale or "standard"))
        if self.plot:
            check_suffix(self.plot, [".png", ".svg", ".pdf"])
            new_figure()  # a missing extra is reported before the work

    def run(self) -> Facts:
        from rpdask.estimators import planning
        from rpdask.reports.figures import plan_figure
        from rpdask.store.commit import new_file

        with self.open_data() as dataset:
            rows = rpdask.Scaler(self.scale).fit_transform(dataset) if self.scale else dataset
            self.plan = rpdask.plan(rows, max_k=self.max_k, random_state=self.seed)
        if self.plot:
            with new_file(self.plot, self.overwrite) as staging:
                plan_figure(self.plan).savefig(staging)
        facts = asdict(self.plan)
        command = None
        if isinstance(self.plan, planning.Plan):
            for trial in facts["trials"]:
                trial |= {name: trial[name]._asdict() for name in ("theorem_2", "gordon")}
            command = self._command_line("fit", "MODEL", planning.recommended_choices(self.plan))
        elif self.plan.recommended_k < self.plan.n_features and not self.scale:
            command = self._command_line("project", "STORE", {"k": self.plan.recommended_k})
        return facts | {"command": command}

    def _command_line(self, command: str, output: str, choices: dict[str, Any]) -> str:
        """Return a line for the shell, with these choices and the flags that this command was given."""
        flags = choices | {
            "scale": self.scale or ("none" if command == "fit" else None),
            "seed": self.seed,
            **asdict(self.reading),
            **self.cluster_flags,
        }
        words = ["rpdask", command, f"./{self.data}" if self.data[0] == "-" else self.data, output]
        for name, value in flags.items():
            if isinstance(value, list):
                words += [f"{flag_of(name)}={item}" for item in value]
            elif value is True:
                words.append(flag_of(name))
            elif value:
                words += [flag_of(name), str(value)]
        return shlex.join(words)

    def show_text(self, facts: Facts) -> None:
        from rpdask.estimators import planning

        show_facts(planning.findings_of(self.plan))
        print()
        if isinstance(self.plan, planning.Plan):
            _show_errors(self.plan)
        else:
            _show_distortions(self.plan)
        if facts["command"]:
            print(f"\n{facts['command']}")


def _show_errors(plan: "Plan") -> None:
    from rpdask.estimators.planning import advice_of, table_of_trials

    show_table(table_of_trials(plan))
    corollary = f"asks for k = {plan.corollary_1_k:,}" if plan.corollary_1_k else "is met by no k"
    print("\nThe bounds assume Gaussian classes and leave out the error of estimation.")
    print(f"The JL lemma asks for k = {plan.jl_dimension:,} to keep distances within 10%. Corollary 1 {corollary}.")
    print()
    show_facts(advice_of(plan))


def _show_distortions(plan: "DistancePlan") -> None:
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
