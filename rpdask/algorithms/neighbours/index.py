"""A search in one pass. A sample gives the axes, says how many of them pay, and bounds each query's distances."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from rpdask.algorithms.components.fit import axes_of_sample
from rpdask.algorithms.neighbours.measuring import Search
from rpdask.algorithms.neighbours.sieve import DenseSieve, Sieve, SparseSieve
from rpdask.datasets.counting import weighty_rows
from rpdask.engine.blocks import Block
from rpdask.engine.budgets import max_rows_to_sample
from rpdask.engine.keeping import kept, with_matrix
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.taking import measured_row_bytes, random_numbers, take
from rpdask.maps.projections.base import typical_row
from rpdask.maps.scalers import UnitLength
from rpdask.maps.step import Step, applied
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, check_squarable
from rpdask.native.rows import squared_norms
from rpdask.summaries.nearest import Nearest, merge_nearest

_SAMPLED_SHARE, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 / 16, 256, 2**15  # a larger sample bounds the distances better
_ROWS_FOR_AXES = 8192  # better axes would hardly rule out more
_WIDTHS = 16, 32, 48, 64, 96, 128, 192, 256  # that "auto" chooses among
_TRIED_QUERIES = 64  # enough to tell which sieve lets fewer rows through
# In multiplications of a matrix product: looking at one score, and one column of a true distance.
_COST_OF_A_LOOK, _COST_OF_A_COLUMN = 12, 10
_MOST_QUERIES = 8192  # in one pass. By then, reading and projecting the rows is the small part.


@dataclass
class _Double(Step):
    width: int

    def __call__(self, X: Matrix) -> Array:
        return X.astype(float)


def _nearest_in(block: Block, search: Search) -> Nearest:
    check_squarable(block.X, block.start)
    return search.among(block.X, block.start)


@dataclass(frozen=True)
class Index:
    given: Rows
    data: Rows
    """Those of the given rows that weigh something, as they are compared."""
    of_angles: bool
    sample: Matrix
    sieves: Sequence[Sieve]
    """Those to choose among."""

    @classmethod
    def of(cls, given: Rows, of_angles: bool, width: int | str | None, seed: int) -> "Index":
        """``width`` is the number of axes, or "auto", or None for no projection."""
        data = weighty_rows(given).features_only()
        size = int(np.clip(_SAMPLED_SHARE * data.n_rows, _FEWEST_SAMPLED, _MOST_SAMPLED))
        sample = take(data, random_numbers(data, min(size, max_rows_to_sample(data)), seed), "sample-rows").X
        if of_angles:  # rows far from zero all point nearly one way, and float32 could not tell their angles
            steps = [*[_Double(data.n_features)] * (typical_row(sample) is not None), UnitLength(data.n_features)]
            data, sample = data.map(*steps), applied(steps, sample)
        return cls(
            given.features_only(),
            data,
            of_angles,
            sample,
            [SparseSieve()] if data.sparse else _dense_sieves(sample, width, seed),
        )

    @contextmanager
    def ready_for(self, queries: Rows, count: int) -> Iterator["Index"]:
        """With its rows at hand, if so many queries take several passes."""
        if queries.n_rows <= self.queries_a_pass(queries, count):
            yield self
            return
        with kept(self.data) as rows:
            yield replace(self, data=rows)

    def queries_a_pass(self, queries: Rows, count: int) -> int:
        row_bytes = max(map(measured_row_bytes, (self.data, queries)))
        return int(np.clip(BLOCK_BYTES / (row_bytes + 16 * count), 1, _MOST_QUERIES))

    def nearest(self, queries: Matrix, count: int) -> Nearest:
        check_squarable(queries, 0)
        queries = queries.astype(np.result_type(queries.dtype, self.sample.dtype), copy=False)
        queries = UnitLength(queries.shape[1])(queries) if self.of_angles else queries
        queries = sp.csr_array(queries) if self.data.sparse else queries.toarray() if sp.issparse(queries) else queries
        sieve, unlimited = self._cheapest(queries, count), np.full(queries.shape[0], np.inf)
        if count <= self.sample.shape[0] < self.data.n_rows:
            sample = with_matrix(self.data, self.sample)
            limits = self._pass(sample, Search(queries, count, sieve, unlimited, self.of_angles)).squares[:, -1]
            found = self._pass(self.data, Search(queries, count, sieve, limits, self.of_angles))
            if (found.squares[:, -1] <= limits).all():  # as they are unless the rows have changed since the sample
                return found
        return self._pass(self.data, Search(queries, count, sieve, unlimited, self.of_angles))

    def _pass(self, data: Rows, search: Search) -> Nearest:
        size = 16 * search.queries.shape[0] * search.count
        return Reduction("neighbours", _nearest_in, merge_nearest, summary_bytes=size).over(data, search)

    def _cheapest(self, queries: Matrix, count: int) -> Sieve:
        """By the share of the sample that each lets through, for some of these queries."""
        n_queries, width = queries.shape
        if len(self.sieves) == 1 or n_queries < _TRIED_QUERIES or count > self.sample.shape[0]:
            return self.sieves[0]
        some = np.ascontiguousarray(queries[:: n_queries // _TRIED_QUERIES][:_TRIED_QUERIES])
        best = self.sieves[0]
        plain = Search(some, count, best, np.full(len(some), np.inf), self.of_angles).among(self.sample, 0)
        least, rows = float(width + _COST_OF_A_LOOK), self.sample[:: 1 + len(self.sample) // _ROWS_FOR_AXES]
        for sieve in self.sieves[1:]:
            assert isinstance(sieve, DenseSieve)
            assert sieve.axes is not None
            cost = sieve.axes.shape[1] * (1 + width / n_queries) + _COST_OF_A_LOOK
            if cost >= least:
                break
            search = Search(some, count, sieve, plain.squares[:, -1], self.of_angles)
            cost += (
                _COST_OF_A_COLUMN
                * width
                * search.among(np.ascontiguousarray(rows), 0).n_measured
                / len(rows)
                / len(some)
            )
            best, least = (sieve, cost) if cost < least else (best, least)
        return best


def _dense_sieves(sample: Array, width: int | str | None, seed: int) -> Sequence[Sieve]:
    """With "auto", the first has no axes."""
    check_squarable(sample, 0)
    some = np.ascontiguousarray(sample[:: -(-len(sample) // _ROWS_FOR_AXES)])
    origin = some.mean(axis=0, dtype=float).astype(sample.dtype)
    plain = DenseSieve(origin, float(np.median(squared_norms(some - origin))) ** 0.5 or 1.0, None)
    widths = [width] if isinstance(width, int) else list(_WIDTHS) * (width == "auto" and len(sample) > _FEWEST_SAMPLED)
    if not (widths := [own for own in widths if (1 + (width == "auto")) * own < sample.shape[1]]):
        return [plain]
    axes = axes_of_sample(some, np.ones(len(some)), widths[-1], seed).axes
    return [plain] * (width == "auto") + [replace(plain, axes=axes[:, :own].astype(np.float32)) for own in widths]
