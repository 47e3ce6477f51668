"""A data set as the engine sees it: its columns, and the maps to apply to each block."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from rpdask.encoding.schema import NO_SCHEMA, Schema
from rpdask.engine.sources import RowSource
from rpdask.engine.targets import Target
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.store.provenance import SourceFile
from rpdask.store.remote_sources import Source
from rpdask.store.table import TAGS
from rpdask.transforms.step import Step

MAX_VECTOR_WIDTH = 2**27  # 1 GB of float64


class RowMask(Protocol):
    """Some of ``length`` rows."""

    length: int

    def row_of(self, number: int) -> int: ...

    def chosen_before(self, row: int) -> int: ...

    def bits(self, start: int, stop: int) -> Array: ...


@dataclass(frozen=True)
class Provenance:
    """Which rows of which files a data set has."""

    files: Sequence[SourceFile]
    """In the order of their rows."""
    paths: Sequence[Source] = ()
    """Of those files, unless they were read into a store."""
    masks: tuple[RowMask, ...] = ()
    """Each chooses among the rows that the ones before have left."""


@dataclass(frozen=True)
class Rows:
    features: RowSource
    source_width: int
    dtype: np.dtype[Any]
    source_sparse: bool
    labels: Target | None = None
    obs: dict[str, RowSource] = field(default_factory=dict)
    """Kept columns, and the ids."""
    steps: tuple[Step, ...] = ()
    trusted: bool = False
    """The rows are known to be finite, with no repeated entries."""
    schema: Schema = NO_SCHEMA
    weights: RowSource | None = None
    """For how many rows each counts. Algorithms get only rows that weigh something."""
    chosen: RowMask | None = None
    """Which of the user's rows these are, if some were left out."""
    came_as: np.dtype[Any] | None = None
    """The type of the values at their source, which a store keeps if it is narrow."""
    here: bool = False
    """They lie in this process, so sending them to the workers would cost more than writing them."""
    known_tags: Array | None = None
    """These come first among the tags, even if no row has them."""
    name: str | None = None
    """Of the file or store, for a report."""
    lacking: tuple[str, ...] = ()
    """A model's columns that count as zero, since these rows do not have them."""
    provenance: Provenance | None = None

    @property
    def n_rows(self) -> int:
        return self.features.n_rows

    @property
    def n_features(self) -> int:
        return self.steps[-1].width if self.steps else self.source_width

    @property
    def sparse(self) -> bool:
        return self._sparse_after()[-1]

    def _sparse_after(self) -> list[bool]:
        """Return whether the rows are sparse at their source, and after each step."""
        forms = [self.source_sparse]
        for step in self.steps:
            forms.append(step.keeps_sparse if forms[-1] else step.makes_sparse)
        return forms

    @property
    def source_row_bytes(self) -> float:
        if self.source_sparse and self.features.row_bytes:
            return self.features.row_bytes
        return self.source_width * self.dtype.itemsize

    @property
    def row_bytes(self) -> float:
        """The size of a mapped row; for a sparse Dask array, its size if it were dense."""
        return self.source_row_bytes + self._added_bytes if self.sparse else self.n_features * self.dtype.itemsize

    @property
    def _added_bytes(self) -> int:
        """Of the entries that the steps add to a sparse row, each with an index of 4 bytes."""
        of_sparse_rows = zip(self.steps, self._sparse_after()[1:], strict=True)
        n_entries = sum(step.added_entries for step, is_sparse in of_sparse_rows if is_sparse)
        return n_entries * (self.dtype.itemsize + 4)

    @property
    def tagged(self) -> bool:
        """Such rows get their ``labels`` only once the tags have been counted."""
        return TAGS in self.obs

    @property
    def labelled(self) -> Target:
        if self.labels is None and self.tagged:
            raise InputError(
                "These rows have several tags each. Only the linear SVM and logistic regression take those."
            )
        if self.labels is None:
            raise InputError("This requires y to be passed, but the target y is None and the data has no labels.")
        return self.labels

    def given_numbers(self, rows: Array) -> Array:
        """Return these row numbers as the user counts them."""
        return np.fromiter(map(self.chosen.row_of, rows.tolist()), np.int64) if self.chosen else rows

    def chosen_numbers(self, given: Array) -> Array:
        """Return the reverse of `given_numbers`. A row that was left out gets the number of the next."""
        return np.fromiter(map(self.chosen.chosen_before, given.tolist()), np.int64) if self.chosen else given

    @property
    def n_given(self) -> int:
        return self.chosen.length if self.chosen else self.n_rows

    def features_only(self) -> "Rows":
        return replace(self, labels=None, weights=None)

    def check_width(self, what: str) -> None:
        """For work that needs one number a column."""
        if self.n_features > MAX_VECTOR_WIDTH:
            raise InputError(f"{what} takes at most {MAX_VECTOR_WIDTH:,} features. Project first, with `n_components`.")

    def map(self, *steps: Step) -> "Rows":
        return replace(self, steps=(*self.steps, *steps), came_as=None)

    @cached_property
    def made_bytes(self) -> int:
        """The most that the steps make of one row."""
        dense = (step for step, sparse in zip(self.steps, self._sparse_after()[1:], strict=True) if not sparse)
        return max([self._added_bytes, *(step.width * self.dtype.itemsize for step in dense)])
