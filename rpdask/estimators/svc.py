"""The support vector machine, trained by sampling violators."""

from typing import Any

from rpdask.algorithms.kernel_svm.fit import KernelSVM
from rpdask.algorithms.linear.fit import LinearModel, hinge, logistic
from rpdask.algorithms.preparing.kernels import KERNELS_WITH_GAMMA
from rpdask.algorithms.rounds import Limits
from rpdask.algorithms.training import SVMTraining
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count, check_positive
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.compression import Maps
from rpdask.estimators.iterative import IterativeClassifier
from rpdask.estimators.kernels import check_kernel, kernel_of
from rpdask.models.model import Fitted
from rpdask.native.jit import Array

_SMALLEST_WORKING_SET = 8  # an eighth of it is kept for each class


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
        With any other kernel: as in scikit-learn. After a projection the vectors are projected ones.
    duality_gap_ : float
        The largest over the two-class problems.
    converged_ : bool
    history_ : list of dict
        For each round: ``round``, ``duality_gap``, ``n_violators``, ``working_set`` and ``seconds``.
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
        if self.working_set_size is not None:
            check_count("working_set_size", self.working_set_size, least=_SMALLEST_WORKING_SET)
        if self.kernel == "precomputed" and (self.n_components is not None or not isinstance(self.projection, str)):
            raise InputError("A precomputed kernel cannot be projected. Leave out n_components.")
        if self.kernel == "precomputed" and self.probability:
            raise InputError("Probabilities need fits without some rows, which a precomputed kernel does not allow.")
        if self.refine and self.kernel != "linear":
            raise InputError("refine is for the linear kernel. Leave it out.")

    def _what_mixes_columns(self, maps: Maps) -> str | None:
        return super()._what_mixes_columns(maps) or ("the kernel" if self.kernel in KERNELS_WITH_GAMMA else None)

    def _minimise(
        self, data: Rows, maps: Maps, costs: Array, limits: Limits, last: Fitted | None, seed: int
    ) -> list[Fitted]:
        training = self._training(data, maps, seed)
        if self.probability:
            return training.train_and_calibrate(data, costs, limits, last, seed)
        return training.train(data, costs, limits, last)

    def _training(self, data: Rows, maps: Maps, seed: int) -> SVMTraining:
        if self.kernel == "linear":
            n_refining = self._refining(data, maps)
            linear = LinearModel(hinge, maps.steps, n_refining, self.working_set_size, seed)
            guide = LinearModel(logistic, maps.steps, n_refining, None, seed)
            return SVMTraining(linear, guide, projected=bool(maps.steps) and not n_refining)
        kernel = KernelSVM(maps.steps, kernel_of(self), isinstance(self.projection, str), self.working_set_size, seed)
        return SVMTraining(kernel, kernel, projected=bool(maps.steps))

    def _gives_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return True
