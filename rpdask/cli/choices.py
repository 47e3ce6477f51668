"""From the flags of a command to estimators: new ones, or a saved one that is to be updated."""

import warnings
from collections.abc import Collection
from itertools import product
from math import inf, prod
from typing import Any, TypeAlias

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline

from rpdask.cli.options import Choices, flag_of
from rpdask.datasets.alignment import labelled_like
from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.subsets import rows_with_targets
from rpdask.encoding.targets import indices_among
from rpdask.engine.rows import MAX_VECTOR_WIDTH
from rpdask.errors import InputError, check_choice
from rpdask.estimators.base import Estimator, adopt, check_settings, fitted_of
from rpdask.estimators.binning import RandomBins
from rpdask.estimators.classifier import Compression, projection_of, with_decisions_of
from rpdask.estimators.discriminant import AUTO_COMPONENTS, CompressiveFLD, KernelFLD, learnt_by
from rpdask.estimators.linear import IterativeClassifier, LogisticRegression, SamplingSVC
from rpdask.estimators.pipelines import classifier_of, estimators_of, settings_changed
from rpdask.estimators.transformers import AUTO, KERNELS_WITH, RandomFeatures, Scaler
from rpdask.native.jit import Array
from rpdask.presenting import readable
from rpdask.solvers.preprocessing import LOGGING_SCALERS

_MAX_UNPROJECTED_FEATURES = 2048  # an FLD projects more random features than this, which keeps its covariance small
_REFINING_PASSES = 30  # win back what that projection loses
_REFINING_PASSES_OF_ROWS = 10  # likewise for the rows themselves, whose passes may read a store
_MOST_REFINED = 2**24  # weights, which take 2 GB to refine
_TIME_FOR_CROSSES = 0.1  # of --max-time, in each fit
_MAX_GRID_POINTS = 1000  # each is a model in memory, and most are a fit of their own

# For each method: its class, and the flags that it takes with the parameters that they set.
_PROJECTION = {"k": "n_components", "projection": "projection", "refine": "refine"}
_FISHER = {"shrinkage": "shrinkage", "balanced": "priors"}
_ITERATIVE = {"C": "C", "tol": "tol", "max_time": "max_time", "balanced": "class_weight"}
_SVM = _ITERATIVE | {"probability": "probability"}
_METHODS: dict[str, tuple[type, dict[str, str]]] = {
    "svm": (SamplingSVC, _PROJECTION | _SVM | {"cells": "n_cells"}),
    "logistic": (LogisticRegression, _PROJECTION | _ITERATIVE | {"l1_ratio": "l1_ratio"}),
    "fld": (CompressiveFLD, _PROJECTION | _FISHER | {"n_projections": "n_projections"}),
    "kfld": (KernelFLD, {"k": "n_components"} | _FISHER),
    AUTO: (LogisticRegression, _ITERATIVE),
}
_WITH_EXACT_KERNEL = {"fld": "kfld", "logistic": "svm"}  # the nearest method that has one
_KERNEL_FLAGS = ("kernel", *KERNELS_WITH, "random_features", "feature_kind")
_SVM_FLAGS = {*_KERNEL_FLAGS, *_PROJECTION, "probability", "cells"}
_FEATURE_FLAGS = {"scale", "crosses", "cross"}
NO_SCALER = "none"

Chain: TypeAlias = Estimator | Pipeline


def method_of(choices: Choices) -> str:
    """A flag that only the SVM would take by default still means the SVM, and likewise for logistic regression."""
    means_the_svm = choices.keys() & _SVM_FLAGS or inf in np.ravel(choices.get("C", 1)).tolist()
    method = choices.get("method", "logistic" if "l1_ratio" in choices else "svm" if means_the_svm else AUTO)
    check_choice("--method", method, _METHODS)
    return method


def has_features(choices: Choices) -> bool:
    return bool(choices.keys() & _FEATURE_FLAGS)


def leaves_cost_open(choices: Choices) -> bool:
    is_linear = choices.get("kernel", "linear") == "linear" and "random_features" not in choices
    return is_linear and "C" not in choices and "C" in _METHODS[method_of(choices)][1]


def open_kernel_settings(choices: Choices) -> list[str]:
    """Return which of gamma and C are to be found. A polynomial's gamma does much the same as C."""
    method = method_of(choices)
    kernel = choices.get("kernel", "rbf" if method == "kfld" or "random_features" in choices else "linear")
    names = ["gamma"] * (kernel != "poly") + ["C"] * ("C" in _METHODS[method][1])
    return [name for name in names if name not in choices] if kernel in KERNELS_WITH["gamma"] else []


def may_take_cells(choices: Choices) -> bool:
    is_exact = method_of(choices) == "svm" and not choices.keys() & {"random_features", "cells"}
    is_soft = inf not in np.ravel(choices.get("C", 1)).tolist()
    return is_exact and is_soft and choices.get("kernel") in KERNELS_WITH["gamma"]


def with_defaults(choices: Choices, n_features: int = 0, n_classes: int = 0) -> Choices:
    """Return them with what the command takes without trying it, for rows of this width and so many classes."""
    method = method_of(choices)
    defaults: Choices = {"method": method, "scale": AUTO}
    is_plain_fld = method == "fld" and not choices.keys() & {"k", "projection", "n_projections", *_KERNEL_FLAGS}
    is_wide = n_features > AUTO_COMPONENTS or bool(choices.keys() & {"crosses", "cross"})
    if is_plain_fld and is_wide and n_features <= MAX_VECTOR_WIDTH and n_features * n_classes <= _MOST_REFINED:
        defaults["refine"] = _REFINING_PASSES_OF_ROWS
    # Units do not matter to an FLD that does not project, and without a scaler its updates stay exact.
    if (is_plain_fld and not is_wide) or choices.get("kernel") == "precomputed":
        defaults["scale"] = NO_SCALER
    if has_features(choices):
        del defaults["scale"]
    return defaults | choices


def build_grid(choices: Choices) -> list[tuple[Choices, Chain]]:
    """Return each combination of the choices that are lists, with its model."""
    lists = {name: values for name, values in choices.items() if isinstance(values, list)}
    if prod(map(len, lists.values())) > _MAX_GRID_POINTS:
        raise InputError(f"The lists make more than {_MAX_GRID_POINTS:,} settings. Shorten them.")
    points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    return [(point, _build_model(choices | point)) for point in points]


def _build_model(choices: Choices) -> Chain:
    """Return a classifier, or a Pipeline that ends in one."""
    method = choices["method"]
    steps = _bins(choices)
    settings = _classifier_settings(choices, method)
    if method == AUTO:
        _refuse([name for name in _KERNEL_FLAGS if name in choices], "--method auto")
    elif method == "kfld":
        _refuse(choices.keys() & {"random_features"}, "--method kfld")
        settings |= _kernel_settings(choices, "rbf")
    elif "random_features" in choices:
        steps.append(_random_features(choices))
        if method == "fld" and not choices.keys() & {"k", "projection", "n_projections"}:  # then all features count
            wide = choices["random_features"] > _MAX_UNPROJECTED_FEATURES
            defaults = {"refine": _REFINING_PASSES} if wide else {"n_components": None}
            settings = {**defaults, **settings}
    elif method == "svm":
        settings |= _kernel_settings(choices, "linear")
    elif _kernel_settings(choices, "linear") != {"kernel": "linear"}:
        other = _WITH_EXACT_KERNEL[method]
        raise InputError(f"--method {method} takes a kernel only with --random-features. Or use --method {other}.")
    classifier = _METHODS[method][0](**settings, random_state=choices["seed"])
    return with_scalers(
        None if steps and isinstance(steps[0], RandomBins) else choices.get("scale"), *steps, classifier
    )


def _bins(choices: Choices) -> list[Estimator]:
    """With only ``--cross``, ``--method auto`` still draws others."""
    if not choices.keys() & {"crosses", "cross"}:
        return []
    if choices.get("scale", AUTO) != AUTO:
        raise InputError("--crosses and --cross scale the columns themselves. Leave out --scale.")
    n_crosses = choices.get("crosses", AUTO if choices["method"] == AUTO else 0)
    seconds = choices["max_time"] * _TIME_FOR_CROSSES if "max_time" in choices else None
    return [RandomBins(n_crosses, crosses=choices.get("cross", ()), max_time=seconds, random_state=choices["seed"])]


def build_transformer(choices: Choices) -> Compression:
    """Return a projection, or random features."""
    if ("k" in choices) == ("random_features" in choices):
        raise InputError("Give either --k, for a projection, or --random-features.")
    transformer: Compression
    if "k" in choices:
        _refuse([name for name in choices if name in _KERNEL_FLAGS], "--k")
        transformer = projection_of(choices.get("projection", "sparse"), choices["k"], choices["seed"])
    else:
        _refuse(choices.keys() & {"projection"}, "--random-features")
        transformer = _random_features(choices)
    check_settings(transformer)
    return transformer


def with_scalers(kinds: str | None, *later_steps: Estimator) -> Chain:
    """Return scalers of these comma-separated kinds and then the later steps, with all their settings checked."""
    scalers = [Scaler(kind.strip()) for kind in kinds.split(",")] if kinds and kinds != NO_SCALER else []
    steps = [*scalers, *later_steps]
    for step in steps:
        check_settings(step)
    logs = [scaler.kind for scaler in scalers if scaler.kind in LOGGING_SCALERS]
    if len(logs) > 1:
        raise InputError(f"--scale {logs[1]} would take the logarithm of what {logs[0]} has logged. Choose one.")
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def _refuse(unused: Collection[str], subject: str) -> None:
    if unused:
        raise InputError(f"{subject} has no use for {flag_of(next(iter(unused)))}. Leave it out.")


def _classifier_settings(choices: Choices, method: str) -> dict[str, Any]:
    parameters = _METHODS[method][1]
    flags = {
        name: value
        for name, value in choices.items()
        if name not in ("method", "seed", *_FEATURE_FLAGS, *_KERNEL_FLAGS)
    }
    _refuse([name for name in flags if name not in parameters], f"--method {method}")
    if method in ("svm", "logistic") and "k" not in flags and (flags.get("projection") or flags.get("refine")):
        flag = "--refine" if flags.get("refine") else "--projection"
        raise InputError(f"{flag} has no effect on --method {method} without --k. Give a width too.")
    return {parameters[name]: "balanced" if name == "balanced" else value for name, value in flags.items()}


def _kernel_settings(choices: Choices, default_kernel: str) -> dict[str, Any]:
    kernel = choices.get("kernel", default_kernel)
    settings = {name: value for name, value in choices.items() if name in KERNELS_WITH}
    _refuse([name for name in settings if kernel not in KERNELS_WITH[name]], f"The {kernel} kernel")
    if "random_features" not in choices:
        _refuse(settings.keys() & {"nu"}, "An exact kernel")
        if "feature_kind" in choices:
            raise InputError("--feature-kind has no effect without --random-features. Give their number too.")
    return {"kernel": kernel, **settings}


def _random_features(choices: Choices) -> RandomFeatures:
    kind = choices.get("feature_kind", "auto")
    settings = _kernel_settings(choices, "rbf")
    return RandomFeatures(choices["random_features"], kind=kind, random_state=choices["seed"], **settings)


def check_update(choices: Choices) -> None:
    """Refuse choices that would suit no model to update. Its method is not known until it is read."""
    for name, values in choices.items():
        if isinstance(values, list):
            raise InputError(f"--update takes one value for --{name}, since it holds out no rows to choose by.")
    needs_fld = choices.keys() & {"shrinkage", "n_projections"} or ("projection" in choices and "k" not in choices)
    likeliest = "fld" if needs_fld else "logistic" if "l1_ratio" in choices else "svm"
    _build_model(choices | {"method": method_of({"method": likeliest} | choices)})


def apply_choices(model: Chain, choices: Choices) -> None:
    """Set the choices on a model to update. They may change how it is solved, but only repeat its other settings."""
    method = next(name for name, (kind, _) in _METHODS.items() if isinstance(classifier_of(model), kind))
    if choices.get("method") == AUTO:
        raise InputError(f"The model to update is of --method {method}, which cannot become auto.")
    if method == "kfld":
        raise InputError("A kernel FLD cannot be updated, since its subspace comes from all rows. Fit it anew.")
    choices = {"method": method} | choices
    wanted_steps = estimators_of(_build_model(choices))
    given = {*_classifier_settings(choices, choices["method"]), *choices.keys() & _KERNEL_FLAGS}
    unmatched = estimators_of(model)
    for wanted in wanted_steps:
        step = next((step for step in unmatched if type(step) is type(wanted)), None)
        if step is None:
            raise InputError(f"The flags ask for a {type(wanted).__name__}, but the model to update has none.")
        unmatched.remove(step)
        _apply_settings(step, wanted, {"kind"} if isinstance(wanted, Scaler) else given)
    if choices.get("scale") == NO_SCALER and any(isinstance(step, Scaler) for step in unmatched):
        raise InputError("The model to update has a Scaler, which --scale none cannot take out.")


def _apply_settings(step: Estimator, wanted: Estimator, given: set[str]) -> None:
    """Apply the settings of ``wanted`` that are ``given``, or that differ from the defaults."""
    defaults = type(wanted)().get_params() | {"random_state": 0}
    current = step.get_params()
    for name, value in wanted.get_params().items():
        if value == defaults[name] and name not in given:
            continue
        if name in (*_SVM.values(), "l1_ratio", "n_cells"):
            step.set_params(**{name: value})
        elif value != current[name]:
            raise InputError(f"The model to update has {name}={current[name]!r}, which cannot become {value!r}.")


def update_model(model: Chain, dataset: Dataset) -> None:
    """Add to an FLD the rows that it has not learnt yet. Fit any other model to all rows, with a warm start."""
    *transformers, classifier = estimators_of(model)
    old = fitted_of(classifier)
    if isinstance(classifier, IterativeClassifier):
        check_no_class_is_lost(old.model.required_head.classes, dataset)
        with settings_changed(classifier, {"warm_start": True}):
            model.fit(dataset)
        adopt(classifier, with_decisions_of(old, fitted_of(classifier)))
        return
    new_rows = learnt_by(old).new_rows(rows_of(dataset))
    if not (new_rows and (new_rows.labels or new_rows.tagged)):
        return
    dataset = Dataset(new_rows)
    for step in transformers:
        has_statistics = any(getattr(step, name, None) is not None for name in ("scale_", "idf_"))
        if has_statistics or getattr(step, "gamma", None) == "scale":
            warnings.warn(f"The {type(step).__name__} keeps the statistics of the first fit's rows.", stacklevel=2)
        dataset = step.transform(dataset)
    classifier.partial_fit(dataset)


def check_no_class_is_lost(classes: Array, dataset: Dataset) -> None:
    with warnings.catch_warnings(action="ignore"):  # the fit gives them
        present = rows_with_targets(labelled_like(rows_of(dataset), classes)).labelled.classes
    lost = classes[indices_among(classes, present) < 0].tolist()
    if lost:
        raise InputError(
            f"The data has no rows of {readable(lost)}, which the model would forget. An SVM or a logistic regression "
            "is updated with all its rows, old and new. To drop classes on purpose, fit without --update."
        )
