"""The commands. Each is a dataclass, whose fields are its flags and also its keys in a job file."""

from rpdask.cli.commands.base import Command
from rpdask.cli.commands.demo import Demo
from rpdask.cli.commands.export import Export
from rpdask.cli.commands.fit import Fit
from rpdask.cli.commands.plan import Plan
from rpdask.cli.commands.scoring import Evaluate, Predict
from rpdask.cli.commands.stores import Info, Ingest, Project
from rpdask.cli.commands.unlabelled import Cluster, Neighbours

GROUPS: dict[str, list[type[Command]]] = {
    "Data": [Ingest, Info, Project],
    "Classifying": [Plan, Fit, Evaluate, Predict, Export],
    "Without labels": [Neighbours, Cluster],
    "Whole jobs": [Demo],
}
COMMANDS = {kind.__name__.lower(): kind for group in GROUPS.values() for kind in group}
