"""`export`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Argument

import rpdask
from rpdask.cli.commands.base import Command
from rpdask.cli.display import Facts
from rpdask.cli.fields import WRITTEN
from rpdask.cli.options import Json, Model, Overwrite, option
from rpdask.errors import check_choice, check_suffix, extra
from rpdask.presenting import redacted


@dataclass(kw_only=True)
class Export(Command):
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
        from rpdask.models.onnx.inputs import INPUTS

        check_suffix(self.out, [".onnx"])
        check_choice("--inputs", self.inputs, INPUTS)

    def writes(self, output: str) -> Literal["file"]:
        return "file"

    def run(self) -> Facts:
        ends = rpdask.export(rpdask.load(self.model), self.out, inputs=self.inputs, overwrite=self.overwrite)
        return {**ends, "written": redacted(self.out)}
