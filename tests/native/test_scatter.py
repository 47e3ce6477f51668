import numpy as np
import pytest

from rpdask.native.products import add_products, mirror, zero_scatter, zero_tile


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_whole_numbers_are_exact_at_every_width(dtype):
    rng = np.random.default_rng(0)
    for width in [*range(1, 100), 255, 256, 257]:
        X = rng.integers(-9, 10, (23, width))
        tile, scatter = zero_tile(10, width, dtype), zero_scatter(width)
        for rows in np.split(X, [10, 20]):
            tile[: len(rows), :width] = rows
            add_products(tile[: len(rows)], scatter)
        mirror(scatter)
        np.testing.assert_array_equal(scatter, X.T @ X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_patches_stay_within_the_room_that_they_are_given(dtype):
    """Adding a zero changes minus zero, so even that leaves a trace."""
    for width in range(1, 70):
        tile, scatter = zero_tile(2, width, dtype), zero_scatter(width)
        room = (scatter.base.ctypes.data + scatter.base.nbytes - scatter.ctypes.data) // scatter.itemsize
        tile[:, :width] = 1
        memory = np.full(2 * room, -0.0)
        add_products(tile, memory[: width * width].reshape(width, width))
        assert np.signbit(memory[room:]).all()
        assert not memory[width * width :].any()


def test_float32_tiles_are_summed_in_float64():
    tile, scatter = zero_tile(1, 1, np.float32), zero_scatter(1)
    for value in 2**20, 1:
        tile[0, 0] = value
        add_products(tile, scatter)
    assert scatter[0, 0] == 2**40 + 1
