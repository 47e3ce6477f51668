"""`fit`: validate, choose, train and save."""

from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import rpdask
from rpdask.cli.commands.base import DataCommand, OutputKind
from rpdask.cli.commands.scoring import Requirement, unmet_message
from rpdask.cli.display import Facts, show_evaluation, show_facts, show_table
from rpdask.cli.options import (
    READ,
    WRITTEN,
    Json,
    KernelOptions,
    ModelOptions,
    Overwrite,
    flat_values,
    option,
    parse_choices,
)
from rpdask.errors import InputError, UnmetRequirement, check_suffix
from rpdask.presenting import with_intervals, without_secrets

if TYPE_CHECKING:
    from rpdask.cli.choices import Chain
    from rpdask.cli.fitting import Outcome
    from rpdask.engine.rows import Rows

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
class FitCommand(DataCommand):
    """Train a classifier and save it. Run again after a kill, it resumes.

    It chooses whatever it is not told, and prints the flags that repeat its choices.
    --C, --k, --gamma and --shrinkage take comma lists. Each setting is tried on held-out rows, and the best refitted.
    """

    model: Annotated[str, Argument(metavar="MODEL", help="The folder to write."), WRITTEN]
    update: Annotated[
        str | None, option("Add the rows to this FLD, or start from this other model.", "Model"), READ
    ] = None
    model_options: ModelOptions = field(default_factory=ModelOptions)
    kernel_options: KernelOptions = field(default_factory=KernelOptions)
    validation_options: ValidationOptions = field(default_factory=ValidationOptions)
    threshold: Annotated[str | None, option('A probability, f1, or "precision>=0.9".', "Decisions")] = None
    reject: Annotated[float | None, option("Leave rows unassigned that are as odd as this share.", "Decisions")] = None
    report: Annotated[str | None, option("Write a page with plots.", "Output", metavar="OUT.html"), WRITTEN] = None
    json: Json = False
    overwrite: Overwrite = False
    example = "fit train.zarr model"

    def output_kind(self, output: str) -> OutputKind:
        return "archive" if output == self.model else "file"

    def check(self) -> None:
        from rpdask.cli.choices import (
            build_grid,
            check_update,
            leaves_cost_open,
            method_of,
            open_kernel_settings,
            with_defaults,
        )
        from rpdask.estimators.search import Decisions, Validation
        from rpdask.reports.page import check_extras
        from rpdask.validation.splits import Holdout

        flags = self.validation_options
        self.choices = parse_choices(vars(self.model_options) | vars(self.kernel_options))
        grid = [] if self.update else build_grid(with_defaults(self.choices))
        holdout = Holdout(flags.holdout, flags.holdout_by or None, flags.holdout_last or None, flags.folds)
        decisions = Decisions.parse(self.threshold, self.reject)
        self.validation = Validation(holdout, decisions, flags.metric, flags.top)
        self.requirements = [Requirement.parse(text, flags.top) for text in flags.require or []]
        self.lists_settings = len(grid) > 1
        self.holds_out = any([*vars(flags).values(), self.report, decisions.needs_held_out_rows, self.lists_settings])
        if self.report:
            check_suffix(self.report, [".html", ".htm"])
            check_extras()
        if not self.update:
            chooses = method_of(self.choices) == "auto" or leaves_cost_open(self.choices)
            chooses |= bool(open_kernel_settings(self.choices))
            self.validation.check([model for _, model in grid], chooses)
            return
        check_update(self.choices)
        if self.holds_out or self.threshold:
            raise InputError(
                "--update cannot hold out rows, since the model may have seen them. Use evaluate, or fit anew."
            )

    def run(self) -> Facts:
        from rpdask.cli.choices import apply_choices, has_features, method_of
        from rpdask.datasets.dataset import rows_of
        from rpdask.engine.checkpoint import checkpointing
        from rpdask.estimators.inspection import describe
        from rpdask.ingestion.sources import stamp
        from rpdask.runtime import progress
        from rpdask.store.manifest import size_of_archive
        from rpdask.store.ownership import is_ours

        # A checkpoint is resumed only by a fit with the same settings, stores, models and files.
        settings = without_secrets(flat_values(self)) | {"overwrite": None, "json": None}
        archives = [stamp(path) for path in self.paths(READ) if is_ours(path)]
        old_model = rpdask.load(self.update) if self.update else None
        if old_model is not None and not isinstance(old_model, rpdask.AutoClassifier):
            apply_choices(old_model, self.choices)
        if "scale" not in self.choices:
            tries_bins = method_of(self.choices) == "auto" or has_features(self.choices)
            self.named_ids = "binned" if tries_bins else "categories"
        split_column = self.validation_options.holdout_by or self.validation_options.holdout_last
        kept = self.reading.keep or []
        if split_column and split_column not in kept and not is_ours(self.data):
            self.reading.keep = [*kept, split_column]
        self.terms: dict[str, int] = {}
        leaves_terms_open = method_of(self.choices) == "auto" and not (
            self.update or self.reading.ngrams or self.reading.char_ngrams
        )
        choose_terms = self._choose_terms if leaves_terms_open else None
        with self.open_data(old_model, labelled=True, with_provenance=True, choose_terms=choose_terms) as dataset:
            provenance = rows_of(dataset).provenance
            with checkpointing(self.model, (settings, self.terms, archives, provenance.files if provenance else [])):
                started = perf_counter()
                outcome = self._fit(old_model, dataset)
                model, facts = outcome.model, outcome.facts
                if model is None:
                    return facts
                seconds = perf_counter() - started
                rpdask.save(model, self.model, overwrite=self.overwrite)
        if self.report and outcome.held_out:
            held_out = replace(outcome.held_out, data_name=f"{outcome.held_out.data_name}, held out from training")
            rpdask.write_report(model, held_out, self.report, overwrite=self.overwrite)
        facts |= describe(model) | {"model_bytes": size_of_archive(self.model)}
        if "multilabel" in facts and "threshold" not in facts:
            progress.note("Each tag is cut at a score of 0. With --threshold f1_micro, more of them are found.")
        n_rows = len(dataset) if "multilabel" in facts else sum(dataset.classes.values())
        return facts | {"n_rows": n_rows, "seconds": seconds}

    def _choose_terms(self, rows: "Rows") -> dict[str, int]:
        from rpdask.estimators.terms import choose_terms

        self.terms = choose_terms(rows, self.choices["seed"], self.reading.hash_bits, self.choices.get("max_time"))
        return self.terms

    def _fit(self, old_model: "Chain | None", dataset: "rpdask.Dataset") -> "Outcome":
        from rpdask.cli.fitting import Fitting

        fitting = Fitting(
            self.choices, self.validation, self.holds_out, partial(unmet_message, self.requirements), self.terms
        )
        return fitting.anew(dataset) if old_model is None else fitting.update(old_model, dataset)

    def show_text(self, facts: Facts) -> None:
        from rpdask.estimators.evaluation import class_table

        facts = dict(facts)
        facts.pop("choices", None)  # which the flags tell
        trials = facts.pop("trials", None)
        folds = facts.pop("folds", None)
        tables = trials if self.lists_settings else None, folds if self.validation_options.folds else None
        for table in filter(None, tables):
            hidden = {"intervals": None}
            if table[0]["f1_micro"] == table[0]["accuracy"]:
                hidden["f1_micro"] = None
            show_table(with_intervals([(row | hidden, row["intervals"]) for row in table]))
            print()
        if held_out := facts.pop("holdout", None):
            show_evaluation(held_out, "held-out ")
            print()
            if len(held_out["per_class"]) == 2:
                show_table(class_table(held_out, "held-out class"))
                print()
        if not self.lists_settings:
            facts |= dict.fromkeys(["best", "chosen_by"])
        if "model_bytes" in facts:
            facts["model_size"] = f"{facts.pop('model_bytes') / 1e6:,.2f} MB"
        if "flags" in facts:
            facts["flags"] = facts.pop("flags")
        if any(facts.values()):
            show_facts(facts)

    def check_results(self, facts: Facts) -> None:
        if message := unmet_message(self.requirements, facts.get("holdout", {})):
            raise UnmetRequirement(f"{message} The model is not saved.")
