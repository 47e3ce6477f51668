"""ADMM's local step, compiled: one sweep of dual coordinate descent over a shard's active rows, in random order."""

from typing import Any, NamedTuple

import numpy as np
from numba.typed import List

from rpdask.native.jit import Array, by_type, compiled, inlined, row_by_row
from rpdask.native.products import ask_for_row
from rpdask.native.random import bits, shuffle
from rpdask.native.vectors import LINE_BYTES, half_lanes_of, lanes_for, load_half, prefetch, splat_half, store
from rpdask.solvers.linear.losses import dual_step
from rpdask.solvers.linear.problem import LEFT_OUT, class_of

ROW_GAPS, SQUARED_VIOLATIONS, N_VIOLATORS, N_ACTIVE, PROGRESS, N_TOTALS = range(6)
"""What a sweep adds up for each problem. Each squared violation is over its row's squared norm."""
SQUARED_NORM, ALONG_CENTRE, COORDINATES = range(3)
"""The columns of a row's norms, all under the preconditioner. The last is the first of several."""

_RUN = 32  # neighbouring rows that are visited together. Memory serves them fast; many more would bias the weights.
_AHEAD = 2  # rows, whose loads from memory overlap with the work on this one
_MANY_COLUMNS = 3  # from here, vectors gain more time than their padding costs


class DenseWeights(NamedTuple):
    """A shard's copy of W, in the preconditioner's units."""

    lines: Array
    """One for each column of W. The weights of a row's coordinates follow those of its features."""
    centre: Array
    roots: Array
    """Of the step sizes."""
    row: Array
    """Room for the row under way."""
    direction: Array
    """Room for what a unit change of its multiplier adds to a line."""


class SparseWeights(NamedTuple):
    lines: Array
    """One for each feature: its weights and last its step size, so that one load from memory brings all."""
    by_column: Array
    """Room for one such line."""


class CodedRows(NamedTuple):
    """Dense rows in a narrow type. They are centred, and scaled by the roots of the step sizes."""

    codes: Array
    scales: Array
    """Of each row's codes."""
    offsets: Array
    """What rounding took from each row's scores, at the weights under which it was coded."""


class Workspace(NamedTuple):
    """What a shard is told for each problem or column, what it adds up, and room for one row."""

    class_costs: Array
    step_scales: Array
    shrinking_thresholds: Array
    intercepts: Array
    intercept_step: float
    multiplier_sums: Array
    along_centre: Array
    """The changes in the multipliers, each times its row's `ALONG_CENTRE`. So sparse rows are centred implicitly."""
    class_sums: Array
    totals: Array
    columns: Array
    scores: Array
    new_beta: Array
    changes: Array


@row_by_row
def _sweep(loss: Any, weights: Any, work: Workspace, part: Any, order: Array) -> None:
    """Visit these of a part's rows."""
    X, rows, positions, y, row_weights, norms, multipliers, active = part
    columns, scores, new_beta, changes, totals = work.columns, work.scores, work.new_beta, work.changes, work.totals
    size = multipliers.shape[1] // active.shape[1]
    for visit in range(min(_AHEAD, len(order))):
        _prefetch_row(weights, X, positions[order[visit]])
    for visit in range(len(order)):
        if visit + _AHEAD < len(order):
            _prefetch_row(weights, X, positions[order[visit + _AHEAD]])
        i = rows[order[visit]]
        position = positions[order[visit]]

        n_columns = 0
        for problem in range(active.shape[1]):
            active[i, problem] &= class_of(y, i, problem) != LEFT_OUT
            if active[i, problem] and work.step_scales[problem] > 0:
                for c in range(problem * size, (problem + 1) * size):
                    columns[n_columns] = c
                    n_columns += 1
        _score_row(weights, X, position, norms[i], columns, n_columns, scores)

        norm = norms[i, SQUARED_NORM]
        along_centre = norms[i, ALONG_CENTRE]
        beta = multipliers[i]
        row_weight = row_weights[i] if len(row_weights) else 1.0
        n_changed = 0
        for k in range(0, n_columns, size):
            first = columns[k]
            problem = first if size == 1 else first // size
            label = class_of(y, i, problem)
            scale = work.step_scales[problem]
            cost = row_weight * work.class_costs[label, problem]
            for c in range(first, first + size):
                shift = (work.intercept_step - along_centre) * work.multiplier_sums[c] - work.along_centre[c]
                scores[c] += work.intercepts[c] + scale * shift

            row_gap, violation = dual_step(loss, problem, label, cost, scale * norm, scores, beta, new_beta)

            active[i, problem] = violation >= 0 or violation * violation < work.shrinking_thresholds[problem] * norm
            totals[problem, ROW_GAPS] += row_gap
            totals[problem, N_ACTIVE] += active[i, problem]
            if violation > 0:
                totals[problem, SQUARED_VIOLATIONS] += violation * violation / norm
                totals[problem, N_VIOLATORS] += 1
            for c in range(first, first + size):
                change = new_beta[c] - beta[c]
                if change != 0:
                    beta[c] = new_beta[c]
                    changes[c] = scale * change
                    columns[n_changed] = c
                    n_changed += 1
                    work.multiplier_sums[c] += change
                    work.along_centre[c] += change * along_centre
                    work.class_sums[label, c] += change
                    totals[problem, PROGRESS] += scale * norm * change * change
        _add_row(weights, X, position, columns, n_changed, changes)


@by_type
def _prefetch_row(weights: Any, X: Any, row: int) -> None:
    """Ask for all that a row needs, just before its visit."""


@by_type
def _score_row(weights: Any, X: Any, row: int, norms: Array, columns: Array, count: int, scores: Array) -> None:
    """Write the row's products with the first ``count`` of these columns."""


@by_type
def _add_row(weights: Any, X: Any, row: int, columns: Array, count: int, changes: Array) -> None:
    """Add the row that was last scored, preconditioned, to the first ``count`` of these columns."""


@by_type
def _prefetch_start(X: Any, row: int) -> None:
    """Ask for the first part of a row, well before its visit."""


@by_type
def _prefetch_values(X: Any, row: int) -> None:
    """Ask for all of a dense row."""


@by_type
def _load_row(X: Any, row: int, weights: DenseWeights) -> None:
    """Write a dense row in the preconditioner's units to the weights' room for it, and for its direction."""


@by_type
def _add_offsets(X: Any, row: int, columns: Array, count: int, scores: Array) -> None:
    """Make up for a dense row's rounding, in the first ``count`` of these columns."""


def _load_exact(X: Array, row: int, weights: DenseWeights) -> None:
    _, centre, roots, z, direction = weights
    values = X[row]
    for j in range(len(values)):
        z[j] = direction[j] = (values[j] - centre[j]) * roots[j]


def _load_coded(X: CodedRows, row: int, weights: DenseWeights) -> None:
    _, _, _, z, direction = weights
    codes = X.codes[row]
    scale = z.dtype.type(X.scales[row])
    for j in range(len(codes)):
        z[j] = direction[j] = z.dtype.type(codes[j]) * scale


def _add_coded_offsets(X: CodedRows, row: int, columns: Array, count: int, scores: Array) -> None:
    for k in range(count):
        scores[columns[k]] += X.offsets[row, columns[k]]


def _prefetch_exact(X: Array, row: int) -> None:
    for j in range(0, X.shape[1], LINE_BYTES // X.itemsize):
        prefetch(X, row * X.shape[1] + j)


def _prefetch_coded(X: CodedRows, row: int) -> None:
    _prefetch_values(X.codes, row)
    prefetch(X.offsets, row * X.offsets.shape[1])


def _score_dense(
    weights: DenseWeights, X: Any, row: int, norms: Array, columns: Array, count: int, scores: Array
) -> None:
    lines, _, roots, z, direction = weights
    width = len(roots)
    _load_row(X, row, weights)
    coordinates = norms[COORDINATES:]
    z_end = z[width:]
    direction_end = direction[width:]
    for j in range(len(coordinates)):
        z_end[j] = coordinates[j]
        direction_end[j] = -coordinates[j]
    for k in range(0, count - 3, 4):  # four at a time share the loads of the row
        a, b, c, d = lines[columns[k]], lines[columns[k + 1]], lines[columns[k + 2]], lines[columns[k + 3]]
        of_a = of_b = of_c = of_d = lines.dtype.type(0)
        for j in range(len(z)):
            of_a += z[j] * a[j]
            of_b += z[j] * b[j]
            of_c += z[j] * c[j]
            of_d += z[j] * d[j]
        for offset, total in enumerate((of_a, of_b, of_c, of_d)):
            scores[columns[k + offset]] = total
    for k in range(count - count % 4, count):
        line = lines[columns[k]]
        total = lines.dtype.type(0)
        for j in range(len(z)):
            total += z[j] * line[j]
        scores[columns[k]] = total
    _add_offsets(X, row, columns, count, scores)


def _add_dense(weights: DenseWeights, X: Any, row: int, columns: Array, count: int, changes: Array) -> None:
    direction = weights.direction
    for k in range(count):
        line = weights.lines[columns[k]]
        change = line.dtype.type(changes[columns[k]])
        for j in range(len(direction)):
            line[j] += change * direction[j]


def _prefetch_sparse(weights: SparseWeights, X: Any, row: int) -> None:
    _, features, starts = X
    for entry in range(starts[row], starts[row + 1]):
        prefetch(weights.lines, features[entry] * weights.lines.shape[1])


def _score_sparse(
    weights: SparseWeights, X: Any, row: int, norms: Array, columns: Array, count: int, scores: Array
) -> None:
    values, features, starts = X
    lines, totals = weights
    width = lines.shape[1]
    if not _vectors_pay(lines, count):
        for k in range(count):
            column = np.uint64(columns[k])
            total = lines.dtype.type(0)
            for entry in range(starts[row], starts[row + 1]):
                total += values[entry] * lines[features[entry], column]
            scores[column] = total
        return
    for first in range(0, width, half_lanes_of(lines)):
        sums = splat_half(lines, 0.0)
        for entry in range(starts[row], starts[row + 1]):
            sums = sums + splat_half(lines, values[entry]) * load_half(lines, features[entry] * width + first)
        store(totals, first, sums)
    for c in range(len(scores)):
        scores[c] = totals[c]


def _add_sparse(weights: SparseWeights, X: Any, row: int, columns: Array, count: int, changes: Array) -> None:
    values, features, starts = X
    lines, factors = weights
    width = lines.shape[1]
    step_size = np.uint64(width - 1)  # its index in a line
    if not _vectors_pay(lines, count):
        for k in range(count):
            column = np.uint64(columns[k])
            change = lines.dtype.type(changes[columns[k]])
            for entry in range(starts[row], starts[row + 1]):
                lines[features[entry], column] += change * values[entry] * lines[features[entry], step_size]
        return
    for first in range(0, width, half_lanes_of(lines)):
        store(factors, first, splat_half(lines, 0.0))
    for k in range(count):
        factors[columns[k]] = changes[columns[k]]
    for first in range(0, width, half_lanes_of(lines)):
        of_columns = load_half(factors, first)
        for entry in range(starts[row], starts[row + 1]):
            position = features[entry] * width + first
            value = splat_half(lines, values[entry] * lines[features[entry], step_size])
            store(lines, position, load_half(lines, position) + value * of_columns)


@inlined
def _vectors_pay(lines: Array, count: int) -> bool:
    """Return whether treating whole lines as vectors beats picking ``count`` columns."""
    lanes = half_lanes_of(lines)
    return lines.shape[1] % lanes == 0 and count * lanes > lines.shape[1]


def line_width(n_columns: int, dtype: Any) -> int:
    """Return that of `SparseWeights`. All but the shortest lines are filled up to whole vectors."""
    width = n_columns + 1
    return width if n_columns < _MANY_COLUMNS else width + -width % (lanes_for(dtype) // 2)


_prefetch_start.register(tuple, lambda X, row: ask_for_row(X, row))
_prefetch_start.register(np.ndarray, lambda X, row: ask_for_row(X, row))
_prefetch_values.register(np.ndarray, _prefetch_exact)
_load_row.register(np.ndarray, _load_exact)
_add_offsets.register(np.ndarray, lambda X, row, columns, count, scores: None)
_prefetch_start.register(CodedRows, lambda X, row: ask_for_row(X.codes, row))
_prefetch_values.register(CodedRows, _prefetch_coded)
_load_row.register(CodedRows, _load_coded)
_add_offsets.register(CodedRows, _add_coded_offsets)
_prefetch_row.register(DenseWeights, lambda weights, X, row: _prefetch_values(X, row))
_score_row.register(DenseWeights, _score_dense)
_add_row.register(DenseWeights, _add_dense)
_prefetch_row.register(SparseWeights, _prefetch_sparse)
_score_row.register(SparseWeights, _score_sparse)
_add_row.register(SparseWeights, _add_sparse)


def sweep_blocks(loss: Any, weights: Any, work: Workspace, parts: list[Any], key: np.uint64) -> None:
    """Visit some rows of several blocks, all mixed.

    A part is a block's X, the rows to visit and their positions in X; and for all of the block's rows their classes,
    weights, norms, multipliers and whether they are active.
    """
    typed_parts = _list_of(parts[0])  # numba's own methods would be compiled anew in every process
    for part in parts[1:]:
        _append(typed_parts, part)
    sizes = np.array([len(part[1]) for part in parts])
    owners = np.repeat(np.arange(len(parts)), -(-sizes // _RUN))
    starts = _RUN * (np.arange(len(owners)) - np.searchsorted(owners, owners))
    stops = np.minimum(starts + _RUN, sizes[owners])
    _sweep_runs(loss, weights, work, typed_parts, owners, starts, stops, key)


@compiled
def _sweep_runs(
    loss: Any, weights: Any, work: Workspace, parts: Any, owners: Array, starts: Array, stops: Array, key: np.uint64
) -> None:
    runs = np.arange(len(owners))
    shuffle(runs, key)
    room = np.arange(_RUN)
    for number, run in enumerate(runs):
        following = runs[min(number + 1, len(runs) - 1)]
        _prefetch_run(parts[owners[following]], starts[following], stops[following])
        order = room[: stops[run] - starts[run]]
        for k in range(len(order)):
            order[k] = starts[run] + k
        shuffle(order, bits(key, len(runs) + number))
        _sweep(loss, weights, work, parts[owners[run]], order)


@row_by_row
def _prefetch_run(part: Any, start: int, stop: int) -> None:
    X, rows, positions, y, _, norms, multipliers, active = part
    for k in range(start, stop):
        _prefetch_start(X, positions[k])
        prefetch(norms, rows[k] * norms.shape[1])
        prefetch(multipliers, rows[k] * multipliers.shape[1])
        prefetch(active, rows[k] * active.shape[1])
        prefetch(y, rows[k] * y.shape[1])


@compiled
def _list_of(first: Any) -> Any:
    parts = List()
    parts.append(first)
    return parts


@compiled
def _append(parts: Any, part: Any) -> None:
    parts.append(part)
