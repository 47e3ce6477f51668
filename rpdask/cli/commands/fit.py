"""`fit`."""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Annotated

from typer import Argument

import rpdask
from rpdask.cli.commands.base import ReadsData
from rpdask.cli.display import Facts
from rpdask.cli.fields import READ, WRITTEN, flat_values, paths
from rpdask.cli.models import KernelOptions, ModelOptions, describe
from rpdask.cli.options import Json, Overwrite


@dataclass(kw_only=True)
class Fit(ReadsData):
    """Train a classifier and save it. Run again after a kill, it resumes."""

    model: Annotated[str, Argument(metavar="MODEL", help="The folder to write."), WRITTEN]
    json: Json = False
    overwrite: Overwrite = False
    model_options: ModelOptions = field(default_factory=ModelOptions)
    kernel_options: KernelOptions = field(default_factory=KernelOptions)

    def check(self) -> None:
        self.estimator = self.model_options.build(self.kernel_options)

    def run(self) -> Facts:
        from rpdask.engine.checkpoints import checkpointing

        with self.opened(labelled=True) as dataset, checkpointing(self.model, self.identity()):
            started = perf_counter()
            self.estimator.fit(dataset)
            seconds = perf_counter() - started
            rpdask.save(self.estimator, self.model, overwrite=self.overwrite)
        return {**describe(self.estimator), "n_rows": sum(dataset.classes.values()), "seconds": seconds}

    def identity(self) -> object:
        from rpdask.data.archive import stamp

        return list(map(stamp, paths(self, READ))), flat_values(self) | {"overwrite": None, "json": None}
