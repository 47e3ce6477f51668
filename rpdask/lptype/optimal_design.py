"""The dual of the smallest enclosing ellipsoid: weights on points that maximise ``log det(Q' diag(u) Q)``.

Khachiyan's steps towards the farthest point, with Todd and Yildirim's steps away from the nearest one.
"""

import numpy as np

from rpdask.native.jit import Array, compiled_sums
from rpdask.native.rows import dot

_MAX_PASSES, _STEPS = 3000, 2000  # the first guards against a cycle; after the second, the inverse is formed anew
_NEXT_EXCESS = 0.01  # of the last, which the steps on the active points aim for
_NEARLY_ZERO = 1e-200  # a divisor whose quotients still cannot overflow


@compiled_sums
def _steps(Q: Array, inverse: Array, lengths: Array, weights: Array, tol: float) -> None:
    (m, n), direction = Q.shape, np.empty(Q.shape[1])
    for _ in range(_STEPS):
        far, near = 0, -1
        for j in range(m):
            far = j if lengths[j] > lengths[far] else far
            near = j if weights[j] > 0 and (near < 0 or lengths[j] < lengths[near]) else near
        if max(lengths[far] - n, n - lengths[near]) <= tol * n:
            return
        i = far if lengths[far] - n > n - lengths[near] else near
        limit = -weights[i] / (1 - weights[i])
        step = max((lengths[i] - n) / (n * max(lengths[i] - 1, _NEARLY_ZERO)), limit)
        factor, weight = step / (1 - step + step * lengths[i]), 0.0 if step == limit else (1 - step) * weights[i] + step
        for a in range(n):
            direction[a] = dot(inverse, a, Q[i])
        for a in range(n):
            for b in range(n):
                inverse[a, b] = (inverse[a, b] - factor * direction[a] * direction[b]) / (1 - step)
        for j in range(m):
            lengths[j], weights[j] = (
                (lengths[j] - factor * dot(Q, j, direction) ** 2) / (1 - step),
                (1 - step) * weights[j],
            )
        weights[i] = weight


def optimal_design(points: Array, tol: float) -> Array:
    """The weights, for points that span their space."""
    Q = np.column_stack([points, np.ones(len(points))])
    n, weights = Q.shape[1], np.zeros(len(Q))
    residual = points.copy()
    for _ in range(n - 1):  # Kumar and Yildirim's start: the extremes along directions that span the space
        along = residual @ residual[np.square(residual).sum(axis=1).argmax()]
        weights[[along.argmin(), along.argmax()]] = 1
        axis = residual[along.argmax()] - residual[along.argmin()]
        residual -= np.outer(residual @ axis, axis) / (axis @ axis)
    weights /= weights.sum()
    for _ in range(_MAX_PASSES):
        inverse = np.linalg.inv(Q.T @ (weights[:, None] * Q))
        lengths = np.einsum("ij,ij->i", Q @ inverse, Q)
        excess = lengths.max() / n - 1
        if excess <= tol:
            break
        active = np.union1d(np.flatnonzero(weights), np.argsort(lengths)[-n * n :])
        own = weights[active]
        _steps(Q[active], inverse, lengths[active], own, max(tol / 2, _NEXT_EXCESS * excess))
        weights[active] = own / own.sum()
    return weights
