"""From the flags of `fit` to an estimator, and from a fitted one to a description."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import rpdask
from rpdask.cli.options import PROJECTION_HELP, SCALE_HELP, Seed, option
from rpdask.errors import InputError, check_choice, check_seconds

# For each method: its class, and the flags that it takes with the parameters that they set.
_COMPRESSION = {"k": "n_components", "projection": "projection", "refine": "refine"}
_FISHER = {"shrinkage": "shrinkage", "balanced": "priors"}
_METHODS = {
    "svm": (
        "SamplingSVC",
        {**_COMPRESSION, "C": "C", "tol": "tol", "max_time": "max_time", "balanced": "class_weight"},
    ),
    "fld": ("CompressiveFLD", {**_COMPRESSION, **_FISHER, "n_projections": "n_projections"}),
    "kfld": ("KernelFLD", {"k": "n_components", **_FISHER}),
}
_KERNEL_FLAGS = {
    "gamma": ("rbf", "laplacian", "matern", "poly"),
    "degree": ("poly",),
    "coef0": ("poly",),
    "nu": ("matern",),
}
_WIDEST_FORMED, _FEATURE_PASSES = 2048, 30


def _given(options: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if value is not None and value is not False}


def _refuse(flags: list[str], who: str) -> None:
    if flags:
        raise InputError(f"{who} has no use for --{flags[0].replace('_', '-')}. Leave it out.")


@dataclass
class KernelOptions:
    kernel: Annotated[
        str | None, option("rbf, laplacian, poly or precomputed; with random features also matern.", "Kernel")
    ] = None
    gamma: Annotated[str | None, option("A number, scale (the default) or auto.", "Kernel")] = None
    degree: Annotated[int | None, option("Of poly; by default 3.", "Kernel")] = None
    coef0: Annotated[float | None, option("Of poly; by default 0.", "Kernel")] = None
    nu: Annotated[float | None, option("Of matern; by default 1.5.", "Kernel")] = None
    random_features: Annotated[int | None, option("Approximate the kernel with this many features.", "Kernel")] = None
    feature_kind: Annotated[str | None, option("auto, fourier, fastfood, sparse, tensorsketch or exact.", "Kernel")] = (
        None
    )

    def settings(self, default_kernel: str) -> dict[str, Any]:
        """The kernel's parameters, as the estimators name them."""
        kernel = self.kernel or default_kernel
        given = {name: value for name, value in _given(self).items() if name in _KERNEL_FLAGS}
        _refuse([name for name in given if kernel not in _KERNEL_FLAGS[name]], f"The {kernel} kernel")
        if self.feature_kind and self.random_features is None:
            raise InputError("--feature-kind has no effect without --random-features. Give their number too.")
        with suppress(KeyError, ValueError):  # a word is left for the estimator to check
            given["gamma"] = float(given["gamma"])
        return {"kernel": kernel, **given}

    def features(self, seed: int) -> Any:
        kind = self.feature_kind or "auto"
        return rpdask.RandomFeatures(self.random_features or 0, kind=kind, random_state=seed, **self.settings("rbf"))


@dataclass
class ModelOptions:
    method: Annotated[str, option("svm (the default), fld or kfld.", "Model")] = "svm"
    k: Annotated[int | None, option("Project to this width. By default: svm none, else 1024.", "Model")] = None
    projection: Annotated[str | None, option(PROJECTION_HELP, "Model")] = None
    n_projections: Annotated[int | None, option("Average the FLDs of this many projections.", "Model")] = None
    refine: Annotated[int | None, option("At most this many more passes on the uncompressed rows.", "Model")] = None
    scale: Annotated[str | None, option(SCALE_HELP, "Model")] = None
    C: Annotated[float | None, option("The SVM's cost; by default 1. inf: a hard margin.", "Model", "--C")] = None
    tol: Annotated[float | None, option("The SVM's relative duality gap; by default 1e-4.", "Model")] = None
    max_time: Annotated[str | None, option("End the SVM's fit within this time: 90s, 10m, 2h.", "Model")] = None
    shrinkage: Annotated[float | None, option("The FLD's, from 0 to 1. By default it is estimated.", "Model")] = None
    balanced: Annotated[bool, option("Give all classes the same weight.", "Model", "--balanced")] = False
    seed: Seed = 0

    def build(self, kernel: KernelOptions) -> Any:
        check_choice("--method", self.method, _METHODS)
        (class_name, parameters), given, steps = _METHODS[self.method], _given(self), []
        del given["method"], given["seed"]
        if scale := given.pop("scale", None):
            steps.append(rpdask.Scaler(scale))
        if self.max_time is not None:
            given["max_time"] = check_seconds("--max-time", self.max_time)
        _refuse([name for name in given if name not in parameters], f"--method {self.method}")
        if self.method == "svm" and self.k is None and (self.projection or self.refine):
            raise InputError(
                f"--{'refine' if self.refine else 'projection'} has no effect on the SVM without --k. Give a width too."
            )
        settings = {parameters[name]: "balanced" if name == "balanced" else value for name, value in given.items()}
        if self.method == "kfld":
            _refuse(["random_features"] if kernel.random_features is not None else [], "--method kfld")
            settings |= kernel.settings("rbf")
        elif kernel.random_features is not None:
            steps.append(kernel.features(self.seed))
            if self.method == "fld" and not (self.k or self.projection or self.n_projections):
                # All the features count. Their own covariance is formed only while it is small.
                wide = kernel.random_features > _WIDEST_FORMED
                settings = ({"refine": _FEATURE_PASSES} if wide else {"n_components": None}) | settings
        elif self.method == "svm":
            settings |= kernel.settings("linear")
        elif kernel.settings("linear") != {"kernel": "linear"}:
            raise InputError("--method fld takes a kernel only with --random-features. Or use --method kfld.")
        steps.append(getattr(rpdask, class_name)(**settings, random_state=self.seed))
        for step in steps:
            step._check_settings()
        if len(steps) == 1:
            return steps[0]
        from sklearn.pipeline import make_pipeline

        return make_pipeline(*steps)


def build_map(k: int | None, projection: str | None, seed: int, kernel: KernelOptions) -> Any:
    """What `project` applies."""
    if (k is None) == (kernel.random_features is None):
        raise InputError("Give either --k, for a projection, or --random-features.")
    if k is None:
        _refuse(["projection"] if projection else [], "--random-features")
        return kernel.features(seed)
    _refuse(list(_given(kernel)), "--k")
    return rpdask.RandomProjection(k, kind=projection or "sparse", random_state=seed)


def describe(model: Any) -> dict[str, Any]:
    from rpdask.engine.dataset import estimators_of

    steps = estimators_of(model)
    last = steps[-1]
    facts = {
        "model": " -> ".join(" ".join(repr(step).split()) for step in steps),
        "n_features": steps[0].n_features_in_,
    }
    if hasattr(last, "classes_"):
        facts["classes"] = last.classes_.tolist()
    if projection := getattr(last, "projection_", None):
        facts |= {"k": projection.n_components_, "projection": projection.kind_}
    facts |= {
        name: getattr(last, f"{name}_")
        for name in ("shrinkage", "residual", "duality_gap", "converged")
        if hasattr(last, f"{name}_")
    }
    if hasattr(last, "support_"):
        facts["n_support_vectors"] = len(last.support_)
    return facts | ({"n_rounds": len(last.history_)} if hasattr(last, "history_") else {})
