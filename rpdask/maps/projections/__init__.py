"""The random projections, by the names that users give them."""

from rpdask.maps.projections.achlioptas import Achlioptas, Rademacher
from rpdask.maps.projections.base import Projection
from rpdask.maps.projections.fjlt import FJLT
from rpdask.maps.projections.gaussian import Gaussian
from rpdask.maps.projections.kane_nelson import KaneNelson
from rpdask.maps.projections.orthogonal import Orthogonal
from rpdask.maps.projections.srht import SRHT

PROJECTIONS: dict[str, type[Projection]] = {
    "sparse": KaneNelson,
    "gaussian": Gaussian,
    "achlioptas": Achlioptas,
    "rademacher": Rademacher,
    "orthogonal": Orthogonal,
    "fjlt": FJLT,
    "srht": SRHT,
}
