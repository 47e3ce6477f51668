"""Random projections as an estimator."""

from typing import Any, cast

from rpdask.bounds.distances import jl_dimension
from rpdask.engine.rows import Rows
from rpdask.errors import check_choice, check_count, check_positive
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.base import check_unused, fitted_of
from rpdask.estimators.transformer import MapOfAKind
from rpdask.maps.projections import PROJECTIONS, Projection
from rpdask.maps.step import Step
from rpdask.native.jit import Matrix
from rpdask.native.random import seed_from

MAX_COMPONENTS = 2**20  # a block of 8 such rows
MAX_ENTRIES = 2**27  # of components_: 1 GB


def check_width(n_components: Any) -> None:
    check_count("n_components", n_components, most=MAX_COMPONENTS)


def compressed_width(n_components: Any) -> int | str | None:
    """Of an estimator that also takes "auto" and None."""
    if n_components in (None, "auto"):
        return n_components
    check_width(n_components)
    return int(n_components)


class RandomProjection(MapOfAKind):
    """Compress rows with a random matrix R that keeps their distances: ``x -> R x``, with ``E |R x|^2 = |x|^2``.

    R is a function of the seed, the kind, ``n_components`` and, for the last three kinds, X's width. It is
    never stored or sent anywhere.

    Parameters
    ----------
    n_components : int or "auto"
        The width of the result. "auto" is the Johnson-Lindenstrauss dimension for ``eps``, at most X's width.
    kind : {"sparse", "gaussian", "achlioptas", "rademacher", "orthogonal", "fjlt", "srht"}
        "sparse" is Kane and Nelson's matrix, with 8 entries a column. It is the fastest, and suits all data.
    eps : float
        For "auto": the share by which any squared distance may change.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    components_ : array
        R, made each time that it is asked for, up to 2^27 entries. It is sparse for "sparse" and "achlioptas".
    kind_ : str
    n_components_, seed_ : int

    Examples
    --------
    >>> import numpy as np
    >>> RandomProjection(64, random_state=0).fit_transform(np.eye(1000)).shape
    (1000, 64)
    """

    seed_ = FittedField("model.steps.0.seed")

    def __init__(
        self, n_components: int | str = "auto", *, kind: str = "sparse", eps: float = 0.1, random_state: Any = None
    ) -> None:
        self.n_components = n_components
        self.kind = kind
        self.eps = eps
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("The projection", self.kind, PROJECTIONS)
        check_positive("eps", self.eps, below=1)
        if self.n_components != "auto":
            check_width(self.n_components)
            check_unused(self, ["eps"], "unless n_components is 'auto'")

    def _mixer(self, lazy: bool) -> str | None:
        return None if lazy else "the projection"  # fitting computes no lazy row

    def _fit_step(self, data: Rows) -> Projection:
        if self.n_components == "auto":
            width = min(data.n_features, jl_dimension(data.n_rows, self.eps), MAX_COMPONENTS)
        else:
            width = int(self.n_components)
        return PROJECTIONS[self.kind](seed_from(self.random_state), width, data.n_features)

    def _kind_of(self, step: Step) -> str:
        return self.kind

    @property
    def components_(self) -> Matrix:
        step = cast(Projection, fitted_of(self).model.as_step())
        if step.n_entries > MAX_ENTRIES:
            raise AttributeError(
                f"components_ would have {step.n_entries:,} entries, which is more than {MAX_ENTRIES:,}. "
                "transform works without it."
            )
        return step.matrix()
