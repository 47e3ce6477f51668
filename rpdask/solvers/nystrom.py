"""An orthonormal basis of a subspace of a kernel's feature space, from some rows as landmarks.

Williams and Seeger (2001), "Using the Nyström method to speed up kernel machines".
"""

import numpy as np

from rpdask.engine.outputs import measured_row_bytes, random_rows
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.runtime.memory import driver_memory
from rpdask.runtime.resources import map_here
from rpdask.solvers.fisher.discriminant import inverse_root
from rpdask.transforms.features import FeatureDesign, Nystrom
from rpdask.transforms.kernels import Kernel, KernelCombinations
from rpdask.transforms.projections.dense import Gaussian

_MAX_COMPONENTS = 10_000  # an eigendecomposition of this size takes minutes
_MAX_GRAM_ROWS = 100_000  # 1e10 kernel values in each of two passes
_SPARE_LANDMARKS = 64  # a small sample's weakest directions are mostly noise
_LANDMARK_MEMORY_SHARE = 1 / 4  # gathering, ordering and centring the landmarks each make a copy


def fit_nystrom(design: FeatureDesign, data: Rows) -> Nystrom:
    """Directions that the rows' type could not resolve are left out."""
    check_size(data, design.width)
    kernel = Kernel(design.kernel, design.gamma, design.degree, design.coef0)
    basis = kernel_basis(data, kernel, design.width, design.seed, tolerance=float(np.finfo(data.dtype).eps))
    return Nystrom(design._replace(width=basis.width), basis.landmarks, basis.dual_coef.T.astype(data.dtype, order="C"))


def kernel_basis(
    data: Rows, kernel: Kernel, k: int, seed: int, from_all_rows: bool = False, tolerance: float = 0.0
) -> KernelCombinations:
    """Return the map to a row's coordinates: along a sample's top k directions, or k mixtures ``from_all_rows``."""
    n_landmarks = _count_landmarks(data, k, from_all_rows)
    rows, numbers = random_rows(data, n_landmarks, seed, "landmarks")
    landmarks = kernel.landmarks(rows, data.given_numbers(numbers))
    if from_all_rows and n_landmarks > k:
        mixtures = Gaussian(seed, k, n_landmarks).lift(np.eye(k))
        basis = mixtures @ inverse_root(mixtures.T @ KernelCombinations(kernel, landmarks, mixtures.T)(rows))
    else:
        basis = inverse_root(kernel.gram(rows, landmarks, map_here), tolerance)[:, -k:]
    return KernelCombinations(kernel, landmarks, basis.T)


def check_size(data: Rows, k: int, from_all_rows: bool = False) -> None:
    remedy = "Use 'nystrom' with a smaller `n_components`."
    if k > _MAX_COMPONENTS or (from_all_rows and data.n_rows > _MAX_GRAM_ROWS):
        raise InputError(
            f"A basis of the kernel takes at most {_MAX_COMPONENTS:,} dimensions (rows, in its full form), and "
            f"'gram' at most {_MAX_GRAM_ROWS:,} rows. {remedy}"
        )
    count = _count_landmarks(data, k, from_all_rows)
    size = count * (measured_row_bytes(data) + 8 * k)
    limit = _LANDMARK_MEMORY_SHARE * driver_memory()
    if size > limit:
        raise InputError(
            f"A basis of the kernel would hold {count:,} rows and their weights, {size / 1e6:,.1f} MB, and "
            f"may take {limit / 1e6:,.1f} MB. {remedy}"
        )


def _count_landmarks(data: Rows, k: int, from_all_rows: bool) -> int:
    return data.n_rows if from_all_rows else min(data.n_rows, k + min(k, _SPARE_LANDMARKS))
