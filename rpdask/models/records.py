"""Estimators as plain data."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rpdask.models.model import Fitted


@dataclass(frozen=True)
class Record:
    name: str
    """Of the estimator's class."""
    settings: dict[str, Any]
    """Its parameters. One that is an estimator itself is ``{"class": name, "settings": settings}``."""
    fitted: Fitted
    output: str | None = None
    """What scikit-learn's ``set_output`` asked for."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Attributes that its user added."""


class Saved(NamedTuple):
    records: list[Record]
    """In the order in which rows pass them."""
    pipeline: Any
    """A record's number, or a Pipeline's steps as pairs of a name and such a value. "passthrough" and None stay."""


def notes_among(attributes: dict[str, Any], settings: Collection[str]) -> dict[str, Any]:
    """Those that are neither private, nor parameters, nor set by a fit."""
    return {
        name: value for name, value in attributes.items() if name not in settings and "_" not in (name[0], name[-1])
    }
