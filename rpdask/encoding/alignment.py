"""Matching a second data set's features to those that a model was trained on, or that a store holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rpdask.encoding.columns import (
    HIDDEN_LEVEL,
    Categorical,
    Column,
    Move,
    Number,
    OneHot,
    Words,
    gives_sparse_rows,
)
from rpdask.encoding.names import match
from rpdask.encoding.schema import Schema
from rpdask.errors import InputError
from rpdask.presenting import readable
from rpdask.transforms.step import Rearrange, Renumber, Step


@dataclass
class Alignment:
    step: Step | None = None
    """The map to the trained features, if they differ."""
    remarks: list[str] = field(default_factory=list)
    remarks_on_levels: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    """The columns of which some values have no feature."""
    missing: list[str] = field(default_factory=list)
    """The trained columns that count as zero."""
    fills: dict[int, float] = field(default_factory=dict)
    """For the given features, the training mean."""
    rehashed: list[tuple[Column, Categorical]] = field(default_factory=list)
    """Given and trained columns whose features tell too little. The step takes these anew, after the others."""


def alignment(
    given: Schema, width: int, trained: Schema, trained_width: int, *, zero_if_missing: bool = False
) -> Alignment:
    """Return how the ``given`` features become the ``trained`` ones."""
    if given.origin and trained.origin and given.origin != trained.origin:
        raise InputError(
            "These rows were projected from other columns, or with another seed, kind or gamma, than the earlier "
            "ones. Project both alike, or fit the original rows with `n_components` or `RandomFeatures`."
        )
    if given.index_base is not None and trained.index_base is not None:
        shift = given.index_base - trained.index_base
        return Alignment(Renumber(trained_width, shift) if shift or width != trained_width else None)
    if not (given.is_named and trained.is_named) or given is trained:
        return Alignment()

    pairs, extra = paired_columns(given, width, trained, trained_width)
    found = Alignment(dropped=[column.name for column in extra])
    found.missing = [wanted.name for column, wanted in pairs if not column]
    if found.missing:
        _check_missing(found.missing, len(pairs), given.id, zero_if_missing)
        n_matched = len(pairs) - len(found.missing)
        found.remarks.append(f"{n_matched:,} of {len(pairs):,} training columns matched; the rest count as zero.")
    matched = [(column, wanted) for column, wanted in pairs if column]
    _check_words(matched, extra)
    moves = set[Move]()
    for column, wanted in matched:
        column.check_read_like(wanted)
        if isinstance(wanted, Categorical) and column.needs_hashes_for(wanted):
            moves.add(Move(width, wanted.width, wanted.first, wanted.width))
            found.rehashed.append((column, wanted))
            width += wanted.width
            continue
        of_column = column.moves_to(wanted)
        moves.update(of_column)
        if sum(move.width for move in of_column) < column.width and not column.empty:
            found.dropped.append(column.name)
        if isinstance(column, Number) and given.columns:
            if isinstance(wanted, Number) and trained.columns:
                found.fills[column.first] = wanted.fill
            elif column.empty:
                found.fills[column.first] = 0.0
        if isinstance(column, OneHot) and isinstance(wanted, OneHot):
            found.remarks_on_levels += remarks_on_unseen_values(column.name, column.levels, wanted)
    found.remarks += _remarks_on_units(given, trained)
    found.step = _rearrangement(moves, width, trained_width, gives_sparse_rows([wanted for _, wanted in pairs]))
    return found


def joint_width(given: Schema, width: int, trained: Schema, trained_width: int) -> int:
    """Return the width for the rows of both. An svmlight file ends at its last feature, so a second may be wider."""
    if given.index_base is None or trained.index_base is None:
        return trained_width
    return max(trained_width, width + given.index_base - trained.index_base)


def paired_columns(
    given: Schema, width: int, trained: Schema, trained_width: int
) -> tuple[list[tuple[Column | None, Column]], list[Column]]:
    """Return each trained column after its match, if it has one; and the given columns that are left."""
    columns = given.as_columns(width)
    wanted = trained.as_columns(trained_width)
    if not (given.headless or trained.headless):
        matches = match((column.name for column in wanted), (column.name for column in columns))
    elif len(columns) == len(wanted):
        matches = {index: index for index in range(len(columns))}
    else:
        sizes = f"there are {len(columns)}, but training had {len(wanted)}"
        raise InputError(f"Without a header, columns go by position: {sizes}.")
    pairs = [(columns[matches[index]] if index in matches else None, column) for index, column in enumerate(wanted)]
    return pairs, [columns[index] for index in sorted(set(range(len(columns))) - set(matches.values()))]


def columns_missing(missing: Sequence[str], n_trained: int) -> InputError:
    return InputError(
        f"{len(missing):,} of the {n_trained:,} training columns are missing: {readable(list(missing))}. To count some "
        "as zero, use `missing='zero'` of predict_table or Dataset.align."
    )


def remarks_on_unseen_values(name: str, values: Iterable[str], trained: OneHot) -> list[str]:
    """Return a remark if training saw none of a column's values, as when one file has names and the other numbers."""
    new = [value for value in values if value != HIDDEN_LEVEL]
    known = [level for level in trained.levels if level != HIDDEN_LEVEL]
    if min(len(new), len(known)) < 2 or trained.knows_any(new):
        return []
    held = readable(known[:3])
    return [f"No value of the column {name!r} was seen before: it holds {readable(new[:3])}, and held {held}."]


def _check_missing(missing: list[str], n_trained: int, id_column: str | None, zero_if_missing: bool) -> None:
    if id_column in missing and not zero_if_missing:
        raise InputError(
            f"The column {id_column!r} is the id here, but was a feature in training. Give the file itself, or ingest "
            "it with `id='none'`."
        )
    if not zero_if_missing or len(missing) == n_trained:
        raise columns_missing(missing, n_trained)


def _check_words(matched: list[tuple[Column, Column]], extra: list[Column]) -> None:
    """Columns of words share their features, so none can be taken out."""
    unwanted = [column for column, wanted in matched if not isinstance(wanted, Words)] + extra
    surplus = [column for column in unwanted if isinstance(column, Words)]
    if surplus and any(isinstance(column, Words) and isinstance(wanted, Words) for column, wanted in matched):
        raise InputError(
            f"The column {surplus[0].name!r} was not read as words before, but is here. Give the file itself "
            "instead of a store made from it, or ingest it with `drop` or `categorical`."
        )


def _remarks_on_units(given: Schema, trained: Schema) -> list[str]:
    """Refuse logged values where the others were counts, or the reverse. Other fractions get a remark."""
    if given.counts is None or trained.counts in (None, given.counts):
        return []
    logged = given.is_logged or trained.is_logged
    words = {True: "raw counts", False: "logged" if logged else "not raw counts"}
    remark = (
        f"These values are {words[given.counts]}, but those in training were {words[not given.counts]}. Prepare both "
        "alike, or choose another `layer`."
    )
    if logged:
        raise InputError(remark)
    return [remark]


def _rearrangement(moves: Iterable[Move], width: int, trained_width: int, sparse: bool) -> Step | None:
    moves = sorted(move for move in moves if move.width and move.target_width)
    all_stay = all(move.first == move.target and move.width == move.target_width for move in moves)
    if all_stay and width == trained_width == sum(move.width for move in moves):
        return None
    ranges = []  # each with its start, its target or -1, and the target's width
    stop = 0
    for move in moves:
        if move.first > stop:
            ranges.append((stop, -1, 1))
        ranges.append((move.first, move.target, move.target_width))
        stop = move.first + move.width
    starts, targets, sizes = np.array([*ranges, (stop, -1, 1)]).T
    return Rearrange(trained_width, starts, targets, sizes, sparse)
