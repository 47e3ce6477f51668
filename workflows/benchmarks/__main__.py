import argparse

from workflows.benchmarks import (
    commands,
    convergence,
    features,
    kernels,
    linear,
    lptype,
    passes,
    projections,
    reading,
    scale,
    stores,
    tables,
    tags,
    training,
    unlabelled,
    writing,
)
from workflows.benchmarks.timing import OUTCOMES
from workflows.datasets import MissingData

BENCHMARKS = {
    function.__name__: function
    for module in (
        tags,
        passes,
        writing,
        training,
        linear,
        convergence,
        projections,
        features,
        stores,
        commands,
        reading,
        tables,
        unlabelled,
        lptype,
        scale,
        kernels,
    )
    for function in module.BENCHMARKS
}


def plot(file: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure((9, 1 + 0.28 * len(OUTCOMES)), layout="constrained").subplots()
    works, speedups, goals = zip(*reversed(OUTCOMES), strict=True)
    colours = ["tab:blue" if speedup >= goal else "tab:orange" for speedup, goal in zip(speedups, goals, strict=True)]
    axes.barh(works, [speedup - 1 for speedup in speedups], left=1, color=colours)
    axes.scatter(goals, works, marker="|", s=200, color="black", label="goal", zorder=3)
    axes.set(xscale="log", xlabel="the other's time over rpdask's (orange: short of the goal)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(y=0.02)
    axes.legend()
    axes.figure.savefig(file, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(epilog=f"benchmarks: {', '.join(BENCHMARKS)}")
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--plot", help="draw the results against their goals to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"unknown: {', '.join(unknown)}")
    for name in arguments.names or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
        try:
            BENCHMARKS[name]()
        except MissingData as reason:
            print(f"  skipped: {reason}")
    if arguments.plot:
        plot(arguments.plot)
