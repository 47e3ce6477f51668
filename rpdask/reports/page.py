"""The HTML report."""

from typing import Any

from rpdask.data.locations import PathLike
from rpdask.estimators.evaluation import Evaluation


def check_extras() -> None:
    """Raises if the report's optional dependencies are missing."""


def write_report(model: Any, evaluation: Evaluation, path: PathLike, *, overwrite: bool = False) -> None:
    """Write one self-contained page about a model and what `evaluate` found."""
    raise NotImplementedError
