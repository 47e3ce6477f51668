"""The support vector machine, trained by sampling violators."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rpdask.algorithms.kernel_svm.loop import KernelSVM, fit_kernel_svm
from rpdask.algorithms.linear.loop import Start, fit_linear_svms
from rpdask.algorithms.rounds import Rounds
from rpdask.algorithms.scoring.folds import calibrate, folds_needed
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Labels, Rows
from rpdask.errors import InputError, check_choice, check_count, check_positive
from rpdask.estimators.compression import Compression, same_settings, step_of
from rpdask.estimators.kernels import KERNELS_WITH_GAMMA, check_kernel, fit_kernel
from rpdask.estimators.linear import LinearClassifier
from rpdask.maps.kernels import Kernel
from rpdask.maps.step import Step
from rpdask.maps.votes import PairVotes
from rpdask.models import heads as decisions
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import seed_from
from rpdask.runtime import progress

# Rounding a kernel value to float32 moves the gap in proportion to the cost.
_LARGEST_FLOAT32_COST_OVER_TOL = 3e5
_CALIBRATION_TOL = 1e-3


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

    _cheap_to_vary = "C"
    _kernel: dict[str, Any] | None
    _projected: list[Array] | None = None
    """The weights and intercepts for the projected rows."""
    _calibration: list[Any] | None = None
    support_: Array
    support_vectors_: Matrix
    n_support_: Array
    dual_coef_: Array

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
            check_count("working_set_size", self.working_set_size, least=8)
        if self.kernel == "precomputed" and (self.n_components is not None or not isinstance(self.projection, str)):
            raise InputError("A precomputed kernel cannot be projected. Leave out n_components.")
        if self.kernel == "precomputed" and self.probability:
            raise InputError("Probabilities need fits without some rows, which a precomputed kernel does not allow.")
        if self.refine and self.kernel != "linear":
            raise InputError("refine is for the linear kernel. Leave it out.")

    def _fit_together(self, models: Sequence[Any], X: Any, y: Any = None) -> None:
        last = copy(self) if self.warm_start and self.__sklearn_is_fitted__() else None
        data, seed = self._training_rows(models, X, y), seed_from(self.random_state)
        last = last if last and np.array_equal(last.classes_, data.labelled.classes) else None
        weights, time = _class_weights(self.class_weight, data.labelled), sum(own.max_time or np.inf for own in models)
        n_folds = folds_needed(data.labelled.counts) if self.probability else 0
        rounds = Rounds(self.tol, self.max_rounds, time / 2 if n_folds else time)
        self._fit_maps(data, self.n_components, seed)
        if self._maps or self.kernel in KERNELS_WITH_GAMMA:
            self._warn_of_units(data, "the projection" if self._maps else "the kernel")
        if last and self.random_state is None and same_settings(last._maps, self._maps):
            self._maps = last._maps  # a new random matrix would make the last solution worthless
        (self._fit_linear if self.kernel == "linear" else self._fit_kernel)(models, data, weights, seed, rounds, last)
        for model in models:
            model._maps, model._calibration = self._maps, None
            model.converged_ = bool(model.duality_gap_ <= self.tol)
            if n_folds:
                model._calibrate(data, weights, seed, time / 2 / n_folds / len(models))
            if not model.converged_:
                warnings.warn(
                    f"The SVM with C={model.C:g} stopped after {len(model.history_)} rounds at a duality gap of "
                    f"{model.duality_gap_:.1e}, above tol={self.tol:g}. Scale the features, lower C, or allow more "
                    "time or rounds.",
                    ConvergenceWarning,
                    stacklevel=3,
                )

    def _fit_linear(
        self, models: Sequence[Any], data: Rows, weights: Array, seed: int, rounds: Rounds, last: Any
    ) -> None:
        costs, size = np.outer([model.C for model in models], weights), self.working_set_size
        refining, steps = self._will_refine(data), list(map(step_of, self._maps))
        with kept(data.map(*steps)) as rows:
            start = last and last._linear_start(self._maps, rows.n_features)
            compressed = fit_linear_svms(rows, costs, size, seed, rounds, [start] * len(models) if start else [])
        solutions = compressed
        if refining:
            rounds.max_rounds, start = self.refine, last and last.refine and last._linear_start([], data.n_features)
            starts = [start or Start(self._lift(own.W), own.b, False) for own in compressed]
            with kept(data) as rows:
                solutions = fit_linear_svms(rows, costs, size, seed, rounds, starts)
        for model, first, solution in zip(models, compressed, solutions, strict=True):
            model._maps, model._kernel, model._projected = self._maps, None, [first.W, first.b] if steps else None
            model._set_model(data.labelled.classes, solution.W, solution.b, lifted=refining)
            model.duality_gap_, model.history_ = float(solution.gap), rounds.history

    def _linear_start(self, maps: list[Compression], width: int) -> Start | None:
        """This model, as the start for rows that went through ``maps``."""
        if maps:
            alike = same_settings(maps, self._maps) and maps[0].seed_ == self._maps[0].seed_
            return Start(self._projected[0], self._projected[1], True) if self._projected and alike else None
        if self._kernel or self._compressed:
            return None
        W = np.pad(self._weights[:width], ((0, max(0, width - len(self._weights))), (0, 0)))
        return Start(W, self.intercept_, True)

    def _fit_kernel(
        self, models: Sequence[Any], data: Rows, weights: Array, seed: int, rounds: Rounds, last: Any
    ) -> None:
        """Each model starts from the one with the next smaller C."""
        projected, sign = data.map(*map(step_of, self._maps)), -1 if len(weights) == 2 else 1
        kernel = fit_kernel(self, data if isinstance(self.projection, str) else projected)  # R keeps distances
        with kept(projected) as rows:
            for number, model in enumerate(sorted(models, key=lambda model: model.C)):
                costs, start, first_round = model.C * weights, None, len(rounds.history)
                rough = kernel.name in ("rbf", "laplacian") and costs.max() / self.tol <= _LARGEST_FLOAT32_COST_OVER_TOL
                own = kernel._replace(dtype=data.dtype.name) if rough else kernel
                if last and last._kernel:
                    signed = sign * last.dual_coef_, sign * last.intercept_
                    start = KernelSVM(last.support_, last.support_vectors_, last.n_support_, *signed, 1.0)
                found = fit_kernel_svm(
                    rows, own, costs, self.working_set_size, seed, rounds, start, len(models) - number
                )
                model.support_, model.support_vectors_, model.n_support_ = found.support, found.vectors, found.n_support
                # scikit-learn's convention: two classes score for the second.
                model.dual_coef_, model.intercept_ = sign * found.dual_coef, sign * found.intercepts
                model.duality_gap_, model.history_ = float(found.gap), rounds.history[first_round:]
                model._kernel, model.classes_, last = own._asdict(), data.labelled.classes, model

    def _calibrate(self, data: Rows, weights: Array, seed: int, seconds: float) -> None:
        def fit_fold(rows: Rows) -> list[Step]:
            progress.note("fitting without a fifth of the rows, to calibrate on those")
            model, rounds = copy(self), Rounds(max(self.tol, _CALIBRATION_TOL), self.max_rounds, seconds)
            # No warm start: this model has seen the held-out rows.
            (model._fit_kernel if self._kernel else model._fit_linear)([model], rows, weights, seed, rounds, None)
            return model._scoring()

        self._calibration = list(calibrate(data, fit_fold, seed))

    def _gives_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return True

    @property
    def _probabilities(self) -> Callable[[Array], Array] | None:
        return partial(decisions.calibrated, *self._calibration) if self._calibration else None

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
