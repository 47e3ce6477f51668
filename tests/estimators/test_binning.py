"""`RandomBins`: what its features let a linear model learn, and that they are the same for every form of the rows."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from rpdask import InputError, LogisticRegression, RandomBins, ingest, load, save
from rpdask.datasets.dataset import rows_of
from rpdask.solvers.bins import fit
from rpdask.solvers.bins.grids import Axis, terms_of
from rpdask.solvers.bins.residuals import Residuals
from rpdask.transforms.bins.fields import DATE_PARTS, Levels, date_part
from tests.tables import orders

TABLE, Y, _ = orders(12_000)
NEW, NEW_Y, CHANCES = orders(4000, seed=1)


def binned_model(**settings):
    return make_pipeline(RandomBins(random_state=0, **settings), LogisticRegression(0.3, tol=1e-3, random_state=0))


@pytest.fixture(scope="module")
def model():
    return binned_model().fit(TABLE, Y)


def test_it_comes_near_the_true_probabilities(model):
    assert log_loss(NEW_Y, model.predict_proba(NEW)) < 1.25 * log_loss(NEW_Y, CHANCES)
    assert model[0].crosses_[0] == ("first", "second")


def test_gaps_and_weekdays_have_their_true_effects(model):
    def gain(first, second):
        return (model.decision_function(NEW.assign(**second)) - model.decision_function(NEW.assign(**first))).mean()

    sundays = NEW.when + pd.to_timedelta(6 - NEW.when.dt.weekday, "D")
    assert gain({"age": 40.0}, {"age": np.nan}) == pytest.approx(1.5, abs=0.4)
    assert gain({"when": sundays - pd.Timedelta(days=1)}, {"when": sundays}) == pytest.approx(1.5, abs=0.4)


def test_labels_that_are_noise_get_hardly_any_crosses():
    labels = np.random.default_rng(5).integers(2, size=len(TABLE))
    assert len(RandomBins(random_state=0).fit(TABLE, labels).crosses_) < 4


def test_a_number_of_crosses_is_kept_to_with_or_without_labels():
    assert len(RandomBins(7, random_state=0).fit(TABLE, Y).crosses_) == 7
    assert len(RandomBins(70, random_state=0).fit(TABLE[["first", "second", "shop"]]).crosses_) == 70
    assert RandomBins(0).fit(TABLE, Y).crosses_ == []


def test_a_named_cross_is_learnt():
    plain, named = (binned_model(n_crosses=0, crosses=crosses).fit(TABLE, Y) for crosses in ([], [("FIRST", 2)]))
    assert set(named[0].crosses_) == {("first", "second")}
    assert named.score(NEW, NEW_Y) > plain.score(NEW, NEW_Y) + 0.08


@pytest.mark.parametrize(
    ("crosses", "message"),
    [("first,second", "names 2 to 8"), ([("first", "frist")], "no column 'frist'"), ([("age", "age")], "different")],
)
def test_a_bad_cross_is_refused(crosses, message):
    with pytest.raises(InputError, match=message):
        RandomBins(0, crosses=crosses).fit(TABLE[:100], Y[:100])


def test_every_form_of_the_table_gets_the_same_scores_after_saving(model, tmp_path):
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    rows = NEW[:200]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    expected = model.decision_function(rows)
    for form in rows.to_dict("records"), ingest(rows[rows.columns[::-1]]), tmp_path / "rows.csv":
        assert np.allclose(loaded.decision_function(form), expected)


def test_each_cell_is_in_two_training_rows_at_least(model):
    step = model[0]._fitted.model.steps[0]
    assert np.diff(model[0].transform(TABLE).tocsc().indptr)[step.n_passed :].min() == 2


def test_dense_sparse_and_chunked_rows_give_the_same_features_also_on_workers(on_cluster, small_partitions):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(2000, 3)).round(1), np.eye(5)[rng.integers(5, size=2000)]])
    y = X[:, 0] * X[:, 1] > X[:, 4]
    expected = RandomBins(9, random_state=0).fit_transform(X, y)
    assert (RandomBins(9, random_state=0).fit_transform(sp.csr_array(X), y) != expected).nnz == 0
    with on_cluster():
        bins = RandomBins(9, random_state=0).fit(da.from_array(X, (300, 8)), da.from_array(y, 300))
    assert (bins.transform(X) != expected).nnz == 0
    assert Levels(3, 5) in bins._fitted.model.steps[0].fields


def test_the_size_of_its_rows_is_planned_for(model):
    rows = rows_of(model[0].transform(ingest(NEW)))
    X = model[0].transform(NEW)
    assert 1 <= rows.row_bytes / (12 * X.nnz / X.shape[0]) < 1.6


def test_cells_need_more_rows_where_there_would_be_too_many(monkeypatch):
    monkeypatch.setattr(fit, "_MOST_WEIGHTS", 3000)
    monkeypatch.setattr(fit, "_LEAST_CELLS", 0)
    assert 1000 < RandomBins(random_state=0).fit(TABLE, Y).n_components_ <= 3000 + TABLE.shape[1]


@pytest.mark.parametrize("X", [np.ones((5, 2)), np.eye(3), np.arange(2.0)[:, None], sp.eye_array(2000, format="csr")])
def test_rows_with_nothing_to_cross_still_work(X):
    model = binned_model().fit(X, np.arange(X.shape[0]) % 2)
    assert np.isfinite(model.decision_function(X)).all()


@given(st.lists(st.integers(-(10**7), 10**7), min_size=1))
def test_the_parts_of_dates_are_those_of_the_calendar(quarter_hours):
    moments = pd.to_datetime(np.array(quarter_hours) * 900, unit="s")
    for part in DATE_PARTS:
        assert date_part(np.array(quarter_hours) / 96, part).tolist() == getattr(moments, part).tolist()


def test_a_grids_gain_is_that_of_refitting_without_each_row():
    rng = np.random.default_rng(0)
    codes = rng.integers(6, size=(1, 200)).astype(np.uint32)
    y = rng.random(200) < (1 + codes[0]) / 8
    found = Residuals(codes, y[None], np.ones(200), False).test(terms_of([(Axis(0),)], [Levels(0, 5)], 8, 1.0))
    rate = (y.sum() + 0.5) / 201
    gradients = y - rate
    others = (codes == codes.T) & ~np.eye(200, dtype=bool)
    steps = others @ gradients / (others.sum(axis=1) * rate * (1 - rate) + 2)
    gains = [
        share * steps @ gradients - share**2 * rate * (1 - rate) * steps @ steps / 2 for share in np.linspace(0, 1, 999)
    ]
    assert found.gains[0] == pytest.approx(max(gains), rel=1e-4)
