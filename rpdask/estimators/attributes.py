"""Fitted attributes, such as ``intercept_``, as views of the one `Fitted` that an estimator holds."""

from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import reduce
from typing import Any

from rpdask.estimators.base import adopt, fitted_of


class FittedField:
    """A public attribute that is a field of the `Fitted`, found by a path such as "model.head.classes"."""

    def __init__(self, path: str, optional: bool = False) -> None:
        """An ``optional`` one is None where the fit has no such field."""
        self.path, self.optional = path.split("."), optional

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, _: type | None = None) -> Any:
        if estimator is None:
            return self
        with suppress(AttributeError, KeyError):  # as when it is not fitted
            return reduce(_field_of, self.path, fitted_of(estimator))
        if self.optional and estimator.__sklearn_is_fitted__():
            return None
        raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {self.name!r}")

    def __set__(self, estimator: Any, value: Any) -> None:
        """Users move an intercept, or rename the classes."""
        adopt(estimator, _with_field(fitted_of(estimator), self.path, value))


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
