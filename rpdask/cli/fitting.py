"""How `fit` gets from its flags to a model: it tries what is listed or left open, and fits the best to all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from rpdask.cli.choices import (
    NO_SCALER,
    Chain,
    build_grid,
    check_no_class_is_lost,
    has_features,
    leaves_cost_open,
    may_take_cells,
    method_of,
    open_kernel_settings,
    update_model,
    with_defaults,
)
from rpdask.cli.display import Facts, evaluation_facts
from rpdask.cli.options import Choices, as_flags
from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.subsets import subset
from rpdask.engine.checkpoint import remembered
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.auto import (
    TOL_OF_THE_SVM,
    AutoClassifier,
    features_to_try,
    holding,
    suit_the_svm,
    with_thresholds_of_tags,
)
from rpdask.estimators.evaluation import METRICS, Evaluation
from rpdask.estimators.kernel_tuning import KernelTuning
from rpdask.estimators.pipelines import classifier_of
from rpdask.estimators.search import Decisions, Validation
from rpdask.estimators.transformers import AUTO
from rpdask.estimators.tuning import Tuning
from rpdask.runtime import progress

_MOST_EXACT_ROWS = 300_000  # take two cores up to a few minutes
_MOST_EXACT_TRIAL = 20_000
_FEW_ROWS = 4000  # With more, a choice among a few settings hardly flatters their folds.


class Outcome(NamedTuple):
    model: Chain | None
    """There is none if a requirement is not met."""
    facts: Facts
    held_out: Evaluation | None = None


@dataclass
class Fitting:
    choices: Choices
    validation: Validation
    holds_out: bool
    """Whether the flags ask for that."""
    unmet: Callable[[Facts], str]
    """It names the requirements that held-out figures miss."""
    terms: dict[str, int]
    """The reading options that were chosen for text."""

    def anew(self, dataset: Dataset) -> Outcome:
        data = rows_of(dataset)
        choices = with_defaults(self.choices, data.n_features, len(data.labels.classes) if data.labels else 0)
        if choices["method"] == AUTO or leaves_cost_open(choices):
            return self._tuned(choices, data)
        if names := open_kernel_settings(choices):
            choices = self._with_kernel_settings(choices, names, data)
        if may_take_cells(choices) and data.n_rows > _MOST_EXACT_ROWS:
            progress.note(f"taking cells, since the exact SVM (--cells 1) may take minutes on {data.n_rows:,} rows")
            choices = choices | {"cells": AUTO}
        points, models = zip(*build_grid(choices), strict=True)
        if not self.holds_out:
            self.validation.decisions.fit(models[0], dataset)
            return Outcome(models[0], self._flags(choices))
        result = self.validation.search(models, data, choices["seed"])
        facts = _held_out_facts(result.held_out)
        if len(models) > 1:
            facts |= self._trial_facts(points, result.evaluations, points[result.best], models[0])
        if self.unmet(facts["holdout"]):
            return Outcome(None, facts)
        result.refit(models[result.best], data)
        return Outcome(models[result.best], facts | self._flags(choices | points[result.best]), result.held_out)

    def update(self, model: Chain, dataset: Dataset) -> Outcome:
        """A model of ``--method auto`` is fitted anew, with the choices that it has made."""
        if not isinstance(model, AutoClassifier):
            update_model(model, dataset)
            return Outcome(model, {})
        if (method := method_of(self.choices)) not in (AUTO, model.choices_["method"]):
            raise InputError(f"The model to update is of --method auto, which cannot become {method}.")
        check_no_class_is_lost(model.classes_, dataset)
        old = dict(model.choices_)
        decisions = Decisions.parse(old.pop("threshold", None), old.pop("reject", None))
        old.pop("probability", None)
        self.terms = {name: old.pop(name) for name in old.keys() & {"ngrams", "char_ngrams"}}
        if "cross" in old:
            old["cross"] = tuple(map(tuple, old["cross"]))
        choices = old | self.choices | {"method": AUTO}
        return replace(self, choices=choices, validation=replace(self.validation, decisions=decisions)).anew(dataset)

    def _with_kernel_settings(self, choices: Choices, names: list[str], data: Rows) -> Choices:
        """Rows that are to judge the model take no part. Where few are all held out in turn, a grid is listed."""

        def model_for(setting: Choices, n_rows: int) -> Chain:
            cells = {"cells": AUTO} if n_rows > _MOST_EXACT_TRIAL and may_take_cells(uncelled) else {}
            grid = build_grid(uncelled | setting | cells)
            return grid[len(grid) // 2][1]

        uncelled = {name: value for name, value in choices.items() if name != "cells"}
        tuning = KernelTuning(model_for, names, self.validation, choices["seed"], choices.get("max_time", inf))
        if self.holds_out:
            splits = self.validation.holdout.splits(data, choices["seed"])
            if splits.crossed and splits.data.n_rows < _FEW_ROWS:
                self.validation = replace(self.validation, metric=tuning.metric_for(data))
                return choices | tuning.grid(data)
            data = subset(splits.data, splits.splits[0].train)
        found, seconds = remembered(lambda: tuning.run(data))
        return choices | found | ({"max_time": seconds} if seconds < inf else {})

    def _tuned(self, choices: Choices, data: Rows) -> Outcome:
        is_automatic = choices["method"] == AUTO
        features: list[Choices] = [{}]
        if is_automatic:
            self.validation = with_thresholds_of_tags(self.validation, data)
        if is_automatic and not has_features(self.choices):
            choices = {name: value for name, value in choices.items() if name != "scale"}
            features = features_to_try(data, self.validation.holdout)
            if "C" in choices:  # which may be meant for the rows as they are
                features.append({"scale": NO_SCALER})
        if is_automatic and suit_the_svm(data):
            choices = choices | {"method": "svm", "tol": choices.get("tol", TOL_OF_THE_SVM)}
            self.validation = replace(self.validation, calibrates=True)
        grid = [(chosen | point, model) for chosen in features for point, model in build_grid(choices | chosen)]
        points, templates = zip(*grid, strict=True)
        tuning = Tuning(
            templates,
            self.validation,
            choices["seed"],
            chooses_cost="C" not in choices,
            is_automatic=is_automatic,
            chooses_tol=is_automatic and "tol" not in choices,
            validates_all_rows=self.holds_out,
            seconds=choices.get("max_time", inf),
        )
        progress.note("trying settings on held-out rows")
        tuned, result = tuning.run(data)
        classifier = classifier_of(tuned.model)
        best = points[tuned.template] | {"C": classifier.get_params()["C"]}
        facts = _held_out_facts(tuned.held_out) if tuned.held_out else {}
        if tuned.trials and tuned.held_out:
            tried = [points[template] | {"C": cost} for template, cost, _ in tuned.trials]
            facts |= self._trial_facts(tried, [evaluation for *_, evaluation in tuned.trials], best, tuned.model)
        if facts and self.unmet(facts["holdout"]):
            return Outcome(None, facts)
        if tuned.held_out and tuned.n_judged_rows < data.n_rows / 2:
            facts["holdout_sample"] = f"{tuned.n_judged_rows:,} rows. On all rows, the saved model should do better."
        tuning.fit(tuned, result, data)
        if not is_automatic:
            return Outcome(tuned.model, facts | self._flags(choices | best), tuned.held_out)
        model = holding(
            AutoClassifier(max_time=choices.get("max_time"), random_state=choices["seed"]), tuned, self.terms
        )
        return Outcome(model, facts | self._flags(choices | model.choices_), tuned.held_out)

    def _flags(self, choices: Choices) -> Facts:
        shown = {name: value for name, value in choices.items() if name != "max_time" and (name, value) != ("seed", 0)}
        return {"flags": as_flags(shown)}

    def _trial_facts(
        self, points: Sequence[Choices], evaluations: Sequence[Evaluation], best: Choices, model: Chain
    ) -> Facts:
        blank = dict.fromkeys(name for point in points for name in point)
        trials = [blank | point | _metrics(figures) for point, figures in zip(points, evaluations, strict=True)]
        return {"trials": trials, "best": best, "chosen_by": self.validation.metric_for(model)}


def _held_out_facts(held_out: Evaluation) -> Facts:
    facts: Facts = {"holdout": evaluation_facts(held_out)}
    if held_out.folds:
        numbered = enumerate(held_out.folds, 1)
        facts["folds"] = [{"fold": number, "n_rows": fold.n_rows} | _metrics(fold) for number, fold in numbered]
    return facts


def _metrics(evaluation: Evaluation) -> Facts:
    return {name: getattr(evaluation, name) for name in (*METRICS, "intervals")}
