"""The commands that take a model: `predict`, `evaluate` and `export`."""

import operator
import re
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple

from typer import Argument

import rpdask
from rpdask.cli.commands.base import Command, ReadsData
from rpdask.cli.display import Facts, show_evaluation, show_table
from rpdask.cli.options import WRITTEN, Json, Missing, Model, Overwrite, Table, option, switch
from rpdask.errors import InputError, UnmetRequirement, check_choice, check_keys, check_suffix, extra
from rpdask.presenting import MOST_ROWS, amount, interval, readable, redacted

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*([\w-]+)\s*(?:\[(.+)\])?\s*([<>]=?)\s*(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(%?)\s*", re.IGNORECASE)
_CAUSES = {
    "log_loss": "the model gives no probabilities",
    "unassigned": "the model was fitted without --reject",
    "precision": 'there are not just two classes. Name one: "precision[CLASS]"',
    "recall": 'there are not just two classes. Name one: "recall[CLASS]"',
}


class Requirement(NamedTuple):
    text: str
    metric: str
    label: str | None
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str, top: int | None) -> "Requirement":
        from rpdask.estimators.evaluation import METRICS, OF_A_CLASS, OF_THE_TOP

        if not (found := _FORM.fullmatch(text)):
            raise InputError(f'--require takes, in quotes, "accuracy>=0.9" or "recall[CLASS]>=0.8"; got {text!r}.')
        metric, label = found[1].lower().replace("-", "_"), found[2]
        check_keys(
            "--require", [metric], ("n_rows", "unassigned", *METRICS) if label is None else ("n_rows", *OF_A_CLASS)
        )
        if metric in OF_THE_TOP and not top:
            raise InputError(f"--require {text} needs --top.")
        return cls(text, metric, label, found[3], float(found[4]) / (100 if found[5] else 1))

    def shortfall(self, facts: dict[str, Any]) -> str | None:
        """Return how the requirement is missed, if it is."""
        figures = facts
        intervals = facts["intervals"]
        if self.label is not None:
            classes = {str(name): name for name in facts["per_class"]}
            check_keys("The list of classes", [self.label], classes)
            figures = facts["per_class"][classes[self.label]]
            intervals = facts["class_intervals"][classes[self.label]]
        value = figures.get(self.metric)
        if value is None:
            cause = _CAUSES.get(self.metric, "the data lacks a class")
            raise InputError(f"--require {self.text} cannot be checked: {cause}.")
        meets = _COMPARISONS[self.comparison]
        if not meets(value, self.limit):
            return f"{self.text}, but it is {value:.6g}"
        bounds = intervals.get(self.metric, (value, value))
        if all(meets(bound, self.limit) for bound in bounds):
            return None
        return (
            f"{self.text}, but there are too few rows or groups to tell: it is {value:.6g}, with a 95% interval of "
            f"{interval(bounds)}"
        )


def unmet(requirements: list[Requirement], facts: dict[str, Any]) -> str:
    """Return a sentence that names the requirements that are not met, or nothing."""
    missed = list(filter(None, (requirement.shortfall(facts) for requirement in requirements)))
    return f"Required: {'; '.join(missed)}." if missed else ""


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
class PredictCommand(ReadsData, _ReadsModel):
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
        from rpdask.datasets.alignment import rows_of_model
        from rpdask.datasets.dataset import rows_of
        from rpdask.datasets.export import Asked, write_table
        from rpdask.models.io import read_model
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
class EvaluateCommand(ReadsData, _ReadsModel):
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
        from rpdask.estimators.evaluation import summary_of
        from rpdask.estimators.pipelines import classifier_of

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


@dataclass(kw_only=True)
class ExportCommand(Command):
    """Write a model as an ONNX file, which predicts without Python."""

    model: Model
    out: Annotated[str, Argument(metavar="OUT.onnx"), WRITTEN]
    inputs: Annotated[str, option("What it takes: auto, columns, features, dense or sparse.", "Output")] = "auto"
    json: Json = False
    overwrite: Overwrite = False
    computes = False
    example = "export model model.onnx"

    def check(self) -> None:
        extra("onnx", "onnx")
        from rpdask.models.onnx.graph import INPUTS

        check_suffix(self.out, [".onnx"])
        check_choice("--inputs", self.inputs, INPUTS)

    def writes(self, output: str) -> Literal["file"]:
        return "file"

    def run(self) -> Facts:
        ends = rpdask.export(rpdask.load(self.model), self.out, inputs=self.inputs, overwrite=self.overwrite)
        return {**ends, "written": redacted(self.out)}
