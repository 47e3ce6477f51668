"""Values as people read them, in a terminal and in a notebook."""

from typing import Any

_MOST_SHOWN = 20


def readable(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4f}" if 0.01 <= abs(value) < 1 else f"{value:.4g}"
    if isinstance(value, dict):
        return _listed([f"{readable(key)}: {readable(item)}" for key, item in value.items()])
    if isinstance(value, list):
        return _listed(list(map(readable, value)))
    return str(value) if str(value).isprintable() else repr(value)  # a label cannot steer the terminal


def _listed(items: list[str]) -> str:
    more = f", and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
    return ", ".join(items[:_MOST_SHOWN]) + more
