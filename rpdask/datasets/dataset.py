"""The data set that users hold."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rpdask.datasets.alignment import aligned
from rpdask.datasets.selection import Condition, Last, column_for, mask_for
from rpdask.datasets.splits import held_out, held_out_groups
from rpdask.datasets.subsets import Mask, counted_tags, subset
from rpdask.encoding.schema import trained_columns
from rpdask.engine import outputs
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Target
from rpdask.errors import InputError, check_choice, check_count, check_positive
from rpdask.native.random import seed_from
from rpdask.presenting import html_facts
from rpdask.store.table import ID, kept_names


class Dataset:
    """Lazy rows and their labels. Get one from `ingest` or `open_dataset`, and pass it as ``X``."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @property
    def shape(self) -> tuple[int, int]:
        return self._rows.n_rows, self._rows.n_features

    def __len__(self) -> int:
        return self._rows.n_rows

    @property
    def X(self) -> Any:
        """The features as a Dask array. Sparse data has pydata/sparse blocks."""
        return outputs.lazy(self._rows, "features")

    @property
    def y(self) -> Any:
        """The labels as a Dask array, or None. It is masked where a row has no label.

        Tags give a matrix of zeros and ones, with a column for each of `classes`.
        """
        if self._labels is None:
            return None
        return outputs.lazy_column(self._rows, self._labels.codes, "labels", *self._labels.decoder())

    @cached_property
    def _labels(self) -> Target | None:
        return counted_tags(self._rows) if self._rows.tagged else self._rows.labels

    @property
    def weights(self) -> Any:
        """The rows' weights as a Dask array, or None. Fits and metrics use them by themselves."""
        if (weights := self._rows.weights) is None:
            return None
        return outputs.lazy_column(self._rows, weights, "weights", outputs.unchanged, np.empty(0))

    @property
    def feature_names(self) -> Any:
        """A NumPy array of names, or None."""
        return self._rows.schema.all_names()

    @property
    def row_ids(self) -> Any:
        """The ids as a Dask array of text, or None."""
        return self._column(ID) if ID in self._rows.obs else None

    @property
    def obs(self) -> dict[str, Any]:
        """The kept columns, each a Dask array."""
        return {name: self._column(name) for name in kept_names(self._rows.obs)}

    def _column(self, name: str) -> Any:
        column = self._rows.obs[name]
        return outputs.lazy_column(
            self._rows, column, "obs", partial(np.asarray, dtype=column.dtype), np.empty(0, column.dtype)
        )

    @property
    def classes(self) -> dict[Any, int]:
        """Each class, or each tag, and its number of rows."""
        labels = self._labels
        return dict(zip(labels.classes.tolist(), labels.counts.tolist(), strict=True)) if labels else {}

    def __getitem__(self, rows: Any) -> "Dataset":
        """The rows where a Boolean vector is true, or those of rising row numbers. Nothing is copied."""
        rows = np.asarray(rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows)  # as scikit-learn asks
        if rows.dtype.kind in "iu" and rows.ndim == 1 and (np.diff(rows, prepend=-1, append=len(self)) > 0).all():
            rows = np.isin(np.arange(len(self)), rows)
        if rows.dtype != bool or rows.shape != (len(self),):
            wanted = f"a vector of {len(self):,} Booleans, or rising row numbers"
            raise InputError(f"Select rows with {wanted}; got {rows.dtype} of shape {rows.shape}.")
        return Dataset(subset(self._rows, Mask([rows])))

    def where(self, condition: str) -> "Dataset":
        """Return the rows whose kept column meets a condition, such as ``"day>=2026-12-01"`` or ``"site==north"``.

        Nothing is copied, and chunks that hold none of these rows are never read.
        """
        return Dataset(subset(self._rows, mask_for(self._rows, Condition.parse(condition))))

    def last(self, n: int, by: str) -> "Dataset":
        """Return the rows with the ``n`` greatest values of a kept column: ``last(7, by="day")``. Nothing is copied."""
        return Dataset(subset(self._rows, mask_for(self._rows, Last(by, check_count("n", n)))))

    def split(self, test_size: float = 0.25, *, by: Any = None, random_state: Any = 0) -> tuple["Dataset", "Dataset"]:
        """Return random training and test rows, with the same share of each class. Nothing is copied.

        ``by`` is a kept column's name, or a vector. Rows with the same value in it stay on one side, and the
        shares are then as near as whole groups allow. The split is the same each time, unless ``random_state`` is None.
        """
        share = check_positive("test_size", test_size, below=1)
        seed = seed_from(random_state)
        rows = self._rows
        mask = held_out(rows, share, seed) if by is None else held_out_groups(rows, column_for(rows, by), share, seed)
        return Dataset(subset(rows, ~mask)), Dataset(subset(rows, mask))

    def align(self, model: Any, missing: str = "error") -> "Dataset":
        """Return these rows with the columns that ``model`` was trained on. Predicting does this by itself.

        Named columns are matched by name. Those that are ``missing`` are an "error", or count as "zero".
        """
        check_choice("missing", missing, ["error", "zero"])
        rows = aligned(self._rows, *trained_columns(model), zero_if_missing=missing == "zero")
        return self if rows is self._rows else Dataset(rows)

    def _repr_html_(self) -> str:
        schema = self._rows.schema
        names = (
            [column.name for column in schema.columns]
            if schema.feature_names is None
            else schema.feature_names.tolist()
        )
        facts = {"feature_names": names or None, "obs": kept_names(self._rows.obs)}
        return html_facts("Dataset", describe_dataset(self) | facts)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise InputError("A Dataset is never loaded whole by accident. Use rpdask's estimators, or .X.compute().")

    def __repr__(self) -> str:
        form = f"{'sparse' if self._rows.sparse else 'dense'} {self._rows.dtype}"
        labels = "tags" if self._rows.tagged else f"{len(self.classes)} classes" if self.classes else "no labels"
        weighted = ", weighted" if self._rows.weights else ""
        return f"<Dataset: {len(self):,} rows, {self.shape[1]:,} features, {form}, {labels}{weighted}>"


def rows_of(dataset: Dataset) -> Rows:
    """A data set's inside, which is no part of its public face."""
    return dataset._rows  # noqa: SLF001


def without_labels(dataset: Dataset) -> Dataset:
    """Return the same rows, for work in which those without a label count as much as others."""
    return Dataset(replace(rows_of(dataset), labels=None))


def labels_of(dataset: Dataset) -> Target:
    """Its classes, or its tags once they are counted."""
    return dataset._labels or rows_of(dataset).labelled  # noqa: SLF001


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    rows = rows_of(dataset)
    classes = {str(name): count for name, count in dataset.classes.items()}
    sizes = {"n_rows": rows.n_rows, "n_features": rows.n_features}
    marks = {name: True for name, has in (("weighted", rows.weights), ("multilabel", rows.tagged)) if has}
    return sizes | {"sparse": rows.sparse, "dtype": rows.dtype.name, "classes": classes} | marks
