"""Logistic regression."""

from dataclasses import replace
from typing import Any

from rpdask.algorithms.linear.fit import LinearModel, logistic
from rpdask.algorithms.rounds import Limits
from rpdask.algorithms.training import train
from rpdask.engine.rows import Rows
from rpdask.errors import check_positive
from rpdask.estimators.compression import Maps
from rpdask.estimators.iterative import IterativeClassifier
from rpdask.models.heads import Probabilities
from rpdask.models.model import Fitted
from rpdask.native.jit import Array


class LogisticRegression(IterativeClassifier):
    """Logistic regression that is trained where the rows are, and gives probabilities from one fit.

    It minimises ``|W|^2 / 2 + C * sum(weight * loss)`` with free intercepts, as scikit-learn's class of this name
    does, with a softmax for more than two classes. It stops when the duality gap on all rows is below ``tol``.
    If y is an indicator matrix, or has a list for each row, each tag is learnt against the rest.

    Parameters
    ----------
    C : float
        The weight of the loss beside the penalty. It must be finite.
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
    history_ : list of dict
        For each round: ``round``, ``duality_gap``, ``n_violators``, ``working_set`` and ``seconds``.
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
        check_positive("C", self.C)

    def _minimise(
        self, data: Rows, maps: Maps, costs: Array, limits: Limits, last: Fitted | None, seed: int
    ) -> list[Fitted]:
        algorithm = LinearModel(logistic, maps.steps, self._refining(data, maps), None, seed)
        probabilities = Probabilities.of_log_odds(len(data.labelled.classes), data.tagged)
        return [
            replace(fitted, model=fitted.model.with_head(probabilities=probabilities))
            for fitted in train(algorithm, data, costs, limits, last)
        ]
