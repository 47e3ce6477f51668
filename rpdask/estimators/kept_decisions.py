"""Thresholds and rejection after an update. No rows are held out then, so they can only stay as they were."""

import warnings
from dataclasses import replace

import numpy as np

from rpdask.models.model import Fitted

RULES = ("threshold_rule", "reject")
"""The facts of a fit that say what was asked for."""


def with_decisions_of(old: Fitted, new: Fitted) -> Fitted:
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
