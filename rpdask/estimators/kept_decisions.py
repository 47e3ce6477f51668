"""What a fit remembers of its decisions: the class that they are about, and the rules that set them."""

import warnings
from dataclasses import replace

import numpy as np

from rpdask.algorithms.scoring.thresholds import Rule
from rpdask.algorithms.scoring.trials import positive_index
from rpdask.engine.rows import Labels, Tags
from rpdask.models.model import Fitted

RULES = ("threshold_rule", "reject")
"""The facts of a fit that say what was asked for."""


def with_positive_class(fitted: Fitted, labels: Labels) -> Fitted:
    """Return the fit with a note of which of two named classes is the rarer among its rows. Numbers tell themselves."""
    classes = fitted.model.required_head.classes
    if isinstance(labels, Tags) or len(classes) != 2 or classes.dtype.kind != "U":
        return fitted
    masses = np.bincount(fitted.model.required_head.places_of(labels.classes), labels.masses, 2)
    return fitted.with_facts(positive_class=str(classes[positive_index(classes, masses)]))


def positive_class(fitted: Fitted) -> str | None:
    """Return the class that the fit's threshold is about, or else the one that it noted."""
    if "threshold_rule" in fitted.facts:
        return Rule.parse(fitted.facts["threshold_rule"]).label
    return fitted.facts.get("positive_class")


def with_decisions_of(old: Fitted, new: Fitted) -> Fitted:
    """Return an updated fit with the old thresholds and rejection. No rows are held out to set them anew."""
    head = old.model.required_head
    if head.thresholds is None and not head.rejection:
        return new
    if not np.array_equal(head.classes, new.model.required_head.classes):
        warnings.warn("The classes have changed, so the new model has no threshold, and rejects no row.", stacklevel=3)
        return new
    warnings.warn(
        "The new model keeps the old one's --threshold and --reject. Only a new fit sets them anew.", stacklevel=3
    )
    new = new.with_facts(**{name: old.facts[name] for name in old.facts.keys() & set(RULES)})
    return replace(new, model=new.model.with_head(thresholds=head.thresholds, rejection=head.rejection))
