"""Running a job's steps, and skipping those that were done."""

from contextlib import ExitStack
from copy import copy
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

from rpdask import __version__
from rpdask.cli.commands import Command, EvaluateCommand, ExportCommand, FitCommand, PredictCommand
from rpdask.cli.display import message_of
from rpdask.cli.jobs.files import Job, JobStep, apply_shared_options, blaming, read_job, sources_of
from rpdask.cli.jobs.history import Entry, History, RunRecord, earlier_steps, now, stamp_in_release_2
from rpdask.cli.options import READ, WRITTEN, flat_values, given, paths
from rpdask.errors import InputError, UnmetRequirement
from rpdask.ingestion.sources import Stamper, check_workers_see
from rpdask.presenting import redacted, without_secrets
from rpdask.runtime import progress
from rpdask.store.commit import before_commit, new_archive, recover
from rpdask.store.manifest import copy_archive
from rpdask.store.ownership import is_ours, remove_archive
from rpdask.store.paths import Location, digest, locate, matches, spelt
from rpdask.store.staging import check_output, overlap


@dataclass
class Gate:
    model: str
    fit: JobStep
    last: JobStep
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


def gates_of(steps: list[JobStep]) -> list[Gate]:
    gates = []
    for place, fit in enumerate(steps):
        if isinstance(fit.command, FitCommand):
            gate = Gate(fit.command.model, fit, last=fit)
            for step in steps[place + 1 :]:
                if (
                    isinstance(step.command, EvaluateCommand)
                    and step.command.require
                    and gate.guards(step.command.model)
                ):
                    gate.last = step
            gates += [gate] if gate.last is not fit else []
    return gates


def run_job(path: str, only_check: bool, overwrite: bool, settings: list[str]) -> None:
    job = read_job(Path(path), settings)
    run = _Run(job, overwrite)
    with blaming(path):
        run.check_files(path)
    if only_check:
        print(f"{path}: {len(job.steps)} steps, nothing amiss")
        return
    facts = {"job": str(Path(path).absolute()), "variables": job.variables, "seed": job.seed}
    record = RunRecord(job.records, **facts, marks=run.stamp.marks, cluster=asdict(job.cluster))
    record.write()
    try:
        run.go(record)
    except BaseException as error:
        status = "failed" if isinstance(error, Exception) else "stopped"
        if record.steps and record.steps[-1]["status"] == "running":
            record.steps[-1]["status"] = status
        record.write(status=status, finished=now(), error=message_of(error) if status == "failed" else None)
        raise
    record.write(status="done", finished=now())
    progress.note(f"done; the record is {record.path}")


class _Run:
    def __init__(self, job: Job, overwrite: bool) -> None:
        self.job = job
        self.overwrite = overwrite
        self.gates = gates_of(job.steps)
        self.stamp = Stamper()
        self.history = History(earlier_steps(job.records), self.stamp)
        self.waiting: list[Gate] = []
        """The gates whose candidates stand in for their models just now."""

    def check_files(self, path: str) -> None:
        """Every input exists or is written by an earlier step, and no output destroys anything."""
        read: list[str] = [path]
        written: list[str] = []
        for step in self.job.steps:
            with blaming(step):
                command = step.command
                apply_shared_options(step, written)
                for source in paths(command, READ):
                    if not (matches(source) or any(fnmatch(output, source) for output in written)):
                        raise InputError(f"There is no {source}, and no earlier step writes it.")
                outputs = paths(command, WRITTEN) + [gate.candidate for gate in self.gates if gate.fit is step]
                for output in outputs:
                    others = [own for own in (*read, *written) if not (_appends(step) and own == output)]
                    if clash := next((own for own in (*others, self.job.records) if overlap(output, own)), None):
                        raise InputError(
                            f"The output {output} is, holds or lies inside {clash}, which the job also uses."
                        )
                self.check_outputs(step)
                read, written = read + paths(command, READ), written + outputs

    def may_replace(self, step: JobStep) -> bool:
        return self.overwrite or step.command.overwrite or all(map(self.history.wrote, paths(step.command, WRITTEN)))

    def check_outputs(self, step: JobStep) -> None:
        step.command.check_outputs(self.may_replace(step))
        for gate in (gate for gate in self.gates if gate.fit is step):
            ours = self.overwrite or self.history.wrote(gate.model, at=gate.candidate)
            check_output(gate.candidate, ours, paths(step.command, READ), folder=True)

    def go(self, record: RunRecord) -> None:
        with ExitStack() as stack:

            @cache
            def start_cluster() -> None:
                stack.enter_context(self.job.cluster.running())
                check_workers_see(_needed_by_workers(self.job))

            self.stamp.start_cluster = start_cluster
            for step in self.job.steps:
                with blaming(step):
                    entry = self.entry_for(step)
                done = self.done_before(step, entry)
                if not done:
                    start_cluster()
                record.steps.append(entry)
                with blaming(step):
                    if done:
                        progress.note(f"{step}: skipped, since its inputs and settings are unchanged")
                        entry |= {"status": "skipped", "outputs": done["outputs"], "results": done.get("results")}
                    else:
                        self.run(step, entry, record)
                    self.history.entries.append(entry)
                    for gate in [gate for gate in self.waiting if gate.last is step]:
                        gate.let_pass(self.may_replace(gate.fit))
                        self.waiting.remove(gate)

    def entry_for(self, step: JobStep) -> Entry:
        """It names a model by its place, even while a candidate stands in for it."""
        settings = without_secrets(given(flat_values(step.command)))
        settings.pop("overwrite", None)
        inputs: dict[str, str] = {}
        for source in dict.fromkeys(paths(step.command, READ)):
            # Two URLs may differ only in what the record leaves out.
            inputs[redacted(source)] = inputs.get(redacted(source), "") + self.stamp(self.place_of(source))
        return {
            "command": step.name,
            "status": "running",
            **({"appended_to": self.history.stamp_of_output(*paths(step.command, WRITTEN))} if _appends(step) else {}),
            "settings": settings,
            "inputs": inputs,
            "outputs": dict.fromkeys(map(redacted, paths(step.command, WRITTEN))),
            "key": digest((step.name, settings, inputs, __version__)),
        }

    def place_of(self, path: str) -> str:
        return next((gate.candidate for gate in self.waiting if gate.guards(path)), path)

    def done_before(self, step: JobStep, entry: Entry) -> Entry | None:
        if _appends(step):
            return self.history.appended(entry, *paths(step.command, WRITTEN))
        stamps = {output: self.history.stamp_of_output(output) for output in paths(step.command, WRITTEN)}
        if done := self.history.done(entry["key"], stamps):
            return done
        for gate in (gate for gate in self.gates if gate.fit is step):
            self.waiting.append(gate)
            return self.history.done(entry["key"], {gate.model: self.history.stamp_of_output(gate.candidate)})
        return None

    def command_for(self, step: JobStep) -> Command:
        """With candidates in place of their models, and leave to replace what the job wrote."""
        command = copy(step.command)
        command.overwrite = self.may_replace(step)
        if isinstance(command, FitCommand):
            command.overwrite |= self.place_of(command.model) != command.model
            command.update = command.update and self.place_of(command.update)
        if isinstance(command, FitCommand | EvaluateCommand | PredictCommand | ExportCommand):
            command.model = self.place_of(command.model)
        return command

    def run(self, step: JobStep, entry: Entry, record: RunRecord) -> None:
        outputs = paths(step.command, WRITTEN)

        def record_output(target: Location, draft: Location) -> None:
            """So that even after a kill, the next run can tell this output from any other."""
            for output in outputs:
                if locate(self.place_of(output)).resolve() == target:
                    entry["outputs"][redacted(output)] = self.stamp(draft, with_keys=False)
                    record.write()

        self.check_outputs(step)  # again, since hours may have passed
        if not (self.overwrite or step.command.overwrite or _appends(step)):
            self.check_appended_rows(step)
        progress.note(f"{step}: started")
        entry["started"], started, command = now(), perf_counter(), self.command_for(step)
        record.write()
        with before_commit(record_output):
            facts = command.run()
        entry |= {"seconds": perf_counter() - started, "results": facts}
        print(f"# {step}")
        command.show(facts)
        try:
            command.judge(facts)
        except UnmetRequirement as error:
            rejections = (gate.rejection() for gate in self.waiting if gate.fit is not step)
            raise UnmetRequirement(" ".join([str(error), *rejections])) from None
        for output in outputs:
            entry["outputs"][redacted(output)] = self.stamp(self.place_of(output), with_keys=False)
        entry["status"] = "done"
        record.write()

    def check_appended_rows(self, step: JobStep) -> None:
        """A store is written anew only if the job's later steps can append again all that it gained."""
        for store in filter(is_ours, paths(step.command, WRITTEN)):
            appending = (own for own in self.job.steps if _appends(own) and store in paths(own.command, WRITTEN))
            sources = [source for other in appending for source in sources_of(other) if matches(source)]
            at_hand = {
                (redacted(source), stamp(source)) for source in sources for stamp in (self.stamp, stamp_in_release_2)
            }
            for source, then in self.history.appended_to(store):
                if (source, then) not in at_hand:
                    raise InputError(
                        f"{store} holds rows that were appended from {source}, which has changed since. Writing the "
                        "store anew would lose them. Give this step append = true, or ask for that with --overwrite."
                    )


def _appends(step: JobStep) -> bool:
    return getattr(step.command, "append", False)


def _needed_by_workers(job: Job) -> list[Any]:
    """The data that exists, and the folders in which stores will appear."""
    places = []
    for source in (source for step in job.steps for source in sources_of(step)):
        found, place = matches(source), locate(source)
        places += found or ([next(own for own in place.parents if own.exists())] if isinstance(place, Path) else [])
    return places
