"""`RandomBins`, which lets a linear model learn what trees do."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf
from typing import Any

from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count, check_positive
from rpdask.estimators.base import FittedField, fitted_of
from rpdask.estimators.transformers import Transformer
from rpdask.models.effects import crossed_columns
from rpdask.native.random import seed_from
from rpdask.solvers.bins.fit import Binning
from rpdask.transforms.step import Step

MAX_CROSSES = 4096  # each is an entry of every row
MAX_CROSSED_COLUMNS = 8


class RandomBins(Transformer):
    """Give a table's columns bins and crosses, so that a linear classifier is about as accurate as boosted trees.

    A number gets bins at several widths and one for its gaps, and also stays as ``Scaler("auto")`` leaves it. Whole
    numbers that repeat also count as categories. A date adds its month, day, weekday and hour. Words and lists are
    only scaled. A *cross* is a grid over several columns, with an indicator for each cell. Crosses are drawn at
    random, and kept where a sample's labels show that they add something. A cell that only one row has is dropped.

    The result is sparse and wide. For a `Dataset` it is lazy, and made a block at a time. It needs the table's columns,
    so make it the first step.

    Parameters
    ----------
    n_crosses : int or "auto"
        "auto" keeps up to 192 that beat chance. Without labels the crosses are not tested, and "auto" is 32.
    crosses : list of tuples
        Columns to cross in any case, by name or position.
    max_time : float, optional
        Seconds after which the search for crosses ends.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    n_components_ : int
    crosses_ : list of tuples
        The columns of each cross.

    Examples
    --------
    >>> import numpy as np
    >>> from rpdask import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> X = np.random.default_rng(0).normal(size=(3000, 4))
    >>> y = X[:, 0] * X[:, 1] > 0
    >>> model = make_pipeline(RandomBins(random_state=0), LogisticRegression()).fit(X[:2000], y[:2000])
    >>> model.score(X[2000:], y[2000:]) > 0.95, model[0].crosses_[0]
    (True, ('0', '1'))
    """

    n_components_ = FittedField("model.steps.0.width")
    _learns_from_labels = True

    def __init__(
        self,
        n_crosses: int | str = "auto",
        *,
        crosses: Sequence[Sequence[str | int]] = (),
        max_time: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_crosses = n_crosses
        self.crosses = crosses
        self.max_time = max_time
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.n_crosses != "auto":
            check_count("n_crosses, if not 'auto',", self.n_crosses, least=0, most=MAX_CROSSES)
        if self.max_time is not None:
            check_positive("max_time", self.max_time, below=None)
        is_a_list = isinstance(self.crosses, list | tuple) and len(self.crosses) <= MAX_CROSSES
        for names in self.crosses if is_a_list else [None]:
            if not (isinstance(names, list | tuple) and 2 <= len(names) <= MAX_CROSSED_COLUMNS):
                wanted = f"2 to {MAX_CROSSED_COLUMNS} columns, as in [('age', 'city')]"
                raise InputError(f"Each of the crosses names {wanted}; got {self.crosses!r:.200}.")

    def _rows_with_labels(self, X: Any, y: Any, weights: Any) -> Rows:
        with suppress(InputError):  # a regressor's y is of no use here
            return self._training_rows(X, y, weights)
        return self._training_rows(X, None, weights)

    def _serves_a_classifier(self, y: Any) -> bool:
        return True

    def _fit_step(self, data: Rows) -> Step:
        n_crosses = None if self.n_crosses == "auto" else int(self.n_crosses)
        return Binning(n_crosses, self.crosses, seed_from(self.random_state), self.max_time or inf).fit(data)

    def _kind_of(self, step: Step) -> str:
        return "bins"

    @property
    def crosses_(self) -> list[tuple[str, ...]]:
        return crossed_columns(fitted_of(self).model)
