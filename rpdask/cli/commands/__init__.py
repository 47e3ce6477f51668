"""The commands. Each is a dataclass, whose fields are its flags and also its keys in a job file."""

from rpdask.cli.commands.base import Command
from rpdask.cli.commands.demo import DemoCommand
from rpdask.cli.commands.fit import FitCommand
from rpdask.cli.commands.plan import PlanCommand
from rpdask.cli.commands.scoring import EvaluateCommand, ExportCommand, PredictCommand
from rpdask.cli.commands.stores import InfoCommand, IngestCommand, ProjectCommand
from rpdask.cli.commands.unlabelled import ClusterCommand, NeighboursCommand

GROUPS: dict[str, list[type[Command]]] = {
    "Data": [IngestCommand, InfoCommand, ProjectCommand],
    "Classifying": [PlanCommand, FitCommand, EvaluateCommand, PredictCommand, ExportCommand],
    "Without labels": [NeighboursCommand, ClusterCommand],
    "Whole jobs": [DemoCommand],
}
COMMANDS = {kind.__name__.removesuffix("Command").lower(): kind for group in GROUPS.values() for kind in group}
