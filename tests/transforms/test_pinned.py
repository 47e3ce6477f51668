"""Saved models hold seeds, so these values are part of the model format. They must never change."""

import numpy as np
import pytest

from rpdask import RandomFeatures, RandomProjection
from rpdask.transforms.features import FEATURES
from rpdask.transforms.projections import PROJECTIONS

ROW = np.arange(1.0, 41)[None] ** 0.5
PROJECTED = {
    "sparse": [2.80002, 6.830564, -3.832652],
    "gaussian": [4.66228, -12.250539, -0.905956],
    "achlioptas": [-4.014523, 6.529933, -4.415736],
    "rademacher": [2.386356, 0.395146, -6.615242],
    "orthogonal": [5.605021, -10.547398, 3.862746],
    "fjlt": [-10.068044, -3.460242, 5.124345],
    "srht": [3.142224, -0.523379, -1.216521],
}
FEATURED = {
    ("fourier", "rbf"): [-0.19629, 0.021172, -0.125395],
    ("fourier", "laplacian"): [0.198598, -0.04785, 0.123246],
    ("fourier", "matern"): [-0.173215, 0.144516, 0.09076],
    ("fastfood", "rbf"): [0.056742, 0.19892, 0.040444],
    ("fastfood", "matern"): [-0.004818, -0.199564, 0.13207],
    ("sparse", "rbf"): [-0.198649, -0.124354, -0.192745],
    ("sparse", "matern"): [-0.12309, 0.164116, -0.014698],
    ("tensorsketch", "poly"): [-0.440713, -1.094262, -1.275424],
    ("exact", "poly"): [0.1, 0.316228, 0.632456],
}


@pytest.mark.parametrize("kind", PROJECTIONS)
def test_projections(kind):
    projected = RandomProjection(20, kind=kind, random_state=7).fit_transform(ROW)
    np.testing.assert_allclose(projected[0, [0, 9, 19]], PROJECTED[kind], atol=2e-6)


SEEDED = [(kind, kernel) for kind, (_, kernels) in FEATURES.items() for kernel in kernels if kind != "nystrom"]


@pytest.mark.parametrize(("kind", "kernel"), SEEDED)
def test_features(kind, kernel):
    degree = 1 if kind == "exact" else 2
    features = RandomFeatures(50, kind=kind, kernel=kernel, gamma=0.01, degree=degree, coef0=1, random_state=7)
    np.testing.assert_allclose(features.fit_transform(ROW)[0, [0, 9, 39]], FEATURED[kind, kernel], atol=2e-6)
