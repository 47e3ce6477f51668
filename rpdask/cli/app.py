"""The commands."""

import signal
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict
from glob import glob
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rpdask
from rpdask.cli.display import show, showing_progress
from rpdask.cli.models import KernelOptions, ModelOptions, build_map, describe
from rpdask.cli.options import (
    PROJECTION_HELP,
    SCALE_HELP,
    ClusterOptions,
    Data,
    Json,
    Missing,
    Model,
    Overwrite,
    ReadOptions,
    Seed,
    opened,
    with_groups,
)
from rpdask.errors import InputError, check_choice

USER_ERROR = 2
NewStore = Annotated[Path, Argument(metavar="STORE", help="The folder to write.")]
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def command(function: Callable[..., None]) -> Callable[..., None]:
    return app.command()(with_groups(function))


def _print_version(asked: bool) -> None:
    if asked:
        print(rpdask.__version__)
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Classify data that is too wide or too long for one machine."""
    if "--help" not in sys.argv:
        context.with_resource(showing_progress())


def _check_output(path: Path, overwrite: bool, *inputs: Path) -> None:
    from rpdask.data.atomic import check_output

    check_output(path, overwrite, [*inputs, *(match for pattern in inputs for match in glob(str(pattern)))])


def _facts(dataset: "rpdask.Dataset") -> dict[str, Any]:
    return {
        "n_rows": len(dataset),
        "n_features": dataset.shape[1],
        "sparse": dataset._rows.sparse,
        "dtype": dataset._rows.dtype.name,
        "classes": {str(name): count for name, count in dataset.classes.items()},
    }


@command
def demo(
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="By default, handwritten digits.")] = None,
    *,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> None:
    """Fit and test both classifiers on two workers."""
    from rpdask.cli.demo import run_demo

    run_demo(data, reading, cluster)


@command
def ingest(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Files, folders or patterns.")],
    store: NewStore,
    append: Annotated[bool, Option("--append", help="Add the rows to the store.")] = False,
    overwrite: Overwrite = False,
    *,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> None:
    """Read files into a store, which later commands read much faster."""
    if store.is_file():
        raise InputError(f"{store} is a file, but the last path must be the store to write.")
    _check_output(store, overwrite or append, *sources, *reading.files())
    with cluster.running():
        show(_facts(rpdask.ingest(sources, store, append=append, overwrite=overwrite, **asdict(reading))))


@command
def info(path: Annotated[Path, Argument(metavar="STORE|MODEL")], as_json: Json = False) -> None:
    """Describe a store or a model."""
    from rpdask.data.archive import open_archive

    is_store = open_archive(path).manifest["kind"] == "store"
    show(_facts(rpdask.open_dataset(path)) if is_store else describe(rpdask.load(path)), as_json)


@command
def project(
    data: Data,
    store: NewStore,
    k: Annotated[int | None, Option(help="The width of the projection.")] = None,
    projection: Annotated[str | None, Option(help=PROJECTION_HELP)] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    *,
    kernel: KernelOptions,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> None:
    """Write the rows' random projection or random features, with their labels, to a new store."""
    _check_output(store, overwrite, data, *reading.files())
    transformer = build_map(k, projection, seed, kernel)
    with opened(data, reading, cluster) as dataset:
        show(_facts(rpdask.ingest(transformer.fit_transform(dataset), store, overwrite=overwrite)))


@command
def plan(
    data: Data,
    scale: Annotated[str | None, Option(help=SCALE_HELP)] = None,
    max_k: Annotated[int, Option(help="The largest k to try.")] = 2048,
    seed: Seed = 0,
    plot: Annotated[Path | None, Option(help="Draw the spectrum and the errors to a .png, .svg or .pdf.")] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
    *,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> None:
    """Measure which k the data needs, and print the fit to run."""
    from rpdask.cli.plans import fit_command, show_plan
    from rpdask.data.atomic import new_output
    from rpdask.reports.plots import new_figure, plan_figure

    if plot:
        check_choice(f"The suffix of {plot}", plot.suffix.lower(), [".png", ".svg", ".pdf"])
        _check_output(plot, overwrite, data, *reading.files())
        new_figure()  # a missing extra is reported before the work
    with opened(data, reading, cluster) as dataset:
        _need_labels(data, dataset)
        result = rpdask.plan(
            rpdask.Scaler(scale).fit_transform(dataset) if scale else dataset, max_k=max_k, random_state=seed
        )
    if plot:
        with new_output(plot, overwrite) as draft:
            plan_figure(result).savefig(draft)
    show_plan(
        result, fit_command(result, data, {"scale": scale, "seed": seed, **asdict(reading), **asdict(cluster)}), as_json
    )


@command
def fit(
    data: Data,
    model: Model,
    overwrite: Overwrite = False,
    *,
    settings: ModelOptions,
    kernel: KernelOptions,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> None:
    """Train a classifier and save it."""
    _check_output(model, overwrite, data, *reading.files())
    estimator = settings.build(kernel)
    with opened(data, reading, cluster) as dataset:
        _need_labels(data, dataset)
        started = perf_counter()
        estimator.fit(dataset)
        seconds = perf_counter() - started
        rpdask.save(estimator, model, overwrite=overwrite)
    show({**describe(estimator), "n_rows": sum(dataset.classes.values()), "seconds": seconds})


def _need_labels(path: Path, dataset: "rpdask.Dataset") -> None:
    if not dataset.classes:
        raise InputError(f"{path} has no labels. Give --label COLUMN or --label-file FILE when the file is read.")


@command
def predict(
    model: Model,
    data: Data,
    out: Annotated[Path, Argument(metavar="OUT", help="A .csv or .parquet file.")],
    probability: Annotated[bool, Option("--probability", help="Add each class's probability.")] = False,
    scores: Annotated[bool, Option("--scores", help="Add each class's score.")] = False,
    missing: Missing = "error",
    overwrite: Overwrite = False,
    *,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> None:
    """Write each row's predicted class, in the input's order."""
    from rpdask.cli.predictions import WRITERS, prediction_columns
    from rpdask.data.atomic import new_output

    check_choice(f"The suffix of {out}", out.suffix.lower(), WRITERS)
    _check_output(out, overwrite, model, data, *reading.files())
    estimator = rpdask.load(model)
    with opened(data, reading, cluster, estimator) as dataset, new_output(out, overwrite) as draft:
        WRITERS[out.suffix.lower()](
            draft, prediction_columns(estimator, dataset.align(estimator, missing), probability, scores)
        )
    show({"n_rows": len(dataset), "written": str(out)})


@command
def evaluate(
    model: Model,
    data: Data,
    as_json: Json = False,
    missing: Missing = "error",
    *,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> None:
    """Score a model on labelled data."""
    estimator = rpdask.load(model)
    with opened(data, reading, cluster, estimator) as dataset:
        _need_labels(data, dataset)
        show(asdict(rpdask.evaluate(estimator, dataset.align(estimator, missing))), as_json)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # any label can be printed
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, so that all is cleaned up
    try:
        app(prog_name="rpdask")
    except (InputError, OSError, MemoryError) as error:
        named = isinstance(error, OSError) and error.filename
        print(f"error: {f'{error.filename}: {error.strerror}.' if named else error}", file=sys.stderr)  # type: ignore[union-attr]
        sys.exit(USER_ERROR)
