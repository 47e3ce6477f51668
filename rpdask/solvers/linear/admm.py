"""Consensus ADMM, with dual coordinate descent as its local solver.

Each shard has some rows and their multipliers. With step sizes T from the preconditioner, a round is:

    local step    each shard starts from the weights V, and sweeps once over its active rows. For each it takes the
                  best beta_i, and adds the change to its own copy:   V_shard += T x_i (beta_i' - beta_i)
    global step   the driver adds up the changes in U = X' beta, and with t = T / (the shards that share a feature):
                      step = prox(t * penalty)(W + t U) - W
                      V    = W + 2 step                                   the extrapolation
                      W    = W + (1 + over-relaxation) step
                  The intercept is a weight without a penalty, so it moves by t * sum(beta).
    adaptation    T is scaled by 1 / rho, which balances the primal and dual residuals against the sweep's progress.

Sources: Boyd, Parikh, Chu, Peleato and Eckstein (2011), sections 3.4 and 7; Zhang, Lee and Shin (2012), who solve the
local problems in the dual; Hsieh, Chang, Lin, Keerthi and Sundararajan (2008) for the descent and its shrinking.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import ShardBlock
from rpdask.native.jit import TINY, Array
from rpdask.native.products import operand
from rpdask.native.random import bits
from rpdask.native.vectors import zeros_apart
from rpdask.solvers.linear import sweep
from rpdask.solvers.linear.penalties import squared_lengths
from rpdask.solvers.linear.preconditioner import Preconditioner, centre_times, choose_preconditioner
from rpdask.solvers.linear.problem import Problem, active_rows, rows_as
from rpdask.solvers.linear.profile import FeatureProfile
from rpdask.solvers.linear.state import AdmmState, SolverState

# With too large a step scale, the weights lag behind the multipliers; with too small a one, the reverse. Each residual
# over the sweep's progress shows that. These were their values at the best fixed scale, on all the data tried.
_PRIMAL_OVER_PROGRESS = 6.0
_DUAL_OVER_PROGRESS = 0.6
_ADAPTATION_EXPONENT = 0.05  # the ratios are noisy, and go with about the cube of the scale
_FASTEST_CHANGE = 2.5
_REVERSALS_TO_HALVE = 4  # the exponent. A fit of the usual length has about so many.
_ROUNDS_OF_QUICK_RISES = 10  # the longer a fit takes, the longer its primal residual takes to answer a rise
_MOST_PRIMAL_OVER_DUAL = 30  # more comes from columns in huge units, which must not steer the others' steps
_LEAST_PROGRESS = 1e-6  # of the dual residual, where no row is violated because the weights are far too long

# At a large cost, the weights' last slow drift keeps rows just inside the margin, the more so the larger the scale. So
# the scale falls in each round once, in tolerances, the primal residual is small and the rows' gaps are not.
_SMALL_RESIDUAL = 0.25
_LARGE_ROW_GAPS = 3
_DAMPING = 0.85

# Over-relaxation spares a third of the rounds on sparse rows, and more with many shards. At 0.7 the weights oscillate,
# and a margin on dense rows gains nothing.
_OVER_RELAXATION = 0.5
_PLAIN_ROUNDS = 4  # until the first swings are over
# Where most rows lie on the margin, as in wide data at a large cost, it alone keeps the weights oscillating. So it is
# cut after each dual residual that is not clearly smaller than the last, and grows back slowly.
_CLEARLY_SMALLER = 0.9
_RELAXATION_CUT = 0.5
_RELAXATION_GROWTH = 1.1

_SHRINKING_DISTANCE = 3.0  # in typical violations: how far a score may yet move
_EXTRAPOLATED_ROUNDS = 0.8  # a round ends about this many rounds' fall below the gap that it met on its way
_HARD_COST = 100  # over a row's squared length: it stands in for infinity in choosing the steps
_FINEST_SINGLE_TOL = 1e-6  # below it, scores in single precision would keep the gap open
_DRIFT = 0.03  # of the gap: rounding in single precision that matters
_LARGEST_SAFE_RESIDUAL = (
    3  # objectives: with a larger primal residual, the weights are thrown far off before they recover
)


def start(state: SolverState, profile: FeatureProfile, n_shards: int) -> None:
    """Choose the step sizes for so many shards, and go on from the current iterate."""
    problem = state.problem
    costs = problem.typical_costs
    costs = np.where(np.isinf(costs), _HARD_COST / (profile.mean_square(problem.n_rows) or 1.0), costs)
    middle_cost = float(np.exp(np.log(costs).mean()))
    preconditioner = choose_preconditioner(profile, problem, problem.loss.curvature * middle_cost, n_shards)
    needs_double = preconditioner.needs_double or state.tol < _FINEST_SINGLE_TOL
    over_relaxation = 0.0 if problem.loss.shrinks and not profile.is_sparse else _OVER_RELAXATION
    unset = np.empty(0)
    state.admm = AdmmState(
        preconditioner=preconditioner,
        dtype=np.float64 if needs_double else np.float32,
        intercepts=unset,
        extrapolated_weights=unset,
        extrapolated_intercepts=unset,
        dual_weights=unset,
        multiplier_sums=unset,
        most_over_relaxation=over_relaxation,
        step_scales=np.sqrt(middle_cost / costs),
        scale_is_rising=np.ones(problem.count, bool),
        n_scale_reversals=np.zeros(problem.count),
    )
    restart(state, state.admm)
    take_weights(state, state.admm)
    take_sums(state, state.admm)


def restart(state: SolverState, admm: AdmmState) -> None:
    """Forget how any earlier rounds went, since the rows have changed. The step scales stay."""
    count = state.problem.count
    admm.over_relaxations = np.full(count, admm.most_over_relaxation)
    admm.shrinking_thresholds = state.shrinking_thresholds = np.full(count, np.inf)
    admm.last_dual_residuals = np.full(count, np.inf)
    admm.least_row_gaps = np.full(count, np.inf)
    admm.n_rounds = 0
    state.sweep_gaps = np.zeros(count)


class SweepInputs(NamedTuple):
    """What the shards are told. A problem whose step scale is zero is left alone."""

    weights: Array
    intercepts: Array
    step_scales: Array
    shrinking_thresholds: Array
    key: np.uint64


class SweepResult(NamedTuple):
    """What the shards have changed, and met. Each is a sum over them."""

    weights: Array
    multiplier_sums: Array
    class_sums: Array
    totals: Array
    n_visits: int


def sweep_inputs(state: SolverState, admm: AdmmState, key: np.uint64) -> SweepInputs:
    admm.extrapolated_weights = admm.extrapolated_weights.astype(admm.dtype, copy=False)
    return SweepInputs(
        weights=admm.extrapolated_weights,
        intercepts=admm.preconditioner.local_intercepts(admm.extrapolated_weights, admm.extrapolated_intercepts),
        step_scales=admm.step_scales * state.unsolved,
        shrinking_thresholds=admm.shrinking_thresholds,
        key=key,
    )


class LocalStep:
    """One shard's sweep over its active rows."""

    def __init__(
        self, inputs: SweepInputs, shard: int, problem: Problem, preconditioner: Preconditioner, sparse: bool
    ) -> None:
        self.inputs = inputs
        self.loss = problem.loss
        self.preconditioner = preconditioner
        self.sparse = sparse
        self.key = np.uint64(bits(inputs.key, shard))
        self.n_visits = 0
        self.weights: Any = None
        multiplier_sums, along_centre, scores, new_beta, changes = zeros_apart((5, problem.n_columns))
        self.workspace = sweep.Workspace(
            class_costs=np.array(problem.class_costs),
            step_scales=np.array(inputs.step_scales),
            shrinking_thresholds=np.array(inputs.shrinking_thresholds),
            intercepts=np.array(inputs.intercepts),
            intercept_step=preconditioner.local_intercept_step,
            multiplier_sums=multiplier_sums,
            along_centre=along_centre,
            class_sums=zeros_apart((len(problem.class_costs), problem.n_columns)),
            totals=zeros_apart((problem.count, sweep.N_TOTALS)),
            columns=zeros_apart(problem.n_columns, np.int64),
            scores=scores,
            new_beta=new_beta,
            changes=changes,
        )

    def visit(self, blocks: list[ShardBlock]) -> None:
        unsolved = slice(None) if self.inputs.step_scales.all() else self.inputs.step_scales > 0
        parts = []
        for shard_block in blocks:
            block, _, state, _ = shard_block
            is_coded = isinstance(block.X, sweep.CodedRows)
            X = block.X if is_coded else rows_as(block.X, self.sparse)
            if self.weights is None:
                row_type = self.inputs.weights.dtype if is_coded else X.dtype
                self.weights = self.preconditioner.local_weights(self.inputs.weights, row_type)
            rows = np.flatnonzero(active_rows(state, unsolved))
            if len(rows):
                given = rows, shard_block.positions(rows), block.y, block.weights, state["norms"]
                values = _read_only(X if is_coded else operand(X))
                parts.append((values, *_read_only(given), state["beta"], state["active"]))
                self.n_visits += len(rows)
        if parts:
            self.key = np.uint64(bits(self.key, 0))
            sweep.sweep_blocks(self.loss, self.weights, self.workspace, parts, self.key)

    def result(self) -> SweepResult:
        W = self.inputs.weights
        return SweepResult(
            weights=np.zeros_like(W) if self.weights is None else self.preconditioner.local_change(self.weights, W),
            multiplier_sums=self.workspace.multiplier_sums,
            class_sums=self.workspace.class_sums,
            totals=self.workspace.totals,
            n_visits=self.n_visits,
        )


def _read_only(values: Any) -> Any:
    """Return such views, since all parts must have one type in compiled code."""
    if isinstance(values, tuple):
        return getattr(values, "_make", tuple)(map(_read_only, values))
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def finish_round(state: SolverState, admm: AdmmState, swept: SweepResult, unsolved: Array) -> None:
    """Take the global step after the shards' sweeps over the ``unsolved`` problems, and adapt the next round."""
    goals = state.tol * state.objectives
    primal_residuals, dual_residuals = _global_step(state, admm, swept)
    row_gaps = swept.totals[:, sweep.ROW_GAPS]
    # With shrinking, each round's gaps are those of other rows.
    overshoots = (row_gaps > admm.least_row_gaps) & (not state.problem.loss.shrinks)
    admm.least_row_gaps = np.minimum(row_gaps, admm.least_row_gaps)
    _adapt_step_scales(admm, primal_residuals, dual_residuals, swept.totals, unsolved, goals, overshoots)
    _adapt_over_relaxations(admm, dual_residuals)
    _adapt_shrinking(state, admm, swept.totals)
    _estimate_gaps(state, primal_residuals + row_gaps)


def _global_step(state: SolverState, admm: AdmmState, swept: SweepResult) -> tuple[Array, Array]:
    """Return each problem's primal and dual residual."""
    problem = state.problem
    preconditioner = admm.preconditioner
    scales = problem.for_columns(admm.step_scales)
    relaxations = problem.for_columns(1 + admm.over_relaxations * (admm.n_rounds >= _PLAIN_ROUNDS))
    primal_residuals, dual_residuals = preconditioner.global_step(
        problem.penalty,
        admm.dual_weights,
        state.weights,
        admm.extrapolated_weights,
        swept.weights,
        swept.multiplier_sums,
        scales,
        relaxations,
    )
    state.class_sums = state.class_sums + swept.class_sums
    admm.multiplier_sums = admm.multiplier_sums + swept.multiplier_sums
    intercept_steps = scales * preconditioner.intercept_step * admm.multiplier_sums
    admm.extrapolated_intercepts = admm.intercepts + 2 * intercept_steps
    admm.intercepts = admm.intercepts + relaxations * intercept_steps
    state.intercepts = admm.intercepts - centre_times(preconditioner.centre, state.weights)
    dual_residuals = dual_residuals + intercept_steps * admm.multiplier_sums
    return problem.sum_columns(primal_residuals), problem.sum_columns(dual_residuals)


def _adapt_step_scales(
    admm: AdmmState, primal: Array, dual: Array, totals: Array, unsolved: Array, goals: Array, overshoots: Array
) -> None:
    """Balance the residuals against the sweep's progress.

    Each reversal makes later changes smaller, or a scale could oscillate for ever. A rise at first raises the ratios
    too, so a scale could run away: late rises are slow, and there are none while the weights overshoot.
    """
    progress = np.maximum(totals[:, sweep.PROGRESS], _LEAST_PROGRESS * dual) + TINY
    primal_ratios = np.minimum(primal, _MOST_PRIMAL_OVER_DUAL * dual) / (_PRIMAL_OVER_PROGRESS * progress)
    dual_ratios = dual / (_DUAL_OVER_PROGRESS * progress)
    drifts = (primal < _SMALL_RESIDUAL * goals) & (totals[:, sweep.ROW_GAPS] > _LARGE_ROW_GAPS * goals)
    ratios = np.where(unsolved & (dual > 0) & ~drifts, primal_ratios * dual_ratios, 1)
    ratios = np.where(overshoots, np.minimum(ratios, 1), ratios)

    rises = ratios > 1
    admm.n_rounds += 1
    admm.n_scale_reversals = admm.n_scale_reversals + (rises != admm.scale_is_rising)
    admm.scale_is_rising = rises
    exponent = _ADAPTATION_EXPONENT / (1 + admm.n_scale_reversals / _REVERSALS_TO_HALVE)
    exponent[rises] *= min(1, _ROUNDS_OF_QUICK_RISES / admm.n_rounds)
    scales = admm.step_scales * np.clip(ratios**exponent, 1 / _FASTEST_CHANGE, _FASTEST_CHANGE)
    admm.step_scales = np.where(drifts, _DAMPING * scales, scales)


def _adapt_over_relaxations(admm: AdmmState, dual_residuals: Array) -> None:
    has_fallen = dual_residuals < _CLEARLY_SMALLER * admm.last_dual_residuals
    factors = np.where(has_fallen, _RELAXATION_GROWTH, _RELAXATION_CUT)
    admm.over_relaxations = np.minimum(admm.over_relaxations * factors, admm.most_over_relaxation)
    admm.last_dual_residuals = dual_residuals


def _adapt_shrinking(state: SolverState, admm: AdmmState, totals: Array) -> None:
    state.n_active = totals[:, sweep.N_ACTIVE]
    state.n_violators = totals[:, sweep.N_VIOLATORS]
    thresholds = _SHRINKING_DISTANCE**2 * (totals[:, sweep.SQUARED_VIOLATIONS] / np.maximum(state.n_violators, 1))
    admm.shrinking_thresholds = np.where(state.n_violators > 0, thresholds, admm.shrinking_thresholds)
    state.shrinking_thresholds = admm.shrinking_thresholds


def _estimate_gaps(state: SolverState, sweep_gaps: Array) -> None:
    has_fallen = sweep_gaps < state.sweep_gaps
    falls = np.divide(sweep_gaps, state.sweep_gaps, out=np.ones(len(sweep_gaps)), where=has_fallen).clip(0)
    state.gap_estimates = sweep_gaps * falls**_EXTRAPOLATED_ROUNDS
    state.sweep_gaps = sweep_gaps


def typical_violations(admm: AdmmState) -> Array:
    return np.sqrt(admm.shrinking_thresholds * admm.preconditioner.typical_norm) / _SHRINKING_DISTANCE


def take_weights(state: SolverState, admm: AdmmState) -> None:
    """Go on from an iterate that ADMM did not make."""
    admm.intercepts = state.intercepts + admm.preconditioner.centre @ state.weights
    admm.extrapolated_weights = state.weights.astype(admm.dtype)
    admm.extrapolated_intercepts = admm.intercepts


def take_exact_sums(state: SolverState, admm: AdmmState, only_admm_ran: bool) -> None:
    """Replace the running sums by those of a gap pass. If they had drifted, go on in double precision."""
    running = admm.dual_weights
    take_sums(state, admm)
    if only_admm_ran:
        drifts = state.problem.sum_columns(squared_lengths(np.subtract(running, admm.dual_weights, out=running))) / 2
        allowed = _DRIFT * np.maximum(state.certificate.gaps, state.tol) * state.certificate.upper
        if (drifts > allowed)[state.unsolved].any():
            admm.dtype = np.float64


def take_sums(state: SolverState, admm: AdmmState) -> None:
    """Go on from multipliers that ADMM did not make."""
    centre = admm.preconditioner.centre
    shift = centre - state.centre if len(state.centre) else centre
    admm.multiplier_sums = state.class_sums.sum(axis=0)
    admm.dual_weights = np.outer(shift, -admm.multiplier_sums)
    admm.dual_weights += state.dual_weights


def scale_guessed_multipliers(state: SolverState, admm: AdmmState, is_wide: bool) -> None:
    """Scale ``X' beta`` towards W. On wide data, or from poor weights, guessed multipliers are far too large."""
    problem = state.problem
    U = admm.dual_weights
    agreements = problem.sum_columns(np.einsum("jk,jk->k", U, state.weights))
    factors = np.clip(agreements / np.maximum(problem.sum_columns(squared_lengths(U)), TINY), 0, 1)
    primal_residuals = problem.sum_columns(squared_lengths(U - state.weights)) / 2
    is_far_off = primal_residuals > _LARGEST_SAFE_RESIDUAL * state.certificate.upper
    factors = problem.for_columns(np.where(is_wide | is_far_off, factors, 1))
    admm.dual_weights = U * factors
    admm.multiplier_sums = admm.multiplier_sums * factors
    state.class_sums = state.class_sums * factors
    state.multiplier_factors = factors
