"""`AutoClassifier`: a linear model on the features, and with the C, that held-out rows choose."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from rpdask.datasets.dataset import Dataset, labels_of
from rpdask.datasets.subsets import counted_rows, rows_with_targets
from rpdask.encoding.columns import Words
from rpdask.engine.rows import Rows
from rpdask.errors import check_positive
from rpdask.estimators.base import FittedField, adopt, fitted_of
from rpdask.estimators.binning import RandomBins
from rpdask.estimators.classifier import Classifier, check_two_classes
from rpdask.estimators.evaluation import Evaluation, as_plain, from_plain
from rpdask.estimators.linear import LogisticRegression, SamplingSVC
from rpdask.estimators.pipelines import classifier_of, estimators_of, whole_model
from rpdask.estimators.search import Decisions, SelfValidating, Validation
from rpdask.estimators.terms import choose_terms
from rpdask.estimators.transformers import AUTO, Scaler
from rpdask.estimators.tuning import FEWEST_OF_A_CLASS, Tuned, Tuning
from rpdask.ingestion.objects import given_rows, is_table, is_text_column, rows_with_texts
from rpdask.models.model import Fitted, Model
from rpdask.native.random import seed_from
from rpdask.solvers.bins.fields import suit_bins
from rpdask.validation.pooled_calibration import MANY_CLASSES
from rpdask.validation.splits import Holdout

THRESHOLD_OF_TAGS = "f1_micro"
TOL_OF_THE_SVM = 0.03  # A finer one predicts no better, and keeps up to three times the weights.
_DECISIONS = {"threshold": "threshold_rule", "reject": "reject"}  # their flags, and their facts


def features_to_try(data: Rows, holdout: Holdout) -> list[dict[str, Any]]:
    """Return them as the command's flags. Crosses may only recognise a group or a period, so are then also left out."""
    if data.schema.counts is not None:  # with unit variance, a weakly expressed marker gene counts too
        return [{"scale": AUTO}, {"scale": f"{AUTO},standard"}]
    if not suit_bins(counted_rows(data)):
        return [{"scale": AUTO}]
    is_random = holdout.by is None and holdout.last is None
    return [{"scale": AUTO}, {"crosses": AUTO}] + [{"crosses": 0}] * (not is_random)


def suit_the_svm(data: Rows) -> bool:
    """Return whether these are sparse rows of so many classes or tags that each is best learnt by itself."""
    if not data.sparse:
        return False
    labels = labels_of(Dataset(counted_rows(data)))
    can_hold_out = np.count_nonzero(labels.counts >= FEWEST_OF_A_CLASS) > 1
    return len(labels.classes) >= MANY_CLASSES and bool(can_hold_out)


def with_thresholds_of_tags(validation: Validation, data: Rows) -> Validation:
    if not data.tagged or validation.decisions.threshold:
        return validation
    return replace(validation, decisions=Decisions.parse(THRESHOLD_OF_TAGS, validation.decisions.reject))


class AutoClassifier(SelfValidating, Classifier):
    """A good classifier with no settings: the command ``fit`` with no flags.

    It tries logistic regression after ``Scaler("auto")`` and, for a table, after `RandomBins`, each with several values
    of C. Up to 200,000 rows take part. The best is fitted to all rows once, to a tolerance that the held-out rows
    justify. Tags also get their thresholds. Text in a table is tried as words, pairs and characters. Sparse rows of 64
    classes or tags or more get a calibrated `SamplingSVC` instead, which learns each by itself.

    Parameters
    ----------
    max_time : float, optional
        Seconds within which to end. If those are too few for all rows, it warns and takes a random part.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    classes_ : array
    choices_ : dict
        By the names of the command's flags.
    validation_ : Evaluation or None
        What to expect on new rows. No row judges a choice that it has helped to make. With more than 200,000 rows it
        is that of the sample's model, and so rather too low. There is none for fewer than 20 rows.
    duality_gap_ : float
    converged_ : bool

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> model = AutoClassifier().fit(*make_moons(3000, noise=0.2, random_state=0))
    >>> model.choices_["crosses"], model.validation_.accuracy > 0.95
    ('auto', True)
    """

    choices_ = FittedField("facts.choices")
    duality_gap_ = FittedField("facts.duality_gap")
    converged_ = FittedField("facts.converged")
    history_ = FittedField("facts.history")
    _cheap_to_vary = ""
    _held_out: Evaluation | None = None
    """With its curves and some of its rows, which are never saved."""

    def __init__(self, *, max_time: float | None = None, random_state: Any = 0) -> None:
        self.max_time = max_time
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, by: Any = None, last: Any = None) -> Self:
        """Learn from X and its labels. ``by`` and ``last`` hold out whole groups or the newest rows, as in
        `fit_and_validate`.
        """
        validation = Validation(Holdout(by=by, last=last), Decisions())
        self._validate(self._training_rows(X, y, sample_weight), validation, validates_all_rows=False)
        return self

    @property
    def validation_(self) -> Evaluation | None:
        plain = fitted_of(self).facts["validation"]
        return self._held_out or (plain and from_plain(plain))

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.max_time is not None:
            check_positive("max_time", self.max_time, below=None)

    def _as_rows(self, X: Any, y: Any, weights: Any = None, model: Model | None = None) -> Rows:
        """A table's text is read again, if other terms than words suit it."""
        data = super()._as_rows(X, y, weights, model)
        if model or not (data.schema.of_kind(Words) and (is_table(X) or is_text_column(X))):
            return data
        self._terms = choose_terms(rows_with_texts(X, y), seed_from(self.random_state), seconds=self.max_time)
        return given_rows(X, y, weights, None, **self._terms) if self._terms else data

    def _begin_fit(self, data: Rows) -> Rows:
        """The steps that it tries fit the table's encoding, each to its own rows."""
        self._forget_fit()
        return data

    def _labelled(self, data: Rows) -> Rows:
        return rows_with_targets(data)

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        self._validate(data, Validation(Holdout(), Decisions()), validates_all_rows=False)
        return [self._fitted]

    def _validate(self, data: Rows, validation: Validation, validates_all_rows: bool) -> Evaluation | None:
        self._forget_fit()
        if not data.tagged:
            check_two_classes(counted_rows(data))
        seed = seed_from(self.random_state)
        is_svm = suit_the_svm(data)
        classifier = SamplingSVC(tol=TOL_OF_THE_SVM) if is_svm else LogisticRegression()
        templates = [
            _pipeline_for(features, classifier, seed) for features in features_to_try(data, validation.holdout)
        ]
        validation = replace(validation, calibrates=is_svm)
        tuning = Tuning(
            templates,
            with_thresholds_of_tags(validation, data),
            seed,
            is_automatic=True,
            chooses_tol=True,
            validates_all_rows=validates_all_rows,
            seconds=self.max_time or inf,
        )
        tuned, result = tuning.run(data)
        tuning.fit(tuned, result, data)
        return holding(self, tuned, self.__dict__.pop("_terms", {})).validation_

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_held_out"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def holding(classifier: AutoClassifier, tuned: Tuned, terms: dict[str, int]) -> AutoClassifier:
    """Return the classifier, with this fitted choice. ``terms`` are the options that were chosen for reading text."""
    fitted = replace(fitted_of(classifier_of(tuned.model)), model=whole_model(tuned.model))
    plain = tuned.held_out and as_plain(tuned.held_out)
    classifier._held_out = tuned.held_out  # noqa: SLF001
    return adopt(classifier, fitted.with_facts(choices=_choices_of(tuned.model) | terms, validation=plain))


def _pipeline_for(features: dict[str, Any], classifier: Any, seed: int) -> Any:
    classifier = clone(classifier).set_params(random_state=seed)
    if "crosses" in features:
        return make_pipeline(RandomBins(features["crosses"], random_state=seed), classifier)
    return make_pipeline(*map(Scaler, features["scale"].split(",")), classifier)


def _choices_of(model: Any) -> dict[str, Any]:
    *transformers, classifier = estimators_of(model)
    choices: dict[str, Any] = {"method": "logistic"}
    if isinstance(classifier, SamplingSVC):
        choices = {"method": "svm", "probability": True}
    if transformers and isinstance(bins := transformers[0], RandomBins):
        choices |= {"crosses": bins.n_crosses} | ({"cross": list(map(list, bins.crosses))} if bins.crosses else {})
    else:
        choices["scale"] = ",".join(scaler.kind for scaler in transformers) or "none"
    choices |= {"C": classifier.C, "tol": classifier.tol} | ({"balanced": True} if classifier.class_weight else {})
    facts = fitted_of(classifier).facts
    return choices | {flag: facts[name] for flag, name in _DECISIONS.items() if name in facts}
