import numpy as np
import pytest
import scipy.sparse as sp

from rpdask import RandomProjection
from rpdask.transforms.projections import PROJECTIONS
from workflows.papers import sketches


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("kind", PROJECTIONS)
def test_the_components_are_the_matrix_that_transforms(kind, k):
    X = np.random.default_rng(0).normal(size=(5, 50))
    model = RandomProjection(k, kind=kind, random_state=0).fit(X)
    assert (model.components_.shape, sp.issparse(model.components_)) == ((k, 50), kind in ("sparse", "achlioptas"))
    np.testing.assert_allclose(X @ model.components_.T, model.transform(X), atol=1e-6)


def test_components_are_refused_by_their_number_of_entries():
    X = sp.csr_array((2, 2**16))
    assert RandomProjection(2**14).fit(X).components_.nnz == 8 * 2**16
    with pytest.raises(AttributeError, match="1,073,741,824 entries"):
        _ = RandomProjection(2**14, kind="gaussian").fit(X).components_


def test_a_sketch_follows_a_stream_and_a_sparse_signal_comes_back():
    assert np.abs(sketches.stream_errors(1024, 0, n_batches=3)).max() < 4 * (2 / 1024) ** 0.5
    assert sketches.recovered_share("gaussian", 5, 10) == 1
    assert sketches.recovered_share("gaussian", 60, 10) == 0
