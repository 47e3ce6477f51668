"""Whether the linear models converge on real data, as users first give it."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.stats import gmean

from rpdask import LogisticRegression, SamplingSVC, Scaler
from rpdask.datasets.dataset import rows_of
from rpdask.engine.outputs import in_memory
from workflows import datasets
from workflows.benchmarks.objectives import Liblinear, Race
from workflows.benchmarks.timing import best_time, judge, report
from workflows.real_sets import REAL_SETS, RealSet

_COSTS = 0.01, 1, 100
_QUICK = 10  # seconds
_MOST_SECONDS = 25  # of a fit


class _Fit(NamedTuple):
    C: float
    seconds: float
    has_converged: bool


def _fits_to(real_set: RealSet) -> list[_Fit]:
    raw = real_set.load(datasets.folder())
    forms = {"raw": raw, "standard": Scaler("standard").fit_transform(raw)}
    fits = []
    for form, kind, C in product(forms, (SamplingSVC, LogisticRegression), _COSTS):
        estimator = kind(C, max_time=_MOST_SECONDS, random_state=0)
        seconds, model = best_time(partial(estimator.fit, forms[form]), 1)
        remark = f"{len(model.history_)} rounds, gap {model.duality_gap_:.0e}"
        report(f"{real_set.name}, {form}, {kind.__name__}, C = {C}", seconds, remark=remark)
        fits.append(_Fit(C, seconds, model.converged_))
    return fits


def _summarise(name: str, fits: list[_Fit]) -> None:
    for C in _COSTS:
        own = [fit for fit in fits if fit.C == C]
        n_converged = sum(fit.has_converged for fit in own)
        n_quick = sum(fit.has_converged and fit.seconds <= _QUICK for fit in own)
        typical = gmean([fit.seconds for fit in own])
        counts = f"of {len(own)} fits, {n_quick} converged in {_QUICK} s and {n_converged} in {_MOST_SECONDS} s"
        print(f"  => {name}, C = {C}: {counts}; geometric mean {typical:.2g} s")


def converge_on_real_sets() -> None:
    """both models on 30 real sets, raw and standardised, at three values of C"""
    for name, is_held_out in ("held-out sets", True), ("sets that the solver was tuned on", False):
        with warnings.catch_warnings(action="ignore"):
            fits = [fit for own in REAL_SETS if own.is_held_out == is_held_out for fit in _fits_to(own)]
        _summarise(name, fits)


def _speedups_on(real_set: RealSet) -> Iterator[tuple[str, float]]:
    """LIBLINEAR has no softmax, so logistic regression races only on two classes."""
    raw = real_set.load(datasets.folder())
    y = np.unique(np.asarray(raw.y), return_inverse=True)[1]
    for form, data in ("raw", raw), ("standard", Scaler("standard").fit_transform(raw)):
        X = in_memory(rows_of(data).features_only())
        for kind in (SamplingSVC, LogisticRegression)[: 2 if y.max() == 1 else 1]:
            print(f" {real_set.name}, {form}, {kind.__name__}")
            race = Race(kind(max_time=_MOST_SECONDS, random_state=0).fit(X, y), X, y)
            peer = race.peer("multicore LIBLINEAR", Liblinear(1, is_logistic=kind is LogisticRegression))
            yield kind.__name__, peer.seconds / race.as_far_as(peer, X, y)


def race_on_real_sets() -> None:
    """the time to the objective of multicore LIBLINEAR at C = 1, on the same sets in memory"""
    for name, is_held_out in ("held-out sets", True), ("sets that the solver was tuned on", False):
        with warnings.catch_warnings(action="ignore"):
            results = [pair for own in REAL_SETS if own.is_held_out == is_held_out for pair in _speedups_on(own)]
        for model in dict(results):
            speedups = [speedup for kind, speedup in results if kind == model]
            print(f"  => {model}: ahead in {sum(speedup > 1 for speedup in speedups)} of {len(speedups)} races")
            judge(f"{name}, {model} / LIBLINEAR", 1, gmean(speedups), 3)


BENCHMARKS = [converge_on_real_sets, race_on_real_sets]
