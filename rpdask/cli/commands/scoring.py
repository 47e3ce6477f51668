"""`predict` and `evaluate`."""

from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Argument, Option

import rpdask
from rpdask.cli.commands.base import Command, ReadsData
from rpdask.cli.display import Facts
from rpdask.cli.fields import WRITTEN
from rpdask.cli.options import Json, Missing, Model, Overwrite
from rpdask.errors import check_choice, check_suffix, extra


@dataclass(kw_only=True)
class _ReadsModel(Command):
    model: Model
    missing_features: Missing = "error"

    def check(self) -> None:
        check_choice("--missing-features", self.missing_features, ["error", "zero"])


@dataclass(kw_only=True)
class Predict(ReadsData, _ReadsModel):
    """Write each row's predicted class, in the input's order."""

    out: Annotated[str, Argument(metavar="OUT", help="A .csv or .parquet file."), WRITTEN]
    probability: Annotated[bool, Option("--probability", help="Add each class's probability.")] = False
    scores: Annotated[bool, Option("--scores", help="Add each class's score.")] = False
    overwrite: Overwrite = False

    def check(self) -> None:
        super().check()
        if check_suffix(self.out, [".csv", ".parquet"]) == ".parquet":
            extra("pyarrow", "tables")

    def run(self) -> Facts:
        from rpdask.cli.tables import WRITERS, prediction_columns
        from rpdask.data.atomic import new_file

        model = rpdask.load(self.model)
        with self.opened(model) as dataset, new_file(self.out, self.overwrite) as draft:
            rows = dataset.align(model, self.missing_features)
            WRITERS[draft.suffix.lower()](draft, prediction_columns(model, rows, self.probability, self.scores))
        return {"n_rows": len(dataset), "written": self.out}


@dataclass(kw_only=True)
class Evaluate(ReadsData, _ReadsModel):
    """Score a model on labelled data."""

    json: Json = False

    def run(self) -> Facts:
        model = rpdask.load(self.model)
        with self.opened(model, labelled=True) as dataset:
            return asdict(rpdask.evaluate(model, dataset.align(model, self.missing_features)))
