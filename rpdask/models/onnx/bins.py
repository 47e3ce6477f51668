"""`AutoScaling` and `Bins` as ONNX nodes."""

from collections.abc import Sequence

import numpy as np

from rpdask.models.onnx.graph import Graph, GraphRows
from rpdask.models.onnx.tensors import Tensor
from rpdask.native.jit import Array
from rpdask.transforms.auto_scaling import LINEAR_RANGE, AutoScaling
from rpdask.transforms.bins.fields import (
    CODE_MODULUS,
    HALF_A_SECOND,
    MISSING_RANK,
    N_RANKS,
    Codes,
    Field,
    Levels,
    Ranks,
    date_cycle,
)
from rpdask.transforms.bins.step import Bins
from rpdask.transforms.bins.terms import KEY_BITS


def _entries(graph: Graph, rows: GraphRows) -> tuple[Tensor, Tensor]:
    values = Tensor(graph, rows.values)
    return values, Tensor(graph, rows.indices) if rows.indices else values.in_each_row(np.arange(rows.width))


def _slots(width: int, features: Array) -> Array:
    """Return for each feature its number among these, from 1; or else 0."""
    slots = np.zeros(width, np.int64)
    slots[features] = 1 + np.arange(len(features))
    return slots


def _by_slot(values: Tensor, slots: Tensor, count: int, reduction: str) -> Tensor:
    """Return a column for each slot but 0."""
    zeros = values.in_each_row(np.zeros(1 + count))
    return zeros.then("ScatterElements", slots, values, axis=1, reduction=reduction).columns(1 + np.arange(count))


def scaled_rows(step: AutoScaling, graph: Graph, rows: GraphRows) -> GraphRows:
    values, indices = _entries(graph, rows)
    if len(step.counts):
        weights = indices.index_into(_slots(step.width, step.counts)).index_into(np.append(0, step.count_weights))
        weighted = (values > 0.0).choose((values.then("Log") + 1.0) * weights, 0.0)
        lengths = (weighted * weighted).then("ReduceSum", [1]).then("Sqrt")
        values = (weights > 0.0).choose(weighted / (lengths > 0.0).choose(lengths, 1.0), values)
    if not len(step.numbers):
        return rows.with_values(values.name)
    slots = indices.index_into(_slots(step.width, step.numbers))
    if rows.indices and len(step.centred):  # their zeros do not stay zeros, so each gets an entry of its own
        of_centred = slots.index_into(np.append(0, np.cumsum(step.centres != 0) * (step.centres != 0)))
        centred = _by_slot(values, of_centred, len(step.centred), "add")
        values = (of_centred > 0).choose(0.0, values).beside(centred)
        slots = (of_centred > 0).choose(0, slots).beside(values.in_each_row(1 + np.flatnonzero(step.centres)))
        rows = rows._replace(indices=indices.beside(values.in_each_row(step.centred)).name)
    z = (values - slots.index_into(np.append(0, step.centres))) / slots.index_into(np.append(1, step.spreads))
    excess = (z.then("Abs") - LINEAR_RANGE).at_least(0.0)
    tamed = z.then("Sign") * (z.then("Abs").at_most(LINEAR_RANGE) + (excess + 1.0).then("Log"))
    return rows.with_values((slots > 0).choose(tamed, values).name)


def binned_rows(step: Bins, graph: Graph, rows: GraphRows) -> GraphRows:
    values, indices = _entries(graph, scaled_rows(step.scaling, graph, rows))
    passed = indices.index_into(_slots(rows.width, step.passed_features))
    values = (passed > 0).choose(values, 0.0)
    indices = (passed - 1).at_least(0)
    if step.filled.bitmap.size:
        cells = _cells(step, graph, rows)
        values = values.beside((cells >= 0).choose(step.terms.values, 0.0))
        indices = indices.beside(cells.at_least(0) + step.n_passed)
    return GraphRows(values.name, step.width, indices.name)


def _cells(step: Bins, graph: Graph, rows: GraphRows) -> Tensor:
    """Return for each term the row's number among the filled buckets, or -1."""
    terms = step.terms
    sizes = np.diff(terms.first_axes)[:, None]
    is_an_axis = np.arange(sizes.max()) < sizes
    axes = (terms.first_axes[:-1, None] + np.arange(sizes.max())) * is_an_axis
    n_bins, offsets, multipliers = (
        of_axes[axes].astype(np.int64) for of_axes in (terms.n_bins, terms.offsets, terms.multipliers)
    )
    codes = _codes(step.fields, graph, rows).columns(terms.fields[axes])
    keys = (codes * n_bins + offsets) / N_RANKS * (multipliers * is_an_axis) % 2**KEY_BITS
    buckets = keys.then("ReduceSum", [2], keepdims=0) % 2**KEY_BITS / (1 << KEY_BITS - terms.bits)
    filled = np.flatnonzero(np.unpackbits(step.bitmap, bitorder="little"))
    table = {"keys_int64s": filled.tolist(), "values_int64s": list(range(len(filled))), "default_int64": -1}
    return (buckets + terms.first_buckets[:-1]).then("LabelEncoder", domain="ai.onnx.ml", **table)


def _codes(fields: Sequence[Field], graph: Graph, rows: GraphRows) -> Tensor:
    values, indices = _entries(graph, rows)
    levels = [field for field in fields if isinstance(field, Levels)]
    ranks = [field for field in fields if isinstance(field, Ranks)]
    codes = [field for field in fields if isinstance(field, Codes)]
    parts = [_levels(levels, values, indices, rows.width)] if levels else []
    features = np.unique([field.feature for field in (*ranks, *codes)]).astype(np.int64)
    if ranks:  # a column of codes has ranks too
        numbers = _by_slot(values, indices.index_into(_slots(rows.width, features)), len(features), "add")
        parts.append(_ranks(ranks, numbers.columns(np.searchsorted(features, [field.feature for field in ranks]))))
    if codes:
        cells = numbers.columns(np.searchsorted(features, [field.feature for field in codes]))
        whole = cells.then("Round").then("Mod", float(CODE_MODULUS), fmod=1).astype(np.int64) % CODE_MODULUS
        parts.append(_are_fills(codes, cells).choose(CODE_MODULUS, whole))
    positions = {id(field): position for position, field in enumerate([*levels, *ranks, *codes])}
    return parts[0].beside(*parts[1:]).columns([positions[id(field)] for field in fields])


def _levels(fields: Sequence[Levels], values: Tensor, indices: Tensor, width: int) -> Tensor:
    slots = np.zeros(width, np.int64)
    for slot, field in enumerate(fields, 1):
        slots[field.feature : field.feature + field.width] = slot
    of_entries = indices.index_into(slots)
    levels = indices + 1 - of_entries.index_into(np.array([0, *(field.feature for field in fields)]))
    return _by_slot(values.equals(1.0).choose(levels, 0).astype(float), of_entries, len(fields), "max").astype(np.int64)


def _are_fills(fields: Sequence[Ranks | Codes], cells: Tensor) -> Tensor:
    return cells.astype(np.float32).equals(np.array([field.fill for field in fields], np.float32))


def _ranks(fields: Sequence[Ranks], cells: Tensor) -> Tensor:
    is_missing = _are_fills(fields, cells)
    for part in sorted({field.part for field in fields} - {""}):
        steps_in_a_day, table = date_cycle(part)
        steps = ((cells + HALF_A_SECOND) * float(steps_in_a_day)).then("Floor").astype(np.int64)
        is_this_part = np.array([field.part == part for field in fields])
        cells = cells.new("Where", is_this_part, (steps % len(table)).index_into(table).astype(float), cells)
    edges = np.full((len(fields), N_RANKS), np.inf)
    ranks = np.zeros(edges.shape, np.int64)
    for number, field in enumerate(fields):
        edges[number, : len(field.edges)] = field.edges
        ranks[number, : len(field.ranks)] = field.ranks
    all_edges = cells.graph.constant(edges.ravel())
    positions = cells.in_each_row(N_RANKS * np.arange(len(fields)))
    for step in N_RANKS >> np.arange(1, N_RANKS.bit_length()):  # a binary search
        is_beyond = cells.new("Gather", all_edges, positions + (step - 1)) <= cells
        positions = is_beyond.choose(positions + step, positions)
    return is_missing.choose(MISSING_RANK, positions.index_into(ranks.ravel()))
