"""Running a job's steps, and skipping those that were done."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from time import perf_counter
from typing import Any

from rpdask import __version__
from rpdask.cli.display import message_of
from rpdask.cli.fields import READ, WRITTEN, flat_values, given, paths
from rpdask.cli.jobs.files import Job, Step, blaming, read_job
from rpdask.cli.jobs.records import Record, earlier_steps, now
from rpdask.data.archive import stamp
from rpdask.data.atomic import is_ours, overlap
from rpdask.data.locations import digest, locate, matches
from rpdask.engine import progress
from rpdask.engine.sources import check_workers_see
from rpdask.errors import InputError

Entry = dict[str, Any]


def run_job(path: str, only_check: bool, overwrite: bool) -> None:
    job = read_job(Path(path))
    earlier = earlier_steps(job.records)
    with blaming(path):
        _check_files(job, earlier, overwrite, path)
    if only_check:
        print(f"{path}: {len(job.steps)} steps, nothing amiss")
        return
    record = Record(job.records, job=str(Path(path).absolute()), seed=job.seed, cluster=asdict(job.cluster))
    record.write()
    try:
        with ExitStack() as stack:
            started = False
            for step in job.steps:
                entry = _entry(step)
                if not (done := _done_before(entry, earlier)) and not started:
                    stack.enter_context(job.cluster.running())
                    check_workers_see(_needed_by_workers(job))
                    started = True
                record.steps.append(entry)
                with blaming(step):
                    _skip(step, entry, done) if done else _run(step, entry, record)
    except BaseException as error:
        status = "failed" if isinstance(error, Exception) else "stopped"
        if record.steps and record.steps[-1]["status"] == "running":
            record.steps[-1] |= {"status": status, "outputs": _stamps(record.steps[-1])}
        record.write(status=status, finished=now(), error=message_of(error) if status == "failed" else None)
        raise
    record.write(status="done", finished=now())
    progress.note(f"done; the record is {record.path}")


def _check_files(job: Job, earlier: list[Entry], overwrite: bool, path: str) -> None:
    """Every input exists or is written by an earlier step, and no output destroys anything."""
    read: list[str] = [path]
    written: list[str] = []
    for step in job.steps:
        with blaming(step):
            command = step.command
            if not any(source in written or is_ours(source) for source in _sources(step)):
                command.reading = replace(command.reading, **step.defaults)  # type: ignore[attr-defined]
            for source in paths(command, READ):
                if not (matches(source) or any(fnmatch(output, source) for output in written)):
                    raise InputError(f"There is no {source}, and no earlier step writes it.")
            outputs = paths(command, WRITTEN)
            for output in outputs:
                others = [own for own in (*read, *written) if not (getattr(command, "append", False) and own == output)]
                if clash := next((own for own in (*others, job.records) if overlap(output, own)), None):
                    raise InputError(f"The output {output} is, holds or lies inside {clash}, which the job also uses.")
            command.overwrite |= overwrite or all(_is_the_jobs(own, earlier) for own in outputs)
            command.check_outputs(command.overwrite)
            read, written = read + paths(command, READ), written + outputs


def _sources(step: Step) -> list[str]:
    values = flat_values(step.command)
    return values.get("sources") or [values["data"]]


def _needed_by_workers(job: Job) -> list[Any]:
    """The data that exists, and the folders in which stores will appear."""
    places = []
    for source in (source for step in job.steps for source in _sources(step)):
        found, place = matches(source), locate(source)
        places += found or ([next(own for own in place.parents if own.exists())] if isinstance(place, Path) else [])
    return places


def _stamp_of_output(output: str) -> str | None:
    try:
        return stamp(output) if locate(output).exists() else None
    except InputError:
        return None


def _stamps(entry: Entry) -> dict[str, str | None]:
    return {output: _stamp_of_output(output) for output in entry["outputs"]}


def _is_the_jobs(output: str, earlier: list[Entry]) -> bool:
    """It is as a run left it, or the last run that went for it was killed before it could tell."""
    own, current = [entry for entry in earlier if output in entry["outputs"]], _stamp_of_output(output)
    killed = bool(own) and own[-1].get("status") == "running"
    return killed or any(current and entry["outputs"][output] == current for entry in own)


def _entry(step: Step) -> Entry:
    settings = given(flat_values(step.command))
    settings.pop("overwrite", None)
    inputs = {source: stamp(source) for source in paths(step.command, READ)}
    key = digest((step.name, settings, inputs, __version__))
    outputs = dict.fromkeys(paths(step.command, WRITTEN))
    return {
        "command": step.name,
        "status": "running",
        "settings": settings,
        "inputs": inputs,
        "outputs": outputs,
        "key": key,
    }


def _done_before(entry: Entry, earlier: list[Entry]) -> Entry | None:
    stamps = _stamps(entry)
    for place, own in reversed(list(enumerate(earlier))):
        alike = own["key"] == entry["key"] and own.get("status") in ("done", "skipped")
        if alike and all(_holds(own, output, current, earlier[place + 1 :]) for output, current in stamps.items()):
            return own
    return None


def _holds(entry: Entry, output: str, current: str | None, later: list[Entry]) -> bool:
    """Whether the output is as this entry left it, but for what later steps appended."""
    ran = (own for own in later if output in own["outputs"] and own.get("status") != "skipped")
    appends = list(takewhile(lambda own: own.get("settings", {}).get("append"), ran))
    killed = any(own.get("status") == "running" for own in appends[-1:])
    return bool(current) and (killed or current in [own["outputs"][output] for own in (entry, *appends)])


def _skip(step: Step, entry: Entry, done: Entry) -> None:
    progress.note(f"{step}: skipped, since its inputs and settings are unchanged")
    entry |= {"status": "skipped", "outputs": done["outputs"], "results": done.get("results")}


def _run(step: Step, entry: Entry, record: Record) -> None:
    progress.note(f"{step}: started")
    entry["started"], started, command = now(), perf_counter(), step.command
    record.write()
    facts = command.run()
    entry |= {"outputs": {own: stamp(own) for own in entry["outputs"]}, "seconds": perf_counter() - started}
    entry["results"] = facts
    print(f"# {step}")
    command.show(facts)
    command.judge(facts)
    entry["status"] = "done"
    record.write()
