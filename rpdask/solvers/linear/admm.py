"""Consensus ADMM, with dual coordinate descent as its local solver.

Each shard has some rows and their multipliers. With step sizes T from the preconditioner, a round is:

    local step    each shard starts from the weights V, and sweeps once over its active rows. For each it takes the
                  best beta_i, and adds the change to its own copy:   V_shard += T x_i (beta_i' - beta_i)
    global step   the ranges add up the changes in U = X' beta, and with t = T / (the shards that change a feature):
                      step = prox(t * penalty)(W + t U) - W
                      V    = W + 2 step                                   the extrapolation
                      W    = W + (1 + over-relaxation) step
                  The intercept is a weight without a penalty, so it moves by t * sum(beta).
    adaptation    T is scaled by 1 / rho, which balances the primal and dual residuals against the sweep's progress.

Sources: Boyd, Parikh, Chu, Peleato and Eckstein (2011), sections 3.4 and 7; Zhang, Lee and Shin (2012), who solve the
local problems in the dual; Hsieh, Chang, Lin, Keerthi and Sundararajan (2008) for the descent and its shrinking.
"""

import numpy as np

from rpdask.engine.ranges import JoinedOnce
from rpdask.engine.transfers import Parcel
from rpdask.native.jit import TINY, Array
from rpdask.solvers.linear import sweep
from rpdask.solvers.linear.global_step import GlobalStep
from rpdask.solvers.linear.local_step import SweepInputs, SweepResult
from rpdask.solvers.linear.preconditioner import (
    SparseTotals,
    StepSizes,
    for_dense_rows,
    joined_preconditioner,
)
from rpdask.solvers.linear.profile import Profiler
from rpdask.solvers.linear.state import AdmmState, SolverState
from rpdask.solvers.linear.weights import Weights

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
_LARGE_ROW_GAPS = 1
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
_ROUNDING_DRIFT = 1e-3  # of the tolerance, in one round. A gap pass comes before that adds up to `_DRIFT`.
_NEGLIGIBLE_RESIDUAL = 3e-4  # of the tolerance
_WORTH_SCALING = 0.9  # a factor nearer to 1 would only take multipliers off their bounds
_LARGEST_SAFE_RESIDUAL = 3  # objectives. From a larger one, the weights are thrown far off before they recover.


def start(state: SolverState, profiler: Profiler, interrupted: AdmmState | None = None) -> None:
    """Choose the step sizes for the shards, and go on from the current iterate; after a loss, at the old pace."""
    problem = state.problem
    mean_square = profiler.mean_square()
    costs = np.where(np.isinf(problem.typical_costs), _HARD_COST / (mean_square or 1.0), problem.typical_costs)
    middle_cost = float(np.exp(np.log(costs).mean()))
    sizes = _choose_step_sizes(state, profiler, problem.loss.curvature * middle_cost)
    preconditioner = JoinedOnce(state.ranges, Weights.for_shards, Parcel, joined_preconditioner)
    # Overshooting would take weights off the zero of an L1 penalty.
    may_overshoot = problem.penalty.is_quadratic and (profiler.data.sparse or not problem.loss.shrinks)
    if interrupted and interrupted.sizes.n_shards == sizes.n_shards:
        state.admm = interrupted
        state.admm.sizes = sizes
        state.admm.preconditioner = preconditioner
        state.shrinking_thresholds = interrupted.shrinking_thresholds
    else:
        state.admm = AdmmState(
            sizes=sizes,
            preconditioner=preconditioner,
            dtype=np.float64 if sizes.needs_double or state.tol < _FINEST_SINGLE_TOL else np.float32,
            most_over_relaxation=_OVER_RELAXATION * may_overshoot,
            step_scales=np.sqrt(middle_cost / costs),
            scale_is_rising=np.ones(problem.count, bool),
            n_scale_reversals=np.zeros(problem.count),
        )
        restart(state, state.admm)
    take_weights(state, state.admm)


def _choose_step_sizes(state: SolverState, profiler: Profiler, cost: float) -> StepSizes:
    """Give the ranges their preconditioner. ``cost`` is a typical row's, times the loss's curvature."""
    ranges = state.ranges
    n_shards = profiler.shards.count
    if not profiler.data.sparse:
        preconditioner = for_dense_rows(profiler.sample, state.problem, cost, n_shards)
        ranges.run(Weights.take_preconditioner, preconditioner)
        return preconditioner.sizes
    settings = state.problem.n_rows, cost, n_shards
    for dtype in np.float32, np.float64:
        sizes = SparseTotals(*ranges.sum(Weights.choose_sparse_steps, *settings, dtype)).step_sizes(*settings)
        if not sizes.needs_double:
            break
    ranges.run(Weights.take_step_sizes, sizes)
    return sizes


def restart(state: SolverState, admm: AdmmState) -> None:
    """Forget how any earlier rounds went, since the rows have changed. The step scales stay."""
    count = state.problem.count
    admm.over_relaxations = np.full(count, admm.most_over_relaxation)
    admm.shrinking_thresholds = state.shrinking_thresholds = np.full(count, np.inf)
    admm.last_dual_residuals = np.full(count, np.inf)
    admm.least_row_gaps = np.full(count, np.inf)
    admm.n_rounds = 0
    state.sweep_gaps = np.zeros(count)


def sweep_inputs(state: SolverState, admm: AdmmState, key: np.uint64) -> SweepInputs:
    is_sparse = not len(state.centre)
    n_roundings = state.ranges.n_features * admm.sizes.n_shards * state.problem.loss.columns_per_problem
    drifts = _is_rounded(state, admm) * _ROUNDING_DRIFT * state.tol * state.objectives
    return SweepInputs(
        intercepts=admm.extrapolated_intercepts - is_sparse * admm.extrapolated_at_centre,
        step_scales=admm.step_scales * state.unsolved,
        shrinking_thresholds=admm.shrinking_thresholds,
        resolutions=np.sqrt(24 * drifts / n_roundings),  # a drift is half the squared error, whose mean is a twelfth
        dtype=admm.dtype,
        key=key,
    )


def plan_global_step(state: SolverState, admm: AdmmState) -> GlobalStep:
    problem = state.problem
    least_residuals = _NEGLIGIBLE_RESIDUAL * state.tol * state.objectives
    return GlobalStep(
        penalty=problem.penalty,
        multiplier_sums=state.multiplier_sums,
        rows_if_shrinking=problem.n_rows * problem.loss.shrinks,
        scales=problem.for_columns(admm.step_scales),
        relaxations=problem.for_columns(1 + admm.over_relaxations * (admm.n_rounds >= _PLAIN_ROUNDS)),
        dtype=admm.dtype,
        least_residuals=problem.for_columns(least_residuals) if _is_rounded(state, admm) else None,
    )


def finish_round(
    state: SolverState, admm: AdmmState, step: GlobalStep, swept: SweepResult, of_ranges: list[Array], unsolved: Array
) -> None:
    """Follow the sweeps over the ``unsolved`` problems and the ranges' global step, and adapt the next round."""
    goals = state.tol * state.objectives
    state.class_sums = state.class_sums + swept.class_sums
    primal_residuals, dual_residuals = _step_intercepts(state, admm, step, np.sum(of_ranges, axis=0))
    row_gaps = swept.totals[:, sweep.ROW_GAPS]
    # With shrinking, each round's gaps are those of other rows.
    overshoots = (row_gaps > admm.least_row_gaps) & (not state.problem.loss.shrinks)
    admm.least_row_gaps = np.minimum(row_gaps, admm.least_row_gaps)
    _adapt_step_scales(admm, primal_residuals, dual_residuals, swept.totals, unsolved, goals, overshoots)
    _adapt_over_relaxations(admm, dual_residuals)
    _adapt_shrinking(state, admm, swept.totals)
    _estimate_gaps(state, primal_residuals + row_gaps)


def _step_intercepts(state: SolverState, admm: AdmmState, step: GlobalStep, of_weights: Array) -> tuple[Array, Array]:
    """Return each problem's primal and dual residual."""
    primal_residuals, dual_residuals, at_centre, admm.extrapolated_at_centre = of_weights
    intercept_steps = step.scales * admm.sizes.intercept_step * state.multiplier_sums
    admm.extrapolated_intercepts = admm.intercepts + 2 * intercept_steps
    admm.intercepts = admm.intercepts + step.relaxations * intercept_steps
    state.intercepts = admm.intercepts - at_centre
    dual_residuals = dual_residuals + intercept_steps * state.multiplier_sums
    return state.problem.sum_columns(primal_residuals), state.problem.sum_columns(dual_residuals)


def _is_rounded(state: SolverState, admm: AdmmState) -> bool:
    """What workers send each other is, as long as single precision serves."""
    return state.ranges.are_on_workers and admm.dtype == np.float32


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
    return np.sqrt(admm.shrinking_thresholds * admm.sizes.typical_norm) / _SHRINKING_DISTANCE


def take_weights(state: SolverState, admm: AdmmState) -> None:
    """Go on from an iterate that ADMM did not make."""
    at_centre, admm.extrapolated_at_centre = state.ranges.sum(Weights.stop_extrapolating, admm.dtype)
    admm.intercepts = admm.extrapolated_intercepts = state.intercepts + at_centre


def check_drifts(state: SolverState, admm: AdmmState, drifts: Array) -> None:
    """If the running sums were far from those of a gap pass, go on in double precision."""
    allowed = _DRIFT * np.maximum(state.certificate.gaps, state.tol) * state.certificate.upper
    if (drifts > allowed)[state.unsolved].any():
        admm.dtype = np.float64


def scale_guessed_multipliers(state: SolverState, is_wide: bool) -> None:
    """Scale ``X' beta`` towards W. On wide data, or from poor weights, guessed multipliers are far too large."""
    problem = state.problem
    products = state.ranges.sum(Weights.dual_products, state.multiplier_sums)
    agreements, dual_lengths, lengths = map(problem.sum_columns, products)
    factors = np.clip(agreements / np.maximum(dual_lengths, TINY), 0, 1)
    is_far_off = (dual_lengths + lengths) / 2 - agreements > _LARGEST_SAFE_RESIDUAL * state.certificate.upper
    factors = problem.for_columns(np.where((is_wide | is_far_off) & (factors < _WORTH_SCALING), factors, 1))
    state.ranges.run(Weights.scale_dual_weights, factors)
    state.class_sums = state.class_sums * factors
    state.multiplier_factors = factors
