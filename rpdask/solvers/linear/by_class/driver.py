"""Spreading the batches: whole ones over the tasks if each can hold all rows, and else the rows of one at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from math import ceil
from time import monotonic
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.engine.outputs import Taken
from rpdask.engine.partitions import Block
from rpdask.engine.persist import persisted
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.selections import EveryTasksRows, on_selections, rows_for_a_task
from rpdask.native.bitmaps import Bitmap
from rpdask.native.jit import Array
from rpdask.solvers.linear.by_class.batch import Answer, Batch, Progress, SolveJob, Task, solve
from rpdask.solvers.linear.by_class.scan import Findings, LabelledBlock, ScanRequest, scan, scan_blocks
from rpdask.solvers.rounds import Rounds

SOLVER = "by_class"
_CLASSES_OF_A_TASK = 256  # at most. Their commonest features' weights then stay in the cache.
_CLASSES_OF_A_READING = 4096  # Their working sets take the driver about 100 MB.
_TASKS_OF_A_WAVE = 8  # for each thread, between checkpoints
_BYTES_OF_A_LISTED_ROW = 16


def solve_by_class(
    data: Rows, costs: Array, classes: Array, start: Progress, rounds: Rounds, share_of_time: float, seed: int
) -> Progress:
    """Learn these classes. Those that come back as too hard are left for another solver."""
    target = data.labelled
    side_counts = np.column_stack([data.n_rows - target.counts, target.counts])
    side_costs = target.costs_by_side(costs).T

    def task_for(numbers: Array) -> tuple[Task, Progress]:
        chosen = classes[numbers]
        of_classes = chosen, side_costs[chosen], side_counts[chosen]
        task = Task(type(target), costs, len(target.classes), *of_classes, rounds.tol, rounds.max_rounds, seed)
        return task, Progress.at(start.weights[numbers], start.intercepts[numbers])

    # Each batch gets its share of the large classes.
    by_size = np.argsort(-target.counts[classes], kind="stable")
    if rows := EveryTasksRows.of(data):
        count = min(len(classes), rows.n_threads * ceil(len(classes) / _CLASSES_OF_A_TASK / rows.n_threads))
        batches = [by_size[number::count] for number in range(count)]
        found = list(_in_tasks(rows, list(map(task_for, batches)), rounds, share_of_time))
    else:
        count = ceil(len(classes) / _CLASSES_OF_A_READING)
        batches = [by_size[number::count] for number in range(count)]
        with persisted(data) as kept:
            shares = (share_of_time / (count - number) for number in range(count))
            found = [
                _in_passes(kept, *task_for(batch), rounds, share) for batch, share in zip(batches, shares, strict=True)
            ]
    order = np.argsort(np.concatenate(batches))
    weights, *others = zip(*(vars(progress).values() for progress in found), strict=True)
    return Progress(sp.vstack(weights, "csr")[order], *(np.concatenate(values)[order] for values in others))


def _in_tasks(
    rows: EveryTasksRows, jobs: list[tuple[Task, Progress]], rounds: Rounds, share_of_time: float
) -> Iterator[Progress]:
    size = _TASKS_OF_A_WAVE * rows.n_threads
    for first in range(0, len(jobs), size):
        wave = jobs[first : first + size]
        if saved := rounds.begin(share_of_time * len(wave) / (len(jobs) - first)):
            yield from map(_restored, saved)
            continue
        seconds = (rounds.deadline - monotonic()) / ceil(len(wave) / rows.n_threads)
        found = rows.map(_run_batch, [(*job, seconds, rows.most_rows) for job in wave], SOLVER)
        _record(rounds, [start for _, start in wave], 0)
        _record(rounds, found, 0)
        rounds.save(partial(list, map(_plain, found)))
        yield from found


def _run_batch(rows: Taken, task: Task, start: Progress, seconds: float, most_members: int) -> Progress:
    deadline = monotonic() + seconds
    block = LabelledBlock.of(Block(rows.X, rows.y, 0, rows.weights), task.kind, task.class_costs)

    def solve_here(job: SolveJob) -> Answer:
        return solve(job, rows.X, block.row_costs, job.members.rows)

    start = Progress.at(start.weights, start.intercepts)  # a task may run twice
    return Batch(task, start, partial(scan, [block]), solve_here, most_members).run(deadline)


def _in_passes(data: Rows, task: Task, start: Progress, rounds: Rounds, share_of_time: float) -> Progress:
    most_members = rows_for_a_task(data)

    def scan_all(request: ScanRequest) -> Findings:
        size = _BYTES_OF_A_LISTED_ROW * int(request.sizes.sum())
        return Reduction("violators", scan_blocks, Findings.merged, 0, size, by_partition=True).over(data, request)

    def solve_on_workers(job: SolveJob) -> Answer:
        parts = [job.between(*span) for span in pairwise(_edges(job.members.starts, most_members))]
        selections = [partial(_rows_of, part, data.n_rows) for part in parts]
        return Answer.joined(on_selections(data, selections, _solve_taken, [(task, part) for part in parts], SOLVER))

    saved = rounds.begin(share_of_time)
    batch = Batch(task, _restored(saved) if saved else start, scan_all, solve_on_workers, most_members)
    if not rounds.number:
        _record(rounds, [batch.progress], 0)
    while not (batch.is_done or rounds.should_stop()):
        rounds.start_clock()
        batch.step()
        _record(rounds, [batch.progress], batch.n_members)
        rounds.save(partial(_plain, batch.progress))
    return batch.progress


def _edges(starts: Array, most_members: int) -> list[int]:
    """Cut the classes into runs with no more members than this, and into enough to keep a few threads busy."""
    size = min(most_members, starts[-1] // _TASKS_OF_A_WAVE)
    edges = [0]
    while edges[-1] + 1 < len(starts):
        edges.append(max(edges[-1] + 1, int(np.searchsorted(starts, starts[edges[-1]] + size, "right")) - 1))
    return edges


def _rows_of(job: SolveJob, n_rows: int) -> Array:
    return Bitmap.of(job.members.rows, n_rows).members()


def _solve_taken(rows: Taken, numbers: Array, task: Task, job: SolveJob) -> Answer:
    row_costs = rows.weights * task.kind.costs_by_row(rows.y, task.class_costs)
    return solve(job, rows.X, row_costs, Bitmap.of(numbers, numbers[-1] + 1).ranks(job.members.rows))


def _record(rounds: Rounds, found: list[Progress], n_members: int) -> None:
    bounds = [sum(progress.lower.sum() for progress in found), sum(progress.upper.sum() for progress in found)]
    rounds.record(SOLVER, bounds, max(progress.gaps.max() for progress in found), 0, n_members)


def _plain(progress: Progress) -> list[Any]:
    return list(vars(progress).values())


def _restored(values: list[Any]) -> Progress:
    weights, *others = values
    return Progress(weights, *map(np.array, others))
