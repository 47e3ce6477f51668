"""The plane in which some rows' class scores are best separated."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from rpdask.native.jit import Array

_MOST_AXES, _ROWS_PER_AXIS = 128, 4  # more axes cost time; fewer rows an axis show separation by chance
_ROUNDING = 1e-5  # of the widest spread, as float32 scores have it
_TIE_BREAK = 1e-9  # far below any separation, and far above rounding


def fisher_plane(scores: Array, places: Array) -> Array:
    """Fisher's first two coordinates of each row, with unit variance over all rows.

    Once the total scatter is white, they are the principal axes of the class means. Only the scores' leading
    components take part: with as many axes as rows, any classes would look separate.
    """
    centred = scores.astype(np.float64) - scores.mean(axis=0, dtype=np.float64)
    if not centred.any():
        return np.zeros((len(scores), 2))
    n_axes = min(*centred.shape, _MOST_AXES, max(2, len(scores) // _ROWS_PER_AXIS))
    white, spreads, _ = randomized_svd(centred, n_axes, random_state=0)
    real = spreads > _ROUNDING * spreads[0]
    white, spreads = white[:, real], spreads[real] / spreads[0]
    _, classes, counts = np.unique(places, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), len(spreads)))
    np.add.at(sums, classes, white)
    # Fewer than three classes leave an axis open, and the scores' spread then chooses it.
    between = sums.T @ (sums / counts[:, None]) + _TIE_BREAK * np.diag(spreads)
    points = np.sqrt(len(scores)) * white @ np.linalg.eigh(between)[1][:, ::-1][:, :2]
    return np.pad(points, ((0, 0), (0, 2 - points.shape[1])))
