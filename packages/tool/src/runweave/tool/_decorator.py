"""`@tool`: making a tool from an annotated function."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from runweave.core import InvalidInput

from ._options import ToolOptions
from ._shape import Signature
from ._tool import Tool

R = TypeVar("R")


class _Decorator:
    def __init__(self, name: str | None, options: ToolOptions) -> None:
        self._name, self._options = name, options

    @overload
    def __call__(self, function: Callable[..., Awaitable[R]], /) -> Tool[R]: ...
    @overload
    def __call__(self, function: Callable[..., R], /) -> Tool[R]: ...
    def __call__(self, function: Callable[..., Any], /) -> Tool[Any]:
        if not callable(function) or inspect.isclass(function):
            raise InvalidInput(
                f"A tool is made from a function or method, not a {type(function).__name__}."
                " Options go by keyword, as in @tool(name=...)."
            )
        source: Any = function
        while isinstance(source, partial):
            source = source.func
        name = getattr(source, "__name__", type(source).__name__)
        name = name if self._name is None else self._name
        method = source if inspect.isroutine(source) else type(source).__call__
        text = inspect.getdoc(method) or inspect.getdoc(source) or ""
        options: ToolOptions = {"description": text, **self._options}
        made: Tool[Any] = Tool.__new__(Tool)
        made._define(name, function, Signature(name, function), options)
        return made


@overload
def tool(
    function: Callable[..., Awaitable[R]],
    /,
    *,
    name: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool[R]: ...
@overload
def tool(
    function: Callable[..., R], /, *, name: str | None = None, **options: Unpack[ToolOptions]
) -> Tool[R]: ...
@overload
def tool(*, name: str | None = None, **options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool[Any] | _Decorator:
    """Make a tool from an annotated function, as a decorator or a plain call.

    A bound method, a callable object or a partial will do, and no model sees what a partial binds.
    A synchronous function runs in a thread. A faulty definition raises `InvalidInput` at once.
    """
    decorator = _Decorator(name, options)
    return decorator if function is None else decorator(function)
