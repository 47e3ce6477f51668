"""The data set that users hold."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rpdask.engine import outputs
from rpdask.engine.rows import Rows
from rpdask.engine.seeds import seed_from
from rpdask.engine.subsets import held_out, subset
from rpdask.errors import InputError, check_positive
from rpdask.maps.columns import Renumber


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
        """The labels as a Dask array, or None."""
        if (labels := self._rows.labels) is None:
            return None
        decode = partial(np.take, labels.classes)
        return outputs.lazy_column(self._rows, labels.codes, "labels", decode, labels.classes[:0])

    @property
    def classes(self) -> dict[Any, int]:
        """Each class and its number of rows."""
        labels = self._rows.labels
        return dict(zip(labels.classes.tolist(), labels.counts.tolist(), strict=True)) if labels else {}

    def __getitem__(self, mask: Any) -> "Dataset":
        """The rows where a Boolean vector is true. Nothing is copied."""
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise InputError(
                f"Select rows with a vector of {len(self):,} Booleans; got {mask.dtype} of shape {mask.shape}."
            )
        return Dataset(subset(self._rows, mask))

    def split(self, test_size: float = 0.25, *, random_state: Any = None) -> tuple["Dataset", "Dataset"]:
        """Random training and test rows, with the same share of each class. Nothing is copied."""
        mask = held_out(self._rows, check_positive("test_size", test_size, below=1), seed_from(random_state))
        return self[~mask], self[mask]

    def align(self, model: Any) -> "Dataset":
        """These rows with the columns that ``model`` was trained on. Predicting does this by itself."""
        first = model[0] if hasattr(model, "steps") else model
        rows, trained = self._rows, first._schema
        if "index_base" not in trained or "index_base" not in rows.schema:
            return self
        shift = rows.schema["index_base"] - trained["index_base"]
        if shift or rows.n_features != first.n_features_in_:
            rows = rows.map(Renumber(first.n_features_in_, shift))
        return Dataset(replace(rows, schema=trained))

    def __repr__(self) -> str:
        form = f"{'sparse' if self._rows.sparse else 'dense'} {self._rows.dtype}"
        labels = f"{len(self.classes)} classes" if self.classes else "no labels"
        return f"<Dataset: {len(self):,} rows, {self.shape[1]:,} features, {form}, {labels}>"
