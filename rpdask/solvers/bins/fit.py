"""From rows to `Bins`: fields and grids from a sample, and then one pass that finds the buckets which rows fill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from time import monotonic

import numpy as np

from rpdask.datasets.subsets import rows_with_targets
from rpdask.encoding.columns import Categorical
from rpdask.encoding.names import ColumnName, find_column
from rpdask.engine.checkpoint import remembered
from rpdask.engine.outputs import Taken, random_numbers, take
from rpdask.engine.partitions import Block
from rpdask.engine.persist import max_rows_to_sample
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.random import stream
from rpdask.solvers.auto_scaling import fit_auto_scaling
from rpdask.solvers.bins.crosses import CrossDraws, CrossSearch
from rpdask.solvers.bins.fields import choose_fields
from rpdask.solvers.bins.grids import Axis, Grid, exact_bits, terms_of
from rpdask.solvers.bins.residuals import MOST_SCORES, Residuals
from rpdask.transforms.bins.fields import CODE_MODULUS, N_RANKS, Codes, Field, FieldReader, Levels, Ranks, as_sparse
from rpdask.transforms.bins.step import Bins
from rpdask.transforms.bins.terms import Terms, count_rows, write_buckets

_SAMPLED_ROWS = 2**16
_SCALING_ROWS = 2**14  # of those
_AUTO_CROSSES = 192  # at most
_UNTESTED_CROSSES = 32  # for "auto", if there are no labels
_RESOLUTIONS = 3, 8, 24, 64  # the bins of a number. The coarse ones make its effect smooth.
_NAMED_RESOLUTIONS = 2, 4, 8, 16  # of the numbers in a cross that the user names
# The values of the indicators gave the least log loss on seven tables, and halving one costs about 1%.
_BIN_VALUE = 0.35
_LEVEL_VALUE = 1.0
_CODE_VALUE = 0.7
_CROSS_VALUE = 0.5
_POWER_OF_GAINS = 1 / 3  # by which a field's value grows with what it tells, so that the weak ones add less noise
_CHANCE_GAIN = 2.0  # in the loss, which even a useless field may show
_MOST_NUMBERS = 100  # that get bins, the best by their gains. Each takes five entries of a row.
_BUCKETS_PER_CELL = 16
_GROWTH_OF_CELLS = 0.8  # the power of the rows, for the cells that one row of the sample has
_MOST_BUCKETS = 2**24  # in all, beside those of hashed columns. A task counts the rows of each in a byte.
_LEAST_ROWS = 2  # of a filled bucket. One row teaches nothing about others, and its value must not be kept.
_MOST_WEIGHTS = 2**21  # of the model that follows. Beyond them, a bucket needs more rows.
_LEAST_CELLS = 2**17  # however many classes there are
_N_TYPICAL_ROWS = 32
_COUNTS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Binning:
    n_crosses: int | None
    """None is as many as beat chance."""
    named_crosses: Sequence[Sequence[ColumnName]]
    seed: int
    seconds: float = inf
    """For the search."""

    def fit(self, data: Rows) -> Bins:
        deadline = monotonic() + self.seconds
        data = rows_with_targets(data) if data.tagged else data
        sample = take(
            data, random_numbers(data, min(_SAMPLED_ROWS, max_rows_to_sample(data)), self.seed), "sample-rows"
        )
        stride = -(-len(sample.weights) // _SCALING_ROWS)
        scaling = fit_auto_scaling(data, Taken(*(values[::stride] for values in sample)))
        fields = choose_fields(data, sample, scaling.counts)
        reader = FieldReader(fields)
        codes = reader(as_sparse(sample.X))

        def choose_terms() -> Terms:
            values = self._choose_grids(data, sample, fields, codes, deadline)
            bits = _bits_for(list(values), fields, codes, data.n_rows)
            return terms_of(list(values), fields, bits, np.array(list(values.values())))

        terms = Terms(*remembered(choose_terms))  # a search that is cut short does not repeat
        counting = Reduction("count-cells", _count, _add_counts, 16 * len(fields), terms.first_buckets[-1], True)
        counts = counting.over(data.features_only(), reader, terms)
        n_scores = len(data.labels.scored) if data.labels else 1
        least_rows = _least_rows(counts, max(_MOST_WEIGHTS // n_scores, _LEAST_CELLS))
        categories = [column.features for column in data.schema.of_kind(Categorical) if column.width]
        return Bins(
            scaling=scaling,
            left_out=np.array([(run.start, run.stop) for run in categories], np.int64).reshape(-1, 2),
            fields=fields,
            terms=terms,
            bitmap=np.packbits(counts >= least_rows, bitorder="little"),
            typical_codes=_typical_codes(fields, codes, sample.weights, self.seed),
        )

    def _choose_grids(
        self, data: Rows, sample: Taken, fields: list[Field], codes: Array, deadline: float
    ) -> dict[Grid, float]:
        """Return them with the values of their indicators."""
        n_codes = np.array([len(np.unique(of_field)) for of_field in codes], np.int64)
        draws = CrossDraws(fields, n_codes, int(stream(self.seed, "crosses")))
        categories = {column.first for column in data.schema.of_kind(Categorical)}
        main = {
            grid: value
            for index, field in enumerate(fields)
            for grid, value in _main_grids(index, field, int(n_codes[index]), draws.rng).items()
        }
        named = {
            grid: _CROSS_VALUE for names in self.named_crosses for grid in _named_grids(names, data, fields, draws.rng)
        }
        crosses: dict[Grid, float] = {}
        wants_crosses = self.n_crosses != 0 and draws.can_draw
        if not (data.labels and main):
            count = _UNTESTED_CROSSES if self.n_crosses is None else self.n_crosses
            crosses = dict.fromkeys(draws.draw_different(count) if wants_crosses else [], _CROSS_VALUE)
        else:
            search = CrossSearch(_residuals_of(data, sample, codes), fields, draws, deadline)
            gains = search.learn([*main, *named])
            main = _weighed(main, fields, gains[: len(main)])
            if wants_crosses:
                found = search.find(self.n_crosses or _AUTO_CROSSES, needs_proof=self.n_crosses is None)
                crosses = dict.fromkeys(found, _CROSS_VALUE)
        # The indicators of a matrix are among the scaled features already.
        is_repeated = [isinstance(field, Levels) and field.feature not in categories for field in fields]
        return {grid: value for grid, value in main.items() if not is_repeated[grid[0].field]} | crosses | named


def _main_grids(index: int, field: Field, n_codes: int, rng: np.random.Generator) -> dict[Grid, float]:
    if not field.is_ordered:
        return {(Axis(index),): _CODE_VALUE if isinstance(field, Codes) else _LEVEL_VALUE}
    coarse = [n_bins for n_bins in _RESOLUTIONS if n_bins < n_codes]
    grids: dict[Grid, float] = {(Axis(index, n_bins, int(rng.integers(N_RANKS))),): _BIN_VALUE for n_bins in coarse}
    if n_finer := len(_RESOLUTIONS) - len(coarse):  # which would all be the same
        grids[(Axis(index),)] = _BIN_VALUE * n_finer**0.5
    return grids


def _weighed(main: dict[Grid, float], fields: Sequence[Field], gains: Array) -> dict[Grid, float]:
    """Return the grids of single fields, with values by their fields' gains. The weakest of many numbers have none."""
    of_fields = _CHANCE_GAIN + np.bincount([grid[0].field for grid in main], gains, len(fields))
    factors = (of_fields / of_fields.mean()) ** _POWER_OF_GAINS
    numbers = [index for index in np.argsort(-of_fields, kind="stable") if not isinstance(fields[index], Levels)]
    factors[numbers[_MOST_NUMBERS:]] = 0
    return {grid: value * factors[grid[0].field] for grid, value in main.items() if factors[grid[0].field]}


def _named_grids(
    names: Sequence[ColumnName], data: Rows, fields: Sequence[Field], rng: np.random.Generator
) -> Iterator[Grid]:
    """Yield grids at several resolutions. The last takes whole numbers as codes."""
    columns = data.schema.as_columns(data.n_features)
    of_columns = []
    for name in names:
        column = columns[find_column(name, [column.name for column in columns])]
        own = [
            index
            for index, field in enumerate(fields)
            if 0 <= column.first - field.feature < getattr(field, "width", 1) and not getattr(field, "part", "")
        ]
        if not own:
            raise InputError(f"The column {column.name!r} cannot be crossed: it holds words, lists or only one value.")
        of_columns.append(own)
    if len({own[0] for own in of_columns}) < 2:
        raise InputError(f"A cross needs two different columns or more; got {list(names)}.")
    for n_bins in _NAMED_RESOLUTIONS:
        chosen = {own[-1 if n_bins == _NAMED_RESOLUTIONS[-1] else 0] for own in of_columns}
        yield tuple(
            Axis(index, n_bins, int(rng.integers(N_RANKS)))
            if isinstance(field := fields[index], Ranks) and len(field.ranks) > n_bins
            else Axis(index)
            for index in sorted(chosen)
        )


def _residuals_of(data: Rows, sample: Taken, codes: Array) -> Residuals:
    """Of very many classes or tags, only the largest count."""
    labels = data.labelled
    scored = labels.scored[np.argsort(-labels.masses[labels.scored], kind="stable")[:MOST_SCORES]]
    is_softmax = not labels.is_multilabel and len(scored) == len(labels.classes) > 2
    return Residuals(codes, labels.indicators(sample.y, scored).T, sample.weights, is_softmax)


def _bits_for(grids: Sequence[Grid], fields: Sequence[Field], codes: Array, n_rows: int) -> Array:
    """Return for each grid those that keep most of its cells apart, on all rows."""
    n_sampled = codes.shape[1]
    terms = terms_of(grids, fields, (_BUCKETS_PER_CELL * n_sampled).bit_length(), 1.0)
    buckets = np.empty(n_sampled, np.uint32)
    bits = np.array([exact_bits(grid, fields) for grid in grids], np.int64)
    is_category = np.array([len(grid) == 1 and isinstance(fields[grid[0].field], Levels) for grid in grids], bool)
    for term in np.flatnonzero(~is_category & (bits > N_RANKS.bit_length())):
        write_buckets(terms, term, codes, 0, buckets)
        _, counts = np.unique(buckets, return_counts=True)
        n_cells = len(counts) + np.count_nonzero(counts == 1) * ((n_rows / n_sampled) ** _GROWTH_OF_CELLS - 1)
        bits[term] = min(bits[term], int(_BUCKETS_PER_CELL * n_cells).bit_length())
    while (2.0 ** bits[~is_category]).sum() > _MOST_BUCKETS:
        bits[np.argmax(np.where(is_category, 0, bits + np.arange(len(bits)) / len(bits)))] -= 1
    return bits


def _count(blocks: Iterator[Block], reader: FieldReader, terms: Terms) -> Array:
    first_buckets = terms.first_buckets
    counts = np.zeros(first_buckets[-1], np.uint8)
    for block in blocks:
        count_rows(terms, first_buckets, reader(as_sparse(block.X)), counts)
        del block
    return counts


def _add_counts(a: Array, b: Array) -> Array:
    """They stop at the largest that a byte holds."""
    return a + np.minimum(b, ~a)


def _least_rows(counts: Array, most_cells: int) -> int:
    pieces = np.split(counts, range(_COUNTS_AT_ONCE, len(counts), _COUNTS_AT_ONCE))
    n_with_count = np.sum([np.bincount(piece[piece > 0], minlength=256) for piece in pieces], axis=0)
    n_with_at_least = np.cumsum(n_with_count[::-1])[::-1]
    return int(np.clip(np.count_nonzero(n_with_at_least > most_cells), _LEAST_ROWS, 255))


def _typical_codes(fields: Sequence[Field], codes: Array, weights: Array, seed: int) -> Array:
    """Return each field's quantiles, in a random order of their own. A code that one row has counts as missing."""
    rng = np.random.default_rng(int(stream(seed, "typical")))
    shares = (np.arange(_N_TYPICAL_ROWS) + 0.5) / _N_TYPICAL_ROWS
    typical = np.empty((len(fields), _N_TYPICAL_ROWS), np.uint32)
    for index, field in enumerate(fields):
        different, indices, counts = np.unique(codes[index], return_inverse=True, return_counts=True)
        if not field.is_ordered:
            different[counts < _LEAST_ROWS] = CODE_MODULUS if isinstance(field, Codes) else 0
        below = np.cumsum(np.bincount(indices, weights)) / weights.sum()
        typical[index] = rng.permutation(different[np.searchsorted(below, shares)])
    return typical
