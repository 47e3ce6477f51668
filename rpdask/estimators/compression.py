"""A classifier's ``projection``: the name of a kind, or a `RandomProjection` or `RandomFeatures`."""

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
    return [clone(projection).set_params(n_components=width, random_state=own).fit(Dataset(data)) for own in seeds]


def step_of(compression: Compression) -> Step:
    return Precise(compression._step()) if isinstance(compression, RandomProjection) else compression._step()
