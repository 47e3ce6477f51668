"""All benchmarks, the quick ones first; and running them."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from dask.system import CPU_COUNT
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info

from workflows.benchmarks import (
    commands,
    convergence,
    defaults,
    features,
    jobs_on_hosts,
    kernels,
    linear,
    lptype,
    many_classes,
    network,
    passes,
    projections,
    reading,
    readings,
    real_tables,
    scale,
    slow_link,
    stores,
    tables,
    tags,
    tall_kernels,
    training,
    unlabelled,
    writing,
)
from workflows.benchmarks.timing import OUTCOMES, Outcome
from workflows.datasets import MissingData

BENCHMARKS = {
    function.__name__: function
    for module in (
        tags,
        passes,
        writing,
        training,
        readings,
        slow_link,
        linear,
        convergence,
        real_tables,
        defaults,
        many_classes,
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
        tall_kernels,
        network,
        jobs_on_hosts,
    )
    for function in module.BENCHMARKS
}


def describe_machine() -> str:
    """The peers multiply with BLAS, so one that is held to older instructions would flatter rpdask."""
    kernels = {str(found.get("architecture")) for found in threadpool_info() if found["user_api"] == "blas"}
    return f"{CPU_COUNT} cores of {get_host_cpu_name()}; BLAS kernels: {', '.join(sorted(kernels))}"


def run(name: str) -> list[Outcome]:
    print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
    try:
        BENCHMARKS[name]()
    except MissingData as reason:
        print(f"  skipped: {reason}")
    return OUTCOMES


def run_apart(name: str) -> list[Outcome]:
    """In a process of its own. After other benchmarks, a peer was seen to take twice as long."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(run, name).result()


def plot(outcomes: list[Outcome], file: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure((9, 1 + 0.28 * len(outcomes)), layout="constrained").subplots()
    works, speedups, goals = zip(*reversed(outcomes), strict=True)
    colours = ["tab:blue" if speedup >= goal else "tab:orange" for speedup, goal in zip(speedups, goals, strict=True)]
    axes.barh(works, [speedup - 1 for speedup in speedups], left=1, color=colours)
    axes.scatter(goals, works, marker="|", s=200, color="black", label="goal", zorder=3)
    axes.set(xscale="log", xlabel="the other's time over rpdask's (orange: short of the goal)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(y=0.02)
    axes.legend()
    axes.figure.savefig(file, dpi=90)
