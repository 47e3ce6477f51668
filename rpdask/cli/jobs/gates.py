"""A model that a job evaluates with ``require`` waits beside its place, as a candidate, until all of those pass."""

from dataclasses import dataclass

from rpdask.cli.commands import Evaluate, Fit
from rpdask.cli.jobs.files import Step
from rpdask.runtime import progress
from rpdask.store.archive import copy_archive
from rpdask.store.commit import new_archive, recover
from rpdask.store.locations import locate, spelt
from rpdask.store.ownership import is_ours, remove_archive


@dataclass
class Gate:
    model: str
    fit: Step
    last: Step
    """The last step with a requirement on the model."""

    @property
    def candidate(self) -> str:
        return f"{spelt(locate(self.model))}.candidate"

    def guards(self, path: str) -> bool:
        return locate(path).resolve() == locate(self.model).resolve()

    def let_pass(self, overwrite: bool) -> None:
        """A copy takes the model's place, so a kill at any moment leaves both whole."""
        recover(self.candidate)
        with new_archive(self.model, overwrite) as draft:
            copy_archive(self.candidate, draft)
        remove_archive(locate(self.candidate))
        progress.note(f"the new model has met its requirements, and is now {self.model}")

    def rejection(self) -> str:
        old = "is left as it was" if is_ours(self.model) else "is not written"
        return f"{self.model} {old}, and the new model is kept as {self.candidate}."


def gates_of(steps: list[Step]) -> list[Gate]:
    gates = []
    for place, fit in enumerate(steps):
        if isinstance(fit.command, Fit):
            gate = Gate(fit.command.model, fit, last=fit)
            for step in steps[place + 1 :]:
                if isinstance(step.command, Evaluate) and step.command.require and gate.guards(step.command.model):
                    gate.last = step
            gates += [gate] if gate.last is not fit else []
    return gates
