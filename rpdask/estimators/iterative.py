"""Classifiers that minimise a penalised loss in rounds, until a duality gap certifies the result."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rpdask.algorithms.preparing.units import warn_of_units
from rpdask.algorithms.rounds import Limits
from rpdask.algorithms.training import class_weights
from rpdask.datasets.counting import judged_rows
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count, check_positive
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.compression import CompressingClassifier, Maps
from rpdask.maps.projections.principal import Principal
from rpdask.models.model import Fitted
from rpdask.native.jit import Array
from rpdask.native.random import seed_from


class IterativeClassifier(CompressingClassifier):
    """A subclass runs its algorithm in ``_minimise``."""

    C: float
    tol: float
    max_rounds: int
    max_time: float | None
    class_weight: Any
    random_state: Any

    duality_gap_ = FittedField("facts.duality_gap")
    converged_ = FittedField("facts.converged")
    history_ = FittedField("facts.history")
    _cheap_to_vary = "C"
    _name: ClassVar[str]

    def _minimise(
        self, data: Rows, maps: Maps, costs: Array, limits: Limits, last: Fitted | None, seed: int
    ) -> list[Fitted]:
        """A fit for each row of ``costs``, which is C times the classes' weights."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        super()._check_settings()
        check_positive("tol", self.tol, below=1)
        check_count("max_rounds", self.max_rounds)
        if self.max_time is not None:
            check_positive("max_time", self.max_time, below=None)

    @property
    def _learns_tags(self) -> bool:
        return getattr(self, "kernel", "linear") == "linear"

    def _labelled(self, data: Rows) -> Rows:
        if not (data.tagged and self._learns_tags):
            return super()._labelled(data)
        if len((tags := (data := judged_rows(data)).labelled).classes) < 2:
            raise InputError(f"Training needs two tags or more, but there are only {tags.classes.tolist()}.")
        if tags.counts.sum() == data.n_rows:
            warnings.warn("The rows have one tag each. In a cell, put commas between tags.", stacklevel=4)
        return data

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._learns_tags
        return tags

    def _what_mixes_columns(self, maps: Maps) -> str | None:
        return "the projection" if maps.steps else None

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        seed = seed_from(self.random_state)
        costs = np.multiply.outer([own.C for own in variants], class_weights(self.class_weight, data.labelled))
        limits = Limits(self.tol, self.max_rounds, sum(own.max_time or np.inf for own in variants))
        maps = self._fit_maps(data, self.n_components, seed)
        if mixer := self._what_mixes_columns(maps):
            warn_of_units(data, mixer)
        maps, last = self._warm_start(data, maps, last)
        results = self._minimise(data, maps, costs, limits, last, seed)
        for variant, fitted in zip(variants, results, strict=True):
            if not fitted.facts["converged"]:
                self._warn_of_gap(variant.C, fitted.facts)
        return list(map(maps.noted_in, results))

    def _warm_start(self, data: Rows, maps: Maps, last: Fitted | None) -> tuple[Maps, Fitted | None]:
        """The maps to use, and as much of the last fit as can start this one."""
        head = last and last.model.required_head
        if not (last and head and head.tagged == data.tagged and np.array_equal(head.classes, data.labelled.classes)):
            return maps, None
        old = Maps.of(last)
        if maps.are_like(old) and last.model.n_features == data.n_features:
            learnt = any(isinstance(own, Principal) for own in maps.steps) or "scale" in (maps.settings or {}).values()
            if self.random_state is None and not learnt:  # a new random matrix would make the last solution worthless
                return old, last
            if maps.settings == old.settings:
                return maps, last
        return maps, replace(last, updating=None)

    def _warn_of_gap(self, C: float, facts: dict[str, Any]) -> None:
        warnings.warn(
            f"{self._name} with C={C:g} stopped after {len(facts['history'])} rounds at a duality gap of "
            f"{facts['duality_gap']:.1e}, above tol={self.tol:g}. Scale the features, lower C, or allow more time or "
            "rounds.",
            ConvergenceWarning,
            stacklevel=5,
        )
