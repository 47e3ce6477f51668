"""Messages name Python's arguments, and only the command puts its flags in their place."""

import ast
import errno
import json
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import rpdask
from rpdask.cli.commands import COMMANDS, IngestCommand
from rpdask.cli.options import flag_of, with_flags
from rpdask.readers.options import Options
from rpdask.runtime import progress

pytestmark = pytest.mark.nothing_chosen

FLAG = re.compile(r"(?<![-\w])--[a-zA-Z][a-z0-9-]*")
PACKAGE = Path(rpdask.__file__).parent
REMEDY = "Give Dask's `temporary-directory` another folder, or fewer `workers`"
REMEDY_WITH_FLAGS = "Give --scratch another folder, or fewer --workers"


def messages_outside_the_command():
    """Yield each string that is no docstring. An f-string's field in backticks is taken for some argument."""
    for path in PACKAGE.rglob("*.py"):
        if "cli" in path.relative_to(PACKAGE).parts or path.name == "presenting.py":
            continue
        nodes = list(ast.walk(ast.parse(path.read_text())))
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                skipped.update(node.values)
                text = "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
                yield text.replace("`{}`", "`label`")
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
                yield node.value


def test_no_message_outside_the_command_names_a_flag():
    named = {flag for message in messages_outside_the_command() for flag in FLAG.findall(message)}
    assert named <= {"--dashboard-address"}  # Dask's


def test_every_argument_that_a_message_names_becomes_a_real_flag():
    flags = {flag_of(name) for command in COMMANDS.values() for name in command.parameters()}
    messages = [*messages_outside_the_command(), *(f"`{field.name}`" for field in fields(Options) if not field.kw_only)]
    translated = list(map(with_flags, messages))
    named = {flag for message in translated for flag in FLAG.findall(message)}
    assert len(named) > 20
    assert named - {"--dashboard-address"} <= flags
    assert [message for message in translated if "`" in message] == []


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use `drop`, or `hash_bits=10`.", "Use --drop, or --hash-bits 10."),
        ("Add `multilabel=True` and `id='none'`.", "Add --multilabel and --id none."),
        ("The column '`drop`' is missing.", "The column '`drop`' is missing."),
        ("The model's 'a `top` b' needs the rows' `id`.", "The model's 'a `top` b' needs the rows' --id."),
        ("""Its "it's `n_components`" is text.""", """Its "it's `n_components`" is text."""),
        ("Another library's `n_jobs`, in /a/`b`/c.", "Another library's `n_jobs`, in /a/`b`/c."),
    ],
)
def test_arguments_become_flags_and_a_users_text_stays(message, expected):
    assert with_flags(message) == expected


@pytest.mark.parametrize("line", ["ingest rows.npz store", "run job.toml"])
@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("error", [rpdask.InputError(REMEDY), OSError(errno.ENOSPC, REMEDY, "folder")])
def test_notes_and_errors_name_flags(rpdask, monkeypatch, line, terminal, error):
    def run(command):
        progress.note(REMEDY)
        raise error

    monkeypatch.setattr(IngestCommand, "run", run)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    Path("job.toml").write_text('step = [{command = "ingest", sources = "rows.npz", store = "store"}]')
    assert rpdask(line, status=2).count(REMEDY_WITH_FLAGS) == 2
    if line == "run job.toml":
        assert REMEDY_WITH_FLAGS in json.loads(max(Path("job.runs").glob("*.json")).read_text())["error"]


def test_a_verdict_names_flags_in_json_and_in_a_jobs_record(rpdask):
    y = np.arange(600) % 5 == 0
    np.savez("rare.npz", X=np.random.default_rng(0).normal(size=(600, 2)) + 2 * y[:, None], y=y)
    Path("job.toml").write_text('step = [{command = "evaluate", model = "model", data = "rare.npz"}]')
    remedy = "fit it with --balanced or --threshold f1."
    rpdask("fit rare.npz model --C 1e-6")
    assert remedy in rpdask.warnings
    assert remedy in json.loads(rpdask("fit rare.npz other --C 1e-6 --holdout 0.5 --json"))["holdout"]["verdict"]
    assert remedy in json.loads(rpdask("evaluate model rare.npz --json"))["verdict"]
    assert remedy in rpdask("run job.toml")
    record = json.loads(max(Path("job.runs").glob("*.json")).read_text())
    assert remedy in record["steps"][0]["results"]["verdict"]
