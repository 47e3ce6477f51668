"""LP-type problems: those whose optimum over many rows is fixed by a small *basis* of them.

All are solved by one loop: solve a sample, find its violators in parallel, add a sample of them, repeat. X is
anything that the classifiers take. Every result has ``basis``, the numbers of the rows that fix it, and
``n_rounds``, the passes over the data.
"""

from rpdask.lptype.clarkson import Problem, solve
from rpdask.lptype.enclosing import enclosing_annulus, enclosing_ball, enclosing_ellipsoid
from rpdask.lptype.polytopes import InfeasibleError, UnboundedError, linear_program, polytope_distance

__all__ = [
    "InfeasibleError",
    "Problem",
    "UnboundedError",
    "enclosing_annulus",
    "enclosing_ball",
    "enclosing_ellipsoid",
    "linear_program",
    "polytope_distance",
    "solve",
]
