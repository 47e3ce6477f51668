"""Columns that are nearly numbers or dates, and that no format fits. They must not become categories unnoticed."""

import re
import warnings
from collections.abc import Mapping

from rpdask.encoding.dates import MONTH, WEEKDAY
from rpdask.encoding.values import MISSING
from rpdask.errors import InputError

_NEARLY_ALL = 0.9
_MOST_GRADES = 12  # different numbers, such as ratings or months, of which indicators lose nothing
_MOST_UNITS = 5  # with more, as the letters of seats or the sizes of packages, they are names
_DIGITS = r"\d+([.,' ]\d+)*\.?(e[-+]\d+)?"
_AMOUNT = re.compile(
    rf"[-+(<>~=≤≥\u2212]{{0,2}} ?(?P<currency>[A-Z]{{0,2}}[^\w\s#@(\[.,:'\"+-] ?|[A-Z]{{3}} |R[sp]\.? ?|kr\.? ?)?"
    rf"[-+(]?(?P<digits>\.?{_DIGITS})"
    r"[-+)]? ?(?P<unit>(sq\.? |fl\.? )?[^\d\s.,:_#-][^\d\s]{0,11}[23]?)?"
)
_MONTH = rf"({MONTH})\.?"
_DATE = re.compile(
    rf"({WEEKDAY},? )?(\d{{1,4}}[-/.]\d\d?[-/.](\d\d|\d{{4}})|\d{{4}}\D\d\d?\D\d\d?\D?|\d{{8}}(?=t)"
    rf"|(\d\d?\S{{0,2}}[- /]?)?{_MONTH}[- /,']*\d{{1,4}}|\d\d?[- /]{_MONTH}|\d\d?:\d\d|\d+h ?\d\d?m(in)?)"
    r"([ t,:_-][\d\s:.,+t-]*([ap]m)? ?\S*)?",
    re.IGNORECASE,
)
_LIST = re.compile(r"(\w*[\[({]+)\s*[-+]?\.?\d[-+\d.e\s,;()\[\]na]*[\])}]|(-?\d+\.\d+([,;] ?| |$)){2,}")
_INTERVAL = re.compile(r"\([^,]*,[^,]*\]|\[[^,]*,[^,]*\)")
_DECIMALS = re.compile(r"[-+]?\d*[.,]\d+")


def check_not_nearly_numbers(name: str, counts: Mapping[str, int], misfit: str) -> None:
    """Refuse a column of text that is nearly all numbers, dates or lists of numbers, or warn if it has few values.

    ``counts`` are the rows of a sample of its different values, and ``misfit`` is the cell at which parsing stopped.
    """
    counts = {value: count for value, count in counts.items() if value not in MISSING}
    amounts = {value: found for value in counts if (found := _AMOUNT.fullmatch(value)) and not _is_dotted(found)}
    others = {value for value in counts if _is_a_date_or_a_list(value)}
    alike = amounts.keys() | others
    share_of_rows = sum(map(counts.__getitem__, alike)) / max(1, sum(counts.values()))
    if len(alike) <= len(counts) / 2 and share_of_rows < _NEARLY_ALL:
        return
    stray = next((value for value in sorted(counts) if value not in alike), misfit)[:80]
    n_exact = len(others) + sum(bool(_DECIMALS.fullmatch(value)) for value in amounts)
    n_units = len({found.group("currency", "unit") for found in amounts.values()})
    are_many = len(alike) > _MOST_GRADES and n_units <= _MOST_UNITS
    if n_exact > len(counts) / 2 or (are_many and max(share_of_rows, len(alike) / len(counts)) >= _NEARLY_ALL):
        raise InputError(
            f"The column {name!r} holds numbers or dates, but {stray!r} does not read as one, or not as the others "
            "do. Correct it, or use `categorical`, `text` or `drop`."
        )
    warnings.warn(f"The column {name!r} is mostly numbers, but is read as text because of {stray!r}.", stacklevel=2)


def _is_dotted(amount: re.Match[str]) -> bool:
    """Return whether it is an address or a version, such as 10.0.0.1."""
    return amount["digits"].count(".") > 1 and not re.fullmatch(r"\d{1,3}(\.\d{3})+(,\d+)?", amount["digits"])


def _is_a_date_or_a_list(value: str) -> bool:
    return bool(_DATE.fullmatch(value) or (_LIST.fullmatch(value) and not _INTERVAL.fullmatch(value)))
