"""`AutoClassifier`: good choices, honest figures, and obedience to groups, time order, weights and time."""

import pickle
from itertools import count

import anndata
import numpy as np
import pytest
from sklearn.datasets import make_multilabel_classification
from sklearn.metrics import f1_score, log_loss

from rpdask import AutoClassifier, InputError, evaluate, fit_and_validate, ingest, load, save
from rpdask.estimators import tuning
from tests.tables import orders

NEW, NEW_Y, CHANCES = orders(6000, seed=1)


@pytest.fixture(scope="module")
def model():
    return AutoClassifier().fit(*orders(12_000)[:2])


def test_it_takes_bins_for_a_table_and_its_probabilities_are_calibrated(model):
    chances = model.predict_proba(NEW)[:, 1]
    assert model.choices_["crosses"] == "auto"
    assert log_loss(NEW_Y, chances) < 1.17 * log_loss(NEW_Y, CHANCES)
    for fifth in np.array_split(np.argsort(chances), 5):
        assert chances[fifth].mean() == pytest.approx(CHANCES[fifth].mean(), abs=0.04)


def test_its_figures_are_those_of_new_rows(model):
    lower, upper = model.validation_.intervals["log_loss"]
    assert lower - 0.015 < evaluate(model, NEW, NEW_Y).log_loss < upper


def test_it_is_saved_with_its_choices_and_figures_but_without_rows(model, tmp_path):
    save(model, tmp_path / "model")
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.choices_ == model.choices_
        assert copy.validation_ == model.validation_
        assert copy.validation_._drawn is None
        assert np.array_equal(copy.predict_proba(NEW[:50]), model.predict_proba(NEW[:50]))


def test_it_keeps_linear_rows_linear():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 30))
    y = X @ rng.normal(size=30) + rng.logistic(size=3000) > 0
    assert AutoClassifier().fit(1000 * X + 1e5, y).choices_["scale"] == "auto"


def test_a_hundred_rows_of_noise_do_not_look_learnt():
    rng = np.random.default_rng(3)
    with pytest.warns(UserWarning, match="guessing the base rates"):
        model = AutoClassifier().fit(rng.normal(size=(100, 8)), np.arange(100) % 2)
    assert model.validation_.n_rows == 100
    assert model.validation_.log_loss > 0.68
    assert np.abs(model.predict_proba(rng.normal(size=(500, 8))) - 0.5).mean() < 0.1


def test_very_few_rows_are_fitted_without_figures():
    model = AutoClassifier().fit([[0], [1], [8], [9]], list("aabb"))
    assert model.validation_ is None
    assert model.predict([[-1], [10]]).tolist() == ["a", "b"]
    with pytest.raises(InputError, match="only one class"):
        AutoClassifier().fit([[0], [1]], [1, 1])


@pytest.mark.filterwarnings("ignore:.*guessing the base rates")
@pytest.mark.parametrize("argument", ["by", "last"])
@pytest.mark.every(2)
def test_it_does_not_trust_what_only_recognises_a_group_or_a_period(argument):
    rng = np.random.default_rng(0)
    groups = np.arange(150).repeat(20)
    X = rng.normal(size=(150, 4))[groups] + rng.normal(0, 0.01, (3000, 4))
    y = rng.integers(2, size=150)[groups]
    model = AutoClassifier()
    assert fit_and_validate(model, X, y, **{argument: groups}).log_loss > 0.6
    assert model.choices_ == AutoClassifier().fit(X, y, **{argument: groups}).choices_
    assert np.abs(model.predict_proba(rng.normal(size=(500, 4))) - 0.5).mean() < 0.15


def test_weights_count_whatever_their_scale():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    is_right = rng.random(4000) < 0.4
    y = (X[:, 0] > 0) == is_right
    model = AutoClassifier().fit(X, y, sample_weight=np.where(is_right, 1e-4, 1e-6))
    assert model.score(X, X[:, 0] > 0) > 0.97


def test_a_weakly_expressed_gene_can_mark_a_cell_type():
    rng = np.random.default_rng(0)
    types = rng.integers(2, size=2400)
    loud = rng.poisson(rng.lognormal(2, 2, (2400, 60)))
    faint = rng.poisson(0.05 + 0.4 * types[:, None], (2400, 20))
    cells = anndata.AnnData(np.hstack([loud, faint]).astype(np.float32))
    assert AutoClassifier().fit(cells, types).validation_.accuracy > 0.95


def test_tags_get_thresholds():
    X, Y = make_multilabel_classification(3000, 120, n_classes=12, n_labels=1, length=15, random_state=0)
    model = AutoClassifier().fit(X[:2200], Y[:2200])
    assert model.choices_["threshold"] == "f1_micro"
    at_half = f1_score(Y[2200:], model.predict_proba(X[2200:]) > 0.5, average="micro")
    assert f1_score(Y[2200:], model.predict(X[2200:]), average="micro") > at_half + 0.02


def test_it_chooses_on_a_sample_and_fits_all_rows_of_a_store_on_workers(monkeypatch, on_cluster, tmp_path):
    monkeypatch.setattr(tuning, "_SAMPLED_ROWS", 2500)
    table, y, _ = orders(12_000)
    store = ingest(table, tmp_path / "store", y=y)
    with on_cluster():
        model = AutoClassifier().fit(store)
    assert model.validation_.n_rows == pytest.approx(500, abs=3)
    assert log_loss(NEW_Y, model.predict_proba(NEW)) < 1.2 * log_loss(NEW_Y, CHANCES)


def test_it_takes_fewer_rows_if_time_is_too_short_for_all(monkeypatch):
    clock = count(0, 20)
    monkeypatch.setattr(tuning, "monotonic", lambda: next(clock))
    monkeypatch.setattr(tuning, "_SAMPLED_ROWS", 2000)
    table, y, _ = orders(12_000)
    with pytest.warns(UserWarning, match="leaves time for only"):
        assert AutoClassifier(max_time=9).fit(table, y).score(NEW, NEW_Y) > 0.7
