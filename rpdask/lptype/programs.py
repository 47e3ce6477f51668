"""Linear programs with few variables and very many constraints."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.inputs import as_rows, with_last_column
from rpdask.errors import InputError
from rpdask.lptype.frames import TOLERANCE
from rpdask.lptype.loop import clarkson
from rpdask.native.jit import Array

_OPTIMAL, _INFEASIBLE = 0, 2
_FEASIBILITY = 1e-10  # the finest that HiGHS takes
_SMALL_BOUND = 0.1  # the quantile of the bounds that sets the unit of length, since tolerances are absolute


class InfeasibleError(InputError):
    """No point meets all constraints."""


class UnboundedError(InputError):
    """The objective has no minimum."""


@dataclass(frozen=True)
class Optimum:
    x: Array
    value: float
    basis: Array
    n_rounds: int


class _Candidate(NamedTuple):
    """A feasible point. If the sample leaves the objective unbounded, also a ray along which it falls."""

    x: Array
    ray: Array | None
    units: Array


def highs(c: Array, A: Array, b: Array, bounds: tuple[Any, Any] = (None, None)) -> Any:
    from scipy.optimize import linprog

    options = {
        "primal_feasibility_tolerance": _FEASIBILITY,
        "dual_feasibility_tolerance": _FEASIBILITY,
        "presolve": False,
    }
    return linprog(c, A, b, bounds=bounds, method="highs-ds", options=options)


def _sizes(values: Array, axis: int | None = None) -> Any:
    largest = np.abs(values).max(axis=axis)
    return np.where(largest > 0, largest, 1.0)


@dataclass
class _Problem:
    """A row is a constraint's coefficients, then its bound."""

    c: Array

    def basis(self, X: Array) -> tuple[_Candidate, Array]:
        X = X / _sizes(X[:, :-1], 1)[:, None]  # the solver's tolerances are absolute
        units = 1 / _sizes(X[:, :-1], 0)
        rows = _sizes(X[:, :-1] * units, 1)
        A, b, c = X[:, :-1] * units / rows[:, None], X[:, -1] / rows, self.c * units / _sizes(self.c * units)
        length = float(np.quantile(np.abs(b[b != 0]), _SMALL_BOUND)) if b.any() else 1.0
        b, units = b / length, units * length
        if (answer := highs(c, A, b)).status == _OPTIMAL:
            return _Candidate(answer.x * units, None, units), np.flatnonzero(answer.ineqlin.marginals)
        point, ray = highs(0 * c, A, b), highs(c, A, 0 * b, (-1, 1))
        if point.status == _INFEASIBLE:
            raise InfeasibleError("The program is infeasible: no point meets all of its constraints.")
        if point.status != _OPTIMAL or ray.status != _OPTIMAL or ray.fun >= 0:
            raise InputError(f"The program is too badly scaled to solve: {answer.message}")
        tight = (ray.ineqlin.marginals != 0) | (point.ineqlin.residual < TOLERANCE)
        return _Candidate(point.x * units, ray.x * units, units), np.flatnonzero(tight)

    def violates(self, candidate: _Candidate, X: Array) -> Array:
        (x, ray, units), A, sizes = candidate, X[:, :-1], np.abs(X[:, :-1])
        outside = A @ x - X[:, -1] > TOLERANCE * (sizes @ (np.abs(x) + units))
        return outside if ray is None else outside | (A @ ray > TOLERANCE * (sizes @ units))


def linear_program(c: Any, A: Any, b: Any) -> Optimum:
    """Minimise ``c'x`` over free x with ``A x <= b``. Raises `InfeasibleError` or `UnboundedError`.

    >>> linear_program([1, 1], [[-1, 0], [0, -1]], [-2, -3]).value
    5.0
    """
    c, constraints = np.asarray(c, float), as_rows(A)
    if c.shape != (constraints.n_features,) or not np.isfinite(c).all():
        raise InputError(f"c must be {constraints.n_features} finite numbers, one for each column of A.")
    result = clarkson(_Problem(c), [with_last_column(constraints, b)])
    x, ray, _ = result.solution
    if ray is not None:
        raise UnboundedError(f"The program is unbounded: the objective falls for ever along {ray / _sizes(ray)}.")
    return Optimum(x, float(c @ x), result.basis, result.n_rounds)
