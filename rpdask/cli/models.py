"""The flags that choose a model."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from rpdask.cli.fields import given
from rpdask.cli.options import PROJECTION_HELP, SCALE_HELP, Seed, option, switch
from rpdask.errors import InputError, check_seconds

_LISTS = {"k": int, "gamma": float, "C": float, "shrinkage": float}
_DEFAULT_IF_EMPTY = ("method", "scale", "kernel", "projection", "feature_kind")  # as a script's unset variable gives


@dataclass
class KernelOptions:
    kernel: Annotated[str | None, option("rbf, laplacian, poly, precomputed; matern for features.", "Kernel")] = None
    gamma: Annotated[str | None, option("A number, scale (the default) or auto.", "Kernel")] = None
    degree: Annotated[int | None, option("Of poly; by default 3.", "Kernel")] = None
    coef0: Annotated[float | None, option("Of poly; by default 0.", "Kernel")] = None
    nu: Annotated[float | None, option("Of matern; by default 1.5.", "Kernel")] = None
    random_features: Annotated[int | None, option("Approximate the kernel with this many features.", "Kernel")] = None
    feature_kind: Annotated[str | None, option("auto, fourier, fastfood, sparse, tensorsketch, exact.", "Kernel")] = (
        None
    )


@dataclass
class ModelOptions:
    method: Annotated[str | None, option("svm (the default), logistic, fld or kfld.", "Model")] = None
    k: Annotated[str | None, option("Project to this width. By default none, but 1024 for an FLD.", "Model")] = None
    projection: Annotated[str | None, option(PROJECTION_HELP, "Model")] = None
    n_projections: Annotated[int | None, option("Average the FLDs of this many projections.", "Model")] = None
    refine: Annotated[int | None, option("At most this many more passes on the uncompressed rows.", "Model")] = None
    scale: Annotated[str | None, option(SCALE_HELP, "Model")] = None
    C: Annotated[str | None, option("The loss's weight; by default 1. inf: a hard margin.", "Model", "--C")] = None
    tol: Annotated[float | None, option("The relative duality gap to reach; by default 1e-4.", "Model")] = None
    max_time: Annotated[str | None, option("End the rounds within this time: 90s, 10m, 2h.", "Model")] = None
    shrinkage: Annotated[str | None, option("The FLD's, from 0 to 1. By default it is estimated.", "Model")] = None
    balanced: Annotated[bool, switch("Give all classes the same weight.", "Model", "--balanced")] = False
    probability: Annotated[
        bool, switch("Calibrate the SVM, so that it gives probabilities.", "Model", "--probability")
    ] = False
    seed: Seed = 0


def parsed(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that were given, with text turned into numbers. Several values become a list."""
    choices = {name: value for name, value in given(flags).items() if value != "" or name not in _DEFAULT_IF_EMPTY}
    for name in choices.keys() & _LISTS.keys():
        values = [_number(name, text) for text in dict.fromkeys(str(choices[name]).split(","))]
        choices[name] = values if len(values) > 1 else values[0]
    if "max_time" in choices:
        choices["max_time"] = check_seconds("--max-time", choices["max_time"])
    return choices


def _number(flag: str, text: str) -> Any:
    with suppress(ValueError):
        return _LISTS[flag](text)
    if (word := text.strip().lower()) == "auto" or (flag, word) == ("gamma", "scale"):
        return word  # for the estimator to check
    raise InputError(f"--{flag} takes {'whole ' * (flag == 'k')}numbers, with commas between them; got {text!r}.")
