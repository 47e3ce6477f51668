"""A round of descent: what the driver tells the shards, what each does, and how their results combine."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import Chunk
from rpdask.native.jit import TINY, Array
from rpdask.native.products import operand
from rpdask.native.random import bits
from rpdask.native.vectors import zeros_apart
from rpdask.solvers.linear.losses import Loss
from rpdask.solvers.linear.preconditioner import Metric, choose_metric, mean_square
from rpdask.solvers.linear.problem import awake_rows, rows_as
from rpdask.solvers.linear.profile import Survey
from rpdask.solvers.linear.sweep import EFFORT, MOTION, N_TALLIES, N_VIOLATORS, SLACK, Shard, sweep_together

# Too large a gain, and the weights lag behind the multipliers' effort; too small, and the multipliers lag behind the
# weights. Each of two ratios shows that. These were their values at the best fixed gain, on all the data tried.
_LAG_OVER_EFFORT, _STRIDE_OVER_EFFORT = 6.0, 0.6
_EAGERNESS, _FASTEST_CHANGE = 0.05, 2.5  # the ratios are noisy, and go with about the cube of the gain
_TURNS_TO_HALVE = 4  # a fit of the usual length has about so many
_ROUNDS_OF_QUICK_RISES = 10  # the longer a fit takes, the longer its lag takes to answer a rise
_MOST_LAG = 30  # in strides. More comes from columns in huge units, which must not steer the others' steps.
# At a large cost, the weights' last slow drift keeps rows just inside the margin, the more so the larger the gain. So
# once the lag is small beside the goal and the slack is not, the gain falls in each round.
_SMALL_LAG, _MUCH_SLACK, _CALMING = 0.25, 3, 0.85
_NO_EFFORT = 1e-6  # of the stride, where no row objects because the weights are far too long
# The weights go further than ADMM's step, once the first rounds' swings are over. That spares a third of the rounds on
# sparse rows, and more with many shards. At 1.7 they swing again, and a margin on dense rows gains nothing.
_RELAXATION, _PLAIN_ROUNDS = 1.5, 4
# Where most rows lie on the margin, as in wide data at a large cost, that alone keeps the weights swinging. So the
# excess is cut after each stride that is not clearly shorter than the last, and grows back slowly.
_SHORTER, _CUT, _REGROWTH = 0.9, 0.5, 1.1
_REACH = 3.0  # in typical violations: how far a score may yet move
_HARD_COST = 100  # over a row's squared length: it stands in for infinity in choosing the steps
_FINEST_SINGLE_TOL = 1e-6  # below it, scores in single precision would keep the gap open


class Progress(NamedTuple):
    weights: Array
    balances: Array
    flows: Array
    tallies: Array
    n_visits: int


class Orders(NamedTuple):
    """What the shards are told. A problem whose gain is zero is left alone."""

    W: Array
    intercepts: Array
    gains: Array
    reaches: Array
    key: np.uint64


class Descent:
    """One shard's part of a round."""

    def __init__(
        self, orders: Orders, shard: int, loss: Loss, class_costs: Array, metric: Metric, sparse: bool
    ) -> None:
        self.orders, self.loss, self.metric, self.sparse = orders, loss, metric, sparse
        self.key, self.n_visits = np.uint64(bits(orders.key, shard)), 0
        self.weights: Any = None
        n_columns = len(loss.positives)
        balances, along_centre, scores, new, changes = zeros_apart((5, n_columns))
        self.shard = Shard(
            np.array(class_costs),
            np.array(orders.gains),
            np.array(orders.reaches),
            np.array(orders.intercepts),
            metric.shard_intercept_step(),
            balances,
            along_centre,
            zeros_apart((len(class_costs), n_columns)),
            zeros_apart((len(orders.gains), N_TALLIES)),
            zeros_apart(n_columns, np.int64),
            scores,
            new,
            changes,
        )

    def visit(self, chunks: list[Chunk]) -> None:
        parts, open_problems = [], slice(None) if self.orders.gains.all() else self.orders.gains > 0
        for block, held, state in chunks:
            rows, X = np.flatnonzero(awake_rows(state, open_problems)), rows_as(block.X, self.sparse)
            self.weights = self.weights or self.metric.weights(self.orders.W, X.dtype)
            if len(rows):
                places = rows if held is None else np.searchsorted(held, rows)
                given = (rows, places, block.y, block.weights, state["notes"])
                parts.append((_frozen(operand(X)), *map(_frozen, given), state["beta"], state["awake"]))
                self.n_visits += len(rows)
        if parts:
            self.key = np.uint64(bits(self.key, 0))
            sweep_together(self.loss, self.weights, self.shard, parts, self.key)

    def end(self) -> Progress:
        change = self.metric.progress(self.weights, self.orders.W)
        return Progress(change, self.shard.balances, self.shard.flows, self.shard.tallies, self.n_visits)


def _frozen(values: Any) -> Any:
    """Read-only views, since all parts must have one type in compiled code."""
    if isinstance(values, tuple):
        return tuple(map(_frozen, values))
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


class Consensus:
    """The driver's side. Its intercepts and sums are about the metric's centre."""

    def __init__(self, metric: Metric, n_columns: int, gains: Array, dtype: Any, relaxation: float) -> None:
        self.metric, self.gains, self.dtype, self.relaxation = metric, gains, dtype, relaxation
        self.n_rounds, self.n_turns, self.rising = 0, np.zeros(len(gains)), np.ones(len(gains), bool)
        self.excesses, self.strides = np.full(len(gains), relaxation - 1), np.full(len(gains), np.inf)
        """For each problem: by what share of a step the weights go further, and its last stride."""
        self.U = np.zeros((len(metric.centre), n_columns))
        """``X' beta``, which W approaches."""
        self.balances = np.zeros(n_columns)
        """The sum of each column's multipliers, which the intercept drives to zero."""
        self.reaches = np.full(len(gains), np.inf)
        """For each problem, the squared distance within which a row of length 1 stays awake."""

    def place(self, W: Array, b: Array) -> None:
        """Go on from here. Each round changes W in place."""
        self.W, self.b, self.ahead, self.b_ahead = W, b, W.astype(self.dtype), b

    def orders(self, open_problems: Array, key: np.uint64) -> Orders:
        self.ahead = self.ahead.astype(self.dtype, copy=False)
        intercepts = self.metric.intercepts(self.ahead, self.b_ahead)
        return Orders(self.ahead, intercepts, self.gains * open_problems, self.reaches, key)

    def combine(self, progress: Progress, open_problems: Array, goals: Array | float) -> Array:
        """Take a round's result. Returns each problem's lag and slack together, which are to fall below ``goals``."""
        size = len(self.b) // len(self.gains)
        gains, tallies = np.repeat(self.gains, size), progress.tallies
        further = np.repeat(1 + self.excesses * (self.n_rounds >= _PLAIN_ROUNDS), size)
        move = self.metric.advance(self.U, self.W, self.ahead, progress.weights, progress.balances, gains, further)
        self.balances = self.balances + progress.balances
        step = gains * self.metric.intercept_step * self.balances
        self.b, self.b_ahead = self.b + further * step, self.b + 2 * step
        lag, stride = (own.reshape(-1, size).sum(axis=1) for own in (move.lag, move.stride + step * self.balances))
        effort = np.maximum(tallies[:, EFFORT], _NO_EFFORT * stride) + TINY
        ratios = (
            np.minimum(lag, _MOST_LAG * stride)
            / (_LAG_OVER_EFFORT * effort)
            * (stride / (_STRIDE_OVER_EFFORT * effort))
        )
        calms = (lag < _SMALL_LAG * goals) & (tallies[:, SLACK] > _MUCH_SLACK * goals)
        self._adapt_gains(np.where(open_problems & (stride > 0) & ~calms, ratios, 1))
        self.gains = np.where(calms, _CALMING * self.gains, self.gains)
        self._adapt_excesses(stride)
        typical = tallies[:, MOTION] / np.maximum(tallies[:, N_VIOLATORS], 1)
        self.reaches = np.where(tallies[:, N_VIOLATORS] > 0, _REACH**2 * typical, self.reaches)
        return lag + tallies[:, SLACK]

    def _adapt_gains(self, ratios: Array) -> None:
        """Each turn of direction makes later changes smaller, or a gain could swing for ever.

        A rise at first raises the ratios too, so late rises are slow, or a gain could run away.
        """
        self.n_rounds, self.n_turns = self.n_rounds + 1, self.n_turns + (self.rising != (ratios > 1))
        self.rising, eagerness = ratios > 1, _EAGERNESS / (1 + self.n_turns / _TURNS_TO_HALVE)
        eagerness[self.rising] *= min(1, _ROUNDS_OF_QUICK_RISES / self.n_rounds)
        self.gains = self.gains * np.clip(ratios**eagerness, 1 / _FASTEST_CHANGE, _FASTEST_CHANGE)

    def _adapt_excesses(self, strides: Array) -> None:
        factors = np.where(strides < _SHORTER * self.strides, _REGROWTH, _CUT)
        self.excesses, self.strides = np.minimum(self.excesses * factors, self.relaxation - 1), strides

    def typical_violations(self) -> Array:
        return np.sqrt(self.reaches * self.metric.typical_length) / _REACH


def start_consensus(survey: Survey, n_rows: int, loss: Loss, costs: Array, n_shards: int, tol: float) -> Consensus:
    """``costs`` are each problem's for a typical row."""
    costs = np.where(np.isinf(costs), _HARD_COST / (mean_square(survey, n_rows) or 1.0), costs)
    middle = float(np.exp(np.log(costs).mean()))
    metric = choose_metric(survey, n_rows, loss.curvature * middle, n_shards)
    dtype = np.float64 if metric.needs_double or tol < _FINEST_SINGLE_TOL else np.float32
    relaxation = 1.0 if loss.has_margin and not len(survey.sums) else _RELAXATION
    return Consensus(metric, len(loss.positives), np.sqrt(middle / costs), dtype, relaxation)
