"""Folds, thresholds, rejection, and the comparison with guessing."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import beta
from sklearn import metrics
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

import rpdask
from rpdask import CompressiveFLD, InputError, LogisticRegression, SamplingSVC, evaluate, fit_and_validate, ingest
from rpdask.datasets.dataset import rows_of
from rpdask.errors import UnmetRequirement
from rpdask.estimators.evaluation import drawn_of
from rpdask.validation.splits import Holdout
from tests.samples import blobs, tagged


def rare(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, (rng.logistic(size=n) < 2 * X[:, 0] - 4).astype(int)


def splits(X, y, **how):
    """As row numbers."""
    data = rows_of(ingest(np.arange(len(X), dtype=float)[:, None], y=y))
    found = Holdout(**how).splits(data, 0).splits
    return [[np.flatnonzero(mask.bits(0, len(X))) for mask in (split.train, split.held)] for split in found]


def held_out_scores(model, X, y):
    """With the thresholds that the refitted model's stand for, on the scale of those scores."""
    ((train, test),) = splits(X, y)
    trial = clone(model).fit(X[train], y[train])
    old, new = (np.sort(own.decision_function(X[train]).reshape(len(train), -1).T) for own in (trial, model))
    thresholds = np.array(list(map(np.interp, model.thresholds_, new, old)))
    return trial.decision_function(X[test]), y[test], thresholds


@pytest.mark.parametrize("grouped", [False, True])
def test_folds_are_pooled_as_if_one_model_had_scored_all_rows(grouped):
    X, y = blobs(300, 5, 4, separation=2)
    groups = np.where(y == 0, 0, np.arange(300) % 7) if grouped else None  # so that a fold's model lacks a class
    model, predicted, folds = CompressiveFLD(), np.full(300, -1), splits(X, y, by=groups, n_folds=3)
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(300))
        assert not grouped or set(groups[train]).isdisjoint(groups[test])
        predicted[test] = clone(model).fit(X[train], y[train]).predict(X[test])
    found = fit_and_validate(model, X, y, by=groups, folds=3)
    np.testing.assert_array_equal(found.confusion_matrix, metrics.confusion_matrix(y, predicted))
    assert [own.accuracy for own in found.folds] == pytest.approx(
        [np.mean(predicted[test] == y[test]) for _, test in folds]
    )
    np.testing.assert_allclose(model.coef_, clone(model).fit(X, y).coef_)


def test_no_model_sees_rows_that_are_newer_than_those_it_is_scored_on():
    (X, y), days = blobs(240), np.array([f"2026-{9 + own % 4}-01" for own in range(240)])
    for month, (train, test) in enumerate(splits(X, y, last=days, n_folds=2), 2):
        assert (set(train % 4), set(test % 4), len(train) + len(test)) == (set(range(month)), {month}, 60 * month + 60)


@pytest.mark.parametrize("names", [np.array([0, 1]), np.array(["ok", "fraud"])])
@pytest.mark.parametrize("rule", ["f1", "accuracy", "balanced_accuracy", "precision>=0.5", "recall>=80%"])
def test_a_threshold_is_the_best_of_all_cuts_of_the_held_out_scores(rule, names):
    X, y = rare(20_000)
    model = LogisticRegression(0.001, tol=1e-9)
    fit_and_validate(model, X, names[y], threshold=rule)
    scores, truth, threshold = held_out_scores(model, X, names[y])
    sign = 1 if names[1] > names[0] else -1
    truth = truth == names[1]
    called = sign * scores >= np.append(sign * threshold, np.sort(sign * scores))[:, None]
    hits = called[:, truth].sum(axis=1)
    precision = hits / called.sum(axis=1)
    recall = hits / truth.sum()
    merits = {
        "f1": 2 * precision * recall / np.maximum(precision + recall, 1e-9),
        "accuracy": (called == truth).mean(axis=1),
        "balanced_accuracy": (recall + 1 - called[:, ~truth].mean(axis=1)) / 2,
        "precision>=0.5": recall * (beta.ppf(0.01, hits, called.sum(axis=1) - hits + 1) >= 0.5),
        "recall>=80%": precision * (beta.ppf(0.01, hits, truth.sum() - hits + 1) >= 0.8),
    }[rule]
    assert merits[0] == pytest.approx(merits.max())
    np.testing.assert_array_equal(
        model.predict(X), model.classes_[1 * (model.decision_function(X) > model.thresholds_)]
    )


@pytest.mark.parametrize(("metric", "seed"), list(product(["precision", "recall"], range(3))))
def test_a_condition_holds_although_many_rows_are_pooled(metric, seed):
    found = fit_and_validate(CompressiveFLD(), *rare(200_000, seed), threshold=f"{metric}>=0.5", holdout=0.5)
    assert 0.5 <= found.intervals[metric][0] < 0.51


@pytest.mark.parametrize("model", [LogisticRegression(), SamplingSVC(probability=True), CompressiveFLD()])
@pytest.mark.parametrize(("rule", "column"), [(0.2, 1), ("probability[0]>=0.2", 0)])
def test_a_probability_as_the_threshold(model, rule, column, tmp_path):
    fit_and_validate(model, *(data := rare(500)), threshold=rule)
    rpdask.save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        rpdask.load(tmp_path / "model").predict(data[0]) == column, model.predict_proba(data[0])[:, column] > 0.2
    )


def test_the_thresholds_of_tags_give_the_best_micro_f1_of_all_combinations():
    (X, Y), model = tagged(400, 4, 3), LogisticRegression()
    fit_and_validate(model, X, Y, threshold="f1_micro")
    scores, truth, thresholds = held_out_scores(model, X, Y)
    called = scores[None] >= np.vstack([scores, [np.inf] * 3])[:, None]
    hits, calls = (
        (own.sum(axis=1)[:, None, None, 0] + own.sum(axis=1)[:, None, 1] + own.sum(axis=1)[:, 2])
        for own in (called * truth, called)
    )
    assert metrics.f1_score(truth, scores > thresholds, average="micro") == pytest.approx(
        (2 * hits / (calls + truth.sum())).max()
    )


def test_a_tag_that_micro_f1_gives_up_is_named_and_still_goes_to_a_sure_row():
    X, Y = tagged(2000, 4, 2)
    # It grows likelier along a column, yet the rows that score highest all lack it.
    faint = (np.random.default_rng(0).random(2000) < 0.1) & (X[:, 0] > 0) & (X[:, 0] < 0.8)
    with pytest.warns(UserWarning, match="No threshold suits f1_micro for 2"):
        fit_and_validate(model := LogisticRegression(), X, np.column_stack([Y, faint]), threshold="f1_micro")
    assert model.predict([[1, 0, 0, 0], [300, 0, 0, 0]])[:, 2].tolist() == [0, 1]


@pytest.mark.parametrize("model", [LogisticRegression(), SamplingSVC(kernel="rbf"), CompressiveFLD()])
def test_rejection_keeps_its_share_on_new_rows_and_finds_an_unseen_class(model, tmp_path):
    X, y = blobs(6000, 12, 6, separation=6)
    train = (np.arange(6000) < 3000) & (y < 5)
    assert fit_and_validate(model, X[train], y[train], folds=3, reject=0.1).unassigned == pytest.approx(0.1, abs=0.02)
    rpdask.save(model, tmp_path / "model")
    predicted, found = rpdask.load(tmp_path / "model").predict(X[~train]), evaluate(model, X[~train], y[~train])
    rejected = predicted == "unassigned"
    assert rejected[y[~train] < 5].mean() == pytest.approx(0.1, abs=0.04)
    assert rejected[y[~train] == 5].mean() == pytest.approx(found.per_class[5]["unassigned"])
    assert found.per_class[5]["unassigned"] > 0.6
    assert (found.accuracy, found.confusion_matrix[:, -1].sum()) == (
        pytest.approx(np.mean(predicted == y[~train])),
        rejected.sum(),
    )


@pytest.mark.parametrize("model", [CompressiveFLD(), LogisticRegression()], ids=type)
def test_rejection_is_near_a_plain_cut_where_new_rows_only_lack_the_known_signs(model):
    rng = np.random.default_rng(0)
    y = rng.integers(12, size=9000)
    strengths = rng.gamma(3, size=9000) * np.linspace(1, 4, 12)[y] * (y < 10)
    X = np.eye(12)[y] * strengths[:, None] + rng.normal(size=(9000, 12)) * np.where(y < 10, 1, 0.4)[:, None]
    train = (np.arange(9000) < 6000) & (y < 10)
    fit_and_validate(model, X[train], y[train], folds=3, reject=0.05)
    new = y[6000:] >= 10
    rejected = model.predict(X[6000:]) == "unassigned"
    top = model.decision_function(X[6000:]).max(axis=1)
    plain = top < np.quantile(top[~new], rejected[~new].mean())
    assert rejected[new].mean() > 0.75 * plain[new].mean() > 0.1


def test_a_fit_that_only_guesses_says_so_unless_a_threshold_mends_it(tmp_path):
    X, y = blobs(3000, 4, 2)
    X, y = (values[(y == 0) | (np.arange(3000) < 400)] for values in (X, y))
    with pytest.warns(UserWarning, match="Even on its training rows.*scores do rank"):
        LogisticRegression(C=1e-6).fit(X, y)
    with pytest.warns(UserWarning, match="Even on its training rows.*scores do rank"):
        LogisticRegression(C=1e-6).fit(rpdask.ingest(X, tmp_path / "store", y=y))
    assert fit_and_validate(LogisticRegression(C=1e-6), X, y, threshold="f1").verdict is None


@pytest.mark.parametrize(("how", "group", "folds"), [("last", 3, None), ("last", 0, None), ("by", 0, 4)])
def test_rejection_covers_a_class_that_only_one_group_has(how, group, folds):
    X, y = blobs(1500, 12, 4, separation=6)
    groups = {how: np.where(y == 1, group, np.arange(1500) % 4)}
    with pytest.warns(UserWarning, match="rows of 1 are held out at random"):
        fit_and_validate(model := LogisticRegression(), X, y, **groups, folds=folds, reject=0.05)
    assert all(np.mean(model.predict(X[y == own]) == own) > 0.85 for own in range(4))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_baseline_is_scikit_learns_dummy_and_the_top_is_its_top(n_classes):
    (X, y), weights = blobs(200, 4, n_classes), np.arange(200) % 3
    model, own = LogisticRegression().fit(X, y), {"sample_weight": weights}
    found, dummy = evaluate(model, X, y, top=n_classes // 2, **own), DummyClassifier().fit(X, y, weights)
    guess, rates, chances = dummy.predict(X), dummy.predict_proba(X), model.predict_proba(X)
    truth, ranked = (y, rates[:, 1]) if n_classes == 2 else (np.eye(n_classes)[y], rates)
    expected = {
        "accuracy": metrics.accuracy_score(y, guess, **own),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, guess, **own),
        "f1": metrics.f1_score(
            y, np.ones_like(y) if n_classes == 2 else guess, average="binary" if n_classes == 2 else "macro", **own
        ),
        "roc_auc": metrics.roc_auc_score(truth, ranked, **own),
        "average_precision": metrics.average_precision_score(truth, ranked, **own),
        "log_loss": metrics.log_loss(y, rates, **own),
        "top_k_accuracy": metrics.top_k_accuracy_score(y, ranked, k=found.top, **own),
    }
    assert {name: found.baseline[name] for name in expected} == pytest.approx(expected)
    in_top = metrics.top_k_accuracy_score(y, chances[:, 1] if n_classes == 2 else chances, k=found.top, **own)
    assert (found.top_k_accuracy, found.precision_at_k) == pytest.approx((in_top, in_top / found.top))


def test_the_verdict():
    X, y = rare(20_000)
    model = LogisticRegression().fit(X, y)
    assert evaluate(model, X, y).verdict is None
    assert (
        evaluate(model, X, y[::-1]).verdict
        == "The model's predictions are no better than always guessing the base rates."
    )
    few = [X[:, 0].argmax(), X[:, 0].argmin()]
    assert "so few rows" in evaluate(model, X[few], y[few]).verdict
    model.thresholds_ = np.sort(model.decision_function(X))[[-2]]  # it catches one
    assert "no better" in (verdict := evaluate(model, X, y).verdict)
    assert "threshold='f1'" in verdict


@pytest.mark.parametrize("data", [rare(40_000), blobs(9000, 4, 3), tagged(9000, 4, 3)], ids=["two", "three", "tags"])
def test_the_calibration_plot_tells_true_probabilities_from_timid_ones(data):
    true, timid = (drawn_of(evaluate(LogisticRegression(C).fit(*data), *data)).reliability for C in (1, 1e-4))
    np.testing.assert_allclose(*true, atol=0.06)
    assert timid.observed[-1] > timid.predicted[-1] + 0.1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"threshold": "best"}, "nearest"),
        ({"threshold": "precision"}, ">=VALUE"),
        ({"threshold": "f1>=0.5"}, "takes f1"),
        ({"threshold": "precision<=0.5"}, "a probability such as"),
        ({"threshold": 1.5}, "between 0 and 1"),
        ({"threshold": 0.5}, "probability=True"),
        ({"threshold": "f1[spam]"}, "no 'spam'"),
        ({"reject": 5}, "below 1"),
        ({"reject": 0.001}, "1000 held-out rows"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 3, "holdout": 0.1}, "by itself"),
        ({"folds": 3, "by": np.arange(300) % 2}, "only 2"),
        ({"last": np.zeros(300)}, "too few different values"),
        ({"top": 3}, "at most 2"),
    ],
)
def test_mistakes(settings, cause):
    with pytest.raises(InputError, match=cause):
        fit_and_validate(SamplingSVC(), *blobs(), **settings)


def test_what_cannot_be_had_is_said():
    with pytest.raises(InputError, match="use `reject`"):
        fit_and_validate(SamplingSVC(), *blobs(n_classes=3), threshold="f1")
    with pytest.raises(UnmetRequirement, match=r"the best is 0\.5"):
        fit_and_validate(SamplingSVC(), np.ones((100, 1)), np.arange(100) % 2, threshold="precision>=0.9")


def test_rejection_is_refused_where_a_class_has_its_name():
    X, y = blobs(300)
    with pytest.raises(InputError, match="so is a class"):
        fit_and_validate(CompressiveFLD(), X, np.array(["T", "unassigned"])[y], reject=0.1)
