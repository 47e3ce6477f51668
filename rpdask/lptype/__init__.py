"""LP-type problems: those whose optimum over many rows is fixed by a small *basis* of them.

All are solved by one loop: solve a sample, find its violators in parallel, add a sample of them, repeat. X is
anything that the classifiers take. Every result has ``basis``, the numbers of the rows that fix it, and
``n_rounds``, the passes over the data.
"""

from rpdask.lptype.annulus import enclosing_annulus
from rpdask.lptype.ball import enclosing_ball
from rpdask.lptype.ellipsoid import enclosing_ellipsoid
from rpdask.lptype.loop import Problem, solve
from rpdask.lptype.polytopes import polytope_distance
from rpdask.lptype.programs import InfeasibleError, UnboundedError, linear_program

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
