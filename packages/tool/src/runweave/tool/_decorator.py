"""`@tool`: making a tool from an annotated function."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from ._function_tool import FunctionTool
from ._options import ToolOptions

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator:
    def __init__(self, name: str | None, options: ToolOptions) -> None:
        self._name, self._options = name, options

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> FunctionTool[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Awaitable[R]], /
    ) -> FunctionTool[P, R, Awaitable[R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R, R]: ...
    def __call__(self, function: Callable[..., Any], /) -> FunctionTool[..., Any, Any]:
        return FunctionTool(function, self._name, self._options)


@overload
def tool(
    function: Callable[P, Coroutine[Any, Any, R]],
    /,
    *,
    name: str | None = None,
    **options: Unpack[ToolOptions],
) -> FunctionTool[P, R, Coroutine[Any, Any, R]]: ...
@overload
def tool(
    function: Callable[P, Awaitable[R]],
    /,
    *,
    name: str | None = None,
    **options: Unpack[ToolOptions],
) -> FunctionTool[P, R, Awaitable[R]]: ...
@overload
def tool(
    function: Callable[P, R], /, *, name: str | None = None, **options: Unpack[ToolOptions]
) -> FunctionTool[P, R, R]: ...
@overload
def tool(*, name: str | None = None, **options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    **options: Unpack[ToolOptions],
) -> FunctionTool[..., Any, Any] | _Decorator:
    """Make a tool from an annotated function, as a decorator or a plain call.

    A method, a callable object or a partial will do, and no model sees what a partial binds.
    A synchronous function runs in a thread. A faulty definition raises `InvalidInput` at once.
    """
    decorator = _Decorator(name, options)
    return decorator if function is None else decorator(function)
