"""A classifier's ``projection``: the name of a kind, or a `RandomProjection` or `RandomFeatures`."""

from typing import Any

from sklearn.base import clone

from rpdask.engine.dataset import Dataset
from rpdask.engine.rows import Rows
from rpdask.errors import check_choice
from rpdask.estimators.features import RandomFeatures
from rpdask.estimators.projection import RandomProjection
from rpdask.maps.projections import PROJECTIONS
from rpdask.maps.projections.base import Precise
from rpdask.maps.step import Step

Compression = RandomProjection | RandomFeatures


def fit_compression(projection: Any, n_components: Any, seed: int, data: Rows) -> Compression | None:
    """An estimator is always applied, at its own width unless ``n_components`` is a number."""
    if not isinstance(projection, Compression):
        check_choice("The projection", projection, PROJECTIONS)
        if n_components is None:
            return None
        projection = RandomProjection(n_components, kind=projection)
    fitted = clone(projection)
    if n_components not in (None, "auto"):
        fitted.n_components = n_components
    if fitted.random_state is None:
        fitted.random_state = seed
    return fitted.fit(Dataset(data))


def steps_of(compression: Compression | None) -> list[Step]:
    if isinstance(compression, RandomProjection):
        return [Precise(compression._step())]
    return [compression._step()] if compression else []
