"""What a fit takes from a table: only its training rows, no id, and each kind of column on its own scale."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.pipeline import make_pipeline

import rpdask
from rpdask import CompressiveFLD, InputError, LogisticRegression, SamplingSVC, Scaler, fit_and_validate, ingest

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.normal(size=400)
LABELS = np.where(VALUES + RANDOM.normal(size=400) > 0, "a", "b").astype(object)
GAPPY = pd.DataFrame({"x": np.where(RANDOM.random(400) < 0.3, np.nan, VALUES), "z": RANDOM.normal(size=400)})


def scaled_model():
    return make_pipeline(Scaler(), LogisticRegression(tol=1e-10))


@pytest.mark.parametrize("stored", [False, True])
def test_a_held_out_value_does_not_reach_the_mean_that_fills_gaps(stored):
    found = []
    for last_value in 9.0, 3e4:
        table = GAPPY.assign(x=[*GAPPY.x[:-1], last_value])
        labels = [*LABELS[:-1], "a"]
        data = (ingest(table.assign(y=labels), label="y"),) if stored else (table, labels)
        found.append(fit_and_validate(scaled_model(), *data, last=np.arange(400) // 100).confusion_matrix)
    np.testing.assert_array_equal(*found)


@pytest.mark.filterwarnings("ignore:.*no label")
@pytest.mark.parametrize(("stored", "label", "weight"), [(True, None, 1), (True, "a", 0), (False, "a", 0)])
def test_a_row_without_a_label_or_a_weight_changes_nothing(stored, label, weight):
    table = pd.concat([GAPPY, pd.DataFrame({"x": [1e5], "z": [1e5]})], ignore_index=True)
    labels = np.append(LABELS, [label])
    weights = np.append(np.ones(400), weight)
    if stored:
        model = scaled_model().fit(ingest(table.assign(y=labels, w=weights), label="y", weight="w"))
    else:
        given = {"scaler__sample_weight": weights, "logisticregression__sample_weight": weights}
        model = scaled_model().fit(table, labels, **given)
    new = pd.DataFrame({"x": [np.nan, 1], "z": [1, np.nan]})
    expected = scaled_model().fit(GAPPY, LABELS).decision_function(new)
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-4)


IDS = {
    "n": np.arange(400) + 1,
    "row": RANDOM.permutation(400),
    "order_id": np.sort(RANDOM.choice(10**9, 400, replace=False)),
    "name": [f"k{number}" for number in range(400)],
}


@pytest.mark.parametrize("name", IDS)
def test_a_column_that_counts_or_names_the_rows_is_the_id(name, tmp_path):
    table = pd.DataFrame({name: IDS[name], "x": VALUES})
    table.assign(y=LABELS).to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match=f"'{name}' only counts or names the rows"):
        data = ingest(path, label="y")
    assert data.feature_names.tolist() == ["x"]
    assert data.row_ids.compute().tolist() == list(map(str, IDS[name]))
    with pytest.warns(UserWarning, match=f"'{name}' only counts or names the rows"):
        model = CompressiveFLD().fit(table, LABELS)
    np.testing.assert_allclose(model.decision_function(table), CompressiveFLD().fit(data).decision_function(table))
    assert ingest(path, label="y", id="none").shape[1] > 1


def test_a_column_that_is_named_like_an_id_but_repeats_is_a_feature_with_a_warning():
    table = pd.DataFrame({"customer_id": RANDOM.integers(50, size=400), "x": VALUES})
    with pytest.warns(UserWarning, match="'customer_id' looks like an id"):
        assert CompressiveFLD().fit(table, LABELS).n_features_in_ == 2


def test_measurements_that_never_repeat_stay_features():
    dates = pd.date_range("2026-01-01", periods=400)
    table = pd.DataFrame({"x": VALUES, "cents": RANDOM.choice(10**7, 400, replace=False), "day": dates})
    assert ingest(table).feature_names.tolist() == ["x", "cents", "day"]


@pytest.mark.parametrize("model", [CompressiveFLD(), scaled_model()], ids=["alone", "in a pipeline"])
def test_a_column_that_gives_the_label_away_is_named(model):
    is_a = LABELS == "a"
    table = GAPPY.assign(refund=np.where(is_a, RANDOM.random(400), np.nan), state=np.where(is_a, "shut", "open"))
    with pytest.warns(UserWarning, match="Each of the columns 'refund', 'state' alone gives"):
        model.fit(table, LABELS)
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.fit(GAPPY, LABELS)


def test_standard_scaling_leaves_indicators_and_words_alone():
    flags = np.where(np.isnan(GAPPY.x), np.nan, VALUES > 1)
    notes = ["red red sky", "blue sea", "red sea"] * 133 + ["sky"]
    data = ingest(pd.DataFrame({"x": 5 + 3 * VALUES, "flag": flags, "c": LABELS, "note": notes}), text="note")
    before, after = (rows.X.compute().tocsr() for rows in (data, Scaler().fit_transform(data)))
    np.testing.assert_allclose(after[:, [0]].toarray()[:, 0], (VALUES - VALUES.mean()) / VALUES.std(), atol=1e-5)
    assert not (after[:, 1:] != before[:, 1:]).nnz


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_dense_and_sparse_forms_give_the_same_model(kernel):
    X = np.column_stack([VALUES, 2016 + np.arange(400) % 3, VALUES > 1, np.maximum(GAPPY.z - 1, 0)])
    model = make_pipeline(Scaler(), SamplingSVC(kernel=kernel, tol=1e-8))
    dense, sparse = (model.fit(rows, LABELS).decision_function(rows) for rows in (X, sp.csr_array(X)))
    np.testing.assert_allclose(sparse, dense, atol=1e-3)


def test_logged_values_are_not_logged_again_or_scored_as_counts():
    counts = RANDOM.poisson(2, (400, 30)).astype("f4")
    logged = Scaler("lognorm").fit_transform(counts)
    model = make_pipeline(Scaler("lognorm"), CompressiveFLD()).fit(anndata.AnnData(counts), LABELS)
    for rows in logged, anndata.AnnData(logged):
        with pytest.raises(InputError, match="logged already"):
            Scaler("lognorm").fit_transform(rows)
        with pytest.raises(InputError, match="are logged, but those in training were raw counts"):
            model.predict(rows)


@pytest.mark.parametrize(
    "model",
    [
        SamplingSVC(projection="pca"),
        LogisticRegression(refine=5),
        CompressiveFLD(projection="pca"),
        CompressiveFLD(None, n_projections=3),
        rpdask.RandomProjection(2, eps=0.5),
    ],
    ids=repr,
)
def test_a_setting_without_effect_is_refused(model):
    with pytest.raises(InputError, match="has no effect"):
        model.fit(VALUES[:, None], LABELS)


@pytest.mark.parametrize("model", [SamplingSVC(gamma=0.5), rpdask.RandomFeatures(nu=2.5)], ids=repr)
def test_another_kernels_parameter_is_named(model):
    with pytest.warns(UserWarning, match="has no effect if the kernel is"):
        model.fit(VALUES[:, None], LABELS)


@pytest.mark.parametrize("form", [pd.DataFrame.copy, lambda table: table[:9].to_dict("records")])
def test_python_tells_of_a_column_whose_values_training_never_saw(form):
    table = GAPPY.assign(colour=["red", "green"] * 200)
    model = CompressiveFLD().fit(table, LABELS)
    with pytest.warns(UserWarning, match="No value of the column 'colour' was seen before"):
        model.predict(form(table.assign(colour=table.colour.str[0])))
