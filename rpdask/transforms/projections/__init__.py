"""The random projections, by the names that users give them."""

from rpdask.transforms.projections.base import Projection
from rpdask.transforms.projections.dense import FJLT, SRHT, Achlioptas, Gaussian, Orthogonal, Rademacher
from rpdask.transforms.projections.sparse import KaneNelson

PROJECTIONS: dict[str, type[Projection]] = {
    "sparse": KaneNelson,
    "gaussian": Gaussian,
    "achlioptas": Achlioptas,
    "rademacher": Rademacher,
    "orthogonal": Orthogonal,
    "fjlt": FJLT,
    "srht": SRHT,
}
