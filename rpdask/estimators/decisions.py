"""Thresholds and rejection: what turns a model's scores into decisions. Both are set on held-out rows."""

from dataclasses import dataclass, replace
from typing import Any

from rpdask.algorithms.scoring import rejecting
from rpdask.algorithms.scoring.baseline_check import warn_if_no_better
from rpdask.algorithms.scoring.thresholds import PROBABILITY, Rule, at_probability
from rpdask.algorithms.scoring.trials import HeadChanges
from rpdask.datasets.counting import counted_rows
from rpdask.datasets.dataset import Dataset, labels_of, rows_of
from rpdask.engine.rows import Labels, Tags
from rpdask.errors import InputError, check_positive
from rpdask.estimators.base import adopt, fitted_of
from rpdask.estimators.chains import classifier_of, fit_chain
from rpdask.estimators.kept_decisions import RULES
from rpdask.models.heads import UNASSIGNED
from rpdask.models.model import Model


@dataclass(frozen=True)
class Decisions:
    threshold: Rule | None = None
    reject: float | None = None

    @classmethod
    def parse(cls, threshold: Any, reject: float | None) -> "Decisions":
        share = None if reject is None else check_positive("--reject", reject, below=1)
        return cls(None if threshold is None else Rule.parse(threshold), share)

    @property
    def needs_probabilities(self) -> bool:
        return bool(self.threshold and self.threshold.metric == PROBABILITY)

    @property
    def needs_held_out_rows(self) -> bool:
        return bool(self.reject or (self.threshold and not self.needs_probabilities))

    def check(self, model: Any) -> None:
        if self.needs_probabilities and not hasattr(classifier_of(model), "predict_proba"):
            raise InputError(
                "A probability as --threshold needs probabilities. Add --probability, or use --method logistic."
            )

    def about(self, labels: Labels) -> "Decisions":
        """Checked against the training rows, before anything is fitted."""
        if self.reject and isinstance(labels, Tags):
            raise InputError("A row may have no tags anyway, so --reject has no use. Use --threshold.")
        if self.reject and len(labels.classes) > rejecting.MAX_CLASSES:
            raise InputError(f"--reject takes at most {rejecting.MAX_CLASSES:,} classes.")
        if self.reject and UNASSIGNED in labels.classes.tolist():
            raise InputError(
                f"--reject calls rows {UNASSIGNED!r}, and so is a class. Rename it, or leave its rows out."
            )
        rule = self.threshold and self.threshold.about(labels.classes, labels.masses, isinstance(labels, Tags))
        return replace(self, threshold=rule)

    def at_probability(self, model: Model) -> Model:
        """Return the model with its threshold, if that is given as a probability."""
        if not (self.threshold and self.needs_probabilities):
            return model
        return model.with_head(thresholds=at_probability(self.threshold, model.required_head))

    def fit(self, model: Any, data: Dataset) -> None:
        """Fit with no rows held out."""
        decisions = self.about(labels_of(Dataset(counted_rows(rows_of(data))))) if self.threshold else self
        train = fit_chain(model, data)
        decisions.give_to(model, {})
        warn_if_no_better(fitted_of(classifier_of(model)).model, train)

    def give_to(self, model: Any, changes: HeadChanges) -> None:
        """Set the decisions of a fitted classifier, or of a Pipeline that ends in one."""
        classifier = classifier_of(model)
        rules = zip(RULES, (self.threshold and str(self.threshold), self.reject), strict=True)
        fitted = fitted_of(classifier).with_facts(**{name: rule for name, rule in rules if rule})
        adopt(classifier, replace(fitted, model=self.at_probability(fitted.model.with_head(**changes))))
