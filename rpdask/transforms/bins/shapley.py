"""Sharing each term's effect among its fields, by Shapley's rule."""

import numpy as np

from rpdask.native.jit import Array, compiled
from rpdask.transforms.bins.terms import FilledBuckets, Terms, axis_key, bucket_of, cell_of


@compiled
def effects_of_fields(
    terms: Terms, filled: FilledBuckets, codes: Array, typical_codes: Array, weights: Array, scores: Array
) -> Array:
    """Return each row's effect of each field. The fields take their turns in another order for each typical row."""
    n_typical = typical_codes.shape[1]
    effects = np.zeros((codes.shape[1], len(codes)))
    for term in range(len(terms.bits)):
        axes = np.arange(terms.first_axes[term], terms.first_axes[term + 1])
        share = terms.values[term] / n_typical
        for typical in range(n_typical):
            order = np.roll(axes[::-1] if typical % 2 else axes, typical // 2)
            old_keys = np.array([axis_key(terms, axis, typical_codes[terms.fields[axis], typical]) for axis in order])
            first_key = np.uint32(old_keys.sum())
            first_cell = cell_of(filled, term, bucket_of(terms, term, first_key))
            for row in range(len(effects)):
                key = first_key
                weight = weights[first_cell, scores[row]] if first_cell >= 0 else 0.0
                for turn in range(len(order)):
                    field = terms.fields[order[turn]]
                    key = np.uint32(key + axis_key(terms, order[turn], codes[field, row]) - old_keys[turn])
                    cell = cell_of(filled, term, bucket_of(terms, term, key))
                    new_weight = weights[cell, scores[row]] if cell >= 0 else 0.0
                    effects[row, field] += share * (new_weight - weight)
                    weight = new_weight
    return effects
