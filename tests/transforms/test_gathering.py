import numpy as np
import pytest

from rpdask.transforms.projections.sparse import gather, plan_for


def _dense(slots, width):
    R = np.zeros((len(slots), width))
    np.add.at(R, (np.arange(len(slots))[:, None], slots // 2), np.where(slots % 2, -1, 1))
    return R / np.sqrt(slots.shape[1])


def _slots(rng, n_features, width, nonzeros):
    edges = 2 * (np.arange(nonzeros + 1) * width // nonzeros)
    return rng.integers(edges[:-1], edges[1:], (n_features, nonzeros)).astype(np.uint32)


def _gathered(X, origin, slots, width):
    out = np.full((len(X), width), np.nan, X.dtype)
    gather(X, origin, plan_for(slots, width, X.dtype), out)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_features", [1, 7, 2047, 2048, 2049, 5000])
@pytest.mark.parametrize(("width", "nonzeros"), [(1, 1), (3, 3), (13, 8), (256, 1), (3001, 8)])
def test_the_product_is_numpys(dtype, n_features, width, nonzeros):
    rng = np.random.default_rng([n_features, width])
    slots = _slots(rng, n_features, width, nonzeros)
    X, origin = (rng.integers(-99, 99, shape).astype(dtype) for shape in ((19, n_features), n_features))
    expected = (X - origin) @ _dense(slots, width)
    np.testing.assert_allclose(_gathered(X, origin, slots, width), expected, rtol=4 * np.finfo(dtype).eps, atol=1e-9)


def test_a_value_that_is_not_finite_reaches_only_its_own_sums():
    slots, X = _slots(np.random.default_rng(0), 3000, 50, 8), np.ones((5, 3000), np.float32)
    X[3, 2047] = np.inf
    rows, columns = np.nonzero(~np.isfinite(_gathered(X, X[0, :0], slots, 50)))
    assert set(rows) == {3}
    assert list(columns) == list(slots[2047] // 2)


def test_one_slot_may_take_a_whole_strip():
    X = np.ones((2, 4100), np.float32)
    assert _gathered(X, X[0, :0], np.full((4100, 1), 3, np.uint32), 2).tolist() == [[0, -4100]] * 2
