"""The kernel Fisher discriminant."""

from collections.abc import Sequence
from typing import Any

from rpdask.algorithms.fisher.kernel import KernelDiscriminant
from rpdask.engine.rows import Rows
from rpdask.errors import check_choice, check_count
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.fisher import AUTO_COMPONENTS, FisherClassifier, shrinkage_of
from rpdask.estimators.kernels import check_kernel, kernel_of
from rpdask.models.model import Fitted
from rpdask.native.random import seed_from


class KernelFLD(FisherClassifier):
    """Fisher's discriminant in a kernel's feature space, or in a random k-dimensional subspace of it.

    Parameters
    ----------
    n_components : int, "auto" or None
        The subspace's dimension k, at most the number of rows. "auto" is 1,024. None gives the full kernel FLD,
        which holds an N x N matrix and takes at most 10,000 rows.
    kernel, gamma, degree, coef0
        As for `SamplingSVC`.
    compression : {"nystrom", "gram"}
        "nystrom" takes the top k directions of a few more than k random rows; its cost is linear in the rows.
        "gram" spans the subspace by k Gaussian combinations of all rows, which is Kabán and Durrant's random
        compression of the Gram matrix; its cost is quadratic, and it takes at most 100,000 rows.
        The rows that either keeps, with their weights, may take a quarter of the memory.
    shrinkage, priors
        As for `CompressiveFLD`.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    classes_, priors_, intercept_ : array
    landmarks_ : array
        The rows that the model keeps; with a precomputed kernel, their numbers.
    dual_coef_ : array
        The landmarks' weights, one row a class; a single row for two classes.
    shrinkage_ : float

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, y = make_circles(200, factor=0.5, random_state=0)
    >>> KernelFLD(20, random_state=0).fit(X, y).score(X, y)
    1.0
    """

    landmarks_ = FittedField("model.head.scores.landmarks")
    dual_coef_ = FittedField("model.head.scores.dual_coef")

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        kernel: Any = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        compression: str = "nystrom",
        shrinkage: float | str = "auto",
        priors: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.compression = compression
        self.shrinkage = shrinkage
        self.priors = priors
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_kernel(self)
        check_choice("compression", self.compression, ["nystrom", "gram"])
        if self.n_components not in (None, "auto"):
            check_count("n_components", self.n_components)

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        wanted = AUTO_COMPONENTS if self.n_components == "auto" else int(self.n_components or data.n_rows)
        algorithm = KernelDiscriminant(
            kernel_of(self),
            k=min(wanted, data.n_rows),
            from_all_rows=self.compression == "gram",
            priors=self.priors,
            seed=seed_from(self.random_state),
        )
        return algorithm.fit(data, list(map(shrinkage_of, variants)))
