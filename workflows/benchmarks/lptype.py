"""The LP-type problems."""

import tempfile
from pathlib import Path

import dask.array as da
import numpy as np

from rpdask import ingest, lptype
from workflows.benchmarks.timing import best_time, report

PROBLEMS = {
    "ball": lambda X, _: lptype.enclosing_ball(X),
    "ellipsoid": lambda X, _: lptype.enclosing_ellipsoid(X),
    "annulus": lambda X, _: lptype.enclosing_annulus(X),
    "linear program": lambda X, _: lptype.linear_program(np.arange(10.0), X, da.ones(len(X))),
    "polytope distance": lptype.polytope_distance,
}


def large_lptype() -> None:
    """stores of normal points in 10 dimensions"""
    for n_rows in 10**5, 10**6, 10**7:
        rng = da.random.default_rng(0)
        with tempfile.TemporaryDirectory() as folder:
            A, B = (
                ingest(rng.standard_normal((n_rows, 10), chunks=(2**18, -1)) + 5 * i, Path(folder) / str(i))
                for i in (0, 1)
            )
            for name, solve in PROBLEMS.items():
                seconds, result = best_time(lambda solve=solve, A=A, B=B: solve(A, B), repeats=1)
                report(f"{name}, {n_rows:,} rows", seconds, remark=f"{result.n_rounds} rounds")


BENCHMARKS = [large_lptype]
