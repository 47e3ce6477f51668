"""Bad input that a task finds comes back as a value.

So the first fault in row order is the one that is reported, and no worker logs a crash.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from rpdask.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def returning_refusals(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        try:
            return function(*args, **kwargs)
        except InputError as refusal:
            return InputError(str(refusal))

    return guarded


def unless_refused(result: Result | InputError) -> Result:
    if isinstance(result, InputError):
        raise result
    return result
