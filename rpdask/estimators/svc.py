"""The support vector machine, trained by sampling violators."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rpdask.algorithms.kernel_svm.fit import KernelSVM
from rpdask.algorithms.linear.fit import LinearSVM
from rpdask.algorithms.preparing.kernels import KERNELS_WITH_GAMMA
from rpdask.algorithms.preparing.units import warn_of_units
from rpdask.algorithms.rounds import Limits
from rpdask.algorithms.svm import Algorithm, class_weights, fit_svms
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count, check_positive
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.compression import CompressingClassifier, Maps
from rpdask.estimators.kernels import check_kernel, kernel_of
from rpdask.models.model import Fitted
from rpdask.native.random import seed_from

_SMALLEST_WORKING_SET = 8  # an eighth of it is kept for each class


class SamplingSVC(CompressingClassifier):
    """A support vector machine that never holds more than a working set of rows.

    It minimises ``|w|^2 / 2 + C * sum(hinge)`` with a free intercept, as scikit-learn's ``SVC`` does. Each round
    solves the working set, finds the violators in parallel, and samples the next working set from them, until
    the duality gap on all rows is below ``tol``. Many classes are learnt one against the rest with the linear
    kernel, and one against one with any other.

    Parameters
    ----------
    C : float
        The cost of violating the margin. Infinity asks for a hard margin, and raises if there is none.
    kernel : {"linear", "poly", "rbf", "laplacian", "precomputed"} or callable
        With scikit-learn's formulas. A callable takes two matrices and returns one value for each pair of rows.
    gamma : float, "scale" or "auto"
    degree : int
    coef0 : float
    n_components : int, "auto" or None
        Project the rows to this width first. "auto" is that of `RandomProjection`.
    projection : str, RandomProjection or RandomFeatures
        A kind of `RandomProjection`, or a map to apply. A map keeps its width unless ``n_components`` is a number.
    refine : int
        After a projection: at most this many more rounds on the uncompressed rows, whose gap is then reported.
    tol : float
        The relative duality gap at which to stop. The objective is then within ``tol`` of its minimum.
    max_rounds : int
    max_time : float, optional
        Seconds within which to end, with the best model so far. One round is always run.
    working_set_size : int, optional
        Rows in the working set. By default it is chosen from the data, within 256 MB.
    class_weight : dict or "balanced", optional
        A factor on C for the rows of each class.
    probability : bool
        Also calibrate ``predict_proba`` to the true class rates, on held-out rows. It takes one to five more fits.
    warm_start : bool
        Start from the last fit, if that had the same classes. The result is the same, within ``tol``.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    classes_, intercept_ : array
    coef_ : array
        With the linear kernel: the weights in the input space.
    support_, support_vectors_, dual_coef_, n_support_ : array
        With any other kernel: as in scikit-learn. After a projection the vectors are projected ones.
    duality_gap_ : float
        The largest over the two-class problems.
    converged_ : bool
    history_ : list of dict
        For each round: ``round``, ``duality_gap``, ``n_violators``, ``working_set`` and ``seconds``.
    projection_ : RandomProjection, RandomFeatures or None

    Examples
    --------
    >>> svm = SamplingSVC(C=float("inf")).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> svm.coef_.round(6), svm.intercept_.round(6)
    (array([[2.]]), array([-3.]))
    """

    support_ = FittedField("model.head.scores.support")
    support_vectors_ = FittedField("model.head.scores.vectors")
    n_support_ = FittedField("model.head.scores.n_support")
    dual_coef_ = FittedField("model.head.scores.dual_coef")
    duality_gap_ = FittedField("facts.duality_gap")
    converged_ = FittedField("facts.converged")
    history_ = FittedField("facts.history")
    _cheap_to_vary = "C"

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: Any = "linear",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_components: int | str | None = None,
        projection: Any = "sparse",
        refine: int = 0,
        tol: float = 1e-4,
        max_rounds: int = 1000,
        max_time: float | None = None,
        working_set_size: int | None = None,
        class_weight: Any = None,
        probability: bool = False,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.projection = projection
        self.refine = refine
        self.tol = tol
        self.max_rounds = max_rounds
        self.max_time = max_time
        self.working_set_size = working_set_size
        self.class_weight = class_weight
        self.probability = probability
        self.warm_start = warm_start
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_kernel(self)
        check_positive("C", self.C, below=None)
        check_positive("tol", self.tol, below=1)
        check_count("max_rounds", self.max_rounds)
        if self.max_time is not None:
            check_positive("max_time", self.max_time, below=None)
        if self.working_set_size is not None:
            check_count("working_set_size", self.working_set_size, least=_SMALLEST_WORKING_SET)
        if self.kernel == "precomputed" and (self.n_components is not None or not isinstance(self.projection, str)):
            raise InputError("A precomputed kernel cannot be projected. Leave out n_components.")
        if self.kernel == "precomputed" and self.probability:
            raise InputError("Probabilities need fits without some rows, which a precomputed kernel does not allow.")
        if self.refine and self.kernel != "linear":
            raise InputError("refine is for the linear kernel. Leave it out.")

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        seed = seed_from(self.random_state)
        costs = np.outer([own.C for own in variants], class_weights(self.class_weight, data.labelled))
        limits = Limits(self.tol, self.max_rounds, sum(own.max_time or np.inf for own in variants))
        maps = self._fit_maps(data, self.n_components, seed)
        if maps.steps or self.kernel in KERNELS_WITH_GAMMA:
            warn_of_units(data, "the projection" if maps.steps else "the kernel")
        maps, last = self._warm_start(data, maps, last)
        algorithm = self._algorithm(data, maps, seed)
        results = fit_svms(algorithm, data, costs, limits, last, seed if self.probability else None)
        for variant, fitted in zip(variants, results, strict=True):
            _warn_unless_converged(variant, fitted.facts)
        return list(map(maps.noted_in, results))

    def _algorithm(self, data: Rows, maps: Maps, seed: int) -> Algorithm:
        if self.kernel == "linear":
            return LinearSVM(maps.steps, self._refining(data, maps), self.working_set_size, seed)
        return KernelSVM(maps.steps, kernel_of(self), isinstance(self.projection, str), self.working_set_size, seed)

    def _warm_start(self, data: Rows, maps: Maps, last: Fitted | None) -> tuple[Maps, Fitted | None]:
        """The maps to use, and as much of the last fit as can start this one."""
        if not last or not np.array_equal(last.model.required_head.classes, data.labelled.classes):
            return maps, None
        old = Maps.of(last)
        if maps.are_like(old) and last.model.n_features == data.n_features:
            if self.random_state is None:  # a new random matrix would make the last solution worthless
                return old, last
            if maps.settings == old.settings:
                return maps, last
        return maps, replace(last, updating=None)

    def _gives_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return True


def _warn_unless_converged(svm: SamplingSVC, facts: dict[str, Any]) -> None:
    if not facts["converged"]:
        warnings.warn(
            f"The SVM with C={svm.C:g} stopped after {len(facts['history'])} rounds at a duality gap of "
            f"{facts['duality_gap']:.1e}, above tol={svm.tol:g}. Scale the features, lower C, or allow more time or "
            "rounds.",
            ConvergenceWarning,
            stacklevel=5,
        )
