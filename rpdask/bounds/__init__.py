"""The theory, as plain functions of numbers. Each states its assumptions, its constants and its confidence.

Sources: Dubhashi, *Johnson-Lindenstrauss, Concentration and applications to Support Vector Machines and Kernels*
(2013); Kabán and Durrant, *Dimension-Adaptive Bounds on Compressive FLD Classification*.
"""

from rpdask.bounds.discriminant import (
    Bound,
    covering_eigenvalue_bound,
    effective_rank,
    effective_rank_eigenvalue_bound,
    fld_dimension,
    fld_error,
    fld_error_bound,
    fld_error_terms,
    fld_error_upper_bound,
    fld_estimated_error,
    fld_estimation_bounds,
    full_rank_error_bounds,
    gordon_eigenvalue_bound,
    gordon_error_bound,
    noisy_subspace_error_bounds,
    subspace_error_bound,
)
from rpdask.bounds.distances import (
    distributional_lower_bound,
    hadamard_dimension,
    jl_dimension,
    jl_distortion,
    jl_failure_probability,
    jl_lower_bound,
    kane_nelson_sparsity,
    margin_dimension,
    random_features_dimension,
    uniform_features_dimension,
)

__all__ = [
    "Bound",
    "covering_eigenvalue_bound",
    "distributional_lower_bound",
    "effective_rank",
    "effective_rank_eigenvalue_bound",
    "fld_dimension",
    "fld_error",
    "fld_error_bound",
    "fld_error_terms",
    "fld_error_upper_bound",
    "fld_estimated_error",
    "fld_estimation_bounds",
    "full_rank_error_bounds",
    "gordon_eigenvalue_bound",
    "gordon_error_bound",
    "hadamard_dimension",
    "jl_dimension",
    "jl_distortion",
    "jl_failure_probability",
    "jl_lower_bound",
    "kane_nelson_sparsity",
    "margin_dimension",
    "noisy_subspace_error_bounds",
    "random_features_dimension",
    "subspace_error_bound",
    "uniform_features_dimension",
]
