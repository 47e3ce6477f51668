"""``${NAME}`` in a job file's text. Values go in after the file is parsed, so none can change its structure."""

import re
from contextlib import suppress
from typing import Any

from rpdask.errors import InputError
from rpdask.presenting import redacted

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
