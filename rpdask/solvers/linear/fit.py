"""A linear model from rows: on projected rows if there are maps, and then perhaps on the rows themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rpdask.engine.persist import on_driver, with_matrix
from rpdask.engine.rows import Rows
from rpdask.engine.stateful import Shards
from rpdask.models.head import Head
from rpdask.models.model import Fitted, linear_model
from rpdask.native.jit import Array
from rpdask.solvers.linear.driver import Loop
from rpdask.solvers.linear.losses import Hinge, Logistic, Loss, Softmax
from rpdask.solvers.linear.preconditioner import MOST_DIRECTIONS
from rpdask.solvers.linear.problem import bytes_a_row, fixed_intercepts, scored_by, targets_of
from rpdask.solvers.linear.profile import Surveyor
from rpdask.solvers.linear.state import Problems, Start
from rpdask.solvers.linear.sweep import COORDINATES
from rpdask.solvers.linear.working_set.solve import CACHED_WIDTH, compacted
from rpdask.solvers.rounds import Rounds
from rpdask.transforms.projections.base import lift, precise
from rpdask.transforms.step import LinearScores, Step

COLUMNS_AT_ONCE, _WEIGHTS_AT_ONCE = 64, 2**22  # in one pass: each is a column of state, and of weights that are sent
_SMALL_ROWS = 1  # of the weights' bytes, which the driver holds many times over anyway


def hinge(positives: Array, n_classes: int) -> Loss:
    return Hinge(positives)


def logistic(positives: Array, n_classes: int) -> Loss:
    return Logistic(positives) if n_classes == 2 else Softmax(positives)


class Hyperplanes(NamedTuple):
    W: Array
    b: Array
    gap: float
    tied: Array
    """For each score, whether it gives many rows of both sides the same value."""


@dataclass(frozen=True)
class LinearModel:
    loss_for: Callable[[Array, int], Loss]
    """From the class of each column, and the number of classes."""
    maps: Sequence[Step]
    refining_rounds: int
    working_set: int | None
    seed: int

    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """All rows of ``costs`` share the same passes."""
        start = _projected_start(last) if self.maps else _plain_start(last, data.n_features)
        solutions = compressed = self._solve(data.map(*map(precise, self.maps)), costs, rounds, [start] * len(costs))
        if self.refining_rounds:
            rounds.max_rounds, start = self.refining_rounds, _plain_start(last, data.n_features)
            starts = [start or Start(lift(self.maps, own.W), own.b) for own in compressed]
            solutions = self._solve(data, costs, rounds, starts)
        results = []
        for first, solution in zip(compressed, solutions, strict=True):
            head = Head(data.labelled.classes, LinearScores(solution.W, solution.b), tagged=data.tagged)
            model = linear_model(data.n_features, data.schema, () if self.refining_rounds else self.maps, head)
            facts = {"duality_gap": float(solution.gap), "history": rounds.history}
            updating = {"weights": first.W, "intercepts": first.b} if self.maps else None
            results.append(Fitted(model, facts, self.maps, updating, solution.tied))
        return results

    def _solve(self, data: Rows, costs: Array, rounds: Rounds, starts: Sequence[Start | None]) -> list[Hyperplanes]:
        """Sparse rows that are small beside their weights, as hashed text is, are compacted first."""
        data.check_width("A linear model on the rows themselves")
        weight_bytes = 8 * data.n_features * len(scored_by(data.labelled)) * len(costs)
        is_wide = data.sparse and data.n_features > CACHED_WIDTH
        if not is_wide or (X := on_driver(data, _SMALL_ROWS * weight_bytes)) is None:
            return self._solve_in_groups(data, costs, rounds, starts)
        X, basis = compacted([X])
        starts = [own and Start(basis.into(own.W), own.b) for own in starts]
        found = self._solve_in_groups(with_matrix(data, X), costs, rounds, starts)
        return [own._replace(W=basis.out_of(own.W)) for own in found]

    def _solve_in_groups(
        self, data: Rows, costs: Array, rounds: Rounds, starts: Sequence[Start | None]
    ) -> list[Hyperplanes]:
        """A model has one column for two classes, and else one a class or tag. They are solved some at a time."""
        labels, n_classes = data.labelled, costs.shape[1]
        scored, models = np.tile(own := scored_by(labels), len(costs)), np.arange(len(costs)).repeat(len(own))
        W, b, gaps = np.zeros((data.n_features, len(scored))), np.zeros(len(scored)), np.zeros(len(scored))
        tied = np.zeros(len(scored), bool)
        for model, start in enumerate(starts):
            if start:
                W[:, models == model], b[models == model] = start
        learnt = np.flatnonzero((fixed := np.tile(fixed_intercepts(labels), len(costs))) == 0)
        W[:, fixed != 0], b[fixed != 0] = 0, fixed[fixed != 0]
        size = self.loss_for(own, n_classes).columns_a_problem
        at_once = size * max(1, min(COLUMNS_AT_ONCE, _WEIGHTS_AT_ONCE // data.n_features, len(learnt)) // size)
        n_notes = COORDINATES + MOST_DIRECTIONS * (not data.sparse)
        shards = Shards(data, bytes_a_row(at_once, at_once // size, n_notes), self.seed)
        surveyor = Surveyor(shards)
        for first in range(0, len(learnt), at_once):
            own = learnt[first : first + at_once]
            targets = targets_of(labels, scored[own], costs[models[own][::size]])
            loss, start = self.loss_for(targets.positives, n_classes), Start(W.take(own, axis=1), b[own])
            problems = Problems(loss, targets, start, data.n_rows, surveyor.centre, rounds.tol)
            share_of_time = min(1, at_once / (len(learnt) - first))
            found = Loop(shards, surveyor, problems, self.working_set, rounds).run(share_of_time)
            W[:, own], b[own], gaps[own] = found.W, found.b, found.gaps.repeat(size)
            tied[own] = found.tied.repeat(size)
        if size > 1:  # a constant changes no probability, so as in scikit-learn the intercepts sum to zero
            b -= b.reshape(-1, size).mean(axis=1).repeat(size)
        by_model = (np.hsplit(own, len(costs)) for own in (W, b, gaps, tied))
        return [
            Hyperplanes(np.ascontiguousarray(W), b, gaps.max(), tied)
            for W, b, gaps, tied in zip(*by_model, strict=True)
        ]


def _projected_start(last: Fitted | None) -> Start | None:
    return Start(last.updating["weights"], last.updating["intercepts"]) if last and last.updating else None


def _plain_start(last: Fitted | None, width: int) -> Start | None:
    """The last model's weights on the input, if it has any, cut or padded to this width."""
    if not last or last.model.steps or not isinstance(scores := last.model.required_head.scores, LinearScores):
        return None
    weights = scores.weights[:width]
    return Start(np.pad(weights, ((0, width - len(weights)), (0, 0))), scores.intercepts)
