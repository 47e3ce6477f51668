"""Choosing the kind of random features, and how sparse their matrix may be."""

from scipy.sparse import issparse

from rpdask.engine.rows import Rows
from rpdask.engine.taking import random_rows
from rpdask.maps.features import FEATURES, fastfood
from rpdask.maps.features.design import Design, FeatureMap
from rpdask.maps.features.exact import n_monomials
from rpdask.maps.features.sparse import nonzeros_for

_SAMPLED_ROWS = 256  # enough for a mean over pairs of rows, which is then rounded to a power of two
_FASTFOOD_FROM = 64  # columns. With fewer, a plain product is as fast.
_SPARSE_UP_TO = 1 / 8  # of the entries. A denser matrix is no faster than the Gaussian one.


def kinds_for(kernel: str) -> list[str]:
    return [kind for kind, (_, kernels) in FEATURES.items() if kernel in kernels]


def fit_features(kind: str, design: Design, data: Rows) -> FeatureMap:
    """``kind`` may be "auto". The design's ``nonzeros`` are filled in where the sparse kind is a candidate."""
    wide_and_sparse = False
    wanted = kind == "sparse" or (kind == "auto" and design.n_features > design.width)
    if wanted and "sparse" in kinds_for(design.kernel):
        rows = random_rows(data, _SAMPLED_ROWS, design.seed, "sample-rows")[0]
        differences = rows[1:] - rows[:-1] if data.n_rows > 1 else rows
        design = design._replace(nonzeros=nonzeros_for(differences, design.gamma, design.n_frequencies))
        wide_and_sparse = issparse(rows)
    return FEATURES[_best_kind(design, wide_and_sparse) if kind == "auto" else kind][0](design)


def _best_kind(design: Design, wide_and_sparse: bool) -> str:
    if design.kernel == "poly":
        return "exact" if n_monomials(design) <= design.width else "tensorsketch"
    if design.kernel == "laplacian":
        return "fourier"
    if wide_and_sparse or design.n_features > fastfood.MAX_FEATURES:
        return "sparse" if design.nonzeros <= _SPARSE_UP_TO * design.n_frequencies else "fourier"
    return "fastfood" if design.n_features >= _FASTFOOD_FROM else "fourier"
