"""A picture of how near each solver is to the optimum after a given time."""

from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from rpdask import SamplingSVC
from workflows.benchmarks import workloads
from workflows.benchmarks.objectives import Liblinear, Race, Result, snap
from workflows.benchmarks.places import stored

PICTURE = Path("build/objective.png")
_C, _REFERENCE_TOL = 0.1, 1e-6


def _draw(curves: dict[str, list[Result]]) -> None:
    axes = Figure((7, 3.8), layout="constrained").subplots()
    for name, results in curves.items():
        axes.plot([own.seconds for own in results], [100 * own.excess for own in results], "o-", label=name)
    axes.set(yscale="log", xlabel="seconds on two cores", ylabel="objective above the optimum", xlim=(0, None))
    axes.set_title("A linear SVM on 6 million click rows")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.grid(alpha=0.3)
    axes.legend()
    PICTURE.parent.mkdir(exist_ok=True)
    axes.figure.savefig(PICTURE, dpi=110)
    print(f"  drawn to {PICTURE}")


def objective_over_time() -> None:
    """the SVM on the clicks. Each point is a whole fit, with its own limit; the last of each has the default one."""
    X, y = workloads.clicks()
    with stored(X, y) as store:
        race = Race(SamplingSVC(_C, tol=_REFERENCE_TOL, random_state=1).fit(store), X, y)
        ours = [
            race.timed(f"rpdask, tol={tol}", partial(SamplingSVC(_C, tol=tol, random_state=0).fit, store))
            for tol in (0.3, 0.03, 3e-3, 1e-4)
        ]
    limits = {"max_iter": 2}, {"max_iter": 10}, {}
    snap_ml = [race.peer(f"Snap ML, {own}", snap("SupportVectorMachine", _C).set_params(**own)) for own in limits]
    liblinear = [race.peer(f"LIBLINEAR, -e {tol}", Liblinear(_C, tol)) for tol in (10, 2, 0.1)]
    _draw({"rpdask": ours, "Snap ML": snap_ml, "multicore LIBLINEAR": liblinear})


BENCHMARKS = [objective_over_time]
