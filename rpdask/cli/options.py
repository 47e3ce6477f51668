"""Options that several commands share."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from rpdask.cli.fields import READ, WRITTEN

PROJECTION_HELP = "sparse (the default), gaussian, achlioptas, rademacher, orthogonal, fjlt, srht or pca."
SCALE_HELP = "Scale first: standard, maxabs, l2, tfidf, lognorm or log; or several in turn, with commas."


def option(text: str, panel: str, *names: str, metavar: str | None = None) -> Any:
    """A flag, which ``--help`` shows under the heading ``panel``."""
    return Option(*names, help=text, rich_help_panel=panel, metavar=metavar)


def switch(text: str, panel: str, name: str) -> Any:
    """A flag that takes no value."""
    return option(text, panel, name, metavar="")


Data = Annotated[str, Argument(metavar="DATA", help="A store, or a file, folder or pattern that ingest reads."), READ]
Model = Annotated[str, Argument(metavar="MODEL", help="A model's folder."), READ]
NewStore = Annotated[str, Argument(metavar="STORE", help="The folder to write."), WRITTEN]
Table = Annotated[str, Argument(metavar="OUT", help="A .csv or .parquet file, or a folder for Parquet parts."), WRITTEN]
Overwrite = Annotated[bool, switch("Replace the output if it exists.", "Output", "--overwrite")]
Json = Annotated[bool, switch("Print JSON.", "Output", "--json")]
Missing = Annotated[str, option("For training columns that DATA lacks: error or zero.", "Reading")]
Seed = Annotated[int, option("The seed of every random choice.", "Model")]
Scale = Annotated[str | None, option(SCALE_HELP, "Model")]


@dataclass
class ClusterOptions:
    workers: Annotated[int | None, option("Start this many worker processes instead of threads.", "Cluster")] = None
    scheduler: Annotated[str | None, option("The address of a running Dask scheduler.", "Cluster")] = None
    scheduler_file: Annotated[str | None, option("A running scheduler's file.", "Cluster"), READ] = None
    memory_limit: Annotated[str | None, option("For each worker, or for all threads: 4GB.", "Cluster")] = None
    scratch: Annotated[str | None, option("A folder for temporary copies.", "Cluster"), WRITTEN] = None
    worker_timeout: Annotated[str | None, option("Give up after this long with no worker: 10m.", "Cluster")] = None


@dataclass
class ReadOptions:
    label: Annotated[str | None, option("The label column: its name, or its position (-1: last).", "Reading")] = None
    label_file: Annotated[str | None, option("Labels of their own: .npy, or one a line.", "Reading"), READ] = None
    multilabel: Annotated[bool, switch("A label is any number of tags: a,b.", "Reading", "--multilabel")] = False
    id: Annotated[str | None, option("The column that predictions carry, or none.", "Reading")] = None
    weight: Annotated[str | None, option("The column that says for how many rows each counts.", "Reading")] = None
    keep: Annotated[
        list[str] | None, option("A column to store, or write, beside the rows. Repeatable.", "Reading")
    ] = None
    drop: Annotated[list[str] | None, option("A column to leave out. Repeatable.", "Reading")] = None
    categorical: Annotated[list[str] | None, option("A number column to read as text. Repeatable.", "Reading")] = None
    text: Annotated[list[str] | None, option("A column to split into words. Repeatable.", "Reading")] = None
    ngrams: Annotated[int | None, option("Count runs of up to this many words too.", "Reading")] = None
    hash_bits: Annotated[int | None, option("Hash text to 2^this features; by default 18 or 20.", "Reading")] = None
    layer: Annotated[str | None, option("Of AnnData: raw, a layer's name, or obsm/NAME.", "Reading")] = None
    var_names: Annotated[str | None, option("The column of var that names the genes.", "Reading")] = None
    transpose: Annotated[bool, switch("The file's columns are the rows.", "Reading", "--transpose")] = False
    where: Annotated[list[str] | None, option('Only rows with "COLUMN>=VALUE". Repeatable.', "Reading")] = None
    last: Annotated[str | None, option("Only rows with a column's N greatest values: day:7.", "Reading")] = None
