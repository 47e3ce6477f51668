"""The commands that write and describe stores: `ingest`, `project` and `info`."""

import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Annotated

from typer import Argument

import rpdask
from rpdask.cli.commands.base import Command, DataCommand, OutputKind
from rpdask.cli.display import Facts, show_facts
from rpdask.cli.options import (
    PROJECTION_HELP,
    READ,
    WRITTEN,
    Json,
    KernelOptions,
    Overwrite,
    ReadOptions,
    Scale,
    Seed,
    flag_of,
    given,
    option,
    parse_choices,
    switch,
)
from rpdask.errors import InputError, check_choice, extra
from rpdask.presenting import MOST_ROWS, readable

Codec = Annotated[str, option("Of a new store: auto (where it makes reading faster), zstd or none.", "Output")]


@dataclass(kw_only=True)
class IngestCommand(Command):
    """Read files into a store, which later commands read much faster."""

    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Files, folders or patterns."), READ]
    store: Annotated[str, Argument(metavar="STORE", help="The folder to write."), WRITTEN]
    append: Annotated[bool, switch("Add the rows to the store.", "Output", "--append")] = False
    compression: Codec = "auto"
    overwrite: Overwrite = False
    reading: ReadOptions = field(default_factory=ReadOptions)
    example = "ingest train.csv train.zarr --label kind --id name"

    def output_kind(self, output: str) -> OutputKind:
        return "archive"

    def check(self) -> None:
        if self.append and self.overwrite:
            raise InputError("Ask either to append or to overwrite.")

    def check_outputs(self, overwrite: bool) -> None:
        if Path(self.store).is_file():
            raise InputError(f"{self.store} is a file, but the last path must be the store to write.")
        super().check_outputs(overwrite or self.append)

    def run(self) -> Facts:
        from rpdask.datasets.dataset import describe_dataset

        overwrite = self.overwrite and not self.append  # a job sets it for any output of its own
        writing: Facts = {"append": self.append, "overwrite": overwrite, "compression": self.compression}
        return describe_dataset(rpdask.ingest(self.sources, self.store, **asdict(self.reading) | writing))


@dataclass(kw_only=True)
class ProjectCommand(DataCommand):
    """Write the rows' random projection or random features, with their labels, to a new store or a file."""

    store: Annotated[
        str,
        Argument(metavar="STORE", help="The folder to write; or NAME.npy, NAME.parquet, or NAME.parquet/ for parts."),
        WRITTEN,
    ]
    k: Annotated[int | None, option("The width of the projection.", "Model")] = None
    projection: Annotated[str | None, option(PROJECTION_HELP, "Model")] = None
    scale: Scale = None
    seed: Seed = 0
    using: Annotated[str | None, option("Apply this saved projection.", "Model", metavar="MODEL"), READ] = None
    save: Annotated[str | None, option("Save the projection, for --using.", "Output", metavar="MODEL"), WRITTEN] = None
    compression: Codec = "auto"
    overwrite: Overwrite = False
    kernel_options: KernelOptions = field(default_factory=KernelOptions)
    many_passes = False
    example = "project train.zarr small.parquet --k 16 --scale standard"

    def check(self) -> None:
        from rpdask.cli.choices import build_transformer, with_scalers
        from rpdask.store.chunks import COMPRESSIONS

        check_choice("--compression", self.compression, COMPRESSIONS)
        flags = {"k": self.k, "projection": self.projection} | vars(self.kernel_options)
        if not self.using:
            self.transformer = with_scalers(self.scale, build_transformer(parse_choices(flags | {"seed": self.seed})))
        elif ignored := list(given(flags | {"seed": self.seed or None, "scale": self.scale, "save": self.save})):
            raise InputError(f"--using gives the whole projection, so {flag_of(ignored[0])} has no effect.")
        suffix = PurePath(self.store).suffix.lower()
        if suffix == ".parquet":
            extra("pyarrow", "tables")
        if suffix in (".csv", ".tsv", ".txt", ".npz", ".h5ad"):
            warnings.warn(f"{self.store} will be a store. For a file, name it .npy or .parquet.", stacklevel=2)

    def output_kind(self, output: str) -> OutputKind:
        suffix = PurePath(output).suffix.lower() if output == self.store else ""
        if output.endswith("/"):
            return "parts" if suffix == ".parquet" else "archive"
        return "file" if suffix in (".npy", ".parquet") else "archive"

    def run(self) -> Facts:
        from rpdask.datasets.dataset import Dataset, describe_dataset, without_labels
        from rpdask.datasets.export import write_features
        from rpdask.estimators.pipelines import projected

        saved = rpdask.load(self.using) if self.using else None
        with self.open_data(saved) as dataset:
            model = self.transformer.fit(without_labels(dataset)) if saved is None else saved
            rows = projected(model, dataset)
            result = Dataset(rows)
            kind = self.output_kind(self.store)
            if kind == "archive":
                result = rpdask.ingest(result, self.store, overwrite=self.overwrite, compression=self.compression)
            else:
                write_features(rows, self.store, self.overwrite, in_parts=kind == "parts")
        if self.save:
            rpdask.save(model, self.save, overwrite=self.overwrite)
        return describe_dataset(result)


@dataclass(kw_only=True)
class InfoCommand(Command):
    """Describe a store or a model."""

    path: Annotated[str, Argument(metavar="STORE|MODEL"), READ]
    json: Json = False
    takes_cluster = False
    example = "info train.zarr"

    def run(self) -> Facts:
        from rpdask.datasets.dataset import describe_dataset
        from rpdask.store.manifest import open_archive

        if open_archive(self.path).manifest["kind"] == "store":
            return describe_dataset(rpdask.open_dataset(self.path))
        from rpdask.estimators.inspection import describe

        return describe(rpdask.load(self.path), with_features=True)

    def show_text(self, facts: Facts) -> None:
        show_facts({name: value for name, value in facts.items() if name != "top_features"})
        if top := facts.get("top_features"):
            print("\nThe strongest features of each class:")
            shown = list(top.items())[:MOST_ROWS]
            show_facts({readable(label): [name for name, _ in features] or "none" for label, features in shown})
