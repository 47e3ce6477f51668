"""The options that commands share, and their flags in messages, which name Python's arguments as `name`.

A command is a dataclass, whose fields are its flags. A field may itself be a dataclass: a group of flags, such as
`ReadOptions`. The command line and job files see no groups, only the flat list of all their fields.
"""

import csv
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Argument, Option
from typer.models import OptionInfo

from rpdask.errors import InputError, check_seconds

# Among a field's annotations, these mark a path that the command reads or writes.
READ = "read"
WRITTEN = "written"

PROJECTION_HELP = "sparse (the default), gaussian, achlioptas, rademacher, orthogonal, fjlt, srht or pca."
_SCALE_HELP = "auto, none, standard, maxabs, l2, tfidf, lognorm or log; or several in turn, with commas."
_FEATURE_KIND_HELP = "auto, fourier, fastfood, sparse, nystrom, tensorsketch, exact."
_COMMA_LISTS = {"k": int, "crosses": int, "cells": int, "gamma": float, "C": float, "shrinkage": float}
_DEFAULT_IF_EMPTY = (
    "method",
    "scale",
    "crosses",
    "kernel",
    "projection",
    "feature_kind",
)  # as a script's unset variable gives

Choices = dict[str, Any]
"""The values of the model's flags that were given, by the name of their field. A comma list is a list."""

# Where the command's way to ask for something is not just the argument's name.
_PHRASES = {
    "`by` and `last`": "--holdout-by and --holdout-last",
    "`class_weight='balanced'`": "--balanced",
    "Dask's `temporary-directory`": "--scratch",
    "`LogisticRegression`": "--method logistic",
    "`missing='zero'` of predict_table or Dataset.align": "--missing-features zero",
    "`n_components`": "--k",
    "`n_cells`": "--cells",
    "`column_importance`": "--report",
    "`RandomFeatures`": "--random-features",
    "`Scaler('standard')`": "--scale standard",
    "Save a transformer": "Use project --save",
}
_PHRASE = "|".join(map(re.escape, _PHRASES))
_ARGUMENT = r"`(?:rpdask\.)?(?P<name>[\w-]+)(?:='?(?P<value>[^`']*)'?)?`"
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""  # a user's text, which stays as it is
_PATTERN = re.compile(f"{_QUOTED}|{_PHRASE}|{_ARGUMENT}")


def option(text: str, panel: str, *names: str, metavar: str | None = None) -> OptionInfo:
    """Declare a flag, which ``--help`` shows under the heading ``panel``."""
    return Option(*names, help=text, rich_help_panel=panel, metavar=metavar)


def switch(text: str, panel: str, name: str) -> OptionInfo:
    """Declare a flag that takes no value."""
    return option(text, panel, name, metavar="")


DataPath = Annotated[
    str, Argument(metavar="DATA", help="A store, or a file, folder or pattern that ingest reads."), READ
]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model's folder."), READ]
TablePath = Annotated[
    str, Argument(metavar="OUT", help="A .csv or .parquet file, or a folder for Parquet parts."), WRITTEN
]
Overwrite = Annotated[bool, switch("Replace the output if it exists.", "Output", "--overwrite")]
Json = Annotated[bool, switch("Print JSON.", "Output", "--json")]
Missing = Annotated[str, option("For training columns that DATA lacks: error or zero.", "Reading")]
Seed = Annotated[int, option("The seed of every random choice.", "Model")]
Scale = Annotated[str | None, option(_SCALE_HELP, "Model")]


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
    char_ngrams: Annotated[int | None, option("And runs of up to this many characters in a word.", "Reading")] = None
    hash_bits: Annotated[int | None, option("Hash text to 2^this features; by default 18 or 20.", "Reading")] = None
    layer: Annotated[str | None, option("Of AnnData: raw, a layer's name, or obsm/NAME.", "Reading")] = None
    var_names: Annotated[str | None, option("The column of var that names the genes.", "Reading")] = None
    transpose: Annotated[bool, switch("The file's columns are the rows.", "Reading", "--transpose")] = False
    separator: Annotated[str | None, option("Between CSV cells: a character, tab or space.", "Reading")] = None
    header: Annotated[bool | None, switch("Whether CSV has a line of names.", "Reading", "--header/--no-header")] = None
    encoding: Annotated[str | None, option("Of CSV or JSONL, such as cp1251.", "Reading")] = None
    where: Annotated[list[str] | None, option('Only rows with "COLUMN>=VALUE". Repeatable.', "Reading")] = None
    last: Annotated[str | None, option("Only rows with a column's N greatest values: day:7.", "Reading")] = None


@dataclass
class KernelOptions:
    kernel: Annotated[str | None, option("rbf, laplacian, poly, precomputed; matern for features.", "Kernel")] = None
    gamma: Annotated[str | None, option("A number, scale or auto. fit searches for one by default.", "Kernel")] = None
    degree: Annotated[int | None, option("Of poly; by default 3.", "Kernel")] = None
    coef0: Annotated[float | None, option("Of poly; by default 0.", "Kernel")] = None
    nu: Annotated[float | None, option("Of matern; by default 1.5.", "Kernel")] = None
    random_features: Annotated[int | None, option("Approximate the kernel with this many features.", "Kernel")] = None
    feature_kind: Annotated[str | None, option(_FEATURE_KIND_HELP, "Kernel")] = None


@dataclass
class ModelOptions:
    method: Annotated[str | None, option("auto (the default), svm, logistic, fld or kfld.", "Model")] = None
    k: Annotated[str | None, option("Project to this width. By default none, but 1024 for an FLD.", "Model")] = None
    projection: Annotated[str | None, option(PROJECTION_HELP, "Model")] = None
    n_projections: Annotated[int | None, option("Average the FLDs of this many projections.", "Model")] = None
    refine: Annotated[int | None, option("At most this many more passes on the uncompressed rows.", "Model")] = None
    scale: Scale = None
    cells: Annotated[str | None, option("Solve a kernel SVM in each of so many cells: N or auto.", "Kernel")] = None
    crosses: Annotated[str | None, option("Bin the columns, and cross them so often: N or auto.", "Model")] = None
    cross: Annotated[list[str] | None, option("Columns to cross in any case: A,B. Repeatable.", "Model")] = None
    C: Annotated[str | None, option("The loss's weight; by default chosen. inf: a hard margin.", "Model", "--C")] = None
    l1_ratio: Annotated[float | None, option("The share of an L1 penalty, which zeroes weights.", "Model")] = None
    tol: Annotated[float | None, option("The relative duality gap to reach; 1e-4, or chosen by auto.", "Model")] = None
    max_time: Annotated[str | None, option("End the fit within this time: 90s, 10m, 2h.", "Model")] = None
    shrinkage: Annotated[str | None, option("The FLD's, from 0 to 1. By default it is estimated.", "Model")] = None
    balanced: Annotated[bool, switch("Give all classes the same weight.", "Model", "--balanced")] = False
    probability: Annotated[
        bool, switch("Calibrate the SVM, so that it gives probabilities.", "Model", "--probability")
    ] = False
    seed: Seed = 0


def flat_fields(kind: Any) -> dict[str, Parameter]:
    """Return the fields of a command's class or of a group, with those of its groups in their stead."""
    flat = {}
    for name, parameter in signature(kind).parameters.items():
        flat.update(flat_fields(parameter.annotation) if is_dataclass(parameter.annotation) else {name: parameter})
    return flat


def flat_values(command: Any) -> dict[str, Any]:
    """Return the values of a command's `flat_fields`."""
    flat = {}
    for field in fields(command):
        value = getattr(command, field.name)
        flat.update(flat_values(value) if is_dataclass(value) else {field.name: value})
    return flat


def unflatten(kind: Any, values: dict[str, Any]) -> Any:
    """Return a command or a group with these values. Those for which it has no field are ignored."""
    flags = {field.name: values[field.name] for field in fields(kind) if field.name in values}
    groups = {field.name: unflatten(field.type, values) for field in fields(kind) if is_dataclass(field.type)}
    return kind(**flags | groups)


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values of the flags that were not left out. Only ``--no-header`` gives False."""
    return {
        name: value for name, value in values.items() if value is not None and (value is not False or name == "header")
    }


def has_role(parameter: Parameter, *roles: str) -> bool:
    return any(annotation in roles for annotation in parameter.annotation.__metadata__)


def parse_choices(flags: dict[str, Any]) -> Choices:
    """Return the flags that were given, with text turned into numbers."""
    choices = {name: value for name, value in given(flags).items() if value != "" or name not in _DEFAULT_IF_EMPTY}
    for name in choices.keys() & _COMMA_LISTS.keys():
        values = [_parse_number(name, text) for text in dict.fromkeys(str(choices[name]).split(","))]
        choices[name] = values if len(values) > 1 else values[0]
    if "cross" in choices:
        choices["cross"] = tuple(tuple(map(str.strip, next(csv.reader([names]), ()))) for names in choices["cross"])
    if "max_time" in choices:
        choices["max_time"] = check_seconds("--max-time", choices["max_time"])
    return choices


def _parse_number(name: str, text: str) -> float | str:
    with suppress(ValueError):
        return _COMMA_LISTS[name](text)
    word = text.strip().lower()
    if word == "auto" or (name == "gamma" and word == "scale"):
        return word  # for the estimator to check
    numbers = "whole numbers" if _COMMA_LISTS[name] is int else "numbers"
    raise InputError(f"--{name} takes {numbers}, with commas between them; got {text!r}.")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(choices: Choices) -> str:
    """Return the words of a command line that give these choices."""
    words = []
    for name, value in choices.items():
        if name == "cross":
            quoted = ([f'"{column}"' if "," in column else column for column in names] for names in value)
            words += [word for names in quoted for word in ("--cross", ",".join(names))]
        else:
            words += [flag_of(name)] if value is True else [flag_of(name), str(value).removesuffix(".0")]
    return shlex.join(words)


def with_flags(message: str) -> str:
    """Return the message with flags in place of arguments. Anything else in backticks is left as it is."""
    return _PATTERN.sub(_translate, message)


def _translate(match: re.Match[str]) -> str:
    if not match["name"]:
        return _PHRASES.get(match[0], match[0])
    flag = flag_of(match["name"])
    if flag not in _all_flags():
        return match[0]
    return flag if match["value"] in (None, "True") else f"{flag} {match['value']}"


@cache
def _all_flags() -> set[str]:
    from rpdask.cli.commands import COMMANDS  # which import this module

    return {flag_of(name) for command in COMMANDS.values() for name in command.parameters()}
