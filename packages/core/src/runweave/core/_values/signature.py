"""Reads the parameters and return type of an application's function."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from .errors import InvalidInput

_ONE_VALUE = inspect.signature(lambda value, /: None)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Give the parameters that a caller is left to fill, with annotations as types and not text.

    It reads functions, methods, callable objects and partials, whose bound keywords it leaves out.
    A builtin that has no signature takes one value. Raises `InvalidInput` for a type that is
    unknown at run time.
    """
    try:
        signature = inspect.signature(function)
    except ValueError:
        return _ONE_VALUE
    bound: set[str] = set()
    while isinstance(function, partial):
        bound, function = bound | function.keywords.keys(), function.func
    hints = _hints(function)
    parameters = [
        parameter.replace(annotation=hints.get(name, parameter.empty))
        for name, parameter in signature.parameters.items()
        if name not in bound
    ]
    return inspect.Signature(parameters, return_annotation=hints.get("return", signature.empty))


def _hints(function: Any) -> dict[str, Any]:
    if inspect.isclass(function):
        return {}
    if not inspect.isroutine(function := inspect.unwrap(function)):
        function = function.__call__
    try:
        return get_type_hints(function, localns=_scope_of(function), include_extras=True)
    except (NameError, TypeError, AttributeError) as error:
        raise InvalidInput(
            f"The annotations of {function.__qualname__} cannot be read ({error}). Define or "
            "import its types before it, and not under TYPE_CHECKING."
        ) from error


def _scope_of(function: Any) -> dict[str, Any] | None:
    """Give the local names of the function that defined this one, if that is still running."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    while frame is not None and "<locals>" in function.__qualname__:
        if any(constant is code for constant in frame.f_code.co_consts):
            return dict(frame.f_locals)
        frame = frame.f_back
    return None
