"""`fit`: validate, choose, train and save."""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Annotated, Any

from typer import Argument

import rpdask
from rpdask.cli.commands.base import ReadsData
from rpdask.cli.display import Facts, show, show_table
from rpdask.cli.fields import READ, WRITTEN, flat_values, paths
from rpdask.cli.models import KernelOptions, ModelOptions, parsed
from rpdask.cli.options import Json, Overwrite, option
from rpdask.errors import InputError, check_positive


@dataclass(kw_only=True)
class Fit(ReadsData):
    """Train a classifier and save it. Run again after a kill, it resumes.

    --C, --k, --gamma and --shrinkage take comma lists. Each setting is tried on held-out rows, and the best refitted.
    """

    model: Annotated[str, Argument(metavar="MODEL", help="The folder to write."), WRITTEN]
    update: Annotated[
        str | None, option("Add the rows to this FLD, or start from this other model.", "Model"), READ
    ] = None
    json: Json = False
    overwrite: Overwrite = False
    model_options: ModelOptions = field(default_factory=ModelOptions)
    kernel_options: KernelOptions = field(default_factory=KernelOptions)
    holdout: Annotated[
        float | None, option("First fit without this share of the rows, and score it.", "Validation")
    ] = None
    holdout_by: Annotated[str | None, option("Hold out whole groups, by this column.", "Validation")] = None
    metric: Annotated[str | None, option("What chooses among listed settings; by default accuracy.", "Validation")] = (
        None
    )

    def check(self) -> None:
        from rpdask.estimators.choosing import check_update, grid
        from rpdask.estimators.tuning import check_metric

        self.choices = parsed(vars(self.model_options) | vars(self.kernel_options))
        self.grid = [] if self.update else grid(self.choices)
        if self.update:
            check_update(self.choices)
        if self.holdout is not None:
            check_positive("--holdout", self.holdout, below=1)
        if self.update and (self.holdout or self.holdout_by or self.metric):
            raise InputError("--update cannot hold out rows, since the model may have seen them. Use evaluate.")
        if self.metric is not None:
            check_metric(self.metric, [model for _, model in self.grid])

    def run(self) -> Facts:
        from rpdask.engine.checkpoints import checkpointing
        from rpdask.estimators.inspection import describe
        from rpdask.estimators.updating import updated
        from rpdask.store.archive import stamp
        from rpdask.store.ownership import is_ours

        identity = list(map(stamp, paths(self, READ))), flat_values(self) | {"overwrite": None, "json": None}
        old, validation = self.old_model(), dict[str, Any]()
        if self.holdout_by and not is_ours(self.data) and self.holdout_by not in (kept := self.reading.keep or []):
            self.reading.keep = [*kept, self.holdout_by]
        with self.opened(old, labelled=True) as dataset, checkpointing(self.model, identity):
            started = perf_counter()
            if old is not None:
                model = updated(old, dataset)
            elif self.holdout or self.holdout_by or len(self.grid) > 1:
                model, validation = self.validated(dataset)
            else:
                model = self.grid[0][1].fit(dataset)
            seconds = perf_counter() - started
            rpdask.save(model, self.model, overwrite=self.overwrite)
        return {**validation, **describe(model), "n_rows": sum(dataset.classes.values()), "seconds": seconds}

    def old_model(self) -> Any:
        from rpdask.estimators.choosing import apply_to

        if not self.update:
            return None
        apply_to(old := rpdask.load(self.update), self.choices)
        return old

    def validated(self, dataset: "rpdask.Dataset") -> tuple[Any, Facts]:
        from rpdask.estimators.evaluation import METRICS, summary_of
        from rpdask.estimators.tuning import tune

        settings, models = zip(*self.grid, strict=True)
        best, results = tune(
            models, dataset, holdout=self.holdout, by=self.holdout_by, metric=self.metric, seed=self.model_options.seed
        )
        facts: Facts = {"holdout": summary_of(results[best])}
        if len(models) > 1:
            scores = ({name: getattr(result, name) for name in METRICS} for result in results)
            trials = [choice | own for choice, own in zip(settings, scores, strict=True)]
            facts |= {"trials": trials, "best": settings[best]}
        return models[best], facts

    def show(self, facts: Facts) -> None:
        if self.json:
            return super().show(facts)
        facts = dict(facts)
        if trials := facts.pop("trials", None):
            show_table(trials)
            print()
        if held_out := facts.pop("holdout", None):
            show({"best": facts.pop("best", None)} | {f"held-out {name}": value for name, value in held_out.items()})
            print()
        show(facts)
