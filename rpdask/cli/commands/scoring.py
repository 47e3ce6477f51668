"""`predict` and `evaluate`."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Annotated, Literal

import rpdask
from rpdask.cli.commands.base import Command, ReadsData
from rpdask.cli.display import Facts, show_evaluation, show_table
from rpdask.cli.fields import WRITTEN
from rpdask.cli.options import Json, Missing, Model, Overwrite, Table, option, switch
from rpdask.cli.requirements import Requirement, unmet
from rpdask.errors import UnmetRequirement, check_choice, check_suffix, extra
from rpdask.presenting import MOST_ROWS, amount, readable, redacted

_LARGEST_PRINTED, _LARGEST_IN_JSON = 12, 1000  # classes of a confusion matrix: a terminal's width; a few MB
_LONGEST_HEADINGS = 80  # characters of all their names. Beyond that, columns go by number.


def kind_of_table(out: str) -> Literal["file", "parts"]:
    return "parts" if out.endswith("/") or not PurePath(out).suffix else "file"


def check_table(out: str) -> None:
    if kind_of_table(out) == "parts" or check_suffix(out, [".csv", ".parquet"]) == ".parquet":
        extra("pyarrow", "tables")


@dataclass(kw_only=True)
class _ReadsModel(Command):
    model: Model
    missing_features: Missing = "error"

    def check(self) -> None:
        check_choice("--missing-features", self.missing_features, ["error", "zero"])


@dataclass(kw_only=True)
class Predict(ReadsData, _ReadsModel):
    """Write each row's predicted class, in the input's order."""

    out: Table
    probability: Annotated[bool, switch("Add each class's probability.", "Output", "--probability")] = False
    scores: Annotated[bool, switch("Add each class's score.", "Output", "--scores")] = False
    top: Annotated[int | None, option("Add the K likeliest classes or tags.", "Output", metavar="K")] = None
    overwrite: Overwrite = False
    many_passes, predicts = False, True
    example = "predict model test.csv predictions.csv --probability"

    def check(self) -> None:
        super().check()
        check_table(self.out)

    def writes(self, output: str) -> Literal["file", "parts"]:
        return kind_of_table(output)

    def run(self) -> Facts:
        """It builds no estimators, since importing scikit-learn takes longer than predicting a small file."""
        from rpdask.datasets.aligning import rows_of_model
        from rpdask.datasets.dataset import rows_of
        from rpdask.datasets.exporting import write_table
        from rpdask.datasets.predicted import Asked
        from rpdask.models.files import read_model
        from rpdask.store.ownership import is_ours

        saved, keep, stored = read_model(self.model), self.reading.keep or [], is_ours(self.data)
        # Of a store, --keep chooses among the columns that it has.
        source = replace(self, reading=replace(self.reading, keep=None)) if stored else self
        with source.opened(model := saved.model) as dataset:
            rows = rows_of_model(rows_of(dataset.align(model, self.missing_features)), model, saved.records[0].name)
            asked = Asked(self.probability, self.scores, self.top, keep if stored or not keep else list(dataset.obs))
            table = asked.table(model, rows, saved.records[-1].name)
            write_table(*table, self.out, self.overwrite, self.writes(self.out) == "parts", "predict")
        return {"n_rows": len(dataset), "written": redacted(self.out)}


@dataclass(kw_only=True)
class Evaluate(ReadsData, _ReadsModel):
    """Score a model on labelled data."""

    report: Annotated[str | None, option("Write a page with plots.", "Output", metavar="OUT.html"), WRITTEN] = None
    require: Annotated[
        list[str] | None, option('Exit with status 3 unless surely "METRIC>=VALUE". Repeatable.', "Validation")
    ] = None
    top: Annotated[int | None, option("The K of top_k_accuracy and precision_at_k.", "Validation", metavar="K")] = None
    json: Json = False
    overwrite: Overwrite = False
    many_passes = False
    example = 'evaluate model test.csv --report report.html --require "accuracy>=0.9"'

    def check(self) -> None:
        super().check()
        self.requirements = [Requirement.parse(text, self.top) for text in self.require or []]
        if self.report:
            from rpdask.reports.page import check_extras

            check_suffix(self.report, [".html", ".htm"])
            check_extras()

    def writes(self, output: str) -> Literal["file"]:
        return "file"

    def run(self) -> Facts:
        from rpdask.estimators.chains import classifier_of
        from rpdask.estimators.evaluation import summary_of

        classifier_of(model := rpdask.load(self.model))
        with self.opened(model, labelled=True) as dataset:
            result = rpdask.evaluate(model, dataset.align(model, self.missing_features), top=self.top)
        if self.report:
            rpdask.write_report(model, result, self.report, overwrite=self.overwrite)
        matrix = result.confusion_matrix.tolist() if len(result.per_class) <= _LARGEST_IN_JSON else None
        return summary_of(result) | {"confusion_matrix": matrix}

    def show(self, facts: Facts) -> None:
        from rpdask.estimators.evaluation import class_table

        if self.json:
            return super().show(facts)
        show_evaluation(facts)
        print()
        show_table(class_table(facts))
        if len(classes := list(facts["per_class"])) > MOST_ROWS:
            print(f"and {len(classes) - MOST_ROWS:,} more classes: see --json or --report")
        if len(classes) <= _LARGEST_PRINTED and not isinstance(facts["confusion_matrix"][0][0], list):  # as of tags
            print()
            tops = sides = list(map(readable, classes))
            if sum(map(len, tops)) > _LONGEST_HEADINGS:
                tops = [f"#{number}" for number in range(1, len(classes) + 1)]
                sides = list(map("{} {}".format, tops, sides))
            headings = ["true \\ predicted", *tops, "(unassigned)"]
            cells = ([n if isinstance(n, int) else amount(n) for n in row] for row in facts["confusion_matrix"])
            show_table(
                [dict(zip(headings, [name, *row], strict=False)) for name, row in zip(sides, cells, strict=True)]
            )

    def judge(self, facts: Facts) -> None:
        if message := unmet(self.requirements, facts):
            raise UnmetRequirement(message)
