"""The transformers: scalers, random projections and random features."""

import os
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from numbers import Real
from typing import Any, Self, cast
from zlib import crc32

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if

from rpdask.bounds.distances import jl_dimension
from rpdask.datasets.dataset import Dataset
from rpdask.datasets.inputs import is_lazy
from rpdask.datasets.stores import open_dataset
from rpdask.datasets.subsets import counted_rows
from rpdask.datasets.training_columns import warn_of_giveaways
from rpdask.encoding.schema import NO_SCHEMA, Schema
from rpdask.engine.outputs import check_values
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice, check_count, check_positive
from rpdask.estimators.base import (
    Estimator,
    FittedField,
    adopt,
    check_settings,
    check_unused,
    fitted_of,
    given_settings,
    output,
)
from rpdask.models.model import Fitted, Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import seed_from
from rpdask.solvers.auto_scaling import fit_auto_scaler
from rpdask.solvers.nystrom import fit_nystrom
from rpdask.solvers.preprocessing import (
    KERNELS_WITH_GAMMA,
    SCALERS,
    KernelChoice,
    fit_features,
    fit_scaler,
    kinds_for,
    resolve_gamma,
    warn_of_units,
)
from rpdask.store.ownership import is_ours
from rpdask.store.paths import digest
from rpdask.transforms.features import FEATURES, FeatureDesign, FeatureMap, Nystrom
from rpdask.transforms.kernels import KERNELS
from rpdask.transforms.projections import PROJECTIONS
from rpdask.transforms.projections.base import Projection
from rpdask.transforms.step import Densify, Step

KERNELS_WITH = {
    "gamma": ("rbf", "laplacian", "matern", "poly"),
    "degree": ("poly",),
    "coef0": ("poly",),
    "nu": ("matern",),
}
AUTO = "auto"
MAX_DEGREE = 100  # each is a product of all kernel values, and few inputs survive so many

MAX_COMPONENTS = 2**20  # a block of 8 such rows
MAX_ENTRIES = 2**27  # of components_: 1 GB


def transformed(X: Any, data: Rows) -> Any:
    return Dataset(replace(data, schema=NO_SCHEMA)) if isinstance(X, Dataset) else output(X, data, "transform")


def _lazy_stays_lazy(wrapped: Any) -> Any:
    """scikit-learn's ``set_output`` would gather a lazy result into a frame."""

    @wraps(wrapped)
    def method(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        return (wrapped.__wrapped__ if is_lazy(X) else wrapped)(self, X, *args, **kwargs)

    return method


class LazyTransformerMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        for name in {"transform", "fit_transform"} & vars(cls).keys():
            setattr(cls, name, _lazy_stays_lazy(vars(cls)[name]))

    @property
    def _n_features_out(self) -> int:
        return fitted_of(self).model.as_step().width


class Transformer(LazyTransformerMixin, Estimator):
    """A subclass fits its map in ``_fit_step``."""

    _learns_from_labels = False

    def _fit_step(self, data: Rows) -> Step:
        raise NotImplementedError

    def _mixer(self, lazy: bool) -> str | None:
        """Return what to call this map in a warning about the columns' units, if it looks for them."""
        return None

    def _passes_over_rows(self) -> bool:
        """Return whether fitting reads all values, and so checks them."""
        return False

    def _kind_of(self, step: Step) -> str:
        raise NotImplementedError

    def _rows_with_labels(self, X: Any, y: Any, weights: Any) -> Rows:
        """Return the rows, with y if it is a classifier's. A regressor's is of no use here."""
        if y is not None and self._serves_a_classifier(y) and getattr(y, "ndim", 1) == 1:
            with suppress(InputError):
                return self._training_rows(X, y, weights)
        return self._training_rows(X, None, weights)

    def _serves_a_classifier(self, y: Any) -> bool:
        """Return whether rows without a label are to be left out, as the classifier that follows leaves them."""
        return not is_lazy(y)

    def _fit(self, X: Any, y: Any, weights: Any, checking_values: bool) -> Rows:
        given = self._rows_with_labels(X, y, weights)
        supervised = self._serves_a_classifier(y) and given.labels and given.labels.counts.any()
        data = self._begin_fit(given if supervised else replace(given, labels=None))
        warn_of_giveaways(data)
        counted = counted_rows(data)
        if not self._learns_from_labels:
            counted = replace(counted, labels=None)
        data = replace(data, labels=given.labels)
        if mixer := self._mixer(is_lazy(X)):
            warn_of_units(counted, mixer)
        if checking_values and not self._passes_over_rows():
            check_values(data)
        with_step(self, self._fit_step(counted), data.n_features, data.schema)
        return data

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fix the map for X. ``y`` only tells which rows lack a label. A weight of 3 counts as three rows."""
        self._fit(X, y, sample_weight, checking_values=not is_lazy(X))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        if y is None and isinstance(X, str | os.PathLike) and is_ours(X):  # its labels must reach the next step
            X = open_dataset(X)
        data = self._fit(X, y, sample_weight, checking_values=False)  # mapping checks them
        return transformed(X, self._mapped(data))

    def _mapped(self, data: Rows) -> Rows:
        return data.map(*self._fitted.model.steps)

    def transform(self, X: Any) -> Any:
        """Return the mapped rows: a lazy Dask array for a Dask array, a lazy `Dataset` for a `Dataset`."""
        return transformed(X, self._mapped(self._known_rows(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class MapOfAKind(Transformer):
    """One that shows its kind and its width."""

    kind_ = FittedField("facts.kind")
    n_components_ = FittedField("model.steps.0.width")

    def _has_inverse(self) -> bool:
        return True

    @available_if(lambda self: self._has_inverse())
    def inverse_transform(self, X: Any) -> Any:
        """Return the features that were mapped to X. Where the map has lost something, it is a least-squares guess."""
        step: Any = fitted_of(self).model.as_step()
        rows = self._as_rows(X.to_numpy() if hasattr(X, "to_numpy") else X, None)
        if rows.n_features != step.width:
            raise InputError(f"X has {rows.n_features} features, but transform gives {step.width}.")
        return transformed(X, rows.map(step.inverse()))


def with_step(transformer: Transformer, step: Step, n_features: int, schema: Schema) -> Any:
    """Return the transformer, fitted so that it applies this map."""
    return adopt(transformer, Fitted(Model(n_features, schema, (step,)), {"kind": transformer._kind_of(step)}))


def step_for(transformer: Transformer, data: Rows) -> Step:
    """The map that it would fit to these rows. It is left as it is, and gives no warning."""
    check_settings(transformer)
    return transformer._fit_step(data)


def origin_of(transformer: MapOfAKind) -> str:
    """Return a digest that tells this map's rows from those of another map, or of other columns. Stores keep it."""
    model = fitted_of(transformer).model
    source = model.schema
    step = model.as_step()
    plain_columns = (column.as_plain() for column in source.columns)
    described = [
        [*map(column.get, ("name", "width", "levels", "ngrams")), *filter(None, [column.get("char_ngrams")])]
        for column in plain_columns
    ]
    names = described if source.feature_names is None else source.feature_names
    columns = [str(name).casefold() for name in names], source.index_base
    width = None if isinstance(step, Projection) and step.takes_any_width else model.n_features
    design = step.design._asdict() if isinstance(step, FeatureMap) else {}
    if isinstance(step, Nystrom):
        design["basis"] = crc32(step.basis.tobytes())
    if getattr(transformer, "gamma", None) == "scale":  # stores have the digest of this type, which saving loses
        design["gamma"] = np.float64(design["gamma"])
    settings = [transformer.kind_, transformer.seed_, design | {"n_features": width}]
    return digest((columns, source.origin, settings))


def check_gamma(gamma: Any) -> None:
    if isinstance(gamma, str):
        check_choice("gamma, if not a number,", gamma, ["scale", "auto"])
    else:
        check_positive("gamma", gamma)


def check_kernel(estimator: Any) -> None:
    if estimator.kernel in KERNELS_WITH_GAMMA:
        check_gamma(estimator.gamma)
    if not callable(estimator.kernel):
        check_choice("The kernel, if not a function,", estimator.kernel, KERNELS)
    check_count("degree", estimator.degree, most=MAX_DEGREE)
    if not isinstance(estimator.coef0, Real) or not np.isfinite(float(estimator.coef0)):
        raise InputError(f"coef0 must be a number; got {estimator.coef0!r}.")
    check_kernel_parameters(estimator)


def check_kernel_parameters(estimator: Any) -> None:
    """Warn of another kernel's parameters. They are not refused, since a grid search over kernels sets them all."""
    kernel = estimator.kernel if isinstance(estimator.kernel, str) else "a function"
    unused = [name for name, kernels in KERNELS_WITH.items() if kernel not in kernels and hasattr(estimator, name)]
    for setting in given_settings(estimator, unused):
        warnings.warn(f"{setting} has no effect if the kernel is {kernel}.", stacklevel=2)


def kernel_of(estimator: Any) -> KernelChoice:
    return KernelChoice(estimator.kernel, estimator.gamma, estimator.degree, estimator.coef0)


def check_width(n_components: Any) -> None:
    check_count("n_components", n_components, most=MAX_COMPONENTS)


def compressed_width(n_components: Any) -> int | str | None:
    """Check a width that may also be "auto" or None."""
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
    kind : {"auto", "fourier", "fastfood", "sparse", "nystrom", "tensorsketch", "exact"}
        "nystrom" takes the kernel with some of the training rows, which the model then holds. The last two are for
        "poly". "nystrom" and "exact" may give fewer than ``n_components`` features.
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

    def _has_inverse(self) -> bool:
        return False

    def _fit_step(self, data: Rows) -> Step:
        design = FeatureDesign(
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
        return fit_nystrom(design, data) if self.kind == "nystrom" else fit_features(self.kind, design, data)

    def _kind_of(self, step: Step) -> str:
        return next(name for name, (kind, _) in FEATURES.items() if type(step) is kind)


class Scaler(MapOfAKind):
    """Rescale columns or rows, with statistics from at most one pass. Sparse rows stay sparse.

    Parameters
    ----------
    kind : str
        "auto": whatever suits the features, which a sample tells. Number columns are standardised robustly, and grow
        only as their logarithm beyond four deviations. Words and counts of words get "tfidf", single-cell counts get
        "lognorm", pixels share one factor, and indicators and rows that are scaled already stay as they are.
        "standard": each number column to unit variance; indicators and a table's word counts stay as they are.
        "maxabs": each column into -1 to 1. "l2": each row to unit length.
        "tfidf": ``1 + log(count)`` times the smoothed inverse document frequency, then unit length.
        "lognorm": each row to a total of 10,000, then ``log1p``. "log": for a table of counts, the signed ``log1p``
        of each number column, then unit variance; indicators stay as they are.
    center : bool or "auto"
        Whether "standard" also subtracts the means. "auto" does, but among more than 256 sparse number columns
        only for those that are mostly not zero. True makes sparse rows dense.

    Attributes
    ----------
    mean_ : array or None
        What is subtracted from each column.
    scale_ : array or None
        What each column is divided by.
    idf_ : array or None

    Examples
    --------
    >>> Scaler().fit_transform([[1, 10], [3, 10]])
    array([[-1.,  0.],
           [ 1.,  0.]])
    """

    mean_ = FittedField("model.steps.0.means", optional=True)
    scale_ = FittedField("model.steps.0.scales", optional=True)
    idf_ = FittedField("model.steps.0.idf", optional=True)

    def __init__(self, kind: str = "standard", *, center: bool | str = "auto") -> None:
        self.kind = kind
        self.center = center

    def set_params(self, **params: Any) -> Self:
        """``with_mean`` stands for ``center``: scikit-learn's checks set it on any class of this name."""
        return super().set_params(
            **{"center" if name == "with_mean" else name: value for name, value in params.items()}
        )

    def _check_settings(self) -> None:
        check_choice("The kind of scaling", self.kind, [AUTO, *SCALERS])
        if self.kind == AUTO:
            check_unused(self, ["center"], "on the kind 'auto'")
        if self.center not in (True, False, "auto") or (self.center is True and self.kind != "standard"):
            raise InputError(f"center must be 'auto' or False, or with 'standard' also True; got {self.center!r}.")

    def _fit_step(self, data: Rows) -> Step:
        if self.kind == AUTO:
            return fit_auto_scaler(data)
        return fit_scaler(self.kind, None if self.center == "auto" else bool(self.center), data)

    def _serves_a_classifier(self, y: Any) -> bool:
        return True

    def _mapped(self, data: Rows) -> Rows:
        mapped = super()._mapped(data)
        return mapped.map(Densify(mapped.n_features)) if self.center is True else mapped

    def _kind_of(self, step: Step) -> str:
        return self.kind

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the names of the features: those of the input, with one for each indicator or word of a table."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        schema = fitted_of(self).model.schema
        return np.array(schema.all_names(), object) if schema.columns else names

    def _has_inverse(self) -> bool:
        return self.kind in ("standard", "maxabs", "log")
