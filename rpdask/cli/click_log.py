"""A made-up click log, in the shape that real ones have."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from rpdask.native.jit import Array, Matrix

_N_FIELDS = 30
_WEIGHT_SCALE = 0.3  # the standard deviation of the true weights
_BASE_LOG_ODDS = -4.2  # about 4% of the rows are clicks


def click_log(n_rows: int, hash_bits: int) -> tuple[Matrix, Array]:
    """Return X and y. Each field has 10 to 3 million hashed values, whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(1)
    width = 1 << hash_bits
    features = np.empty((n_rows, _N_FIELDS), np.int32)
    for field, size in enumerate(np.logspace(1, 6.5, _N_FIELDS)):
        column_of = rng.integers(width, size=int(size) + 1, dtype=np.int32)
        features[:, field] = column_of[(size ** rng.random(n_rows)).astype(np.int64)]
    features.sort(axis=1)
    starts = np.arange(0, features.size + 1, _N_FIELDS, dtype=np.int32)
    X = sp.csr_array((np.ones(features.size, np.float32), features.ravel(), starts), (n_rows, width))
    X.sum_duplicates()
    log_odds = X @ rng.normal(0, _WEIGHT_SCALE, width).astype(np.float32)
    return X, (rng.random(n_rows) < expit(log_odds - log_odds.mean() + _BASE_LOG_ODDS)).astype(np.int8)
