"""A command's fields as one flat list, although some come in groups."""

from dataclasses import fields, is_dataclass
from inspect import Parameter, signature
from typing import Any

READ, WRITTEN = "read", "written"
"""Among a field's annotations, they mark a path that the command reads or writes."""


def parameters(kind: type) -> dict[str, Parameter]:
    flat: dict[str, Any] = {}
    for name, parameter in signature(kind).parameters.items():
        flat |= parameters(parameter.annotation) if is_dataclass(parameter.annotation) else {name: parameter}  # type: ignore[arg-type]
    return flat


def build(kind: Any, values: dict[str, Any]) -> Any:
    """From flat values. Those of other fields are ignored."""
    groups = {own.name: build(own.type, values) for own in fields(kind) if is_dataclass(own.type)}
    return kind(**{own.name: values[own.name] for own in fields(kind) if own.name in values} | groups)


def flat_values(command: Any) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for own in fields(command):
        flat |= flat_values(value) if is_dataclass(value := getattr(command, own.name)) else {own.name: value}
    return flat


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value is not False}


def has_role(parameter: Parameter, *roles: str) -> bool:
    return any(mark in roles for mark in parameter.annotation.__metadata__ if isinstance(mark, str))


def paths(command: Any, role: str) -> list[str]:
    values = flat_values(command)
    own = [values[name] for name, parameter in parameters(type(command)).items() if has_role(parameter, role)]
    return [path for value in own if value for path in (value if isinstance(value, list) else [value])]
