"""The error that users can mend, and the checks of settings that raise it."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Data, a file or a setting cannot be used. The message gives the cause."""


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def check_positive(name: str, value: Any, *, below: float | None = float("inf")) -> float:
    """``below=None`` also admits infinity."""
    if not isinstance(value, Real) or not float(value) > 0 or (below is not None and float(value) >= below):
        limit = "" if below in (None, float("inf")) else f" below {below:g}"
        raise InputError(f"{name} must be a positive number{limit}; got {value!r}.")
    return float(value)
