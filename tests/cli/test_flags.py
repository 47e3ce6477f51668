"""Messages name Python's arguments, and only the command puts its flags in their place."""

import ast
import re
from pathlib import Path

import pytest

import rpdask
from rpdask.cli.commands import COMMANDS
from rpdask.cli.flags import with_flags
from rpdask.cli.options import ClusterOptions, parameters

FLAG = re.compile(r"(?<![-\w])--([a-zA-Z][a-z-]*)")
PACKAGE = Path(rpdask.__file__).parent


def messages_outside_the_command():
    for path in PACKAGE.rglob("*.py"):
        if "cli" in path.relative_to(PACKAGE).parts:
            continue
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        constants = (node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
        yield from (node.value for node in constants if isinstance(node.value, str))


def test_no_message_outside_the_command_names_a_flag():
    named = {flag for message in messages_outside_the_command() for flag in FLAG.findall(message)}
    assert named <= {"dashboard-address"}  # Dask's own


def test_every_argument_that_a_message_names_becomes_a_real_flag():
    flags = {name.replace("_", "-") for kind in (*COMMANDS.values(), ClusterOptions) for name in parameters(kind)}
    named = {flag for message in messages_outside_the_command() for flag in FLAG.findall(with_flags(message))}
    assert len(named) > 20
    assert named - {"dashboard-address"} <= flags


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use `drop`, or `hash_bits=10`.", "Use --drop, or --hash-bits 10."),
        ("Add `multilabel=True` and `id='none'`.", "Add --multilabel and --id none."),
        ("The column '`drop`' is missing.", "The column '`drop`' is missing."),
    ],
)
def test_arguments_become_flags_and_a_users_text_stays(message, expected):
    assert with_flags(message) == expected
