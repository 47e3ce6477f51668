"""From the flags of `fit` to an estimator, and from a fitted one to a description."""

from dataclasses import dataclass
from typing import Annotated, Any

from rpdask.cli.options import Seed, option
from rpdask.errors import InputError, check_choice

# For each method: its class, and the flags that it takes with the parameters that they set.
_COMPRESSION = {"k": "n_components", "projection": "projection"}
_METHODS = {
    "svm": (
        "SamplingSVC",
        {**_COMPRESSION, "C": "C", "tol": "tol", "max_time": "max_time", "balanced": "class_weight"},
    ),
    "fld": ("CompressiveFLD", {**_COMPRESSION, "shrinkage": "shrinkage", "balanced": "priors"}),
}


@dataclass
class ModelOptions:
    method: Annotated[str, option("svm (the default) or fld.", "Model")] = "svm"
    k: Annotated[int | None, option("Project to this width. By default: svm none, fld 1024.", "Model")] = None
    projection: Annotated[str | None, option("sparse (the default) or gaussian.", "Model")] = None
    C: Annotated[float | None, option("The SVM's cost; by default 1. inf: a hard margin.", "Model", "--C")] = None
    tol: Annotated[float | None, option("The SVM's relative duality gap; by default 1e-4.", "Model")] = None
    max_time: Annotated[float | None, option("Seconds after which the SVM starts no further round.", "Model")] = None
    shrinkage: Annotated[float | None, option("The FLD's, from 0 to 1. By default it is estimated.", "Model")] = None
    balanced: Annotated[bool, option("Give all classes the same weight.", "Model", "--balanced")] = False
    seed: Seed = 0

    def build(self) -> Any:
        import rpdask

        check_choice("--method", self.method, _METHODS)
        class_name, parameters = _METHODS[self.method]
        given = {name: value for name, value in vars(self).items() if value is not None and value is not False}
        del given["method"], given["seed"]
        if ignored := [name for name in given if name not in parameters]:
            raise InputError(f"--method {self.method} has no use for --{ignored[0].replace('_', '-')}. Leave it out.")
        if self.projection and self.method == "svm" and self.k is None:
            raise InputError("--projection has no effect on the SVM without --k. Give a width too.")
        settings = {parameters[name]: "balanced" if name == "balanced" else value for name, value in given.items()}
        return getattr(rpdask, class_name)(**settings, random_state=self.seed)


def describe(model: Any) -> dict[str, Any]:
    steps = [step for _, step in model.steps] if hasattr(model, "steps") else [model]
    last = steps[-1]
    facts = {
        "model": " -> ".join(" ".join(repr(step).split()) for step in steps),
        "n_features": steps[0].n_features_in_,
    }
    if hasattr(last, "classes_"):
        facts["classes"] = last.classes_.tolist()
    if projection := getattr(last, "projection_", None):
        facts |= {"k": projection.n_components_, "projection": projection.kind}
    facts |= {
        name: getattr(last, f"{name}_")
        for name in ("shrinkage", "duality_gap", "converged")
        if hasattr(last, f"{name}_")
    }
    return facts | ({"n_rounds": len(last.history_)} if hasattr(last, "history_") else {})
