"""The same table gives the same rows in every form, in training and in predicting."""

import gc
import warnings
from contextlib import nullcontext
from datetime import date

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse as sp
from sklearn.pipeline import make_pipeline

from rpdask import CompressiveFLD, InputError, LogisticRegression, Scaler, evaluate, ingest, load, save
from rpdask.readers.tables import arrow, dataframes, jsonl
from tests.samples import dense

pytestmark = pytest.mark.filterwarnings("ignore:.*holds sentences")
RNG, N = np.random.default_rng(0), 900
Y = RNG.choice(["no", "yes"], N)
SMALL = pd.DataFrame(
    {
        "size": np.where(RNG.random(N) < 0.1, np.nan, RNG.normal(Y == "yes").round(3)),
        "town": pd.Categorical(RNG.choice(["Köln", "Oslo", None], N)),
        "count": pd.array(np.where(RNG.random(N) < 0.1, None, RNG.integers(9, size=N)), "Int64"),
        "flag": RNG.random(N) < 0.5,
        "day": pd.Timestamp("2024-01-30") + pd.to_timedelta(RNG.integers(9, size=N), "D"),
    }
)
FRAME = SMALL.assign(
    site=[f"site{i}" for i in RNG.integers(400, size=N)],
    note=[" ".join(RNG.choice([*"abcdefgh", label], 9)) for label in Y],
)


def written(write, name):
    def form(frame, folder):
        write(frame, folder / name)
        return folder / name

    return form


def as_records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


FILES = {
    "csv": written(lambda frame, path: frame.to_csv(path, index=False), "t.csv"),
    "parquet": written(lambda frame, path: frame.to_parquet(path), "t.parquet"),
    "jsonl": written(lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"), "t"),
    "feather": written(lambda frame, path: frame.to_feather(path, chunksize=100), "t.feather"),
    "arrow stream": written(lambda frame, path: pl.from_pandas(frame).write_ipc_stream(path), "t.arrows"),
    "polars parquet": written(lambda frame, path: pl.from_pandas(frame).write_parquet(path), "p.parquet"),
    "dask parquet": written(lambda frame, path: dd.from_pandas(frame, 12).to_parquet(path), "parts"),
}
OBJECTS = {
    "pandas": lambda frame, _: frame,
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "pandas over arrow": lambda frame, _: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "dask": lambda frame, _: dd.from_pandas(frame, 5),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "arrow data set": lambda frame, folder: pa.dataset.dataset(FILES["parquet"](frame, folder)),
    "records": lambda frame, _: as_records(frame),
}
FORMS = FILES | OBJECTS


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    for module in arrow, dataframes, jsonl:
        monkeypatch.setattr(module, "BATCH_VALUES", 4000)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    with warnings.catch_warnings(action="ignore"):
        store = ingest(FILES["parquet"](FRAME.assign(y=Y), folder), label="y")
    save(make_pipeline(Scaler("log"), CompressiveFLD(64, random_state=0)).fit(store), folder / "model")
    return load(folder / "model"), store


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_what_pandas_makes_of_the_table(form, tmp_path):
    store = ingest(form(SMALL.assign(y=Y), tmp_path), label="y")
    numbers = SMALL.assign(day=(SMALL.day - pd.Timestamp(0)).dt.days).drop(columns="town").astype(float)
    expected = numbers.fillna(numbers.mean()).join(pd.get_dummies(SMALL[["town"]], prefix_sep="=", dtype=float))
    assert store.feature_names.tolist() == ["size", "town=Köln", "town=Oslo", "count", "flag", "day"]
    np.testing.assert_allclose(store.X, expected[store.feature_names])
    assert store.y.compute().tolist() == Y.tolist()


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_hashed_columns_and_words_are_the_same_in_every_form(form, model, tmp_path):
    expected, found = (own.X.compute().tocsr() for own in (model[1], ingest(form(FRAME, tmp_path))))
    assert expected.shape == found.shape == (N, 6 + 8192 + 2**18)
    assert abs(expected - found).max() < 1e-12


@pytest.mark.parametrize("name", FORMS)
def test_every_form_is_scored_by_name(name, model, tmp_path):
    given = FORMS[name](FRAME.assign(extra="x", y=Y).iloc[:40, ::-1].rename(columns=str.upper), tmp_path)
    expected = model[0].decision_function(model[1])[:40]
    np.testing.assert_allclose(model[0].decision_function(given), expected)
    np.testing.assert_allclose(model[0].decision_function(ingest(given, label="y")), expected)


@pytest.mark.parametrize("form", OBJECTS.values(), ids=OBJECTS)
def test_fitting_an_object_gives_the_model_of_the_file(form, tmp_path):
    expected = CompressiveFLD().fit(ingest(FILES["csv"](SMALL.assign(y=Y), tmp_path), label="y"))
    found = CompressiveFLD().fit(table := form(SMALL, tmp_path), Y)
    np.testing.assert_allclose(found.coef_, expected.coef_)
    np.testing.assert_allclose(CompressiveFLD().fit(ingest(table, y=Y)).coef_, expected.coef_)
    assert evaluate(found, table, Y).accuracy == expected.score(SMALL, Y)


@pytest.mark.parametrize("place", ["threads", "workers"])
def test_a_shuffled_dask_frame_of_mixed_columns_keeps_its_labels(place, on_cluster):
    with on_cluster() if place == "workers" else nullcontext():
        frame = dd.from_pandas(SMALL.assign(y=Y, w=2.0 + (Y == "no")), 6).shuffle("day").persist()
        found = CompressiveFLD().fit(frame[list(SMALL)], frame.y, frame.w).coef_
        stored = CompressiveFLD().fit(ingest(frame, label="y", weight="w")).coef_
    np.testing.assert_allclose([found, stored], [CompressiveFLD().fit(SMALL, Y, 2.0 + (Y == "no")).coef_] * 2)


@pytest.mark.parametrize(
    "change",
    [{}, {"size": None, "town": None}, {"day": date(2024, 2, 1)}, {"size": "1,5"}, {"site": 7, "flag": "TRUE"}],
)
def test_one_record_scores_as_its_row_of_a_table(model, change):
    record = as_records(FRAME)[3] | {"day": "2024-02-03"} | change
    expected = model[0].decision_function(pa.Table.from_pylist([record]))
    np.testing.assert_allclose(model[0].decision_function(record), expected)
    np.testing.assert_allclose(model[0].decision_function([record] * 2), [expected[0]] * 2)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"size": 1.0}, "6 of the 7 training columns are missing: town, count"),
        (as_records(FRAME)[0] | {"size": "big"}, "'size' was a number in training, but here holds 'big'"),
        (as_records(FRAME)[0] | {"size": [1, 2]}, "'size' had 1 values a row"),
        (as_records(FRAME)[0] | {"size": np.inf}, "Row 0"),
    ],
)
def test_a_bad_record_is_refused(model, record, cause):
    with pytest.raises(InputError, match=cause):
        model[0].predict(record)


def test_a_stored_frame_is_scored_and_appended_by_name(tmp_path):
    frame = pd.DataFrame(RNG.normal(size=(N, 3)) + (Y == "no")[:, None] * [2, 0, 0], columns=list("abc"))
    model, swapped = CompressiveFLD().fit(ingest(frame, tmp_path / "store", y=Y)), frame[list("cab")]
    assert model.predict(swapped).tolist() == model.predict(frame.to_numpy()).tolist()
    np.testing.assert_array_equal(ingest(swapped, tmp_path / "store", y=Y, append=True).X[N:], frame)


def test_a_frame_of_numbers_fills_with_its_means_but_an_array_has_none():
    frame = pd.DataFrame(RNG.normal(3, size=(N, 2)), columns=["a", "b"])
    gapped, model = frame[:1].assign(a=np.nan), CompressiveFLD().fit(frame, Y)
    np.testing.assert_allclose(model.decision_function(gapped), model.decision_function(gapped.fillna(frame.mean())))
    with pytest.raises(InputError, match="NaN"), pytest.warns(UserWarning, match="feature names"):
        CompressiveFLD().fit(frame.to_numpy(), Y).predict(gapped)


@pytest.mark.parametrize("value", [0, 5, 0.1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_column_with_gaps_stays_constant(value, dtype):
    frame = SMALL[["size"]].assign(c=np.where(np.arange(N) % 3, value, np.nan)).astype(dtype)
    model = make_pipeline(Scaler(), LogisticRegression()).fit(ingest(frame, y=Y))
    np.testing.assert_allclose(model.predict_proba(frame.assign(c=value + 1)), model.predict_proba(frame), atol=1e-3)


def test_sparse_pandas_columns_stay_sparse():
    X = sp.random_array((N, 30), density=0.1, rng=0)
    frame = pd.DataFrame(X.toarray()).add_prefix("x").astype(pd.SparseDtype(float, 0)).assign(y=Y)
    store = ingest(frame, label="y")
    assert "sparse" in repr(store)
    np.testing.assert_array_equal(dense(store.X), X.toarray())


def test_an_index_names_the_rows_and_bins_are_categories():
    frame = pd.DataFrame({"bin": pd.cut([1, 5, 9, np.nan], [0, 4, 10])}, pd.Index([7, 8, 9, 3], name="key"))
    store = ingest(frame)
    assert (store.row_ids.compute().tolist(), store.X.compute().tolist()) == (
        list("7893"),
        [[1, 0], [0, 1], [0, 1], [0, 0]],
    )


def test_a_temporary_store_lasts_as_long_as_anything_reads_it():
    store = ingest(SMALL)
    folder, X = store._rows.features.folder, store.X
    del store
    gc.collect()
    assert X.compute().shape == (N, 6)
    del X
    gc.collect()
    assert not folder.exists()
