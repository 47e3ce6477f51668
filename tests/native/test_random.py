import numpy as np
from scipy import stats

from rpdask.native.elementary import decay, logarithm, sine_cosine
from rpdask.native.random import normals, stream, uniforms, words


def test_words_are_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert words(np.uint64(1234567), 3).tolist() == published


def test_uniforms_are_uniform_and_addressed_by_position():
    numbers = uniforms(stream(0), np.arange(50_000))
    assert stats.kstest(numbers, "uniform").pvalue > 0.01
    assert (uniforms(stream(0), np.arange(777, 782)) == numbers[777:782]).all()


def test_normals_are_normal_and_uncorrelated():
    numbers = normals(stream(1), np.arange(20_000), 7).astype(float)
    assert stats.kstest(numbers.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.cov(numbers.T) - np.eye(7)).max() < 0.04


def test_elementary_functions_match_numpy():
    for turns in np.linspace(-3, 3, 501):
        np.testing.assert_allclose(
            sine_cosine(turns), (np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)), atol=1e-7
        )
    for x in np.geomspace(1e-10, 1, 200, dtype=np.float32):
        np.testing.assert_allclose(logarithm(x), np.log(float(x)), rtol=5e-7, atol=1e-7)


def test_decay_is_the_exponential():
    for dtype, tolerance in ("f4", 5e-6), ("f8", 1e-14):
        x = -np.linspace(0, 59, 5001).astype(dtype)
        np.testing.assert_allclose(decay(x.copy()), np.exp(x.astype(float)), rtol=tolerance)
