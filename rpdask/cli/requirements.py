"""What ``--require`` demands of an evaluation."""

import operator
import re
from typing import Any, NamedTuple

from rpdask.errors import InputError, check_keys

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*([\w-]+)\s*(?:\[(.+)\])?\s*([<>]=?)\s*(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(%?)\s*", re.IGNORECASE)
_OF_A_CLASS = ("n_rows", "precision", "recall", "f1", "roc_auc", "average_precision", "unassigned")
_CAUSES = {"log_loss": "the model gives no probabilities", "unassigned": "the model was fitted without --reject"}


class Requirement(NamedTuple):
    text: str
    metric: str
    label: str | None
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str, top: int | None) -> "Requirement":
        from rpdask.estimators.evaluation import METRICS, OF_THE_TOP

        if not (found := _FORM.fullmatch(text)):
            raise InputError(f'--require takes, in quotes, "accuracy>=0.9" or "recall[CLASS]>=0.8"; got {text!r}.')
        metric, label = found[1].lower().replace("-", "_"), found[2]
        if label is None and metric in ("precision", "recall"):
            raise InputError(f'--require needs a class for {metric}: "{metric}[CLASS]{found[3]}{found[4]}".')
        check_keys("--require", [metric], ("n_rows", "unassigned", *METRICS) if label is None else _OF_A_CLASS)
        if metric in OF_THE_TOP and not top:
            raise InputError(f"--require {text} needs --top.")
        return cls(text, metric, label, found[3], float(found[4]) / (100 if found[5] else 1))

    def value(self, facts: dict[str, Any]) -> float:
        if self.label is not None:
            classes = {str(name): own for name, own in facts["per_class"].items()}
            check_keys("The list of classes", [self.label], classes)
            facts = classes[self.label]
        if facts.get(self.metric) is None:
            cause = _CAUSES.get(self.metric, "the data lacks a class")
            raise InputError(f"--require {self.text} cannot be checked: {cause}.")
        return facts[self.metric]


def unmet(requirements: list[Requirement], facts: dict[str, Any]) -> str:
    """A sentence that names them, or nothing if all are met."""
    found = [(own, own.value(facts)) for own in requirements]
    missed = [
        f"{own.text}, but it is {value:.6g}"
        for own, value in found
        if not _COMPARISONS[own.comparison](value, own.limit)
    ]
    return f"Required: {'; '.join(missed)}." * bool(missed)
