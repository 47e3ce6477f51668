"""A classifier's ``projection``: the name of a kind, or a `RandomProjection` or `RandomFeatures`."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from rpdask.engine.dataset import Dataset
from rpdask.engine.rows import Rows
from rpdask.engine.seeds import seed_from
from rpdask.estimators.features import RandomFeatures
from rpdask.estimators.projection import RandomProjection
from rpdask.maps.projections.base import Precise
from rpdask.maps.step import Step
from rpdask.native.random import stream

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
    rows = Dataset(replace(data, schema={}))
    return [clone(projection).set_params(n_components=width, random_state=own).fit(rows) for own in seeds]


def step_of(compression: Compression) -> Step:
    return Precise(compression._step()) if isinstance(compression, RandomProjection) else compression._step()


def takes_any_width(compression: Compression) -> bool:
    """Whether the columns of its matrix stay the same when more are added."""
    return compression.kind_ in ("sparse", "gaussian", "achlioptas", "rademacher") and isinstance(
        compression, RandomProjection
    )


def same_settings(a: list[Compression], b: list[Compression]) -> bool:
    """But for their seeds."""
    left, right = ([(type(m), m.n_features_in_, m.get_params() | {"random_state": 0}) for m in own] for own in (a, b))
    return left == right
