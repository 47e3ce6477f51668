import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

from rpdask import (
    PCA,
    AutoClassifier,
    CompressiveFLD,
    Dataset,
    KernelFLD,
    KMeans,
    LogisticRegression,
    NearestNeighbors,
    RandomBins,
    RandomFeatures,
    RandomProjection,
    SamplingSVC,
    Scaler,
    ingest,
)
from rpdask.engine.partitions import Partitioning
from tests.samples import blobs

TRANSFORMERS = [CompressiveFLD(), KernelFLD(), Scaler(), RandomFeatures(), RandomProjection(), PCA(2), KMeans(2)]
ESTIMATORS = [*TRANSFORMERS, SamplingSVC(), SamplingSVC(kernel="rbf"), LogisticRegression(), NearestNeighbors()]
X, y = blobs(200, 6, 3)
WEIGHT_CHECKS = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]


@pytest.mark.slow
@checks.parametrize_with_checks(
    [Scaler("auto"), RandomBins(random_state=0), AutoClassifier()],
    expected_failed_checks=lambda estimator: (
        {}
        if isinstance(estimator, Scaler)
        else dict.fromkeys(WEIGHT_CHECKS, "rows are held out, and cells counted, one by one")
    ),
)
def test_scikit_learns_checks_of_what_chooses(estimator, check):
    check(estimator)


def expected_failures(estimator):
    """scikit-learn's own KMeans has the same two. `tests/solvers/test_kmeans.py` checks the weights."""
    return (
        dict.fromkeys(WEIGHT_CHECKS, "the random start goes by the rows' order")
        if isinstance(estimator, KMeans)
        else {}
    )


@checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_scikit_learns_check_of_column_names(estimator):
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_scikit_learns_checks_of_outputs(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
def test_lazy_rows_stay_lazy_when_frames_are_asked_for(estimator, tmp_path):
    estimator = clone(estimator).set_output(transform="pandas")
    assert isinstance(estimator.fit_transform(da.from_array(X), y), da.Array)
    assert isinstance(estimator.transform(ingest(X, tmp_path / "store")), Dataset)


def test_a_search_over_a_pipeline_gives_the_same_on_a_dataset(tmp_path):
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "file")
    data = ingest(tmp_path / "file", tmp_path / "store", label="y")
    pipeline = make_pipeline(Scaler(), RandomProjection(4, random_state=0), SamplingSVC(random_state=0))
    lazy, eager = (GridSearchCV(pipeline, {"samplingsvc__C": [1e-4, 1]}, cv=2).fit(own, y) for own in (data, X))
    np.testing.assert_allclose(lazy.cv_results_["mean_test_score"], eager.cv_results_["mean_test_score"])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(lazy)).predict(data), eager.predict(X))
    assert lazy.best_estimator_.feature_names_in_.tolist() == [f"x{j}" for j in range(6)]


@pytest.mark.parametrize("model", [own for own in ESTIMATORS if hasattr(own, "decision_function")], ids=repr)
def test_one_row_needs_no_graph_and_scores_as_in_a_batch(model, monkeypatch):
    model = clone(model).fit(X, y)
    monkeypatch.delattr(Partitioning, "nodes")
    np.testing.assert_allclose(model.decision_function(X[7:8]), model.decision_function(X)[7:8], atol=1e-9)
    assert model.predict(X[7:8]) == model.predict(X)[7]


def test_fitted_attributes_behave_as_plain_ones():
    class Subclass(SamplingSVC):
        def fit(self, X, y):
            self.classes_ = np.unique(y)
            return super().fit(X, y)

    model, scaler = Subclass(n_components=3).fit(X, y), Scaler(center=False)
    assert {"classes_", "intercept_", "history_"} <= vars(model).keys()
    model.projection_.set_output(transform="pandas")
    assert isinstance(model.projection_.transform(X), pd.DataFrame)
    scaler.fit_transform(X)
    scaler.scale_[0] = 100
    np.testing.assert_allclose(scaler.transform(X)[:, 0], X[:, 0] / 100)
