from functools import partial, reduce

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from rpdask import CompressiveFLD, SamplingSVC, evaluate
from rpdask.runtime.progress import reporting_to
from rpdask.stats.ranking import merge_rankings, rankings_of
from rpdask.validation.curves import Curve
from tests.samples import blobs


class Passes:
    def __init__(self):
        self.names = []

    def update(self, name, done, total):
        self.names += [name] * (done == 0)

    def note(self, text):
        pass


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("model", [CompressiveFLD(), SamplingSVC(), SamplingSVC(probability=True)], ids=repr)
def test_metrics_are_scikit_learns_and_take_one_pass(model, n_classes, small_partitions):
    X, y = blobs(30_000, 4, n_classes)
    model.fit(X[:2000], y[:2000])
    with reporting_to(passes := Passes()):
        result = evaluate(model, da.from_array(X, chunks=7000), y)
    predicted, scores, one_hot = model.predict(X), model.decision_function(X), np.eye(n_classes)[y]
    assert passes.names == ["evaluate"]
    np.testing.assert_array_equal(result.confusion_matrix, metrics.confusion_matrix(y, predicted))
    table = [[own[name] for own in result.per_class.values()] for name in ("precision", "recall", "f1", "n_rows")]
    np.testing.assert_allclose(table, metrics.precision_recall_fscore_support(y, predicted, zero_division=0))
    assert result.f1 == pytest.approx(metrics.f1_score(y, predicted, average="binary" if n_classes == 2 else "macro"))
    if hasattr(model, "predict_proba"):
        assert result.log_loss == pytest.approx(metrics.log_loss(y, model.predict_proba(X)))
        scores = model.predict_proba(X) if n_classes > 2 else scores
    else:
        assert result.log_loss is None
    true = one_hot if n_classes > 2 else y
    assert result.roc_auc == pytest.approx(metrics.roc_auc_score(true, scores), abs=2e-4)
    assert result.average_precision == pytest.approx(metrics.average_precision_score(true, scores), abs=2e-4)


@given(
    share=st.sampled_from([0.0005, 0.02, 0.5, 0.99]),
    shift=st.sampled_from([0, 1, 4]),
    distort=st.sampled_from([np.round, np.exp, lambda s: 1e-9 * s - 1, lambda s: s.clip(0, 2), np.sort]),
)
def test_curves_hold_for_ties_rare_classes_and_any_scale(share, shift, distort):
    rng = np.random.default_rng(0)
    y = rng.random(60_000) < share
    scores = distort(rng.normal(size=len(y)) + shift * y)
    parts = zip(np.array_split(scores[:, None], 20), np.array_split(y - 1, 20), strict=True)
    rankings = reduce(partial(merge_rankings, coarseness=0.002), (rankings_of(*part, 0.002) for part in parts))
    assert Curve.of(rankings, 0).roc_auc == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-3)
    assert Curve.of(rankings, 0).average_precision == pytest.approx(
        metrics.average_precision_score(y, scores), abs=1e-3
    )
    assert np.diff(rankings.starts).max() < 6000


def test_metrics_that_one_class_leaves_undefined_are_none():
    X, y = blobs()
    result = evaluate(CompressiveFLD().fit(X, y), X[y == 0], y[y == 0])
    assert (result.roc_auc, result.average_precision, result.per_class[1]["n_rows"]) == (None, None, 0)


@pytest.mark.parametrize("weights", [None, "balanced"])
def test_svm_probabilities_are_near_the_true_ones_whatever_the_class_weights(weights):
    rng = np.random.default_rng(0)
    y = rng.random(40_000) < 0.02
    X = rng.normal(size=(len(y), 3)) + [2, 0, 0] * y[:, None]
    true = 1 / (1 + 49 * np.exp(2 - 2 * X[:, 0]))
    found = SamplingSVC(class_weight=weights, probability=True, random_state=0).fit(X, y).predict_proba(X)[:, 1]
    assert found.mean() == pytest.approx(y.mean(), rel=0.1)
    assert metrics.log_loss(y, found) < metrics.log_loss(y, true if weights else np.full(len(y), 0.02)) * 1.03


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_svm_that_has_memorised_noise_is_not_confident(kernel):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 400)), rng.integers(3, size=600)
    model = SamplingSVC(10, kernel=kernel, probability=True, random_state=0).fit(X[:300], y[:300])
    assert model.score(X[:300], y[:300]) == 1
    assert evaluate(model, X[300:], y[300:]).log_loss < np.log(3) + 0.05
