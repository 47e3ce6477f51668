import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from rpdask import (
    CompressiveFLD,
    InputError,
    KernelFLD,
    RandomFeatures,
    RandomProjection,
    SamplingSVC,
    Scaler,
    evaluate,
    ingest,
    plan,
    top_features,
)

RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=900)
FRAME = pd.DataFrame(RNG.normal(size=(900, 8)) + 3 * np.eye(8)[Y], columns=["<b>", *"bcdefgh"])


@pytest.mark.parametrize(
    "model",
    [
        CompressiveFLD(),
        make_pipeline(Scaler(), SamplingSVC()),
        make_pipeline(RandomProjection(50, random_state=0), Scaler(), CompressiveFLD()),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_planted_feature_of_each_class_comes_first(model, n_classes):
    top = top_features(model.fit(FRAME[n_classes > Y], Y[n_classes > Y]), n=2)
    assert [own[0][0] for own in top.values()] == list(FRAME.columns[:n_classes])


def test_svmlight_features_go_by_their_number_in_the_file(tmp_path):
    (tmp_path / "file").write_text("1 7:1\n1 7:2\n2 3:1\n2 3:2\n")
    top = top_features(SamplingSVC().fit(ingest(tmp_path / "file", tmp_path / "store")))
    assert {label: [name for name, _ in own] for label, own in top.items()} == {1: ["7"], 2: ["3"]}


@pytest.mark.parametrize("model", [KernelFLD(5), make_pipeline(RandomFeatures(9), CompressiveFLD())])
def test_a_model_that_is_not_linear_has_none(model):
    with pytest.raises(InputError, match="no weight for each feature"):
        top_features(model.fit(FRAME, Y))


def test_notebook_displays_keep_labels_as_text(tmp_path):
    data = ingest(FRAME.to_numpy(), tmp_path / "store", y=np.array(["<img>", "b", "c"])[Y])
    for shown in data, evaluate(CompressiveFLD().fit(data), data):
        assert "&lt;img&gt;" in shown._repr_html_()
        assert "<img>" not in shown._repr_html_()
    assert "<td>recommended_k</td><td>8</td>" in plan(data)._repr_html_()


def test_a_plan_with_nothing_to_try_is_shown():
    assert "recommended" in plan(np.random.default_rng(0).random((100, 5)))._repr_html_()
