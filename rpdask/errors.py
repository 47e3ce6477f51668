"""The error that users can mend, and the checks of settings that raise it."""

import errno
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

from rpdask.presenting import printable


class InputError(ValueError):
    """Data, a file or a setting cannot be used. The message gives the cause."""

    def __init__(self, message: object = "") -> None:
        super().__init__(printable(str(message)))


class UnmetRequirement(Exception):
    """A result is not as good as the user demanded."""


def already_exists(path: object) -> FileExistsError:
    return FileExistsError(
        printable(f"{path} already exists. Choose another name, or ask to overwrite it (`overwrite=True`).")
    )


def not_found(path: object) -> FileNotFoundError:
    return FileNotFoundError(printable(f"{path}: there is no such file or folder."))


def is_failed_transfer(error: Exception) -> bool:
    """Then the disk or the server is at fault, and the file may be sound."""
    return getattr(error, "errno", None) == errno.EIO


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def check_suffix(path: str, suffixes: Collection[str]) -> str:
    check_choice(f"The suffix of {path}", suffix := PurePath(path).suffix.lower(), suffixes)
    return suffix


def check_count(name: str, value: Any, least: int = 1, most: float = float("inf")) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} may be at most {most:,}; got {value:,}.")
    return int(value)


def check_positive(name: str, value: Any, *, below: float | None = float("inf")) -> float:
    """``below=None`` also admits infinity."""
    if not isinstance(value, Real) or not float(value) > 0 or (below is not None and float(value) >= below):
        limit = "" if below in (None, float("inf")) else f" below {below:g}"
        raise InputError(f"{name} must be a positive number{limit}; got {value!r}.")
    return float(value)


def extra(module: str, name: str) -> Any:
    """An optional dependency."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'This needs {module}. Install the extra: pip install ".[{name}]" in a clone of rpdask.'
        ) from None


def check_seconds(name: str, text: str) -> float:
    """A time such as 90, 90s, 10m or 2h."""
    units = {"": 1, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
    number, unit = text.lower().rstrip("msecinhd "), text.lower().lstrip("0123456789.e+- ")
    try:
        return check_positive(name, float(text) if text == "inf" else float(number) * units[unit], below=None)
    except (KeyError, ValueError):
        raise InputError(f"{name} takes a time such as 90s, 10m or 2h; got {text!r}.") from None


def check_keys(where: str, given: Iterable[str], known: Collection[str]) -> None:
    for key in (key for key in given if key not in known):
        spellings = {name.lower(): name for name in known}
        nearest = spellings[get_close_matches(key.lower(), spellings, 1, 0)[0]]
        raise InputError(f"{where} has no {key!r}. The nearest is {nearest!r}.")
