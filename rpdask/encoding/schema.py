"""What a data set's features are, and how its file was read."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, singledispatch
from typing import Any, TypeVar

import numpy as np

from rpdask.encoding.columns import (
    Column,
    Number,
    OneHot,
    width_of,
)
from rpdask.errors import InputError
from rpdask.native.jit import Array

Kind = TypeVar("Kind", bound=Column)
MOST_TERMS = 2**16  # in a glossary, which is then under a megabyte
_MOST_STORED_CHARACTERS = 2**24  # with the next: up to which all of a table's feature names are stored
_MOST_STORED_BUCKETS = 2**14


@dataclass(frozen=True, eq=False)
class Schema:
    """Its fields are part of the store and model formats. A bare array's are all blank."""

    columns: Sequence[Column] = ()
    """Of a table."""
    feature_names: Array | None = None
    index_base: int | None = None
    """Of an svmlight file."""
    terms: Array | None = None
    term_buckets: Array | None = None
    """With ``terms``: the `glossary`."""
    origin: str | None = None
    """Of projected rows: a digest of the map, and of the columns that it took."""
    from_frame: bool = False
    """The names follow scikit-learn's rule: a second frame must have the same ones, in the same order."""
    counts: bool | None = None
    logged: bool | None = None
    """With ``counts``: what single-cell values are."""
    counted_rows: int | None = None
    """How many rows the columns' means, rare levels and glossary are of."""

    # How the file was read, so that a second one is read alike:
    header: Sequence[str] = ()
    headless: bool = False
    overruled: Mapping[str, Any] | None = None
    """The ``separator``, ``header`` and ``encoding`` that the user gave."""
    label: str | None = None
    class_names: Sequence[str] = ()
    marks_as_classes: Sequence[str] = ()
    """Such as NA, where it is a class and does not mark a missing label."""
    multilabel: bool = False
    id: str | None = None
    weight: str | None = None
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    layer: str | None = None
    transpose: bool = False
    transposed_width: int | None = None

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Schema":
        values = {known.name: plain[known.name] for known in fields(cls) if known.name in plain}
        values["columns"] = tuple(map(Column.from_plain, plain.get("columns", ())))
        return cls(**values)

    def as_plain(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in self._given_fields()}
        return plain | {"columns": [column.as_plain() for column in self.columns]} if self.columns else plain

    def _given_fields(self) -> list[str]:
        return [known.name for known in fields(self) if getattr(self, known.name) is not known.default]

    def __bool__(self) -> bool:
        return bool(self._given_fields())

    @property
    def is_named(self) -> bool:
        return bool(self.columns) or self.feature_names is not None

    @property
    def is_logged(self) -> bool:
        return self.counts is False if self.logged is None else self.logged

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [column for column in self.columns if isinstance(column, kind)]

    def as_columns(self, width: int) -> Sequence[Column]:
        """Return its columns. A matrix is a table of numbers."""
        names = range(width) if self.feature_names is None else self.feature_names
        return self.columns or [Number(name=str(name), first=feature) for feature, name in enumerate(names)]

    def with_columns(self, columns: Sequence[Column]) -> "Schema":
        """Return it for a table of these columns, with ``feature_names`` if they are worth their room."""
        schema = replace(self, columns=columns, feature_names=None)
        n_buckets = sum(column.width for column in columns if column.is_hashed)
        of_levels = (len(column.name) + len(level) for column in schema.of_kind(OneHot) for level in column.levels)
        longest = max([*(len(column.name) for column in columns), *of_levels])
        if n_buckets > _MOST_STORED_BUCKETS or longest * width_of(columns) > _MOST_STORED_CHARACTERS:
            return schema
        return replace(schema, feature_names=np.array(schema.all_names(), str))

    @cached_property
    def glossary(self) -> dict[int, str]:
        """From a bucket of words to its commonest term, where that is known."""
        if self.terms is None or self.term_buckets is None:
            return {}
        return dict(zip(self.term_buckets.tolist(), self.terms.tobytes().decode().split("\n"), strict=True))

    def with_glossary(self, glossary: Mapping[int, str]) -> "Schema":
        if not glossary:
            return replace(self, terms=None, term_buckets=None)
        terms = np.frombuffer("\n".join(glossary.values()).encode(), np.uint8)
        return replace(self, terms=terms, term_buckets=np.array(list(glossary), np.int32))

    def all_names(self) -> Array | None:
        if self.feature_names is not None or not self.columns:
            return self.feature_names
        offsets = ((column, offset) for column in self._disjoint_columns() for offset in range(column.width))
        return np.array([column.feature_name(offset, self.glossary) for column, offset in offsets], object)

    def names_of(self, features: Iterable[int]) -> list[str | int]:
        """Return these features' names. Without one, a feature goes by its number in the training file."""
        if self.feature_names is not None:
            return [str(self.feature_names[feature]) for feature in features]
        if not self.columns:
            return [(self.index_base or 0) + feature for feature in features]
        columns = self._disjoint_columns()
        names: list[str | int] = []
        for feature in features:
            column = columns[bisect_right(columns, feature, key=lambda column: column.first) - 1]
            names.append(column.feature_name(feature - column.first, self.glossary))
        return names

    def has_meaningful_name(self, width: int) -> Array:
        """Return a mask of all features but hidden levels, hashed values, and the words that the glossary lacks."""
        mask = np.full(width, not self.columns)
        for column in self.columns:
            mask[column.first + column.named_features(self.glossary)] = True
        return mask

    def _disjoint_columns(self) -> list[Column]:
        """Return one for each range of features, in their order."""
        by_first = {column.first: column for column in self.columns if column.width}
        return [by_first[first] for first in sorted(by_first)]


NO_SCHEMA = Schema()


@singledispatch
def trained_columns(model: Any) -> tuple[Schema, int]:
    """Return the schema and the width of the rows that a model was trained on. Each kind of model registers its way."""
    raise InputError(f"A {type(model).__name__} is not one of rpdask's estimators, so its columns are not known.")
