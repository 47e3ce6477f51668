"""Where to cut the score of two classes, or that of each tag."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from rpdask.algorithms.scoring.curves import Curve
from rpdask.algorithms.scoring.tallies import coarseness_for
from rpdask.algorithms.scoring.trials import Outcome
from rpdask.errors import InputError, UnmetRequirement, check_keys
from rpdask.models.heads import Head
from rpdask.native.jit import TINY, Array
from rpdask.presenting import readable
from rpdask.summaries.ranking import is_pooled

PROBABILITY, MAXIMISED, CONDITIONS = (
    "probability",
    ("f1", "f1_micro", "accuracy", "balanced_accuracy"),
    ("precision", "recall"),
)
_FORM = re.compile(r"([a-z][\w-]*)?\s*(?:\[(.+)\])?\s*(?:(>?=?)\s*(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(%?))?", re.IGNORECASE)
_DINKELBACH_STEPS = 20  # it ends after about four


class Rule(NamedTuple):
    metric: str
    label: str | None
    """Of two classes, the one that it is about."""
    least: float

    @classmethod
    def parse(cls, given: Any) -> "Rule":
        found = _FORM.fullmatch(str(given).strip())
        if not found or not (found[1] or found[4]) or bool(found[3]) != bool(found[1] and found[4]):
            examples = 'a probability such as 0.3, a metric such as f1, or in quotes "precision>=0.9"'
            raise InputError(f"--threshold takes {examples}; got {given!r}.")
        metric, least = (
            (found[1] or PROBABILITY).lower().replace("-", "_"),
            float(found[4] or 0) / (100 if found[5] else 1),
        )
        check_keys("--threshold", [metric], (PROBABILITY, *MAXIMISED, *CONDITIONS))
        if (metric in MAXIMISED) == bool(found[4]):
            raise InputError(
                f"--threshold takes {metric if metric in MAXIMISED else f'{metric}>=VALUE'}; got {given!r}."
            )
        if found[4] and not (0 < least < 1 or (least == 1 and metric != PROBABILITY)):
            raise InputError(f"The {metric} of --threshold must lie between 0 and 1; got {found[4]}{found[5]}.")
        return cls(metric, found[2], least)

    def about(self, classes: Array, masses: Array, tagged: bool) -> "Rule":
        """With its class named. This refuses what has no thresholds."""
        if tagged and self.label is not None:
            raise InputError("With tags, --threshold sets one for each. Leave out the name.")
        if not tagged and len(classes) != 2:
            advice = "To leave doubtful rows unassigned, use --reject."
            raise InputError(f"--threshold is for two classes, or for tags, but there are {len(classes)}. {advice}")
        if self.label is not None:
            check_keys("The list of classes", [self.label], list(map(str, classes.tolist())))
        return self if tagged or self.label else self._replace(label=str(classes[watched(classes, masses)]))

    def place_among(self, classes: Array) -> int:
        return list(map(str, classes.tolist())).index(str(self.label))

    def __str__(self) -> str:
        return self.metric + f"[{self.label}]" * (self.label is not None) + f">={self.least:.15g}" * bool(self.least)


def watched(classes: Array, masses: Array) -> int:
    """Of two classes, the one that users look for: 1 or True, or else the rarer."""
    return int(classes.dtype.kind != "U" or masses[1] <= masses[0])


def at_probability(rule: Rule, head: Head) -> Array:
    assert head.probabilities
    factor, biases = head.probabilities.factor, head.probabilities.biases
    if head.tagged:
        return (logit(rule.least) - biases) / factor
    odds = logit(rule.least) * (1 if rule.place_among(head.classes) else -1)
    return (odds - np.diff(biases)) / (2 * factor)


def found_for(rule: Rule, outcome: Outcome) -> Array:
    """A tag that the held-out rows lack keeps its threshold of zero."""
    curves, known = outcome.curves(), outcome.roster.known
    doubt = coarseness_for(len(known)) * is_pooled(outcome.n_rows, coarseness_for(len(known)))
    if outcome.judged.head.tagged:
        thresholds = np.zeros(len(known))
        thresholds[list(curves)] = _cuts(rule, list(curves.values()), doubt)
        if never := known[np.isinf(thresholds)].tolist():
            fate = "no row gets those" if rule.metric in CONDITIONS else "hardly any row gets those"
            warnings.warn(f"No threshold suits {rule} for {readable(never)}, so {fate}.", stacklevel=2)
        for place, curve in curves.items():
            if np.isinf(thresholds[place]) and rule.metric not in CONDITIONS:  # a surer row may yet come
                thresholds[place] = max(curve.scores[0], 0)
        return thresholds
    if (place := rule.place_among(known)) not in curves:
        raise InputError("The held-out rows lack a class, so no threshold can be set. Hold out more, or other groups.")
    (cut,) = _cuts(rule, [curves[place]], doubt)
    if np.isinf(cut) and rule.metric in CONDITIONS:
        best = curves[place].precision.max()
        raise UnmetRequirement(f"No threshold gives {rule} on the held-out rows: the best is {best:.4g}.")
    return np.array([cut if place else -cut])


def _cuts(rule: Rule, curves: list[Curve], doubt: float) -> list[float]:
    if rule.metric != "f1_micro":
        return [curve.cut_after(_best(_merits(rule, curve, doubt))) for curve in curves]
    # Dinkelbach's method: at the best F1 over all tags, each takes the rows of which half that share are right.
    level, n_true = 0.0, sum(curve.hits[-1] for curve in curves)
    for _ in range(_DINKELBACH_STEPS):
        places = [_best(curve.hits - level / 2 * (curve.hits + curve.alarms)) for curve in curves]
        taken = [(curve.hits[own], curve.alarms[own]) for curve, own in zip(curves, places, strict=True) if own >= 0]
        hits, alarms = np.sum([(0, 0), *taken], axis=0)
        level = 2 * hits / max(n_true + hits + alarms, TINY)
    return list(map(Curve.cut_after, curves, places))


def _merits(rule: Rule, curve: Curve, doubt: float) -> Array:
    """Of each point, beside calling no row. Conditions keep clear of the share by which counts are in ``doubt``."""
    match rule.metric:
        case "f1":
            return curve.f1
        case "accuracy":
            return curve.hits - curve.alarms
        case "balanced_accuracy":
            return curve.recall - curve.false_positive_rate
        case "precision":
            return curve.hits * (
                (1 - doubt) * curve.hits * (1 - rule.least) >= (1 + doubt) * curve.alarms * rule.least - TINY
            )
    return curve.precision * ((1 + doubt) * (curve.hits[-1] - curve.hits) <= (1 - rule.least) * curve.hits[-1])


def _best(merits: Array) -> int:
    return int(merits.argmax()) if merits.max() > 0 else -1
