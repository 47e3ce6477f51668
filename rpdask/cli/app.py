"""From the command line to a command, and from its end to an exit status."""

import atexit
import gc
import logging
import signal
import sys
import warnings
from dataclasses import asdict
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rpdask
from rpdask.cli.commands import COMMANDS, GROUPS, Command, DemoCommand
from rpdask.cli.display import message_of, showing_progress
from rpdask.cli.flags import with_flags
from rpdask.cli.options import ClusterOptions, build, parameters, switch
from rpdask.errors import InputError, UnmetRequirement
from rpdask.presenting import printable

USER_ERROR, UNMET = 2, 3
# Importing makes many objects and no garbage, so the first collection waits. That spares a tenth of a small job.
_OBJECTS_OF_IMPORTS, _OBJECTS_A_COLLECTION = 600_000, 100_000


def _example(*lines: str) -> str:
    """Typer joins lines that have no empty one between them."""
    return "\n\n".join(["Example:", *(f"rpdask {line}" for line in lines)])


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    epilog=_example(*(COMMANDS[name].example for name in ("ingest", "fit", "predict"))),
)


def _print_version(asked: bool) -> None:
    if asked:
        print(rpdask.__version__)
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, Option("--version", metavar="", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Classify data that is too wide or too long for one machine."""


def _execute(command: Command, options: ClusterOptions) -> None:
    from rpdask.runtime.cluster import Cluster

    if isinstance(command, DemoCommand) and not (
        options.scheduler or options.scheduler_file or options.workers is not None
    ):
        options.workers = 2
    cluster, command.cluster_flags = Cluster(**asdict(options)), asdict(options)
    command.check()
    command.check_files()
    with showing_progress(), cluster.running():
        facts = command.run()
    command.show(facts)
    command.judge(facts)


def _register(name: str, kind: type[Command]) -> None:
    def callback(**values: Any) -> None:
        _execute(build(kind, values), build(ClusterOptions, values))

    flat = parameters(kind) | (parameters(ClusterOptions) if kind.computes else {})
    callback.__signature__ = Signature([own.replace(kind=Parameter.KEYWORD_ONLY) for own in flat.values()])  # type: ignore[attr-defined]
    callback.__annotations__ = {name: own.annotation for name, own in flat.items()}
    heading = next(heading for heading, group in GROUPS.items() if kind in group)
    app.command(name, help=kind.__doc__, epilog=_example(kind.example), rich_help_panel=heading)(callback)


for _name, _kind in COMMANDS.items():
    _register(_name, _kind)


@app.command(epilog=_example("run nightly.toml --set day=2026-12-10"), rich_help_panel="Whole jobs")
def run(
    job: Annotated[str, Argument(metavar="JOB.toml")],
    check: Annotated[bool, switch("Only check the file.", "Options", "--check")] = False,
    overwrite: Annotated[
        bool, switch("Also replace outputs that this job did not write.", "Options", "--overwrite")
    ] = False,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="What ${NAME} stands for in the file. Repeatable.")
    ] = None,
) -> None:
    """Run a job file's steps, skipping those whose inputs and settings are unchanged."""
    from rpdask.cli.jobs.runner import run_job

    with showing_progress():
        run_job(job, check, overwrite, settings or [])


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {printable(with_flags(str(message)))}", file=sys.stderr)


def _collect_more_often(*_: Any) -> None:
    gc.set_threshold(_OBJECTS_A_COLLECTION)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # any label can be printed
    gc.set_threshold(_OBJECTS_OF_IMPORTS)
    gc.callbacks.append(_collect_more_often)
    atexit.register(gc.freeze)
    logging.disable()  # Dask logs tracebacks for faults that are reported here in one message
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, so that all is cleaned up
    try:
        app(prog_name="rpdask")
    except (InputError, OSError, MemoryError, UnmetRequirement) as error:
        print(f"error: {printable(message_of(error))}", file=sys.stderr)
        sys.exit(UNMET if isinstance(error, UnmetRequirement) else USER_ERROR)
