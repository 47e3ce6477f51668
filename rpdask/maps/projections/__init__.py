"""The random projections, by the names that users give them."""

from rpdask.maps.projections.base import Projection
from rpdask.maps.projections.gaussian import Gaussian
from rpdask.maps.projections.kane_nelson import KaneNelson

PROJECTIONS: dict[str, type[Projection]] = {
    "sparse": KaneNelson,
    "gaussian": Gaussian,
}
