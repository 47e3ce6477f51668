"""From flags to estimators."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Annotated, Any

import rpdask
from rpdask.cli.fields import given
from rpdask.cli.options import PROJECTION_HELP, SCALE_HELP, Seed, option
from rpdask.errors import InputError, check_choice, check_seconds

# For each method: its class, and the flags that it takes with the parameters that they set.
_COMPRESSION = {"k": "n_components", "projection": "projection", "refine": "refine"}
_FISHER = {"shrinkage": "shrinkage", "balanced": "priors"}
_SVM = {"C": "C", "tol": "tol", "max_time": "max_time", "balanced": "class_weight", "probability": "probability"}
_METHODS = {
    "svm": ("SamplingSVC", _COMPRESSION | _SVM),
    "fld": ("CompressiveFLD", _COMPRESSION | _FISHER | {"n_projections": "n_projections"}),
    "kfld": ("KernelFLD", {"k": "n_components"} | _FISHER),
}
_KERNELS_WITH = {
    "gamma": ("rbf", "laplacian", "matern", "poly"),
    "degree": ("poly",),
    "coef0": ("poly",),
    "nu": ("matern",),
}
_LISTS = {"k": int, "gamma": float, "C": float, "shrinkage": float}
_WIDEST_FORMED, _FEATURE_PASSES, _MOST_SETTINGS = 2048, 30, 1000


def _refuse(flags: list[str], who: str) -> None:
    if flags:
        raise InputError(f"{who} has no use for --{flags[0].replace('_', '-')}. Leave it out.")


def _number(flag: str, text: str) -> Any:
    with suppress(ValueError):
        return _LISTS[flag](text)
    if (word := text.strip().lower()) == "auto" or (flag, word) == ("gamma", "scale"):
        return word  # for the estimator to check
    raise InputError(f"--{flag} takes {'whole ' * (flag == 'k')}numbers, with commas between them; got {text!r}.")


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

    def settings(self, default_kernel: str) -> dict[str, Any]:
        """The kernel's parameters, as the estimators name them."""
        kernel = self.kernel or default_kernel
        named = {name: value for name, value in given(vars(self)).items() if name in _KERNELS_WITH}
        _refuse([name for name in named if kernel not in _KERNELS_WITH[name]], f"The {kernel} kernel")
        _refuse(["nu"] if self.nu and self.random_features is None else [], "An exact kernel")
        if self.feature_kind and self.random_features is None:
            raise InputError("--feature-kind has no effect without --random-features. Give their number too.")
        return {"kernel": kernel, **named} | ({"gamma": _number("gamma", self.gamma)} if self.gamma else {})

    def features(self, seed: int) -> Any:
        kind = self.feature_kind or "auto"
        return rpdask.RandomFeatures(self.random_features or 0, kind=kind, random_state=seed, **self.settings("rbf"))


@dataclass
class ModelOptions:
    method: Annotated[str | None, option("svm (the default), fld or kfld.", "Model")] = None
    k: Annotated[str | None, option("Project to this width. By default: svm none, else 1024.", "Model")] = None
    projection: Annotated[str | None, option(PROJECTION_HELP, "Model")] = None
    n_projections: Annotated[int | None, option("Average the FLDs of this many projections.", "Model")] = None
    refine: Annotated[int | None, option("At most this many more passes on the uncompressed rows.", "Model")] = None
    scale: Annotated[str | None, option(SCALE_HELP, "Model")] = None
    C: Annotated[str | None, option("The SVM's cost; by default 1. inf: a hard margin.", "Model", "--C")] = None
    tol: Annotated[float | None, option("The SVM's relative duality gap; by default 1e-4.", "Model")] = None
    max_time: Annotated[str | None, option("End the SVM's fit within this time: 90s, 10m, 2h.", "Model")] = None
    shrinkage: Annotated[str | None, option("The FLD's, from 0 to 1. By default it is estimated.", "Model")] = None
    balanced: Annotated[bool, option("Give all classes the same weight.", "Model", "--balanced")] = False
    probability: Annotated[
        bool, option("Calibrate the SVM, so that it gives probabilities.", "Model", "--probability")
    ] = False
    seed: Seed = 0

    def grid(self, kernel: KernelOptions) -> list[tuple[dict[str, Any], Any]]:
        """A model for each choice from the comma lists, with that choice."""
        lists = {
            flag: text.split(",") for flag, text in (given(vars(self)) | given(vars(kernel))).items() if flag in _LISTS
        }
        lists = {flag: list(dict.fromkeys(texts)) for flag, texts in lists.items() if len(texts) > 1}
        if prod(map(len, lists.values())) > _MOST_SETTINGS:
            raise InputError(f"The lists make more than {_MOST_SETTINGS:,} settings. Shorten them.")
        models = []
        for choice in (dict(zip(lists, texts, strict=True)) for texts in product(*lists.values())):
            own: dict[str, Any] = {flag: text for flag, text in choice.items() if flag != "gamma"}
            model = replace(self, **own).build(replace(kernel, gamma=choice.get("gamma", kernel.gamma)))
            models.append(({flag: _number(flag, text) for flag, text in choice.items()}, model))
        return models

    def build(self, kernel: KernelOptions) -> Any:
        check_choice("--method", method := self.method or "svm", _METHODS)
        steps, settings = [rpdask.Scaler(self.scale)] if self.scale else [], self._classifier_settings(method)
        if method == "kfld":
            _refuse(["random_features"] if kernel.random_features is not None else [], "--method kfld")
            settings |= kernel.settings("rbf")
        elif kernel.random_features is not None:
            steps.append(kernel.features(self.seed))
            if method == "fld" and not (self.k or self.projection or self.n_projections):
                # All the features count. Their own covariance is formed only while it is small.
                wide = kernel.random_features > _WIDEST_FORMED
                settings = ({"refine": _FEATURE_PASSES} if wide else {"n_components": None}) | settings
        elif method == "svm":
            settings |= kernel.settings("linear")
        elif kernel.settings("linear") != {"kernel": "linear"}:
            raise InputError("--method fld takes a kernel only with --random-features. Or use --method kfld.")
        steps.append(getattr(rpdask, _METHODS[method][0])(**settings, random_state=self.seed))
        for step in steps:
            step._check_settings()
        if len(steps) == 1:
            return steps[0]
        from sklearn.pipeline import make_pipeline

        return make_pipeline(*steps)

    def _classifier_settings(self, method: str) -> dict[str, Any]:
        parameters = _METHODS[method][1]
        named = {name: value for name, value in given(vars(self)).items() if name not in ("method", "seed", "scale")}
        _refuse([name for name in named if name not in parameters], f"--method {method}")
        if method == "svm" and self.k is None and (self.projection or self.refine):
            flag = "refine" if self.refine else "projection"
            raise InputError(f"--{flag} has no effect on the SVM without --k. Give a width too.")
        named |= {flag: _number(flag, named[flag]) for flag in named.keys() & _LISTS.keys()}
        named |= {"max_time": check_seconds("--max-time", self.max_time)} if self.max_time is not None else {}
        return {parameters[name]: "balanced" if name == "balanced" else value for name, value in named.items()}

    def apply_to(self, old: Any, kernel: KernelOptions) -> None:
        """A model that is updated keeps its settings. Flags may repeat them, or change how an SVM is solved."""
        from rpdask.datasets.dataset import estimators_of

        steps = {type(step): step for step in estimators_of(old)}
        method = next(name for name, (kind, _) in _METHODS.items() if kind == type(estimators_of(old)[-1]).__name__)
        if method == "kfld":
            raise InputError("A kernel FLD cannot be updated, since its subspace comes from all rows. Fit it anew.")
        options = replace(self, method=self.method or method)
        for wanted in estimators_of(options.build(kernel)):
            if not (step := steps.get(type(wanted))):
                raise InputError(f"The flags ask for a {type(wanted).__name__}, but the model to update has none.")
            defaults = type(wanted)().get_params() | {"random_state": 0}
            named = {*options._classifier_settings(self.method or method), *given(vars(kernel))}
            for name, value in wanted.get_params().items():
                if value == defaults[name] and name not in ({"kind"} if isinstance(wanted, rpdask.Scaler) else named):
                    continue
                if name in _SVM.values():
                    step.set_params(**{name: value})
                elif value != (had := step.get_params()[name]):
                    raise InputError(f"The model to update has {name}={had!r}, which cannot become {value!r}.")

    def check_update(self, kernel: KernelOptions) -> None:
        """Before the model is read, its method is not known."""
        fisher = self.shrinkage or self.n_projections or (self.projection and not self.k)
        replace(self, method=self.method or ("fld" if fisher else "svm")).build(kernel)


def build_map(k: int | None, projection: str | None, seed: int, kernel: KernelOptions) -> Any:
    """What `project` applies."""
    if (k is None) == (kernel.random_features is None):
        raise InputError("Give either --k, for a projection, or --random-features.")
    if k is None:
        _refuse(["projection"] if projection else [], "--random-features")
        return kernel.features(seed)
    _refuse(list(given(vars(kernel))), "--k")
    return rpdask.RandomProjection(k, kind=projection or "sparse", random_state=seed)
