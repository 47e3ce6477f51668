"""Where to cut the score of two classes, or that of each tag."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit, ndtri

from rpdask.encoding.targets import class_named
from rpdask.errors import InputError, UnmetRequirement, check_keys
from rpdask.models.head import Head
from rpdask.native.jit import TINY, Array
from rpdask.presenting import readable
from rpdask.stats.ranking import is_pooled
from rpdask.validation.curves import Curve
from rpdask.validation.intervals import Estimate, RowWeights, along_curve, jackknife_variance, row_weights_of
from rpdask.validation.metrics import Outcome, positive_index, without_each
from rpdask.validation.tallies import coarseness_for

PROBABILITY = "probability"
MAXIMISED = "f1", "f1_micro", "accuracy", "balanced_accuracy"
CONDITIONS = "precision", "recall"
_FORM = re.compile(r"([a-z][\w-]*)?\s*(?:\[(.+)\])?\s*(?:(>?=?)\s*(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(%?))?", re.IGNORECASE)
# The chance that a condition fails at one threshold. It is below that of a gate, since the best of many is taken.
_TAIL = 0.01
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
            raise InputError(f"`threshold` takes {examples}; got {given!r}.")
        metric = (found[1] or PROBABILITY).lower().replace("-", "_")
        least = float(found[4] or 0) / (100 if found[5] else 1)
        check_keys("`threshold`", [metric], (PROBABILITY, *MAXIMISED, *CONDITIONS))
        if (metric in MAXIMISED) == bool(found[4]):
            raise InputError(
                f"`threshold` takes {metric if metric in MAXIMISED else f'{metric}>=VALUE'}; got {given!r}."
            )
        if found[4] and not (0 < least < 1 or (least == 1 and metric != PROBABILITY)):
            raise InputError(f"The {metric} of `threshold` must lie between 0 and 1; got {found[4]}{found[5]}.")
        return cls(metric, found[2], least)

    def about(self, classes: Array, masses: Array, tagged: bool) -> "Rule":
        """Return the rule with its class named. This refuses what has no thresholds."""
        if tagged and self.label is not None:
            raise InputError("With tags, `threshold` sets one for each. Leave out the name.")
        if not tagged and len(classes) != 2:
            advice = "To leave doubtful rows unassigned, use `reject`."
            raise InputError(f"`threshold` is for two classes, or for tags, but there are {len(classes)}. {advice}")
        if self.label is not None:
            return self._replace(label=str(class_named(self.label, classes.tolist())))
        return self if tagged else self._replace(label=str(classes[positive_index(classes, masses)]))

    def index_among(self, classes: Array) -> int:
        return list(map(str, classes.tolist())).index(str(self.label))

    def __str__(self) -> str:
        return self.metric + f"[{self.label}]" * (self.label is not None) + f">={self.least:.15g}" * bool(self.least)


def at_probability(rule: Rule, head: Head) -> Array:
    assert head.probabilities
    factor = head.probabilities.factor
    biases = head.probabilities.biases
    if head.tagged:
        return (logit(rule.least) - biases) / factor
    odds = logit(rule.least) * (1 if rule.index_among(head.classes) else -1)
    return (odds - np.diff(biases)) / (2 * factor)


def found_for(rule: Rule, outcome: Outcome, groups: Sequence[Outcome] = ()) -> Array:
    """Return the threshold of each score, which is infinite where no row is to get the class or tag.

    A class or tag that the rows lack keeps its threshold of zero. If the rows come in ``groups``, a condition must also
    hold beyond their differences.
    """
    curves = outcome.curves()
    tagged = outcome.model.head.tagged
    if not tagged:
        curves = {index: curve for index, curve in curves.items() if index == outcome.class_list.positive}
    if rule.metric == "f1_micro":
        points = _best_micro_f1(list(curves.values()))
    elif rule.metric in CONDITIONS:
        rests = list(without_each(groups)) if len(groups) > 1 else []
        points = _points_under(rule, outcome, rests, curves)
    else:
        points = [_best(_merits(rule, curve)) for curve in curves.values()]
    cuts = np.array(list(map(Curve.cut_after, curves.values(), points)))
    if not tagged:
        return (cuts if outcome.class_list.positive else -cuts) if curves else np.zeros(1)
    if rule.metric == "recall":  # too few rows to tell, so it finds all that there are
        lowest = [curve.cut_after(int(curve.hits.argmax())) for curve in curves.values()]
        cuts = np.where(np.isinf(cuts), lowest, cuts)
    elif rule.metric != "precision":  # a surer row may yet come
        cuts = np.where(np.isinf(cuts), [max(curve.scores[0], 0) for curve in curves.values()], cuts)
    thresholds = np.zeros(outcome.model.n_known)
    thresholds[list(curves)] = cuts
    return thresholds


def is_met(rule: Rule, thresholds: Array) -> bool:
    """Return whether the rule's condition, if it has one, is met for some class or tag."""
    return rule.metric not in CONDITIONS or bool(np.isfinite(thresholds).any())


def check_thresholds(rule: Rule, thresholds: Array, outcome: Outcome) -> None:
    """Refuse thresholds of two classes that do not do what the rule asks, and warn of such tags."""
    curves = outcome.curves()
    if outcome.model.head.tagged:
        _warn_of_tags(rule, thresholds, outcome, curves)
        return
    if outcome.class_list.positive not in curves:
        raise InputError("The held-out rows lack a class, so no threshold can be set. Hold out more, or other groups.")
    if is_met(rule, thresholds):
        return
    best = getattr(curves[outcome.class_list.positive], rule.metric).max()
    if best < rule.least:
        raise UnmetRequirement(f"No threshold gives {rule} on the held-out rows: the best is {best:.4g}.")
    raise UnmetRequirement(
        f"No threshold is sure to give {rule}: too few held-out rows show it. Ask for less, or use `folds`."
    )


def _warn_of_tags(rule: Rule, thresholds: Array, outcome: Outcome, curves: dict[int, Curve]) -> None:
    if rule.metric == "recall":
        unsuited = [
            index for index, point in zip(curves, _points_under(rule, outcome, [], curves), strict=True) if point < 0
        ]
        fate = "that recall is not assured"
    else:
        unsuited = [index for index, curve in curves.items() if thresholds[index] >= curve.scores[0]]
        fate = "no row gets those" if rule.metric in CONDITIONS else "hardly any row gets those"
    if unsuited:
        names = readable(outcome.class_list.known[unsuited].tolist())
        warnings.warn(f"No threshold suits {rule} for {names} on so many held-out rows, so {fate}.", stacklevel=2)


def _best_micro_f1(curves: list[Curve]) -> list[int]:
    """Dinkelbach's method: at the best F1 over all tags, each takes the rows of which half that share are right."""
    level = 0.0
    n_true = sum(curve.hits[-1] for curve in curves)
    for _ in range(_DINKELBACH_STEPS):
        points = [_best(curve.hits - level / 2 * (curve.hits + curve.alarms)) for curve in curves]
        chosen = zip(curves, points, strict=True)
        taken = [(curve.hits[point], curve.alarms[point]) for curve, point in chosen if point >= 0]
        hits, alarms = np.sum([(0, 0), *taken], axis=0)
        last_level = level
        level = 2 * hits / max(n_true + hits + alarms, TINY)
        if level == last_level:
            break
    return points


def _merits(rule: Rule, curve: Curve) -> Array:
    """Return how much better each point is than calling no row."""
    if rule.metric == "f1":
        return curve.f1
    if rule.metric == "accuracy":
        return curve.hits - curve.alarms
    return curve.recall - curve.false_positive_rate


def _points_under(rule: Rule, outcome: Outcome, rests: Sequence[Outcome], curves: dict[int, Curve]) -> list[int]:
    rows = row_weights_of(outcome, curves)
    return [_best_under(rule, outcome, rests, index, curve, rows[index]) for index, curve in curves.items()]


def _best_under(
    rule: Rule, outcome: Outcome, rests: Sequence[Outcome], index: int, curve: Curve, row: RowWeights
) -> int:
    """Return the best point at which the lower confidence bound meets the condition, or -1.

    ``rests`` are the outcomes without each set of groups.
    """
    coarseness = coarseness_for(outcome.model.n_known)
    doubt = coarseness * is_pooled(outcome.tally.n_rows, coarseness)  # the share by which counts may be off
    merits = curve.hits if rule.metric == "precision" else curve.precision
    estimate = along_curve(rule.metric, curve, row, doubt)
    if rests:
        with np.errstate(invalid="ignore"):
            replicates = [getattr(Curve.of(rest.tally.rankings, index, curve.scores), rule.metric) for rest in rests]
        between = jackknife_variance(np.nan_to_num(replicates), _TAIL)
        estimate = estimate._replace(variance=np.maximum(estimate.variance, between))
    # Exact bounds are slow, so only the points that a generous one passes get them.
    passing = estimate.value + ndtri(_TAIL) * np.sqrt(estimate.variance) / 2 >= rule.least
    passing[passing] = Estimate(*(field[passing] for field in estimate)).bounds(tail=_TAIL)[0] >= rule.least
    return _best(merits * passing)


def _best(merits: Array) -> int:
    return int(merits.argmax()) if merits.max() > 0 else -1
