"""What the command line and job files need to know of a command."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any, Literal

from rpdask.cli.display import Facts, show
from rpdask.cli.options import READ, WRITTEN, Data, ReadOptions, paths
from rpdask.errors import InputError, not_found

if TYPE_CHECKING:
    from rpdask.datasets.dataset import Dataset


class Command:
    overwrite = json = False
    cluster_flags: Mapping[str, Any] = {}
    computes = True
    """Whether it takes the options of a cluster."""
    example: str
    """For ``--help``. In the order of `COMMANDS` they follow on from each other."""

    def check(self) -> None:
        """Refuse bad settings, without looking at any file."""

    def check_files(self) -> None:
        from rpdask.store.paths import matches

        if missing := [path for path in paths(self, READ) if not matches(path)]:
            raise not_found(missing[0])
        self.check_outputs(self.overwrite)

    def writes(self, output: str) -> Literal["file", "archive", "parts"]:
        return "archive"

    def check_outputs(self, overwrite: bool) -> None:
        from rpdask.store.staging import check_output, check_parts, overlap

        for first, second in combinations(paths(self, WRITTEN), 2):
            if overlap(first, second):
                raise InputError(f"The output {second} is, holds or lies inside the output {first}. Choose another.")
        for output in paths(self, WRITTEN):
            if (kind := self.writes(output)) == "parts":
                check_parts(output, overwrite, paths(self, READ))
            else:
                check_output(output, overwrite, paths(self, READ), folder=kind == "archive")

    def run(self) -> Facts:
        raise NotImplementedError

    def show(self, facts: Facts) -> None:
        show(facts, self.json)

    def judge(self, facts: Facts) -> None:
        """After the results are shown: raise if they are not good enough."""


@dataclass(kw_only=True)
class ReadsData(Command):
    data: Data
    reading: ReadOptions = field(default_factory=ReadOptions)
    many_passes = True
    predicts = False

    @contextmanager
    def opened(
        self, model: Any = None, *, labelled: bool = False, with_provenance: bool = False
    ) -> Iterator["Dataset"]:
        """A second file for ``model`` is read as its training file was."""
        from rpdask.datasets.selection import choices
        from rpdask.encoding.schema import trained_columns
        from rpdask.ingestion.sources import as_dataset
        from rpdask.readers.options import Options

        given = {name: value for name, value in asdict(self.reading).items() if value is not None}
        chosen = choices(given.pop("where", None), given.pop("last", None))
        trained = {} if model is None else trained_columns(model)[0]
        trained = trained and trained | {"predicting": self.predicts}
        with as_dataset(self.data, Options(**given), trained, chosen, self.many_passes, with_provenance) as dataset:
            if labelled and not dataset.classes:
                raise InputError(
                    f"{self.data} has no labels. Give --label COLUMN or --label-file FILE when it is read."
                )
            yield dataset
