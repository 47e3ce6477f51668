"""The commands that take a model: `predict`, `evaluate` and `export`."""

import operator
import re
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Annotated, NamedTuple

from typer import Argument

import rpdask
from rpdask.cli.commands.base import Command, DataCommand, OutputKind
from rpdask.cli.display import Facts, evaluation_facts, show_evaluation, show_table
from rpdask.cli.options import WRITTEN, Json, Missing, ModelPath, Overwrite, TablePath, option, switch
from rpdask.errors import InputError, UnmetRequirement, check_choice, check_keys, check_suffix, extra
from rpdask.presenting import MOST_ROWS, amount, interval, readable, redacted

_MAX_PRINTED_CLASSES = 12  # of a confusion matrix: a terminal's width
_MAX_JSON_CLASSES = 1000  # of a confusion matrix: a few MB
_MAX_HEADINGS_LENGTH = 80  # characters of all the classes' names. Beyond that, the matrix's columns go by number.

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT = re.compile(
    r"\s*(?P<metric>[\w-]+)\s*(?:\[(?P<label>.+)\])?\s*(?P<comparison>[<>]=?)"
    r"\s*(?P<limit>\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(?P<percent>%?)\s*",
    re.IGNORECASE,
)
_WHY_UNDEFINED = {
    "log_loss": "the model gives no probabilities",
    "unassigned": "the model was fitted without --reject",
    "precision": 'there are not just two classes. Name one: "precision[CLASS]"',
    "recall": 'there are not just two classes. Name one: "recall[CLASS]"',
}


class Requirement(NamedTuple):
    """A limit, such as "recall[spam]>=0.8", that a metric and all its 95% interval must keep."""

    text: str
    metric: str
    label: str | None
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str, top: int | None) -> "Requirement":
        from rpdask.estimators.evaluation import METRICS, OF_A_CLASS, OF_THE_TOP

        match = _REQUIREMENT.fullmatch(text)
        if not match:
            raise InputError(f'--require takes, in quotes, "accuracy>=0.9" or "recall[CLASS]>=0.8"; got {text!r}.')
        metric = match["metric"].lower().replace("-", "_")
        known = ("unassigned", *METRICS) if match["label"] is None else OF_A_CLASS
        check_keys("--require", [metric], ("n_rows", *known))
        if metric in OF_THE_TOP and not top:
            raise InputError(f"--require {text} needs --top.")
        limit = float(match["limit"]) / (100 if match["percent"] else 1)
        return cls(text=text, metric=metric, label=match["label"], comparison=match["comparison"], limit=limit)

    def shortfall(self, facts: Facts) -> str | None:
        """Return how an evaluation misses the requirement, if it does."""
        metrics = facts
        intervals = facts["intervals"]
        if self.label is not None:
            from rpdask.encoding.targets import class_named

            name = class_named(self.label, list(facts["per_class"]))
            metrics = facts["per_class"][name]
            intervals = facts["class_intervals"][name]
        value = metrics.get(self.metric)
        if value is None:
            cause = _WHY_UNDEFINED.get(self.metric, "the data lacks a class")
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


def unmet_message(requirements: list[Requirement], facts: Facts) -> str:
    """Return a sentence that names the requirements that are not met, or nothing."""
    shortfalls = list(filter(None, (requirement.shortfall(facts) for requirement in requirements)))
    return f"Required: {'; '.join(shortfalls)}." if shortfalls else ""


def table_kind(out: str) -> OutputKind:
    return "parts" if out.endswith("/") or not PurePath(out).suffix else "file"


def check_table(out: str) -> None:
    if table_kind(out) == "parts" or check_suffix(out, [".csv", ".parquet"]) == ".parquet":
        extra("pyarrow", "tables")


@dataclass(kw_only=True)
class _ModelCommand(Command):
    model: ModelPath
    missing_features: Missing = "error"

    def check(self) -> None:
        check_choice("--missing-features", self.missing_features, ["error", "zero"])


@dataclass(kw_only=True)
class PredictCommand(DataCommand, _ModelCommand):
    """Write each row's predicted class, in the input's order."""

    out: TablePath
    probability: Annotated[bool, switch("Add each class's probability.", "Output", "--probability")] = False
    scores: Annotated[bool, switch("Add each class's score.", "Output", "--scores")] = False
    top: Annotated[int | None, option("Add the K likeliest classes or tags.", "Output", metavar="K")] = None
    reasons: Annotated[int | None, option("Add the N columns that move the score most.", "Output", metavar="N")] = None
    overwrite: Overwrite = False
    many_passes = False
    predicts = True
    example = "predict model test.csv predictions.csv --probability"

    def check(self) -> None:
        super().check()
        check_table(self.out)

    def output_kind(self, output: str) -> OutputKind:
        return table_kind(output)

    def run(self) -> Facts:
        # No estimator is built, since importing scikit-learn takes longer than predicting a small file.
        from rpdask.datasets.alignment import rows_of_model
        from rpdask.datasets.dataset import rows_of
        from rpdask.datasets.export import PredictionRequest, write_table
        from rpdask.models.io import read_model
        from rpdask.store.ownership import is_ours

        saved = read_model(self.model)
        model = saved.model
        keep = self.reading.keep or []
        is_store = is_ours(self.data)
        # Of a store, --keep chooses among the columns that it has.
        source = replace(self, reading=replace(self.reading, keep=None)) if is_store else self
        with source.open_data(model) as dataset:
            if keep and not is_store:
                keep = list(dataset.obs)
            rows = rows_of_model(rows_of(dataset.align(model, self.missing_features)), model, saved.records[0].name)
            asked = PredictionRequest(self.probability, self.scores, self.top, keep, self.reasons)
            table = asked.table(model, rows, saved.records[-1].name)
            write_table(*table, self.out, self.overwrite, table_kind(self.out) == "parts", "predict")
        return {"n_rows": len(dataset), "written": redacted(self.out)}


@dataclass(kw_only=True)
class EvaluateCommand(DataCommand, _ModelCommand):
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

    def run(self) -> Facts:
        from rpdask.estimators.pipelines import classifier_of

        model = rpdask.load(self.model)
        classifier_of(model)  # refuses any other model before the data is read
        with self.open_data(model, labelled=True) as dataset:
            result = rpdask.evaluate(model, dataset.align(model, self.missing_features), top=self.top)
        if self.report:
            rpdask.write_report(model, result, self.report, overwrite=self.overwrite)
        matrix = result.confusion_matrix.tolist() if len(result.per_class) <= _MAX_JSON_CLASSES else None
        return evaluation_facts(result) | {"confusion_matrix": matrix}

    def show_text(self, facts: Facts) -> None:
        from rpdask.estimators.evaluation import class_table

        show_evaluation(facts)
        print()
        show_table(class_table(facts))
        classes = list(facts["per_class"])
        if len(classes) > MOST_ROWS:
            print(f"and {len(classes) - MOST_ROWS:,} more classes: see --json or --report")
        # Tags have a matrix each, and those are not printed.
        if len(classes) <= _MAX_PRINTED_CLASSES and not isinstance(facts["confusion_matrix"][0][0], list):
            print()
            show_table(_confusion_table(list(map(readable, classes)), facts["confusion_matrix"]))

    def check_results(self, facts: Facts) -> None:
        if message := unmet_message(self.requirements, facts):
            raise UnmetRequirement(message)


def _confusion_table(names: list[str], matrix: list[list[float]]) -> list[Facts]:
    columns = names
    if sum(map(len, names)) > _MAX_HEADINGS_LENGTH:
        columns = [f"#{number}" for number in range(1, len(names) + 1)]
        names = [f"{column} {name}" for column, name in zip(columns, names, strict=True)]
    headings = ["true \\ predicted", *columns, "(unassigned)"]
    cells = [[count if isinstance(count, int) else amount(count) for count in row] for row in matrix]
    return [dict(zip(headings, [name, *row], strict=False)) for name, row in zip(names, cells, strict=True)]


@dataclass(kw_only=True)
class ExportCommand(Command):
    """Write a model as an ONNX file, which predicts without Python."""

    model: ModelPath
    out: Annotated[str, Argument(metavar="OUT.onnx"), WRITTEN]
    inputs: Annotated[str, option("What it takes: auto, columns, features, dense or sparse.", "Output")] = "auto"
    json: Json = False
    overwrite: Overwrite = False
    takes_cluster = False
    example = "export model model.onnx"

    def check(self) -> None:
        extra("onnx", "onnx")
        from rpdask.models.onnx.inputs import INPUTS

        check_suffix(self.out, [".onnx"])
        check_choice("--inputs", self.inputs, INPUTS)

    def run(self) -> Facts:
        signature = rpdask.export(rpdask.load(self.model), self.out, inputs=self.inputs, overwrite=self.overwrite)
        return {**signature, "written": redacted(self.out)}
