import numpy as np
import pytest
from scipy.linalg import hadamard

from rpdask.native.vectors import empty_lines, next_power_of_two, signed_transform


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [1, 2, 3, 8, 100, 256, 300, 1024, 1500])
def test_it_multiplies_by_sylvesters_matrix(width, dtype):
    rng = np.random.default_rng(0)
    lines = empty_lines(next_power_of_two(width), dtype)
    lines[:], factors = rng.integers(-9, 9, lines.shape), rng.integers(-3, 3, width).astype(np.float32)
    expected = hadamard(len(lines))[:, :width] @ (factors[:, None] * lines[:width])
    signed_transform(lines, factors, lines)
    np.testing.assert_array_equal(lines, expected)
