"""What ``--require`` demands of an evaluation. A figure must meet it over the whole of its interval."""

import operator
import re
from typing import Any, NamedTuple

from rpdask.errors import InputError, check_keys
from rpdask.presenting import interval

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*([\w-]+)\s*(?:\[(.+)\])?\s*([<>]=?)\s*(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(%?)\s*", re.IGNORECASE)
_CAUSES = {
    "log_loss": "the model gives no probabilities",
    "unassigned": "the model was fitted without --reject",
    "precision": 'there are not just two classes. Name one: "precision[CLASS]"',
    "recall": 'there are not just two classes. Name one: "recall[CLASS]"',
}


class Requirement(NamedTuple):
    text: str
    metric: str
    label: str | None
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str, top: int | None) -> "Requirement":
        from rpdask.estimators.evaluation import METRICS, OF_A_CLASS, OF_THE_TOP

        if not (found := _FORM.fullmatch(text)):
            raise InputError(f'--require takes, in quotes, "accuracy>=0.9" or "recall[CLASS]>=0.8"; got {text!r}.')
        metric, label = found[1].lower().replace("-", "_"), found[2]
        check_keys(
            "--require", [metric], ("n_rows", "unassigned", *METRICS) if label is None else ("n_rows", *OF_A_CLASS)
        )
        if metric in OF_THE_TOP and not top:
            raise InputError(f"--require {text} needs --top.")
        return cls(text, metric, label, found[3], float(found[4]) / (100 if found[5] else 1))

    def shortfall(self, facts: dict[str, Any]) -> str | None:
        """Return how the requirement is missed, if it is."""
        figures = facts
        intervals = facts["intervals"]
        if self.label is not None:
            classes = {str(name): name for name in facts["per_class"]}
            check_keys("The list of classes", [self.label], classes)
            figures = facts["per_class"][classes[self.label]]
            intervals = facts["class_intervals"][classes[self.label]]
        value = figures.get(self.metric)
        if value is None:
            cause = _CAUSES.get(self.metric, "the data lacks a class")
            raise InputError(f"--require {self.text} cannot be checked: {cause}.")
        meets = _COMPARISONS[self.comparison]
        if not meets(value, self.limit):
            return f"{self.text}, but it is {value:.6g}"
        bounds = intervals.get(self.metric, (value, value))
        if all(meets(bound, self.limit) for bound in bounds):
            return None
        return (
            f"{self.text}, but there are too few rows or groups to tell: it is {value:.6g}, with a 95% interval of "
            f"{interval(bounds)}"
        )


def unmet(requirements: list[Requirement], facts: dict[str, Any]) -> str:
    """Return a sentence that names the requirements that are not met, or nothing."""
    missed = list(filter(None, (requirement.shortfall(facts) for requirement in requirements)))
    return f"Required: {'; '.join(missed)}." if missed else ""
