"""Over many seeded draws, a held-out figure is that of the saved model on fresh rows, and its interval covers it."""

import warnings

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from rpdask import CompressiveFLD, LogisticRegression, SamplingSVC, evaluate, fit_and_validate
from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.inputs import as_rows
from rpdask.estimators.search import Decisions, Validation
from rpdask.validation.splits import Holdout


def two_classes(rng, n, intercept=0.0):
    X = rng.normal(size=(n, 3))
    return X, (rng.random(n) < expit(intercept + 1.5 * X[:, 0])).astype(int), {}


def rare(rng, n):
    return two_classes(rng, n, -3.5)


def four_classes(rng, n):
    y = rng.choice(4, n, p=[0.5, 0.3, 0.15, 0.05])
    return rng.normal(size=(n, 4)) + 2 * np.eye(4)[y], y, {}


def weighted(rng, n):
    X, y, _ = rare(rng, 5 * n)
    kept = (y == 1) | (rng.random(len(y)) < 0.1)
    return X[kept], y[kept], {"sample_weight": np.where(y[kept], 1.0, 10.0)}


def grouped(rng, n):
    groups = np.arange(n) // 25
    X, y, _ = two_classes(rng, n)
    return X + rng.normal(size=(n, 3))[groups], y, {"by": groups}


def tags(rng, n):
    X = rng.normal(size=(n, 4))
    return X, (rng.random((n, 4)) < expit(2 * X - 2 + rng.normal(size=(n, 1)))).astype(int), {}


SCENARIOS = {
    "small": (two_classes, 150, CompressiveFLD(), {}),
    "folds": (two_classes, 100, CompressiveFLD(), {"folds": 3}),
    "rare": (rare, 3000, CompressiveFLD(), {"threshold": "f1"}),
    "small C": (rare, 3000, LogisticRegression(1e-3), {"threshold": "recall>=0.5"}),
    "classes": (four_classes, 1000, CompressiveFLD(), {"top": 2}),
    "rejection": (four_classes, 1000, CompressiveFLD(), {"reject": 0.1}),
    "weights": (weighted, 1000, CompressiveFLD(), {"threshold": "f1"}),
    "groups": (grouped, 1500, CompressiveFLD(), {}),
    "tags": (tags, 1000, LogisticRegression(tol=1e-2), {"threshold": "f1_micro"}),
}


def simulate(name, n_draws):
    """Return for each metric a line of printed values, of true ones, of lower bounds and of upper ones."""
    draw, n, model, settings = SCENARIOS[name]
    rng = np.random.default_rng(0)
    *fresh, extras = draw(rng, 40_000)
    found = {}
    for _ in range(n_draws):
        X, y, given = draw(rng, n)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            printed = fit_and_validate(model, X, y, **given, **settings)
        true = evaluate(model, *fresh, sample_weight=extras.get("sample_weight"), top=settings.get("top"))
        for metric, bounds in printed.intervals.items():
            found.setdefault(metric, []).append([getattr(printed, metric), getattr(true, metric), *bounds])
    return {metric: np.transpose(draws) for metric, draws in found.items()}


def bias_of_weighted_average_precision():
    """Return that of scikit-learn's figure itself, on as many rows as are held out, where few heavy rows rank high."""
    rng = np.random.default_rng(1)

    def of_new_rows(n):
        X, y, extras = weighted(rng, n)
        return average_precision_score(y, X[:, 0], **extras)

    return np.mean([of_new_rows(200) for _ in range(300)]) - of_new_rows(40_000)


@pytest.mark.parametrize("n_draws", [30, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
def test_figures_are_unbiased_and_their_intervals_cover(name, n_draws):
    for metric, (printed, true, lower, upper) in simulate(name, n_draws).items():
        errors = printed - true
        # The refit has more rows, and scikit-learn's average precision is itself a little high on few rows.
        bias = bias_of_weighted_average_precision() if (name, metric) == ("weights", "average_precision") else 0
        assert abs(errors.mean() - bias) < (3 / np.sqrt(n_draws) + 0.3) * errors.std(), metric
        n_covered = np.count_nonzero((lower <= true) & (true <= upper))
        assert binomtest(n_covered, n_draws, 0.94, alternative="less").pvalue > 0.001, metric
        # A split keeps the classes' shares, so a rare class's log loss varies less than its interval allows for.
        assert np.median(upper - lower) < (3.2 if metric == "log_loss" else 2.2) * 2 * 1.96 * errors.std(), metric


@pytest.mark.parametrize("folds", [None, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_best_of_many_settings_scores_one_half_on_noise(folds):
    rng = np.random.default_rng(0)
    models = [CompressiveFLD(3, random_state=seed) for seed in range(8)]
    validation = Validation(Holdout(n_folds=folds), Decisions(), "accuracy")
    printed, of_the_winner, n_passed = [], [], 0
    for _ in range(40):
        data = rows_of(Dataset(as_rows(rng.normal(size=(120, 30)), np.arange(120) % 2)))
        tried = validation.search(models, data, 0)
        printed.append(tried.held_out.accuracy)
        of_the_winner.append(tried.evaluations[tried.best].accuracy)
        n_passed += tried.held_out.intervals["accuracy"][0] >= 0.5
    assert np.mean(of_the_winner) > 0.55
    assert np.mean(printed) == pytest.approx(0.5, abs=3 * np.std(printed) / np.sqrt(40))
    assert n_passed <= 4


def test_an_unweighted_share_has_the_exact_binomial_interval():
    X, y, _ = two_classes(np.random.default_rng(0), 80)
    found = evaluate(CompressiveFLD().fit(X, y), X, y)
    (_, alarms), (misses, hits) = found.confusion_matrix.tolist()
    expected = {
        "accuracy": binomtest(80 - alarms - misses, 80),
        "precision": binomtest(hits, hits + alarms),
        "recall": binomtest(hits, hits + misses),
    }
    for metric, test in expected.items():
        assert found.intervals[metric] == pytest.approx(tuple(test.proportion_ci()))


def test_one_held_out_group_tells_nothing():
    X, y, _ = two_classes(np.random.default_rng(0), 4000)
    assert fit_and_validate(CompressiveFLD(), X, y, by=np.arange(4000) % 4).intervals["accuracy"] == (0, 1)


def test_metrics_are_about_the_class_that_was_rarer_in_training():
    X, y, _ = rare(np.random.default_rng(0), 2000)
    names = np.array(["ok", "fraud"])[y]
    mostly_fraud = (y == 1) | (np.arange(2000) < 20)
    found = evaluate(LogisticRegression().fit(X, names), X[mostly_fraud], names[mostly_fraud])
    assert found.positive_class == "fraud"
    for metric in "precision", "recall", "f1", "average_precision":
        assert getattr(found, metric) == found.per_class["fraud"][metric]


@pytest.mark.parametrize("with_indicator", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_an_svm_whose_optimum_ties_most_rows_ranks_them_within_its_tolerance(seed, with_indicator):
    rng = np.random.default_rng(seed)
    X, y, _ = two_classes(rng, 20_000, -4)
    X[:, 2] = with_indicator & (rng.random(len(y)) < 0.01)
    y |= (X[:, 2] > 0) & (rng.random(len(y)) < 0.8)
    train = np.arange(len(y)) < 6000
    model = SamplingSVC(random_state=0).fit(X[train], y[train])
    best = roc_auc_score(y[~train], X[~train] @ [1, 0, 99])
    assert roc_auc_score(y[~train], model.decision_function(X[~train])) > best - 0.02

    def objective(svm):
        margins = (2 * y[train] - 1) * svm.decision_function(X[train])
        return np.square(svm.coef_).sum() / 2 + np.maximum(1 - margins, 0).sum()

    least = objective(SamplingSVC(tol=1e-7, random_state=0).fit(X[train], y[train]))
    assert 1 - least / objective(model) <= model.duality_gap_ <= 1e-4


def test_a_constant_svm_keeps_its_threshold_and_gets_true_probabilities():
    rng = np.random.default_rng(0)
    X, y, _ = two_classes(rng, 8000, -4)
    fresh, truth, _ = two_classes(rng, 40_000, -4)
    model = SamplingSVC(probability=True, random_state=0)
    printed = fit_and_validate(model, X, y, threshold="recall>=0.5")
    lower, upper = printed.intervals["precision"]
    assert lower < evaluate(model, fresh, truth).precision < upper
    assert log_loss(truth, model.predict_proba(fresh)) < log_loss(truth, expit(1.5 * fresh[:, 0] - 4)) + 0.005


def test_a_kernel_svm_that_is_a_constant_still_ranks():
    X, y, _ = two_classes(np.random.default_rng(0), 8000, -4)
    model = SamplingSVC(kernel="rbf", gamma=0.001, random_state=0).fit(X[:2000], y[:2000])
    assert roc_auc_score(y[2000:], model.decision_function(X[2000:])) > roc_auc_score(y[2000:], X[2000:, 0]) - 0.05
