"""A classifier's ``projection``: the name of a kind, or a `RandomProjection` or `RandomFeatures`."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from rpdask.datasets.dataset import Dataset
from rpdask.engine.rows import Rows
from rpdask.estimators.features import RandomFeatures
from rpdask.estimators.projection import RandomProjection
from rpdask.maps.projections.base import Precise
from rpdask.maps.step import Step
from rpdask.native.random import seed_from, stream
from rpdask.store.locations import digest

Compression = RandomProjection | RandomFeatures


def fit_compressions(projection: Any, n_components: Any, seed: int, count: int, data: Rows) -> list[Compression]:
    """``count`` independent maps. An estimator keeps its width unless ``n_components`` is a number."""
    if not isinstance(projection, Compression):
        if n_components is None:
            return []
        projection = RandomProjection(n_components, kind=projection)
    width = projection.n_components if n_components in (None, "auto") else n_components
    first = seed if projection.random_state is None else seed_from(projection.random_state)
    seeds = [first, *(int(stream(first, "projection", number)) for number in range(1, count))]
    return [clone(projection).set_params(n_components=width, random_state=own)._fit_quietly(data) for own in seeds]


def step_of(compression: Compression) -> Step:
    return Precise(compression._step()) if isinstance(compression, RandomProjection) else compression._step()


def takes_any_width(compression: Compression) -> bool:
    """Whether the columns of its matrix stay the same when more are added."""
    return compression.kind_ in ("sparse", "gaussian", "achlioptas", "rademacher") and isinstance(
        compression, RandomProjection
    )


def projected(compression: Compression, data: Dataset) -> Dataset:
    """To be stored. Its schema tells it from rows that another map, or other columns, gave."""
    rows, source = compression.fit_transform(data)._rows, data._rows.schema
    columns = [str(name).casefold() for name in source.get("feature_names", ())], source.get("index_base")
    width = None if takes_any_width(compression) else compression.n_features_in_
    settings = [compression.kind_, compression.seed_, getattr(compression, "_design", {}) | {"n_features": width}]
    return Dataset(replace(rows, schema={"origin": digest((columns, source.get("origin"), settings))}))


def same_settings(a: list[Compression], b: list[Compression]) -> bool:
    """But for their seeds."""
    left, right = ([(type(m), m.n_features_in_, m.get_params() | {"random_state": 0}) for m in own] for own in (a, b))
    return left == right
