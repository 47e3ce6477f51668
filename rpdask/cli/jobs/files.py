"""Reading a job file, and checking all of it."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path
from typing import Any, get_args

from rpdask.cli.commands import COMMANDS, Command
from rpdask.cli.fields import READ, WRITTEN, build, has_role, parameters
from rpdask.cli.jobs.variables import Filled, unfilled, with_variables
from rpdask.cli.options import ClusterOptions, ReadOptions
from rpdask.errors import InputError, check_count, check_keys
from rpdask.runtime.cluster import Cluster
from rpdask.store.locations import locate

STEPS = ("ingest", "project", "fit", "evaluate", "predict", "export", "neighbours", "cluster")
_READING_AS_TRAINED = ("evaluate", "predict", "export")  # a model remembers how its data was read
_MAX_BYTES = 2**20  # thousands of steps; more is a data file given by mistake


@dataclass
class Step:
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
    steps: list[Step]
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


def _step(number: int, table: dict[str, Any], seed: int, data: dict[str, Any], folder: Path) -> Step:
    if "command" not in table:
        raise InputError(f"Step {number} needs a command: one of {', '.join(STEPS)}.")
    check_keys(f"Step {number}: rpdask", [name := str(table["command"])], STEPS)
    with blaming(f"step {number} ({name})"):
        values = _values(name, _table({name: table}, name), COMMANDS[name], folder, "command")
        command = build(COMMANDS[name], {"seed": seed} | values)
        command.check()
    trains = name not in _READING_AS_TRAINED
    return Step(number, name, command, {key: value for key, value in data.items() if trains and key not in values})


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
