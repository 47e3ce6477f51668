"""Calibration recovers the model from which labels were drawn."""

import numpy as np
import pytest
from scipy.special import softmax

from rpdask.solvers.calibration import FOLD_CAUTION, calibration


def drawn(factor, biases, n_rows=40_000):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(n_rows, len(biases))) / factor
    return scores, (factor * scores + biases + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("factor", [1e-3, 1, 50])
def test_the_factor_and_the_biases_of_a_softmax_are_found(factor):
    true_biases = np.array([0, 1, -1])
    scores, y = drawn(factor, true_biases)
    found, biases = calibration(scores, y, np.ones(len(y)), np.bincount(y), np.bincount(y), FOLD_CAUTION)
    assert found == pytest.approx(factor, rel=0.03)
    np.testing.assert_allclose(softmax(biases + np.log(np.bincount(y))), softmax(true_biases), atol=0.01)


def test_a_sample_that_favours_a_class_is_set_right_by_its_weights():
    true_biases = np.array([0, -3])
    scores, y = drawn(1, true_biases)
    kept = (y == 1) | (np.arange(len(y)) % 10 == 0)
    counts = np.bincount(y)
    _, biases = calibration(scores[kept], y[kept], np.where(y[kept], 1, 10), counts, counts, FOLD_CAUTION)
    np.testing.assert_allclose(np.diff(biases + np.log(np.bincount(y))), np.diff(true_biases), atol=0.1)
