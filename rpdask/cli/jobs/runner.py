"""Running a job's steps, and skipping those that were done.

A step is skipped if an earlier run had the same settings and inputs, and its outputs are still as that run left them.
The cluster starts only when a step needs it. Without leave, only outputs that the job wrote are replaced.

A model on which a later ``evaluate`` has a requirement is gated: ``fit`` writes it as a candidate beside its path, the
steps that follow read the candidate, and it replaces the old model only when the last requirement is met.
"""

from contextlib import ExitStack
from copy import copy
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from time import perf_counter

from rpdask import __version__
from rpdask.cli.commands import Command, EvaluateCommand, ExportCommand, FitCommand, PredictCommand
from rpdask.cli.display import message_of
from rpdask.cli.jobs.files import JobFile, JobStep, prefixing_errors, read_job
from rpdask.cli.jobs.history import Entry, History, RunRecord, legacy_stamp, now
from rpdask.cli.options import flat_values, given
from rpdask.errors import InputError, UnmetRequirement
from rpdask.ingestion.sources import Stamper, check_workers_see
from rpdask.presenting import redacted, without_secrets
from rpdask.runtime import progress
from rpdask.store.commit import before_commit, new_archive, recover
from rpdask.store.manifest import copy_archive
from rpdask.store.ownership import is_ours, remove_archive
from rpdask.store.paths import Location, digest, locate, matches, spelt
from rpdask.store.staging import check_output, overlap


def run_job(path: str, only_check: bool, overwrite: bool, settings: list[str]) -> None:
    with prefixing_errors(Path(path)):
        job = read_job(Path(path), settings)
    runner = _JobRunner(job, overwrite)
    with prefixing_errors(path):
        runner.check_files(path)
    if only_check:
        print(f"{path}: {len(job.steps)} steps, nothing amiss")
        return
    facts = {"job": str(Path(path).absolute()), "variables": job.variables, "seed": job.seed}
    record = RunRecord(job.records, **facts, marks=runner.stamp.marks, cluster=asdict(job.cluster))
    record.write()
    try:
        runner.run(record)
    except BaseException as error:
        status = "failed" if isinstance(error, Exception) else "stopped"
        if record.steps and record.steps[-1]["status"] == "running":
            record.steps[-1]["status"] = status
        record.write(status=status, finished=now(), error=message_of(error) if status == "failed" else None)
        raise
    record.write(status="done", finished=now())
    progress.note(f"done; the record is {record.path}")


@dataclass
class _Gate:
    model: str
    fit: JobStep
    last: JobStep
    """The last step with a requirement on the model."""

    @property
    def candidate(self) -> str:
        return f"{spelt(locate(self.model))}.candidate"

    def promote(self, overwrite: bool) -> None:
        """Replace the model with a copy of the candidate, so that a kill at any moment leaves both whole."""
        recover(self.candidate)
        with new_archive(self.model, overwrite) as staging:
            copy_archive(self.candidate, staging)
        remove_archive(locate(self.candidate))
        progress.note(f"the new model has met its requirements, and is now {self.model}")

    def rejection(self) -> str:
        old = "is left as it was" if is_ours(self.model) else "is not written"
        return f"{self.model} {old}, and the new model is kept as {self.candidate}."


def _find_gates(steps: list[JobStep]) -> dict[int, _Gate]:
    """Return the gates, by the number of the step that fits their model."""
    gates = {}
    for index, fit in enumerate(steps):
        if not isinstance(fit.command, FitCommand):
            continue
        for step in steps[index + 1 :]:
            command = step.command
            if (
                isinstance(command, EvaluateCommand)
                and command.require
                and _same_path(command.model, fit.command.model)
            ):
                gates[fit.number] = _Gate(fit.command.model, fit, last=step)
    return gates


def _same_path(first: str, second: str) -> bool:
    return locate(first).resolve() == locate(second).resolve()


class _JobRunner:
    def __init__(self, job: JobFile, overwrite: bool) -> None:
        self.job = job
        self.overwrite = overwrite
        self.gates = _find_gates(job.steps)
        self.stamp = Stamper()
        self.history = History(job.records, self.stamp)
        self.pending: list[_Gate] = []
        """The gates whose candidates stand in for their models just now."""

    def check_files(self, job_path: str) -> None:
        """Check that every input exists or is written by an earlier step, and that no output destroys anything."""
        read = [job_path]
        written: list[str] = []
        for step in self.job.steps:
            with prefixing_errors(step):
                step.apply_shared_options(written)
                for source in step.inputs:
                    if not (matches(source) or any(fnmatch(output, source) for output in written)):
                        raise InputError(f"There is no {source}, and no earlier step writes it.")
                gate = self.gates.get(step.number)
                outputs = [*step.outputs, gate.candidate] if gate else step.outputs
                for output in outputs:
                    others = [path for path in (*read, *written) if not (step.appends and path == output)]
                    _check_no_overlap(output, [*others, self.job.records])
                self._check_outputs(step)
                read += step.inputs
                written += outputs

    def run(self, record: RunRecord) -> None:
        with ExitStack() as stack:

            @cache
            def start_cluster() -> None:
                stack.enter_context(self.job.cluster.running())
                check_workers_see(_needed_by_workers(self.job))

            self.stamp.start_cluster = start_cluster
            for step in self.job.steps:
                with prefixing_errors(step):
                    entry = self._new_entry(step)
                done = self._find_done(step, entry)
                if not done:
                    start_cluster()
                record.steps.append(entry)
                with prefixing_errors(step):
                    if done:
                        progress.note(f"{step}: skipped, since its inputs and settings are unchanged")
                        entry |= {"status": "skipped", "outputs": done["outputs"], "results": done.get("results")}
                    else:
                        self._run_step(step, entry, record)
                    self.history.entries.append(entry)
                    for gate in [gate for gate in self.pending if gate.last is step]:
                        gate.promote(self._may_replace(gate.fit))
                        self.pending.remove(gate)

    def _new_entry(self, step: JobStep) -> Entry:
        """Return a step's entry. It names a model by its own path, even while a candidate stands in for it."""
        settings = without_secrets(given(flat_values(step.command)))
        settings.pop("overwrite", None)
        inputs: dict[str, str] = {}
        for source in dict.fromkeys(step.inputs):
            # Two URLs may differ only in what the record leaves out.
            inputs[redacted(source)] = inputs.get(redacted(source), "") + self.stamp(self._current_path(source))
        return {
            "command": step.name,
            "status": "running",
            **({"appended_to": self.history.stamp_of_output(*step.outputs)} if step.appends else {}),
            "settings": settings,
            "inputs": inputs,
            "outputs": dict.fromkeys(map(redacted, step.outputs)),
            "key": digest((step.name, settings, inputs, __version__)),
        }

    def _find_done(self, step: JobStep, entry: Entry) -> Entry | None:
        """Return the entry of an earlier run that did this step. A fit's gate becomes pending, unless it was passed."""
        if step.appends:
            return self.history.find_append(entry, *step.outputs)
        stamps = {output: self.history.stamp_of_output(output) for output in step.outputs}
        done = self.history.find_done(entry["key"], stamps)
        gate = self.gates.get(step.number)
        if done or not gate:
            return done
        self.pending.append(gate)
        return self.history.find_done(entry["key"], {gate.model: self.history.stamp_of_output(gate.candidate)})

    def _run_step(self, step: JobStep, entry: Entry, record: RunRecord) -> None:
        def record_output(target: Location, staging: Location) -> None:
            # Before the commit, so that even after a kill the next run can tell this output from any other.
            for output in step.outputs:
                if locate(self._current_path(output)).resolve() == target:
                    entry["outputs"][redacted(output)] = self.stamp(staging, with_keys=False)
                    record.write()

        self._check_outputs(step)  # again, since hours may have passed
        if not (self.overwrite or step.command.overwrite or step.appends):
            self._check_appended_rows(step)
        progress.note(f"{step}: started")
        entry["started"] = now()
        started = perf_counter()
        command = self._command_to_run(step)
        record.write()
        with before_commit(record_output):
            facts = command.run()
        entry |= {"seconds": perf_counter() - started, "results": facts}
        print(f"# {step}")
        command.show(facts)
        try:
            command.check_results(facts)
        except UnmetRequirement as error:
            rejections = (gate.rejection() for gate in self.pending if gate.fit is not step)
            raise UnmetRequirement(" ".join([str(error), *rejections])) from None
        for output in step.outputs:
            entry["outputs"][redacted(output)] = self.stamp(self._current_path(output), with_keys=False)
        entry["status"] = "done"
        record.write()

    def _current_path(self, path: str) -> str:
        """Return the candidate that stands in for a path, or else the path."""
        return next((gate.candidate for gate in self.pending if _same_path(path, gate.model)), path)

    def _command_to_run(self, step: JobStep) -> Command:
        """Return the step's command with candidates for their models, and with leave to replace what the job wrote."""
        command = copy(step.command)
        command.overwrite = self._may_replace(step)
        if isinstance(command, FitCommand):
            command.overwrite |= self._current_path(command.model) != command.model
            command.update = command.update and self._current_path(command.update)
        if isinstance(command, FitCommand | EvaluateCommand | PredictCommand | ExportCommand):
            command.model = self._current_path(command.model)
        return command

    def _may_replace(self, step: JobStep) -> bool:
        return self.overwrite or step.command.overwrite or all(map(self.history.wrote, step.outputs))

    def _check_outputs(self, step: JobStep) -> None:
        step.command.check_outputs(self._may_replace(step))
        if gate := self.gates.get(step.number):
            overwrite = self.overwrite or self.history.wrote(gate.model, at=gate.candidate)
            check_output(gate.candidate, overwrite, step.inputs, folder=True)

    def _check_appended_rows(self, step: JobStep) -> None:
        """Refuse to write a store anew, unless the job's later steps can append again all that it gained."""
        for store in filter(is_ours, step.outputs):
            appending = (other for other in self.job.steps if other.appends and store in other.outputs)
            sources = [source for other in appending for source in other.sources if matches(source)]
            at_hand = {(redacted(source), stamp(source)) for source in sources for stamp in (self.stamp, legacy_stamp)}
            for source, stamp in self.history.appended_sources(store):
                if (source, stamp) not in at_hand:
                    raise InputError(
                        f"{store} holds rows that were appended from {source}, which has changed since. Writing the "
                        "store anew would lose them. Give this step append = true, or ask for that with --overwrite."
                    )


def _check_no_overlap(output: str, others: list[str]) -> None:
    for other in others:
        if overlap(output, other):
            raise InputError(f"The output {output} is, holds or lies inside {other}, which the job also uses.")


def _needed_by_workers(job: JobFile) -> list[Location]:
    """Return the data that exists, and the folders in which stores will appear."""
    needed: list[Location] = []
    for source in (source for step in job.steps for source in step.sources):
        location = locate(source)
        if found := matches(source):
            needed += found
        elif isinstance(location, Path):
            needed.append(next(parent for parent in location.parents if parent.exists()))
    return needed
