"""Thresholds and rejection: what turns a model's scores into decisions. Both are set on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rpdask.algorithms.scoring import rejecting
from rpdask.algorithms.scoring.thresholds import PROBABILITY, Rule, at_probability, found_for
from rpdask.algorithms.scoring.trials import Fold, of_all_folds, outcomes
from rpdask.datasets.dataset import Dataset, labels_of
from rpdask.engine.rows import Labels, Tags
from rpdask.errors import InputError, check_positive
from rpdask.estimators.base import adopt, fitted_of
from rpdask.estimators.chains import classifier_of
from rpdask.estimators.kept_decisions import RULES
from rpdask.models.heads import UNASSIGNED
from rpdask.models.model import Model
from rpdask.native.jit import Array

Changes = dict[str, Any]
"""To a head."""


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

    def thresholds_on(self, folds: Sequence[Fold]) -> list[Changes]:
        """For each of a fold's models."""
        if not self.threshold or self.needs_probabilities:
            return [{} for _ in folds[0].models]
        return [{"thresholds": found_for(self.threshold, of_all_folds(parts))} for parts in outcomes(folds)]

    def applied(self, model: Model, changes: Changes) -> Model:
        if self.threshold and self.needs_probabilities:
            changes = changes | {"thresholds": at_probability(self.threshold, model.required_head)}
        return model.with_head(**changes) if changes else model

    def rejecting_on(self, folds: Sequence[Fold], classes: Array) -> tuple[list[Fold], Changes]:
        """The folds, which have one model each, as those reject; and the same for the last model."""
        if not self.reject:
            return list(folds), {}
        changes = {"rejection": rejecting.rejection_for(self.reject, folds, classes)}
        return [Fold([models[0].with_head(**changes)], rows) for models, rows in folds], changes

    def fit(self, model: Any, data: Dataset) -> None:
        """With no rows held out."""
        decisions = self.about(labels_of(data)) if self.threshold else self
        decisions.give_to(model.fit(data), {})

    def give_to(self, model: Any, changes: Changes) -> None:
        """A fitted classifier, or a Pipeline that ends in one."""
        fitted = fitted_of(classifier := classifier_of(model))
        rules = zip(RULES, (self.threshold and str(self.threshold), self.reject), strict=True)
        fitted = fitted.with_facts(**{name: rule for name, rule in rules if rule})
        adopt(classifier, replace(fitted, model=self.applied(fitted.model, changes)))
