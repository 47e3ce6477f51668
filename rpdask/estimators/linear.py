"""The SVM and logistic regression, which minimise a penalised loss until a duality gap certifies the result."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rpdask.datasets.folds import rows_of_each_model
from rpdask.datasets.subsets import rows_with_targets
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count, check_positive
from rpdask.estimators.base import FittedField
from rpdask.estimators.classifier import CompressingClassifier, Maps
from rpdask.estimators.transformers import check_kernel, kernel_of
from rpdask.estimators.unsupervised import PRINCIPAL
from rpdask.models.head import Probabilities
from rpdask.models.model import Fitted
from rpdask.native.jit import Array
from rpdask.native.random import seed_from
from rpdask.solvers.kernel_svm.fit import KernelSVM
from rpdask.solvers.linear.fit import LinearModel
from rpdask.solvers.linear.losses import Hinge, Logistic, logistic_loss
from rpdask.solvers.linear.penalties import ElasticNet, Ridge
from rpdask.solvers.preprocessing import KERNELS_WITH_GAMMA, warn_of_units
from rpdask.solvers.rounds import Limits
from rpdask.solvers.training import SVMTraining, class_weights, train
from rpdask.transforms.projections.base import Principal
from rpdask.validation.calibration import train_and_calibrate

_SMALLEST_WORKING_SET = 8  # an eighth of it is kept for each class


class IterativeClassifier(CompressingClassifier):
    """A subclass runs its algorithm in ``_minimise``."""

    C: float
    tol: float
    max_rounds: int
    max_time: float | None
    class_weight: Any
    random_state: Any

    duality_gap_ = FittedField("facts.duality_gap")
    converged_ = FittedField("facts.converged")
    history_ = FittedField("facts.history")
    _cheap_to_vary = "C"
    _name: ClassVar[str]
    _has_hard_margin = False
    """Whether C may be infinite."""

    def _minimise(
        self, data: Rows, maps: Maps, costs: Array, limits: Limits, last: Fitted | None, seed: int
    ) -> list[Fitted]:
        """A fit for each row of ``costs``, which is C times the classes' weights."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        super()._check_settings()
        check_positive("C", self.C, below=None if self._has_hard_margin else np.inf)
        check_positive("tol", self.tol, below=1)
        check_count("max_rounds", self.max_rounds)
        if self.max_time is not None:
            check_positive("max_time", self.max_time, below=None)

    @property
    def n_iter_(self) -> Array:
        """The number of rounds, in an array as scikit-learn has it."""
        return np.array([len(self.history_)])

    @property
    def _is_linear(self) -> bool:
        return getattr(self, "kernel", "linear") == "linear"

    @property
    def _shares_passes_with_folds(self) -> bool:
        learns_its_map = not isinstance(self.projection, str) or self.projection == PRINCIPAL
        return self._is_linear and not (learns_its_map or getattr(self, "probability", False))

    def _labelled(self, data: Rows) -> Rows:
        if not (data.tagged and self._is_linear):
            return super()._labelled(data)
        data = rows_with_targets(data)
        tags = data.labelled
        if len(tags.classes) < 2:
            raise InputError(f"Training needs two tags or more, but there are only {tags.classes.tolist()}.")
        if tags.counts.sum() == data.n_rows:
            warnings.warn("The rows have one tag each. In a cell, put commas between tags.", stacklevel=4)
        return data

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._is_linear
        return tags

    def _what_mixes_columns(self, maps: Maps) -> str | None:
        return "the projection" if maps.steps else None

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        seed = seed_from(self.random_state)
        of_models = zip(variants, rows_of_each_model(data, len(variants)), strict=True)
        costs = np.array([variant.C * class_weights(self.class_weight, rows.labelled) for variant, rows in of_models])
        limits = Limits(self.tol, self.max_rounds, sum(variant.max_time or np.inf for variant in variants))
        maps = self._fit_maps(data, self.n_components, seed)
        if mixer := self._what_mixes_columns(maps):
            warn_of_units(rows_of_each_model(data, 1)[0], mixer)
        maps, last = self._warm_start(data, maps, last)
        results = self._minimise(data, maps, costs, limits, last, seed)
        for variant, fitted in zip(variants, results, strict=True):
            if not fitted.facts["converged"]:
                self._warn_of_gap(variant.C, fitted.facts)
        return list(map(maps.noted_in, results))

    def _warm_start(self, data: Rows, maps: Maps, last: Fitted | None) -> tuple[Maps, Fitted | None]:
        """The maps to use, and as much of the last fit as can start this one."""
        head = last and last.model.required_head
        if not (last and head and head.tagged == data.tagged and np.array_equal(head.classes, data.labelled.classes)):
            return maps, None
        old = Maps.of(last)
        if maps.are_like(old) and last.model.n_features == data.n_features:
            learnt = (
                any(isinstance(step, Principal) for step in maps.steps) or "scale" in (maps.settings or {}).values()
            )
            if self.random_state is None and not learnt:  # a new random matrix would make the last solution worthless
                return old, last
            if maps.settings == old.settings:
                return maps, last
        return maps, replace(last, updating=None)

    def _warn_of_gap(self, C: float, facts: dict[str, Any]) -> None:
        warnings.warn(
            f"{self._name} with C={C:g} stopped after {len(facts['history'])} rounds at a duality gap of "
            f"{facts['duality_gap']:.1e}, above tol={self.tol:g}. Scale the features, lower C, or allow more time or "
            "rounds.",
            ConvergenceWarning,
            stacklevel=5,
        )


class SamplingSVC(IterativeClassifier):
    """A support vector machine that works only on the rows near its margin.

    It minimises ``|w|^2 / 2 + C * sum(hinge)`` with a free intercept, as scikit-learn's ``SVC`` does, until the
    duality gap on all rows is below ``tol``. With the linear kernel, workers descend on the violators where those
    lie, and solve a working set once they are few. With any other, each round solves a working set that is sampled
    from the violators. Many classes are learnt one against the rest with the linear kernel, and else one against one.
    With the linear kernel y may also be an indicator matrix, or have a list of tags for each row.

    Parameters
    ----------
    C : float
        The cost of violating the margin. Infinity asks for a hard margin, and raises if there is none.
    kernel : {"linear", "poly", "rbf", "laplacian", "precomputed"} or callable
        With scikit-learn's formulas. A callable takes two matrices and returns one value for each pair of rows.
    gamma : float, "scale" or "auto"
    degree : int
    coef0 : float
    n_cells : int, "auto" or None
        With a kernel: split the rows into so many cells by k-means, and solve an SVM in each. "auto" gives each about
        4,000 rows. The time then grows only in proportion to the rows.
    n_components : int, "auto" or None
        Project the rows to this width first. "auto" is that of `RandomProjection`.
    projection : str, RandomProjection, RandomFeatures or PCA
        A kind of `RandomProjection`, "pca", or a map. A map keeps its width unless ``n_components`` is a number.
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
        With any other kernel: as in scikit-learn. After a projection the vectors are projected ones. Cells'
        lie end to end, and ``n_support_`` has a line for each.
    duality_gap_ : float
        The largest over the two-class problems. With cells, each has its own.
    converged_ : bool
    n_iter_ : array
        Its one entry is the number of rounds.
    history_ : list of dict
        For each round: ``round``, the ``solver`` that ran, ``duality_gap``, ``n_violators``, ``working_set`` and
        ``seconds``.
    projection_ : RandomProjection, RandomFeatures, PCA or None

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
    _name = "The SVM"
    _has_hard_margin = True

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: Any = "linear",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_cells: int | str | None = None,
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
        self.n_cells = n_cells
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
        if self.working_set_size is not None:
            check_count("working_set_size", self.working_set_size, least=_SMALLEST_WORKING_SET)
        if self.kernel == "precomputed" and (self.n_components is not None or not isinstance(self.projection, str)):
            raise InputError("A precomputed kernel cannot be projected. Leave out n_components.")
        if self.kernel == "precomputed" and self.probability:
            raise InputError("Probabilities need fits without some rows, which a precomputed kernel does not allow.")
        if self.n_cells is not None:
            self._check_cells()
        if self.refine and self.kernel != "linear":
            raise InputError("refine is for the linear kernel. Leave it out.")

    def _check_cells(self) -> None:
        if self.n_cells != "auto":
            check_count("`n_cells`, if not 'auto',", self.n_cells)
        if self.kernel in ("linear", "precomputed"):
            raise InputError(f"`n_cells` has no use with the {self.kernel} kernel. Give `kernel='rbf'` too.")
        if np.isinf(self.C):
            raise InputError("`n_cells` needs a finite `C`.")

    def _what_mixes_columns(self, maps: Maps) -> str | None:
        return super()._what_mixes_columns(maps) or ("the kernel" if self.kernel in KERNELS_WITH_GAMMA else None)

    def _minimise(
        self, data: Rows, maps: Maps, costs: Array, limits: Limits, last: Fitted | None, seed: int
    ) -> list[Fitted]:
        training = self._training(data, maps, seed)
        if self.probability:
            return train_and_calibrate(training, data, costs, limits, last, seed)
        return training.train(data, costs, limits, last)

    def _training(self, data: Rows, maps: Maps, seed: int) -> SVMTraining:
        if self.kernel == "linear":
            n_refining = self._refining(data, maps)
            linear = LinearModel(Hinge, maps.steps, n_refining, self.working_set_size, seed)
            guide = LinearModel(Logistic, maps.steps, n_refining, None, seed)
            return SVMTraining(linear, guide, projected=bool(maps.steps) and not n_refining)
        gamma_from_input = isinstance(self.projection, str)
        kernel = KernelSVM(maps.steps, kernel_of(self), gamma_from_input, self.working_set_size, seed, self.n_cells)
        return SVMTraining(kernel, kernel, projected=bool(maps.steps))

    def _gives_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return True


class LogisticRegression(IterativeClassifier):
    """Logistic regression that is trained where the rows are, and gives probabilities from one fit.

    It minimises ``|W|^2 / 2 + C * sum(weight * loss)`` with free intercepts, as scikit-learn's class of this name
    does, with a softmax for more than two classes. It stops when the duality gap on all rows is below ``tol``.
    If y is an indicator matrix, or has a list for each row, each tag is learnt against the rest.

    Parameters
    ----------
    C : float
        The weight of the loss beside the penalty. It must be finite.
    l1_ratio : float
        From 0 to 1. The penalty is ``l1_ratio * |W|_1 + (1 - l1_ratio) * |W|^2 / 2``, which sets weights to zero.
    n_components : int, "auto" or None
        Project the rows to this width first. "auto" is that of `RandomProjection`.
    projection : str, RandomProjection, RandomFeatures or PCA
        A kind of `RandomProjection`, "pca", or a map. A map keeps its width unless ``n_components`` is a number.
    refine : int
        After a projection: at most this many more rounds on the uncompressed rows, whose gap is then reported.
    tol : float
        The relative duality gap at which to stop. The objective is then within ``tol`` of its minimum.
    max_rounds : int
    max_time : float, optional
        Seconds within which to end, with the best model so far. One round is always run.
    class_weight : dict or "balanced", optional
        A factor on C for the rows of each class. The probabilities are then those of the weighted classes.
    warm_start : bool
        Start from the last fit, if that had the same classes. The result is the same, within ``tol``.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    classes_, intercept_ : array
    coef_ : array
        The weights in the input space.
    duality_gap_ : float
    converged_ : bool
    n_iter_ : array
        Its one entry is the number of rounds.
    history_ : list of dict
        For each round: ``round``, the ``solver`` that ran, ``duality_gap``, ``n_violators``, ``working_set`` and
        ``seconds``.
    projection_ : RandomProjection, RandomFeatures, PCA or None

    Examples
    --------
    >>> model = LogisticRegression().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict_proba([[1.5], [3]]).round(3)
    array([[0.5  , 0.5  ],
           [0.192, 0.808]])
    """

    _name = "Logistic regression"

    def __init__(
        self,
        C: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        n_components: int | str | None = None,
        projection: Any = "sparse",
        refine: int = 0,
        tol: float = 1e-4,
        max_rounds: int = 1000,
        max_time: float | None = None,
        class_weight: Any = None,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.n_components = n_components
        self.projection = projection
        self.refine = refine
        self.tol = tol
        self.max_rounds = max_rounds
        self.max_time = max_time
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        if not (isinstance(self.l1_ratio, Real) and 0 <= float(self.l1_ratio) <= 1):
            raise InputError(f"`l1_ratio` must be a number from 0 to 1; got {self.l1_ratio!r}.")

    def _minimise(
        self, data: Rows, maps: Maps, costs: Array, limits: Limits, last: Fitted | None, seed: int
    ) -> list[Fitted]:
        penalty = ElasticNet(float(self.l1_ratio)) if self.l1_ratio else Ridge()
        n_refining = self._refining(data, maps)
        algorithm = LinearModel(logistic_loss(costs.shape[1]), maps.steps, n_refining, None, seed, penalty)
        probabilities = Probabilities.of_log_odds(len(data.labelled.classes), data.tagged)
        return [
            replace(fitted, model=fitted.model.with_head(probabilities=probabilities))
            for fitted in train(algorithm, data, costs, limits, last)
        ]
