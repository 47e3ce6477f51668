"""Fitted attributes, such as ``intercept_``, as views of the one `Fitted` that an estimator holds."""

from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import reduce
from typing import Any

from rpdask.models.model import Fitted


class FittedField:
    """A public attribute that is a field of the `Fitted`, found by a path such as "model.head.classes".

    Its value lies in the estimator's ``vars``, as scikit-learn's tools expect. Setting it changes the model.
    """

    def __init__(self, path: str, optional: bool = False) -> None:
        """An ``optional`` one is None where the fit has no such field. Any other is then absent."""
        self.path, self.optional = path.split("."), optional

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, _: type | None = None) -> Any:
        if estimator is not None and self.name not in vars(estimator):
            raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {self.name!r}")
        return self if estimator is None else vars(estimator)[self.name]

    def __set__(self, estimator: Any, value: Any) -> None:
        state = vars(estimator)
        state[self.name] = value
        with suppress(AttributeError, KeyError, TypeError):  # it is not fitted, or its fit has no such field
            state["_fitted"] = _with_field(state["_fitted"], self.path, value)


def fitted_attributes(kind: type, fitted: Fitted) -> dict[str, Any]:
    """What an estimator of this class shows of its fit."""
    found: dict[str, Any] = {"n_features_in_": fitted.model.n_features}
    if (names := fitted.model.schema.get("feature_names")) is not None:
        found["feature_names_in_"] = names.astype(object)
    for name, view in _views_of(kind).items():
        found |= {name: None} if view.optional else {}
        with suppress(AttributeError, KeyError):
            found[name] = reduce(_field_of, view.path, fitted)
    return found


def _views_of(kind: type) -> dict[str, FittedField]:
    return {name: view for base in kind.__mro__ for name, view in vars(base).items() if isinstance(view, FittedField)}


def _field_of(whole: Any, name: str) -> Any:
    if isinstance(whole, dict):
        return whole[name]
    return whole[int(name)] if name.isdecimal() else getattr(whole, name)


def _with_field(whole: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    part = _with_field(_field_of(whole, name), rest, value) if rest else value
    if isinstance(whole, dict):
        return whole | {name: part}
    if name.isdecimal():
        return (*whole[: int(name)], part, *whole[int(name) + 1 :])
    return replace(whole, **{name: part}) if is_dataclass(whole) else whole._replace(**{name: part})  # type: ignore[type-var]
