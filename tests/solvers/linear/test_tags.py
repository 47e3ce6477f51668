"""Several tags a row, against scikit-learn's one-against-the-rest."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import linear_model, metrics
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import rpdask
from rpdask import CompressiveFLD, InputError, LogisticRegression, SamplingSVC, evaluate, ingest
from rpdask.solvers.linear import fit, schedule
from rpdask.solvers.linear.working_set import smooth_newton
from tests.samples import svm_objective, tagged

X, Y = tagged()
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(Y))
PEERS = {
    SamplingSVC: lambda **rest: SVC(kernel="linear", tol=1e-5, **rest),  # its kernel is float32: finer may never end
    LogisticRegression: lambda **rest: linear_model.LogisticRegression(tol=1e-10, **rest),
}


def scores_of_peer(kind, weights=None, **settings):
    return np.column_stack([PEERS[kind](**settings).fit(X, y, weights).decision_function(X) for y in Y.T])


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize(("weights", "balance"), [(None, None), (WEIGHTS, None), (None, "balanced")])
def test_each_tag_is_learnt_against_the_rest(kind, weights, balance):
    model = kind(tol=1e-9, class_weight=balance).fit(X, Y, weights)
    expected = scores_of_peer(kind, weights, class_weight=balance)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=2e-3)
    np.testing.assert_array_equal(model.predict(X), model.decision_function(X) > 0)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.slow
def test_descent_on_workers_in_groups_of_tags_reaches_the_optimum(
    form, on_cluster, small_chunks, monkeypatch, tmp_path
):
    monkeypatch.setattr(fit, "COLUMNS_AT_ONCE", 6)
    monkeypatch.setattr(schedule, "beats_admm", lambda *_: False)
    store = ingest(form(X), tmp_path / "store", y=Y)
    with on_cluster():
        svm, logistic = SamplingSVC(0.1, working_set_size=60).fit(store), LogisticRegression(tol=1e-7).fit(store)
    for w, b, y in zip(svm.coef_, svm.intercept_, Y.T, strict=True):
        peer = PEERS[SamplingSVC](C=0.1).fit(X, y)
        least = svm_objective(peer.coef_[0], peer.intercept_[0], X, 2 * y - 1, 0.1)
        assert svm_objective(w, b, X, 2 * y - 1, 0.1) <= least * (1 + 1.1e-4)
    peer = OneVsRestClassifier(PEERS[LogisticRegression]()).fit(X, Y)
    np.testing.assert_allclose(logistic.predict_proba(X), peer.predict_proba(X), atol=2e-3)
    assert smooth_newton._is_cheap(*X.shape, 1, X.shape[1])  # so only the patch above made it descend


def test_every_form_of_y_gives_the_same_model():
    names = [f"tag {letter}" for letter in "abcdefghijk"]
    lists = [[name for name, has in zip(names, row, strict=True) if has] for row in Y]
    numbered = [Y.astype(bool), Y.tolist(), sp.csr_array(Y), da.from_array(Y, 70), list(map(np.flatnonzero, Y))]
    named = [lists, list(map(set, lists)), pd.Series(lists), pd.DataFrame(Y, columns=names)]
    expected = LogisticRegression().fit(X, Y)
    for y, classes in [*((y, list(range(11))) for y in numbered), *((y, names) for y in named)]:
        model = LogisticRegression().fit(X, y)
        assert model.classes_.tolist() == classes
        np.testing.assert_allclose(model.coef_, expected.coef_)
        assert model.score(X, y) == model.score(X, Y) == metrics.accuracy_score(Y, expected.predict(X))


@pytest.mark.parametrize(
    "model", [SamplingSVC(probability=True, random_state=0), LogisticRegression(n_components=5, refine=9)]
)
def test_a_tag_that_no_row_has_or_every_row_keeps_its_column(model, tmp_path):
    X, Y = tagged(3000, 8, 5)  # on a few hundred rows, an SVM of a rare tag is too unsteady to calibrate
    rpdask.save(model.fit(X, y := np.column_stack([0 * Y[:, 0], Y, 1 + 0 * Y[:, 0]])), tmp_path / "model")
    loaded = rpdask.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X)[:, [0, -1]], y[:, [0, -1]])
    np.testing.assert_allclose(loaded.predict_proba(X).mean(axis=0), y.mean(axis=0), atol=0.02)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_the_metrics_are_scikit_learns(weights, small_partitions):
    model = LogisticRegression(0.01).fit(X, Y)
    found, predicted, chances = (
        evaluate(model, X, Y, sample_weight=weights, top=2),
        model.predict(X),
        model.predict_proba(X),
    )
    own, hits = {"sample_weight": weights}, np.take_along_axis(Y, np.argsort(-chances)[:, :2], 1)
    expected = {
        "accuracy": metrics.accuracy_score(Y, predicted, **own),
        "balanced_accuracy": np.mean(
            [metrics.balanced_accuracy_score(*pair, **own) for pair in zip(Y.T, predicted.T, strict=True)]
        ),
        "f1": metrics.f1_score(Y, predicted, average="macro", **own),
        "f1_micro": metrics.f1_score(Y, predicted, average="micro", **own),
        "roc_auc": metrics.roc_auc_score(Y, chances, **own),
        "average_precision": metrics.average_precision_score(Y, chances, **own),
        "log_loss": np.mean([metrics.log_loss(*pair, **own) for pair in zip(Y.T, chances.T, strict=True)]),
        "top_k_accuracy": np.average(hits.any(axis=1), weights=weights),
        "precision_at_k": np.average(hits.mean(axis=1), weights=weights),
    }
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected)
    np.testing.assert_allclose(found.confusion_matrix, metrics.multilabel_confusion_matrix(Y, predicted, **own))
    constant = [
        np.tile(Y.T @ (1 + 0 * Y[:, 0] if weights is None else weights) >= least, (len(Y), 1))
        for least in range(0, 900, 3)
    ]
    best_guess = max(metrics.f1_score(Y, guess, average="micro", **own) for guess in np.unique(constant, axis=0))
    assert found.baseline["f1_micro"] == pytest.approx(best_guess)


def test_a_tag_that_the_model_does_not_know_counts_as_missed():
    model = LogisticRegression().fit(X, pd.DataFrame(Y[:, :3], columns=list("abc")))
    found = evaluate(model, X, pd.DataFrame(Y[:, 3::-1], columns=list("dcba")))
    assert found.unseen_classes == ["d"]
    assert found.f1_micro == pytest.approx(
        metrics.f1_score(Y[:, :4], np.pad(model.predict(X), [(0, 0), (0, 1)]), average="micro")
    )


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: CompressiveFLD().fit(X, Y), "Only the linear SVM"),
        (lambda: SamplingSVC(kernel="rbf").fit(X, Y), "Only the linear SVM"),
        (lambda: rpdask.plan(X, Y), "Only the linear SVM"),
        (lambda: SamplingSVC().fit(X, 2 * Y), "zeros and ones"),
        (lambda: SamplingSVC().fit(X, Y).score(X, Y[:, 1:]), "10 columns"),
        (lambda: SamplingSVC().fit(X, Y).score(X, Y[:, 0]), "one class each"),
        (lambda: SamplingSVC().fit(X, Y[:, 0]).score(X, Y), "one class a row"),
        (lambda: SamplingSVC().fit(X, [list(range(own, own + 40)) for own in range(0, 40 * len(X), 40)]), "10,000"),
    ],
)
def test_refusals(work, cause):
    with pytest.raises(InputError, match=cause):
        work()
