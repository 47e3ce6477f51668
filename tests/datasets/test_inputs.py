"""Every form of X gives the same blocks, and bad input is refused."""

from collections import Counter

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sparse

from rpdask import CompressiveFLD, InputError, RandomProjection, SamplingSVC, ingest
from tests.samples import blobs, every_form

X, y = blobs(60, 6, 3)
X[np.abs(X) < 0.4] = 0
CHUNKED = da.from_array(X, chunks=((7, 0, 53), (2, 4)))
INPUTS = {
    "fortran": lambda: np.asfortranarray(X),
    "lists": X.tolist,
    "frame": lambda: pd.DataFrame(X, columns=list("abcdef")),
    "csc": lambda: sp.csc_matrix(X),
    "coo": lambda: sparse.COO(X),
    "gcxs by column": lambda: sparse.GCXS.from_scipy_sparse(sp.csc_array(X)),
    "column chunks": lambda: CHUNKED,
    "unknown sizes": lambda: CHUNKED[da.ones(60, chunks=11) > 0],
    "scipy blocks with a wrong meta": lambda: CHUNKED.map_blocks(sp.csr_array, meta=np.empty((0, 0))),
    "pydata blocks": lambda: CHUNKED.map_blocks(sparse.COO),
}


@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS)
@pytest.mark.parametrize("model", [CompressiveFLD(4, random_state=0), SamplingSVC(random_state=0)], ids=["fld", "svm"])
def test_every_form_gives_the_same_model(make, model, small_partitions):
    expected = model.fit(X, y).decision_function(X)
    scores = model.fit(make(), da.from_array(y, chunks=25)).decision_function(make())
    assert dask.is_dask_collection(scores) == dask.is_dask_collection(make())
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_the_discriminant_reads_each_block_once_and_predictions_are_lazy():
    reads = Counter()

    def counted(block, block_id=None):
        reads[block_id] += 1
        return block

    counting = da.from_array(X, chunks=(10, -1)).map_blocks(counted, meta=X[:0])
    CompressiveFLD(4).fit(counting, y).predict(counting)
    assert list(reads.values()) == [1] * 6


def test_repeated_entries_are_summed_and_the_callers_arrays_stay():
    arrays = np.array([2.0, 1, 1, 5]), np.array([2, 0, 0, 1], np.int32), np.array([0, 3, 4], np.int32)
    for array in arrays:
        array.flags.writeable = False
    untidy, clean = sp.csr_array(arrays, shape=(2, 3)), np.array([[2.0, 0, 2], [0, 5, 0]])
    for model in SamplingSVC(), CompressiveFLD(), CompressiveFLD(2, random_state=0):
        np.testing.assert_allclose(model.fit(untidy, [0, 1]).coef_, model.fit(clean, [0, 1]).coef_, rtol=1e-6)
    assert untidy.indices.tolist() == [2, 0, 0, 1]


@pytest.mark.parametrize(("name", "place", "value"), [("indices", 0, 6), ("indices", 0, -1), ("indptr", 3, 10**6)])
def test_a_damaged_sparse_matrix_never_reaches_compiled_code(name, place, value):
    damaged = sp.csr_array(X)
    getattr(damaged, name)[place] = value
    with pytest.raises(InputError, match="damaged"):
        RandomProjection(2).fit_transform(damaged)


@every_form
@pytest.mark.parametrize("model", [CompressiveFLD(), CompressiveFLD(2), SamplingSVC(), SamplingSVC(n_components=2)])
def test_bad_input_is_refused(form, model, small_partitions):
    holed = X.copy()
    holed[[17, 50], 2] = np.nan, np.inf
    with pytest.raises(InputError, match="Row 17 "):
        model.fit(form(holed), y)
    with pytest.raises(InputError, match="one class"):
        model.fit(form(X), np.zeros(60))
    with pytest.raises(InputError, match="60 rows, but y has 59"):
        model.fit(form(X), y[1:])
    with pytest.raises(InputError, match="continuous"):
        model.fit(form(X), X[:, 0])
    with pytest.raises(InputError, match="has 5 features"):
        model.fit(form(X), y).predict(form(X[:, 1:]))


def test_two_models_lazy_predictions_stay_apart():
    first, second = CompressiveFLD().fit(X, y), CompressiveFLD().fit(X, 2 - y)
    together = dask.compute(first.predict(CHUNKED), second.predict(CHUNKED))
    np.testing.assert_array_equal(together, [first.predict(X), 2 - first.predict(X)])


@every_form
def test_subsets_are_the_masked_rows(form, tmp_path, small_partitions):
    dataset, mask = ingest(form(X), tmp_path / "store", y=y), (y > 0) & (np.arange(60) % 20 > 8)
    np.testing.assert_allclose(CompressiveFLD().fit(dataset[mask]).coef_, CompressiveFLD().fit(X[mask], y[mask]).coef_)
    train, test = dataset.split(0.3, random_state=0)
    assert len(test) == 18
    for label, count in dataset.classes.items():
        assert train.classes[label] + test.classes[label] == count
        assert abs(test.classes[label] - 0.3 * count) <= 1
