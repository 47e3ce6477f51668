import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from rpdask import (
    CompressiveFLD,
    InputError,
    KernelFLD,
    RandomProjection,
    SamplingSVC,
    Scaler,
    evaluate,
    ingest,
    load,
    save,
)
from tests.samples import blobs

X, y = blobs(90, 20, 3, separation=12)
y = np.array(["b", "=a", "ü"])[y]
MODELS = [
    CompressiveFLD(8, projection="gaussian", priors=np.array([0.2, 0.3, 0.5])),
    SamplingSVC(np.inf, random_state=np.random.RandomState(0)),
    SamplingSVC(n_components=8, class_weight={"b": 2}),
    make_pipeline(RandomProjection(10), CompressiveFLD()),
    make_pipeline(Scaler(), CompressiveFLD(5, n_projections=3, refine=2)),
    KernelFLD(10, compression="gram"),
]


@pytest.mark.parametrize("model", MODELS)
def test_a_loaded_model_is_the_saved_one(model, tmp_path):
    frame = pd.DataFrame(X).add_prefix("x")
    save(model.fit(frame, y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(frame), model.decision_function(frame))
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        loaded.predict(frame.iloc[:, ::-1])


def test_only_fitted_models_of_ours_are_saved(tmp_path):
    with pytest.raises(NotFittedError):
        save(CompressiveFLD(), tmp_path / "model")
    with pytest.raises(InputError, match="Normalizer"):
        save(make_pipeline(Normalizer(), CompressiveFLD()).fit(X, y), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_damage_to_any_chunk_or_the_manifest_is_noticed(tmp_path):
    save(CompressiveFLD().fit(X, y), tmp_path / "model")
    for file in [*(tmp_path / "model").rglob("c.*"), tmp_path / "model" / "zarr.json"]:
        content = file.read_bytes()
        file.write_bytes(content[:-10])
        with pytest.raises(InputError, match=str(file)):
            load(tmp_path / "model")
        file.write_bytes(content)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_evaluation_counts_unseen_classes_as_errors(tmp_path):
    model = make_pipeline(RandomProjection(3, random_state=0), CompressiveFLD()).fit(ingest(X, tmp_path / "train", y=y))
    true = np.where(np.arange(90) < 9, "new", y)
    result = evaluate(model, ingest(X, tmp_path / "test", y=true))
    assert result.accuracy == pytest.approx(np.mean(model.predict(X) == true))
    assert result.balanced_accuracy == pytest.approx(balanced_accuracy_score(true, model.predict(X)))
    assert result.unseen_classes == ["new"]


def test_fitted_attributes_can_be_set_and_are_then_saved(tmp_path):
    model = make_pipeline(Scaler(), SamplingSVC()).fit(X, y)
    expected = (X - model[0].mean_) / (2 * model[0].scale_) @ model[1].coef_.T + model[1].intercept_ + [0, 0, 1]
    model[0].scale_ *= 2
    model[1].intercept_ = model[1].intercept_ + np.array([0, 0, 1])
    model[1].classes_ = np.array(["p", "q", "r"])
    save(model, tmp_path / "model")
    for own in model, load(tmp_path / "model"):
        np.testing.assert_allclose(own.decision_function(X), expected)
        np.testing.assert_array_equal(own.predict(X), np.array(["p", "q", "r"])[expected.argmax(axis=1)])


def test_steps_whose_widths_do_not_meet_are_refused(tmp_path):
    model = make_pipeline(RandomProjection(3).fit(X), CompressiveFLD().fit(X, y))
    for use in lambda: evaluate(model, X, y), lambda: save(model, tmp_path / "model"):
        with pytest.raises(InputError, match="gives 3 features, but the next is expecting 20"):
            use()
