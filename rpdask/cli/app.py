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
from rpdask.cli.options import ClusterOptions, switch, unflatten, with_flags
from rpdask.errors import InputError, UnmetRequirement
from rpdask.presenting import printable

USER_ERROR = 2
UNMET = 3
# Importing makes many objects and no garbage, so the first collection waits. That spares a tenth of a small job.
_FIRST_GC_THRESHOLD = 600_000
_LATER_GC_THRESHOLD = 100_000
_DEMO_WORKERS = 2


def _examples(*lines: str) -> str:
    # Typer joins lines that have no empty one between them.
    return "\n\n".join(["Example:", *(f"rpdask {line}" for line in lines)])


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    epilog=_examples(*(COMMANDS[name].example for name in ("ingest", "fit", "predict"))),
)


def _print_version(asked: bool) -> None:
    if asked:
        print(rpdask.__version__)
        raise typer.Exit


Version = Annotated[bool, Option("--version", metavar="", help="Print the version.", callback=_print_version)]


@app.callback()
def _start(version: Version = False) -> None:
    """Classify data that is too wide or too long for one machine."""


def _execute(command: Command, options: ClusterOptions) -> None:
    from rpdask.runtime.cluster import Cluster

    names_a_cluster = options.scheduler or options.scheduler_file or options.workers is not None
    if isinstance(command, DemoCommand) and not names_a_cluster:
        options.workers = _DEMO_WORKERS
    command.cluster_flags = asdict(options)
    cluster = Cluster(**command.cluster_flags)
    command.check()
    command.check_files()
    with showing_progress(), cluster.running():
        facts = command.run()
    command.show(facts)
    command.check_results(facts)


def _register(name: str, kind: type[Command]) -> None:
    """Add a command to the app, as a function whose signature has the command's flags."""

    def callback(**values: Any) -> None:
        _execute(unflatten(kind, values), unflatten(ClusterOptions, values))

    keywords = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in kind.parameters().values()]
    callback.__signature__ = Signature(keywords)  # type: ignore[attr-defined]
    callback.__annotations__ = {keyword.name: keyword.annotation for keyword in keywords}
    heading = next(heading for heading, group in GROUPS.items() if kind in group)
    app.command(name, help=kind.__doc__, epilog=_examples(kind.example), rich_help_panel=heading)(callback)


for _name, _kind in COMMANDS.items():
    _register(_name, _kind)


@app.command(epilog=_examples("run nightly.toml --set day=2026-12-10"), rich_help_panel="Whole jobs")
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


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # any label can be printed
    gc.set_threshold(_FIRST_GC_THRESHOLD)
    gc.callbacks.append(lambda *_: gc.set_threshold(_LATER_GC_THRESHOLD))
    atexit.register(gc.freeze)
    logging.disable()  # Dask logs tracebacks for faults that are reported here in one message
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, so that all is cleaned up
    try:
        app(prog_name="rpdask")
    except (InputError, OSError, MemoryError, UnmetRequirement) as error:
        print(f"error: {printable(message_of(error))}", file=sys.stderr)
        sys.exit(UNMET if isinstance(error, UnmetRequirement) else USER_ERROR)
