"""`fit`: validate, choose, train and save."""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Annotated, Any

from typer import Argument

import rpdask
from rpdask.cli.commands.base import ReadsData
from rpdask.cli.commands.scoring import Requirement, unmet
from rpdask.cli.display import Facts, show, show_evaluation, show_table
from rpdask.cli.options import (
    READ,
    WRITTEN,
    Json,
    KernelOptions,
    ModelOptions,
    Overwrite,
    flat_values,
    given,
    option,
    parsed,
    paths,
)
from rpdask.errors import InputError, UnmetRequirement
from rpdask.presenting import with_intervals, without_secrets

_PANEL = "Validation"


@dataclass
class ValidationOptions:
    holdout: Annotated[float | None, option("First fit without this share of the rows, and score it.", _PANEL)] = None
    holdout_by: Annotated[str | None, option("Hold out whole groups, by this column.", _PANEL)] = None
    holdout_last: Annotated[str | None, option("Hold out the newest rows, by this column.", _PANEL)] = None
    folds: Annotated[int | None, option("Hold out each of this many parts in turn.", _PANEL)] = None
    metric: Annotated[str | None, option("What chooses among settings: log_loss, or else roc_auc.", _PANEL)] = None
    require: Annotated[list[str] | None, option('Save only if surely "METRIC>=VALUE". Repeatable.', _PANEL)] = None
    top: Annotated[int | None, option("The K of top_k_accuracy and precision_at_k.", _PANEL)] = None


@dataclass(kw_only=True)
class FitCommand(ReadsData):
    """Train a classifier and save it. Run again after a kill, it resumes.

    --C, --k, --gamma and --shrinkage take comma lists. Each setting is tried on held-out rows, and the best refitted.
    """

    model: Annotated[str, Argument(metavar="MODEL", help="The folder to write."), WRITTEN]
    update: Annotated[
        str | None, option("Add the rows to this FLD, or start from this other model.", "Model"), READ
    ] = None
    model_options: ModelOptions = field(default_factory=ModelOptions)
    kernel_options: KernelOptions = field(default_factory=KernelOptions)
    validating: ValidationOptions = field(default_factory=ValidationOptions)
    threshold: Annotated[str | None, option('A probability, f1, or "precision>=0.9".', "Decisions")] = None
    reject: Annotated[float | None, option("Leave rows unassigned that are as odd as this share.", "Decisions")] = None
    json: Json = False
    overwrite: Overwrite = False
    example = "fit train.zarr model --method logistic --scale standard --C 0.1,1,10"

    def check(self) -> None:
        from rpdask.cli.choices import check_update, grid
        from rpdask.estimators.search import Decisions, Validation
        from rpdask.validation.splits import Holdout

        self.choices, own = parsed(vars(self.model_options) | vars(self.kernel_options)), self.validating
        self.grid = [] if self.update else grid(self.choices)
        holdout = Holdout(own.holdout, own.holdout_by or None, own.holdout_last or None, own.folds)
        self.validation = Validation(holdout, Decisions.parse(self.threshold, self.reject), own.metric, own.top)
        self.requirements = [Requirement.parse(text, own.top) for text in own.require or []]
        self.holds_out = (
            any(given(vars(own)).values()) or self.validation.decisions.needs_held_out_rows or len(self.grid) > 1
        )
        if not self.update:
            self.validation.check([model for _, model in self.grid])
            return
        check_update(self.choices)
        if self.holds_out or self.threshold:
            raise InputError(
                "--update cannot hold out rows, since the model may have seen them. Use evaluate, or fit anew."
            )

    def run(self) -> Facts:
        from rpdask.datasets.dataset import rows_of
        from rpdask.engine.checkpoint import checkpointing
        from rpdask.engine.rows import Provenance
        from rpdask.estimators.inspection import describe
        from rpdask.ingestion.sources import stamp
        from rpdask.runtime import progress
        from rpdask.store.ownership import is_ours

        settings = without_secrets(flat_values(self)) | {"overwrite": None, "json": None}
        archives = list(map(stamp, filter(is_ours, paths(self, READ))))
        old, column = self.old_model(), self.validating.holdout_by or self.validating.holdout_last
        if column and not is_ours(self.data) and column not in (kept := self.reading.keep or []):
            self.reading.keep = [*kept, column]
        with (
            self.opened(old, labelled=True, with_provenance=True) as dataset,
            checkpointing(self.model, (settings, archives, (rows_of(dataset).provenance or Provenance([])).files)),
        ):
            started = perf_counter()
            model, validation = self.validated(dataset) if self.holds_out else (self.fitted(old, dataset), {})
            if model is None:
                return validation
            seconds = perf_counter() - started
            rpdask.save(model, self.model, overwrite=self.overwrite)
        if "multilabel" in (facts := validation | describe(model)) and "threshold" not in facts:
            progress.note("Each tag is cut at a score of 0. With --threshold f1_micro, more of them are found.")
        return facts | {
            "n_rows": len(dataset) if "multilabel" in facts else sum(dataset.classes.values()),
            "seconds": seconds,
        }

    def old_model(self) -> Any:
        from rpdask.cli.choices import apply_to

        if not self.update:
            return None
        apply_to(old := rpdask.load(self.update), self.choices)
        return old

    def fitted(self, old: Any, dataset: "rpdask.Dataset") -> Any:
        from rpdask.cli.choices import updated

        if old is not None:
            return updated(old, dataset)
        self.validation.decisions.fit(model := self.grid[0][1], dataset)
        return model

    def validated(self, dataset: "rpdask.Dataset") -> tuple[Any, Facts]:
        """There is no model if a requirement is not met."""
        from rpdask.datasets.dataset import rows_of
        from rpdask.estimators.evaluation import METRICS, summary_of

        def scores(result: Any) -> Facts:
            return {name: getattr(result, name) for name in (*METRICS, "intervals")}

        settings, models = zip(*self.grid, strict=True)
        tried = self.validation.tried(models, rows_of(dataset), self.model_options.seed)
        facts: Facts = {"holdout": summary_of(tried.held_out)}
        if folds := tried.held_out.folds:
            facts["folds"] = [{"fold": n, "n_rows": fold.n_rows} | scores(fold) for n, fold in enumerate(folds, 1)]
        if len(models) > 1:
            facts["trials"] = [
                choice | scores(found) for choice, found in zip(settings, tried.evaluations, strict=True)
            ]
            facts |= {"best": settings[tried.best], "chosen_by": self.validation.metric_for(models[0])}
        if unmet(self.requirements, facts["holdout"]):
            return None, facts
        tried.refit(models[tried.best], rows_of(dataset))
        return models[tried.best], facts

    def show(self, facts: Facts) -> None:
        from rpdask.estimators.evaluation import class_table

        if self.json:
            return super().show(facts)
        facts = dict(facts)
        for table in filter(None, [facts.pop("trials", None), facts.pop("folds", None)]):
            repeated = {"f1_micro": None} if table[0]["f1_micro"] == table[0]["accuracy"] else {}
            show_table(with_intervals([(row | repeated | {"intervals": None}, row["intervals"]) for row in table]))
            print()
        if held_out := facts.pop("holdout", None):
            show_evaluation(held_out, "held-out ")
            print()
            if len(held_out["per_class"]) == 2:
                show_table(class_table(held_out, "held-out class"))
                print()
        if facts:
            show(facts)

    def judge(self, facts: Facts) -> None:
        if message := unmet(self.requirements, facts.get("holdout", {})):
            raise UnmetRequirement(f"{message} The model is not saved.")
