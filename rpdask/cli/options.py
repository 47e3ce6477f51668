"""Options that several commands share, as groups."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from rpdask.engine.dataset import Dataset

PROJECTION_HELP = "sparse (the default), gaussian, achlioptas, rademacher, orthogonal, fjlt or srht."
SCALE_HELP = "Scale first: standard, maxabs, l2, tfidf or lognorm."
Data = Annotated[Path, Argument(metavar="DATA", help="A store, or a file, folder or pattern that ingest reads.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model's folder.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Missing = Annotated[str, Option("--missing-features", help="For training columns that DATA lacks: error or zero.")]
Seed = Annotated[int, Option(help="The seed of every random choice.")]


def option(text: str, panel: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)


@dataclass
class ClusterOptions:
    workers: Annotated[int | None, option("Start this many worker processes. By default, use threads.", "Cluster")] = (
        None
    )
    scheduler: Annotated[str | None, option("The address of a running Dask scheduler.", "Cluster")] = None
    scheduler_file: Annotated[Path | None, option("A running scheduler's file.", "Cluster")] = None
    memory_limit: Annotated[str | None, option("For each worker, or for all threads: 4GB.", "Cluster")] = None
    scratch: Annotated[Path | None, option("A folder for temporary copies, seen by all workers.", "Cluster")] = None

    @contextmanager
    def running(self) -> Iterator[None]:
        from rpdask.engine.cluster import cluster

        with cluster(**asdict(self)):
            yield


@dataclass
class ReadOptions:
    label: Annotated[str | None, option("The label column: its name, or its position (-1 is the last).", "Reading")] = (
        None
    )
    label_file: Annotated[Path | None, option("Labels for a file without any: .npy, or one a line.", "Reading")] = None
    id: Annotated[str | None, option("The column that predictions carry.", "Reading")] = None
    keep: Annotated[list[str] | None, option("A column to store beside the rows. May be repeated.", "Reading")] = None
    drop: Annotated[list[str] | None, option("A column to leave out. May be repeated.", "Reading")] = None
    categorical: Annotated[
        list[str] | None, option("A number column to treat as text. May be repeated.", "Reading")
    ] = None
    layer: Annotated[str | None, option("Of AnnData: raw, or a layer's name.", "Reading")] = None
    transpose: Annotated[bool, option("The file's columns are the rows.", "Reading", "--transpose")] = False

    def files(self) -> list[Path]:
        return [self.label_file] if self.label_file else []


@contextmanager
def opened(data: Path, reading: ReadOptions, cluster: ClusterOptions, model: Any = None) -> Iterator["Dataset"]:
    """A second file for ``model`` is read as its training file was."""
    from rpdask.data.readers import expand
    from rpdask.data.table import Options
    from rpdask.engine.dataset import estimators_of
    from rpdask.engine.ingestion import as_dataset

    expand([data])  # fail before any worker starts
    options = Options(**{name: value for name, value in asdict(reading).items() if value is not None})
    trained = {} if model is None else estimators_of(model)[0]._schema
    with cluster.running(), as_dataset(data, options, trained) as dataset:
        yield dataset


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of a dataclass parameter as an option of its own."""
    parameters = signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}

    @wraps(command)
    def flattened(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in signature(group).parameters})
        command(**values)

    flat = [
        member.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for member in (signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]
    flattened.__signature__ = signature(command).replace(parameters=flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return flattened
