"""Random features as an estimator."""

from typing import Any

from rpdask.algorithms.preparing.features import fit_features, kinds_for
from rpdask.algorithms.preparing.kernels import resolve_gamma
from rpdask.engine.rows import Rows
from rpdask.errors import check_choice, check_count, check_positive
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.kernels import MAX_DEGREE, check_gamma, check_kernel_parameters
from rpdask.estimators.projection import check_width
from rpdask.estimators.transformer import MapOfAKind
from rpdask.maps.features import FEATURES
from rpdask.maps.features.design import Design
from rpdask.maps.step import Step
from rpdask.native.random import seed_from


class RandomFeatures(MapOfAKind):
    """Map rows so that their inner products approximate a kernel, with an error of about ``1 / sqrt(n_components)``.

    A linear classifier on these features is then nearly a kernel classifier.

    Parameters
    ----------
    n_components : int
    kernel : {"rbf", "laplacian", "matern", "poly"}
        ``exp(-gamma |x - y|^2)``, ``exp(-gamma |x - y|_1)``, the Matérn kernel of length scale
        ``1 / sqrt(2 gamma)``, or ``(gamma x'y + coef0)^degree``.
    gamma : float, "scale" or "auto"
        "scale" is ``1 / (d X.var())`` and "auto" is ``1 / d``.
    kind : {"auto", "fourier", "fastfood", "sparse", "tensorsketch", "exact"}
        The last two are for "poly", and "exact" may give fewer than ``n_components`` features.
    degree : int
    coef0 : float
    nu : float
        The Matérn kernel's smoothness.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    kind_ : str
    gamma_ : float
    n_components_, seed_ : int
    nonzeros_ : int
        The entries in each column of the sparse kind's matrix.

    Examples
    --------
    >>> Z = RandomFeatures(20_000, gamma=0.5, random_state=0).fit_transform([[0, 0], [1, 1]])
    >>> float((Z[0] @ Z[1]).round(1))  # exp(-1)
    0.4
    """

    gamma_ = FittedField("model.steps.0.design.gamma")
    nonzeros_ = FittedField("model.steps.0.design.nonzeros")
    seed_ = FittedField("model.steps.0.design.seed")

    def __init__(
        self,
        n_components: int = 1024,
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        kind: str = "auto",
        degree: int = 3,
        coef0: float = 0.0,
        nu: float = 1.5,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.kind = kind
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("The kernel", self.kernel, dict.fromkeys(k for _, kernels in FEATURES.values() for k in kernels))
        check_choice(f"The kind of features for the {self.kernel} kernel", self.kind, ["auto", *kinds_for(self.kernel)])
        check_width(self.n_components)
        check_gamma(self.gamma)
        check_count("degree", self.degree, most=MAX_DEGREE)
        check_positive("coef0, if not zero,", self.coef0 or 1)
        check_positive("nu", self.nu)
        check_kernel_parameters(self)

    def _mixer(self, lazy: bool) -> str | None:
        return "the kernel"

    def _fit_step(self, data: Rows) -> Step:
        design = Design(
            seed=seed_from(self.random_state),
            width=int(self.n_components),
            n_features=data.n_features,
            kernel=self.kernel,
            degree=int(self.degree),
            coef0=float(self.coef0),
            nu=float(self.nu),
            gamma=resolve_gamma(self.gamma, data),
            nonzeros=0,
        )
        return fit_features(self.kind, design, data)

    def _kind_of(self, step: Step) -> str:
        return next(name for name, (kind, _) in FEATURES.items() if type(step) is kind)
