"""`ingest`, `project` and `info`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rpdask
from rpdask.cli.commands.base import Command, ReadsData
from rpdask.cli.display import Facts, show
from rpdask.cli.fields import READ
from rpdask.cli.models import KernelOptions, parsed
from rpdask.cli.options import PROJECTION_HELP, Json, NewStore, Overwrite, ReadOptions, Seed
from rpdask.errors import InputError
from rpdask.presenting import MOST_ROWS, readable


@dataclass(kw_only=True)
class Ingest(Command):
    """Read files into a store, which later commands read much faster."""

    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Files, folders or patterns."), READ]
    store: NewStore
    append: Annotated[bool, Option("--append", help="Add the rows to the store.")] = False
    overwrite: Overwrite = False
    reading: ReadOptions = field(default_factory=ReadOptions)
    writes_folder = True

    def check(self) -> None:
        if self.append and self.overwrite:
            raise InputError("Ask either to append or to overwrite.")

    def check_outputs(self, overwrite: bool) -> None:
        if Path(self.store).is_file():
            raise InputError(f"{self.store} is a file, but the last path must be the store to write.")
        super().check_outputs(overwrite or self.append)

    def run(self) -> Facts:
        from rpdask.datasets.dataset import describe_dataset

        mode: Facts = {"append": self.append, "overwrite": self.overwrite and not self.append}
        return describe_dataset(rpdask.ingest(self.sources, self.store, **mode, **asdict(self.reading)))


@dataclass(kw_only=True)
class Project(ReadsData):
    """Write the rows' random projection or random features, with their labels, to a new store."""

    store: NewStore
    k: Annotated[int | None, Option(help="The width of the projection.")] = None
    projection: Annotated[str | None, Option(help=PROJECTION_HELP)] = None
    seed: Seed = 0
    overwrite: Overwrite = False
    kernel_options: KernelOptions = field(default_factory=KernelOptions)
    writes_folder = True

    def check(self) -> None:
        from rpdask.estimators.choosing import build_map

        flags = {"k": self.k, "projection": self.projection, "seed": self.seed} | vars(self.kernel_options)
        self.transformer = build_map(parsed(flags))

    def run(self) -> Facts:
        from rpdask.datasets.dataset import describe_dataset
        from rpdask.estimators.transformer import projected

        with self.opened() as dataset:
            store = rpdask.ingest(projected(self.transformer, dataset), self.store, overwrite=self.overwrite)
        return describe_dataset(store)


@dataclass(kw_only=True)
class Info(Command):
    """Describe a store or a model."""

    path: Annotated[str, Argument(metavar="STORE|MODEL"), READ]
    json: Json = False
    computes = False

    def run(self) -> Facts:
        from rpdask.datasets.dataset import describe_dataset
        from rpdask.store.archive import open_archive

        if open_archive(self.path).manifest["kind"] == "store":
            return describe_dataset(rpdask.open_dataset(self.path))
        from rpdask.estimators.inspection import describe

        return describe(rpdask.load(self.path), with_features=True)

    def show(self, facts: Facts) -> None:
        if self.json:
            return super().show(facts)
        super().show({name: value for name, value in facts.items() if name != "top_features"})
        if top := facts.get("top_features"):
            print("\nThe strongest features of each class:")
            show({readable(label): [name for name, _ in own] or "none" for label, own in list(top.items())[:MOST_ROWS]})
