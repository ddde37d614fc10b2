"""Tools by name."""

from collections.abc import Callable, Iterable, Iterator
from types import BuiltinFunctionType
from typing import Any

from runweave.core import Capability, InvalidInput

from ._errors import ToolNotFound
from ._function_tool import FunctionTool
from ._tool import Tool


class Registry:
    """A set of tools, listed in name order. Being in one grants nothing."""

    def __init__(self, tools: Iterable[Tool[Any] | Callable[..., Any]] = ()) -> None:
        self._tools: dict[str, Tool[Any]] = {}
        for tool in tools:
            self.add(tool)

    def add(self, tool: Tool[Any] | Callable[..., Any]) -> None:
        """Add a tool or a plain function, raising `InvalidInput` if its name is taken."""
        if not isinstance(tool, Tool):
            if not callable(tool) or isinstance(tool, type | BuiltinFunctionType):
                raise InvalidInput(f"A {type(tool).__name__} is not a tool. Make one with @tool.")
            tool = FunctionTool(tool, None, {})
        if tool.name in self._tools:
            raise InvalidInput(f"Two tools are named {tool.name!r}. Rename one with name=.")
        self._tools[tool.name] = tool

    def __getitem__(self, name: str) -> Tool[Any]:
        """Return a tool, or raise `ToolNotFound`."""
        if name not in self._tools:
            raise ToolNotFound(f"There is no tool {name[:128]!r}. Use one of those listed.")
        return self._tools[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool[Any]]:
        return (self._tools[name] for name in sorted(self._tools))

    def __len__(self) -> int:
        return len(self._tools)

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        """The capabilities that a run needs to use all these tools."""
        return tuple(tool.capability for tool in self)
