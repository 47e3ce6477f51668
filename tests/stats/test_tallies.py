from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from rpdask.stats.columns import Tallier, Tally, merge_tallies


def indicators(n_rows, seed=0):
    """From an empty column to a full one, with a few larger counts in all but the first and last."""
    rng = np.random.default_rng(seed)
    X = (rng.random((n_rows, 8)) < [0, 0.001, 0.1, 0.5, 0.9, 0.999, 1, 1]).astype(np.float32)
    X[np.arange(0, n_rows, 50), rng.integers(1, 7, -(-n_rows // 50))] = rng.integers(2, 16, -(-n_rows // 50))
    return X


def tally_of(blocks, most_rows):
    tallier = Tallier(most_rows)
    assert all(tallier.took(sp.csr_array(block)) for block in blocks)
    return tallier.tally()


@pytest.mark.parametrize("n_rows", [200, 256, 512, 3000, 65_535, 65_536, 140_000])
def test_merged_tallies_tell_what_numpy_does(n_rows):
    X = indicators(n_rows)
    first, *others = np.array_split(X, 3)
    tally = merge_tallies(tally_of([first], n_rows), tally_of(others, n_rows))
    masses, means, squares = tally.moments()
    assert masses.tolist() == [n_rows]
    np.testing.assert_array_equal(tally.entries, np.count_nonzero(X, axis=0))
    np.testing.assert_array_equal(tally.largest(), X.max(axis=0))
    np.testing.assert_allclose(means[0], X.mean(axis=0, dtype=float), rtol=1e-14)
    np.testing.assert_allclose(squares, n_rows * X.var(axis=0, dtype=float), rtol=1e-10)


def test_a_nearly_full_column_of_very_many_rows_keeps_its_digits():
    n = 10**12
    tally = Tally(n, np.array([n - 1], np.uint64), sp.csr_array(np.array([[0], [0], [1]], np.uint64)))
    exact = (n - 2 + 4) - Fraction(n - 2 + 2) ** 2 / n
    np.testing.assert_allclose(tally.moments().squares, float(exact), rtol=1e-13)


@pytest.mark.parametrize("value", [0, -1, 0.5, 1 + 1e-9, 2.5, 16, 1e300])
@pytest.mark.parametrize("place", [0, 511, 512, -1])
def test_a_block_with_another_value_is_left_whole(value, place):
    X, tallier = sp.csr_array(np.ones((300, 4))), Tallier(300)
    X.data[place] = value
    assert not tallier.took(X)
    assert tallier.tally() is None


def test_dense_rows_and_many_repeats_are_left():
    X = np.ones((32, 4))
    X[0, :2] = 2
    assert Tallier(32).took(sp.csr_array(X))
    assert not Tallier(32).took(X)
    X[0, 2] = 2
    assert not Tallier(32).took(sp.csr_array(X))
