"""The effects of the input's columns: they add up to the score, and are those that were planted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from rpdask import (
    PCA,
    CompressiveFLD,
    InputError,
    LogisticRegression,
    RandomBins,
    SamplingSVC,
    Scaler,
    column_importance,
    evaluate,
    ingest,
    predict_table,
    top_features,
    write_report,
)
from rpdask.estimators.reasons import SampledEffects
from tests.tables import orders

TABLE, Y, _ = orders(8000)
NEW = orders(300, seed=1)[0]


@pytest.fixture(scope="module")
def model():
    return make_pipeline(RandomBins(random_state=0), LogisticRegression(0.3, tol=1e-3, random_state=0)).fit(TABLE, Y)


def effects_of(model, table):
    found = predict_table(model, table, reasons=table.shape[1], scores=True)
    ranks = range(1, table.shape[1] + 1)
    records = [{row[f"reason_{rank}"]: row[f"effect_{rank}"] for rank in ranks} for _, row in found.iterrows()]
    return found, pd.DataFrame(records).fillna(0)


def test_effects_add_up_to_the_score_and_the_strongest_is_first(model):
    found, effects = effects_of(model, NEW)
    assert np.ptp(found.typical_score) < 1e-9
    assert np.allclose(found.typical_score + effects.sum(axis=1), model.decision_function(NEW))
    assert found.typical_score[0] == pytest.approx(model.decision_function(NEW).mean(), abs=0.7)
    assert (np.diff(np.abs(found.filter(like="effect_")), axis=1) <= 0).all()
    assert set(effects) == set(NEW)


def test_effects_are_the_planted_ones(model):
    effects = effects_of(model, NEW)[1]
    assert np.corrcoef(effects["size"], np.abs(NEW["size"] - 1000))[0, 1] > 0.9
    assert np.corrcoef(effects["first"] + effects["second"], np.sign(NEW["first"] * NEW["second"]))[0, 1] > 0.9
    assert effects.age[NEW.age.isna()].mean() - effects.age[NEW.age.notna()].mean() == pytest.approx(1.5, abs=0.4)


def test_a_rows_reasons_do_not_depend_on_the_other_rows(model):
    alone = predict_table(model, NEW.iloc[7].to_dict(), reasons=3)
    pd.testing.assert_frame_equal(alone, predict_table(model, NEW, reasons=3).iloc[[7]].reset_index(drop=True))


def test_importance_and_the_strongest_pair(model):
    shares = column_importance(model, NEW)
    assert sum(shares.values()) == pytest.approx(1)
    assert list(shares.values()) == sorted(shares.values(), reverse=True)
    assert set(list(shares)[-2:]) == {"noise", "colour"}
    assert shares["noise"] < 0.04
    assert next(iter(SampledEffects(model, NEW).strongest_pairs())) == (1, 2)


@pytest.mark.parametrize(
    "steps",
    [
        [LogisticRegression()],
        [Scaler("auto"), SamplingSVC()],
        [Scaler(), CompressiveFLD(2, random_state=0)],
        [Scaler(), PCA(2), Scaler(), LogisticRegression()],
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.filterwarnings("ignore:.*guessing the base rates")
def test_a_linear_models_effect_is_its_slope_times_the_distance_from_the_mean(steps, n_classes):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform([2020, 0, -30], [2025, 1, -21], (400, 3)), columns=["year", "share", "depth"])
    model = make_pipeline(*steps).fit(table, pd.qcut(table.year + table.depth, n_classes, labels=False))
    scores = model.decision_function(table)
    found, effects = effects_of(model, table)
    for name in table:
        changes = scores - model.decision_function(table.assign(**{name: table[name].mean()}))
        expected = changes if n_classes == 2 else changes[np.arange(400), found.prediction]
        assert np.allclose(effects[name], expected, atol=1e-6)


def test_words_count_as_their_column_and_keep_their_top_features():
    rows = [{"body": f"{word} parcel", "weight": n % 7, "y": word} for n in range(40) for word in ("late", "lost")]
    model = make_pipeline(RandomBins(0), LogisticRegression()).fit(ingest(rows, label="y", text="body"))
    assert next(iter(column_importance(model, rows))) == "body"
    assert top_features(model)["lost"][0][0] == "lost"


def test_a_kernel_is_refused():
    model = SamplingSVC(kernel="rbf").fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(InputError, match="mixes all columns"):
        column_importance(model, np.eye(4))


def test_no_bucket_is_named(model, tmp_path):
    linear = make_pipeline(Scaler("auto"), LogisticRegression()).fit(TABLE, Y)
    assert not any("#" in name for features in top_features(linear, 50).values() for name, _ in features)
    for fitted in linear, model:
        write_report(fitted, evaluate(fitted, TABLE, Y), tmp_path / "page.html", overwrite=True)
        page = (tmp_path / "page.html").read_text()
        assert "user#" not in page
        assert '<h3><bdi class="name">shop</bdi></h3>' in page or fitted is linear
    assert 'first</bdi> &times; <bdi class="name">second' in page
