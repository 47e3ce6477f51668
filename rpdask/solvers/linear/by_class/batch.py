"""A batch of SVMs, one for each class or tag against the rest.

    until each class's duality gap is below tol:
        score all rows with the sparse weights: the objective, and each class's worst violators      (`scan`)
        solve each class on those and on its support vectors: a lower bound, and new weights        (`descent`)

A class has few positive rows and few hard negatives, so its working set is tiny, and so is the set of its features.
The gap is that of the weights as they are saved: in float32, and without those that do not matter.

Yen, Huang, Dai, Ravikumar, Dhillon and Xing (2017), "PPDsparse: a parallel primal-dual sparse method for extreme
classification".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.targets import Target
from rpdask.native.jit import TINY, Array, Matrix, compiled, inlined
from rpdask.native.matrices import csr
from rpdask.native.products import operand
from rpdask.native.random import bits, stream
from rpdask.solvers.linear.by_class.descent import solve_class
from rpdask.solvers.linear.by_class.scan import Findings, ScanRequest, Shortlists
from rpdask.solvers.rounds import are_tied, tie_width
from rpdask.transforms.sparse_scores import SparseScores

_MOST_ROUNDS = 16  # Text takes four to eight.
_FIRST_SIZES = 128, 512  # of the lists of negative and of positive rows
_LISTED_PER_SUPPORT_VECTOR = 3  # room in a list, of which about half is filled
_NEAR = 0.1  # of the margin: rows that the next solve may well push across it
_FULL_LINES = 1 / 8  # With so many of its weights, a line is quicker to add as a vector.
_FINEST_TIES = 1e-4  # the tolerance whose noise counts as a tie
_FLAT = 0.05  # of the objective, in the penalty. With more, a few tied rows of a small class are chance.
_ROUGHEST_FOR_TIES = 0.01  # tolerance. A rougher solve leaves the rows far from tied.
# Shares of the tolerance:
_FOR_SOLVING = 0.15
_FOR_DROPPING = 0.2  # The true cost is about twice that.
_ROUNDS_AT_FULL_DROPPING = 5  # after which each round drops half as much
_FINER_THAN_THE_GAP = 0.03  # A working set that lacks many rows is not worth more,
_ROUGHEST = 0.03  # but always this much.


class Members(NamedTuple):
    """The rows of several working sets, end to end."""

    starts: Array
    rows: Array
    signs: Array
    alphas: Array

    @classmethod
    def none(cls, count: int) -> "Members":
        return cls(np.zeros(count + 1, np.int64), np.empty(0, np.int64), np.empty(0, np.int8), np.empty(0))

    def between(self, first: int, last: int) -> "Members":
        span = slice(self.starts[first], self.starts[last])
        return Members(self.starts[first : last + 1] - span.start, self.rows[span], self.signs[span], self.alphas[span])

    def only(self, is_kept: Array) -> "Members":
        starts = np.append(0, np.cumsum(is_kept))[self.starts]
        return Members(starts, self.rows[is_kept], self.signs[is_kept], self.alphas[is_kept])


class SolveJob(NamedTuple):
    """Its arrays have an entry for each class."""

    members: Members
    classes: Array
    side_costs: Array
    intercepts: Array
    tols: Array
    share_to_drop: float
    seed: int

    def between(self, first: int, last: int) -> "SolveJob":
        return self._replace(
            members=self.members.between(first, last),
            classes=self.classes[first:last],
            side_costs=self.side_costs[first:last],
            intercepts=self.intercepts[first:last],
            tols=self.tols[first:last],
        )


class Answer(NamedTuple):
    weights: Matrix
    """A line for each class."""
    intercepts: Array
    lower_bounds: Array
    are_solved: Array
    alphas: Array
    are_needed: Array
    """With ``alphas``: for each member."""

    @classmethod
    def joined(cls, answers: Sequence["Answer"]) -> "Answer":
        weights, *others = zip(*answers, strict=True)
        return cls(sp.vstack(weights, "csr"), *map(np.concatenate, others))


def solve(job: SolveJob, X: Matrix, row_costs: Array, positions: Array) -> Answer:
    """``positions`` are those of the members among these rows."""
    starts, _, signs, alphas = job.members
    alphas = alphas.copy()
    positions = positions.astype(np.int64)
    side_costs = job.side_costs[np.arange(len(job.classes)).repeat(np.diff(starts)), (signs > 0).astype(np.intp)]
    signed_costs = signs * side_costs * row_costs[positions]
    slots = np.zeros(X.shape[1], np.int32)
    rows = operand(X)
    key = stream(job.seed, "by class")
    solutions = []
    for number, span in enumerate(map(slice, starts[:-1].tolist(), starts[1:].tolist())):
        settings = job.intercepts[number], job.tols[number], job.share_to_drop
        of_class = key ^ np.uint64(job.classes[number])
        solutions.append(
            solve_class(rows, positions[span], signed_costs[span], alphas[span], *settings, slots, of_class)
        )
    features, weights, intercepts, lower_bounds, are_solved, are_needed = zip(*solutions, strict=True)
    indptr = np.append(0, np.cumsum(list(map(len, features))))
    lines = csr(np.concatenate(weights), np.concatenate(features), indptr, X.shape[1])
    found = map(np.array, (intercepts, lower_bounds, are_solved))
    return Answer(lines, *found, alphas, np.concatenate(are_needed))  # type: ignore[call-arg]


class Task(NamedTuple):
    """What a batch is to learn. The arrays have an entry for each of its classes."""

    kind: type[Target]
    class_costs: Array
    n_classes: int
    """Of the rows."""
    classes: Array
    side_costs: Array
    side_counts: Array
    """With the last: for each class, of its negative rows and of its positive ones."""
    tol: float
    max_rounds: int
    seed: int


@dataclass
class Progress:
    """Each class's best model so far, and the bounds on its objective."""

    weights: Matrix
    """A line for each class."""
    intercepts: Array
    lower: Array
    upper: Array
    tied: Array
    is_too_hard: Array

    @classmethod
    def at(cls, weights: Matrix, intercepts: Array) -> "Progress":
        count = len(intercepts)
        return cls(weights, intercepts.copy(), np.zeros(count), np.full(count, np.inf), *np.zeros((2, count), bool))

    @property
    def gaps(self) -> Array:
        return np.maximum(1 - self.lower / np.maximum(self.upper, TINY), 0)


class Batch:
    def __init__(
        self,
        task: Task,
        progress: Progress,
        scan: Callable[[ScanRequest], Findings],
        solve: Callable[[SolveJob], Answer],
        most_members: int,
    ) -> None:
        """A class whose working set outgrows ``most_members`` is too hard, as is one on which descent is slow."""
        self.task = task
        self.progress = progress
        self.n_rounds = 0
        self.n_members = 0
        self._scan = scan
        self._solve = solve
        self._most_members = most_members
        self._open = np.flatnonzero((progress.gaps > task.tol) & ~progress.is_too_hard)
        self._members = Members.none(len(self._open))
        self._intercepts = progress.intercepts[self._open]
        if len(self._open):
            self._check(progress.weights[self._open])

    @property
    def is_done(self) -> bool:
        return not len(self._open) or self.n_rounds >= self.task.max_rounds

    def run(self, deadline: float) -> Progress:
        """One round is always run."""
        started = now = monotonic()
        while not self.is_done and (not self.n_rounds or now + (now - started) / self.n_rounds < deadline):
            self.step()
            now = monotonic()
        return self.progress

    def step(self) -> None:
        task = self.task
        progress = self.progress
        classes = self._open
        rough_tols = np.minimum(_FINER_THAN_THE_GAP * progress.gaps[classes], _ROUGHEST)
        halvings = max(0, self.n_rounds - _ROUNDS_AT_FULL_DROPPING)
        job = SolveJob(
            members=self._members,
            classes=task.classes[classes],
            side_costs=task.side_costs[classes],
            intercepts=self._intercepts,
            tols=np.maximum(_FOR_SOLVING * task.tol, rough_tols),
            share_to_drop=_FOR_DROPPING * task.tol / 2**halvings,
            seed=task.seed + self.n_rounds,
        )
        answer = self._solve(job)
        self.n_rounds += 1
        self.n_members = len(answer.alphas)
        progress.lower[classes] = np.maximum(progress.lower[classes], answer.lower_bounds)
        progress.is_too_hard[classes] = ~answer.are_solved | (self.n_rounds >= _MOST_ROUNDS)
        self._members = self._members._replace(alphas=answer.alphas).only(answer.are_needed)
        self._intercepts = answer.intercepts
        self._check(answer.weights)

    def _check(self, weights: Matrix) -> None:
        """Scan the open classes' new weights, keep them where they are better, and renew the working sets."""
        task = self.task
        progress = self.progress
        classes = self._open
        found = self._scan(self._scan_request(weights))
        squares = csr(np.square(weights.data, dtype=float), weights.indices, weights.indptr, weights.shape[1])
        penalties = squares.sum(axis=1) / 2
        objectives = penalties + (found.losses.T * task.side_costs[classes]).sum(axis=1)
        is_better = objectives < progress.upper[classes]
        better = classes[is_better]
        progress.upper[better] = objectives[is_better]
        progress.intercepts[better] = self._intercepts[is_better]
        are_flat = (penalties < _FLAT * objectives) & (task.tol <= _ROUGHEST_FOR_TIES)
        progress.tied[better] = (are_flat & are_tied(task.side_counts[classes], found.n_tied.T))[is_better]
        lines = np.arange(len(progress.upper))
        lines[better] = len(lines) + np.flatnonzero(is_better)
        progress.weights = sp.vstack([progress.weights, weights], "csr")[lines]

        sizes = np.diff(self._members.starts) + np.diff(found.shortlists.starts[::2])
        progress.is_too_hard[classes] |= sizes > self._most_members
        progress.is_too_hard &= progress.gaps > task.tol
        stays_open = (progress.gaps > task.tol)[classes] & ~progress.is_too_hard[classes]
        self._members = Members(*_joined(self._members, found.shortlists, np.flatnonzero(stays_open)))
        self._open = classes[stays_open]
        self._intercepts = self._intercepts[stays_open]

    def _scan_request(self, weights: Matrix) -> ScanRequest:
        task = self.task
        members = self._members
        count = len(self._open)
        columns = np.full(task.n_classes, -1, np.int32)
        columns[task.classes[self._open]] = np.arange(count)
        lists = 2 * np.arange(count).repeat(np.diff(members.starts)) + (members.signs > 0)
        sizes = _LISTED_PER_SUPPORT_VECTOR * np.bincount(lists, minlength=2 * count) + np.tile(_FIRST_SIZES, count)
        return ScanRequest(
            scores=SparseScores.of(weights.T, self._intercepts, _FULL_LINES),
            kind=task.kind,
            class_costs=task.class_costs,
            columns=columns,
            sizes=np.minimum(sizes, task.side_counts[self._open].ravel() + 2),
            least_violations=np.full(2 * count, -_NEAR),
            tie_width=tie_width(min(task.tol, _FINEST_TIES)),
        )


@compiled
def _joined(old: Members, shortlists: Shortlists, numbers: Array) -> Any:
    """Return for the classes of these numbers their old members, and then the listed rows that are none."""
    most = len(old.rows) + (shortlists.stops - shortlists.starts[:-1]).sum()
    starts = np.zeros(len(numbers) + 1, np.int64)
    rows = np.empty(most, np.int64)
    signs = np.empty(most, np.int8)
    alphas = np.zeros(most)
    filled = 0
    for index, number in enumerate(numbers):
        size = 2
        while size < 2 * (old.starts[number + 1] - old.starts[number]):
            size *= 2
        table = np.full(size, -1)
        for member in range(old.starts[number], old.starts[number + 1]):
            table[_slot_of(table, old.rows[member])] = rows[filled] = old.rows[member]
            signs[filled] = old.signs[member]
            alphas[filled] = old.alphas[member]
            filled += 1
        for side in range(2):
            for position in range(shortlists.starts[2 * number + side], shortlists.stops[2 * number + side]):
                if table[_slot_of(table, shortlists.rows[position])] < 0:
                    rows[filled] = shortlists.rows[position]
                    signs[filled] = 2 * side - 1
                    filled += 1
        starts[index + 1] = filled
    return starts, rows[:filled], signs[:filled], alphas[:filled]


@inlined
def _slot_of(table: Array, row: int) -> np.int64:
    """Return where the row lies in a hash table, or would."""
    slot = np.int64(bits(np.uint64(0), row) >> np.uint64(1)) & (len(table) - 1)
    while table[slot] >= 0 and table[slot] != row:
        slot = (slot + 1) & (len(table) - 1)
    return slot
