"""Reading a job file, and checking all of it.

A job file is TOML. Each ``[[step]]`` names a command, whose fields are its other keys. ``[data]`` has reading options
that the steps share, ``[cluster]`` describes their cluster, and ``[variables]`` has defaults for ``${NAME}``. Variables
are put in after the file is parsed, so no value can change its structure. ``$${NAME}`` stands for the text ``${NAME}``.
"""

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
from rpdask.cli.options import READ, WRITTEN, ClusterOptions, ReadOptions, flat_fields, flat_values, has_role, unflatten
from rpdask.datasets.dataset import rows_of
from rpdask.datasets.stores import open_dataset, was_read_with
from rpdask.errors import InputError, check_count, check_keys
from rpdask.presenting import redacted
from rpdask.runtime.cluster import Cluster
from rpdask.store.ownership import is_ours
from rpdask.store.paths import locate

_MAX_BYTES = 2**20  # thousands of steps; more is a data file given by mistake
STEPS = ("ingest", "project", "fit", "evaluate", "predict", "export", "neighbours", "cluster")
_READING_AS_TRAINED = ("evaluate", "predict", "export")  # a model remembers how its data was read
_ROW_FILTERS = ("where", "last")  # the only reading options that apply to a store
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_VARIABLE = re.compile(rf"\$(?P<escape>\$?)\{{(?P<name>{_NAME})\}}")


@dataclass
class JobStep:
    number: int
    name: str
    command: Command
    shared_options: dict[str, Any]
    """The keys of ``[data]`` that the step does not set itself."""

    def __str__(self) -> str:
        return f"step {self.number} ({self.name})"

    @property
    def inputs(self) -> list[str]:
        return self.command.paths(READ)

    @property
    def outputs(self) -> list[str]:
        return self.command.paths(WRITTEN)

    @property
    def sources(self) -> list[str]:
        """The inputs that the reading options are for."""
        values = flat_values(self.command)
        return [values["data"]] if "data" in values else values.get("sources", [])

    @property
    def appends(self) -> bool:
        return getattr(self.command, "append", False)

    def apply_shared_options(self, written: Collection[str]) -> None:
        """Give the command the options of ``[data]``, unless it reads what an earlier step has ``written`` by them."""
        options = self.shared_options
        if not options or any(source in written for source in self.sources):
            return
        for store in filter(is_ours, self.sources):
            rows = rows_of(open_dataset(store))
            for key, value in self.shared_options.items():
                if key not in _ROW_FILTERS and not was_read_with(rows, key, value):
                    raise InputError(
                        f"{store} is a store, and [data]'s {key} = {value!r} cannot change how it was read. Move that "
                        "key to the steps that read files, or ingest the store with it."
                    )
            options = {key: value for key, value in options.items() if key in _ROW_FILTERS}
        self.command.reading = replace(self.command.reading, **options)  # type: ignore[attr-defined]


@dataclass
class JobFile:
    seed: int
    cluster: Cluster
    steps: list[JobStep]
    records: str
    """The folder for the records of its runs."""
    variables: dict[str, str]
    """Their values as a record may show them: without secrets."""


@contextmanager
def prefixing_errors(prefix: object) -> Iterator[None]:
    try:
        yield
    except (InputError, FileExistsError) as error:
        raise InputError(f"{prefix}: {error}") from error


def read_job(path: Path, settings: list[str]) -> JobFile:
    """Return the job, with each step's settings checked. ``settings`` are the NAME=VALUE of ``--set``."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError("It is too large to be a job file.")
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not TOML in UTF-8: {error}.") from None
    check_keys("A job", content, ["seed", "records", "data", "cluster", "step", "variables"])
    content, variables = _substitute_variables(content, settings)
    folder = path.parent
    seed = check_count("seed", _parse_substituted(content.get("seed", 0), int), least=0)
    data = _field_values("[data]", _table(content, "data"), ReadOptions, folder)
    cluster_table = _table(content, "cluster")
    slurm = None
    if "slurm" in cluster_table:
        slurm = {key: _parse_substituted(value, str) for key, value in _table(cluster_table, "slurm").items()}
    cluster_options = _field_values("[cluster]", cluster_table, ClusterOptions, folder, "slurm")
    tables = content.get("step")
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise InputError("It has no steps. Begin each with [[step]].")
    steps = [_read_step(number, table, seed, data, folder) for number, table in enumerate(tables, 1)]
    if data and all(step.name in _READING_AS_TRAINED for step in steps):
        raise InputError("[data] applies to no step: a model reads data as it was trained. Put the keys in a step.")
    records = _absolute(_convert("records", content.get("records", f"{path.stem}.runs"), str), folder)
    cluster = Cluster(**cluster_options, slurm=slurm, folder=os.path.abspath(folder))
    return JobFile(seed=seed, cluster=cluster, steps=steps, records=records, variables=variables)


def _table(parent: dict[str, Any], name: str) -> dict[str, Any]:
    table = parent.get(name, {})
    if not isinstance(table, dict):
        raise InputError(f"{name} must be a table, under a heading in brackets.")
    return {key.replace("-", "_"): value for key, value in table.items()}


def _read_step(number: int, table: dict[str, Any], seed: int, data: dict[str, Any], folder: Path) -> JobStep:
    if "command" not in table:
        raise InputError(f"Step {number} needs a command: one of {', '.join(STEPS)}.")
    name = str(table["command"])
    check_keys(f"Step {number}: rpdask", [name], STEPS)
    with prefixing_errors(f"step {number} ({name})"):
        values = _field_values(name, _table({name: table}, name), COMMANDS[name], folder, "command")
        command = unflatten(COMMANDS[name], {"seed": seed} | values)
        command.check()
    shared = {} if name in _READING_AS_TRAINED else {key: value for key, value in data.items() if key not in values}
    return JobStep(number, name, command, shared)


def _field_values(where: str, table: dict[str, Any], kind: type, folder: Path, *other_keys: str) -> dict[str, Any]:
    """Return a table's values for the fields of ``kind``, with their types checked and their paths absolute."""
    known = flat_fields(kind)
    check_keys(where, table, [*known, *other_keys])
    for name, parameter in known.items():
        if parameter.default is Parameter.empty and name not in table:
            raise InputError(f"{name} is missing.")
    values = {key: _convert(key, table[key], get_args(known[key].annotation)[0]) for key in table if key in known}
    paths = [key for key in values if has_role(known[key], READ, WRITTEN)]
    return values | {key: _absolute(values[key], folder, is_table=key == "out") for key in paths}


def _convert(key: str, value: Any, annotation: Any) -> Any:
    """Return the value as its field's type. For text, such as a size or a comma list, TOML may give numbers."""
    kind = get_args(annotation)[0] if type(None) in get_args(annotation) else annotation
    value = _parse_substituted(value, kind)
    items = value if isinstance(value, list) else [value]
    if kind == list[str] and items:
        return [_convert(key, item, str) for item in items]
    if kind is str and items and all(type(item) in (int, float, _Substituted) for item in items):
        return ",".join(map(str, items))
    if (type(value) is kind and value != "") or (kind is float and type(value) is int):
        return kind(value)
    raise InputError(f"{key} must be {_TYPE_NAMES.get(kind, 'a list')}; got {value!r}.")


def _absolute(value: Any, folder: Path, is_table: bool = False) -> Any:
    """Return a path, or a list of them, counted from the job file's folder."""
    if isinstance(value, list):
        return [_absolute(item, folder) for item in value]
    location = locate(value)
    path = os.path.abspath(folder / os.path.expanduser(location)) if isinstance(location, Path) else location.url
    asks_for_parts = value.lower().endswith("/" if is_table else ".parquet/")
    return f"{path}/" if asks_for_parts else path


class _Substituted(str):
    """Text that holds a variable's value. It may stand for a number, which TOML cannot leave open."""


def _substitute_variables(content: dict[str, Any], settings: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the content with the variables put in, and their values as a record may show them."""
    given = dict(map(_parse_setting, settings))
    values = _default_values(content.get("variables", {})) | given
    used: set[str] = set()
    secret: set[str] = set()

    def value_of(match: re.Match[str]) -> str:
        if match["escape"]:
            return match[0][1:]
        name = match["name"]
        if not values.get(name):
            raise InputError(f"{match[0]} has no value. Give one with --set {name}=VALUE.")
        used.add(name)
        if _is_secret(match, values):
            secret.add(name)
        return values[name]

    def substitute(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: substitute(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(substitute, value))
        if isinstance(value, str) and _VARIABLE.search(value):
            return _Substituted(_VARIABLE.sub(value_of, value))
        return value

    content = {key: substitute(value) for key, value in content.items() if key != "variables"}
    if unused := sorted(given.keys() - used):
        raise InputError(f"--set gives {unused[0]}, but the file has no ${{{unused[0]}}}.")
    return content, {name: "***" if name in secret else value for name, value in values.items()}


def _parse_setting(setting: str) -> tuple[str, str]:
    name, sign, value = setting.partition("=")
    if not (sign and re.fullmatch(_NAME, name)):
        raise InputError(f"--set takes NAME=VALUE, with a name of letters, digits and underscores; got {setting!r}.")
    return name, value


def _default_values(table: Any) -> dict[str, str]:
    if not isinstance(table, dict) or any(isinstance(value, dict | list) for value in table.values()):
        raise InputError("variables must be a table of names with one value each, under the heading [variables].")
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in table.items()}


def _is_secret(variable: re.Match[str], values: dict[str, str]) -> bool:
    """Return whether the variable stands in a part of a URL that is redacted, such as a password or a signature."""
    probe = "any-value-of-the-variable"
    before, _, after = variable.string.partition(variable[0])
    before, after = (_VARIABLE.sub(lambda other: values.get(other["name"], ""), text) for text in (before, after))
    return "://" in before and probe not in redacted(before + probe + after)


def _parse_substituted(value: Any, kind: Any) -> Any:
    """Return a variable's text as ``kind`` if it reads as one, and else as plain text. Other values stay."""
    if not isinstance(value, _Substituted):
        return value
    if kind is bool and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return str(value)
