"""The rows that count in a fit or a metric: those with a label and a weight above zero."""

import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.datasets.subsets import PIECE_ROWS, Mask, of_each_part, pieces, subset
from rpdask.engine.columns import Column, Constant, Converted
from rpdask.engine.passes import add_each, add_tree
from rpdask.engine.refusals import returning_refusals, unless_refused
from rpdask.engine.rows import Rows, Tags
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.runtime.graphs import add_task, new_name
from rpdask.runtime.scheduling import compute
from rpdask.store.table import TAGS
from rpdask.store.tags import as_bits, check_tag_count, count_tags, ordered_tags, places_by_name
from rpdask.store.weights import as_weights


def labelled_rows(data: Rows) -> Rows:
    """Those that count for a classifier, with the total weight of each class."""
    if n_missing := data.n_rows - data.labelled.counts.sum():
        warnings.warn(f"{n_missing:,} of {data.n_rows:,} rows have no label and are left out.", stacklevel=2)
    return _counted(data, some_lack_labels=bool(n_missing))


def judged_rows(data: Rows) -> Rows:
    """For what takes tags as well as classes. A row without tags counts."""
    if not data.tagged:
        return labelled_rows(data)
    tags = counted_tags(data := weighty_rows(data))
    return replace(data, labels=tags, known_tags=tags.classes)


def counted_tags(data: Rows) -> Tags:
    counts, masses, mass = Counter[str](), Counter[str](), 0.0
    for names, own_counts, own_masses, own_mass in of_each_part(data.obs[TAGS], count_tags, data.weights):
        counts.update(dict(zip(names, own_counts.tolist(), strict=True)))
        masses.update(dict(zip(names, own_masses.tolist(), strict=True)))
        mass += own_mass
        check_tag_count(len(counts))
    places = places_by_name(tags := ordered_tags(data.known_tags, counts))
    bits = Converted(data.obs[TAGS], as_bits, places, row_bytes=len(tags) / 8)
    n_rows, weights = (np.array([own[name] for name in places]) for own in (counts, masses))
    return Tags(bits, tags, n_rows, weights, mass)


def weighty_rows(data: Rows) -> Rows:
    """Those that count for a transformer."""
    return _counted(replace(data, labels=None), some_lack_labels=False)


def counted_rows(data: Rows) -> Rows:
    """Return the rows that a classifier would learn from, without a warning of the others."""
    if data.tagged or not data.labels:
        return weighty_rows(data)
    return _counted(data, some_lack_labels=data.labels.counts.sum() < data.n_rows)


def _counted(data: Rows, some_lack_labels: bool) -> Rows:
    codes = data.labels.codes if data.labels else Constant(data.n_rows, 0)
    masses, n_weightless = data.labels.counts if data.labels else np.ones(1), 0
    if data.weights:
        masses, n_weightless = _weigh(data.weights, codes, len(masses))
    if not masses.any():
        raise InputError("Every row has the weight zero, so none is left.")
    if some_lack_labels or n_weightless:
        both = zip(pieces(codes), pieces(data.weights or Constant(data.n_rows, 1)), strict=True)
        mask = Mask((own >= 0) & (weights > 0) for own, weights in both)
        data = replace(subset(data, mask), chosen=mask)
    return replace(data, labels=data.labels and replace(data.labels, masses=masses[masses > 0]))


def _weigh(weights: Column, codes: Column, n_classes: int) -> tuple[Array, int]:
    """Each class's total weight, and the number of rows that have none. This checks the weights."""
    graph, name = weights.graph() | codes.graph(), new_name("weights")
    keys = [(name, start) for start in range(0, weights.n_rows, PIECE_ROWS)]
    for key in keys:
        rows = key[1], min(key[1] + PIECE_ROWS, weights.n_rows)
        add_task(graph, key, _weigh_piece, weights.part(*rows), codes.part(*rows), n_classes, rows[0])
    root = add_tree(graph, keys, "weights", add_each)
    return unless_refused(compute(graph, [root], name="weights", parts=keys)[0][0])


@returning_refusals
def _weigh_piece(weights: Any, codes: Array, n_classes: int, first_row: int) -> tuple[Array, int]:
    weights = as_weights(weights, first_row)
    return np.bincount(codes.astype(np.intp) + 1, weights, n_classes + 1)[1:], int((weights == 0).sum())
