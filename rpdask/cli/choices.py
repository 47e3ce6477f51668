"""From the flags of a command to estimators: new ones, or a saved one that is to be updated."""

import warnings
from collections.abc import Iterable
from itertools import product
from math import prod
from typing import Any

from sklearn.pipeline import make_pipeline

from rpdask.datasets.alignment import labelled_like
from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.subsets import judged_rows
from rpdask.encoding.targets import places_among
from rpdask.errors import InputError, check_choice
from rpdask.estimators.base import Estimator, adopt, check_settings, fitted_of
from rpdask.estimators.classifier import Compression, projection_of, with_decisions_of
from rpdask.estimators.discriminant import CompressiveFLD, KernelFLD, learnt_by
from rpdask.estimators.linear import IterativeClassifier, LogisticRegression, SamplingSVC
from rpdask.estimators.pipelines import classifier_of, estimators_of, settings_changed
from rpdask.estimators.transformers import KERNELS_WITH, RandomFeatures, Scaler
from rpdask.native.jit import Array
from rpdask.presenting import readable
from rpdask.solvers.preprocessing import LOGGING_SCALERS

Choices = dict[str, Any]
# For each method: its class, and the choices that it takes with the parameters that they set.
_COMPRESSION = {"k": "n_components", "projection": "projection", "refine": "refine"}
_FISHER = {"shrinkage": "shrinkage", "balanced": "priors"}
_ROUNDS = {"C": "C", "tol": "tol", "max_time": "max_time", "balanced": "class_weight"}
_SVM = _ROUNDS | {"probability": "probability"}
_METHODS: dict[str, tuple[type, dict[str, str]]] = {
    "svm": (SamplingSVC, _COMPRESSION | _SVM),
    "logistic": (LogisticRegression, _COMPRESSION | _ROUNDS),
    "fld": (CompressiveFLD, _COMPRESSION | _FISHER | {"n_projections": "n_projections"}),
    "kfld": (KernelFLD, {"k": "n_components"} | _FISHER),
}
_EXACT = {"fld": "--method kfld", "logistic": "--method svm"}  # the nearest method with an exact kernel
_OF_KERNELS = ("kernel", *KERNELS_WITH, "random_features", "feature_kind")
_WIDEST_FORMED = 2048  # features whose own covariance is formed. More are projected, which keeps memory small,
_FEATURE_PASSES = 30  # and so many refining passes win back what that loses.
_MOST_SETTINGS = 1000  # each is a model in memory, and most are a fit of their own


def grid(choices: Choices) -> list[tuple[Choices, Any]]:
    """A model for each combination of the choices that are lists, with that combination."""
    lists = {name: values for name, values in choices.items() if isinstance(values, list)}
    if prod(map(len, lists.values())) > _MOST_SETTINGS:
        raise InputError(f"The lists make more than {_MOST_SETTINGS:,} settings. Shorten them.")
    combinations = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    return [(own, build_model(choices | own)) for own in combinations]


def build_model(choices: Choices) -> Any:
    """A classifier, or a Pipeline that ends in one."""
    check_choice("--method", method := choices.get("method", "svm"), _METHODS)
    steps: list[Estimator] = []
    settings = _classifier_settings(choices, method)
    if method == "kfld":
        _refuse(choices.keys() & {"random_features"}, "--method kfld")
        settings |= _kernel_settings(choices, "rbf")
    elif "random_features" in choices:
        steps.append(_features(choices))
        if method == "fld" and not choices.keys() & {"k", "projection", "n_projections"}:  # then all features count
            wide = choices["random_features"] > _WIDEST_FORMED
            settings = ({"refine": _FEATURE_PASSES} if wide else {"n_components": None}) | settings
    elif method == "svm":
        settings |= _kernel_settings(choices, "linear")
    elif _kernel_settings(choices, "linear") != {"kernel": "linear"}:
        raise InputError(f"--method {method} takes a kernel only with --random-features. Or use {_EXACT[method]}.")
    return scaled(choices.get("scale"), *steps, _METHODS[method][0](**settings, random_state=choices["seed"]))


def scaled(kinds: str | None, *later: Estimator) -> Any:
    """Scalers of these kinds, and then the ``later`` steps, with all their settings checked."""
    steps = [*(Scaler(kind.strip()) for kind in (kinds.split(",") if kinds else ())), *later]
    for step in steps:
        check_settings(step)
    if len(logging := [step.kind for step in steps if isinstance(step, Scaler) and step.kind in LOGGING_SCALERS]) > 1:
        raise InputError(f"--scale {logging[1]} would take the logarithm of what {logging[0]} has logged. Choose one.")
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def build_map(choices: Choices) -> Compression:
    """A projection, or random features."""
    if ("k" in choices) == ("random_features" in choices):
        raise InputError("Give either --k, for a projection, or --random-features.")
    transformer: Compression
    if "k" in choices:
        _refuse([name for name in choices if name in _OF_KERNELS], "--k")
        transformer = projection_of(choices.get("projection", "sparse"), choices["k"], choices["seed"])
    else:
        _refuse(choices.keys() & {"projection"}, "--random-features")
        transformer = _features(choices)
    check_settings(transformer)
    return transformer


def check_update(choices: Choices) -> None:
    """Before the model to update is read, its method is not known."""
    if listed := [name for name, values in choices.items() if isinstance(values, list)]:
        raise InputError(f"--update takes one value for --{listed[0]}, since it holds out no rows to choose by.")
    fisher = choices.keys() & {"shrinkage", "n_projections"} or ("projection" in choices and "k" not in choices)
    build_model({"method": "fld" if fisher else "svm"} | choices)


def apply_to(old: Any, choices: Choices) -> None:
    """A model that is updated keeps its settings. Choices may repeat them, or change how it is solved."""
    steps = estimators_of(old)
    method = next(name for name, (kind, _) in _METHODS.items() if isinstance(classifier_of(old), kind))
    if method == "kfld":
        raise InputError("A kernel FLD cannot be updated, since its subspace comes from all rows. Fit it anew.")
    choices = {"method": method} | choices
    chain = estimators_of(build_model(choices))
    named = {*_classifier_settings(choices, choices["method"]), *choices.keys() & _OF_KERNELS}
    for wanted in chain:
        if not (step := next((own for own in steps if type(own) is type(wanted)), None)):
            raise InputError(f"The flags ask for a {type(wanted).__name__}, but the model to update has none.")
        steps.remove(step)
        defaults = type(wanted)().get_params() | {"random_state": 0}
        for name, value in wanted.get_params().items():
            if value == defaults[name] and name not in ({"kind"} if isinstance(wanted, Scaler) else named):
                continue
            if name in _SVM.values():
                step.set_params(**{name: value})
            elif value != (had := step.get_params()[name]):
                raise InputError(f"The model to update has {name}={had!r}, which cannot become {value!r}.")


def _refuse(names: Iterable[str], who: str) -> None:
    for name in names:
        raise InputError(f"{who} has no use for --{name.replace('_', '-')}. Leave it out.")


def _classifier_settings(choices: Choices, method: str) -> dict[str, Any]:
    parameters = _METHODS[method][1]
    named = {name: value for name, value in choices.items() if name not in ("method", "seed", "scale", *_OF_KERNELS)}
    _refuse([name for name in named if name not in parameters], f"--method {method}")
    if method in ("svm", "logistic") and "k" not in named and (named.get("projection") or named.get("refine")):
        flag = "refine" if named.get("refine") else "projection"
        raise InputError(f"--{flag} has no effect on --method {method} without --k. Give a width too.")
    return {parameters[name]: "balanced" if name == "balanced" else value for name, value in named.items()}


def _kernel_settings(choices: Choices, default_kernel: str) -> dict[str, Any]:
    kernel = choices.get("kernel", default_kernel)
    named = {name: value for name, value in choices.items() if name in KERNELS_WITH}
    _refuse([name for name in named if kernel not in KERNELS_WITH[name]], f"The {kernel} kernel")
    if "random_features" not in choices:
        _refuse(named.keys() & {"nu"}, "An exact kernel")
        if "feature_kind" in choices:
            raise InputError("--feature-kind has no effect without --random-features. Give their number too.")
    return {"kernel": kernel, **named}


def _features(choices: Choices) -> RandomFeatures:
    kind, settings = choices.get("feature_kind", "auto"), _kernel_settings(choices, "rbf")
    return RandomFeatures(choices["random_features"], kind=kind, random_state=choices["seed"], **settings)


def updated(model: Any, dataset: Dataset) -> Any:
    """An FLD takes the rows that it has not learnt yet. Any other takes all the rows, and starts from where it is."""
    *transformers, classifier = estimators_of(model)
    if isinstance(classifier, IterativeClassifier):
        old = fitted_of(classifier)
        _check_no_class_is_lost(old.model.required_head.classes, dataset)
        with settings_changed(classifier, {"warm_start": True}):
            model.fit(dataset)
        adopt(classifier, with_decisions_of(old, fitted_of(classifier)))
        return model
    new_rows = learnt_by(fitted_of(classifier)).new_rows(rows_of(dataset))
    if not (new_rows and (new_rows.labels or new_rows.tagged)):
        return model
    dataset = Dataset(new_rows)
    for step in transformers:
        has_statistics = any(getattr(step, name, None) is not None for name in ("scale_", "idf_"))
        if has_statistics or getattr(step, "gamma", None) == "scale":
            warnings.warn(f"The {type(step).__name__} keeps the statistics of the first fit's rows.", stacklevel=2)
        dataset = step.transform(dataset)
    classifier.partial_fit(dataset)
    return model


def _check_no_class_is_lost(classes: Array, dataset: Dataset) -> None:
    with warnings.catch_warnings(action="ignore"):  # the fit gives them
        present = judged_rows(labelled_like(rows_of(dataset), classes)).labelled.classes
    lost = classes[places_among(classes, present) < 0].tolist()
    if lost:
        raise InputError(
            f"The data has no rows of {readable(lost)}, which the model would forget. An SVM or a logistic regression "
            "is updated with all its rows, old and new. To drop classes on purpose, fit without --update."
        )
