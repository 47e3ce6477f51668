"""What users' programs rely on. ``public_surface.txt`` may gain lines, but none may change or go."""

import dataclasses
import inspect
from pathlib import Path

from typer.main import get_command

import rpdask
from rpdask.cli.app import app
from rpdask.estimators.distance_planning import DistancePlan, Distortion
from rpdask.estimators.evaluation import Evaluation
from rpdask.estimators.planning import Plan, Trial
from rpdask.lptype import clarkson, enclosing, polytopes
from rpdask.lptype import polytopes as programs
from tests.samples import blobs


def parameters(name, function):
    """A line each, so that adding a parameter changes no line."""
    yield name
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if own.kind == own.KEYWORD_ONLY else place
        yield f"{name}({where}: {own.replace(annotation=own.empty)})"


def members(name, kind):
    fields = [own.name for own in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield from (f"{name}.{field}" for field in fields if field[0] != "_")
    for base in (base for base in kind.__mro__ if base.__module__.startswith("rpdask")):
        for member, value in vars(base).items():
            if member[0] != "_" and not member.endswith("_request"):  # scikit-learn adds those
                own = f"{name}.{member}"
                yield from parameters(own, value) if inspect.isfunction(value) else [own]


def python_surface():
    for module in rpdask, rpdask.bounds, rpdask.lptype:
        for name, value in ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__):
            made_by_users = inspect.isfunction(value) or hasattr(value, "fit")
            yield from parameters(name, value) if made_by_users else [name]
            yield from members(name, value) if inspect.isclass(value) else []
    problems = enclosing, enclosing, enclosing, clarkson, polytopes, programs
    results = [kind for module in problems for name, kind in inspect.getmembers(module, inspect.isclass)]
    for kind in (
        Evaluation,
        Plan,
        Trial,
        DistancePlan,
        Distortion,
        *(kind for kind in results if "n_rounds" in inspect.get_annotations(kind)),
    ):
        yield from members(kind.__name__, kind)


def fitted_surface():
    kinds = [kind for name in rpdask.__all__ if hasattr(kind := getattr(rpdask, name), "fit")]
    for model in *(kind() for kind in kinds), rpdask.SamplingSVC(kernel="rbf"), rpdask.CompressiveFLD(2, refine=2):
        name, _ = f"rpdask.{type(model).__name__}", model.fit(*blobs(60))
        yield from (f"{name}.{own}" for own in vars(model) if own[0] != "_" and own[-1] == "_")
        yield from (f"{name}.history_[{key}]" for record in getattr(model, "history_", []) for key in record)


def command_line_surface():
    for name, command in get_command(app).commands.items():
        arguments = [own for own in command.params if own.param_type_name == "argument"]
        yield from (f"rpdask {name} {place}: {own.name}" for place, own in enumerate(arguments))
        yield from (f"rpdask {name} {own.opts[0]}={own.default}" for own in command.params if own not in arguments)


def test_the_public_surface_is_the_pinned_one():
    pinned = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines())
    surface = {*python_surface(), *fitted_surface(), *command_line_surface()}
    assert surface <= pinned
    once_required = {line.partition("=")[0] + ")" for line in surface}  # a parameter may gain a default
    assert pinned - surface <= once_required
