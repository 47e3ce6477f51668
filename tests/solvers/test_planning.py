import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import cross_val_score

from rpdask import CompressiveFLD, InputError, ingest, plan
from tests.samples import blobs, texts

SPECTRA = {
    "decaying": 1 / np.arange(1, 301),
    "spiked": np.append([4, 3], np.ones(298)),
    "low rank": 1.0 * (np.arange(300) < 3),
}


@pytest.mark.parametrize("spectrum", SPECTRA.values(), ids=SPECTRA)
@pytest.mark.parametrize("max_k", [32, 512])
def test_a_planted_spectrum_and_separation(spectrum, max_k):
    rng = np.random.default_rng(0)
    y = np.arange(20_000) % 2
    X = rng.normal(size=(20_000, 300)) * spectrum**0.5 + 3 * y[:, None] * np.eye(300)[9]
    X = X @ np.linalg.qr(rng.normal(size=(300, 300)))[0]
    result = plan((X + 1000).astype(np.float32), y, max_k=max_k)
    found = result.trace, result.top_eigenvalue, result.effective_rank, result.separation
    assert found == pytest.approx((spectrum.sum(), spectrum[0], spectrum.sum() / spectrum[0], 3), rel=0.05)


def test_sparse_rows_on_workers_give_the_exact_spectrum(on_cluster, tmp_path):
    X, y = texts(400, 500, 3)
    X = sp.csr_array(X * 1 / np.sqrt(np.arange(1, 501)))
    centred = X.toarray() - np.array([X[y == c].mean(axis=0) for c in range(3)])[y]
    store = ingest(X, tmp_path / "store", y=y)
    with on_cluster():
        result = plan(store, max_k=64)
    np.testing.assert_allclose(result.top_eigenvalues, np.linalg.eigvalsh(centred.T @ centred / 400)[:-9:-1], rtol=0.05)


@pytest.mark.parametrize("max_k", [128, 512])
def test_errors_are_those_of_cross_validation(max_k, small_partitions):
    X, y = blobs(3000, 400, 3, separation=2)
    result = plan(X, y, max_k=max_k)
    for trial in result.trials[2:]:
        k = None if trial.k == 400 else trial.k
        peer = np.mean([cross_val_score(CompressiveFLD(k, random_state=seed), X, y) for seed in range(3)])
        assert trial.error == pytest.approx(1 - peer, abs=0.05)
    assert (result.recommended_k, result.refine) == ((128, True) if max_k == 128 else (400, False))


def test_data_of_low_rank_needs_a_small_k():
    X, y = blobs(1000, 6)
    result = plan(X @ np.random.default_rng(0).normal(size=(6, 900)), y, max_k=256)
    assert (result.recommended_k, result.refine) == (16, False)


def test_data_without_variation_is_refused():
    with pytest.raises(InputError, match="too little"):
        plan(np.eye(2)[[0, 1] * 9], [0, 1] * 9)
