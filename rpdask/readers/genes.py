"""What the readers of single-cell data share."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import look_logged
from rpdask.readers.arrays import MatrixFile
from rpdask.readers.names import find_column, folded
from rpdask.readers.options import Options, Reading

SAMPLED_VALUES = 100_000  # enough to tell counts from what was made of them
_GENES = "Gene Expression"


def gene_names(columns: Mapping[str, Array], options: Options, trained: dict[str, Any]) -> Array:
    """The column that the user chose; else the one with most of the training names; else the first."""
    if (wanted := options.var_names) is not None:
        return list(columns.values())[find_column(wanted, list(columns))]
    known = set(map(folded, trained.get("feature_names", ())))
    return max(columns.values(), key=lambda names: len(known and known.intersection(map(folded, names))))


def units_of(values: Array) -> dict[str, bool]:
    """Return what a schema says of these values: whether they are counts, and if not, whether they are logged."""
    if ((values >= 0) & (values == np.rint(values))).all():
        return {"counts": True}
    return {"counts": False, "logged": look_logged(values) or bool(values.min() < 0)}


def _columns(places: Array, X: Matrix) -> Matrix:
    return X[:, places]


def only_genes(matrix: MatrixFile, kinds: Array, reading: Reading) -> MatrixFile:
    """Antibodies and guides are counted on another scale, and would distort each cell's total."""
    names = matrix.schema["feature_names"]
    trained_on = np.isin(names, reading.trained.get("feature_names", ())) & ~np.isin(names, names[kinds == _GENES])
    if not (genes := kinds == _GENES).any() or (kept := genes | trained_on).all():
        return matrix
    reading.note(f"only genes are read: {(~kept).sum():,} features are {', '.join(np.unique(kinds[~kept]))}")
    shape, schema = (matrix.shape[0], int(kept.sum())), matrix.schema | {"feature_names": names[kept]}
    return replace(matrix, shape=shape, schema=schema, steps=(partial(_columns, np.flatnonzero(kept)),))
