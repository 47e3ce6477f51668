"""The support vector machine, trained by sampling violators."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rpdask.engine.keeping import kept
from rpdask.engine.rows import Labels, Rows
from rpdask.engine.seeds import seed_from
from rpdask.errors import InputError, check_choice, check_count, check_positive
from rpdask.estimators.compression import step_of
from rpdask.estimators.kernels import check_kernel, fit_kernel
from rpdask.estimators.linear import LinearClassifier
from rpdask.estimators.loops import decisions
from rpdask.estimators.loops.kernel_svm import fit_kernel_svm
from rpdask.estimators.loops.linear_svm import Start, fit_linear_svms
from rpdask.estimators.loops.rounds import Rounds
from rpdask.maps.kernels import Kernel
from rpdask.maps.step import Step
from rpdask.maps.votes import PairVotes
from rpdask.native.jit import Array

# Rounding a kernel value to float32 moves the gap in proportion to the cost.
_LARGEST_FLOAT32_COST_OVER_TOL = 3e5


class SamplingSVC(LinearClassifier):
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
        Project the rows to this width first.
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

    _kernel: dict[str, Any] | None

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
            check_count("working_set_size", self.working_set_size, least=8)
        if self.kernel == "precomputed" and (self.n_components is not None or not isinstance(self.projection, str)):
            raise InputError("A precomputed kernel cannot be projected. Leave out n_components.")
        if self.refine and self.kernel != "linear":
            raise InputError("refine is for the linear kernel. Leave it out.")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from X and its labels; a `Dataset` brings its own."""
        data, seed, size = self._training_rows(X, y), seed_from(self.random_state), self.working_set_size
        rounds = Rounds(self.tol, self.max_rounds, self.max_time)
        solve = self._fit_linear if self.kernel == "linear" else self._fit_kernel
        gap = solve(data, self.C * _class_weights(self.class_weight, data.labelled), size, seed, rounds)
        self.duality_gap_, self.converged_, self.history_ = float(gap), bool(gap <= self.tol), rounds.history
        if not self.converged_:
            warnings.warn(
                f"The SVM stopped after {len(rounds.history)} rounds at a duality gap of {gap:.1e}, above tol="
                f"{self.tol:g}. Scale the features, lower C, or allow more time or rounds.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _fit_linear(self, data: Rows, costs: Array, size: int | None, seed: int, rounds: Rounds) -> float:
        maps = self._fit_maps(data, self.n_components, seed)
        refining = self._will_refine(data)
        with kept(data.map(*maps)) as rows:
            (model,) = fit_linear_svms(rows, costs[None], size, seed, rounds)
        if refining:
            rounds.max_rounds = self.refine
            with kept(data) as rows:
                (model,) = fit_linear_svms(
                    rows, costs[None], size, seed, rounds, [Start(self._lift(model.W), model.b, False)]
                )
        self._kernel = None
        self._set_model(data.labelled.classes, model.W, model.b, lifted=refining)
        return model.gap

    def _fit_kernel(self, data: Rows, costs: Array, size: int | None, seed: int, rounds: Rounds) -> float:
        projected = data.map(*self._fit_maps(data, self.n_components, seed))
        kernel = fit_kernel(
            self, data if isinstance(self.projection, str) else projected
        )  # a projection keeps distances
        self._kernel = kernel._asdict()
        if kernel.name in ("rbf", "laplacian") and costs.max() / self.tol <= _LARGEST_FLOAT32_COST_OVER_TOL:
            self._kernel["dtype"] = data.dtype.name
        with kept(projected) as rows:
            model = fit_kernel_svm(rows, Kernel(**self._kernel), costs, size, seed, rounds, None)
        sign = -1 if len(costs) == 2 else 1  # scikit-learn's convention: two classes score for the second
        self.support_, self.support_vectors_, self.n_support_ = model.support, model.vectors, model.n_support
        self.dual_coef_, self.intercept_ = sign * model.dual_coef, sign * model.intercepts
        self.classes_ = data.labelled.classes
        return model.gap

    @property
    def coef_(self) -> Array:
        """The weights in the input space, one row a class; a single row for two classes."""
        if self._kernel:
            raise AttributeError("coef_ is only available with the linear kernel.")
        return super().coef_

    def _scoring(self) -> list[Step]:
        if not self._kernel:
            return super()._scoring()
        kernel = Kernel(**self._kernel)
        landmarks = kernel.landmarks(self.support_vectors_, self.support_)
        return [
            *map(step_of, self._maps),
            PairVotes(kernel, landmarks, self.n_support_, self.dual_coef_, self.intercept_),
        ]

    @property
    def _decide(self) -> decisions.Rule:
        return decisions.most_votes if self._kernel and len(self.classes_) > 2 else decisions.best_codes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _class_weights(given: Any, labels: Labels) -> Array:
    classes = labels.classes.tolist()
    if given is None:
        return np.ones(len(classes))
    if not isinstance(given, Mapping):
        check_choice("class_weight, if not a dict,", given, ["balanced"])
        return labels.counts.sum() / (len(classes) * labels.counts)
    if (unknown := [label for label in given if label not in classes]) and not set(classes) <= set(given):
        raise InputError(f"class_weight names {unknown}, which are not among the classes {classes[:20]}.")
    return np.array([check_positive(f"The weight of class {label!r}", given.get(label, 1)) for label in classes])
