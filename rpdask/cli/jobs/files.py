"""Reading a job file, and checking all of it."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from inspect import Parameter
from pathlib import Path
from typing import Any, get_args

from rpdask.cli.commands import COMMANDS, Command
from rpdask.cli.options import READ, WRITTEN, ClusterOptions, ReadOptions, build, flat_values, has_role, parameters
from rpdask.datasets.dataset import rows_of
from rpdask.datasets.stores import open_dataset, was_read_with
from rpdask.errors import InputError, check_count, check_keys
from rpdask.presenting import redacted
from rpdask.runtime.cluster import Cluster
from rpdask.store.ownership import is_ours
from rpdask.store.paths import locate

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_USE = re.compile(rf"\$(\$?)\{{({_NAME})\}}")
_PROBE = "a-value-in-its-place"  # if a URL is redacted without it, the variable holds a password or a signature


class Filled(str):
    """Text that holds a variable's value. It may stand for a number, which TOML cannot leave open."""


def _given(settings: list[str]) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in settings]
    for setting, (name, sign, _) in zip(settings, pairs, strict=True):
        if not (sign and re.fullmatch(_NAME, name)):
            raise InputError(
                f"--set takes NAME=VALUE, with a name of letters, digits and underscores; got {setting!r}."
            )
    return {name: value for name, _, value in pairs}


def _defaults(table: Any) -> dict[str, str]:
    if not isinstance(table, dict) or any(isinstance(value, dict | list) for value in table.values()):
        raise InputError("variables must be a table of names with one value each, under the heading [variables].")
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in table.items()}


def with_variables(content: dict[str, Any], settings: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the content with the variables put in, and their values as a record may show them."""
    given, used = _given(settings), set[str]()
    values = _defaults(content.get("variables", {})) | given
    secret = set[str]()

    def value_of(use: re.Match[str]) -> str:
        if use[1]:
            return use[0][1:]
        used.add(use[2])
        if not values.get(use[2]):
            raise InputError(f"{use[0]} has no value. Give one with --set {use[2]}=VALUE.")
        before, after = (
            _USE.sub(lambda other: values.get(other[2], ""), text) for text in use.string.partition(use[0])[::2]
        )
        if _PROBE not in redacted(before + _PROBE + after) and "://" in before:
            secret.add(use[2])
        return values[use[2]]

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(own) for key, own in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return Filled(_USE.sub(value_of, value)) if isinstance(value, str) and _USE.search(value) else value

    content = filled({key: own for key, own in content.items() if key != "variables"})
    if unused := sorted(given.keys() - used):
        raise InputError(f"--set gives {unused[0]}, but the file has no ${{{unused[0]}}}.")
    return content, {name: "***" if name in secret else value for name, value in values.items()}


def unfilled(value: Any, kind: Any) -> Any:
    """As that ``kind`` if it spells one, and else as plain text."""
    if not isinstance(value, Filled):
        return value
    with suppress(KeyError, ValueError):
        return {"true": True, "false": False}[value.lower()] if kind is bool else {int: int, float: float}[kind](value)
    return str(value)


STEPS = ("ingest", "project", "fit", "evaluate", "predict", "export", "neighbours", "cluster")
_READING_AS_TRAINED = ("evaluate", "predict", "export")  # a model remembers how its data was read
_MAX_BYTES = 2**20  # thousands of steps; more is a data file given by mistake


@dataclass
class JobStep:
    number: int
    name: str
    command: Command
    defaults: dict[str, Any]
    """The keys of ``[data]`` that the step does not set itself."""

    def __str__(self) -> str:
        return f"step {self.number} ({self.name})"


@dataclass
class Job:
    seed: int
    cluster: Cluster
    steps: list[JobStep]
    records: str
    variables: dict[str, str]


@contextmanager
def blaming(where: object) -> Iterator[None]:
    try:
        yield
    except (InputError, FileExistsError) as error:
        raise InputError(f"{where}: {error}") from error


def read_job(path: Path, settings: list[str]) -> Job:
    with blaming(path):
        if path.stat().st_size > _MAX_BYTES:
            raise InputError("It is too large to be a job file.")
        try:
            content = tomllib.loads(path.read_text("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise InputError(f"It is not TOML in UTF-8: {error}.") from None
        check_keys("A job", content, ["seed", "records", "data", "cluster", "step", "variables"])
        content, variables = with_variables(content, settings)
        seed, folder = check_count("seed", unfilled(content.get("seed", 0), int), least=0), path.parent
        data = _values("[data]", _table(content, "data"), ReadOptions, folder)
        cluster = _table(content, "cluster")
        slurm = (
            {key: unfilled(own, str) for key, own in _table(cluster, "slurm").items()} if "slurm" in cluster else None
        )
        cluster = _values("[cluster]", cluster, ClusterOptions, folder, "slurm")
        tables = content.get("step")
        if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
            raise InputError("It has no steps. Begin each with [[step]].")
        steps = [_step(number, table, seed, data, folder) for number, table in enumerate(tables, 1)]
        if data and all(step.name in _READING_AS_TRAINED for step in steps):
            raise InputError("[data] applies to no step: a model reads data as it was trained. Put the keys in a step.")
        records = _path(_converted("records", content.get("records", f"{path.stem}.runs"), str), folder)
        return Job(seed, Cluster(**cluster, slurm=slurm, folder=os.path.abspath(folder)), steps, records, variables)


def _table(parent: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(table := parent.get(name, {}), dict):
        raise InputError(f"{name} must be a table, under a heading in brackets.")
    return {key.replace("-", "_"): value for key, value in table.items()}


def _step(number: int, table: dict[str, Any], seed: int, data: dict[str, Any], folder: Path) -> JobStep:
    if "command" not in table:
        raise InputError(f"Step {number} needs a command: one of {', '.join(STEPS)}.")
    check_keys(f"Step {number}: rpdask", [name := str(table["command"])], STEPS)
    with blaming(f"step {number} ({name})"):
        values = _values(name, _table({name: table}, name), COMMANDS[name], folder, "command")
        command = build(COMMANDS[name], {"seed": seed} | values)
        command.check()
    trains = name not in _READING_AS_TRAINED
    return JobStep(number, name, command, {key: value for key, value in data.items() if trains and key not in values})


def _values(where: str, table: dict[str, Any], kind: type, folder: Path, *others: str) -> dict[str, Any]:
    known = parameters(kind)
    check_keys(where, table, [*known, *others])
    if missing := [name for name, own in known.items() if own.default is Parameter.empty and name not in table]:
        raise InputError(f"{missing[0]} is missing.")
    values = {key: _converted(key, table[key], get_args(known[key].annotation)[0]) for key in table if key in known}
    return {
        key: _path(value, folder, key == "out") if has_role(known[key], READ, WRITTEN) else value
        for key, value in values.items()
    }


def _converted(key: str, value: Any, annotation: Any) -> Any:
    """Where a flag takes text, such as a size or a comma list, TOML may give a number or a list of numbers."""
    kind = get_args(annotation)[0] if type(None) in get_args(annotation) else annotation
    value = unfilled(value, kind)
    items = value if isinstance(value, list) else [value]
    if kind == list[str] and items:
        return [_converted(key, item, str) for item in items]
    if kind is str and items and all(type(item) in (int, float, Filled) for item in items):
        return ",".join(map(str, items))
    if (type(value) is kind and value != "") or (kind is float and type(value) is int):
        return kind(value)
    wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}.get(
        kind, "a list"
    )
    raise InputError(f"{key} must be {wanted}; got {value!r}.")


def _path(value: Any, folder: Path, is_table: bool = False) -> Any:
    """Paths count from the job file's folder."""
    if isinstance(value, list):
        return [_path(item, folder) for item in value]
    place = locate(value)
    path = os.path.abspath(folder / os.path.expanduser(place)) if isinstance(place, Path) else place.url
    return path + "/" * value.lower().endswith("/" if is_table else ".parquet/")  # which asks for a folder of parts


_CHOOSING_ROWS = "where", "last"


def sources_of(step: JobStep) -> list[str]:
    values = flat_values(step.command)
    return values.get("sources") or ([values["data"]] if "data" in values else [])


def apply_shared_options(step: JobStep, written: Collection[str]) -> None:
    """``written`` are the outputs of the earlier steps, to whose sources the options have been applied."""
    options = step.defaults
    if not options or any(source in written for source in sources_of(step)):
        return
    for store in filter(is_ours, sources_of(step)):
        rows = rows_of(open_dataset(store))
        for key, value in step.defaults.items():
            if key not in _CHOOSING_ROWS and not was_read_with(rows, key, value):
                raise InputError(
                    f"{store} is a store, and [data]'s {key} = {value!r} cannot change how it was read. Move that key "
                    "to the steps that read files, or ingest the store with it."
                )
        options = {key: value for key, value in options.items() if key in _CHOOSING_ROWS}
    step.command.reading = replace(step.command.reading, **options)  # type: ignore[attr-defined]
