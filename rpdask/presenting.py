"""Values as people read them, in a terminal and in a notebook."""

import math
import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

MOST_ROWS = 50  # of a table: about one screen
_MAX_ITEMS = 20  # of a list: a few lines
_MAX_DECIMALS = 4  # of an interval: as many as its figure has
_UNBOUNDED_FROM = 1000  # an interval's upper end; a log loss stays far below
_WHOLE_FROM = 100  # an amount has three digits by then
_CODE = re.compile(r"`([^`]+)`")
_TABLE = '<table class="tex2jax_ignore mathjax_ignore">'  # or a notebook takes a label's $ for mathematics
# A password may hold any character, but it begins before the first slash. A user without one may be a token.
_PASSWORD = re.compile(r"(://[^\s/:@]*:)(?!\d+/|:)\S*@")
_TOKEN = re.compile(r"(https?://)[^\s/:@]+@")
_QUERY = re.compile(r"(https?://[^\s?]*\?)([^\s'\"]*[^\s'\".,:;)])")


def readable(value: Any) -> str:
    """Return a value as short text on one line."""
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
    more = f", and {len(items) - _MAX_ITEMS} more" if len(items) > _MAX_ITEMS else ""
    return ", ".join(items[:_MAX_ITEMS]) + more


def interval(bounds: Sequence[float]) -> str:
    """Return an interval as text, rounded outwards, with two decimals or as many as show its width."""
    lower, upper = bounds
    decimals = min(max(2, 1 - math.floor(math.log10(min(upper - lower, 1) or 1))), _MAX_DECIMALS)
    scale = 10**decimals
    lower = math.floor(lower * scale) / scale
    upper = math.ceil(upper * scale) / scale if upper < _UNBOUNDED_FROM else math.inf
    return f"{lower:.{decimals}f}-{upper:.{decimals}f}"


def with_intervals(rows: list[tuple[dict[str, Any], dict[str, Any]]]) -> list[dict[str, Any]]:
    """Return a table in which each row of figures is followed by one of their intervals."""
    table = []
    for figures, intervals in rows:
        blank = {name: None if value is None else "" for name, value in figures.items()}
        shown = {name: interval(intervals[name]) for name in blank if name in intervals and blank[name] is not None}
        table += [figures, blank | shown]
    return table


def amount(value: float) -> str:
    """Return a number of rows, or their weight, as text."""
    return f"{value:,.0f}" if value >= _WHOLE_FROM or value == int(value) else f"{value:.3g}"


def redacted(text: str) -> str:
    """Return the text without the secrets of any URL in it: its password, and the values of its query."""
    if "://" not in text:
        return text
    text = _TOKEN.sub(r"\1***@", _PASSWORD.sub(r"\1***@", text))
    return _QUERY.sub(lambda url: url[1] + "&".join(map(_redacted_parameter, url[2].split("&"))), text)


def _redacted_parameter(parameter: str) -> str:
    name, sign, value = parameter.partition("=")
    return f"{name}=***" if sign and value.strip("=") else "***"


def without_secrets(value: Any) -> Any:
    """Return plain data with each text in it `redacted`."""
    if isinstance(value, dict):
        return {without_secrets(key): without_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_secrets, value))
    return redacted(value) if isinstance(value, str) else value


def printable(text: str) -> str:
    """Return a message without secrets, and with escape codes spelt out, since names in it come from users' files."""
    text = redacted(text)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def html_message(text: str) -> str:
    """Return a message as HTML, in which each `name` is code."""
    return _CODE.sub(r"<code>\1</code>", escape(text))


def html_paragraph(message: str | None) -> str:
    return f"<p><b>{html_message(message)}</b></p>" if message else ""


def html_facts(title: str, facts: dict[str, Any]) -> str:
    rows = "".join(_html_row("td", (name, value)) for name, value in facts.items() if value not in (None, [], {}))
    return f"{_TABLE}<caption><b>{escape(title)}</b></caption>{rows}</table>"


def html_table(rows: list[dict[str, Any]], n_more: int = 0) -> str:
    if not rows:
        return ""
    body = "".join(_html_row("td", row.values()) for row in rows)
    more = _html_row("td", [f"and {n_more:,} more"]) if n_more > 0 else ""
    return f"{_TABLE}{_html_row('th', rows[0])}{body}{more}</table>"


def _html_row(tag: str, values: Iterable[Any]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(readable(value))}</{tag}>" for value in values) + "</tr>"
