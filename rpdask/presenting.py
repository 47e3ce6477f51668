"""Values as people read them, in a terminal and in a notebook."""

from html import escape
from typing import Any

_MOST_SHOWN, MOST_ROWS = 20, 50  # items of a list and rows of a table: about one screen
_WHOLE_FROM = 100  # three digits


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


def amount(value: float) -> str:
    """A number of rows, or their weight."""
    return f"{value:,.0f}" if value >= _WHOLE_FROM or value == int(value) else f"{value:.3g}"


def printable(text: str) -> str:
    """A message with escape codes and the like spelt out, since names in it come from users' files."""
    return text if text.isprintable() else "".join(own if own.isprintable() else repr(own)[1:-1] for own in text)


def _listed(items: list[str]) -> str:
    more = f", and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
    return ", ".join(items[:_MOST_SHOWN]) + more


def _row(tag: str, values: Any) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(readable(value))}</{tag}>" for value in values) + "</tr>"


def html_paragraph(text: str | None) -> str:
    return f"<p><b>{escape(text)}</b></p>" if text else ""


def html_facts(title: str, facts: dict[str, Any]) -> str:
    rows = "".join(_row("td", pair) for pair in facts.items() if pair[1] not in (None, [], {}))
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption><b>{escape(title)}</b></caption>{rows}</table>'


def html_table(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return ""
    body = "".join(_row("td", row.values()) for row in rows[:MOST_ROWS])
    more = _row("td", [f"and {len(rows) - MOST_ROWS:,} more"]) if len(rows) > MOST_ROWS else ""
    return f'<table class="tex2jax_ignore mathjax_ignore">{_row("th", rows[0])}{body}{more}</table>'
