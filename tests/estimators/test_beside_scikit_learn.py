"""What scikit-learn's users reach for."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn
from sklearn import decomposition, linear_model, metrics, random_projection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import rpdask
from rpdask import PCA, CompressiveFLD, InputError, LogisticRegression, Scaler, evaluate, fit_and_validate, ingest
from tests.samples import blobs, dense

RNG = np.random.default_rng(0)
Y = RNG.choice(["no", "yes"], 300)
FRAME = pd.DataFrame({"x": RNG.normal(1.5 * (Y == "yes")), "c": RNG.choice(["a", "b", "c"], 300)})
TEXTS = pd.Series([f"{'good' if label == 'yes' else 'bad'} w{row % 9}" for row, label in enumerate(Y)], name="body")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_path_goes_wherever_a_table_does(tmp_path):
    FRAME.to_csv("x.csv", index=False)
    FRAME.assign(y=Y).to_csv("t.csv", index=False)
    ingest("t.csv", "store", label="y")
    expected = make_pipeline(Scaler(), CompressiveFLD()).fit(FRAME, Y)
    for arguments in ("x.csv", Y), ("store",):
        model = clone(expected).fit(*arguments)
        for path in "t.csv", tmp_path / "x.csv", ["x.csv"], "store":
            np.testing.assert_allclose(model.predict_proba(path), expected.predict_proba(FRAME))
    assert evaluate(model, "t.csv").accuracy == expected.score(FRAME, Y)
    assert rpdask.predict_table(model, "t.csv", keep="y")["y"].tolist() == Y.tolist()
    assert fit_and_validate(model, "x.csv", Y) == fit_and_validate(expected, FRAME, Y)
    with pytest.raises(FileNotFoundError):
        model.predict("absent.csv")


@pytest.mark.parametrize(
    "form",
    [pd.Series.copy, list, pl.from_pandas, lambda texts: texts.to_numpy(str), lambda texts: dd.from_pandas(texts, 3)],
)
@pytest.mark.every(2)
def test_a_series_of_text_is_a_column_of_words(form):
    model = make_pipeline(Scaler("tfidf"), LogisticRegression()).fit(form(TEXTS), Y)
    assert np.asarray(model.predict(form(pd.Series(["so good", "BAD!"])))).tolist() == ["yes", "no"]
    assert evaluate(model, form(TEXTS), Y).accuracy == 1


def test_a_series_is_ingested_and_keeps_its_index_in_predictions():
    model = LogisticRegression().fit(ingest(TEXTS, y=Y))
    found = rpdask.predict_table(model, pd.Series([None, "good"], [7, 9]))
    assert (model.feature_names_in_.tolist(), found["prediction"][9]) == (["body"], "yes")


def test_feature_names_in_are_the_inputs_columns():
    model = make_pipeline(Scaler(), LogisticRegression()).fit(FRAME, Y)
    rpdask.save(model, "model")
    for pipeline in model, rpdask.load("model"):
        assert (pipeline.feature_names_in_.tolist(), pipeline.n_features_in_) == (["x", "c"], 2)
        assert pipeline[:-1].get_feature_names_out().tolist() == ["x", "c=a", "c=b", "c=c"]
    assert list(Scaler().set_output(transform="pandas").fit_transform(FRAME)) == ["x", "c=a", "c=b", "c=c"]


COLUMNS = make_column_transformer((StandardScaler(), ["x"]), (OneHotEncoder(), ["c"]))
PIPELINES = {
    "columns": (make_pipeline(COLUMNS, LogisticRegression(random_state=0)), FRAME),
    "a table comes out": (make_pipeline(FunctionTransformer(pd.DataFrame.copy), Scaler(), CompressiveFLD()), FRAME),
    "in the middle": (make_pipeline(Scaler(), SelectKBest(k=2), CompressiveFLD()), FRAME),
    "texts": (make_pipeline(TfidfVectorizer(), LogisticRegression(random_state=0)), list(TEXTS)),
    "their classifier": (make_pipeline(Scaler(), linear_model.LogisticRegression()), FRAME),
    "without probabilities": (make_pipeline(COLUMNS, LinearSVC()), FRAME),
}


@pytest.mark.parametrize(("model", "X"), PIPELINES.values(), ids=PIPELINES)
def test_any_pipeline_is_validated_and_evaluated(model, X):
    model = clone(model)
    held_out = fit_and_validate(model, X, Y, folds=3)
    np.testing.assert_allclose(model.decision_function(X), clone(model).fit(X, Y).decision_function(X), atol=1e-6)
    found = evaluate(model, X, Y)
    assert found.accuracy == metrics.accuracy_score(Y, model.predict(X))
    assert found.roc_auc == pytest.approx(metrics.roc_auc_score(Y, model.decision_function(X)))
    assert held_out.accuracy == pytest.approx(found.accuracy, abs=0.04)
    if hasattr(model, "predict_proba"):
        assert found.log_loss == pytest.approx(metrics.log_loss(Y, model.predict_proba(X)))


def test_a_foreign_step_learns_nothing_from_held_out_rows():
    noise = RNG.normal(size=(100, 3000))
    model = make_pipeline(SelectKBest(k=30), CompressiveFLD())
    assert fit_and_validate(model, noise, Y[:100], folds=5).accuracy < 0.65
    assert model.score(noise, Y[:100]) > 0.85


def test_a_threshold_is_set_on_our_classifier_and_refused_for_theirs():
    model = clone(PIPELINES["columns"][0])
    fit_and_validate(model, FRAME, Y, threshold="recall[yes]>=0.9", folds=3)
    assert metrics.recall_score(Y, model.predict(FRAME), pos_label="yes") > 0.9
    with pytest.raises(InputError, match="cannot be set on a LinearSVC"):
        fit_and_validate(make_pipeline(COLUMNS, LinearSVC()), FRAME, Y, threshold="f1")


def test_a_pipeline_caches_its_steps_and_a_routed_model_saves():
    data = ingest(FRAME, y=Y)
    expected = make_pipeline(Scaler(), CompressiveFLD()).fit(data).predict_proba(FRAME)
    for _ in range(2):
        cached = make_pipeline(Scaler(), CompressiveFLD(), memory="cache").fit(data)
        np.testing.assert_allclose(cached.predict_proba(FRAME), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = (step.set_fit_request(sample_weight=True) for step in (Scaler(), CompressiveFLD()))
        rpdask.save(make_pipeline(*steps).fit(FRAME, Y, sample_weight=np.ones(300)), "model")
    np.testing.assert_allclose(rpdask.load("model").predict_proba(FRAME), expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_log_probabilities_stay_finite_and_rounds_are_counted(n_classes):
    X, y = blobs(n_classes=n_classes)
    model = LogisticRegression().fit(X, y)
    np.testing.assert_allclose(model.predict_log_proba(X), np.log(model.predict_proba(X)), atol=1e-12)
    assert np.isfinite(model.predict_log_proba(1e6 * X)).all()
    assert model.n_iter_.tolist() == [model.history_[-1]["round"]]
    assert rpdask.KMeans(3).fit(X).n_iter_ >= 1
    assert not hasattr(rpdask.SamplingSVC(), "predict_log_proba")


@pytest.mark.parametrize("kind", ["standard", "maxabs", "log"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, ingest])
def test_a_scaler_is_undone(kind, form):
    X = RNG.poisson(2, (50, 4)) * [1.0, -3, 100, 0]
    scaler = Scaler(kind).fit(form(X))
    restored = scaler.inverse_transform(scaler.transform(form(X)))
    np.testing.assert_allclose(dense(getattr(restored, "X", restored)), X, atol=1e-9)


def test_projections_are_undone_as_far_as_they_can_be():
    X = RNG.normal(size=(80, 6)) * [9, 5, 3, 1, 1, 1] + 4
    ours, theirs = (kind(3).fit(X) for kind in (PCA, decomposition.PCA))
    np.testing.assert_allclose(ours.inverse_transform(ours.transform(X)), theirs.inverse_transform(theirs.transform(X)))
    ours = rpdask.RandomProjection(3, kind="gaussian").fit(X)
    theirs = random_projection.GaussianRandomProjection(3).fit(X)
    theirs.components_ = ours.components_
    np.testing.assert_allclose(ours.inverse_transform(X[:, :3]), theirs.inverse_transform(X[:, :3]), atol=1e-6)
    assert not any(hasattr(step, "inverse_transform") for step in (Scaler("l2"), rpdask.RandomFeatures()))
