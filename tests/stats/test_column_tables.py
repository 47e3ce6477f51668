import numpy as np
import pytest
import scipy.sparse as sp

from rpdask.stats.columns import ColumnSums, add_present, raise_largest

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(400, 8))
X = np.column_stack(
    [
        NOISE[:, 0] * (NOISE[:, 1] > 1),
        1.7e9 + NOISE[:, 2],
        (1.7e9 + NOISE[:, 3]) * (np.arange(400) != 300),
        np.where(np.arange(400) < 100, 0, 1e6 + NOISE[:, 4]),
        np.where(np.arange(400) % 50 == 0, -9999, 1e-3 * NOISE[:, 5]),
        np.full(400, 0.1),
        np.zeros(400),
    ]
)
WEIGHTS = RNG.lognormal(0, 3, 400)
FORMS = {"dense": [np.asarray] * 4, "sparse": [sp.csr_array] * 4, "mixed": [sp.csr_array, np.asarray] * 2}


@pytest.fixture(params=FORMS.values(), ids=FORMS)
def blocks(request):
    parts = zip(request.param, np.split(X, 4), np.split(WEIGHTS, 4), strict=True)
    return [(form(rows), weights) for form, rows, weights in parts]


@pytest.mark.parametrize("n_flags", [2, 64])
def test_moments_keep_their_digits_and_a_constant_column_has_no_spread(blocks, n_flags, monkeypatch):
    monkeypatch.setattr("rpdask.stats.columns._FLAGS", n_flags)
    sums = ColumnSums(*blocks[0])
    for block in blocks[1:]:
        sums.add(*block)
    masses, means, squares = sums.moments()
    offsets = X.astype(np.longdouble) - X[1]
    mean = np.average(offsets, 0, WEIGHTS)
    np.testing.assert_allclose(masses, WEIGHTS.sum())
    np.testing.assert_allclose(means[0], (X[1] + mean).astype(float), rtol=1e-12)
    np.testing.assert_allclose(squares, (WEIGHTS @ (offsets - mean) ** 2).astype(float), rtol=1e-10)


def test_largest_values_and_the_weight_of_the_rows_that_have_each_column(blocks):
    largest, present = np.zeros((2, X.shape[1]))
    for rows, weights in blocks:
        raise_largest(rows, largest)
        add_present(rows, weights, present)
    np.testing.assert_array_equal(largest, np.abs(X).max(axis=0))
    np.testing.assert_allclose(present, WEIGHTS @ (X != 0))
