"""The polynomial kernel's own features: every monomial, weighted by the root of its coefficient."""

from collections import Counter
from functools import lru_cache
from itertools import combinations_with_replacement
from math import comb, factorial, prod

import numpy as np

from rpdask.errors import InputError
from rpdask.maps.columns import Densify
from rpdask.maps.features.design import Design, FeatureMap
from rpdask.native.jit import Array, Matrix


def n_monomials(design: Design) -> int:
    return comb(design.n_features + bool(design.coef0) + design.degree - 1, design.degree)


@lru_cache(maxsize=2)
def monomials(n_variables: int, degree: int) -> tuple[Array, Array]:
    terms = list(combinations_with_replacement(range(n_variables), degree))
    coefficients = [factorial(degree) / prod(map(factorial, Counter(term).values())) for term in terms]
    return np.array(terms).T, np.sqrt(coefficients)


class Monomials(FeatureMap):
    def __post_init__(self) -> None:
        self.width = n_monomials(self.design)
        if self.width > self.design.width:
            raise InputError(
                f"The exact map has {self.width:,} features, more than n_components. Choose 'tensorsketch'."
            )

    def __call__(self, X: Matrix) -> Array:
        design = self.design
        variables = design.gamma**0.5 * Densify(X.shape[1])(X)
        if design.coef0:
            variables = np.pad(variables, ((0, 0), (0, 1)), constant_values=design.coef0**0.5)
        factors, weights = monomials(variables.shape[1], design.degree)
        out = np.tile(weights.astype(X.dtype), (len(variables), 1))
        for columns in factors:
            out *= variables[:, columns]
        return out
