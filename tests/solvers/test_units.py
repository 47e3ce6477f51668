"""Columns in very different units, sentinels, and values or settings that are out of all proportion."""

import warnings

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from rpdask import (
    CompressiveFLD,
    InputError,
    KernelFLD,
    RandomFeatures,
    RandomProjection,
    SamplingSVC,
    Scaler,
    ingest,
    plan,
)
from rpdask.transforms.kernels import Kernel
from tests.processes import command
from tests.samples import blobs, shared, svm_objective

pytestmark = pytest.mark.nothing_chosen

MIXERS = [
    CompressiveFLD(4, n_projections=3),
    CompressiveFLD(projection=RandomFeatures(8)),
    KernelFLD(8),
    SamplingSVC(n_components=4),
    SamplingSVC(kernel="rbf"),
    RandomFeatures(8),
    RandomProjection(4),
]


def said_by(model, *data):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(*data)
    return [str(own.message) for own in caught if own.category is UserWarning]


@pytest.mark.parametrize("model", MIXERS, ids=repr)
def test_a_fit_that_mixes_columns_names_those_that_drown_the_rest(model):
    X, y = blobs(300, 5)
    frame = pd.DataFrame(X * [1, 30_000, 1, 20_000, 1], columns=["age", "income", "height", "debt", "weight"])
    (said,) = said_by(model, frame, y)
    assert ("columns 'income', 'debt' hold 100.0%" in said, "Scaler" in said) == (True, True)
    assert not said_by(model, Scaler().fit_transform(frame), y)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: da.from_array(X, chunks=(3000, -1))])
def test_a_column_by_which_the_rows_are_sorted_is_noticed(form):
    X, y = blobs(20_000, 5)
    X[:, 2] = np.linspace(0, 100, len(X))
    assert "column 2 holds" in said_by(CompressiveFLD(4), form(X), y)[0]


def test_only_data_that_needs_scaling_draws_a_warning():
    assert [len(said_by(CompressiveFLD(3), *load(return_X_y=True))) for load in (load_iris, load_digits)] == [0, 0]
    X, y = load_breast_cancer(return_X_y=True)
    assert [len(said_by(model, X, y)) for model in (CompressiveFLD(), SamplingSVC(), CompressiveFLD(3))] == [0, 0, 1]


@pytest.mark.parametrize("name", ["imdb", "reuters_r8"])
def test_word_counts_draw_no_warning(name, tmp_path):
    assert not said_by(CompressiveFLD(8), ingest(shared(f"sparse/{name}.test.svm.gz"), tmp_path / "store"))


def test_the_command_names_the_column_and_scaling_mends_it(rpdask):
    X = np.random.default_rng(0).normal(size=(2000, 5))
    pd.DataFrame(X * [30_000, 1, 1, 1, 1], columns=list("abcde")).assign(y=X[:, 1] > X[:, 2]).to_csv(
        "t.csv", index=False
    )
    message = command("fit t.csv model --label y --method fld --k 16 --scale none")
    assert ("warning: The column 'a' holds" in message, "--scale standard" in message) == (True, True)
    with warnings.catch_warnings(action="error", category=UserWarning):
        rpdask("fit t.csv scaled --label y --method fld --k 16 --scale standard")
    rpdask("evaluate scaled t.csv --require accuracy>0.9")


@pytest.mark.filterwarnings("ignore:The column")
@pytest.mark.parametrize("sentinel", [-999, -9999])
def test_a_sentinel_in_float32_rows_gives_the_rbf_svm_of_libsvm(sentinel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)).astype(np.float32)
    y, X[rng.random(300) < 0.5, 0] = X[:, 1] * X[:, 2] > 0, sentinel
    peer = SVC(kernel="precomputed", tol=1e-6).fit(K := np.exp(-0.3 * cdist(X, X, "sqeuclidean")), y)
    model = SamplingSVC(kernel="rbf", gamma=0.3).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(K), atol=2e-3)


@pytest.mark.parametrize(
    "form", [np.asarray, lambda X: sp.hstack([sp.csr_array(X), sp.csr_array((80, 5000), dtype=X.dtype)]).tocsr()]
)
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 30), ("float32", 1e4), ("float32", 1e30), ("float64", 1e9)])
@pytest.mark.parametrize(("name", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_kernel_values_of_long_rows_keep_their_digits(form, dtype, offset, name, metric):
    X = np.random.default_rng(0).normal(size=(80, 6)).astype(dtype)
    X[::2, 0] = offset
    found = Kernel(name, 0.3, dtype=dtype).matrix(form(X), form(X))
    np.testing.assert_allclose(found, np.exp(-0.3 * cdist(X, X, metric)), atol=1e-5 if dtype == "float32" else 1e-9)


@pytest.mark.parametrize("unit", [1e8, 1e9])
@pytest.mark.parametrize(("shape", "C"), [((600, 2), 1), ((20_000, 4), 1), ((60, 300), 1), ((300, 400), np.inf)])
def test_the_linear_svm_converges_beside_noise_in_huge_units(unit, shape, C):
    """The penalty leaves such a column free, as it all but does at a thousand. By the seed, it takes 5 to 35 rounds."""
    X, y = blobs(*shape)
    huge, large = (X * np.append(own, np.ones(shape[1] - 1)) for own in (unit, 1e3))
    objectives = [
        svm_objective(model.coef_[0], model.intercept_[0], rows, 2 * y - 1, min(C, 1))
        for rows in (huge, large)
        if (model := SamplingSVC(C, max_rounds=50, random_state=0).fit(rows, y)).converged_
    ]
    assert objectives[0] == pytest.approx(objectives[1], rel=3e-4)


def test_an_svm_that_rounding_keeps_from_converging_ends_and_says_so():
    X, y = blobs(60, 2)
    with pytest.warns(ConvergenceWarning, match="Scale the features"):
        assert len(SamplingSVC().fit(X * 1e20, y).history_) < 10


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "model",
    [
        CompressiveFLD(),
        SamplingSVC(),
        SamplingSVC(n_components=2),
        SamplingSVC(kernel="rbf"),
        SamplingSVC(kernel="poly", gamma=1),
        KernelFLD(5),
        Scaler(),
        None,
    ],
    ids=repr,
)
def test_values_too_large_to_square_are_refused(form, model):
    X, y = blobs()
    X[200, 1] = 1e200
    with pytest.raises(InputError, match="too large to square"):
        model.fit(form(X), y) if model else plan(form(X), y)


@pytest.mark.parametrize(
    "flags",
    [
        "--method fld --n-projections 100000000",
        "--kernel poly --degree 100000000",
        "--kernel poly --degree 100000000 --random-features 10",
        "--workers 100000000",
    ],
)
def test_a_setting_out_of_all_proportion_is_refused_at_once(rpdask, flags):
    assert "may be at most" in rpdask(f"fit rows.npz model {flags}", status=2)


@pytest.mark.parametrize("model", [KernelFLD(5, compression="gram"), KernelFLD(None), KernelFLD(5000)], ids=repr)
def test_the_kernel_fld_gathers_no_more_bytes_than_it_may(model):
    wide = da.zeros((6000, 20_000), chunks=(50, -1))
    with dask.config.set({"rpdask.memory-limit": "2GB"}), pytest.raises(InputError, match=r"would hold .*B, and may"):
        model.fit(wide, np.arange(6000) % 2)
