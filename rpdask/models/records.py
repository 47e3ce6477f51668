"""Estimators as plain data."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rpdask.models.model import Fitted, Model, chained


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
    """Attributes that its user added or changed. An estimator among them is `Saved`."""


class Saved(NamedTuple):
    records: list[Record]
    """In the order in which rows pass them."""
    pipeline: Any
    """A record's number, or a Pipeline's steps as pairs of a name and such a value. "passthrough" and None stay."""

    @property
    def model(self) -> Model:
        return chained([record.fitted.model for record in self.records])
