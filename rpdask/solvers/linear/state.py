"""Problems that share their passes, and all that the driver knows of them between passes."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import TINY, Array
from rpdask.solvers.linear.admm import Consensus, Orders, Progress, start_consensus
from rpdask.solvers.linear.duality_gap import Candidate, Certificate, Findings, by_problem, squares
from rpdask.solvers.linear.losses import Loss
from rpdask.solvers.linear.preconditioner import Metric, along
from rpdask.solvers.linear.problem import Targets
from rpdask.solvers.linear.profile import Survey
from rpdask.solvers.linear.sweep import N_AWAKE, N_VIOLATORS
from rpdask.solvers.linear.working_set.solve import Answer, Solver
from rpdask.solvers.rounds import tie_width

_STRETCHES = np.array([0.5, 1.5, 4.0])  # in typical violations: with a large cost, a longer w is cheaper than those
_REACH_OF_A_SOLVE = 0.4  # the next solve moves the scores by about this share of the last one's move
# A working set of little more than the support vectors overshoots, and wakes many. So rows stay awake while there is
# room, and the reach widens, up to a distance in margins.
_FULLNESS, _MOST_WIDENING, _FARTHEST = 0.6, 2.0, 1.0
_FORESIGHT = 0.8  # a round ends about this many rounds' fall below the gap that it met on its way
_WILD = 3  # objectives: with a larger lag, descent throws the weights far off before it recovers
_DRIFT = 0.03  # of the gap: rounding in single precision that matters


class Start(NamedTuple):
    W: Array
    b: Array


class Problems:
    """Intercepts here are those of the model; the consensus has them about its centre."""

    def __init__(self, loss: Loss, targets: Targets, start: Start, n_rows: int, centre: Array, tol: float) -> None:
        self.loss, self.targets, self.n_rows, self.tol = loss, targets, n_rows, tol
        self.class_costs = class_costs = targets.class_costs
        self.count = count = class_costs.shape[1]
        self.W, self.b = start.W.copy(), start.b.copy()
        self.certificate = Certificate.at_first(*start, count)
        self.hard = np.isinf(class_costs).any(axis=0)
        self.centre, self.pulls = centre, np.zeros_like(start.W)
        """``X' beta`` at the last scan, about the centre of dense rows."""
        self.flows = np.zeros((len(class_costs), len(start.b)))
        self.consensus: Consensus | None = None
        self.reaches = np.zeros(count)
        self.n_awake, self.n_violators = np.full((2, count), n_rows)
        self.estimates = np.full(count, np.inf)
        """Of each gap before it is divided by the objective, from the last descent."""
        self.seen = np.zeros(count)
        """The gaps that the last descent met on its way."""

    @property
    def open(self) -> Array:
        return self.certificate.gaps > self.tol

    @property
    def metric(self) -> Metric | None:
        return self.consensus.metric if self.consensus else None

    @property
    def n_shards(self) -> int:
        """That the step sizes are for."""
        return self.metric.n_shards if self.metric else 0

    def snapshot(self) -> list[Array]:
        """For a checkpoint. The multipliers are not in it; they follow nearly from the weights."""
        return [self.W, self.b, *vars(self.certificate).values()]

    def restore(self, W: Array, b: Array, *certificate: Array) -> None:
        self.W, self.b, self.certificate = W.copy(), b.copy(), Certificate(*map(np.array, certificate))

    def estimated_gap(self) -> float:
        estimates = np.minimum(self.estimates / np.maximum(self.objectives(), TINY), self.certificate.gaps)
        return float(estimates.max())

    def objectives(self) -> Array:
        """Before the first scan, a guess: the multipliers' total is between one and two times the optimum."""
        upper = self.certificate.upper
        return np.where(np.isinf(upper), by_problem(np.abs(self.flows).sum(axis=0), self.count), upper)

    def columns(self, group: range) -> slice:
        size = self.loss.columns_a_problem
        return slice(group.start * size, group.stop * size)

    @property
    def typical_costs(self) -> Array:
        return (self.targets.class_masses * self.class_costs).sum(axis=0) / self.n_rows

    def begin_descent(self, survey: Survey, n_shards: int) -> None:
        self.consensus = start_consensus(survey, self.n_rows, self.loss, self.typical_costs, n_shards, self.tol)
        self.consensus.place(self.W, self.b + self.consensus.metric.centre @ self.W)
        self.reaches = self.consensus.reaches
        self._give_sums(self.consensus)

    def candidate(self, keeps: Array, guesses: bool) -> Candidate:
        stretches = np.empty((self.count, 0))
        if self.consensus and self.loss.has_margin:
            stretches = 1 + np.outer(np.minimum(self.consensus.typical_violations(), 1), _STRETCHES)
        factors, reaches = self.loss.balancing(self.flows), np.where(self.open, self.reaches, -1.0)
        return Candidate(self.W, self.b, self.centre, factors, reaches, keeps, stretches, guesses, tie_width(self.tol))

    def orders(self, key: np.uint64) -> Orders:
        assert self.consensus
        return self.consensus.orders(self.open, key)

    def take_findings(self, candidate: Candidate, found: Findings, tracked: bool) -> None:
        """``tracked`` multipliers changed only by descent."""
        self.certificate.take_primal(candidate, found)
        self.certificate.take_dual(candidate, found, np.where(self.hard, np.inf, self.loss.has_margin))
        self.pulls, self.flows = found.pulls[:, : len(self.b)], found.flows
        self.n_awake, self.n_violators = found.n_awake, found.n_violators
        if consensus := self.consensus:
            expected = consensus.U
            self._give_sums(consensus)
            allowed = _DRIFT * np.maximum(self.certificate.gaps, self.tol) * self.certificate.upper
            if tracked and (squares(consensus.U - expected, self.count) / 2 > allowed)[self.open].any():
                consensus.dtype = np.float64

    def _give_sums(self, consensus: Consensus) -> None:
        """Those of the last scan, about its own centre."""
        shift = consensus.metric.centre - self.centre if len(self.centre) else consensus.metric.centre
        consensus.balances = self.flows.sum(axis=0)
        consensus.U = np.ascontiguousarray(self.pulls - np.outer(shift, consensus.balances))

    def take_progress(self, progress: Progress, was_open: Array) -> None:
        assert self.consensus
        seen = self.consensus.combine(progress, was_open, self.tol * self.objectives())
        fall = np.divide(seen, self.seen, out=np.ones(self.count), where=seen < self.seen).clip(0)
        self.estimates, self.seen = seen * fall**_FORESIGHT, seen
        self.b = self.consensus.b - along(self.consensus.metric.centre, self.W)
        self.flows, self.reaches = self.flows + progress.flows, self.consensus.reaches
        self.n_awake, self.n_violators = progress.tallies[:, N_AWAKE], progress.tallies[:, N_VIOLATORS]

    def shrink_guesses(self, wide: bool) -> Array:
        """On wide data, or from poor weights, guessed multipliers pull far too hard. Returns each column's factor."""
        assert self.consensus
        U = self.consensus.U
        agreement = by_problem(np.einsum("jk,jk->k", U, self.W), self.count)
        factors = np.clip(agreement / np.maximum(squares(U, self.count), TINY), 0, 1)
        wild = squares(U - self.W, self.count) / 2 > _WILD * self.certificate.upper
        factors = np.where(wide | wild, factors, 1).repeat(self.loss.columns_a_problem)
        self.consensus.U, self.consensus.balances = U * factors, self.consensus.balances * factors
        self.flows = self.flows * factors
        return factors

    def solver(self, group: range, seconds: float, key: np.uint64) -> Solver:
        own, costs = self.columns(group), self.class_costs[:, group]
        loss: Any = type(self.loss)(self.loss.positives[own])  # type: ignore[call-arg]
        sums = self.pulls[:, own], self.centre, self.flows[:, own], self.n_rows
        return Solver(own.start, loss, costs, self.W[:, own], self.b[own], *sums, self.tol, seconds, key)

    def take_answers(self, answers: dict[range, Answer], capacity: int) -> None:
        length = self.consensus.metric.typical_length if self.consensus else 1.0
        self.flows, self.reaches = self.flows.copy(), self.reaches.copy()
        for group, answer in answers.items():
            own, p = self.columns(group), group.start
            self.W[:, own], self.b[own] = answer.W, answer.b
            self.flows[:, own] += answer.flows
            filling = self.reaches[p] * min(_FULLNESS * capacity / max(self.n_awake[p], 1), _MOST_WIDENING) ** 2
            moving = (_REACH_OF_A_SOLVE * min(answer.movement, 1.0)) ** 2 / length
            self.reaches[group] = max(moving, min(filling, _FARTHEST**2 / length))
        if self.consensus:
            self.consensus.place(self.W, self.b + self.consensus.metric.centre @ self.W)
