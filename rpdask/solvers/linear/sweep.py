"""Dual coordinate descent: visit rows in random order, and move each one's multipliers and the shard's weights."""

from typing import Any, NamedTuple

import numpy as np
from numba.typed import List

from rpdask.native.jit import Array, by_type, compiled, row_by_row
from rpdask.native.products import ask_for_row
from rpdask.native.random import bits, shuffle
from rpdask.native.vectors import LINE_BYTES, prefetch
from rpdask.solvers.linear.losses import dual_step
from rpdask.solvers.linear.problem import class_of

SLACK, MOTION, N_VIOLATORS, N_AWAKE, EFFORT, N_TALLIES = range(6)
"""What a sweep adds up for each problem. Motion is the squared violations, each over its row's length."""
LENGTH, ALONG_CENTRE, COORDINATES = range(3)
"""The columns of a row's notes."""
# Neighbouring rows that are visited together. Memory serves them fast; on many more, the weights would settle.
_TURN = 32
_AHEAD = 2  # rows, whose loads from memory overlap with the work on this one
_MANY_COLUMNS = 4  # from here, treating all columns as one vector beats picking some


class DenseWeights(NamedTuple):
    """In the metric's units, with one line a column of W. Weights of the row's coordinates follow its own."""

    lines: Array
    centre: Array
    roots: Array
    row: Array
    push: Array
    """With ``row``: room for the row under way, and for what a change of its multiplier adds to a line."""


class SparseWeights(NamedTuple):
    lines: Array
    """One line a feature: its weights and then its step, so that one load from memory brings all."""
    row: Array
    """Room for one number a column."""


class Shard(NamedTuple):
    """What a shard is told for each problem or column, what it adds up, and room for one row."""

    class_costs: Array
    gains: Array
    reaches: Array
    intercepts: Array
    intercept_step: float
    balances: Array
    along_centre: Array
    """With ``balances``: the changes in multipliers, times each row's note, and by themselves."""
    flows: Array
    tallies: Array
    columns: Array
    scores: Array
    new: Array
    changes: Array


@by_type
def _fetch(weights: Any, X: Any, row: int) -> None:
    """Ask for all that a row needs, just before its turn."""


@by_type
def _score(weights: Any, X: Any, row: int, notes: Array, columns: Array, count: int, scores: Array) -> None:
    """The row's products with the first ``count`` of these columns."""


@by_type
def _move(weights: Any, X: Any, row: int, columns: Array, count: int, changes: Array) -> None:
    """Add the row that was last scored, in the metric, to the first ``count`` of these columns."""


def _fetch_dense(weights: DenseWeights, X: Array, row: int) -> None:
    for j in range(0, X.shape[1], LINE_BYTES // X.itemsize):
        prefetch(X, row * X.shape[1] + j)


def _score_dense(
    weights: DenseWeights, X: Array, row: int, notes: Array, columns: Array, count: int, scores: Array
) -> None:
    lines, centre, roots, z, push = weights
    width, values = X.shape[1], X[row]
    for j in range(width):
        z[j] = push[j] = (values[j] - centre[j]) * roots[j]
    coordinates, z_end, push_end = notes[COORDINATES:], z[width:], push[width:]
    for j in range(len(coordinates)):
        z_end[j], push_end[j] = coordinates[j], -coordinates[j]
    for k in range(0, count - 3, 4):  # four at a time share the loads of the row
        a, b, c, d = lines[columns[k]], lines[columns[k + 1]], lines[columns[k + 2]], lines[columns[k + 3]]
        of_a = of_b = of_c = of_d = lines.dtype.type(0)
        for j in range(len(z)):
            of_a, of_b, of_c, of_d = of_a + z[j] * a[j], of_b + z[j] * b[j], of_c + z[j] * c[j], of_d + z[j] * d[j]
        for place, total in enumerate((of_a, of_b, of_c, of_d)):
            scores[columns[k + place]] = total
    for k in range(count - count % 4, count):
        line, total = lines[columns[k]], lines.dtype.type(0)
        for j in range(len(z)):
            total += z[j] * line[j]
        scores[columns[k]] = total


def _move_dense(weights: DenseWeights, X: Array, row: int, columns: Array, count: int, changes: Array) -> None:
    lines, push = weights.lines, weights.push
    for k in range(count):
        line, change = lines[columns[k]], lines.dtype.type(changes[columns[k]])
        for j in range(len(push)):
            line[j] += change * push[j]


def _fetch_sparse(weights: SparseWeights, X: Any, row: int) -> None:
    _, features, starts = X
    for entry in range(starts[row], starts[row + 1]):
        prefetch(weights.lines, features[entry] * weights.lines.shape[1])


def _score_sparse(
    weights: SparseWeights, X: Any, row: int, notes: Array, columns: Array, count: int, scores: Array
) -> None:
    (values, features, starts), (lines, totals) = X, weights
    if count < _MANY_COLUMNS:
        for k in range(count):
            column, total = np.uint64(columns[k]), lines.dtype.type(0)
            for entry in range(starts[row], starts[row + 1]):
                total += values[entry] * lines[features[entry], column]
            scores[column] = total
        return
    for c in range(len(totals)):
        totals[c] = 0
    for entry in range(starts[row], starts[row + 1]):
        value, line = values[entry], lines[features[entry]]
        for c in range(len(totals)):
            totals[c] += value * line[c]
    for c in range(len(totals)):
        scores[c] = totals[c]


def _move_sparse(weights: SparseWeights, X: Any, row: int, columns: Array, count: int, changes: Array) -> None:
    (values, features, starts), (lines, factors) = X, weights
    last = np.uint64(len(factors))
    if count < _MANY_COLUMNS:
        for k in range(count):
            column, change = np.uint64(columns[k]), lines.dtype.type(changes[columns[k]])
            for entry in range(starts[row], starts[row + 1]):
                lines[features[entry], column] += change * values[entry] * lines[features[entry], last]
        return
    for c in range(len(factors)):
        factors[c] = 0
    for k in range(count):
        factors[columns[k]] = changes[columns[k]]
    for entry in range(starts[row], starts[row + 1]):
        line = lines[features[entry]]
        value = values[entry] * line[last]
        for c in range(len(factors)):
            line[c] += value * factors[c]


for _kind, _versions in {
    DenseWeights: (_fetch_dense, _score_dense, _move_dense),
    SparseWeights: (_fetch_sparse, _score_sparse, _move_sparse),
}.items():
    for _function, _version in zip((_fetch, _score, _move), _versions, strict=True):
        _function.register(_kind, _version)


@row_by_row
def _warm_turn(part: Any, start: int, stop: int) -> None:
    X, rows, places, y, _, notes, beta, awake = part
    for k in range(start, stop):
        ask_for_row(X, places[k])
        prefetch(notes, rows[k] * notes.shape[1])
        prefetch(beta, rows[k] * beta.shape[1])
        prefetch(awake, rows[k] * awake.shape[1])
        prefetch(y, rows[k] * y.shape[1])


@row_by_row
def _sweep(loss: Any, weights: Any, shard: Shard, part: Any, order: Array) -> None:
    """Visit these of the part's rows. One that is settled and out of reach goes to rest."""
    X, rows, places, y, row_weights, notes, beta, awake = part
    columns, scores, new, changes, tallies = shard.columns, shard.scores, shard.new, shard.changes, shard.tallies
    size = beta.shape[1] // awake.shape[1]
    for turn in range(min(_AHEAD, len(order))):
        _fetch(weights, X, places[order[turn]])
    for turn in range(len(order)):
        if turn + _AHEAD < len(order):
            _fetch(weights, X, places[order[turn + _AHEAD]])
        i, place, count = rows[order[turn]], places[order[turn]], 0
        for p in range(awake.shape[1]):
            if awake[i, p] and shard.gains[p] > 0:
                for c in range(p * size, (p + 1) * size):
                    columns[count], count = c, count + 1
        _score(weights, X, place, notes[i], columns, count, scores)
        length, along, own, n_moved = notes[i, LENGTH], notes[i, ALONG_CENTRE], beta[i], 0
        weight = row_weights[i] if len(row_weights) else 1.0
        for k in range(0, count, size):
            first = columns[k]
            p = first if size == 1 else first // size
            label = class_of(y, i, p)
            gain, cost = shard.gains[p], weight * shard.class_costs[label, p]
            for c in range(first, first + size):
                shift = (shard.intercept_step - along) * shard.balances[c] - shard.along_centre[c]
                scores[c] += shard.intercepts[c] + gain * shift
            slack, leeway = dual_step(loss, p, label, cost, gain * length, scores, own, new)
            awake[i, p] = leeway <= 0 or leeway * leeway < shard.reaches[p] * length
            tallies[p, SLACK] += slack
            tallies[p, N_AWAKE] += awake[i, p]
            if leeway < 0:
                tallies[p, MOTION] += leeway * leeway / length
                tallies[p, N_VIOLATORS] += 1
            for c in range(first, first + size):
                change = new[c] - own[c]
                if change != 0:
                    own[c], changes[c], columns[n_moved] = new[c], gain * change, c
                    n_moved += 1
                    shard.balances[c] += change
                    shard.along_centre[c] += change * along
                    shard.flows[label, c] += change
                    tallies[p, EFFORT] += gain * length * change * change
        _move(weights, X, place, columns, n_moved, changes)


@compiled
def _list_of(first: Any) -> Any:
    parts = List()
    parts.append(first)
    return parts


@compiled
def _append(parts: Any, part: Any) -> None:
    parts.append(part)


@compiled
def _sweep_in_turns(
    loss: Any, weights: Any, shard: Shard, parts: Any, owners: Array, starts: Array, stops: Array, key: np.uint64
) -> None:
    turns, order = np.arange(len(owners)), np.arange(_TURN)
    shuffle(turns, key)
    for number, turn in enumerate(turns):
        following = turns[min(number + 1, len(turns) - 1)]
        _warm_turn(parts[owners[following]], starts[following], stops[following])
        own = order[: stops[turn] - starts[turn]]
        for k in range(len(own)):
            own[k] = starts[turn] + k
        shuffle(own, bits(key, len(turns) + number))
        _sweep(loss, weights, shard, parts[owners[turn]], own)


def sweep_together(loss: Any, weights: Any, shard: Shard, parts: list[Any], key: np.uint64) -> None:
    """Visit some rows of several blocks, all mixed.

    A part is a block's X, the rows to visit and their places in X; and for all of the block's rows their classes,
    weights, notes, multipliers and whether they are awake.
    """
    listed = _list_of(parts[0])  # numba's own methods would be compiled anew in every process
    for part in parts[1:]:
        _append(listed, part)
    sizes = np.array([len(part[1]) for part in parts])
    owners = np.repeat(np.arange(len(parts)), -(-sizes // _TURN))
    starts = _TURN * (np.arange(len(owners)) - np.searchsorted(owners, owners))
    _sweep_in_turns(loss, weights, shard, listed, owners, starts, np.minimum(starts + _TURN, sizes[owners]), key)
