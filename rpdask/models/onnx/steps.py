"""Scalers, projections and random features in a graph. A runtime cannot draw a matrix from a seed, so it is stored."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.maps.centres import CentreDistances
from rpdask.maps.compression import SideBySide
from rpdask.maps.features.exact import Monomials, monomials
from rpdask.maps.features.fastfood import Fastfood
from rpdask.maps.features.tensorsketch import TensorSketch
from rpdask.maps.features.waves import Waves
from rpdask.maps.projections.base import Projection
from rpdask.maps.projections.principal import Principal
from rpdask.maps.scalers import LOGNORM_TOTAL, LogColumns, LogNorm, ScaleColumns, TfIdf, UnitLength
from rpdask.maps.scores import LinearScores
from rpdask.maps.step import Step
from rpdask.models.model import Coordinates
from rpdask.models.onnx.graph import Graph, check_size
from rpdask.models.onnx.rows import Rows, times
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr, size_of

_ENTRIES_AT_ONCE = 2**22  # of a matrix that is read off a map
_SMALL = 2.0**-60  # the sine of a phase so small is the phase, and a power of two loses no digit


@singledispatch
def written(step: Step, graph: Graph, rows: Rows) -> Rows:
    raise InputError(f"A {type(step).__name__} cannot be written in ONNX.")


@written.register
def _(step: CentreDistances, graph: Graph, rows: Rows) -> Rows:
    raise InputError("KMeans cannot be written in ONNX. Use rpdask predict, or its cluster_centers_.")


def all_written(steps: Any, graph: Graph, rows: Rows) -> Rows:
    for step in steps:
        rows = written(step, graph, rows)
    return rows


def _matrix_of(function: Callable[[Matrix], Array], n_features: int, width: int) -> Matrix:
    """Of a linear function: what it makes of each unit vector. It is sparse if most of the first lines are zeros."""
    height, parts = max(1, _ENTRIES_AT_ONCE // width), list[Matrix]()
    for start in range(0, n_features, height):
        columns = np.arange(start, min(start + height, n_features), dtype=np.int32)
        lines = function(csr(np.ones(len(columns)), columns, np.arange(len(columns) + 1), n_features)).astype(
            np.float32
        )
        sparse = sp.issparse(parts[0]) if parts else 4 * np.count_nonzero(lines) < lines.size
        parts.append(sp.csr_array(lines) if sparse else lines)
        check_size(size_of(parts[0]) * n_features / parts[0].shape[0])
    return sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.vstack(parts)


def _over(graph: Graph, rows: Rows, sizes: str) -> Rows:
    return rows.with_values(graph("Div", rows.values, graph("Where", graph("Greater", sizes, 0.0), sizes, 1.0)))


def _log1p(graph: Graph, values: str) -> str:
    return graph("Log", graph("Add", values, 1.0))


@written.register
def _(step: ScaleColumns, graph: Graph, rows: Rows) -> Rows:
    if step.means is not None:
        rows = Rows(graph("Sub", rows.dense(graph).values, step.means.astype(float)), rows.width)
    return rows.with_values(graph("Div", rows.values, rows.for_each(graph, step.scales.astype(float))))


@written.register
def _(step: LogColumns, graph: Graph, rows: Rows) -> Rows:
    logs = graph("Mul", graph("Sign", rows.values), _log1p(graph, graph("Abs", rows.values)))
    values = graph("Where", rows.for_each(graph, step.logged), logs, rows.values)
    return written(ScaleColumns(step.scales), graph, rows.with_values(values))


@written.register
def _(step: UnitLength, graph: Graph, rows: Rows) -> Rows:
    return _over(graph, rows, graph("Sqrt", graph.row_sums(graph("Mul", rows.values, rows.values))))


@written.register
def _(step: TfIdf, graph: Graph, rows: Rows) -> Rows:
    damped = graph("Where", graph("Greater", rows.values, 0.0), graph("Add", graph("Log", rows.values), 1.0), 0.0)
    weighted = graph("Mul", damped, rows.for_each(graph, step.idf.astype(float)))
    return written(UnitLength(step.width), graph, rows.with_values(weighted))


@written.register
def _(step: LogNorm, graph: Graph, rows: Rows) -> Rows:
    totals = graph("Div", graph.row_sums(rows.values), float(LOGNORM_TOTAL))
    return rows.with_values(_log1p(graph, _over(graph, rows, totals).values))


@written.register
def _(step: LinearScores, graph: Graph, rows: Rows) -> Rows:
    return Rows(graph("Add", times(graph, rows, step.weights), step.intercepts.astype(float)), step.width)


@written.register
def _(step: Projection, graph: Graph, rows: Rows) -> Rows:
    return Rows(times(graph, rows, _matrix_of(step, rows.width, step.width)), step.width)


@written.register
def _(step: Principal, graph: Graph, rows: Rows) -> Rows:
    return written(LinearScores(step.axes, -step.mean @ step.axes), graph, rows)


@written.register
def _(step: SideBySide, graph: Graph, rows: Rows) -> Rows:
    return Rows(graph("Concat", *(written(own, graph, rows).values for own in step.maps), axis=1), step.width)


@written.register
def _(step: Coordinates, graph: Graph, rows: Rows) -> Rows:
    return all_written(step.maps, graph, rows)


@written.register
def _(step: Waves | Fastfood, graph: Graph, rows: Rows) -> Rows:
    """A frequency is its sine's slope at zero."""
    count, n_pairs = step.design.n_frequencies, step.width // 2
    even = replace(step, design=step.design._replace(width=2 * count))
    frequencies = _matrix_of(lambda X: even(X * _SMALL)[:, count:] * (count**0.5 / _SMALL), rows.width, 2 * count)
    turns = graph("Div", times(graph, rows, frequencies), 2 * np.pi)
    # Not every runtime has both functions in float64, and within one turn float32 is enough.
    phases = graph.cast(graph("Mul", graph("Sub", turns, graph("Round", turns)), 2 * np.pi), np.float32)
    cosines, sines = graph("Cos", phases), graph("Sin", phases)
    parts = [graph("Slice", own, [0], [n_pairs], [1]) for own in (cosines, sines)]
    parts += [graph("Slice", graph("Add", cosines, sines), [n_pairs], [count], [1])] if count > n_pairs else []
    return Rows(graph("Div", graph.cast(graph("Concat", *parts, axis=1)), count**0.5), step.width)


@written.register
def _(step: Monomials, graph: Graph, rows: Rows) -> Rows:
    design = step.design
    variables = graph("Mul", rows.dense(graph).values, design.gamma**0.5)
    if design.coef0:
        variables = graph("Pad", variables, [0, 0, 0, 1], design.coef0**0.5)
    factors, values = monomials(rows.width + bool(design.coef0), design.degree)
    product: Any = values
    for columns in factors:
        product = graph("Mul", graph("Gather", variables, columns, axis=1), product)
    return Rows(product, step.width)


@written.register
def _(step: TensorSketch, graph: Graph, rows: Rows) -> Rows:
    """A complex number is a last axis of two."""
    product, gamma = "", step.design.gamma
    for sketch, constant in step.sketches():
        values = graph("Add", graph("Mul", written(sketch, graph, rows).values, gamma**0.5), constant[0])
        spectrum = graph("DFT", graph("Unsqueeze", values, [2]), axis=1)
        product = _complex_product(graph, product, spectrum) if product else spectrum
    return Rows(graph("Gather", graph("DFT", product, axis=1, inverse=1), 0, axis=2), step.width)


def _complex_product(graph: Graph, a: str, b: str) -> str:
    real, imaginary = (graph("Gather", a, [part], axis=2) for part in (0, 1))
    turned = graph("Mul", graph("Gather", b, [1, 0], axis=2), [-1.0, 1.0])
    return graph("Add", graph("Mul", real, b), graph("Mul", imaginary, turned))
