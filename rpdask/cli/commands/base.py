"""What the command line and job files need to know of a command."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from inspect import Parameter
from itertools import combinations
from typing import TYPE_CHECKING, Any, Literal

from rpdask.cli.display import Facts, as_json, show_facts
from rpdask.cli.options import READ, WRITTEN, ClusterOptions, DataPath, ReadOptions, flat_fields, flat_values, has_role
from rpdask.errors import InputError, not_found

if TYPE_CHECKING:
    from rpdask.datasets.dataset import Dataset

OutputKind = Literal["file", "archive", "parts"]
"""One file; a store's or a model's folder; or a folder of Parquet parts."""


class Command:
    """Its methods are called in this order: `check`, `check_files`, `run`, `show` and `check_results`."""

    overwrite = False
    json = False
    takes_cluster = True
    cluster_flags: Mapping[str, Any] = {}
    example: str
    """For ``--help``. In the order of `COMMANDS` the examples follow on from each other."""

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        """Return the arguments and flags that it has on the command line."""
        return flat_fields(cls) | (flat_fields(ClusterOptions) if cls.takes_cluster else {})

    def paths(self, role: str) -> list[str]:
        """Return the paths that are `READ`, or those that are `WRITTEN`."""
        values = flat_values(self)
        paths: list[str] = []
        for name, parameter in flat_fields(type(self)).items():
            if has_role(parameter, role) and values[name]:
                paths += values[name] if isinstance(values[name], list) else [values[name]]
        return paths

    def output_kind(self, output: str) -> OutputKind:
        return "file"

    def check(self) -> None:
        """Refuse bad settings, and prepare what `run` needs from them, without looking at any file."""

    def check_files(self) -> None:
        from rpdask.store.paths import matches

        for path in self.paths(READ):
            if not matches(path):
                raise not_found(path)
        self.check_outputs(self.overwrite)

    def check_outputs(self, overwrite: bool) -> None:
        from rpdask.store.staging import check_output, check_parts, overlap

        for first, second in combinations(self.paths(WRITTEN), 2):
            if overlap(first, second):
                raise InputError(f"The output {second} is, holds or lies inside the output {first}. Choose another.")
        for output in self.paths(WRITTEN):
            kind = self.output_kind(output)
            if kind == "parts":
                check_parts(output, overwrite, self.paths(READ))
            else:
                check_output(output, overwrite, self.paths(READ), folder=kind == "archive")

    def run(self) -> Facts:
        raise NotImplementedError

    def show(self, facts: Facts) -> None:
        if self.json:
            print(as_json(facts))
        else:
            self.show_text(facts)

    def show_text(self, facts: Facts) -> None:
        show_facts(facts)

    def check_results(self, facts: Facts) -> None:
        """Raise `UnmetRequirement` if the results are not good enough."""


@dataclass(kw_only=True)
class DataCommand(Command):
    """A command that reads DATA."""

    data: DataPath
    reading: ReadOptions = field(default_factory=ReadOptions)
    many_passes = True
    predicts = False
    named_ids = "doubtful"

    @contextmanager
    def open_data(
        self, model: Any = None, *, labelled: bool = False, with_provenance: bool = False, choose_terms: Any = None
    ) -> Iterator["Dataset"]:
        """Open DATA. With a fitted ``model``, files are read as its training files were."""
        from rpdask.datasets.selection import choices
        from rpdask.encoding.schema import NO_SCHEMA, trained_columns
        from rpdask.ingestion.sources import as_dataset
        from rpdask.readers.options import Options, Purpose

        given = {name: value for name, value in asdict(self.reading).items() if value is not None}
        filters = choices(given.pop("where", None), given.pop("last", None))
        trained = NO_SCHEMA if model is None else trained_columns(model)[0]
        purpose = Purpose.PREDICTING if self.predicts else Purpose.LEARNING
        options = Options(**given, trained=trained, purpose=purpose, named_ids=self.named_ids)
        with as_dataset(self.data, options, filters, self.many_passes, with_provenance, choose_terms) as dataset:
            if labelled and not dataset.classes:
                remedy = "Give --label COLUMN or --label-file FILE when it is read."
                raise InputError(f"{self.data} has no labels. {remedy}")
            yield dataset
