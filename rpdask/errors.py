"""The errors that users can mend, and the checks of settings that raise them.

A message names Python's arguments in backticks, as `name` or `name=value`. The command puts its flags there.
"""

import errno
import math
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

from rpdask.presenting import printable

_SECONDS_PER_UNIT = {"": 1, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


class InputError(ValueError):
    """Data, a file or a setting cannot be used. The message gives the cause."""

    def __init__(self, message: object = "") -> None:
        super().__init__(printable(str(message)))


class UnmetRequirement(Exception):
    """A result is not as good as the user demanded."""


def already_exists(path: object) -> FileExistsError:
    message = f"{path} already exists. Choose another name, or ask to overwrite it (`overwrite=True`)."
    return FileExistsError(printable(message))


def not_found(path: object) -> FileNotFoundError:
    return FileNotFoundError(printable(f"{path}: there is no such file or folder."))


def is_failed_transfer(error: Exception) -> bool:
    """Return whether the disk or the server is at fault, so that the file may be sound."""
    return getattr(error, "errno", None) == errno.EIO


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def check_suffix(path: str, suffixes: Collection[str]) -> str:
    suffix = PurePath(path).suffix.lower()
    check_choice(f"The suffix of {path}", suffix, suffixes)
    return suffix


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} may be at most {most:,}; got {value:,}.")
    return int(value)


def check_positive(name: str, value: Any, *, below: float | None = math.inf) -> float:
    """Return a positive number as a float. ``below=None`` also admits infinity."""
    if not isinstance(value, Real) or not float(value) > 0 or (below is not None and float(value) >= below):
        limit = "" if below in (None, math.inf) else f" below {below:g}"
        raise InputError(f"{name} must be a positive number{limit}; got {value!r}.")
    return float(value)


def check_seconds(name: str, text: str) -> float:
    """Return the seconds in a time such as 90, 90s, 10m or 2h."""
    number = text.lower().rstrip("msecinhd ")
    unit = text.lower().lstrip("0123456789.e+- ")
    try:
        seconds = math.inf if text == "inf" else float(number) * _SECONDS_PER_UNIT[unit]
        return check_positive(name, seconds, below=None)
    except (KeyError, ValueError):
        raise InputError(f"{name} takes a time such as 90s, 10m or 2h; got {text!r}.") from None


def check_keys(where: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first key that is not known, and name the nearest that is."""
    for key in given:
        if key not in known:
            by_lower_case = {name.lower(): name for name in known}
            nearest = get_close_matches(key.lower(), by_lower_case, n=1, cutoff=0)[0]
            raise InputError(f"{where} has no {key!r}. The nearest is {by_lower_case[nearest]!r}.")


def extra(module: str, name: str) -> Any:
    """Import an optional dependency, which the extra ``name`` installs."""
    try:
        return import_module(module)
    except ImportError:
        remedy = f'Install the extra: pip install ".[{name}]" in a clone of rpdask.'
        raise InputError(f"This needs {module}. {remedy}") from None
